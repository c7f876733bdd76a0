// Partitions elementwise ops, constants, iotas, broadcasts, transposes and reshapes. Only a reshape whose
// shard boundaries do not line up needs communication. On two partitions:
//
//   add(x: [8], y: [8])   =>   add(x: [4], y: [4])
//   iota: [8]             =>   (iota: [4]) + 4 * partition_id
#include "base/integers.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/spmd/rules/rules.h"

// A bitcast may add or drop a last dimension.
void tv_describe_elementwise(tv_factors *rule, const tv_node *node) {
  int64_t rank = tv_result(node, 0)->type->rank;
  if (node->op == TV_OP_BITCAST_CONVERT)
    rank = tv_min(rank, tv_operand(node, 0)->type->rank);
  for (int dim = 0; dim < rank; dim++)
    tv_share_dim(rule, TV_FACTOR_PARALLEL, dim);
}

void tv_partition_constant(tv_partition_context *context) {
  tv_shard *result = &context->results[0];
  tv_tensor tensor = *tv_node_tensor(context->node, TV_ATTR_VALUE);
  tv_shardings *table = context->spmd->table;
  if (tensor.is_splat) {
    tensor.type = tv_shard_type(table, result->whole, result->sharding);
    result->value = tv_g_constant(context->graph, tensor);
    return;
  }
  tv_shard whole = {tv_g_constant(context->graph, tensor), result->whole,
                    tv_replicated(table, result->whole->rank)};
  *result = tv_reshard(context->spmd, whole, result->sharding);
}

void tv_partition_iota(tv_partition_context *context) {
  tv_graph_builder *graph = context->graph;
  tv_shard *result = &context->results[0];
  int dim = (int)tv_node_integer(context->node, TV_ATTR_IOTA_DIMENSION);
  const tv_type *type = tv_shard_type(context->spmd->table, result->whole, result->sharding);
  tv_peers peers = tv_peers_along(result, dim);
  if (!peers.axes.count) {
    result->value = tv_g_iota(graph, type, dim);
    return;
  }
  tv_element element = result->whole->dims[dim] > INT32_MAX ? TV_I64 : TV_I32;
  tv_value *indices = tv_g_iota(graph, tv_type_with_element(graph->types, type, element), dim);
  tv_value *offset = tv_g_convert(graph, tv_g_offset(context->spmd, &peers, 0, type->dims[dim]), element);
  result->value = tv_g_convert(graph, plus(graph, indices, spread(graph, offset, type)), type->element);
}

// The result's dimensions are the factors, in their order.
static void use_result_dims(tv_factors *rule) {
  const tv_type *result = rule->arrays[1].type;
  for (int dim = 0; dim < result->rank; dim++)
    tv_use_factor(rule, tv_add_factor(rule, TV_FACTOR_PARALLEL, result->dims[dim]), 1, dim);
}

void tv_describe_broadcast(tv_factors *rule, const tv_node *node) {
  int rank = rule->arrays[0].type->rank, added = rule->arrays[1].type->rank - rank;
  tv_integers places = tv_node_integers(node, TV_ATTR_BROADCAST_DIMENSIONS);
  use_result_dims(rule);
  for (int dim = 0; dim < rank; dim++)
    tv_use_factor(rule, node->op == TV_OP_BROADCAST ? added + dim : (int)places.items[dim], 0, dim);
}

void tv_describe_transpose(tv_factors *rule, const tv_node *node) {
  tv_integers permutation = tv_node_integers(node, TV_ATTR_PERMUTATION);
  use_result_dims(rule);
  for (int dim = 0; dim < permutation.count; dim++)
    tv_use_factor(rule, dim, 0, permutation.items[dim]);
}

// The fewest neighbouring dimensions of a reshape's operand and result that hold the same elements.
typedef struct {
  int first[2], end[2];
  int64_t count;
} dim_group;

// Goes on from the group before, which is zeroed at first. False at the end.
static bool next_group(const tv_factors *rule, dim_group *group) {
  int64_t counts[2];
  for (int side = 0; side < 2; side++) {
    const tv_type *type = rule->arrays[side].type;
    int dim = group->end[side];
    while (dim < type->rank && type->dims[dim] == 1)
      dim++;
    if (dim == type->rank || type->count == 0)
      return false;
    group->first[side] = dim;
    group->end[side] = dim + 1;
    counts[side] = type->dims[dim];
  }
  while (counts[0] != counts[1]) {
    int side = counts[1] < counts[0];
    counts[side] *= rule->arrays[side].type->dims[group->end[side]++];
  }
  group->count = counts[0];
  return true;
}

// Adds common factors from the major end, for as long as both sides can be split at the same elements.
static void describe_group(tv_factors *rule, const dim_group *group) {
  int dims[2] = {group->first[0] - 1, group->first[1] - 1};
  int64_t left[2] = {1, 1};
  for (int64_t count = group->count; count > 1 && (left[0] == 1 || left[1] == 1);) {
    for (int side = 0; side < 2; side++)
      while (left[side] == 1)
        left[side] = rule->arrays[side].type->dims[++dims[side]];
    int64_t size = tv_gcd(left[0], left[1]);
    int factor = tv_add_factor(rule, TV_FACTOR_PARALLEL, size);
    rule->factors.items[factor].must_divide = size != group->count;
    for (int side = 0; side < 2; side++) {
      tv_use_factor(rule, factor, side, dims[side]);
      left[side] /= size;
    }
    count /= size;
  }
}

void tv_describe_reshape(tv_factors *rule, const tv_node *node) {
  (void)node;
  for (dim_group group = {0}; next_group(rule, &group);)
    describe_group(rule, &group);
}

// Split along its first dimension, a group has contiguous shards on both sides, and only their boundaries
// differ.
void tv_describe_flat_reshape(tv_factors *rule, const tv_node *node) {
  (void)node;
  for (dim_group group = {0}; next_group(rule, &group);) {
    int factor = tv_add_factor(rule, TV_FACTOR_PERMUTATION, group.count);
    for (int side = 0; side < 2; side++)
      tv_use_factor(rule, factor, side, group.first[side]);
  }
}

static int64_t count_in_group(const tv_type *type, const dim_group *group, int side) {
  int64_t count = 1;
  for (int dim = group->first[side]; dim < group->end[side]; dim++)
    count *= type->dims[dim];
  return count;
}

void tv_partition_flat_reshape(tv_partition_context *context) {
  const tv_shard *operand = &context->operands[0];
  tv_shard *result = &context->results[0];
  const tv_type *type = tv_shard_type(context->spmd->table, result->whole, result->sharding);
  tv_dims flat = {0};
  for (dim_group group = {0}; next_group(context->rule, &group);)
    tv_dims_add(&flat, count_in_group(operand->value->type, &group, 0));
  tv_value *value = tv_g_reshape(context->graph, operand->value, &flat);
  int dim = 0;
  for (dim_group group = {0}; next_group(context->rule, &group); dim++) {
    tv_peers peers = tv_peers_along(operand, group.first[0]);
    int64_t length = count_in_group(type, &group, 1);
    if (length != flat.items[dim])
      value = tv_g_fetch_windows(context->spmd, &peers, (tv_line){value, dim, group.count, true},
                                 &(tv_windows){0, length, length, 0, group.count, NULL});
  }
  result->value = reshape_as(context->graph, value, type);
}
