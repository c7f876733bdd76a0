// Reads sharding annotations, from Shardy's attributes or from XLA's HloSharding text.
#ifndef TRIVET_COMPILER_SPMD_ANNOTATION_H
#define TRIVET_COMPILER_SPMD_ANNOTATION_H

#include "compiler/ir/graph.h"
#include "compiler/spmd/sharding.h"

typedef struct {
  const tv_device_order *order;
  const tv_attribute *axes; // as in compiler/read/sharding.h
  int *strides;             // of each, and before those the number of partitions
  int only_partition;
} tv_mesh;

typedef struct {
  const tv_sharding *sharding;
  const tv_device_order *order; // the sharding's, but also set if only `forbidden` or `manual` has axes
  const tv_mesh *mesh;          // NULL for the text form, and for a mesh of one device
  bool *is_open;                // for each dimension: propagation may split it further
  tv_axes forbidden;            // but not along these
  // An unreduced maximum or minimum. Both are idempotent, so copies of the result are valid partial results,
  // and `sharding` is replicated along these axes. Partial results that come in are reduced at once.
  tv_axes extremum_axes;
  tv_op extremum;
  tv_axes manual;     // the text form only: along these, each partition has its own array
  int only_partition; // which holds the array alone; or -1
  int64_t group;      // the values of one group are sharded alike; or -1
} tv_annotation;

// A malformed annotation escapes with INVALID_ARGUMENT.
typedef struct {
  tv_shardings *table;
  const tv_module *module;
  tv_position position; // for errors
  TV_LIST(const tv_mesh *) meshes;
  tv_map known_meshes, known_texts;
} tv_annotation_reader;

_Noreturn void tv_refuse_annotation(const tv_annotation_reader *reader, const char *format, ...)
    TV_PRINTF(2, 3);
// Replicated, with all dimensions open or all closed.
tv_annotation tv_plain_annotation(tv_shardings *table, int rank, bool is_open);

tv_annotation tv_read_shardy_annotation(tv_annotation_reader *reader, const tv_attribute *sharding,
                                        const tv_type *type);
// The axes of these names in that sharding's mesh.
tv_axes tv_read_manual_axes(tv_annotation_reader *reader, const tv_attribute *sharding,
                            const tv_attribute *names);
// From a collective's {mesh, axes}.
tv_peers tv_read_mesh_groups(tv_annotation_reader *reader, const tv_attribute *groups);
// A tuple's text gives that of one of its leaves.
tv_annotation tv_read_text_annotation(tv_annotation_reader *reader, const char *text, int leaf,
                                      const tv_type *type);

// Of an op's result number `index`, or else of a parameter or result of a function. False if there is none.
bool tv_find_annotation(tv_annotation_reader *reader, const tv_attributes *attributes, int index,
                        const tv_type *type, tv_annotation *out_annotation);

// JAX accepts only even shards, along whole axes of `mesh` or, if that is NULL, of any of the program's
// meshes. Gives the finest such sharding that is no finer than `sharding` and no coarser than `least`.
const tv_sharding *tv_sharding_for_host(const tv_annotation_reader *reader, const tv_mesh *mesh,
                                        const tv_type *type, const tv_sharding *sharding,
                                        const tv_sharding *least);

#endif
