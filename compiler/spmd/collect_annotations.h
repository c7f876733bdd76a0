// Brings Shardy's and XLA's sharding annotations to one form, for propagation and partitioning. Shardings
// move to a side table, and manual regions are inlined:
//
//   custom_call @Sharding(x)            =>   sharding_constraint(x)
//   manual_computation(x) {a -> f(a)}   =>   manual_border(f(manual_border(sharding_constraint(x))))
#ifndef TRIVET_COMPILER_SPMD_COLLECT_ANNOTATIONS_H
#define TRIVET_COMPILER_SPMD_COLLECT_ANNOTATIONS_H

#include "compiler/spmd/annotation.h"

// Of a manual_border node.
typedef struct {
  const tv_device_order *order;
  tv_axes manual;
  const tv_sharding *outside; // of the whole array, along the manual axes alone
  bool is_entry;              // the whole array is the operand
} tv_border;

typedef struct {
  tv_value *value;
  int64_t group;
} tv_group_member;

typedef struct {
  tv_annotation_reader reader;
  // Its manual regions are inlined between borders, every constraint is a sharding_constraint, and its loops
  // carry no invariants.
  tv_module *module;
  tv_map by_value, borders, single_partitions;
  TV_LIST(tv_group_member) group_members;
  tv_annotation *parameters, *results; // of the entry function; open where the compiler may choose
} tv_sharding_annotations;

tv_sharding_annotations *tv_collect_annotations(tv_shardings *table, const tv_module *module);

// NULL if it has none.
const tv_annotation *tv_annotation_of(const tv_sharding_annotations *annotations, const tv_value *value);
const tv_border *tv_border_of(const tv_sharding_annotations *annotations, const tv_node *node);
// The one partition on which a node with an effect is to run, or -1 for all.
int tv_single_partition_of(const tv_sharding_annotations *annotations, const tv_node *node);

#endif
