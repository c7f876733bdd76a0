// Scans on a CPU, and on a GPU where each work-item takes a whole line.
//
//   parallel for each line:                         or vector of adjacent lines
//     accumulator = initial value
//     for i along the line, in cascade blocks:
//       accumulator = body(accumulator, input[i])
//       output[i] = epilogue(accumulator)
//
// Where vectors run along the line instead, each is first scanned across its lanes.
#include "base/integers.h"
#include "compiler/codegen/common/accumulators.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/cost/reductions.h"

typedef struct {
  tv_accumulators accumulators;
  tv_schedule schedule;
  tv_cascade cascade;
  int64_t prefetch_distance; // in elements; 0: none
  bool is_sequential;
  bool has_serial_lanes; // vectors run along the scan
} scan;

static tv_inst **shuffle_all(tv_emitter *emitter, int count, tv_inst *const *a, tv_inst *const *b,
                             const uint8_t *picks, int lanes) {
  tv_inst **results = TV_NEW_ARRAY(emitter->arena, tv_inst *, count);
  for (int i = 0; i < count; i++)
    results[i] = tv_k_shuffle(&emitter->builder, a[i], b ? b[i] : NULL, picks, lanes);
  return results;
}

// Sklansky's scan: in blocks of twice the length each time, the upper half continues from the last lane of
// the lower.
static tv_inst **scan_lanes(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst **values,
                            int lanes) {
  for (int i = 0; i < accumulator->count; i++)
    values[i] = tv_k_splat(&emitter->builder, values[i], lanes);
  for (int half = 1; half < lanes; half *= 2) {
    uint8_t sources[TV_MAX_LANES];
    uint8_t choices[TV_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) {
      sources[lane] = (uint8_t)tv_min((lane & -2 * half) + half - 1, lanes - 1);
      choices[lane] = (uint8_t)(lane & half ? lanes + lane : lane);
    }
    tv_inst **joined = tv_continue_scan(
        emitter, accumulator, shuffle_all(emitter, accumulator->count, values, NULL, sources, lanes), values);
    for (int i = 0; i < accumulator->count; i++)
      joined[i] = tv_k_splat(&emitter->builder, joined[i], lanes);
    values = shuffle_all(emitter, accumulator->count, values, joined, choices, lanes);
  }
  return values;
}

// Software prefetch for the accesses noted since `first_note`. A scan down columns takes a few lines of each
// row, which the hardware does not follow well.
static void prefetch_ahead(tv_emitter *emitter, const scan *state, int first_note) {
  for (int i = first_note; state->prefetch_distance && i < emitter->notes.count; i++) {
    const tv_note *note = &emitter->notes.items[i];
    int64_t step;
    if (!note->buffer ||
        note->value->type->count != tv_result(state->accumulators.items[0].node, 0)->type->count ||
        !tv_index_lane_step(note->index, &step) || step != 1)
      continue;
    const tv_index *ahead = tv_index_offset(&emitter->indexer, note->index, state->prefetch_distance);
    for (int lane = 0; lane < ahead->lanes;
         lane += TV_CACHE_LINE_BYTES / tv_elements[note->buffer->element].bytes)
      tv_k_prefetch(&emitter->builder, note->buffer,
                    tv_index_emit(&emitter->indexer, tv_index_in_lane(&emitter->indexer, ahead, lane)));
  }
}

static void emit_scan_step(tv_emitter *emitter, const tv_index *index, void *context) {
  const scan *state = context;
  const tv_accumulator *accumulator = state->accumulators.items;
  int first_note = emitter->notes.count;
  tv_inst **terms = tv_read_terms(emitter, accumulator, index);
  tv_inst **last = terms;
  if (state->has_serial_lanes) {
    terms = scan_lanes(emitter, accumulator, terms, index->lanes);
    last = shuffle_all(emitter, accumulator->count, terms, NULL, &(uint8_t){(uint8_t)(index->lanes - 1)}, 1);
  }
  tv_inst **so_far = tv_get_accumulators(emitter, accumulator);
  tv_set_accumulators(emitter, accumulator, tv_continue_scan(emitter, accumulator, so_far, last));
  tv_inst **within_block = tv_continue_scan(emitter, accumulator, so_far, terms);
  tv_emit_scanned(emitter, accumulator, index, tv_cascade_prefix(emitter, &state->cascade, within_block));
  prefetch_ahead(emitter, state, first_note);
}

static void try_scan(tv_emitter *emitter, const tv_index *index, void *context) {
  tv_start_accumulators(emitter, &((const scan *)context)->accumulators, 1, false);
  emit_scan_step(emitter, index, context);
}

static void emit_scan(tv_emitter *emitter, const tv_index *index, void *context) {
  scan *state = context;
  tv_start_accumulators(emitter, &state->accumulators, index->lanes, false);
  state->cascade = state->is_sequential ? (tv_cascade){0} : tv_cascade_of(emitter, &state->accumulators);
  tv_emit_serial_loops(emitter, &state->schedule, index, &state->cascade, emit_scan_step, context);
}

void tv_lower_scan(tv_emitter *emitter) {
  scan state = {.accumulators = tv_accumulators_of(emitter)};
  const tv_node *node = state.accumulators.items[0].node;
  tv_around_axis shape = tv_split_around(tv_result(node, 0)->type, tv_node_integer(node, TV_ATTR_DIMENSION));
  state.is_sequential = tv_node_integer(node, TV_ATTR_IS_SEQUENTIAL);
  tv_axis along = {.size = shape.length, .stride = shape.after, .is_serial = true, .is_narrow = true};
  // Scanning lanes runs the body several times, which for an unknown one pays only if no other axis has
  // vectors.
  along.is_scalar =
      state.is_sequential || shape.length < TV_MIN_VECTOR_SCAN_ELEMENTS ||
      (!state.accumulators.items[0].is_known && shape.before * shape.after >= TV_MIN_VECTOR_SCAN_LINES);
  tv_domain domain = {.narrows_vectors = true};
  if (tv_node_integer(node, TV_ATTR_IS_REVERSE)) {
    domain.offset = (shape.length - 1) * shape.after;
    along.stride = -along.stride;
  }
  tv_domain_add_axis(emitter->arena, &domain,
                     (tv_axis){.size = shape.before, .stride = shape.length * shape.after});
  tv_domain_add_axis(emitter->arena, &domain, along);
  tv_domain_add_axis(emitter->arena, &domain, (tv_axis){.size = shape.after, .stride = 1});
  tv_domain_refine(&domain, emitter, try_scan, &state);
  // If the scanned axis was split, only its innermost part has consecutive elements in its lanes.
  for (int i = 0; i + 1 < domain.axes.count; i++)
    domain.axes.items[i].is_scalar |= domain.axes.items[i].is_serial && domain.axes.items[i + 1].is_serial;
  state.schedule = tv_schedule_refined(emitter, &domain);
  int vector_axis = state.schedule.vector_axis;
  state.has_serial_lanes = vector_axis >= 0 && domain.axes.items[vector_axis].is_serial;
  if (!state.has_serial_lanes && shape.after > TV_MAX_LANES && shape.length > TV_SCAN_PREFETCH_ROWS)
    state.prefetch_distance = TV_SCAN_PREFETCH_ROWS * along.stride;
  tv_emit_parallel_loops(emitter, &state.schedule, emit_scan, &state);
}
