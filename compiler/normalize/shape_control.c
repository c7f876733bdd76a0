// Dynamic shapes through branches and loops. The values that meet at a control-flow join get one joined type,
// with a bound on each axis where they may differ. Each then passes as its padded array, followed by the
// sizes of those axes:
//
//   r = if(p) {a: [3]} else {b: [5]}   =>   r: [5], n = if(p) {pad(a), 3} else {b, 5}
#include "base/integers.h"
#include "compiler/normalize/shape_rules.h"
#include "compiler/rewrite/shape_arithmetic.h"

// A loop is rewritten until its types reach a fixed point, so the work multiplies with each level of nesting.
enum { MAX_ROUNDS = 8, MAX_VALUES = 4 * 1000 * 1000 };

static int64_t longest(const tv_type *joined, int axis) {
  return joined->dims[axis] == TV_DYNAMIC ? joined->bounds[axis] : joined->dims[axis];
}

// The tightest type that covers `joined` and `x`. An axis that has to vary gets at least its declared bound.
static const tv_type *widen(tv_graph_builder *graph, const tv_type *joined, tv_bounded_array x,
                            const tv_type *declared) {
  int64_t dims[TV_MAX_RANK], bounds[TV_MAX_RANK];
  for (int axis = 0; axis < joined->rank; axis++) {
    tv_extent extent = tv_extent_of(x, axis);
    int64_t bound = tv_declared_bound(declared, axis);
    bool is_static = !extent.size && extent.bound == joined->dims[axis] && bound == TV_DYNAMIC;
    dims[axis] = is_static ? extent.bound : TV_DYNAMIC;
    bounds[axis] = is_static ? TV_DYNAMIC : tv_max(tv_max(longest(joined, axis), extent.bound), bound);
  }
  return tv_bounded_type(graph->types, joined->element, joined->rank, dims, bounds);
}

static tv_values flatten_values(tv_graph_builder *graph, const tv_bounded_array *values,
                                tv_type_list joined_types) {
  tv_values flat = {0};
  for (int i = 0; i < joined_types.count; i++) {
    const tv_type *joined = joined_types.items[i];
    tv_bounded_array x = values[i];
    for (int axis = 0; axis < joined->rank; axis++)
      if (joined->dims[axis] == TV_DYNAMIC)
        x = tv_g_resize(graph, x, axis,
                        (tv_extent){longest(joined, axis), tv_g_length(graph, tv_extent_of(x, axis))});
    TV_PUSH(graph->arena, &flat, x.array);
    for (int axis = 0; axis < joined->rank; axis++)
      if (joined->dims[axis] == TV_DYNAMIC)
        TV_PUSH(graph->arena, &flat, tv_extent_of(x, axis).size);
  }
  return flat;
}

static void unflatten_values(tv_graph_builder *graph, tv_value *const *flat, tv_type_list joined_types,
                             tv_bounded_array *values) {
  for (int i = 0; i < joined_types.count; i++) {
    const tv_type *joined = joined_types.items[i];
    values[i] = (tv_bounded_array){*flat++, NULL};
    for (int axis = 0; axis < joined->rank; axis++)
      if (joined->dims[axis] == TV_DYNAMIC)
        values[i] = tv_g_resize(graph, values[i], axis, (tv_extent){longest(joined, axis), *flat++});
  }
}

// The results have the types of `models`.
static void finish(tv_graph_builder *graph, tv_node *copy, tv_values models, tv_type_list joined_types,
                   tv_bounded_array *results) {
  for (int i = 0; i < models.count; i++)
    tv_g_result(graph, copy, models.items[i]->type);
  unflatten_values(graph, copy->results.items, joined_types, results);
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

static tv_block *close_region(open_region *region, tv_type_list joined_types) {
  tv_values flat = flatten_values(&region->graph, region->results, joined_types);
  return tv_g_return(&region->graph, flat.items, flat.count);
}

// Inlines the branch of a constant selector. The others may be invalid for these shapes, or this platform.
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
  tv_type_list joined_types = {0};
  for (int b = 0; b < node->regions.count; b++) {
    branches[b] = rewrite_into(rewriter, tv_g_region(graph), node->regions.items[b], NULL);
    for (int i = 0; i < node->results.count; i++) {
      tv_bounded_array *x = &branches[b].results[i];
      *x = tv_conform(&branches[b].graph, node, *x, tv_result(node, i)->type);
      if (b == 0)
        TV_PUSH(graph->arena, &joined_types, x->array->type);
      joined_types.items[i] = widen(graph, joined_types.items[i], *x, x->array->type);
    }
  }
  tv_node *copy = tv_g_node(graph, node->op, &operands[0].array, 1);
  for (int b = 0; b < node->regions.count; b++)
    TV_PUSH(graph->arena, &copy->regions, close_region(&branches[b], joined_types));
  finish(graph, copy, copy->regions.items[0]->results, joined_types, results);
}

// A loop-invariant constant stays a constant, since a shape may depend on it.
static void keep_constants(const tv_node *loop, const tv_bounded_array *operands, tv_bounded_array *state) {
  const tv_block *body = loop->regions.items[1];
  for (int i = 0; i < loop->operands.count; i++)
    if (body->results.items[i] == body->parameters.items[i] &&
        tv_defined_by(operands[i].array, TV_OP_CONSTANT))
      state[i] = operands[i];
}

static open_region rewrite_loop_region(tv_rewriter *rewriter, const tv_node *loop, int index,
                                       const tv_bounded_array *operands, tv_values initial,
                                       tv_type_list joined_types) {
  tv_graph_builder region = tv_g_region(&rewriter->graph);
  for (int i = 0; i < initial.count; i++)
    tv_g_parameter(&region, initial.items[i]->type);
  tv_bounded_array *arguments = TV_NEW_ARRAY(region.arena, tv_bounded_array, joined_types.count);
  unflatten_values(&region, region.block->parameters.items, joined_types, arguments);
  keep_constants(loop, operands, arguments);
  return rewrite_into(rewriter, region, loop->regions.items[index], arguments);
}

// Returns whether any joined type had to widen.
static bool cover_state(tv_graph_builder *graph, const tv_node *loop, tv_bounded_array *state,
                        tv_type_list joined_types) {
  bool has_changed = false;
  for (int i = 0; i < joined_types.count; i++) {
    const tv_type *declared = loop->regions.items[1]->parameters.items[i]->type;
    state[i] = tv_conform(graph, loop, state[i], declared);
    const tv_type *joined = widen(graph, joined_types.items[i] ? joined_types.items[i] : state[i].array->type,
                                  state[i], declared);
    has_changed |= joined != joined_types.items[i];
    joined_types.items[i] = joined;
  }
  return has_changed;
}

void tv_shape_loop(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                   tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int count = node->operands.count;
  tv_type_list joined_types = {TV_NEW_ARRAY(graph->arena, const tv_type *, count), count, count};
  cover_state(graph, node, operands, joined_types);
  for (int round = 0; round < MAX_ROUNDS && (round == 0 || graph->module->value_count < MAX_VALUES);
       round++) {
    tv_values initial = flatten_values(graph, operands, joined_types);
    open_region body = rewrite_loop_region(rewriter, node, 1, operands, initial, joined_types);
    if (cover_state(&body.graph, node, body.results, joined_types))
      continue;
    open_region condition = rewrite_loop_region(rewriter, node, 0, operands, initial, joined_types);
    tv_node *copy = tv_g_node(graph, TV_OP_WHILE, initial.items, initial.count);
    TV_PUSH(graph->arena, &copy->regions, tv_g_return(&condition.graph, &condition.results[0].array, 1));
    TV_PUSH(graph->arena, &copy->regions, close_region(&body, joined_types));
    finish(graph, copy, initial, joined_types, results);
    keep_constants(node, operands, results);
    return;
  }
  tv_refuse_node(graph->arena, node, "an array in the loop's state keeps growing; give its type a bound");
}
