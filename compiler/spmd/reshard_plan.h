// Plans resharding: the cheapest known sequence of slices and collectives from one sharding to another.
//
//   {x, _} to {_, _}: all_gather      {x, _} to {_, x}: all_to_all      {_, _} to {x, _}: dynamic_slice
#ifndef TRIVET_COMPILER_SPMD_RESHARD_PLAN_H
#define TRIVET_COMPILER_SPMD_RESHARD_PLAN_H

#include "compiler/spmd/sharding.h"

typedef enum {
  TV_RESHARD_SLICE,          // `axes` are added to `to_dim`
  TV_RESHARD_REDUCE_SCATTER, // likewise, from being unreduced
  TV_RESHARD_ALL_TO_ALL,     // likewise, from `from_dim`
  TV_RESHARD_ALL_GATHER,     // they leave `from_dim`
  TV_RESHARD_ALL_REDUCE,     // they stop being unreduced
  TV_RESHARD_EMBED,    // they leave `from_dim` and become unreduced: each partition surrounds its shard with
                       // zeros
  TV_RESHARD_UNREDUCE, // they become unreduced: the first partition keeps the array, and the others zeros
  TV_RESHARD_PERMUTE,  // the same tiles go to other partitions
} tv_reshard_kind;

typedef struct {
  tv_reshard_kind kind;
  tv_axes axes;
  int from_dim, to_dim;
  const tv_device_order *order;
  const tv_sharding *before, *after;
} tv_reshard_step;

typedef struct {
  TV_LIST(tv_reshard_step) steps;
  double cost; // the bytes that a partition receives, and a few more for each collective
} tv_reshard_plan;

const tv_reshard_plan *tv_plan_reshard(tv_shardings *table, const tv_type *whole, const tv_sharding *from,
                                       const tv_sharding *to);

// Whether the shards of a dimension, each cut further, are those of the finer split. Padding can prevent
// that.
bool tv_splits_nest(int64_t length, int coarse_count, int fine_count);

#endif
