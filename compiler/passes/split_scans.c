// A long scan with few lines would keep few threads busy. So its lines are cut into parts: the parts are
// reduced, their totals are scanned, and then each part is scanned from the total of those before it.
#include "base/integers.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

enum {
  CPU_LINES = 8,
  CPU_PART = 32768,
  CPU_VECTOR = 16, // lines that lie side by side are scanned together
  GPU_THREADS = 32768,
  GPU_STRETCHES = 2, // of a work-group's elements, in one part
  FEWEST_PARTS = 4,
};

// The array as [before, parts, length, after].
typedef struct {
  tv_rewriter *rewriter;
  const tv_node *node;
  tv_dims dims;
  bool is_reverse;
  tv_value *const *initial_values;
} cut;

// All of the length where the lines alone give threads enough to do.
static int64_t choose_part_length(const tv_target *target, int64_t before, int64_t length, int64_t after) {
  int64_t wanted = CPU_PART / tv_min(after, CPU_VECTOR);
  bool is_parallel = before * tv_ceil_divide(after, CPU_VECTOR) >= CPU_LINES;
  if (target->has_many_threads) {
    int64_t team = tv_team_size(target, after);
    wanted = 4 * GPU_STRETCHES * team;
    is_parallel = before * after >= GPU_THREADS / team;
  }
  if (is_parallel || length < FEWEST_PARTS * wanted)
    return length;
  return tv_even_part(length, wanted);
}

static tv_value **scan_lines(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, int axis);

static tv_value **new_operands(const cut *parts) {
  int count = parts->node->results.count;
  tv_value **operands = TV_NEW_ARRAY(parts->rewriter->graph.arena, tv_value *, 2 * count);
  for (int i = 0; i < count; i++)
    operands[count + i] = parts->initial_values[i];
  return operands;
}

// Pads an axis of an array with the initial value, at the end where the scan starts or at the other.
static tv_value *pad_axis(const cut *parts, int i, tv_value *array, int axis, int64_t at_start,
                          int64_t at_end) {
  tv_dims ends[2] = {{.count = array->type->rank}, {.count = array->type->rank}};
  ends[parts->is_reverse].items[axis] = at_start;
  ends[!parts->is_reverse].items[axis] = at_end;
  return tv_g_pad(&parts->rewriter->graph, array, parts->initial_values[i], &ends[0], &ends[1], NULL);
}

// For each element, the total of the parts before its own.
static tv_value **totals_before(const cut *parts, tv_value **operands) {
  tv_graph_builder *graph = &parts->rewriter->graph;
  int count = parts->node->results.count;
  tv_block *body = tv_rewrite_region(parts->rewriter, parts->node->regions.items[0]);
  const tv_node *totals = tv_g_reduce_with(graph, operands, 2 * count, TV_DIMS(2), body);
  tv_value **shifted = new_operands(parts);
  for (int i = 0; i < count; i++)
    shifted[i] = pad_axis(parts, i, tv_result(totals, i), 1, 1, -1);
  tv_value **before = scan_lines(parts->rewriter, parts->node, shifted, 1);
  for (int i = 0; i < count; i++)
    before[i] = tv_g_broadcast(graph, before[i], &parts->dims, TV_DIMS(0, 1, 3));
  return before;
}

// Adds those totals to the first element of each part.
static void start_parts(const cut *parts, tv_value **operands) {
  tv_graph_builder *graph = &parts->rewriter->graph;
  int count = parts->node->results.count;
  tv_value **before = totals_before(parts, operands);
  tv_value **arguments = TV_NEW_ARRAY(graph->arena, tv_value *, 2 * count);
  for (int i = 0; i < count; i++) {
    arguments[parts->is_reverse ? count + i : i] = before[i];
    arguments[parts->is_reverse ? i : count + i] = operands[i];
  }
  tv_block *body = tv_rewrite_region(parts->rewriter, parts->node->regions.items[0]);
  tv_value **joined = tv_g_apply(graph, body, arguments, &parts->dims);
  const tv_type *places = tv_g_type(graph, TV_I32, &parts->dims);
  tv_value *first = tv_g_full(graph, places, parts->is_reverse ? (double)parts->dims.items[2] - 1 : 0);
  tv_value *is_first = tv_g_compare(graph, "EQ", tv_g_iota(graph, places, 2), first);
  for (int i = 0; i < count; i++)
    operands[i] = tv_g_select(graph, is_first, joined[i], operands[i]);
}

static tv_value **scan_whole(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, int axis) {
  tv_block *body = tv_rewrite_region(rewriter, node->regions.items[0]);
  const tv_node *scan = tv_g_scan(&rewriter->graph, operands, node->operands.count, axis,
                                  tv_node_integer(node, "is_reverse"), body);
  return TV_COPY_ARRAY(rewriter->graph.arena, tv_value *, scan->results.items, scan->results.count);
}

// `node` gives the body and the direction.
static tv_value **scan_lines(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, int axis) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_around_axis shape = tv_split_around(operands[0]->type, axis);
  int64_t length = choose_part_length(rewriter->state, shape.before, shape.length, shape.after);
  if (length == shape.length)
    return scan_whole(rewriter, node, operands, axis);

  int count = node->results.count;
  int64_t padded = tv_round_up(shape.length, length);
  cut parts = {rewriter, node, *TV_DIMS(shape.before, padded / length, length, shape.after),
               tv_node_integer(node, "is_reverse"), operands + count};
  tv_value **pieces = new_operands(&parts);
  for (int i = 0; i < count; i++) {
    tv_value *lines = tv_g_reshape(graph, operands[i], TV_DIMS(shape.before, shape.length, shape.after));
    pieces[i] = tv_g_reshape(graph, pad_axis(&parts, i, lines, 1, 0, padded - shape.length), &parts.dims);
  }
  start_parts(&parts, pieces);
  tv_value **results = scan_whole(rewriter, node, pieces, 2);
  tv_dims dims = tv_dims_of(operands[0]->type);
  for (int i = 0; i < count; i++) {
    tv_value *lines = tv_g_reshape(graph, results[i], TV_DIMS(shape.before, padded, shape.after));
    lines = tv_g_slice(graph, lines, 1, parts.is_reverse ? padded - shape.length : 0, shape.length, 1);
    results[i] = tv_g_reshape(graph, lines, &dims);
  }
  return results;
}

static bool is_scan(const tv_node *node) {
  return node->op == TV_OP_SCAN;
}

static bool split_scan(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  if (!is_scan(node))
    return false;
  tv_value **scanned = scan_lines(rewriter, node, operands, (int)tv_node_integer(node, "dimension"));
  for (int i = 0; i < node->results.count; i++)
    results[i] = scanned[i];
  return true;
}

tv_module *tv_split_long_scans(const tv_module *module, const tv_target *target) {
  tv_target facts = *target;
  return tv_any_node(tv_module_entry(module)->body, is_scan) ? tv_rewrite(module, split_scan, &facts) : NULL;
}
