// Marks the masks that divide an axis into consecutive groups of given sizes, which is how JAX sends
// lax.ragged_dot. The proof needs the prefix sum, which partitioning may take apart, so it comes before:
//
//   ends = cumsum(sizes); starts = ends - sizes, or concatenate(0, ends[:-1])
//   m = and(starts[g] <= iota, iota < ends[g])   =>   ragged_mask(m) {dimension = g}
#include "compiler/decompose/expand_to_core.h"
#include "compiler/decompose/grouped/axis_map.h"
#include "compiler/decompose/passes.h"
#include "compiler/rewrite/reducer.h"

typedef struct {
  tv_axis_map low, high;
  bool is_strict;
} ordering;

static bool match_ordering(tv_axis_map map, ordering *out) {
  if (!tv_defined_by(map.value, TV_OP_COMPARE))
    return false;
  const char *direction = tv_node_string(map.value->node, TV_ATTR_COMPARISON_DIRECTION);
  bool descends = direction[0] == 'G';
  *out =
      (ordering){tv_follow_operand(&map, descends), tv_follow_operand(&map, !descends), direction[1] == 'T'};
  return descends || direction[0] == 'L';
}

// The axis of a prefix sum of integers, or -1.
static int summed_axis(const tv_value *ends) {
  const tv_node *node = tv_defined_by(ends, TV_OP_REDUCE_WINDOW);
  tv_op op;
  if (!node || !tv_is_integer(ends->type->element) || !tv_match_reducer(node->regions.items[0], &op) ||
      op != TV_OP_ADD || !tv_is_identity_of(op, tv_follow_axes(tv_own_axes(tv_operand(node, 1))).value))
    return -1;
  return tv_scan_axis_of(node);
}

static bool is_prefix(const tv_node *slice) {
  tv_integers starts = tv_node_integers(slice, TV_ATTR_START_INDICES);
  for (int axis = 0; axis < starts.count; axis++)
    if (starts.items[axis] != 0 || tv_node_integers(slice, TV_ATTR_STRIDES).items[axis] != 1)
      return false;
  return true;
}

// Whether each group starts where the one before it ends.
static bool are_adjacent(const tv_axis_map *starts, const tv_axis_map *ends, int group_axis) {
  const tv_node *node = starts->value->node;
  if (!node || node->operands.count != 2)
    return false;
  if (node->op == TV_OP_SUBTRACT) {
    tv_axis_map minuend = tv_follow_operand(starts, 0), subtrahend = tv_follow_operand(starts, 1);
    tv_axis_map sizes = tv_follow_operand(ends, 0);
    return tv_maps_are_equal(&minuend, ends) && tv_maps_are_equal(&subtrahend, &sizes);
  }
  int64_t axis = starts->axes.items[group_axis];
  if (node->op != TV_OP_CONCATENATE || tv_node_integer(node, TV_ATTR_DIMENSION) != axis ||
      tv_operand(node, 0)->type->dims[axis] != 1)
    return false;
  tv_axis_map rest = tv_follow_operand(starts, 1);
  if (!tv_defined_by(rest.value, TV_OP_SLICE) || !is_prefix(rest.value->node))
    return false;
  tv_axis_map whole = tv_follow_operand(&rest, 0);
  return tv_maps_are_equal(&whole, ends);
}

// The axis of the groups, or -1.
static int find_group_axis(const tv_node *node) {
  if (node->op != TV_OP_AND || tv_result(node, 0)->type->rank > TV_MAX_MAPPED_AXES)
    return -1;
  tv_axis_map mask = tv_own_axes(tv_result(node, 0));
  ordering tests[2];
  if (!match_ordering(tv_follow_operand(&mask, 0), &tests[0]) ||
      !match_ordering(tv_follow_operand(&mask, 1), &tests[1]) || tests[0].is_strict == tests[1].is_strict)
    return -1;
  const ordering *lower = &tests[tests[0].is_strict], *upper = &tests[tests[1].is_strict];
  int axis = summed_axis(upper->high.value);
  if (axis < 0 || !tv_defined_by(upper->low.value, TV_OP_IOTA) ||
      !tv_maps_are_equal(&lower->high, &upper->low))
    return -1;
  axis = tv_outer_axis(&upper->high, axis);
  if (axis < 0 || tv_varying_axes(&upper->low) & tv_varying_axes(&upper->high))
    return -1;
  return are_adjacent(&lower->low, &upper->high, axis) ? axis : -1;
}

static bool is_ragged_mask(const tv_node *node) {
  return find_group_axis(node) >= 0;
}

static bool mark(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  int axis = find_group_axis(node);
  if (axis < 0)
    return false;
  tv_rewrite_copy(rewriter, node, operands, results);
  results[0] = tv_g_unary(&rewriter->graph, TV_OP_RAGGED_MASK, results[0]);
  tv_g_set_integer(&rewriter->graph, results[0]->node, TV_ATTR_DIMENSION, axis);
  return true;
}

tv_module *tv_mark_ragged_masks(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_any_node(tv_module_entry(module)->body, is_ragged_mask) ? tv_rewrite(module, mark, NULL) : NULL;
}
