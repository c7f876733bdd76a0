// Lowers grouped contractions to core ops, on strided views of their operands:
//
//   sum over k of a[i, k] * b[ids[i], k, n]                  =>   grouped_matmul(a, b, ids)
//   sum over i with ids[i] = g of a[i, m] * b[i, n]          =>   segment_matmul(a, b, offsets)
//
// The rows i are first sorted by id, where that is needed. A batch axis joins both the rows and the groups.
#include "compiler/decompose/grouped/grouped_contraction.h"

#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/cost/model.h"
#include "compiler/decompose/scatter_rows.h"
#include "compiler/normalize/bounded_array.h"
#include "compiler/rewrite/graph_formula.h"

// The first three kinds of axis together make the rows that have ids.
typedef enum {
  BATCHES,      // along which the groups are others
  GROUPED_ROWS, // along which the ids vary
  SHARED_ROWS,  // along which they do not
  INNER,        // a row's own elements in the LHS
  COLUMNS,
  KIND_COUNT,
} axis_kind;

typedef struct {
  tv_graph_builder *graph;
  const tv_grouped_contraction *sum;
  axis_kind kinds[TV_MAX_RANK];
  int64_t sizes[KIND_COUNT];
  int64_t rows, groups; // over all batches
} layout;

static axis_kind kind_for_rows(const tv_grouped_axis *axis) {
  bool has_ids = axis->strides[TV_IDS];
  if (axis->is_summed && !has_ids)
    return INNER;
  if (!axis->strides[TV_RHS])
    return has_ids ? GROUPED_ROWS : SHARED_ROWS;
  return has_ids || axis->strides[TV_LHS] ? BATCHES : COLUMNS;
}

static axis_kind kind_for_terms(const tv_grouped_axis *axis) {
  if (axis->is_summed)
    return GROUPED_ROWS;
  if (axis->strides[TV_IDS] || (axis->strides[TV_LHS] && axis->strides[TV_RHS]))
    return BATCHES;
  return axis->strides[TV_RHS] ? COLUMNS : INNER;
}

static layout lay_out(tv_graph_builder *graph, const tv_grouped_contraction *sum,
                      axis_kind (*kind_of)(const tv_grouped_axis *axis)) {
  layout plan = {.graph = graph, .sum = sum, .sizes = {1, 1, 1, 1, 1}};
  for (int i = 0; i < sum->axes.count; i++) {
    plan.kinds[i] = kind_of(&sum->axes.items[i]);
    plan.sizes[plan.kinds[i]] *= sum->axes.items[i].size;
  }
  plan.rows = plan.sizes[BATCHES] * plan.sizes[GROUPED_ROWS] * plan.sizes[SHARED_ROWS];
  plan.groups = plan.sizes[BATCHES] * sum->group_count;
  return plan;
}

tv_group_size tv_measure_grouped_rows(const tv_grouped_contraction *sum) {
  layout plan = lay_out(NULL, sum, kind_for_rows);
  return (tv_group_size){plan.sizes[INNER], plan.sizes[COLUMNS], plan.sizes[SHARED_ROWS]};
}

tv_group_size tv_measure_grouped_terms(const tv_grouped_contraction *sum) {
  layout plan = lay_out(NULL, sum, kind_for_terms);
  tv_group_size size = {plan.sizes[INNER], plan.sizes[COLUMNS], 1};
  for (int i = 0; i < sum->axes.count; i++)
    if (plan.kinds[i] == GROUPED_ROWS && !sum->axes.items[i].strides[TV_IDS])
      size.vectors *= sum->axes.items[i].size;
  return size;
}

typedef struct {
  tv_dims dims, strides;
} strided_axes;

static void add_axis(strided_axes *view, int64_t size, int64_t stride) {
  tv_dims_add(&view->dims, size);
  tv_dims_add(&view->strides, stride);
}

static void add_axes(const layout *plan, strided_axes *view, int array, axis_kind first, axis_kind last) {
  for (axis_kind kind = first; kind <= last; kind++)
    for (int i = 0; i < plan->sum->axes.count; i++)
      if (plan->kinds[i] == kind)
        add_axis(view, plan->sum->axes.items[i].size, plan->sum->axes.items[i].strides[array]);
}

static tv_value *view_as(const layout *plan, tv_value *array, const strided_axes *view, const tv_dims *dims) {
  return tv_g_reshape(plan->graph, tv_g_view(plan->graph, array, &view->dims, &view->strides, 0), dims);
}

// [1, rows, the axes of one kind].
static tv_value *rows_of(const layout *plan, int side, axis_kind kind) {
  strided_axes view = {0};
  add_axes(plan, &view, side, BATCHES, SHARED_ROWS);
  add_axes(plan, &view, side, kind, kind);
  return view_as(plan, plan->sum->arrays[side], &view, TV_DIMS(1, plan->rows, plan->sizes[kind]));
}

// Each row's group, counted over all batches; or `none`.
static tv_value *row_ids(const layout *plan, int64_t none) {
  tv_graph_builder *graph = plan->graph;
  strided_axes view = {0};
  add_axes(plan, &view, TV_IDS, BATCHES, SHARED_ROWS);
  tv_value *ids = view_as(plan, plan->sum->arrays[TV_IDS], &view,
                          TV_DIMS(plan->sizes[BATCHES], plan->rows / plan->sizes[BATCHES]));
  tv_value *firsts =
      with_number(graph, TV_OP_MULTIPLY, tv_g_iota(graph, ids->type, 0), (double)plan->sum->group_count);
  ids = override(graph, is(graph, ids, "LT", 0), (double)none, plus(graph, ids, firsts));
  return tv_g_reshape(graph, ids, TV_DIMS(plan->rows));
}

// Gives the axes of some kinds the strides that they have in a dense array, from `stride` up. Returns the
// next.
static int64_t place_axes(const layout *plan, int64_t *strides, axis_kind first, axis_kind last,
                          int64_t stride) {
  for (int kind = (int)last; kind >= (int)first; kind--) {
    for (int i = plan->sum->axes.count - 1; i >= 0; i--) {
      if ((int)plan->kinds[i] == kind) {
        strides[i] = stride;
        stride *= plan->sum->axes.items[i].size;
      }
    }
  }
  return stride;
}

// With sorted ids, each line along their last axis has a run for each group.
static int64_t expected_run(const layout *plan, bool is_sorted_here) {
  int64_t runs = plan->rows / plan->sizes[SHARED_ROWS];
  if (is_sorted_here)
    return plan->rows / tv_min(runs, plan->groups);
  for (int i = plan->sum->axes.count - 1; plan->sum->has_sorted_ids && i >= 0; i--) {
    int64_t length = plan->sum->axes.items[i].size;
    if (plan->kinds[i] == GROUPED_ROWS)
      return plan->rows / (runs / length * tv_min(length, plan->sum->group_count));
  }
  return plan->sizes[SHARED_ROWS];
}

static bool runs_along_k(const layout *plan, int64_t run) {
  const tv_grouped_contraction *sum = plan->sum;
  int lanes = tv_lanes_in_register(sum->target, sum->arrays[TV_LHS]->type->element);
  bool is_contiguous = false;
  for (int i = 0; i < sum->axes.count; i++) {
    const tv_grouped_axis *axis = &sum->axes.items[i];
    is_contiguous |= plan->kinds[i] == INNER && axis->size == plan->sizes[INNER] &&
                     axis->strides[TV_LHS] == 1 && axis->strides[TV_RHS] == 1;
  }
  return tv_model_of(sum->target)->searches_operand_order && is_contiguous &&
         plan->sizes[INNER] >= TV_MIN_K_LANES_ELEMENTS && tv_min(run, plan->sizes[COLUMNS]) < lanes;
}

static tv_value *multiply_rows(const layout *plan, tv_value *rows, tv_value *ids, int64_t run) {
  const tv_grouped_contraction *sum = plan->sum;
  strided_axes view = {0};
  add_axes(plan, &view, TV_RHS, BATCHES, BATCHES);
  add_axis(&view, sum->group_count, sum->group_stride);
  add_axes(plan, &view, TV_RHS, INNER, COLUMNS);
  tv_value *matrices = view_as(plan, sum->arrays[TV_RHS], &view,
                               TV_DIMS(plan->groups, plan->sizes[INNER], plan->sizes[COLUMNS]));
  tv_node *node = tv_g_node(plan->graph, TV_OP_GROUPED_MATMUL, (tv_value *[]){rows, matrices, ids}, 3);
  tv_g_set_integer(plan->graph, node, TV_ATTR_EXPECTED_RUN, run);
  if (plan->sizes[INNER] * plan->sizes[COLUMNS] >= TV_MIN_FETCHED_ELEMENTS)
    tv_g_set_integer(plan->graph, node, TV_ATTR_FETCHES_RHS, true);
  if (runs_along_k(plan, run))
    tv_g_set_integer(plan->graph, node, TV_ATTR_K_LANES,
                     tv_lanes_in_register(sum->target, rows->type->element));
  return tv_g_result(
      plan->graph, node,
      tv_g_type(plan->graph, rows->type->element, TV_DIMS(1, plan->rows, plan->sizes[COLUMNS])));
}

tv_value *tv_g_grouped_rows(tv_graph_builder *graph, const tv_grouped_contraction *sum) {
  layout plan = lay_out(graph, sum, kind_for_rows);
  tv_value *rows = rows_of(&plan, TV_LHS, INNER), *ids = row_ids(&plan, -1), *result;
  int64_t choices = plan.rows / plan.sizes[SHARED_ROWS];
  if (!sum->has_sorted_ids && plan.sizes[SHARED_ROWS] < TV_MIN_UNSORTED_RUN_ROWS &&
      choices > tv_max(plan.groups / TV_GROUPS_PER_SORTED_ROW, 2)) {
    const tv_node *sort = tv_g_sort_keys(graph, ids);
    tv_value *order = tv_result(sort, 1);
    result =
        multiply_rows(&plan, tv_g_take(graph, rows, 1, order), tv_result(sort, 0), expected_run(&plan, true));
    result = tv_g_take(graph, result, 1, tv_result(tv_g_sort_keys(graph, order), 1));
  } else {
    result = multiply_rows(&plan, rows, ids, expected_run(&plan, false));
  }

  int64_t strides[TV_MAX_RANK] = {0};
  place_axes(&plan, strides, BATCHES, SHARED_ROWS, place_axes(&plan, strides, COLUMNS, COLUMNS, 1));
  strided_axes view = {0};
  tv_dims reduced = {0};
  for (int i = 0; i < sum->axes.count; i++) {
    if (plan.kinds[i] == INNER)
      continue;
    if (sum->axes.items[i].is_summed)
      tv_dims_add(&reduced, view.dims.count);
    add_axis(&view, sum->axes.items[i].size, strides[i]);
  }
  result = tv_g_view(graph, result, &view.dims, &view.strides, 0);
  return reduced.count ? tv_g_reduce(graph, TV_OP_ADD, result, NULL, &reduced) : result;
}

// How many ids are below 0, below 1, and so on up to the number of groups: the prefix sums of a histogram.
static tv_value *segment_offsets(const layout *plan, tv_value *ids) {
  tv_graph_builder *graph = plan->graph;
  tv_value *counts =
      tv_g_scatter_rows(graph, tv_g_reducer(graph, TV_OP_ADD, TV_I32),
                        tv_g_splat(graph, tv_g_type(graph, TV_I32, TV_DIMS(plan->groups + 1, 1)), 0),
                        with_number(graph, TV_OP_ADD, ids, 1),
                        tv_g_splat(graph, tv_g_type(graph, TV_I32, TV_DIMS(plan->rows, 1)), 1));
  tv_value *scanned[] = {tv_g_reshape(graph, counts, TV_DIMS(plan->groups + 1)),
                         tv_g_splat(graph, tv_scalar_type(graph->types, TV_I32), 0)};
  return tv_result(tv_g_scan(graph, scanned, 2, 0, false, tv_g_reducer(graph, TV_OP_ADD, TV_I32)), 0);
}

tv_value *tv_g_grouped_terms(tv_graph_builder *graph, const tv_grouped_contraction *sum) {
  layout plan = lay_out(graph, sum, kind_for_terms);
  tv_value *ids = row_ids(&plan, plan.groups), *order = tv_result(tv_g_sort_keys(graph, ids), 1);
  tv_value *operands[] = {
      tv_g_transpose(graph, tv_g_take(graph, rows_of(&plan, TV_LHS, INNER), 1, order), TV_DIMS(0, 2, 1)),
      tv_g_take(graph, rows_of(&plan, TV_RHS, COLUMNS), 1, order), segment_offsets(&plan, ids)};
  tv_node *node = tv_g_node(graph, TV_OP_SEGMENT_MATMUL, operands, TV_COUNT_OF(operands));
  tv_value *result = tv_g_result(graph, node,
                                 tv_g_type(graph, operands[0]->type->element,
                                           TV_DIMS(plan.groups, plan.sizes[INNER], plan.sizes[COLUMNS])));

  int64_t strides[TV_MAX_RANK] = {0};
  int64_t matrix = place_axes(&plan, strides, INNER, COLUMNS, 1);
  place_axes(&plan, strides, BATCHES, BATCHES, matrix * sum->group_count);
  strided_axes view = {0};
  add_axis(&view, sum->group_count, matrix);
  for (int i = 0; i < sum->axes.count; i++)
    if (!sum->axes.items[i].is_summed)
      add_axis(&view, sum->axes.items[i].size, strides[i]);
  return tv_g_view(graph, result, &view.dims, &view.strides, 0);
}
