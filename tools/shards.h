// Cuts whole arrays into the shards that partitions hold, and joins those again.
#ifndef TRIVET_TOOLS_SHARDS_H
#define TRIVET_TOOLS_SHARDS_H

#include "tools/array.h"

typedef TV_LIST(int64_t) tv_numbers;

// With no tiles, every partition has the whole array, or else only the one that is listed.
typedef struct {
  tv_numbers tiles;      // along each dimension, and then how many partitions have a copy of each
  tv_numbers partitions; // row-major over the tiles
} tv_op_sharding;

// These run under the arena's tv_arena_run. The first takes an OpSharding as Trivet serializes it.
TV_MUST_USE tv_status *tv_op_sharding_read(tv_arena *arena, const char *bytes, size_t size,
                                           tv_op_sharding *out_sharding);
// Uneven shards are padded with zeros.
TV_MUST_USE tv_status *tv_cut_shard(tv_arena *arena, const tv_op_sharding *sharding, int partition,
                                    const tv_array *whole, tv_array *out_shard);
// `shards` has one for each partition.
TV_MUST_USE tv_status *tv_join_shards(tv_arena *arena, const tv_op_sharding *sharding, const tv_array *shards,
                                      tv_array *out_whole);

#endif
