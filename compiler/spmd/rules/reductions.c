// Partitions dots and reductions. Each partition reduces its own shard, which leaves a partial result for a
// later all-reduce or reduce-scatter. With the contracting dimension split in two:
//
//   dot(a: [4, 8], b: [8, 4])   =>   dot(a: [4, 4], b: [4, 4]), a partial sum
#include "compiler/rewrite/reducer.h"
#include "compiler/spmd/collectives/passes.h"
#include "compiler/spmd/rules/rules.h"

enum { LHS, RHS, RESULT };

static void pair_dims(tv_factors *rule, tv_factor_kind kind, tv_integers lhs, tv_integers rhs) {
  for (int i = 0; i < lhs.count; i++) {
    int factor = tv_add_factor(rule, kind, rule->arrays[LHS].type->dims[lhs.items[i]]);
    tv_use_factor(rule, factor, LHS, lhs.items[i]);
    tv_use_factor(rule, factor, RHS, rhs.items[i]);
    if (kind == TV_FACTOR_PARALLEL)
      tv_use_factor(rule, factor, RESULT, i);
  }
}

void tv_describe_dot(tv_factors *rule, const tv_node *node) {
  const int64_t plain_dims[] = {rule->arrays[LHS].type->rank - 1, 0};
  tv_integers batch[] = {tv_node_integers(node, TV_ATTR_LHS_BATCHING_DIMENSIONS),
                         tv_node_integers(node, TV_ATTR_RHS_BATCHING_DIMENSIONS)};
  tv_integers summed[] = {tv_node_integers(node, TV_ATTR_LHS_CONTRACTING_DIMENSIONS),
                          tv_node_integers(node, TV_ATTR_RHS_CONTRACTING_DIMENSIONS)};
  for (int side = LHS; node->op == TV_OP_DOT && side <= RHS; side++)
    summed[side] = (tv_integers){&plain_dims[side], 1};
  pair_dims(rule, TV_FACTOR_PARALLEL, batch[LHS], batch[RHS]);
  for (int side = LHS, result_dim = batch[LHS].count; side <= RHS; side++) {
    const tv_type *type = rule->arrays[side].type;
    for (int dim = 0; dim < type->rank; dim++) {
      if (tv_integers_find(batch[side], dim) >= 0 || tv_integers_find(summed[side], dim) >= 0)
        continue;
      int factor = tv_add_factor(rule, TV_FACTOR_PARALLEL, type->dims[dim]);
      tv_use_factor(rule, factor, side, dim);
      tv_use_factor(rule, factor, RESULT, result_dim++);
    }
  }
  pair_dims(rule, TV_FACTOR_REDUCTION, summed[LHS], summed[RHS]);
}

// Both sides are masked, since zero times a NaN in the other's padding would be NaN.
void tv_partition_dot(tv_partition_context *context) {
  tv_fill_reduced_padding(context, LHS, NULL);
  tv_fill_reduced_padding(context, RHS, NULL);
  tv_copy_for_shards(context);
}

void tv_describe_reduce(tv_factors *rule, const tv_node *node) {
  tv_integers reduced = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  const tv_type *input = tv_operand(node, 0)->type;
  tv_op op;
  if (tv_match_collective_reducer(node, &op))
    rule->reducer = op;
  for (int dim = 0, result_dim = 0; dim < input->rank; dim++) {
    bool is_reduced = tv_integers_find(reduced, dim) >= 0;
    int factor = tv_add_factor(rule, is_reduced ? TV_FACTOR_REDUCTION : TV_FACTOR_PARALLEL, input->dims[dim]);
    for (int i = 0; i < node->results.count; i++) {
      tv_use_factor(rule, factor, i, dim);
      if (!is_reduced)
        tv_use_factor(rule, factor, rule->operand_count + i, result_dim);
    }
    result_dim += !is_reduced;
  }
}

// Ordered as their elements are, so that ties keep the first.
static tv_peers peers_in_element_order(const tv_partition_context *context) {
  tv_integers reduced = tv_node_integers(context->node, TV_ATTR_DIMENSIONS);
  const tv_sharding *input = context->operands[0].sharding;
  tv_peers peers = {context->order, {0}};
  for (int dim = 0; dim < input->rank; dim++)
    if (tv_integers_find(reduced, dim) >= 0)
      tv_axes_append(&peers.axes, &input->dims[dim]);
  return peers;
}

// For any other body, the partial results are all-gathered and reduced again.
static void reduce_twice(tv_partition_context *context) {
  tv_graph_builder *graph = context->graph;
  int count = context->node->results.count;
  tv_peers peers = peers_in_element_order(context);
  for (int i = 0; i < count; i++)
    tv_fill_reduced_padding(context, i, context->operands[count + i].value);
  tv_copy_for_shards(context);
  for (int i = 0; i < count; i++) {
    tv_shard *result = &context->results[i], *initial = &context->operands[count + i];
    tv_dims dims = *TV_DIMS(1);
    for (int dim = 0; dim < result->whole->rank; dim++)
      tv_dims_add(&dims, result->value->type->dims[dim]);
    context->operands[i].value =
        tv_g_all_gather(context->spmd, &peers, tv_g_reshape(graph, result->value, &dims), 0);
    initial->value = tv_g_convert(graph, initial->value, result->whole->element);
    result->sharding = tv_reduced(context->spmd->table, result->sharding);
  }
  tv_g_set_integers(graph, tv_copy_for_shards(context), TV_ATTR_DIMENSIONS, TV_DIMS(0));
}

void tv_partition_reduce(tv_partition_context *context) {
  tv_peers peers = tv_reducing_peers(context);
  tv_op op;
  if (peers.axes.count && !tv_match_collective_reducer(context->node, &op)) {
    reduce_twice(context);
    return;
  }
  if (peers.axes.count) {
    tv_value **initial = &context->operands[1].value;
    tv_fill_reduced_padding(context, 0, NULL);
    if (!tv_is_identity_of(op, *initial))
      *initial = tv_g_on_first_peer(context->spmd, &peers, *initial, op);
  }
  tv_copy_for_shards(context);
}
