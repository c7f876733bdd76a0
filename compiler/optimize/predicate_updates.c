// Predicated updates. A select between an array and an update of it reads and writes the whole array. Moved
// into the update, it costs only the updated elements:
//
//   select(p, dynamic_update_slice(x, v, i), x)
//       =>   dynamic_update_slice(x, select(p, v, dynamic_slice(x, i)), i)
//   select(p, scatter(x, i, v), x)
//       =>   scatter(x, select(p, i, out of range), v)
//
// The predicate is a scalar, or varies only along a scatter's batch axes, as vmap makes it of cond and while.
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/window_mapping.h"

// An index that makes a scatter drop its window.
static uint64_t dropping_index(tv_element element) {
  return tv_encode_integer(element, -1);
}

// `predicate` is a view. Gives false if it varies along an axis that the update does not batch.
static bool can_predicate(const tv_node *update, const tv_node *predicate) {
  tv_integers batch_axes = {0};
  if (update->op == TV_OP_SCATTER && update->results.count == 1) {
    tv_window_mapping mapping = tv_window_mapping_of(update);
    tv_element element = mapping.starts->type->element;
    if (!mapping.indexed_axes.count ||
        dropping_index(element) < (uint64_t)mapping.array->dims[mapping.indexed_axes.items[0]])
      return false;
    batch_axes = mapping.array_batch_axes;
  } else if (update->op != TV_OP_DYNAMIC_UPDATE_SLICE) {
    return false;
  }
  const tv_type *type = tv_result(predicate, 0)->type;
  tv_integers strides = tv_node_integers(predicate, TV_ATTR_STRIDES);
  for (int axis = 0; axis < type->rank; axis++)
    if (strides.items[axis] && type->dims[axis] > 1 && tv_integers_find(batch_axes, axis) < 0)
      return false;
  return true;
}

// Which of a select's arms is a chain of updates of the other that nothing else uses: 1 or 2, or else 0.
static int updated_arm(const tv_node *select, const int *use_counts) {
  const tv_node *predicate =
      select->op == TV_OP_SELECT ? tv_defined_by(tv_operand(select, 0), TV_OP_VIEW) : NULL;
  for (int arm = 1; predicate && arm <= 2; arm++) {
    const tv_value *value = tv_operand(select, arm), *kept = tv_operand(select, 3 - arm);
    while (value != kept && value->node && value->block == tv_result(select, 0)->block &&
           use_counts[value->id] == 1 && can_predicate(value->node, predicate))
      value = tv_operand(value->node, 0);
    if (value == kept)
      return arm;
  }
  return 0;
}

// The select's predicate for each element of an update's operand. `axes` of that stand for `array_axes`.
static tv_value *predicate_for(tv_rewriter *rewriter, const tv_node *select, const tv_type *shape,
                               tv_integers axes, tv_integers array_axes) {
  const tv_node *view = tv_operand(select, 0)->node;
  tv_dims dims = tv_dims_of(shape), strides = {.count = shape->rank};
  for (int i = 0; i < axes.count; i++)
    strides.items[axes.items[i]] = tv_node_integers(view, TV_ATTR_STRIDES).items[array_axes.items[i]];
  return tv_g_view(&rewriter->graph, tv_rewritten(rewriter, tv_operand(view, 0)), &dims, &strides,
                   tv_node_integer(view, TV_ATTR_OFFSET));
}

static tv_value *apply_predicated(tv_rewriter *rewriter, const tv_node *select, int arm,
                                  const tv_node *update, tv_value *array) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value **operands = TV_NEW_ARRAY(graph->arena, tv_value *, update->operands.count);
  operands[0] = array;
  for (int i = 1; i < update->operands.count; i++)
    operands[i] = tv_rewritten(rewriter, tv_operand(update, i));
  const tv_type *type = operands[1]->type;
  tv_window_mapping mapping =
      update->op == TV_OP_SCATTER ? tv_window_mapping_of(update) : (tv_window_mapping){0};
  tv_value *predicate =
      predicate_for(rewriter, select, type, mapping.start_batch_axes, mapping.array_batch_axes);
  tv_dims dims = tv_dims_of(type);
  tv_value *no_op = update->op == TV_OP_SCATTER ? tv_g_splat_bits(graph, type, dropping_index(type->element))
                                                : tv_g_dynamic_slice(graph, array, operands + 2, &dims);
  operands[1] = tv_g_select(graph, predicate, arm == 1 ? operands[1] : no_op, arm == 1 ? no_op : operands[1]);
  tv_node *copy = tv_rewrite_copy(rewriter, update, operands, &array);
  if (update->op == TV_OP_SCATTER)
    tv_g_set_integer(graph, copy, TV_ATTR_INDICES_ARE_SORTED, false);
  return array;
}

static bool predicate_select(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                             tv_value **results) {
  int arm = updated_arm(node, rewriter->use_counts);
  if (!arm)
    return false;
  TV_LIST(const tv_node *) updates = {0};
  for (const tv_value *value = tv_operand(node, arm); value != tv_operand(node, 3 - arm);
       value = tv_operand(value->node, 0))
    TV_PUSH(rewriter->graph.arena, &updates, value->node);
  results[0] = operands[3 - arm];
  while (updates.count)
    results[0] = apply_predicated(rewriter, node, arm, updates.items[--updates.count], results[0]);
  return true;
}

static bool selects_an_update(const tv_node *node) {
  for (int arm = 1; node->op == TV_OP_SELECT && arm <= 2; arm++)
    if (tv_defined_by(tv_operand(node, arm), TV_OP_SCATTER) ||
        tv_defined_by(tv_operand(node, arm), TV_OP_DYNAMIC_UPDATE_SLICE))
      return true;
  return false;
}

tv_module *tv_predicate_updates(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_any_node(tv_module_entry(module)->body, selects_an_update)
             ? tv_rewrite(module, predicate_select, NULL)
             : NULL;
}
