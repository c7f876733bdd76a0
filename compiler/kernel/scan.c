// Scans: a running total along one axis, stored at every step.
#include "compiler/kernel/loops.h"
#include "compiler/kernel/lowerings.h"
#include "compiler/kernel/totals.h"

typedef struct {
  tv_totals totals;
  tv_schedule schedule;
} scan;

static void emit_scan_step(tv_emitter *emitter, const tv_index *index, void *context) {
  const tv_accumulator *totals = ((const scan *)context)->totals.items;
  tv_inst **results = tv_add_terms(emitter, totals, index, tv_node_integer(totals->node, "is_reverse"));
  tv_emit_scanned(emitter, totals, index, results);
}

static void try_scan(tv_emitter *emitter, const tv_index *index, void *context) {
  tv_start_totals(emitter, &((const scan *)context)->totals, 1, false);
  emit_scan_step(emitter, index, context);
}

static void emit_scan(tv_emitter *emitter, const tv_index *index, void *context) {
  const scan *state = context;
  tv_start_totals(emitter, &state->totals, index->lanes, false);
  tv_emit_serial_loops(emitter, &state->schedule, index, emit_scan_step, context);
}

void tv_lower_scan(tv_emitter *emitter) {
  scan state = {.totals = tv_totals_of(emitter)};
  const tv_node *node = state.totals.items[0].node;
  tv_around_axis shape = tv_split_around(tv_result(node, 0)->type, tv_node_integer(node, "dimension"));
  tv_axis along = {.size = shape.length, .stride = shape.after, .is_serial = true, .is_scalar = true};
  tv_domain domain = {0};
  if (tv_node_integer(node, "is_reverse")) {
    domain.offset = (shape.length - 1) * shape.after;
    along.stride = -along.stride;
  }
  tv_domain_add_axis(emitter->arena, &domain,
                     (tv_axis){.size = shape.before, .stride = shape.length * shape.after});
  tv_domain_add_axis(emitter->arena, &domain, along);
  tv_domain_add_axis(emitter->arena, &domain, (tv_axis){.size = shape.after, .stride = 1});
  state.schedule = tv_schedule_domain(emitter, &domain, try_scan, &state);
  tv_emit_parallel_loops(emitter, &state.schedule, emit_scan, &state);
}
