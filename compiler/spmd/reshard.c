// Builds StableHLO's collectives between partitions, and the steps of a reshard plan from them.
#include "compiler/spmd/reshard_plan.h"
#include "compiler/spmd/shard.h"

static tv_node *add_collective(tv_spmd_builder *spmd, tv_op op, const tv_peers *peers, tv_value *value,
                               const tv_dims *dims) {
  tv_graph_builder *graph = spmd->graph;
  bool has_global_ids = op != TV_OP_ALL_TO_ALL; // which count the replicas too
  int replica_count = has_global_ids ? graph->module->grid->replica_count : 1;
  tv_node *node = tv_g_node(graph, op, &value, 1);
  tv_g_set_integer(graph, node, TV_ATTR_CHANNEL_ID, 1);
  tv_node_set(graph->arena, node, TV_ATTR_REPLICA_GROUPS,
              tv_table_of_peers(spmd->table, &spmd->id_tables, peers, replica_count));
  if (has_global_ids)
    tv_g_set_integer(graph, node, TV_ATTR_USE_GLOBAL_DEVICE_IDS, true);
  tv_g_result(graph, node, tv_g_type(graph, value->type->element, dims));
  return node;
}

tv_value *tv_g_all_gather(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value, int dim) {
  tv_dims dims = tv_dims_of(value->type);
  dims.items[dim] *= tv_axes_size(&peers->axes);
  tv_node *node = add_collective(spmd, TV_OP_ALL_GATHER, peers, value, &dims);
  tv_g_set_integer(spmd->graph, node, TV_ATTR_ALL_GATHER_DIM, dim);
  return tv_result(node, 0);
}

tv_value *tv_g_all_to_all(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value, int split_dim,
                          int joined_dim) {
  int count = tv_axes_size(&peers->axes);
  tv_dims dims = tv_dims_of(value->type);
  dims.items[split_dim] /= count;
  dims.items[joined_dim] *= count;
  tv_node *node = add_collective(spmd, TV_OP_ALL_TO_ALL, peers, value, &dims);
  tv_g_set_integer(spmd->graph, node, TV_ATTR_SPLIT_DIMENSION, split_dim);
  tv_g_set_integer(spmd->graph, node, TV_ATTR_CONCAT_DIMENSION, joined_dim);
  tv_g_set_integer(spmd->graph, node, TV_ATTR_SPLIT_COUNT, count);
  return tv_result(node, 0);
}

// Scatters the result along `dim`, unless that is negative.
static tv_value *reduce_among(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value, tv_op op,
                              int dim) {
  tv_graph_builder *graph = spmd->graph;
  tv_dims dims = tv_dims_of(value->type);
  if (dim >= 0)
    dims.items[dim] /= tv_axes_size(&peers->axes);
  tv_node *node =
      add_collective(spmd, dim < 0 ? TV_OP_ALL_REDUCE : TV_OP_REDUCE_SCATTER, peers, value, &dims);
  TV_PUSH(graph->arena, &node->regions, tv_g_reducer(graph, op, value->type->element));
  if (dim >= 0)
    tv_g_set_integer(graph, node, TV_ATTR_SCATTER_DIMENSION, dim);
  return tv_result(node, 0);
}

tv_value *tv_g_all_reduce(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value, tv_op op) {
  return reduce_among(spmd, peers, value, op, -1);
}

typedef struct {
  TV_LIST(int64_t) ids;
  bool moves_any;
} pair_list;

static void add_pair(tv_arena *arena, pair_list *pairs, int64_t source, int64_t target) {
  TV_PUSH(arena, &pairs->ids, source);
  TV_PUSH(arena, &pairs->ids, target);
  pairs->moves_any |= source != target;
}

static tv_value *permute(tv_spmd_builder *spmd, tv_value *value, const pair_list *pairs) {
  tv_graph_builder *graph = spmd->graph;
  if (!pairs->moves_any)
    return pairs->ids.count ? value : tv_g_splat_bits(graph, value->type, 0);
  tv_node *node = tv_g_node(graph, TV_OP_COLLECTIVE_PERMUTE, &value, 1);
  tv_g_set_integer(graph, node, TV_ATTR_CHANNEL_ID, 1);
  tv_node_set(graph->arena, node, TV_ATTR_SOURCE_TARGET_PAIRS,
              tv_id_table(graph->types, pairs->ids.items, pairs->ids.count, 2));
  return tv_g_result(graph, node, value->type);
}

tv_value *tv_g_send_to_peers(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value,
                             const int *targets) {
  const int64_t *groups = tv_table_of_peers(spmd->table, &spmd->id_tables, peers, 1)->tensor.data;
  int size = tv_axes_size(&peers->axes);
  pair_list pairs = {0};
  for (const int64_t *group = groups; group < groups + spmd->table->partition_count; group += size)
    for (int i = 0; i < size; i++)
      if (targets[i] >= 0)
        add_pair(spmd->graph->arena, &pairs, group[i], group[targets[i]]);
  return permute(spmd, value, &pairs);
}

// Numbers the tile that a partition holds, together with its coordinates along `kept`.
static int tile_number(const tv_sharding *sharding, const tv_axes *kept, int partition) {
  int position = sharding->order->positions[partition], number = tv_axes_coordinate(kept, position);
  for (int dim = 0; dim < sharding->rank; dim++)
    number = number * tv_tile_count(sharding, dim) + tv_axes_coordinate(&sharding->dims[dim], position);
  return number;
}

// Nothing crosses an axis that neither sharding splits along: it may be manual, or unreduced.
static tv_value *permute_tiles(tv_spmd_builder *spmd, tv_value *value, const tv_sharding *from,
                               const tv_sharding *to) {
  tv_shardings *table = spmd->table;
  tv_axes kept = from->order == to->order ? table->all_axes : *TV_NO_AXES;
  for (int dim = 0; dim < from->rank; dim++) {
    kept = tv_axes_without(&kept, &from->dims[dim]);
    kept = tv_axes_without(&kept, &to->dims[dim]);
  }
  int count = table->partition_count;
  int *first_holder = TV_NEW_ARRAY(table->arena, int, count),
      *next_holder = TV_NEW_ARRAY(table->arena, int, count);
  for (int partition = 0; partition < count; partition++) {
    int held = tile_number(from, &kept, partition);
    if (held != tile_number(to, &kept, partition)) {
      next_holder[partition] = first_holder[held];
      first_holder[held] = partition;
    }
  }
  pair_list pairs = {0};
  for (int partition = 0; partition < count; partition++) {
    int wanted = tile_number(to, &kept, partition), source = partition;
    if (wanted != tile_number(from, &kept, partition)) {
      source = first_holder[wanted];
      first_holder[wanted] = next_holder[source];
    }
    add_pair(table->arena, &pairs, source, partition);
  }
  return permute(spmd, value, &pairs);
}

static tv_value *emit_transfer(tv_spmd_builder *spmd, const tv_reshard_step *step, tv_value *value,
                               const tv_type *after, tv_op op) {
  tv_peers peers = {step->order, step->axes};
  switch (step->kind) {
  case TV_RESHARD_SLICE: {
    int64_t length = after->dims[step->to_dim];
    return tv_g_slice_at(spmd->graph, value, step->to_dim, tv_g_offset(spmd, &peers, 0, length), length);
  }
  case TV_RESHARD_REDUCE_SCATTER:
  case TV_RESHARD_ALL_REDUCE:
    return reduce_among(spmd, &peers, value, op, step->to_dim);
  case TV_RESHARD_ALL_TO_ALL:
    return tv_g_all_to_all(spmd, &peers, value, step->to_dim, step->from_dim);
  case TV_RESHARD_ALL_GATHER:
    return tv_g_all_gather(spmd, &peers, value, step->from_dim);
  case TV_RESHARD_EMBED: {
    tv_value *start = tv_g_offset(spmd, &peers, 0, -value->type->dims[step->from_dim]);
    return tv_g_window_at(spmd->graph, value, tv_g_additive_identity(spmd->graph, after), step->from_dim,
                          start, after->dims[step->from_dim]);
  }
  case TV_RESHARD_UNREDUCE:
    return tv_g_on_first_peer(spmd, &peers, value, op);
  default:
    return permute_tiles(spmd, value, step->before, step->after);
  }
}

// A dimension gains its padding before it is split, and loses it once it is whole again.
static tv_value *emit_step(tv_spmd_builder *spmd, const tv_reshard_step *step, tv_value *value,
                           const tv_type *whole, tv_op op) {
  const tv_type *after = tv_shard_type(spmd->table, whole, step->after);
  if (step->to_dim >= 0) {
    int64_t padded = after->dims[step->to_dim] * tv_axes_size(&step->axes);
    value =
        tv_g_pad_along(spmd->graph, value, NULL, step->to_dim, 0, padded - value->type->dims[step->to_dim]);
  }
  value = emit_transfer(spmd, step, value, after, op);
  return step->from_dim < 0
             ? value
             : tv_g_slice(spmd->graph, value, step->from_dim, 0, after->dims[step->from_dim], 1);
}

tv_shard tv_reshard_with(tv_spmd_builder *spmd, tv_shard shard, const tv_sharding *to, tv_op op) {
  const tv_reshard_plan *plan = tv_plan_reshard(spmd->table, shard.whole, shard.sharding, to);
  if (shard.whole->count == 0 && shard.sharding != to)
    shard.value = tv_g_splat_bits(spmd->graph, tv_shard_type(spmd->table, shard.whole, to), 0);
  for (int i = 0; i < plan->steps.count; i++)
    shard.value = emit_step(spmd, &plan->steps.items[i], shard.value, shard.whole, op);
  shard.sharding = to;
  return shard;
}
