// Copies between the arrays of a matrix routine and a group's scratch, a run of each row at a time. In a
// group of several, the matrices' runs are transposed in registers.
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/linalg/simd/shorthand.h"

enum { TRANSPOSED_RUN = 4 };

typedef struct {
  tv_view view;
  int64_t matrix_step, row_step, column_step; // in the array
  const tv_index *origin;
  int run; // in entries
} copy;

static int run_for(const tv_group *g, tv_view view) {
  int longest = g->lanes > 1 ? TRANSPOSED_RUN : tv_lanes_in_register(g->emitter->target, g->element);
  return (int)tv_min(longest, tv_round_down_to_power_of_two(view.columns));
}

// A vector, or a matrix without gaps, is copied as one row if `joins_rows`.
static copy plan_copy(const tv_group *g, const tv_value *array, tv_view view, bool joins_rows) {
  const tv_type *sides = tv_operand(g->node, g->node->operands.count - 1)->type;
  copy plan = {.view = view,
               .matrix_step = array->type->count / sides->dims[0],
               .row_step = view.columns,
               .column_step = 1};
  plan.origin = tv_index_scale(g->indexer, g->first_matrix, plan.matrix_step);
  if (plan.matrix_step > view.rows * view.columns) {
    plan.row_step = sides->dims[2];
    plan.origin =
        tv_index_add(g->indexer, plan.origin, g->first_side, view.rows < sides->dims[1] ? plan.row_step : 1);
  }
  if (joins_rows && plan.row_step == 1) {
    plan.view = transposed(view);
  } else if (joins_rows && plan.row_step == view.columns &&
             view.row_step == view.columns * view.column_step) {
    plan.view.columns *= view.rows;
    plan.view.rows = 1;
  }
  plan.run = run_for(g, plan.view);
  return plan;
}

static const tv_index *lanes_from(const tv_group *g, const tv_index *first, int lanes, int64_t step) {
  return tv_index_add(g->indexer, first, tv_index_lane(g->indexer, lanes), step);
}

static const tv_index *array_index(const tv_group *g, const copy *plan, const tv_index *i,
                                   const tv_index *j) {
  return tv_index_add(g->indexer, tv_index_add(g->indexer, plan->origin, j, plan->column_step), i,
                      plan->row_step);
}

// Whether the runs of an operand, which may be any inlined expression, come from whole vectors in memory.
static bool has_contiguous_runs(const tv_group *g, const tv_value *operand, const copy *plan) {
  tv_emitter *trial = tv_emitter_create(g->emitter->arena, g->emitter->fusion, g->emitter->target);
  tv_indexer *indexer = &trial->indexer;
  int64_t length = plan->view.rows > 1 ? plan->row_step : plan->matrix_step;
  const tv_index *row = tv_emit_tasks(trial, operand->type->count / length);
  const tv_index *columns = tv_index_add(indexer, tv_emit_count(trial, length - plan->run + 1),
                                         tv_index_lane(indexer, plan->run), 1);
  tv_emit(trial, operand, tv_index_add(indexer, columns, row, length));
  for (int i = 0; i < trial->notes.count; i++) {
    int64_t step;
    if (!tv_index_lane_step(trial->notes.items[i].index, &step) || step < 0 || step > 1)
      return false;
  }
  return true;
}

static tv_matrix_part other_part(tv_matrix_part part) {
  return part == TV_WHOLE_MATRIX ? part : part == TV_LOWER_TRIANGLE ? TV_UPPER_TRIANGLE : TV_LOWER_TRIANGLE;
}

// The first column of the run, in a loop over those that hold a part of row i.
static const tv_index *open_runs(const tv_group *g, const copy *plan, const tv_index *i,
                                 tv_matrix_part part) {
  const tv_index *diagonal = tv_index_quotient(g->indexer, i, plan->run);
  const tv_index *number =
      tv_emit_for(g->emitter, part == TV_UPPER_TRIANGLE ? diagonal : at(g, 0),
                  part == TV_LOWER_TRIANGLE ? past(g, diagonal, 1)
                                            : at(g, tv_ceil_divide(plan->view.columns, plan->run)));
  return tv_index_fitted_block(g->indexer, number, plan->run, plan->view.columns);
}

static void load_run(const tv_group *g, const tv_value *operand, const copy *plan, const tv_index *i,
                     const tv_index *j) {
  const tv_index *first = array_index(g, plan, i, j),
                 *run = lanes_from(g, first, plan->run, plan->column_step);
  if (g->lanes == 1 || plan->run == 1) {
    tv_put_entries(g, plan->view, i, j, plan->run,
                   tv_emit(g->emitter, operand, lanes_from(g, run, g->lanes, plan->matrix_step)));
    return;
  }
  tv_inst *runs[TV_MAX_LANES], *entries[TRANSPOSED_RUN];
  for (int lane = 0; lane < g->lanes; lane++)
    runs[lane] = tv_k_splat(g->builder, tv_emit(g->emitter, operand, past(g, run, lane * plan->matrix_step)),
                            plan->run);
  tv_k_transpose(g->builder, runs, g->lanes, entries);
  for (int k = 0; k < plan->run; k++)
    set_entry(g, plan->view, i, past(g, j, k), entries[k]);
}

void tv_load_operand(const tv_group *g, int number, tv_view to, tv_matrix_part part) {
  const tv_value *operand = tv_operand(g->node, number);
  copy plan = plan_copy(g, operand, to, part == TV_WHOLE_MATRIX);
  if (plan.view.rows < to.rows && !has_contiguous_runs(g, operand, &plan))
    plan = plan_copy(g, operand, to, false);
  if (g->lanes > 1 && !has_contiguous_runs(g, operand, &plan))
    plan.run = 1;
  if (g->lanes == 1 && plan.view.column_step != 1) { // gathers are cheaper than scatters
    tv_view view = transposed(plan.view);
    plan = (copy){view,          plan.matrix_step, 1,
                  plan.row_step, plan.origin,      view.column_step == 1 ? run_for(g, view) : 1};
    part = other_part(part);
  }
  TV_FOR_RANGE(i, g, at(g, 0), at(g, plan.view.rows)) {
    load_run(g, operand, &plan, i, open_runs(g, &plan, i, part));
    tv_emit_end(g->emitter);
  }
}

bool tv_is_wanted(const tv_group *g, int result) {
  return result < g->node->results.count && tv_is_output(g->emitter->fusion, tv_result(g->node, result));
}

static tv_inst *finished_entries(const tv_group *g, tv_view from, const tv_index *i, const tv_index *j,
                                 int count, tv_matrix_part part) {
  tv_inst *x = tv_get_entries(g, from, i, j, count);
  if (part == TV_WHOLE_MATRIX)
    return x;
  tv_inst *row = tv_number_of(g, i), *columns = tv_number_of(g, lanes_from(g, j, count, 1));
  row = tv_k_splat(g->builder, row, x->type.lanes);
  return choose(g, part == TV_LOWER_TRIANGLE ? is_at_most(g, columns, row) : is_at_most(g, row, columns), x,
                real(g, 0));
}

static void store_runs(const tv_group *g, const tv_value *result, const copy *plan, const tv_index *i,
                       const tv_index *j, tv_inst *const *runs) {
  const tv_index *run = lanes_from(g, array_index(g, plan, i, j), plan->run, 1);
  for (int lane = 0; lane < g->lanes; lane++)
    tv_emit_store(g->emitter, result, past(g, run, lane * plan->matrix_step), runs[lane]);
}

void tv_store_result(const tv_group *g, int number, tv_view from, tv_matrix_part part, tv_inst *has_failed) {
  if (!tv_is_wanted(g, number))
    return;
  const tv_value *result = tv_result(g->node, number);
  bool canonicalizes = g->emitter->target->options.canonicalizes_floats && tv_is_float(result->type->element);
  copy plan = plan_copy(g, result, from, part == TV_WHOLE_MATRIX);
  int count = g->lanes > 1 ? plan.run : 1;
  has_failed = has_failed ? has_failed : tv_k_bits(g->builder, TV_BOOL, false);
  TV_FOR_RANGE(i, g, at(g, 0), at(g, plan.view.rows)) {
    tv_inst *entries[TRANSPOSED_RUN], *runs[TV_MAX_LANES];
    if (part != TV_WHOLE_MATRIX) {
      for (int lane = 0; lane < g->lanes; lane++)
        runs[lane] = tv_k_lanes(g->builder, choose(g, has_failed, real(g, NAN), real(g, 0)), lane, 1);
      store_runs(g, result, &plan, i, open_runs(g, &plan, i, TV_WHOLE_MATRIX), runs);
      tv_emit_end(g->emitter);
    }
    const tv_index *j = open_runs(g, &plan, i, part);
    for (int k = 0; k < count; k++) {
      tv_inst *x = finished_entries(g, plan.view, i, past(g, j, k), plan.run / count, part);
      x = choose(g, has_failed, real(g, NAN), x);
      x = canonicalizes ? with_canonical_nan(g->builder, x, flushed(g->builder, x)) : x;
      entries[k] = runs[0] = tv_k_convert(g->builder, x, result->type->element);
    }
    if (g->lanes > 1)
      tv_k_transpose(g->builder, entries, count, runs);
    store_runs(g, result, &plan, i, j, runs);
    tv_emit_end(g->emitter);
  }
}
