// Partitions gather and scatter. Besides batch and window dimensions, they can split an indexed dimension of
// the array: each partition then serves the indices that fall into its shard. For a shard that starts at
// `offset`:
//
//   gather(x, i)   =>   select(i is in the shard, gather(shard, i - offset), 0), a partial sum
#include "base/integers.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/window_mapping.h"
#include "compiler/spmd/collectives/passes.h"
#include "compiler/spmd/rules/rules.h"

// Some of a rule's arrays, that have the same shape.
typedef struct {
  int first, count;
} array_range;

typedef struct {
  tv_factors *rule;
  tv_window_mapping mapping;
  array_range inputs, outputs, starts, windows; // a gather has no outputs but its windows
} indexing;

static void use_in(const indexing *op, array_range arrays, int factor, int64_t dim) {
  for (int i = 0; i < arrays.count; i++)
    tv_use_factor(op->rule, factor, arrays.first + i, dim);
}

static void use_in_array(const indexing *op, int factor, int64_t dim) {
  use_in(op, op->inputs, factor, dim);
  use_in(op, op->outputs, factor, dim);
}

// How many elements a window has along each dimension of the array.
static tv_dims window_sizes(const tv_window_mapping *mapping) {
  tv_dims sizes = {0};
  for (int dim = 0; dim < mapping->array->rank; dim++)
    tv_dims_add(&sizes, 1);
  for (int i = 0; i < mapping->window_axes.count; i++)
    sizes.items[tv_array_axis_of(mapping, i)] = mapping->windows->dims[mapping->window_axes.items[i]];
  return sizes;
}

// `list_kind` is for the dimensions that only list the windows, and `indexed_kind` for those that they index.
static void describe(const indexing *op, tv_factor_kind list_kind, tv_factor_kind indexed_kind) {
  const tv_window_mapping *mapping = &op->mapping;
  for (int dim = 0, start_dim = 0; dim < mapping->windows->rank; dim++) {
    int64_t size = mapping->windows->dims[dim];
    int window_number = tv_integers_find(mapping->window_axes, dim);
    if (window_number >= 0) {
      int array_dim = tv_array_axis_of(mapping, window_number);
      if (size == mapping->array->dims[array_dim] &&
          (!op->outputs.count || tv_integers_find(mapping->indexed_axes, array_dim) < 0)) {
        int factor = tv_add_factor(op->rule, TV_FACTOR_PARALLEL, size);
        use_in_array(op, factor, array_dim);
        use_in(op, op->windows, factor, dim);
      }
      continue;
    }
    start_dim += start_dim == mapping->start_vector_axis;
    int batch_number = tv_integers_find(mapping->start_batch_axes, start_dim);
    int factor = tv_add_factor(op->rule, batch_number < 0 ? list_kind : TV_FACTOR_PARALLEL, size);
    use_in(op, op->starts, factor, start_dim++);
    use_in(op, op->windows, factor, dim);
    if (batch_number >= 0)
      use_in_array(op, factor, mapping->array_batch_axes.items[batch_number]);
  }
  tv_dims sizes = window_sizes(mapping);
  for (int i = 0; i < mapping->indexed_axes.count; i++) {
    int64_t dim = mapping->indexed_axes.items[i];
    if (sizes.items[dim] == 1)
      use_in_array(op, tv_add_factor(op->rule, indexed_kind, mapping->array->dims[dim]), dim);
  }
}

void tv_describe_gather(tv_factors *rule, const tv_node *node) {
  describe(&(indexing){rule, tv_window_mapping_of(node), {0, 1}, {0, 0}, {1, 1}, {2, 1}}, TV_FACTOR_PARALLEL,
           TV_FACTOR_REDUCTION);
}

// The updates can be split among partitions if the combiner is associative and commutative.
void tv_describe_scatter(tv_factors *rule, const tv_node *node) {
  int count = node->results.count;
  tv_op op;
  bool is_reduction = tv_match_collective_reducer(node, &op);
  if (is_reduction)
    rule->reducer = op;
  describe(&(indexing){rule,
                       tv_window_mapping_of(node),
                       {0, count},
                       {2 * count + 1, count},
                       {count, 1},
                       {count + 1, count}},
           is_reduction ? TV_FACTOR_REDUCTION : TV_FACTOR_REPLICATED, TV_FACTOR_PERMUTATION);
}

static bool splits_indexed_dim(const tv_window_mapping *mapping, const tv_shard *array) {
  tv_dims sizes = window_sizes(mapping);
  for (int i = 0; i < mapping->indexed_axes.count; i++) {
    int64_t dim = mapping->indexed_axes.items[i];
    if (array->sharding->dims[dim].count && sizes.items[dim] == 1)
      return true;
  }
  return false;
}

// Repeats a scalar for each part of an index, so that it has the shape of the starts.
static tv_value *for_each_index(tv_graph_builder *graph, const tv_window_mapping *mapping,
                                const tv_value *starts, tv_value **parts) {
  if (mapping->start_vector_axis == starts->type->rank)
    return spread(graph, parts[0], starts->type);
  for (int i = 0; i < mapping->indexed_axes.count; i++)
    parts[i] = tv_g_reshape(graph, parts[i], TV_DIMS(1));
  tv_dims dims = tv_dims_of(starts->type);
  return tv_g_broadcast(graph, tv_g_concatenate(graph, parts, mapping->indexed_axes.count, 0), &dims,
                        TV_DIMS(mapping->start_vector_axis));
}

// `by_dim` has an item for each dimension of the array.
static tv_value *constant_for_each_index(tv_graph_builder *graph, const tv_window_mapping *mapping,
                                         const tv_value *starts, const int64_t *by_dim) {
  tv_value *parts[TV_MAX_RANK] = {0};
  for (int i = 0; i < mapping->indexed_axes.count; i++)
    parts[i] = tv_g_index(graph, by_dim[mapping->indexed_axes.items[i]]);
  return for_each_index(graph, mapping, starts, parts);
}

// Clamps the start indices, and makes them relative to this partition's shard.
static tv_value *own_starts(const tv_partition_context *context, const tv_window_mapping *mapping,
                            tv_value *starts, const tv_dims *lowest, const tv_dims *highest) {
  tv_graph_builder *graph = context->graph;
  const tv_shard *array = &context->operands[0];
  tv_dims sizes = window_sizes(mapping);
  tv_value *offsets[TV_MAX_RANK] = {0};
  for (int i = 0; i < mapping->indexed_axes.count; i++) {
    int dim = (int)mapping->indexed_axes.items[i];
    tv_peers peers = tv_peers_along(array, dim);
    offsets[i] =
        tv_g_offset(context->spmd, &peers, 0, sizes.items[dim] == 1 ? array->value->type->dims[dim] : 0);
  }
  tv_value *clamped =
      tv_g_clamp_index(graph, starts, constant_for_each_index(graph, mapping, starts, lowest->items),
                       constant_for_each_index(graph, mapping, starts, highest->items));
  return minus(graph, clamped, for_each_index(graph, mapping, starts, offsets));
}

// For each element of the result, whether its window starts in this partition's shard.
static tv_value *is_own_window(const tv_partition_context *context, const tv_window_mapping *mapping) {
  tv_graph_builder *graph = context->graph;
  tv_value *starts = context->operands[1].value;
  tv_value *ends = constant_for_each_index(graph, mapping, starts, context->operands[0].value->type->dims);
  tv_value *is_own =
      tv_g_binary(graph, TV_OP_AND, is(graph, starts, "GE", 0), tv_g_compare(graph, "LT", starts, ends));
  if (mapping->start_vector_axis < starts->type->rank)
    is_own = tv_g_reduce(graph, TV_OP_AND, is_own, NULL, TV_DIMS(mapping->start_vector_axis));
  tv_dims dims = tv_dims_of(context->results[0].value->type), list_dims = {0};
  for (int dim = 0; dim < dims.count; dim++)
    if (tv_integers_find(mapping->window_axes, dim) < 0)
      tv_dims_add(&list_dims, dim);
  return tv_g_broadcast(graph, is_own, &dims, &list_dims);
}

void tv_partition_gather(tv_partition_context *context) {
  tv_graph_builder *graph = context->graph;
  tv_window_mapping mapping = tv_window_mapping_of(context->node);
  tv_shard *array = &context->operands[0], *starts = &context->operands[1], *result = &context->results[0];
  tv_dims sizes = tv_dims_from(tv_node_integers(context->node, TV_ATTR_SLICE_SIZES)), highest = sizes;
  for (int dim = 0; dim < sizes.count; dim++) {
    highest.items[dim] = array->whole->dims[dim] - sizes.items[dim];
    sizes.items[dim] = tv_min(sizes.items[dim], array->value->type->dims[dim]);
  }
  bool picks = splits_indexed_dim(&mapping, array);
  if (picks)
    starts->value = own_starts(context, &mapping, starts->value, &(tv_dims){.count = sizes.count}, &highest);
  tv_node *gather = tv_copy_for_shards(context);
  tv_g_set_integers(graph, gather, TV_ATTR_SLICE_SIZES, &sizes);
  tv_g_set_integer(graph, gather, TV_ATTR_INDICES_ARE_SORTED, false);
  if (picks)
    result->value = tv_g_select(graph, is_own_window(context, &mapping), result->value,
                                tv_g_identity(graph, TV_OP_ADD, result->value->type));
}

// Updates that fall outside a shard are dropped, as those outside the array are.
void tv_partition_scatter(tv_partition_context *context) {
  tv_window_mapping mapping = tv_window_mapping_of(context->node);
  int count = context->node->results.count;
  tv_shard *array = &context->operands[0], *starts = &context->operands[count];
  bool has_padding =
      starts->value->type->count * tv_axes_size(&starts->sharding->used) != starts->whole->count;
  if (splits_indexed_dim(&mapping, array)) {
    tv_dims highest = tv_dims_of(array->whole), lowest = highest;
    for (int dim = 0; dim < lowest.count; dim++)
      lowest.items[dim] *= -1;
    starts->value = own_starts(context, &mapping, starts->value, &lowest, &highest);
  }
  tv_peers peers = tv_reducing_peers(context);
  if (peers.axes.count) {
    array->value = tv_g_on_first_peer(context->spmd, &peers, array->value, context->rule->reducer);
    tv_fill_reduced_padding(context, count + 1, NULL);
  }
  tv_node *scatter = tv_copy_for_shards(context);
  if (has_padding) {
    tv_g_set_integer(context->graph, scatter, TV_ATTR_INDICES_ARE_SORTED, false);
    tv_g_set_integer(context->graph, scatter, TV_ATTR_UNIQUE_INDICES, false);
  }
}
