// Reductions on a CPU, and on a GPU where each work-item takes a whole result.
//
//   parallel for each result:                       or vector of results, if a kept axis is vectorized
//     accumulator = initial value
//     for each reduced element, in cascade blocks:  or vector of them
//       accumulator = body(accumulator, element)
//     store epilogue(accumulator)                   after a horizontal reduction, if the lanes are partial
//
// A horizontal reduction can cost more than a short row does. So several short rows are taken at a time:
// their partial accumulators are transposed, and then joined by vertical ops.
#include "base/integers.h"
#include "compiler/codegen/common/accumulators.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/codegen/math/elementwise.h"
#include "compiler/cost/model.h"
#include "compiler/cost/reductions.h"

enum { MOST_ROWS = 8 };

typedef struct {
  tv_accumulators accumulators;
  tv_schedule schedule;
  bool has_serial_lanes;   // the lanes hold parts of one result, not several results
  const tv_axis *row_axis; // the one that is taken several rows at a time, or NULL
  bool unrolls_rows;
} reduction;

static void emit_row(tv_emitter *emitter, reduction *state, const tv_index *index) {
  int lanes = state->has_serial_lanes ? state->schedule.lanes : index->lanes;
  tv_start_accumulators(emitter, &state->accumulators, lanes, state->has_serial_lanes);
  tv_cascade cascade = tv_cascade_of(emitter, &state->accumulators);
  tv_emit_serial_loops(emitter, &state->schedule, index, &cascade, tv_emit_reduction_step,
                       &state->accumulators);
}

static void emit_reduction(tv_emitter *emitter, const tv_index *index, void *context) {
  reduction *state = context;
  emit_row(emitter, state, index);
  tv_emit_reduced(emitter, &state->accumulators, index, state->has_serial_lanes);
}

// The partial accumulators of several rows, for one result of one root.
typedef struct {
  tv_inst *rows[MOST_ROWS];
  tv_kernel_buffer *scratch;
} partials;

static partials **new_partials(tv_emitter *emitter, const tv_accumulators *all) {
  partials **made = TV_NEW_ARRAY(emitter->arena, partials *, all->count);
  for (int a = 0; a < all->count; a++)
    made[a] = TV_NEW_ARRAY(emitter->arena, partials, all->items[a].count);
  return made;
}

static void emit_row_into(tv_emitter *emitter, reduction *state, const tv_index *index, partials **all,
                          int row) {
  emit_row(emitter, state, index);
  int width = (int)tv_min(tv_round_up_to_power_of_two(state->schedule.lanes), state->row_axis->step);
  for (int a = 0; a < state->accumulators.count; a++) {
    const tv_accumulator *accumulator = &state->accumulators.items[a];
    tv_inst **folded = tv_fold_accumulators(emitter, accumulator, width);
    for (int i = 0; i < accumulator->count; i++)
      all[a][i].rows[row] =
          tv_k_convert(&emitter->builder, folded[i], tv_stored_element(folded[i]->type.element));
  }
}

// A loop over the rows, whose partial accumulators go through scratch.
static void emit_row_loop(tv_emitter *emitter, reduction *state, const tv_index *first, int count,
                          partials **all) {
  tv_kernel_builder *builder = &emitter->builder;
  const tv_index *row = tv_emit_count(emitter, count);
  emit_row_into(emitter, state, tv_index_add(&emitter->indexer, first, row, state->row_axis->stride), all, 0);
  int width = all[0][0].rows[0]->type.lanes;
  tv_inst *place = tv_index_emit(&emitter->indexer, tv_index_scale(&emitter->indexer, row, width));
  for (int a = 0; a < state->accumulators.count; a++) {
    for (partials *own = all[a]; own < all[a] + state->accumulators.items[a].count; own++) {
      own->scratch = tv_k_scratch(builder, own->rows[0]->type.element, (int64_t)count * width);
      tv_k_store(builder, own->scratch, place, own->rows[0]);
    }
  }
  tv_emit_end(emitter);
  for (int a = 0; a < state->accumulators.count; a++)
    for (partials *own = all[a]; own < all[a] + state->accumulators.items[a].count; own++)
      for (int r = 0; r < count; r++)
        own->rows[r] = tv_k_load(builder, own->scratch, tv_k_index(builder, (int64_t)r * width), width);
}

// Gives an accumulator for each of `count` rows, a lane each.
static tv_inst **join_rows(tv_emitter *emitter, const tv_accumulator *accumulator, partials *own, int count) {
  int width = own->rows[0]->type.lanes;
  int padded = (int)tv_round_up_to_power_of_two(count);
  tv_inst ***columns = TV_NEW_ARRAY(emitter->arena, tv_inst **, width);
  for (int lane = 0; lane < width; lane++)
    columns[lane] = TV_NEW_ARRAY(emitter->arena, tv_inst *, accumulator->count);
  for (int i = 0; i < accumulator->count; i++) {
    tv_inst *transposed[MOST_ROWS];
    for (int row = count; row < padded; row++)
      own[i].rows[row] = own[i].rows[0];
    tv_k_transpose(&emitter->builder, own[i].rows, padded, transposed);
    for (int lane = 0; lane < width; lane++)
      columns[lane][i] =
          tv_emit_from_stored(emitter, tv_k_lanes(&emitter->builder, transposed[lane], 0, count),
                              tv_result(accumulator->node, i)->type->element);
  }
  for (int half = width / 2; half > 0; half /= 2)
    for (int lane = 0; lane < half; lane++)
      columns[lane] = tv_join_accumulators(emitter, accumulator, columns[lane], columns[lane + half]);
  return tv_add_initial_value(emitter, accumulator, columns[0]);
}

static void emit_short_rows(tv_emitter *emitter, const tv_index *index, void *context) {
  reduction *state = context;
  tv_indexer *indexer = &emitter->indexer;
  partials **all = new_partials(emitter, &state->accumulators);
  if (state->unrolls_rows) {
    for (int row = 0; row < index->lanes; row++)
      emit_row_into(emitter, state, tv_index_in_lane(indexer, index, row), all, row);
  } else {
    emit_row_loop(emitter, state, tv_index_in_lane(indexer, index, 0), index->lanes, all);
  }
  for (int a = 0; a < state->accumulators.count; a++) {
    const tv_accumulator *accumulator = &state->accumulators.items[a];
    tv_inst **joined = join_rows(emitter, accumulator, all[a], index->lanes);
    for (int i = 0; i < accumulator->count; i++)
      accumulator->variables[i] = tv_k_variable(&emitter->builder, joined[i]);
  }
  tv_emit_reduced(emitter, &state->accumulators, index, false);
}

// About how many instructions it takes to join two partial accumulators of every root.
static int join_cost(const tv_accumulators *all) {
  int cost = 0;
  for (int a = 0; a < all->count; a++)
    cost += all->items[a].is_known ? tv_elementwise_cost(all->items[a].body->results.items[0]->node)
                                   : TV_ARGMINMAX_INSTS;
  return cost;
}

// The innermost parallel axis, if rows along the serial ones are short and enough.
static tv_axis *find_short_rows(const tv_emitter *emitter, const tv_accumulators *accumulators,
                                tv_domain *domain, int rows) {
  tv_axis *innermost = NULL;
  int64_t length = 1;
  for (int i = 0; i < domain->axes.count; i++) {
    if (domain->axes.items[i].is_serial)
      length *= domain->axes.items[i].size;
    else
      innermost = &domain->axes.items[i];
  }
  if (tv_operand(accumulators->items[0].node, 0)->type->count < TV_MIN_SHORT_ROWS_ELEMENTS || !innermost ||
      rows < 2 || innermost->size < rows || length > (int64_t)TV_MAX_SHORT_ROW_VECTORS * rows ||
      !tv_model_of(emitter->target)->vectorizes_across_short_rows)
    return NULL;
  return innermost->size % rows == 0 || domain->inst_count <= TV_MAX_REMAINDER_ROW_INSTS ? innermost : NULL;
}

// Rows without loops of their own are unrolled, so that they can share loads.
static bool can_unroll_rows(const tv_schedule *schedule) {
  int64_t copies = 1;
  for (int i = 0; i < schedule->domain->axes.count; i++) {
    const tv_loop *loop = &schedule->loops[i];
    for (int s = 0; loop->axis->is_serial && s < loop->segments.count; s++)
      if (loop->segments.items[s].steps > 1)
        return false;
    copies *= loop->axis->is_serial ? loop->segments.count : 1;
  }
  return copies * schedule->domain->inner_inst_count <= TV_MAX_UNROLLED_ROW_INSTS;
}

// Which axis is vectorized depends on what is fused in. A small array's short sums gain nothing from lanes,
// so they add in order, and have the same bits in every program.
static void keep_short_sums_in_order(const tv_accumulators *all, tv_domain *domain) {
  const tv_node *node = all->items[0].node;
  int64_t count = tv_operand(node, 0)->type->count;
  bool has_sum = false;
  for (int a = 0; a < all->count; a++)
    has_sum |= all->items[a].is_cascaded;
  if (!has_sum || count >= TV_MIN_SHORT_ROWS_ELEMENTS ||
      count > TV_MAX_ORDERED_SUM_TERMS * tv_result(node, 0)->type->count)
    return;
  for (int i = 0; i < domain->axes.count; i++)
    domain->axes.items[i].is_scalar |= domain->axes.items[i].is_serial;
}

void tv_lower_reduce(tv_emitter *emitter) {
  reduction state = {.accumulators = tv_accumulators_of(emitter)};
  tv_domain domain = tv_reduction_domain(emitter->arena, &state.accumulators);
  keep_short_sums_in_order(&state.accumulators, &domain);
  tv_domain_refine(&domain, emitter, tv_try_reduction_step, &state.accumulators);
  int lanes = tv_register_lanes(&domain, emitter->target);
  int rows = (int)tv_min(lanes, MOST_ROWS);
  tv_axis *short_rows = find_short_rows(emitter, &state.accumulators, &domain, rows);
  domain.join_cycles =
      short_rows ? 1 + join_cost(&state.accumulators) : 2 + 2 * join_cost(&state.accumulators);

  int vector_axis = tv_choose_vector_axis(&domain, lanes);
  state.has_serial_lanes = vector_axis >= 0 && domain.axes.items[vector_axis].is_serial;
  if (state.has_serial_lanes && short_rows) {
    short_rows->step = rows;
    state.row_axis = short_rows;
  }
  state.schedule = tv_schedule_refined(emitter, &domain);
  state.unrolls_rows = state.row_axis && can_unroll_rows(&state.schedule);
  tv_emit_parallel_loops(emitter, &state.schedule, state.row_axis ? emit_short_rows : emit_reduction, &state);
}
