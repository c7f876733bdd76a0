// Turns a sort into a partial sort where only a prefix of each sorted row is read. top_k arrives in this
// form:
//
//   view(sort(x: [4, 1000])): [4, 3]   =>   partial_sort(x): [4, 3]
#include "base/integers.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"

static int64_t row_length(const tv_value *value) {
  return value->type->dims[value->type->rank - 1];
}

// The length of the prefix that a view reads of rows of `length`.
static int64_t prefix_of(const tv_node *view, int64_t length) {
  tv_integers strides = tv_node_integers(view, TV_ATTR_STRIDES);
  int64_t last = tv_node_integer(view, TV_ATTR_OFFSET) % length;
  for (int axis = 0; axis < strides.count; axis++) {
    int64_t step = strides.items[axis] % length;
    if (step < 0)
      return length;
    last += step * (tv_result(view, 0)->type->dims[axis] - 1);
  }
  return tv_min(last + 1, length);
}

static bool sorts_rows(const tv_node *node) {
  return node && node->op == TV_OP_SORT &&
         tv_node_integer(node, TV_ATTR_DIMENSION) == tv_result(node, 0)->type->rank - 1;
}

// `prefixes` is indexed by the id of a sort's first result. `user` is NULL for a block's result.
static void note_use(int64_t *prefixes, const tv_value *value, const tv_node *user) {
  if (!sorts_rows(value->node))
    return;
  int64_t *prefix = &prefixes[tv_result(value->node, 0)->id], length = row_length(value);
  *prefix = tv_max(*prefix, user && user->op == TV_OP_VIEW ? prefix_of(user, length) : length);
}

static void note_uses(int64_t *prefixes, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int i = 0; i < node->operands.count; i++)
      note_use(prefixes, tv_operand(node, i), node);
    for (int i = 0; i < node->regions.count; i++)
      note_uses(prefixes, node->regions.items[i]);
  }
  for (int i = 0; i < block->results.count; i++)
    note_use(prefixes, block->results.items[i], NULL);
}

static bool shorten_sort(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  int64_t prefix = ((const int64_t *)rewriter->state)[tv_result(node, 0)->id];
  if (prefix == row_length(operands[0]))
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  tv_block *comparator = tv_rewrite_region(rewriter, node->regions.items[0]);
  tv_node *sort = tv_g_node(graph, TV_OP_PARTIAL_SORT, operands, node->operands.count);
  TV_PUSH(graph->arena, &sort->regions, comparator);
  tv_dims dims = tv_dims_of(operands[0]->type);
  tv_g_set_integer(graph, sort, TV_ATTR_DIMENSION, dims.count - 1);
  dims.items[dims.count - 1] = prefix;
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_g_result(graph, sort, tv_g_type(graph, operands[i]->type->element, &dims));
  return true;
}

static int64_t in_shorter_rows(int64_t distance, int64_t length, int64_t shorter) {
  return distance / length * shorter + distance % length;
}

static bool shorten(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  if (sorts_rows(node))
    return shorten_sort(rewriter, node, operands, results);
  if (node->op != TV_OP_VIEW || !tv_defined_by(operands[0], TV_OP_PARTIAL_SORT))
    return false;
  int64_t length = row_length(tv_operand(node, 0)), shorter = row_length(operands[0]);
  tv_dims dims = tv_dims_of(tv_result(node, 0)->type),
          strides = tv_dims_from(tv_node_integers(node, TV_ATTR_STRIDES));
  for (int axis = 0; axis < strides.count; axis++)
    strides.items[axis] = in_shorter_rows(strides.items[axis], length, shorter);
  results[0] = tv_g_view(&rewriter->graph, operands[0], &dims, &strides,
                         in_shorter_rows(tv_node_integer(node, TV_ATTR_OFFSET), length, shorter));
  return true;
}

tv_module *tv_make_sorts_partial(const tv_module *module, const tv_target *target) {
  (void)target;
  const tv_block *body = tv_module_entry(module)->body;
  if (!tv_any_node(body, sorts_rows))
    return NULL;
  int64_t *prefixes = TV_NEW_ARRAY(module->types->arena, int64_t, module->value_count);
  note_uses(prefixes, body);
  return tv_rewrite(module, shorten, prefixes);
}
