// Builders for what one partition does with its shards: computing its offsets, masking padding, and
// resharding.
#ifndef TRIVET_COMPILER_SPMD_SHARD_H
#define TRIVET_COMPILER_SPMD_SHARD_H

#include "compiler/rewrite/graph_builder.h"
#include "compiler/spmd/sharding.h"

typedef struct {
  tv_graph_builder *graph;
  tv_shardings *table;
  tv_block *entry; // the partition's coordinates are computed here, once
  tv_map coordinates, id_tables;
} tv_spmd_builder;

typedef struct {
  tv_value *value;
  const tv_type *whole;
  const tv_sharding *sharding;
} tv_shard;

static inline tv_peers tv_peers_along(const tv_shard *shard, int dim) {
  return (tv_peers){shard->sharding->order, shard->sharding->dims[dim]};
}

// Scalars of i64. The offset is start + step * (this partition's number among its peers).
tv_value *tv_g_index(tv_graph_builder *graph, int64_t number);
tv_value *tv_g_offset(tv_spmd_builder *spmd, const tv_peers *peers, int64_t start, int64_t step);
// The item at this partition's number among its peers.
tv_value *tv_g_own_item(tv_spmd_builder *spmd, const tv_peers *peers, const int64_t *items);

// Integers of any type, as i64 between two bounds of the same shape.
tv_value *tv_g_clamp_index(tv_graph_builder *graph, tv_value *index, tv_value *lowest, tv_value *highest);

// The op's identity. That of a sum of floats is -0, which changes no bit.
tv_value *tv_g_identity(tv_graph_builder *graph, tv_op op, const tv_type *type);
// The scalar identity of addition, in the type's element.
tv_value *tv_g_additive_identity(tv_graph_builder *graph, const tv_type *type);
// `inside` where first <= first_index + (the index along `dim`) < end, and elsewhere `outside`, which may be
// a scalar.
tv_value *tv_g_keep_range(tv_graph_builder *graph, tv_value *inside, tv_value *outside, int dim,
                          tv_value *first_index, int64_t first, int64_t end);
// The value on the first of the peers, and the op's identity on the others.
tv_value *tv_g_on_first_peer(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value, tv_op op);
void tv_fill_padding(tv_spmd_builder *spmd, tv_shard *shard, int dim, tv_value *filler);

// Along one dimension. The start is clamped.
tv_value *tv_g_slice_at(tv_graph_builder *graph, tv_value *array, int dim, tv_value *start, int64_t length);
// `filler` may be NULL where the padding is never read.
tv_value *tv_g_pad_along(tv_graph_builder *graph, tv_value *array, tv_value *filler, int dim, int64_t low,
                         int64_t high);
// The start may be anything, and `filler` surrounds the array.
tv_value *tv_g_window_at(tv_graph_builder *graph, tv_value *array, tv_value *filler, int dim, tv_value *start,
                         int64_t length);

tv_value *tv_g_all_reduce(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value, tv_op op);
tv_value *tv_g_all_gather(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value, int dim);
tv_value *tv_g_all_to_all(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value, int split_dim,
                          int joined_dim);
// Peer i sends to peer targets[i], unless that is negative. One that gets nothing has zeros.
tv_value *tv_g_send_to_peers(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value,
                             const int *targets);

// `op` reduces the shard along its unreduced axes. Only a sum may stay unreduced.
tv_shard tv_reshard_with(tv_spmd_builder *spmd, tv_shard shard, const tv_sharding *to, tv_op op);

static inline tv_shard tv_reshard(tv_spmd_builder *spmd, tv_shard shard, const tv_sharding *to) {
  return tv_reshard_with(spmd, shard, to, TV_OP_ADD);
}

#endif
