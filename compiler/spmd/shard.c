// The builders that need no communication. reshard.c has the others.
#include "compiler/spmd/shard.h"

#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/reducer.h"

#include <math.h>

tv_value *tv_g_index(tv_graph_builder *graph, int64_t number) {
  return tv_g_splat_bits(graph, tv_scalar_type(graph->types, TV_I64), (uint64_t)number);
}

static tv_value *look_up(tv_graph_builder *graph, const int64_t *items, int count, tv_value *index) {
  tv_value *list = tv_g_constant(graph, (tv_tensor){tv_g_type(graph, TV_I64, TV_DIMS(count)), items, false});
  return tv_g_reshape(graph, tv_g_slice_at(graph, list, 0, index, 1), &(tv_dims){0});
}

static tv_value *find_position(tv_graph_builder *graph, const tv_shardings *table,
                               const tv_device_order *order) {
  tv_node *id = tv_g_node(graph, TV_OP_PARTITION_ID, NULL, 0);
  tv_value *partition =
      tv_g_convert(graph, tv_g_result(graph, id, tv_scalar_type(graph->types, TV_U32)), TV_I64);
  if (order == table->natural_order)
    return partition;
  int64_t *positions = TV_NEW_ARRAY(graph->arena, int64_t, table->partition_count);
  for (int i = 0; i < table->partition_count; i++)
    positions[i] = order->positions[i];
  return look_up(graph, positions, table->partition_count, partition);
}

static tv_value *find_coordinate(tv_spmd_builder *spmd, const tv_peers *peers) {
  tv_graph_builder entry = *spmd->graph, *graph = &entry;
  entry.block = spmd->entry;
  size_t key_size = offsetof(tv_peers, axes.items) + (size_t)peers->axes.count * sizeof(tv_axis);
  void **known = tv_map_place(graph->arena, &spmd->coordinates, peers, key_size);
  if (*known)
    return *known;
  if (tv_axes_equal(&peers->axes, &spmd->table->all_axes))
    return *known = find_position(graph, spmd->table, peers->order);
  tv_value *position = find_coordinate(spmd, &(tv_peers){peers->order, spmd->table->all_axes});
  tv_value *coordinate = tv_g_index(graph, 0);
  for (int i = 0; i < peers->axes.count; i++) {
    tv_value *size = tv_g_index(graph, peers->axes.items[i].size);
    tv_value *above = over(graph, position, tv_g_index(graph, peers->axes.items[i].stride));
    coordinate =
        plus(graph, times(graph, coordinate, size), tv_g_binary(graph, TV_OP_REMAINDER, above, size));
  }
  return *known = coordinate;
}

tv_value *tv_g_offset(tv_spmd_builder *spmd, const tv_peers *peers, int64_t start, int64_t step) {
  tv_graph_builder *graph = spmd->graph;
  if (!peers->axes.count || step == 0)
    return tv_g_index(graph, start);
  tv_value *coordinate = find_coordinate(spmd, peers);
  tv_value *scaled = times(graph, coordinate, tv_g_index(graph, step));
  return start ? plus(graph, scaled, tv_g_index(graph, start)) : scaled;
}

tv_value *tv_g_own_item(tv_spmd_builder *spmd, const tv_peers *peers, const int64_t *items) {
  return look_up(spmd->graph, items, tv_axes_size(&peers->axes), find_coordinate(spmd, peers));
}

tv_value *tv_g_clamp_index(tv_graph_builder *graph, tv_value *index, tv_value *lowest, tv_value *highest) {
  if (index->type->element == TV_U64)
    index = tv_g_binary(graph, TV_OP_MINIMUM, index, tv_g_splat_bits(graph, index->type, INT64_MAX));
  index = tv_g_binary(graph, TV_OP_MAXIMUM, tv_g_convert(graph, index, TV_I64), lowest);
  return tv_g_binary(graph, TV_OP_MINIMUM, index, highest);
}

tv_value *tv_g_identity(tv_graph_builder *graph, tv_op op, const tv_type *type) {
  tv_element part = tv_real_element(type->element);
  if (op != TV_OP_ADD || !tv_is_float(part))
    return tv_g_splat_bits(graph, type, tv_reducer_identity(op, part));
  tv_value *zero = tv_g_splat(graph, tv_type_with_element(graph->types, type, part), -0.0);
  if (part == type->element)
    return zero;
  return tv_g_result(graph, tv_g_node(graph, TV_OP_COMPLEX, (tv_value *[]){zero, zero}, 2), type);
}

tv_value *tv_g_additive_identity(tv_graph_builder *graph, const tv_type *type) {
  return tv_g_identity(graph, TV_OP_ADD, tv_scalar_type(graph->types, type->element));
}

// Whether an index along the line lies below a bound, which is first made to fit the line's own type.
static tv_value *is_below(tv_graph_builder *graph, tv_value *indices, tv_value *bound) {
  bound = tv_g_clamp_index(graph, bound, tv_g_index(graph, 0), tv_g_index(graph, indices->type->count));
  bound = tv_g_convert(graph, bound, indices->type->element);
  return tv_g_compare(graph, "LT", indices,
                      tv_g_broadcast(graph, bound, TV_DIMS(indices->type->count), NULL));
}

tv_value *tv_g_keep_range(tv_graph_builder *graph, tv_value *inside, tv_value *outside, int dim,
                          tv_value *first_index, int64_t first, int64_t end) {
  tv_dims dims = tv_dims_of(inside->type);
  int64_t length = dims.items[dim];
  tv_value *indices =
      tv_g_iota(graph, tv_g_type(graph, length > INT32_MAX ? TV_I64 : TV_I32, TV_DIMS(length)), 0);
  tv_value *is_early = is_below(graph, indices, minus(graph, tv_g_index(graph, first), first_index));
  tv_value *is_before_end = is_below(graph, indices, minus(graph, tv_g_index(graph, end), first_index));
  tv_value *is_inside = tv_g_binary(graph, TV_OP_AND, tv_g_unary(graph, TV_OP_NOT, is_early), is_before_end);
  if (outside->type->rank == 0)
    outside = tv_g_broadcast(graph, outside, &dims, NULL);
  return tv_g_select(graph, tv_g_broadcast(graph, is_inside, &dims, TV_DIMS(dim)), inside, outside);
}

tv_value *tv_g_on_first_peer(tv_spmd_builder *spmd, const tv_peers *peers, tv_value *value, tv_op op) {
  tv_graph_builder *graph = spmd->graph;
  if (!peers->axes.count)
    return value;
  tv_value *is_first = tv_g_compare(graph, "EQ", find_coordinate(spmd, peers), tv_g_index(graph, 0));
  return tv_g_select(graph, is_first, value, tv_g_identity(graph, op, value->type));
}

void tv_fill_padding(tv_spmd_builder *spmd, tv_shard *shard, int dim, tv_value *filler) {
  int64_t length = shard->whole->dims[dim];
  if (length % tv_tile_count(shard->sharding, dim) == 0)
    return;
  tv_peers peers = tv_peers_along(shard, dim);
  tv_value *offset = tv_g_offset(spmd, &peers, 0, shard->value->type->dims[dim]);
  shard->value = tv_g_keep_range(spmd->graph, shard->value, filler, dim, offset, 0, length);
}

tv_value *tv_g_slice_at(tv_graph_builder *graph, tv_value *array, int dim, tv_value *start, int64_t length) {
  tv_dims sizes = tv_dims_of(array->type);
  if (sizes.items[dim] == length)
    return array;
  sizes.items[dim] = length;
  tv_value *starts[TV_MAX_RANK], *zero = tv_g_index(graph, 0);
  for (int i = 0; i < sizes.count; i++)
    starts[i] = i == dim ? start : zero;
  return tv_g_dynamic_slice(graph, array, starts, &sizes);
}

tv_value *tv_g_pad_along(tv_graph_builder *graph, tv_value *array, tv_value *filler, int dim, int64_t low,
                         int64_t high) {
  if (low == 0 && high == 0)
    return array;
  tv_dims lows = {.count = array->type->rank}, highs = lows;
  lows.items[dim] = low;
  highs.items[dim] = high;
  // A NaN exposes any accidental read of this padding.
  const tv_type *scalar = tv_scalar_type(graph->types, array->type->element);
  if (!filler)
    filler = tv_g_splat(graph, scalar, tv_is_float(tv_real_element(scalar->element)) ? NAN : 1);
  return tv_g_pad(graph, array, filler, &lows, &highs, NULL);
}

// A start that is clamped gives a window of nothing but filler, as it should.
tv_value *tv_g_window_at(tv_graph_builder *graph, tv_value *array, tv_value *filler, int dim, tv_value *start,
                         int64_t length) {
  tv_value *padded = tv_g_pad_along(graph, array, filler, dim, length, length);
  return tv_g_slice_at(graph, padded, dim, plus(graph, start, tv_g_index(graph, length)), length);
}
