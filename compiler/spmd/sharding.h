// Shardings: how an array is distributed among the partitions. Shardings and device orders are interned, so
// compare their pointers.
//
// A dimension of n elements on axes of size p has shards of ceil(n / p). Elements past its end are padding,
// which may hold anything.
#ifndef TRIVET_COMPILER_SPMD_SHARDING_H
#define TRIVET_COMPILER_SPMD_SHARDING_H

#include "compiler/ir/attribute.h"
#include "compiler/spmd/axes.h"

// The partition at each position of a mesh, and the inverse.
typedef struct {
  const int *partitions, *positions;
} tv_device_order;

typedef struct {
  const tv_device_order *order; // the natural one, if there are no axes
  int rank;
  const tv_axes *dims;
  tv_axes unreduced; // the array is the sum of what the partitions along these hold; sorted
  tv_axes used;      // all of the above; sorted
} tv_sharding;

// Owns the shardings of one compilation, and caches whatever takes time linear in the number of partitions.
typedef struct {
  tv_arena *arena;
  tv_types *types;
  int partition_count;
  tv_axes all_axes;
  const tv_device_order *natural_order;
  TV_LIST(const tv_device_order *) orders;
  tv_map known_orders, known_shardings, tilings, translations, reshard_plans;
  tv_text key;
  tv_axes scratch[TV_MAX_RANK];
} tv_shardings;

// The partitions that differ only along some axes.
typedef struct {
  const tv_device_order *order;
  tv_axes axes;
} tv_peers;

tv_shardings *tv_shardings_create(tv_types *types, int partition_count);
// NULL unless every partition is listed once.
const tv_device_order *tv_order_of(tv_shardings *table, tv_integers listed);

const tv_attribute *tv_id_table(tv_types *types, const int64_t *ids, int64_t count, int64_t columns);
// For "replica_groups": a row for each group of peers, in each replica. `known` keeps the tables so far.
const tv_attribute *tv_table_of_peers(const tv_shardings *table, tv_map *known, const tv_peers *peers,
                                      int replica_count);

// All the axes must be disjoint.
const tv_sharding *tv_sharding_of(tv_shardings *table, const tv_device_order *order, int rank,
                                  const tv_axes *dims, const tv_axes *unreduced);
const tv_sharding *tv_replicated(tv_shardings *table, int rank);
// `order` must be the sharding's own, unless that has no axes.
const tv_sharding *tv_with_dim(tv_shardings *table, const tv_device_order *order, const tv_sharding *sharding,
                               int dim, const tv_axes *axes);
const tv_sharding *tv_with_unreduced(tv_shardings *table, const tv_device_order *order,
                                     const tv_sharding *sharding, const tv_axes *unreduced);

static inline const tv_sharding *tv_reduced(tv_shardings *table, const tv_sharding *sharding) {
  return sharding->unreduced.count ? tv_with_unreduced(table, sharding->order, sharding, TV_NO_AXES)
                                   : sharding;
}

static inline int tv_tile_count(const tv_sharding *sharding, int dim) {
  return tv_axes_size(&sharding->dims[dim]);
}

const tv_type *tv_shard_type(tv_shardings *table, const tv_type *whole, const tv_sharding *sharding);

const tv_array_tiling *tv_tiling_of(tv_shardings *table, const tv_sharding *sharding);
// The same tiles on the same partitions, in terms of another order. NULL if no axes can say that.
const tv_sharding *tv_sharding_from_tiling(tv_shardings *table, const tv_array_tiling *tiling,
                                           const tv_device_order *order);
const tv_sharding *tv_in_order(tv_shardings *table, const tv_sharding *sharding,
                               const tv_device_order *order);
// An order that suits both, so that they can be merged; or NULL.
const tv_device_order *tv_common_order(tv_shardings *table, const tv_sharding *a, const tv_sharding *b);

#endif
