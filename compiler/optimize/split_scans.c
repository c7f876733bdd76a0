// Scan splitting. A long scan of few independent lines would use few threads. So each line is split into
// parts that are scanned independently, and each element is then combined with the prefix of the parts before
// it:
//
//   scan(x: [262144])   =>   %p = scan(reshape(x): [8, 32768]); add(exclusive scan(%p[:, -1]), %p)
//
// The parts' sums form a tree, whose levels are combined one by one from the lowest, and within a node in
// order. The element after a boundary then rounds as the one before it did. So a cumulative sum of
// non-negative terms never decreases, and a zero term leaves it unchanged.
#include "base/integers.h"
#include "compiler/cost/model.h"
#include "compiler/cost/reductions.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

enum { FAN_IN = 64 };

typedef struct {
  tv_rewriter *rewriter;
  const tv_node *node;
  int count; // of arrays
  bool is_reverse;
  tv_value *const *initial_values, *const *identities;
} scan;

// The whole length, where the lines alone give enough parallelism.
static int64_t choose_part_length(const tv_target *target, int64_t before, int64_t length, int64_t after) {
  int64_t wanted = tv_model_of(target)->scan_part_length(target, before, length, after);
  if (length / TV_MIN_SCAN_PARTS < wanted)
    return length;
  return tv_even_part(length, wanted);
}

static tv_value **new_arrays(const scan *whole) {
  return TV_NEW_ARRAY(whole->rewriter->graph.arena, tv_value *, 2 * whole->count);
}

// Pads an axis at the end where the scan starts, and at the other.
static tv_value *pad_axis(const scan *whole, tv_value *array, tv_value *filler, int axis, int64_t at_start,
                          int64_t at_end) {
  tv_dims ends[2] = {{.count = array->type->rank}, {.count = array->type->rank}};
  ends[whole->is_reverse].items[axis] = at_start;
  ends[!whole->is_reverse].items[axis] = at_end;
  return tv_g_pad(&whole->rewriter->graph, array, filler, &ends[0], &ends[1], NULL);
}

// Takes arrays of [before, length, after], and scans each part of [before, parts, part_length, after].
static tv_node *scan_parts(const scan *whole, tv_value *const *lines, int64_t part_length,
                           tv_value *const *initial_values) {
  tv_graph_builder *graph = &whole->rewriter->graph;
  const int64_t *dims = lines[0]->type->dims;
  int64_t parts = tv_ceil_divide(dims[1], part_length);
  tv_value **operands = new_arrays(whole);
  for (int i = 0; i < whole->count; i++) {
    tv_value *padded = pad_axis(whole, lines[i], whole->identities[i], 1, 0, parts * part_length - dims[1]);
    operands[i] = tv_g_reshape(graph, padded, TV_DIMS(dims[0], parts, part_length, dims[2]));
    operands[whole->count + i] = initial_values[i];
  }
  tv_block *body = tv_rewrite_region(whole->rewriter, whole->node->regions.items[0]);
  return tv_g_scan(graph, operands, 2 * whole->count, 2, whole->is_reverse, body);
}

// Undoes the cut into parts and its padding.
static tv_value *to_lines(const scan *whole, tv_value *parts, int64_t length) {
  tv_graph_builder *graph = &whole->rewriter->graph;
  const int64_t *dims = parts->type->dims;
  tv_value *lines = tv_g_reshape(graph, parts, TV_DIMS(dims[0], dims[1] * dims[2], dims[3]));
  return tv_g_slice(graph, lines, 1, whole->is_reverse ? dims[1] * dims[2] - length : 0, length, 1);
}

static tv_value **sums_of_parts(const scan *whole, const tv_node *parts) {
  tv_graph_builder *graph = &whole->rewriter->graph;
  const int64_t *dims = tv_result(parts, 0)->type->dims;
  tv_value **sums = new_arrays(whole);
  for (int i = 0; i < whole->count; i++) {
    tv_value *last = tv_g_slice(graph, tv_result(parts, i), 2, whole->is_reverse ? 0 : dims[2] - 1, 1, 1);
    sums[i] = tv_g_reshape(graph, last, TV_DIMS(dims[0], dims[1], dims[3]));
  }
  return sums;
}

// The scans of parts: the elements' first, and then for each level of the tree those of the sums below.
typedef TV_LIST(const tv_node *) scan_levels;

// For each element, the sum of the subtrees that come before its own, within its node on this level.
static tv_value *prefix_before(const scan *whole, const scan_levels *levels, int level, int i) {
  tv_graph_builder *graph = &whole->rewriter->graph;
  tv_value *filler = level == levels->count - 1 ? whole->initial_values[i] : whole->identities[i];
  tv_value *before = pad_axis(whole, tv_result(levels->items[level], i), filler, 2, 1, -1);
  while (level-- > 0) {
    tv_dims dims = tv_dims_of(tv_result(levels->items[level], i)->type);
    before = tv_g_broadcast(graph, to_lines(whole, before, dims.items[1]), &dims, TV_DIMS(0, 1, 3));
  }
  return before;
}

static scan_levels scan_tree(const scan *whole, tv_value *const *lines, int64_t part_length) {
  tv_graph_builder *graph = &whole->rewriter->graph;
  scan_levels levels = {0};
  tv_node *parts = scan_parts(whole, lines, part_length, whole->identities);
  TV_PUSH(graph->arena, &levels, parts);
  for (int64_t count; (count = tv_result(parts, 0)->type->dims[1]) > 1;) {
    parts = scan_parts(whole, sums_of_parts(whole, parts), tv_min(count, FAN_IN),
                       count <= FAN_IN ? whole->initial_values : whole->identities);
    tv_g_set_integer(graph, parts, TV_ATTR_IS_SEQUENTIAL, true);
    TV_PUSH(graph->arena, &levels, parts);
  }
  return levels;
}

static bool is_scan(const tv_node *node) {
  return node->op == TV_OP_SCAN;
}

static bool split_scan(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  if (!is_scan(node))
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  tv_around_axis shape = tv_split_around(operands[0]->type, tv_node_integer(node, TV_ATTR_DIMENSION));
  int64_t part_length = choose_part_length(rewriter->state, shape.before, shape.length, shape.after);
  if (part_length == shape.length)
    return false;

  int count = node->results.count;
  scan whole = {rewriter,        node, count, tv_node_integer(node, TV_ATTR_IS_REVERSE), operands + count,
                operands + count};
  tv_op op;
  tv_value *identity;
  if (tv_match_reducer(node->regions.items[0], &op)) {
    identity = tv_g_splat_bits(graph, operands[1]->type, tv_reducer_identity(op, operands[1]->type->element));
    whole.identities = &identity;
  }
  tv_value **lines = new_arrays(&whole);
  for (int i = 0; i < count; i++)
    lines[i] = tv_g_reshape(graph, operands[i], TV_DIMS(shape.before, shape.length, shape.after));
  scan_levels levels = scan_tree(&whole, lines, part_length);

  tv_value *const *sums = levels.items[0]->results.items;
  tv_dims part_dims = tv_dims_of(sums[0]->type);
  for (int level = 1; level < levels.count; level++) {
    tv_value **arguments = new_arrays(&whole);
    for (int i = 0; i < count; i++) {
      arguments[whole.is_reverse ? count + i : i] = prefix_before(&whole, &levels, level, i);
      arguments[whole.is_reverse ? i : count + i] = sums[i];
    }
    sums = tv_g_apply(graph, tv_rewrite_region(rewriter, node->regions.items[0]), arguments, &part_dims);
  }
  tv_dims dims = tv_dims_of(operands[0]->type);
  for (int i = 0; i < count; i++)
    results[i] = tv_g_reshape(graph, to_lines(&whole, sums[i], shape.length), &dims);
  return true;
}

tv_module *tv_split_long_scans(const tv_module *module, const tv_target *target) {
  tv_target facts = *target;
  return tv_any_node(tv_module_entry(module)->body, is_scan) ? tv_rewrite(module, split_scan, &facts) : NULL;
}
