// Makes stencil updates out of place. `u.at[1:-1].set(f(u))` takes two passes in place, since new values must
// not overwrite those that their neighbours still read. Concatenating them with the old borders takes one:
//
//   dynamic_update_slice(u, f(u), 1)   =>   concatenate(u[:1], f(u), u[-1:])
#include "compiler/cost/loops.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/window_mapping.h"

enum { MOST_VISITS = 200 };

static bool is_update(const tv_node *node) {
  return (node->op == TV_OP_SCATTER || node->op == TV_OP_DYNAMIC_UPDATE_SLICE) && node->results.count == 1;
}

static const tv_value *update_of(const tv_node *node) {
  return tv_operand(node, node->op == TV_OP_SCATTER ? 2 : 1);
}

static bool is_computed_from(const tv_value *value, const tv_value *array, int *visits_left) {
  if (value == array)
    return true;
  const tv_node *node = value->node;
  if (!node || --*visits_left < 0 ||
      (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE && tv_ops[node->op].op_class != TV_CLASS_VIEW))
    return false;
  for (int i = 0; i < node->operands.count; i++)
    if (is_computed_from(tv_operand(node, i), array, visits_left))
      return true;
  return false;
}

static bool rewrites_most(const tv_node *node) {
  if (!is_update(node))
    return false;
  const tv_value *array = tv_operand(node, 0);
  const tv_type *window = update_of(node)->type;
  return window->rank == array->type->rank && window->count >= TV_MIN_STENCIL_ELEMENTS &&
         window->count >= array->type->count / 3 * 2 &&
         is_computed_from(update_of(node), array, &(int){MOST_VISITS});
}

static tv_value *view_of_box(tv_graph_builder *graph, tv_value *array, const tv_dims *start,
                             const tv_dims *dims) {
  tv_dims strides = {.count = dims->count};
  int64_t offset = 0, stride = 1;
  for (int axis = dims->count - 1; axis >= 0; stride *= array->type->dims[axis--]) {
    strides.items[axis] = stride;
    offset += start->items[axis] * stride;
  }
  return tv_g_view(graph, array, dims, &strides, offset);
}

static tv_value *concatenate_borders(tv_graph_builder *graph, tv_value *array, tv_value *inner,
                                     tv_dims start) {
  for (int axis = start.count - 1; axis >= 0; axis--) {
    int64_t before = start.items[axis];
    int64_t end = before + inner->type->dims[axis];
    tv_dims dims = tv_dims_of(inner->type);
    tv_value *parts[3];
    int count = 0;
    start.items[axis] = 0;
    if ((dims.items[axis] = before))
      parts[count++] = view_of_box(graph, array, &start, &dims);
    parts[count++] = inner;
    start.items[axis] = end;
    if ((dims.items[axis] = array->type->dims[axis] - end))
      parts[count++] = view_of_box(graph, array, &start, &dims);
    start.items[axis] = 0;
    inner = count > 1 ? tv_g_concatenate(graph, parts, count, axis) : inner;
  }
  return inner;
}

static bool rewrite_update(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                           tv_value **results) {
  tv_dims start = {0};
  if (!rewrites_most(node) || !tv_find_fixed_window(node, node->operands.items, &start))
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  tv_value *inner = tv_rewritten(rewriter, update_of(node));
  const tv_block *body = node->op == TV_OP_SCATTER ? node->regions.items[0] : NULL;
  if (body && body->results.items[0] != body->parameters.items[1]) {
    tv_op op;
    if (!tv_match_reducer(body, &op) || body->results.items[0]->type->element != inner->type->element)
      return false;
    tv_dims dims = tv_dims_of(inner->type);
    inner = tv_g_binary(graph, op, view_of_box(graph, operands[0], &start, &dims), inner);
  }
  results[0] = concatenate_borders(graph, operands[0], inner, start);
  return true;
}

tv_module *tv_rewrite_stencil_updates(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_any_node(tv_module_entry(module)->body, rewrites_most) ? tv_rewrite(module, rewrite_update, NULL)
                                                                   : NULL;
}
