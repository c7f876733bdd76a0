// Transposes points from an array of structures to a structure of arrays. All-pairs distances are sums over a
// short last axis of coordinates, but should be vectorized along the points. So the points are transposed
// once, and then read many times:
//
//   reduce(f(view(x: [n, 3]): [m, n, 3]), {2})   =>   reduce(f(view(copy(view(x): [3, n])): [m, n, 3]), {2})
#include "compiler/cost/loops.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"

#include <stdlib.h>

// Each array is indexed by value id.
typedef struct {
  bool *is_vectorizable; // elementwise in broadcasts that can all be vectorized along the points
  bool *is_summed;       // it goes into a reduction of such a value along the last axis
  bool *has_other_use;   // or into anything but reductions of such values
  bool has_found;
} analysis;

// A view of [..., points, coordinates] that repeats each point many times.
static bool repeats_points(const tv_node *view) {
  const tv_type *type = tv_result(view, 0)->type;
  const int64_t *strides = tv_node_integers(view, TV_ATTR_STRIDES).items;
  int last = type->rank - 1;
  if (last < 2 || type->count < TV_MIN_POINT_PAIR_ELEMENTS || type->dims[last] > TV_MAX_POINT_COORDINATES ||
      type->dims[last - 1] < TV_MIN_TRANSPOSED_POINTS || !strides[last] || llabs(strides[last - 1]) <= 1)
    return false;
  int64_t reuse = 1;
  for (int axis = 0; axis < last; axis++)
    reuse *= strides[axis] ? 1 : type->dims[axis];
  return reuse >= tv_max(type->dims[last] * tv_elements[type->element].bytes / TV_POINT_BYTES_PER_REUSE,
                         TV_MIN_POINT_REUSE);
}

static bool is_elementwise(const tv_node *node) {
  return tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE;
}

static bool is_vectorizable(const analysis *facts, const tv_node *node) {
  if (node->op == TV_OP_VIEW) {
    tv_integers strides = tv_node_integers(node, TV_ATTR_STRIDES);
    return strides.count > 2 && (llabs(strides.items[strides.count - 2]) <= 1 || repeats_points(node));
  }
  uint64_t bits;
  if (!is_elementwise(node))
    return node->op == TV_OP_CONSTANT && tv_is_splat(tv_result(node, 0), &bits);
  for (int i = 0; i < node->operands.count; i++)
    if (!facts->is_vectorizable[tv_operand(node, i)->id])
      return false;
  return true;
}

static void note_use(analysis *facts, const tv_node *user, const tv_value *value) {
  if (is_elementwise(user)) {
    facts->is_summed[value->id] |= facts->is_summed[tv_result(user, 0)->id];
    facts->has_other_use[value->id] |= facts->has_other_use[tv_result(user, 0)->id];
  } else if (user->op == TV_OP_REDUCE && facts->is_vectorizable[value->id]) {
    facts->is_summed[value->id] |=
        tv_integers_find(tv_node_integers(user, TV_ATTR_DIMENSIONS), value->type->rank - 1) >= 0;
  } else {
    facts->has_other_use[value->id] = true;
  }
}

static bool should_transpose(const analysis *facts, const tv_node *node) {
  return node->op == TV_OP_VIEW && facts->is_summed[tv_result(node, 0)->id] &&
         !facts->has_other_use[tv_result(node, 0)->id] && repeats_points(node);
}

static void analyze_block(analysis *facts, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    if (is_vectorizable(facts, node))
      facts->is_vectorizable[tv_result(node, 0)->id] = true;
  }
  for (int i = 0; i < block->results.count; i++)
    facts->has_other_use[block->results.items[i]->id] = true;
  for (int n = block->nodes.count - 1; n >= 0; n--) {
    const tv_node *node = block->nodes.items[n];
    facts->has_found |= should_transpose(facts, node);
    for (int r = 0; r < node->regions.count; r++)
      analyze_block(facts, node->regions.items[r]);
    for (int i = 0; i < node->operands.count; i++)
      note_use(facts, node, tv_operand(node, i));
  }
}

static void swap_last_two(tv_dims *dims) {
  int64_t last = dims->items[dims->count - 1];
  dims->items[dims->count - 1] = dims->items[dims->count - 2];
  dims->items[dims->count - 2] = last;
}

// If the points are a stack of coordinates, and these are all of them in order, stacks them the other way.
static tv_value *restack(tv_graph_builder *graph, const tv_value *points, const tv_value *transposed) {
  const tv_node *stack = tv_defined_by(points, TV_OP_CONCATENATE),
                *view = tv_defined_by(transposed, TV_OP_VIEW);
  if (!stack || !view || points->type->rank != 2 || tv_node_integer(stack, TV_ATTR_DIMENSION) != 1)
    return NULL;
  int last = transposed->type->rank - 1;
  const int64_t *dims = transposed->type->dims, *strides = tv_node_integers(view, TV_ATTR_STRIDES).items;
  if (transposed->type->count != points->type->count || dims[last] != points->type->dims[0] ||
      dims[last - 1] != points->type->dims[1] || strides[last] != dims[last - 1] || strides[last - 1] != 1)
    return NULL;
  tv_value **parts = TV_NEW_ARRAY(graph->arena, tv_value *, stack->operands.count);
  for (int i = 0; i < stack->operands.count; i++)
    parts[i] = tv_g_transpose(graph, tv_operand(stack, i), TV_DIMS(1, 0));
  tv_dims shape = tv_dims_of(transposed->type);
  return tv_g_reshape(graph, tv_g_concatenate(graph, parts, stack->operands.count, 0), &shape);
}

static bool transpose_view(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                           tv_value **results) {
  if (!should_transpose(rewriter->state, node))
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  tv_dims dims = tv_dims_of(tv_result(node, 0)->type);
  tv_dims strides = tv_dims_from(tv_node_integers(node, TV_ATTR_STRIDES));
  tv_dims distinct = dims;
  tv_dims order = {0};
  for (int axis = 0; axis < dims.count; axis++) {
    distinct.items[axis] = strides.items[axis] ? dims.items[axis] : 1;
    tv_dims_add(&order, axis);
  }
  swap_last_two(&distinct);
  swap_last_two(&strides);
  swap_last_two(&order);
  tv_value *transposed =
      tv_g_view(graph, operands[0], &distinct, &strides, tv_node_integer(node, TV_ATTR_OFFSET));
  tv_value *stacked = restack(graph, operands[0], transposed);
  results[0] =
      tv_g_broadcast(graph, stacked ? stacked : tv_g_unary(graph, TV_OP_COPY, transposed), &dims, &order);
  return true;
}

tv_module *tv_transpose_points(const tv_module *module, const tv_target *target) {
  (void)target;
  tv_arena *arena = module->types->arena;
  analysis facts = {.is_vectorizable = TV_NEW_ARRAY(arena, bool, module->value_count),
                    .is_summed = TV_NEW_ARRAY(arena, bool, module->value_count),
                    .has_other_use = TV_NEW_ARRAY(arena, bool, module->value_count)};
  analyze_block(&facts, tv_module_entry(module)->body);
  return facts.has_found ? tv_rewrite(module, transpose_view, &facts) : NULL;
}
