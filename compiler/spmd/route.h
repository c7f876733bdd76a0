// The cheapest way that we know from one sharding of an array to another.
#ifndef TRIVET_COMPILER_SPMD_ROUTE_H
#define TRIVET_COMPILER_SPMD_ROUTE_H

#include "compiler/spmd/sharding.h"

typedef enum {
  TV_MOVE_SLICE,          // `axes` come to `to_dim`
  TV_MOVE_REDUCE_SCATTER, // likewise, from being unreduced
  TV_MOVE_ALL_TO_ALL,     // likewise, from `from_dim`
  TV_MOVE_ALL_GATHER,     // they leave `from_dim`
  TV_MOVE_ALL_REDUCE,     // they stop being unreduced
  TV_MOVE_EMBED, // they leave `from_dim` and become unreduced: each partition surrounds its shard with zeros
  TV_MOVE_UNREDUCE, // they become unreduced: the first partition keeps the array, and the others zeros
  TV_MOVE_PERMUTE,  // the same tiles go to other partitions
} tv_move_kind;

typedef struct {
  tv_move_kind kind;
  tv_axes axes;
  int from_dim, to_dim;
  const tv_order *order;
  const tv_sharding *before, *after;
} tv_move;

typedef struct {
  TV_LIST(tv_move) moves;
  double cost; // the bytes that a partition receives, and a few more for each collective
} tv_route;

const tv_route *tv_find_route(tv_shardings *table, const tv_type *whole, const tv_sharding *from,
                              const tv_sharding *to);

// Whether the shards of a dimension, each cut further, are those of the finer split. Padding can prevent
// that.
bool tv_splits_nest(int64_t length, int coarse_count, int fine_count);

#endif
