// Short FFTs on a CPU, vectorized across signals: each lane holds one signal, so a butterfly needs no
// shuffles.
//
//   parallel for each block of `lanes` signals:
//     for point: scratch[point] = input[signals, point]
//     for each radix: for run: for butterfly: update `radix` points of scratch in place
//     for point: output[signals, point] = scratch[digit_reversed(point)]
//
// Once the runs fit a cache, each goes through all of its passes before the next. A real transform adds a
// split step after or before the passes. Where memory is contiguous along the points, tiles are transposed on
// the way in or out. A last, partial block of signals or points is shifted inwards and recomputes the
// overlap, so there is no remainder code.
#include "compiler/codegen/common/fft_butterflies.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/cost/numerics.h"

#include "base/integers.h"

typedef struct {
  tv_signals signals;
  tv_emitter *emitter;
  const tv_short_fft *op;
  int lanes;
  const tv_index *before, *after; // of the first signal
} task;

static const tv_index *block_start(tv_indexer *indexer, const tv_index *block, int64_t size, int64_t total) {
  return tv_index_clamp(indexer, tv_index_scale(indexer, block, size), total - size);
}

// In an array that has `count` points in each signal.
static const tv_index *flat_index(const task *work, int64_t count, const tv_index *signal,
                                  const tv_index *point) {
  tv_indexer *indexer = &work->emitter->indexer;
  int64_t after = work->op->after;
  const tv_index *first = tv_index_add(indexer, work->after, work->before, count * after);
  return tv_index_add(indexer, tv_index_add(indexer, first, signal, after > 1 ? 1 : count), point, after);
}

// Scratch has one vector for each part of each point. A real operand's points fill both parts.
static tv_inst *scratch_address(const task *work, const tv_index *point, const tv_index *part) {
  tv_indexer *indexer = &work->emitter->indexer;
  const tv_index *vector = tv_index_add(indexer, part, point, work->op->part_count);
  return tv_index_emit(indexer, tv_index_scale(indexer, vector, work->lanes));
}

static void copy_to_scratch(const task *work, const tv_index *index, const tv_index *point) {
  tv_emitter *emitter = work->emitter;
  for (int part = 0; part < work->op->part_count; part++)
    tv_emit(emitter, work->op->parts[part], index);
  for (int part = 0; part < work->op->part_count; part++) {
    tv_inst *value =
        tv_k_splat(&emitter->builder, tv_emit(emitter, work->op->parts[part], index), index->lanes);
    tv_k_store(&emitter->builder, work->signals.scratch,
               scratch_address(work, point, tv_index_constant(&emitter->indexer, part)), value);
  }
}

static void read_across_signals(const task *work) {
  const tv_index *point = tv_emit_count(work->emitter, work->op->given_count);
  const tv_index *lane = tv_index_lane(&work->emitter->indexer, work->lanes);
  copy_to_scratch(work, flat_index(work, work->op->given_count, lane, point), point);
  tv_emit_end(work->emitter);
}

// The first tile after `tile` at a border of a padding or concatenation in the operands. Between two borders,
// loads are whole vectors.
static int64_t next_border(const task *work, int64_t tile, int64_t tiles) {
  tv_emitter *trial = tv_emitter_create(work->emitter->arena, work->emitter->fusion, work->emitter->target);
  int64_t count = work->op->given_count, next = tiles;
  const tv_index *point = tv_index_value(&trial->indexer, tv_k_task(&trial->builder), 0, count - 1);
  for (int part = 0; part < work->op->part_count; part++)
    tv_emit(trial, work->op->parts[part], tv_index_scale(&trial->indexer, point, work->op->after));
  for (int i = 0; i < trial->notes.count; i++) {
    const tv_note *note = &trial->notes.items[i];
    if (note->kind != TV_NOTE_BORDER ||
        note->index != tv_index_offset(&trial->indexer, point, note->index->constant))
      continue;
    int64_t border = note->bound - note->index->constant;
    int64_t cut = border / work->lanes > tile ? border / work->lanes : tv_ceil_divide(border, work->lanes);
    next = cut > tile ? tv_min(next, cut) : next;
  }
  return next;
}

// The array of which both parts are views, if the kernel can read it.
static tv_value *packed_operand(const task *work) {
  const tv_short_fft *op = work->op;
  tv_value *packed =
      op->part_count == 2 && op->after == 1 ? tv_packed_source((tv_parts){op->parts[0], op->parts[1]}) : NULL;
  for (int part = 0; packed && part < 2; part++)
    for (const tv_value *view = op->parts[part]; view != packed; view = tv_operand(view->node, 0))
      if (tv_is_input(work->emitter, view))
        return NULL;
  return packed;
}

// Whether the operands' code is short enough to emit for each row of a tile, and has no borders.
static bool has_light_operands(const task *work) {
  tv_emitter *trial = tv_emitter_create(work->emitter->arena, work->emitter->fusion, work->emitter->target);
  const tv_index *point =
      tv_index_value(&trial->indexer, tv_k_task(&trial->builder), 0, work->op->given_count - 1);
  for (int part = 0; part < work->op->part_count; part++)
    tv_emit(trial, work->op->parts[part], tv_index_scale(&trial->indexer, point, work->op->after));
  for (int i = 0; i < trial->notes.count; i++)
    if (trial->notes.items[i].kind == TV_NOTE_BORDER)
      return false;
  return trial->builder.kernel->inst_count * work->lanes <= TV_MAX_FFT_TILE_INSTS;
}

// Tiles are transposed in registers. A packed operand is one part of twice the length.
static void read_tiles(const task *work) {
  tv_emitter *emitter = work->emitter;
  tv_indexer *indexer = &emitter->indexer;
  tv_value *packed = packed_operand(work);
  tv_value *const *parts = packed ? &packed : work->op->parts;
  int part_count = packed ? 1 : work->op->part_count, lanes = work->lanes;
  int64_t count = work->op->given_count * (packed ? 2 : 1);
  const tv_index *first =
      block_start(indexer, tv_emit_count(emitter, tv_ceil_divide(count, lanes)), lanes, count);
  const tv_index *points = tv_index_add(indexer, first, tv_index_lane(indexer, lanes), 1);
  tv_inst *rows[2][TV_MAX_LANES], *columns[TV_MAX_LANES];
  for (int row = 0; row < lanes; row++)
    for (int part = 0; part < part_count; part++)
      rows[part][row] = tv_k_splat(
          &emitter->builder,
          tv_emit(emitter, parts[part], flat_index(work, count, tv_index_constant(indexer, row), points)),
          lanes);
  for (int part = 0; part < part_count; part++) {
    tv_k_transpose(&emitter->builder, rows[part], lanes, columns);
    for (int i = 0; i < lanes; i++) {
      const tv_index *vector = tv_index_add(
          indexer, tv_index_constant(indexer, (int64_t)i * part_count + part), first, part_count);
      tv_k_store(&emitter->builder, work->signals.scratch,
                 tv_index_emit(indexer, tv_index_scale(indexer, vector, lanes)), columns[i]);
    }
  }
  tv_emit_end(emitter);
}

// Each signal is copied into one row of every tile, and the tiles are then transposed in place. So the
// operands' code is not emitted for every row of a tile.
static void read_along_points(const task *work) {
  enum { MOST_SEGMENTS = 5 };
  tv_emitter *emitter = work->emitter;
  tv_indexer *indexer = &emitter->indexer;
  int64_t count = work->op->given_count, tiles = tv_ceil_divide(count, work->lanes);
  const tv_index *signal = tv_emit_count(emitter, work->lanes), *tile;
  for (int64_t first = 0, end, segment = 1; first < tiles; first = end, segment++) {
    end = segment < MOST_SEGMENTS ? next_border(work, first, tiles) : tiles;
    tile = tv_emit_for(emitter, tv_index_constant(indexer, first), tv_index_constant(indexer, end));
    const tv_index *points = tv_index_add(indexer, block_start(indexer, tile, work->lanes, count),
                                          tv_index_lane(indexer, work->lanes), 1);
    copy_to_scratch(work, flat_index(work, count, signal, points),
                    tv_index_add(indexer, signal, tile, work->lanes));
    tv_emit_end(emitter);
  }
  tv_emit_end(emitter);

  tile = tv_emit_count(emitter, tiles);
  const tv_index *part = tv_emit_count(work->emitter, work->op->part_count);
  const tv_index *from = tv_index_scale(indexer, tile, work->lanes);
  const tv_index *to = block_start(indexer, tile, work->lanes, count);
  tv_inst *rows[TV_MAX_LANES], *columns[TV_MAX_LANES];
  for (int row = 0; row < work->lanes; row++)
    rows[row] = tv_k_load(&emitter->builder, work->signals.scratch,
                          scratch_address(work, tv_index_offset(indexer, from, row), part), work->lanes);
  tv_k_transpose(&emitter->builder, rows, work->lanes, columns);
  for (int row = 0; row < work->lanes; row++)
    tv_k_store(&emitter->builder, work->signals.scratch,
               scratch_address(work, tv_index_offset(indexer, to, row), part), columns[row]);
  tv_emit_ends(emitter, 2);
}

// Some adjacent runs of points, and the pass that splits them.
typedef struct {
  const tv_index *first;
  int64_t count, span; // of points: in all, and in a run
  int pass;
} run_group;

typedef void butterfly_emitter(const tv_signals *signals, const tv_butterfly *butterfly);

static tv_butterfly butterfly_at(const task *work, const run_group *runs, const tv_index *run_start,
                                 const tv_index *number, const tv_index *stride) {
  tv_indexer *indexer = &work->emitter->indexer;
  int radix = (int)work->op->radices.items[runs->pass];
  tv_twiddle_steps steps = tv_twiddle_steps_for(work->emitter->target, radix, runs->span);
  const tv_index *twiddle =
      tv_index_add(indexer, tv_index_constant(indexer, work->op->kind.period), stride, -radix);
  twiddle = tv_index_add(indexer, twiddle, number, steps.butterfly);
  return (tv_butterfly){radix, tv_index_add(indexer, run_start, number, 1), stride,
                        runs->span > radix ? twiddle : NULL, steps.digit};
}

// The passes of one radix that split runs down to `last_span` points share their code.
static void emit_passes(const task *work, const run_group *runs, int count, int64_t last_span,
                        butterfly_emitter *emit) {
  tv_emitter *emitter = work->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  int64_t radix = work->op->radices.items[runs->pass];
  bool is_in_time = emit == tv_emit_butterfly_in_time;
  int64_t first_stride = is_in_time ? last_span : runs->span / radix;
  TV_CHECK(emitter->arena, first_stride > 0);
  const tv_index *zero = tv_index_constant(indexer, 0);
  const tv_index *stride = tv_index_constant(indexer, first_stride);
  const tv_index *run_count = tv_index_constant(indexer, runs->count / first_stride / radix);
  if (count > 1) {
    tv_inst *variables[2] = {tv_k_variable(builder, tv_index_emit(indexer, stride))};
    variables[1] = tv_k_variable(builder, tv_index_emit(indexer, run_count));
    tv_emit_count(emitter, count);
    stride = tv_index_value(indexer, tv_k_get(builder, variables[0]), 1, runs->span / radix);
    run_count = tv_index_value(indexer, tv_k_get(builder, variables[1]), 1, runs->count / radix);
    tv_k_set(builder, variables[is_in_time],
             tv_index_emit(indexer, tv_index_quotient(indexer, is_in_time ? run_count : stride, radix)));
    tv_k_set(builder, variables[!is_in_time],
             tv_index_emit(indexer, tv_index_scale(indexer, is_in_time ? stride : run_count, radix)));
  }
  tv_inst *run = tv_index_emit(indexer, tv_emit_for(emitter, zero, run_count));
  tv_inst *strides = tv_k_binary(builder, TV_K_MUL, run, tv_index_emit(indexer, stride));
  const tv_index *run_start =
      tv_index_add(indexer, runs->first, tv_index_value(indexer, strides, 0, runs->count / radix - 1), radix);
  tv_butterfly butterfly = butterfly_at(work, runs, run_start, tv_emit_for(emitter, zero, stride), stride);
  emit(&work->signals, &butterfly);
  tv_emit_ends(emitter, 2 + (count > 1));
}

// Whether one run fits well in a cache that all of them together overflow.
static bool is_worth_blocking(const task *work, int64_t count, int64_t span) {
  const tv_hardware *hardware = &work->emitter->target->hardware;
  int64_t point_bytes = work->signals.point_step * tv_elements[work->signals.scratch->element].bytes;
  return (count * point_bytes > hardware->l1_bytes && span * point_bytes <= hardware->l1_bytes / 4 * 3) ||
         (count * point_bytes > hardware->l2_bytes / 4 * 3 &&
          span * point_bytes <= hardware->l2_bytes / 4 * 3);
}

// All passes from the group's on: by decimation in frequency, in time, or for a convolution one and then the
// other. The last has its own code, since it has no twiddles.
static void emit_remaining_passes(const task *work, run_group runs, bool in_frequency, bool in_time) {
  tv_integers radices = work->op->radices;
  if (runs.pass == radices.count)
    return;
  bool is_last = runs.pass + 1 == radices.count;
  bool is_blocked = !is_last && is_worth_blocking(work, runs.count, runs.span);
  if (is_blocked) {
    const tv_index *run = tv_emit_count(work->emitter, runs.count / runs.span);
    runs.first = tv_index_add(&work->emitter->indexer, runs.first, run, runs.span);
    runs.count = runs.span;
  }
  run_group rest = runs;
  do
    rest.span /= radices.items[rest.pass++];
  while (rest.pass + 1 < radices.count && radices.items[rest.pass] == radices.items[runs.pass] &&
         !is_worth_blocking(work, rest.count, rest.span));
  bool filters = is_last && in_frequency && in_time;
  if (in_frequency)
    emit_passes(work, &runs, rest.pass - runs.pass, rest.span,
                filters ? tv_emit_filter_butterfly : tv_emit_butterfly);
  emit_remaining_passes(work, rest, in_frequency, in_time);
  if (in_time && !filters)
    emit_passes(work, &runs, rest.pass - runs.pass, rest.span, tv_emit_butterfly_in_time);
  tv_emit_ends(work->emitter, is_blocked);
}

static void emit_for_points(const tv_signals *signals, int64_t begin, int64_t end,
                            void (*emit)(const tv_signals *signals, const tv_index *point)) {
  tv_indexer *indexer = &signals->emitter->indexer;
  if (begin == end)
    return;
  emit(signals,
       tv_emit_for(signals->emitter, tv_index_constant(indexer, begin), tv_index_constant(indexer, end)));
  tv_emit_end(signals->emitter);
}

static void emit_complex_transform(const task *work) {
  int64_t length = work->op->kind.length, period = work->op->kind.period, half = period / 2;
  const tv_index *zero = tv_index_constant(&work->emitter->indexer, 0);
  if (period == length) {
    emit_remaining_passes(work, (run_group){zero, length, length, 0}, true, false);
    return;
  }
  emit_for_points(&work->signals, 0, length, tv_emit_chirp_in);
  emit_for_points(&work->signals, length, half, tv_emit_zero_point);
  emit_for_points(&work->signals, half + length, period, tv_emit_zero_point);
  emit_remaining_passes(work, (run_group){zero, period, half, 1}, true, true);
  emit_for_points(&work->signals, 0, length, tv_emit_chirp_out);
}

// The runs lie in scratch after the given points. Gives the signals that hold the results.
static tv_signals emit_odd_transform(const task *work) {
  tv_emitter *emitter = work->emitter;
  tv_indexer *indexer = &emitter->indexer;
  int64_t length = work->op->kind.length, radix = work->op->radices.items[0], span = length / radix;
  const tv_index *zero = tv_index_constant(indexer, 0), *stride = tv_index_constant(indexer, span);
  const run_group whole = {zero, length, length, 0}, lower = {zero, (radix / 2 + 1) * span, span, 1};
  task runs = *work;
  runs.signals.origin = tv_index_constant(indexer, (length + 1) * work->lanes);
  if (work->op->kind.direction == TV_FORWARD) {
    tv_butterfly butterfly = butterfly_at(work, &whole, zero, tv_emit_count(emitter, span), stride);
    tv_emit_butterfly_from_reals(&runs.signals, &work->signals, &butterfly);
    tv_emit_end(emitter);
    emit_remaining_passes(&runs, lower, true, false);
    return runs.signals;
  }
  emit_for_points(&runs.signals, 0, span, tv_emit_zero_point);
  tv_emit_place_frequency(&runs.signals, &work->signals, tv_emit_count(emitter, work->op->given_count));
  tv_emit_end(emitter);
  emit_remaining_passes(&runs, lower, false, true);
  tv_butterfly butterfly = butterfly_at(work, &whole, zero, tv_emit_count(emitter, span), stride);
  tv_emit_butterfly_to_reals(&runs.signals, &work->signals, &butterfly);
  tv_emit_end(emitter);
  tv_kernel_builder *builder = &emitter->builder;
  tv_k_store(builder, work->signals.scratch, tv_k_index(builder, length * work->lanes),
             tv_k_load(builder, work->signals.scratch, tv_k_index(builder, 0), work->lanes));
  return work->signals;
}

static void emit_transform(const task *work) {
  tv_short_fft_kind kind = work->op->kind;
  if (kind.is_real && kind.direction == TV_BACKWARD)
    emit_for_points(&work->signals, 0, kind.length / 2 + 1, tv_emit_real_split_step);
  emit_complex_transform(work);
  if (kind.is_real && kind.direction == TV_FORWARD)
    emit_for_points(&work->signals, 0, kind.length / 2 + 1, tv_emit_real_split_step);
}

// Stores a vector's epilogue, `offset` elements after a result's real part.
static void store_results(const task *work, const tv_index *number, int offset, tv_inst *vector) {
  tv_indexer *indexer = &work->emitter->indexer;
  const tv_index *index = tv_index_add(indexer, tv_index_lane(indexer, vector->type.lanes), number, 2);
  const tv_fusion *fusion = work->emitter->fusion;
  index = tv_index_offset(indexer, index, offset);
  tv_emit_bind(work->emitter, tv_result(fusion->roots.items[0], 0), index, vector);
  tv_emit_outputs(work->emitter, &fusion->final_outputs, index);
}

static void write_across_signals(const task *work) {
  const tv_index *point = tv_emit_count(work->emitter, work->op->result_count);
  tv_inst *parts[2];
  tv_load_result(&work->signals, point, parts);
  const tv_index *first =
      flat_index(work, work->op->result_count, tv_index_constant(&work->emitter->indexer, 0), point);
  tv_k_interleave(&work->emitter->builder, parts, 2);
  for (int half = 0; half < 2; half++)
    store_results(work, first, half * work->lanes, parts[half]);
  tv_emit_end(work->emitter);
}

static void write_along_points(const task *work) {
  tv_indexer *indexer = &work->emitter->indexer;
  int64_t count = work->op->result_count;
  int tile_points = work->lanes / 2;
  const tv_index *first = block_start(
      indexer, tv_emit_count(work->emitter, tv_ceil_divide(count, tile_points)), tile_points, count);
  tv_inst *rows[TV_MAX_LANES], *columns[TV_MAX_LANES];
  for (int row = 0; row < work->lanes; row += 2)
    tv_load_result(&work->signals, tv_index_offset(indexer, first, row / 2), &rows[row]);
  tv_k_transpose(&work->emitter->builder, rows, work->lanes, columns);
  for (int row = 0; row < work->lanes; row++)
    store_results(work, flat_index(work, count, tv_index_constant(indexer, row), first), 0, columns[row]);
  tv_emit_end(work->emitter);
}

// Lanes run along `after`, or else along `before`. In that case a tile must fit within a row of results.
static int choose_lanes(const tv_target *target, const tv_short_fft *op) {
  int64_t most = op->after > 1 ? op->after : tv_min(op->before, 2 * op->result_count);
  int lanes = target->hardware.vector_bytes / tv_elements[op->twiddles->type->element].bytes;
  while (lanes > most)
    lanes /= 2;
  return lanes;
}

static void assign_signals(task *work) {
  tv_indexer *indexer = &work->emitter->indexer;
  const tv_short_fft *op = work->op;
  int64_t blocks = tv_ceil_divide(op->after > 1 ? op->after : op->before, work->lanes);
  const tv_index *number = tv_emit_tasks(work->emitter, op->after > 1 ? op->before * blocks : blocks);
  work->before = op->after > 1 ? tv_index_quotient(indexer, number, blocks)
                               : block_start(indexer, number, work->lanes, op->before);
  work->after = op->after > 1 ? block_start(indexer, tv_index_remainder(indexer, number, blocks), work->lanes,
                                            op->after)
                              : tv_index_constant(indexer, 0);
}

void tv_lower_fft(tv_emitter *emitter) {
  tv_short_fft op = tv_describe_short_fft(emitter->fusion->roots.items[0]);
  int lanes = choose_lanes(emitter->target, &op);
  int64_t vectors = tv_fft_scratch_vectors(&op, lanes);
  task work = {
      .signals = {.emitter = emitter,
                  .op = op,
                  .lanes = lanes,
                  .scratch = tv_k_scratch(&emitter->builder, op.twiddles->type->element, vectors * lanes),
                  .origin = tv_index_constant(&emitter->indexer, 0),
                  .point_step = 2LL * lanes,
                  .part_step = lanes},
      .emitter = emitter,
      .op = &op,
      .lanes = lanes};
  assign_signals(&work);
  emitter->builder.kernel->work = tv_fft_work(&op, lanes);

  if (op.given_count < lanes || !tv_reads_along_points(emitter, &op, lanes))
    read_across_signals(&work);
  else if (has_light_operands(&work))
    read_tiles(&work);
  else
    read_along_points(&work);
  if (op.kind.is_odd)
    work.signals = emit_odd_transform(&work);
  else
    emit_transform(&work);
  if (op.after == 1 && lanes > 1)
    write_along_points(&work);
  else
    write_across_signals(&work);
}
