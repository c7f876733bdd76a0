// Reductions: running totals inside the parallel loops and around the serial ones.
#include "compiler/kernel/loops.h"
#include "compiler/kernel/lowerings.h"
#include "compiler/kernel/totals.h"

typedef struct {
  tv_totals totals;
  tv_schedule schedule;
  bool has_serial_lanes; // the lanes hold parts of one result, not several results
} reduction;

static void emit_reduction(tv_emitter *emitter, const tv_index *index, void *context) {
  reduction *state = context;
  int lanes = state->has_serial_lanes ? state->schedule.lanes : index->lanes;
  tv_start_totals(emitter, &state->totals, lanes, state->has_serial_lanes);
  tv_emit_serial_loops(emitter, &state->schedule, index, tv_emit_reduction_step, &state->totals);
  tv_emit_reduced(emitter, &state->totals, index, state->has_serial_lanes);
}

void tv_lower_reduce(tv_emitter *emitter) {
  reduction state = {.totals = tv_totals_of(emitter)};
  tv_domain domain = tv_reduction_domain(emitter->arena, &state.totals);
  state.schedule = tv_schedule_domain(emitter, &domain, tv_try_reduction_step, &state.totals);
  int vector_axis = state.schedule.vector_axis;
  state.has_serial_lanes = vector_axis >= 0 && domain.axes.items[vector_axis].is_serial;
  tv_emit_parallel_loops(emitter, &state.schedule, emit_reduction, &state);
}
