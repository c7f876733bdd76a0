// Lowers dot and dot_general to contractions. Transposes and slices of a dot with no other user fold into the
// contraction's axes:
//
//   slice(dot_general(a: [8, k], b: [k, n]), rows 0 to 4)   =>   matmul(view(a): [1, 4, k], b: [1, k, n])
#include "compiler/decompose/dot.h"

#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/decompose/expand_to_core.h"

tv_contraction tv_begin_contraction(const tv_rewriter *rewriter, tv_value *lhs, tv_value *rhs) {
  const tv_expansion *state = tv_expansion_of(rewriter);
  return (tv_contraction){.target = state->target,
                          .operands = {lhs, rhs},
                          .is_in_loop = state->loop_body == rewriter->graph.block,
                          .has_cached_inputs = state->has_cached_inputs};
}

// One axis for each of the result's, in `result_axes`, and the summed ones in `sum`.
static void describe_dot(tv_arena *arena, const tv_node *node, tv_contraction *sum,
                         tv_contraction_axis *result_axes) {
  const tv_type *types[2] = {sum->operands[TV_LHS]->type, sum->operands[TV_RHS]->type};
  tv_integers batch[2] = {tv_node_integers(node, TV_ATTR_LHS_BATCHING_DIMENSIONS),
                          tv_node_integers(node, TV_ATTR_RHS_BATCHING_DIMENSIONS)};
  tv_integers summed[2] = {tv_node_integers(node, TV_ATTR_LHS_CONTRACTING_DIMENSIONS),
                           tv_node_integers(node, TV_ATTR_RHS_CONTRACTING_DIMENSIONS)};
  const int64_t plain_dot_axes[2] = {types[TV_LHS]->rank - 1, 0};
  int64_t strides[2][TV_MAX_RANK];
  for (int side = TV_LHS; side <= TV_RHS; side++) {
    tv_type_strides(types[side], strides[side]);
    if (node->op == TV_OP_DOT)
      summed[side] = (tv_integers){&plain_dot_axes[side], 1};
  }

  for (int i = 0; i < batch[TV_LHS].count; i++) {
    int64_t left = batch[TV_LHS].items[i];
    *result_axes++ = (tv_contraction_axis){TV_ROLE_BATCH,
                                           types[TV_LHS]->dims[left],
                                           {strides[TV_LHS][left], strides[TV_RHS][batch[TV_RHS].items[i]]}};
  }
  for (int side = TV_LHS; side <= TV_RHS; side++) {
    for (int axis = 0; axis < types[side]->rank; axis++) {
      if (tv_integers_find(batch[side], axis) >= 0 || tv_integers_find(summed[side], axis) >= 0)
        continue;
      *result_axes = (tv_contraction_axis){(tv_axis_role)side, types[side]->dims[axis], {0, 0}};
      result_axes++->strides[side] = strides[side][axis];
    }
  }
  for (int i = 0; i < summed[TV_LHS].count; i++) {
    int64_t left = summed[TV_LHS].items[i];
    tv_contraction_add_axis(
        arena, sum,
        (tv_contraction_axis){TV_ROLE_SUMMED,
                              types[TV_LHS]->dims[left],
                              {strides[TV_LHS][left], strides[TV_RHS][summed[TV_RHS].items[i]]}});
  }
}

static void apply_slice(const tv_node *slice, tv_contraction *sum, tv_contraction_axis *axes) {
  const tv_type *type = tv_result(slice, 0)->type;
  for (int i = 0; i < type->rank; i++) {
    axes[i].size = type->dims[i];
    for (int side = TV_LHS; side <= TV_RHS; side++) {
      sum->offsets[side] += tv_node_integers(slice, TV_ATTR_START_INDICES).items[i] * axes[i].strides[side];
      axes[i].strides[side] *= axes[i].size > 1 ? tv_node_integers(slice, TV_ATTR_STRIDES).items[i] : 1;
    }
  }
}

// Gives the axes of a dot, or of transposes and slices of one.
static tv_contraction_axis *describe(tv_rewriter *rewriter, const tv_node *node, tv_contraction *sum) {
  tv_arena *arena = rewriter->graph.arena;
  int rank = tv_result(node, 0)->type->rank;
  tv_contraction_axis *axes = TV_NEW_ARRAY(arena, tv_contraction_axis, rank);
  if (node->op == TV_OP_SLICE) {
    axes = describe(rewriter, tv_operand(node, 0)->node, sum);
    apply_slice(node, sum, axes);
  } else if (node->op == TV_OP_TRANSPOSE) {
    const tv_contraction_axis *before = describe(rewriter, tv_operand(node, 0)->node, sum);
    for (int i = 0; i < rank; i++)
      axes[i] = before[tv_node_integers(node, TV_ATTR_PERMUTATION).items[i]];
  } else {
    *sum = tv_begin_contraction(rewriter, tv_rewritten(rewriter, tv_operand(node, 0)),
                                tv_rewritten(rewriter, tv_operand(node, 1)));
    const tv_attribute *accumulation = tv_node_attribute(node, TV_ATTR_ACCUMULATION_TYPE);
    sum->wants_f64 = accumulation && accumulation->type->element == TV_F64;
    sum->allows_tf32 = tv_allows_tf32(sum->target, node);
    describe_dot(arena, node, sum, axes);
  }
  return axes;
}

bool tv_expand_dot(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  (void)operands;
  const tv_type *type = tv_result(node, 0)->type;
  tv_contraction sum;
  const tv_contraction_axis *axes = describe(rewriter, node, &sum);
  for (int i = 0; i < type->rank; i++)
    tv_contraction_add_axis(rewriter->graph.arena, &sum, axes[i]);
  results[0] = tv_g_contraction(&rewriter->graph, &sum, type);
  return true;
}

bool tv_fold_into_dot(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  enum { MOST_STEPS = 3 };
  const tv_node *step = node;
  for (int steps = 0; steps < MOST_STEPS && (step->op == TV_OP_SLICE || step->op == TV_OP_TRANSPOSE);
       steps++) {
    const tv_value *source = tv_operand(step, 0);
    if (!source->node || rewriter->use_counts[source->id] != 1 || source->block != tv_result(node, 0)->block)
      return false;
    step = source->node;
  }
  if (step->op != TV_OP_DOT_GENERAL)
    return false;
  if (step->position.file)
    rewriter->graph.position = step->position;
  return tv_expand_dot(rewriter, node, operands, results);
}

bool tv_is_short_dot(const tv_node *node) {
  if (node->op != TV_OP_DOT_GENERAL || tv_node_attribute(node, TV_ATTR_ACCUMULATION_TYPE))
    return false;
  const tv_type *lhs = tv_operand(node, 0)->type;
  int64_t larger = tv_max(lhs->count, tv_operand(node, 1)->type->count), terms = 1;
  tv_integers summed = tv_node_integers(node, TV_ATTR_LHS_CONTRACTING_DIMENSIONS);
  for (int i = 0; i < summed.count; i++)
    terms *= lhs->dims[summed.items[i]];
  int64_t count = tv_result(node, 0)->type->count;
  return count > 0 && terms > 0 && terms <= TV_MAX_UNROLLED_DOT_TERMS &&
         count / (larger / terms) <= TV_MAX_UNROLLED_DOT_REUSE;
}

// One operand's factor in a term of every sum.
static tv_value *factor_of_term(tv_graph_builder *graph, const tv_contraction *sum, int side, int64_t term) {
  tv_dims dims = {0}, strides = {0};
  int64_t offset = 0;
  for (int i = 0; i < sum->axes.count; i++) {
    const tv_contraction_axis *axis = &sum->axes.items[i];
    if (axis->role == TV_ROLE_SUMMED) {
      offset += term % axis->size * axis->strides[side];
      term /= axis->size;
    } else {
      tv_dims_add(&dims, axis->size);
      tv_dims_add(&strides, axis->strides[side]);
    }
  }
  return tv_g_view(graph, sum->operands[side], &dims, &strides, offset);
}

tv_value *tv_g_unrolled_dot(tv_graph_builder *graph, const tv_node *dot, const tv_node *transpose,
                            tv_value *lhs, tv_value *rhs) {
  tv_dims dims = tv_dims_of(tv_result(transpose ? transpose : dot, 0)->type);
  tv_contraction sum = {.operands = {lhs, rhs}};
  tv_contraction_axis axes[TV_MAX_RANK] = {0};
  describe_dot(graph->arena, dot, &sum, axes);
  for (int i = 0; i < dims.count; i++)
    tv_contraction_add_axis(graph->arena, &sum,
                            axes[transpose ? tv_node_integers(transpose, TV_ATTR_PERMUTATION).items[i] : i]);
  tv_value *total = NULL;
  for (int64_t term = 0; term < tv_size_of_role(&sum, TV_ROLE_SUMMED); term++) {
    tv_value *left = factor_of_term(graph, &sum, TV_LHS, term);
    tv_value *product = tv_g_binary(graph, TV_OP_MULTIPLY, left, factor_of_term(graph, &sum, TV_RHS, term));
    total = total ? tv_g_binary(graph, TV_OP_ADD, total, product) : product;
  }
  return tv_g_reshape(graph, total, &dims);
}
