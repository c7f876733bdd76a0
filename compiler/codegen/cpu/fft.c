// Short FFTs on a CPU, vectorized across signals: each lane holds one signal, so a butterfly needs no
// shuffles.
//
//   parallel for each block of `lanes` signals:
//     for point: scratch[point] = input[signals, point]
//     for each radix: for run: for butterfly: update `radix` points of scratch in place
//     for point: output[signals, point] = scratch[digit_reversed(point)]
//
// A real transform adds a split step after or before the passes. Where memory is contiguous along the points,
// tiles are transposed on the way in or out. A last, partial block of signals or points is shifted inwards
// and recomputes the overlap, so there is no remainder code.
#include "compiler/codegen/common/fft_butterflies.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/lowerings.h"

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

// `count` passes of one radix share their code. The first splits runs of `span` points.
static void emit_passes(const task *work, int radix, int count, int64_t span) {
  tv_emitter *emitter = work->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  int64_t length = work->op->kind.length;
  const tv_index *zero = tv_index_constant(indexer, 0);
  const tv_index *stride = tv_index_constant(indexer, span / radix);
  const tv_index *runs = tv_index_constant(indexer, length / span);
  if (count > 1) {
    tv_inst *stride_variable = tv_k_variable(builder, tv_index_emit(indexer, stride));
    tv_inst *runs_variable = tv_k_variable(builder, tv_index_emit(indexer, runs));
    tv_emit_count(work->emitter, count);
    stride = tv_index_value(indexer, tv_k_get(builder, stride_variable), 1, span / radix);
    runs = tv_index_value(indexer, tv_k_get(builder, runs_variable), 1, length / radix);
    tv_k_set(builder, stride_variable, tv_index_emit(indexer, tv_index_quotient(indexer, stride, radix)));
    tv_k_set(builder, runs_variable, tv_index_emit(indexer, tv_index_scale(indexer, runs, radix)));
  }
  tv_inst *run = tv_index_emit(indexer, tv_emit_for(emitter, zero, runs));
  tv_inst *run_start = tv_k_binary(builder, TV_K_MUL, run, tv_index_emit(indexer, stride));
  const tv_index *butterfly = tv_emit_for(emitter, zero, stride);
  const tv_index *first =
      tv_index_add(indexer, butterfly, tv_index_value(indexer, run_start, 0, length / radix - 1), radix);
  tv_twiddle_steps steps = tv_twiddle_steps_for(emitter->target, radix, span);
  const tv_index *twiddle = tv_index_add(indexer, tv_index_constant(indexer, length), stride, -radix);
  twiddle = tv_index_add(indexer, twiddle, butterfly, steps.butterfly);
  tv_emit_butterfly(&work->signals, radix, first, stride, span > radix ? twiddle : NULL, steps.digit);
  tv_emit_ends(emitter, 2 + (count > 1));
}

// The last pass has its own code, since it has no twiddles.
static void emit_all_passes(const task *work) {
  tv_integers radices = work->op->radices;
  int64_t span = work->op->kind.length;
  for (int pass = 0; pass < radices.count;) {
    int radix = (int)radices.items[pass], count = 1;
    while (pass + count + 1 < radices.count && radices.items[pass + count] == radix)
      count++;
    emit_passes(work, radix, count, span);
    for (; count; count--, pass++)
      span /= radix;
  }
}

static void emit_real_split(const task *work) {
  tv_emit_real_split_step(&work->signals, tv_emit_count(work->emitter, work->op->kind.length / 2 + 1));
  tv_emit_end(work->emitter);
}

// Stores a vector `offset` elements after a result's real part.
static void store_results(const task *work, const tv_index *number, int offset, tv_inst *vector) {
  tv_indexer *indexer = &work->emitter->indexer;
  const tv_index *index = tv_index_add(indexer, tv_index_lane(indexer, vector->type.lanes), number, 2);
  tv_emit_store(work->emitter, work->emitter->fusion->final_outputs.items[0],
                tv_index_offset(indexer, index, offset), vector);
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
  int64_t vectors = tv_round_up(2 * (op.kind.length + 1), 2LL * lanes);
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

  if (op.given_count >= lanes && tv_reads_along_points(emitter, &op, lanes))
    read_along_points(&work);
  else
    read_across_signals(&work);
  if (op.kind.is_real && op.kind.direction == TV_BACKWARD)
    emit_real_split(&work);
  emit_all_passes(&work);
  if (op.kind.is_real && op.kind.direction == TV_FORWARD)
    emit_real_split(&work);
  if (op.after == 1 && lanes > 1)
    write_along_points(&work);
  else
    write_across_signals(&work);
}
