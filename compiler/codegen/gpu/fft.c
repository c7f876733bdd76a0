// Short FFTs on a GPU. A work-group holds a few signals in local memory, with real and imaginary parts in
// separate planes. Its work-items divide each of these loops among them:
//
//   parallel for each block of signals:             one work-group
//     for point: local[point] = input[point]; barrier
//     for each radix:
//       for butterfly: update `radix` points of local in place; barrier
//     for point: output[point] = local[digit_reversed(point)]
//
// A real transform adds a split step after or before the passes.
#include "base/integers.h"
#include "compiler/codegen/common/fft_butterflies.h"
#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/cost/numerics.h"

enum {
  BANKS = 32,
  PADDING_PERIOD = 8, // avoids bank conflicts in the last passes and in reading the results
};

typedef struct {
  tv_signals signals;
  tv_emitter *emitter;
  const tv_short_fft *op;
  int64_t signal_count, pitch; // in local memory
  const tv_index *work_item, *first_signal;
} group;

// One of the group's signals, and a number within it.
typedef struct {
  const tv_index *signal, *number;
} element;

// Opens a loop over `count` elements of each signal. Adjacent work-items take adjacent elements, or else
// adjacent signals.
static element open_elements(group *work, int64_t count, bool is_along_points) {
  tv_emitter *emitter = work->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *flat = tv_emit_group_stride_loop(emitter, work->work_item, count * work->signal_count);
  int64_t inner = is_along_points ? count : work->signal_count;
  const tv_index *fast = tv_index_remainder(indexer, flat, inner),
                 *slow = tv_index_quotient(indexer, flat, inner);
  element result = is_along_points ? (element){slow, fast} : (element){fast, slow};
  work->signals.origin = tv_index_scale(indexer, result.signal, work->pitch);
  return result;
}

static void close_elements(const group *work) {
  tv_emit_ends(work->emitter, 2);
}

// In an array that has `count` points in each signal. The last group's spare signals repeat the last one.
static const tv_index *flat_index(const group *work, element point, int64_t count) {
  tv_indexer *indexer = &work->emitter->indexer;
  const tv_short_fft *op = work->op;
  const tv_index *signal = tv_index_clamp(indexer, tv_index_add(indexer, work->first_signal, point.signal, 1),
                                          op->before * op->after - 1);
  const tv_index *column = tv_index_remainder(indexer, signal, op->after);
  const tv_index *start =
      tv_index_add(indexer, column, tv_index_quotient(indexer, signal, op->after), count * op->after);
  return tv_index_add(indexer, start, point.number, op->after);
}

// A real operand's points are taken in pairs.
static void read_signals(group *work) {
  tv_emitter *emitter = work->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_short_fft *op = work->op;
  bool is_paired = op->part_count == 1;
  bool is_along_points = work->signal_count == 1 || tv_reads_along_points(emitter, op, 2);
  element point = open_elements(work, is_paired ? op->given_count / 2 : op->given_count, is_along_points);
  const tv_index *address = tv_point_address(&work->signals, point.number);
  point.number = tv_index_scale(indexer, point.number, is_paired ? 2 : 1);
  const tv_index *index = flat_index(work, point, op->given_count);
  for (int part = 0; part < 2; part++) {
    tv_inst *value = is_paired ? tv_emit(emitter, op->parts[0], tv_index_offset(indexer, index, part))
                               : tv_emit(emitter, op->parts[part], index);
    tv_k_store(&emitter->builder, work->signals.scratch,
               tv_index_emit(indexer, tv_index_offset(indexer, address, part * work->signals.part_step)),
               value);
  }
  close_elements(work);
  tv_k_barrier(&emitter->builder);
}

static void emit_pass(group *work, int radix, int64_t span) {
  tv_indexer *indexer = &work->emitter->indexer;
  int64_t length = work->op->kind.length, stride = span / radix;
  const tv_index *number = open_elements(work, length / radix, true).number;
  const tv_index *butterfly = tv_index_remainder(indexer, number, stride);
  const tv_index *first = tv_index_add(indexer, butterfly, tv_index_quotient(indexer, number, stride), span);
  tv_twiddle_steps steps = tv_twiddle_steps_for(work->emitter->target, radix, span);
  const tv_index *twiddle =
      tv_index_add(indexer, tv_index_constant(indexer, length - span), butterfly, steps.butterfly);
  tv_emit_butterfly(&work->signals, &(tv_butterfly){radix, first, tv_index_constant(indexer, stride),
                                                    stride > 1 ? twiddle : NULL, steps.digit});
  close_elements(work);
  tv_k_barrier(&work->emitter->builder);
}

static void emit_real_split(group *work) {
  tv_emit_real_split_step(&work->signals, open_elements(work, work->op->kind.length / 2 + 1, true).number);
  close_elements(work);
  tv_k_barrier(&work->emitter->builder);
}

static void write_results(group *work) {
  tv_emitter *emitter = work->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_short_fft *op = work->op;
  element point = open_elements(work, op->result_count, op->after == 1);
  tv_inst *parts[2];
  tv_load_result(&work->signals, point.number, parts);
  const tv_index *signal = tv_index_add(indexer, work->first_signal, point.signal, 1);
  tv_emit_if(emitter, tv_index_emit_less(indexer, signal, op->before * op->after));
  tv_emit_store(
      emitter, emitter->fusion->final_outputs.items[0],
      tv_index_add(indexer, tv_index_lane(indexer, 2), flat_index(work, point, op->result_count), 2),
      tv_k_vector(&emitter->builder, parts, 2));
  tv_emit_end(emitter);
  close_elements(work);
}

// An odd pitch spreads the same point of neighbouring signals over the banks.
static int64_t choose_pitch(const tv_short_fft *op) {
  int64_t last = op->kind.length - !op->kind.is_real;
  int64_t places = last + last / PADDING_PERIOD + 1;
  return places < 2LL * BANKS ? places | 1 : tv_round_up(places - 5, BANKS) + 5;
}

// Enough to keep the work-items busy and the reads of columns coalesced, as far as they fit.
static int64_t choose_signal_count(const tv_target *target, const tv_short_fft *op, int64_t pitch) {
  int64_t point_bytes = 2LL * tv_elements[op->twiddles->type->element].bytes;
  int64_t wanted = (int64_t)TV_FFT_POINTS_PER_ITEM * target->hardware.max_group_size / op->kind.length;
  wanted = tv_min(tv_max(wanted, tv_min(op->after, TV_MIN_FFT_COLUMN_BYTES / point_bytes)),
                  op->before * op->after);
  int64_t count = tv_round_up_to_power_of_two(wanted);
  while (count > 1 && tv_round_up(count * pitch * point_bytes, 64) > target->hardware.max_scratch_bytes)
    count /= 2;
  return count;
}

void tv_lower_gpu_fft(tv_emitter *emitter) {
  tv_short_fft op = tv_describe_short_fft(emitter->fusion->roots.items[0]);
  group work = {.emitter = emitter, .op = &op, .pitch = choose_pitch(&op)};
  work.signal_count = choose_signal_count(emitter->target, &op, work.pitch);
  int64_t plane = work.signal_count * work.pitch;
  work.signals =
      (tv_signals){.emitter = emitter,
                   .op = op,
                   .lanes = 1,
                   .scratch = tv_k_scratch(&emitter->builder, op.twiddles->type->element, 2 * plane),
                   .point_step = 1,
                   .part_step = plane,
                   .padding_period = PADDING_PERIOD};
  const tv_index *task = tv_emit_tasks(emitter, tv_ceil_divide(op.before * op.after, work.signal_count));
  work.first_signal = tv_index_scale(&emitter->indexer, task, work.signal_count);
  work.work_item = tv_emit_work_items(emitter, emitter->target->hardware.max_group_size);
  emitter->builder.kernel->work = tv_fft_work(&op, 1);

  read_signals(&work);
  if (op.kind.is_real && op.kind.direction == TV_BACKWARD)
    emit_real_split(&work);
  int64_t span = op.kind.length;
  for (int pass = 0; pass < op.radices.count; pass++) {
    emit_pass(&work, (int)op.radices.items[pass], span);
    span /= op.radices.items[pass];
  }
  if (op.kind.is_real && op.kind.direction == TV_FORWARD)
    emit_real_split(&work);
  write_results(&work);
}
