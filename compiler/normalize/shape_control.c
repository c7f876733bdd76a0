// Dynamic shapes through branches and loops. All the values that meet in one place are brought to one form,
// which is a type with a bound on each axis where they may differ. A value then passes as its padded array,
// followed by the sizes of those axes.
#include "base/integers.h"
#include "compiler/normalize/shape_rules.h"
#include "compiler/rewrite/shape_arithmetic.h"

// A loop is rewritten until its forms settle, and a loop within it as often again each time.
enum { MAX_ROUNDS = 8, MAX_VALUES = 4 * 1000 * 1000 };

static int64_t longest(const tv_type *form, int axis) {
  return form->dims[axis] == TV_DYNAMIC ? form->bounds[axis] : form->dims[axis];
}

// The tightest form that covers `form` and `x`. An axis that has to vary gets at least its declared bound.
static const tv_type *widen(tv_graph_builder *graph, const tv_type *form, tv_bounded_array x,
                            const tv_type *declared) {
  int64_t dims[TV_MAX_RANK], bounds[TV_MAX_RANK];
  for (int axis = 0; axis < form->rank; axis++) {
    tv_extent extent = tv_extent_of(x, axis);
    int64_t bound = tv_declared_bound(declared, axis);
    bool is_static = !extent.size && extent.bound == form->dims[axis] && bound == TV_DYNAMIC;
    dims[axis] = is_static ? extent.bound : TV_DYNAMIC;
    bounds[axis] = is_static ? TV_DYNAMIC : tv_max(tv_max(longest(form, axis), extent.bound), bound);
  }
  return tv_bounded_type(graph->types, form->element, form->rank, dims, bounds);
}

static tv_values to_forms(tv_graph_builder *graph, const tv_bounded_array *values, tv_type_list forms) {
  tv_values flat = {0};
  for (int i = 0; i < forms.count; i++) {
    const tv_type *form = forms.items[i];
    tv_bounded_array x = values[i];
    for (int axis = 0; axis < form->rank; axis++)
      if (form->dims[axis] == TV_DYNAMIC)
        x = tv_g_resize(graph, x, axis,
                        (tv_extent){longest(form, axis), tv_g_length(graph, tv_extent_of(x, axis))});
    TV_PUSH(graph->arena, &flat, x.array);
    for (int axis = 0; axis < form->rank; axis++)
      if (form->dims[axis] == TV_DYNAMIC)
        TV_PUSH(graph->arena, &flat, tv_extent_of(x, axis).size);
  }
  return flat;
}

static void from_forms(tv_graph_builder *graph, tv_value *const *flat, tv_type_list forms,
                       tv_bounded_array *values) {
  for (int i = 0; i < forms.count; i++) {
    const tv_type *form = forms.items[i];
    values[i] = (tv_bounded_array){*flat++, NULL};
    for (int axis = 0; axis < form->rank; axis++)
      if (form->dims[axis] == TV_DYNAMIC)
        values[i] = tv_g_resize(graph, values[i], axis, (tv_extent){longest(form, axis), *flat++});
  }
}

// The results have the types of `models`.
static void finish(tv_graph_builder *graph, tv_node *copy, tv_values models, tv_type_list forms,
                   tv_bounded_array *results) {
  for (int i = 0; i < models.count; i++)
    tv_g_result(graph, copy, models.items[i]->type);
  from_forms(graph, copy->results.items, forms, results);
}

// A region whose nodes are rewritten, and which has yet to return.
typedef struct {
  tv_graph_builder graph;
  tv_bounded_array *results;
} open_region;

static open_region rewrite_into(tv_rewriter *rewriter, tv_graph_builder region, const tv_block *block,
                                const tv_bounded_array *arguments) {
  tv_graph_builder outer = rewriter->graph;
  rewriter->graph = region;
  tv_bounded_array *results = tv_inline_bounded(rewriter, block, arguments);
  rewriter->graph = outer;
  return (open_region){region, results};
}

static tv_block *close_region(open_region *region, tv_type_list forms) {
  tv_values flat = to_forms(&region->graph, region->results, forms);
  return tv_g_return(&region->graph, flat.items, flat.count);
}

// The other branches may not even fit these shapes, or this platform.
static void take_branch(tv_rewriter *rewriter, const tv_node *node, int64_t selector,
                        tv_bounded_array *results) {
  int64_t last = node->regions.count - 1;
  int64_t taken = node->op == TV_OP_IF ? !selector : selector;
  const tv_bounded_array *returned =
      tv_inline_bounded(rewriter, node->regions.items[taken < 0 ? last : tv_min(taken, last)], NULL);
  for (int i = 0; i < node->results.count; i++)
    results[i] = returned[i];
}

void tv_shape_branches(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                       tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int64_t selector;
  if (tv_known_item(operands[0].array, 0, &selector)) {
    take_branch(rewriter, node, selector, results);
    return;
  }
  open_region *branches = TV_NEW_ARRAY(graph->arena, open_region, node->regions.count);
  tv_type_list forms = {0};
  for (int b = 0; b < node->regions.count; b++) {
    branches[b] = rewrite_into(rewriter, tv_g_region(graph), node->regions.items[b], NULL);
    for (int i = 0; i < node->results.count; i++) {
      tv_bounded_array *x = &branches[b].results[i];
      *x = tv_conform(&branches[b].graph, node, *x, tv_result(node, i)->type);
      if (b == 0)
        TV_PUSH(graph->arena, &forms, x->array->type);
      forms.items[i] = widen(graph, forms.items[i], *x, x->array->type);
    }
  }
  tv_node *copy = tv_g_node(graph, node->op, &operands[0].array, 1);
  for (int b = 0; b < node->regions.count; b++)
    TV_PUSH(graph->arena, &copy->regions, close_region(&branches[b], forms));
  finish(graph, copy, copy->regions.items[0]->results, forms, results);
}

// A constant that the loop only hands on stays one, since a shape may depend on it.
static void keep_constants(const tv_node *loop, const tv_bounded_array *operands, tv_bounded_array *state) {
  const tv_block *body = loop->regions.items[1];
  for (int i = 0; i < loop->operands.count; i++)
    if (body->results.items[i] == body->parameters.items[i] &&
        tv_defined_by(operands[i].array, TV_OP_CONSTANT))
      state[i] = operands[i];
}

static open_region rewrite_loop_region(tv_rewriter *rewriter, const tv_node *loop, int index,
                                       const tv_bounded_array *operands, tv_values initial,
                                       tv_type_list forms) {
  tv_graph_builder region = tv_g_region(&rewriter->graph);
  for (int i = 0; i < initial.count; i++)
    tv_g_parameter(&region, initial.items[i]->type);
  tv_bounded_array *arguments = TV_NEW_ARRAY(region.arena, tv_bounded_array, forms.count);
  from_forms(&region, region.block->parameters.items, forms, arguments);
  keep_constants(loop, operands, arguments);
  return rewrite_into(rewriter, region, loop->regions.items[index], arguments);
}

// Returns whether any form had to change.
static bool cover_state(tv_graph_builder *graph, const tv_node *loop, tv_bounded_array *state,
                        tv_type_list forms) {
  bool has_changed = false;
  for (int i = 0; i < forms.count; i++) {
    const tv_type *declared = loop->regions.items[1]->parameters.items[i]->type;
    state[i] = tv_conform(graph, loop, state[i], declared);
    const tv_type *form =
        widen(graph, forms.items[i] ? forms.items[i] : state[i].array->type, state[i], declared);
    has_changed |= form != forms.items[i];
    forms.items[i] = form;
  }
  return has_changed;
}

void tv_shape_loop(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                   tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int count = node->operands.count;
  tv_type_list forms = {TV_NEW_ARRAY(graph->arena, const tv_type *, count), count, count};
  cover_state(graph, node, operands, forms);
  for (int round = 0; round < MAX_ROUNDS && (round == 0 || graph->module->value_count < MAX_VALUES);
       round++) {
    tv_values initial = to_forms(graph, operands, forms);
    open_region body = rewrite_loop_region(rewriter, node, 1, operands, initial, forms);
    if (cover_state(&body.graph, node, body.results, forms))
      continue;
    open_region condition = rewrite_loop_region(rewriter, node, 0, operands, initial, forms);
    tv_node *copy = tv_g_node(graph, TV_OP_WHILE, initial.items, initial.count);
    TV_PUSH(graph->arena, &copy->regions, tv_g_return(&condition.graph, &condition.results[0].array, 1));
    TV_PUSH(graph->arena, &copy->regions, close_region(&body, forms));
    finish(graph, copy, initial, forms, results);
    keep_constants(node, operands, results);
    return;
  }
  tv_refuse_node(graph->arena, node, "an array in the loop's state keeps growing; give its type a bound");
}
