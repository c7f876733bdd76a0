// Partitions the ops that move elements along a dimension, and so between partitions: slice, pad,
// concatenate, reverse, and dynamic slices and updates. With x: [8] on two partitions:
//
//   reverse(x)                 =>   collective_permute(reverse(shard), {0 -> 1, 1 -> 0})
//   dynamic_slice(x, i): [1]   =>   dynamic_slice(pad(shard, 0), i - offset + 1), a partial sum
#include "base/integers.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/spmd/rules/rules.h"

// The result is a partial sum: the partition that holds an element contributes it, and the others zero.
static void pick_from_dim(tv_factors *rule, int dim) {
  tv_use_factor(rule, tv_add_factor(rule, TV_FACTOR_REDUCTION, rule->arrays[0].type->dims[dim]), 0, dim);
}

static tv_value *pick_window(const tv_partition_context *context, tv_value *value, int dim, tv_value *start,
                             int64_t length) {
  tv_graph_builder *graph = context->graph;
  tv_peers peers = tv_peers_along(&context->operands[0], dim);
  tv_value *offset = tv_g_offset(context->spmd, &peers, 0, value->type->dims[dim]);
  return tv_g_window_at(graph, value, tv_g_additive_identity(graph, value->type), dim,
                        minus(graph, start, offset), length);
}

void tv_describe_slice(tv_factors *rule, const tv_node *node) {
  const tv_type *operand = tv_operand(node, 0)->type, *result = tv_result(node, 0)->type;
  for (int dim = 0; dim < result->rank; dim++) {
    if (result->dims[dim] == 1)
      pick_from_dim(rule, dim);
    else
      tv_share_dim(rule, result->dims[dim] == operand->dims[dim] ? TV_FACTOR_PARALLEL : TV_FACTOR_PERMUTATION,
                   dim);
  }
}

void tv_partition_slice(tv_partition_context *context) {
  tv_shard *operand = &context->operands[0], *result = &context->results[0];
  tv_dims starts = tv_dims_from(tv_node_integers(context->node, TV_ATTR_START_INDICES)), limits = starts;
  tv_integers strides = tv_node_integers(context->node, TV_ATTR_STRIDES);
  const tv_type *type = tv_shard_type(context->spmd->table, result->whole, result->sharding);
  for (int dim = 0; dim < type->rank; dim++) {
    tv_peers peers = tv_peers_along(operand, dim);
    int64_t length = result->whole->dims[dim];
    if (peers.axes.count && length != operand->whole->dims[dim]) {
      tv_sliding sliding = {1, -starts.items[dim], 0, 1, strides.items[dim]};
      operand->value = length == 1 ? pick_window(context, operand->value, dim,
                                                 tv_g_index(context->graph, starts.items[dim]), 1)
                                   : tv_g_fetch_for_sliding(context->spmd, &peers, tv_line_of(operand, dim),
                                                            length, NULL, &sliding);
      starts.items[dim] = 0;
    }
    limits.items[dim] = starts.items[dim] + (type->dims[dim] - 1) * strides.items[dim] + 1;
  }
  tv_node *slice = tv_copy_for_shards(context);
  tv_g_set_integers(context->graph, slice, TV_ATTR_START_INDICES, &starts);
  tv_g_set_integers(context->graph, slice, TV_ATTR_LIMIT_INDICES, &limits);
}

static tv_sliding padding_along(const tv_node *node, int dim) {
  return (tv_sliding){tv_node_integers(node, TV_ATTR_INTERIOR_PADDING).items[dim] + 1,
                      tv_node_integers(node, TV_ATTR_EDGE_PADDING_LOW).items[dim],
                      tv_node_integers(node, TV_ATTR_EDGE_PADDING_HIGH).items[dim], 1, 1};
}

void tv_describe_pad(tv_factors *rule, const tv_node *node) {
  for (int dim = 0; dim < rule->arrays[0].type->rank; dim++)
    tv_share_dim(rule, tv_sliding_kind(padding_along(node, dim)), dim);
}

void tv_partition_pad(tv_partition_context *context) {
  tv_shard *operand = &context->operands[0], *result = &context->results[0];
  tv_value *filler = context->operands[1].value;
  tv_dims low = {0}, high = {0}, gaps = {0};
  for (int dim = 0; dim < result->whole->rank; dim++) {
    tv_sliding sliding = padding_along(context->node, dim);
    tv_slide_operand(context, 0, dim, dim, filler, &sliding);
    tv_dims_add(&low, sliding.low);
    tv_dims_add(&high, sliding.high);
    tv_dims_add(&gaps, sliding.dilation - 1);
  }
  result->value = tv_g_pad(context->graph, operand->value, filler, &low, &high, &gaps);
}

void tv_describe_concatenate(tv_factors *rule, const tv_node *node) {
  for (int dim = 0; dim < rule->arrays[0].type->rank; dim++)
    tv_share_dim(rule,
                 dim == tv_node_integer(node, TV_ATTR_DIMENSION) ? TV_FACTOR_PERMUTATION : TV_FACTOR_PARALLEL,
                 dim);
}

// Where a part of a concatenation comes from.
typedef struct {
  tv_line line;
  int64_t first, count;
} source_range;

// A slice along the same dimension is looked through, so that its elements travel only once.
static source_range source_of_part(const tv_partition_context *context, int part, int dim) {
  const tv_shard *shard = &context->operands[part];
  source_range own = {tv_line_of(shard, dim), 0, shard->whole->dims[dim]};
  const tv_node *slice = tv_defined_by(tv_operand(context->node, part), TV_OP_SLICE);
  if (!slice || tv_node_integers(slice, TV_ATTR_STRIDES).items[dim] != 1)
    return own;
  const tv_type *whole = tv_operand(slice, 0)->type;
  for (int other = 0; other < whole->rank; other++)
    if (other != dim && whole->dims[other] != shard->whole->dims[other])
      return own;
  tv_value *source = context->find_shard(context, tv_operand(slice, 0), context->results[0].sharding);
  return source ? (source_range){{source, dim, whole->dims[dim], true},
                                 tv_node_integers(slice, TV_ATTR_START_INDICES).items[dim],
                                 own.count}
                : own;
}

// NULL unless the parts are the end of an evenly split line and then its start.
static tv_value *as_rotation(const tv_partition_context *context, const tv_peers *peers, int dim) {
  if (context->node->operands.count != 2)
    return NULL;
  source_range end = source_of_part(context, 0, dim), start = source_of_part(context, 1, dim);
  bool is_rotation = end.line.value == start.line.value && end.line.is_split && start.first == 0 &&
                     end.first == start.count && end.first + end.count == end.line.length &&
                     end.line.length % tv_axes_size(&peers->axes) == 0;
  return is_rotation ? tv_g_rotate(context->spmd, peers, end.line, end.first) : NULL;
}

void tv_partition_concatenate(tv_partition_context *context) {
  int dim = (int)tv_node_integer(context->node, TV_ATTR_DIMENSION);
  tv_shard *result = &context->results[0];
  tv_peers peers = tv_peers_along(result, dim);
  if (!peers.axes.count) {
    tv_copy_for_shards(context);
    return;
  }
  if ((result->value = as_rotation(context, &peers, dim)))
    return;
  int64_t length = tv_ceil_divide(result->whole->dims[dim], tv_axes_size(&peers.axes)), place = 0;
  tv_value *first_index = tv_g_offset(context->spmd, &peers, 0, length);
  for (int part = 0; part < context->node->operands.count; part++) {
    source_range source = source_of_part(context, part, dim);
    if (source.count == 0)
      continue;
    tv_windows windows = {source.first - place,        length, length, source.first,
                          source.first + source.count, NULL};
    tv_value *window = tv_g_fetch_windows(context->spmd, &peers, source.line, &windows);
    result->value = place ? tv_g_keep_range(context->graph, window, result->value, dim, first_index, place,
                                            place + source.count)
                          : window;
    place += source.count;
  }
}

void tv_describe_reverse(tv_factors *rule, const tv_node *node) {
  tv_integers reversed = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  for (int dim = 0; dim < rule->arrays[0].type->rank; dim++)
    tv_share_dim(rule, tv_integers_find(reversed, dim) < 0 ? TV_FACTOR_PARALLEL : TV_FACTOR_PERMUTATION, dim);
}

// Reversed shards on mirrored partitions have their padding in front, so they are shifted over it.
void tv_partition_reverse(tv_partition_context *context) {
  tv_shard *result = &context->results[0];
  tv_integers reversed = tv_node_integers(context->node, TV_ATTR_DIMENSIONS);
  tv_copy_for_shards(context);
  for (int i = 0; i < reversed.count; i++) {
    int dim = (int)reversed.items[i];
    tv_peers peers = tv_peers_along(result, dim);
    int count = tv_axes_size(&peers.axes);
    if (count == 1)
      continue;
    int *mirrored = TV_NEW_ARRAY(context->graph->arena, int, count);
    for (int peer = 0; peer < count; peer++)
      mirrored[peer] = count - 1 - peer;
    int64_t length = result->value->type->dims[dim], padding = count * length - result->whole->dims[dim];
    tv_line line = {tv_g_send_to_peers(context->spmd, &peers, result->value, mirrored), dim, count * length,
                    true};
    result->value = tv_g_fetch_windows(context->spmd, &peers, line,
                                       &(tv_windows){padding, length, length, padding, line.length, NULL});
  }
}

void tv_describe_dynamic_slice(tv_factors *rule, const tv_node *node) {
  const tv_type *operand = tv_operand(node, 0)->type, *result = tv_result(node, 0)->type;
  for (int dim = 0; dim < result->rank; dim++) {
    if (result->dims[dim] == operand->dims[dim])
      tv_share_dim(rule, TV_FACTOR_PARALLEL, dim);
    else
      pick_from_dim(rule, dim);
  }
}

static bool is_partly_on_others(const tv_shard *array, const tv_type *window, int dim) {
  return array->sharding->dims[dim].count && window->dims[dim] != array->whole->dims[dim];
}

// As the op on whole arrays clamps it.
static tv_value *clamped_start(tv_graph_builder *graph, const tv_shard *start, const tv_shard *array,
                               const tv_type *window, int dim) {
  tv_value *last = tv_g_index(graph, array->whole->dims[dim] - window->dims[dim]);
  return tv_g_clamp_index(graph, start->value, tv_g_index(graph, 0), last);
}

void tv_partition_dynamic_slice(tv_partition_context *context) {
  tv_graph_builder *graph = context->graph;
  tv_shard *operand = &context->operands[0], *starts = operand + 1, *result = &context->results[0];
  for (int dim = 0; dim < operand->whole->rank; dim++)
    if (is_partly_on_others(operand, result->whole, dim))
      operand->value = pick_window(context, operand->value, dim,
                                   clamped_start(graph, &starts[dim], operand, result->whole, dim),
                                   result->whole->dims[dim]);
  tv_node *slice = tv_copy_for_shards(context);
  tv_dims sizes = tv_dims_of(result->value->type);
  tv_g_set_integers(graph, slice, TV_ATTR_SLICE_SIZES, &sizes);
}

void tv_describe_dynamic_update(tv_factors *rule, const tv_node *node) {
  const tv_type *array = tv_operand(node, 0)->type, *update = tv_operand(node, 1)->type;
  for (int dim = 0; dim < array->rank; dim++) {
    if (update->dims[dim] == array->dims[dim]) {
      tv_share_dim(rule, TV_FACTOR_PARALLEL, dim);
    } else {
      int factor = tv_add_factor(rule, TV_FACTOR_PERMUTATION, array->dims[dim]);
      tv_use_factor(rule, factor, 0, dim);
      tv_use_factor(rule, factor, rule->operand_count, dim);
    }
  }
}

// Each partition updates the window of its shard that is nearest to the update, and keeps the old elements
// where the two do not overlap.
void tv_partition_dynamic_update(tv_partition_context *context) {
  tv_graph_builder *graph = context->graph;
  tv_shard *array = &context->operands[0], *update = array + 1, *starts = array + 2;
  tv_value *places[TV_MAX_RANK], *first_indices[TV_MAX_RANK] = {0};
  bool reaches_others = false;
  for (int dim = 0; dim < array->whole->rank; dim++)
    reaches_others |= is_partly_on_others(array, update->whole, dim);
  if (!reaches_others || update->whole->count == 0) {
    tv_copy_for_shards(context);
    return;
  }
  for (int dim = 0; dim < array->whole->rank; dim++) {
    places[dim] = clamped_start(graph, &starts[dim], array, update->whole, dim);
    if (is_partly_on_others(array, update->whole, dim)) {
      tv_peers peers = tv_peers_along(array, dim);
      int64_t shard_length = array->value->type->dims[dim],
              length = tv_min(update->whole->dims[dim], shard_length);
      tv_value *start = minus(graph, places[dim], tv_g_offset(context->spmd, &peers, 0, shard_length));
      places[dim] =
          tv_g_clamp_index(graph, start, tv_g_index(graph, 0), tv_g_index(graph, shard_length - length));
      first_indices[dim] = minus(graph, places[dim], start);
      update->value = tv_g_window_at(graph, update->value, NULL, dim, first_indices[dim], length);
    }
    starts[dim].value = places[dim];
  }
  tv_dims sizes = tv_dims_of(update->value->type);
  tv_value *old = tv_g_dynamic_slice(graph, array->value, places, &sizes);
  for (int dim = 0; dim < array->whole->rank; dim++)
    if (first_indices[dim])
      update->value =
          tv_g_keep_range(graph, update->value, old, dim, first_indices[dim], 0, update->whole->dims[dim]);
  tv_copy_for_shards(context);
}
