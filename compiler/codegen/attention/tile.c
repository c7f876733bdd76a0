// One tile of the CPU's attention: its dots, the weights from those, and the products with the weights.
//
// An online op keeps each row's maximum so far. Where a tile raises it, the row's sums so far are rescaled.
// Each tile's sums start from zero, and so are the blocks of a cascade.
#include "compiler/codegen/attention/task.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/prefetch.h"
#include "compiler/codegen/math/math_functions.h"
#include "compiler/cost/attention.h"

#include <math.h>

typedef struct {
  const tv_attention_task *task;
  const tv_index *block_row;     // of its first, within the block
  const tv_index *rows, *strips; // how many rows it has, and micro-kernels for them
  tv_span panels;
} tile;

// One row of a tile, while a loop runs along it.
typedef struct {
  const tv_index *row;
  tv_inst *maximum;                      // a variable while the scores are computed, and then its value
  tv_inst *sums[TV_MOST_ATTENTION_SUMS]; // variables, for the row sums
} tile_row;

// `key` counts from the first of all keys. `count` lanes have keys.
typedef void row_body(const tile *at, const tile_row *row, const tv_index *key, int count);

static const tv_index *tile_place(const tv_attention_task *task, const tv_index *row, const tv_index *key) {
  return join(task, row, task->tile_pitch, join(task, task->first_panel, -task->score_shape.nr, key));
}

static void prefetch_line(const tv_attention_task *task, const tv_value *operand, const tv_index *key) {
  tv_inst *values[TV_MAX_PREFETCHED_KEY_VECTORS];
  int count = (int)tv_min(operand->type->dims[2] / task->lanes, TV_COUNT_OF(values));
  for (int i = 0; i < count; i++)
    values[i] = read_lines(task, operand, key,
                           lanes_from(task, constant(task, (int64_t)i * task->lanes), task->lanes));
  tv_prefetch_loads(task->emitter, values, count, 0, NULL);
}

// A KV cache comes from memory, in pieces too short for the hardware to prefetch. Each row prefetches a share
// of some later keys, and of these keys' values.
static void prefetch_keys(const tv_attention_task *task, int dot, const tv_index *key, const tv_index *row) {
  int64_t share = tv_ceil_divide(task->lanes, task->tile_rows);
  key = tv_index_opaque(task->indexer,
                        join(task, row, share, join(task, tv_emit_count(task->emitter, share), 1, key)));
  prefetch_line(task, task->dots[dot][1].operand, plus(task, key, TV_PREFETCHED_KEYS_AHEAD));
  for (int i = 0; !dot && i < task->op.sum_count; i++)
    if (task->op.sums[i].kind == TV_ROW_PRODUCT && !task->sums[i].matrix.buffer)
      prefetch_line(task, task->sums[i].matrix.operand, key);
  tv_emit_end(task->emitter);
}

static void decode_keys(const tv_attention_task *task, int dot, const tv_index *first) {
  const tv_value *keys = task->dots[dot][1].operand;
  int64_t features = keys->type->dims[2];
  const tv_index *line = tv_emit_count(task->emitter, task->lanes);
  const tv_index *feature = scaled(task, tv_emit_count(task->emitter, features / task->lanes), task->lanes);
  store(task, task->decoded_keys[dot], join(task, line, features, feature),
        read_lines(task, keys, join(task, line, 1, first), lanes_from(task, feature, task->lanes)));
  tv_emit_ends(task->emitter, 2);
}

// For a few rows: vectors run along the features, so the keys are read where they lie.
static void emit_dots_in_place(const tile *at, int dot) {
  const tv_attention_task *task = at->task;
  const tv_packed_lines *queries = &task->dots[dot][0];
  int lanes = task->lanes, vectors = task->score_shape.vectors;
  const tv_index *key = scaled(task,
                               open_span(task, (tv_span){scaled(task, at->panels.begin, vectors),
                                                         scaled(task, at->panels.end, vectors)}),
                               lanes);
  if (task->decoded_keys[dot])
    decode_keys(task, dot, key);
  const tv_index *row = tv_emit_count(task->emitter, task->tile_rows);
  prefetch_keys(task, dot, key, row);
  tv_inst *sums[TV_MAX_LANES] = {0};
  for (int i = 0; i < lanes; i++)
    sums[i] = tv_k_variable(task->builder, splat(task, 0, lanes));
  const tv_index *feature = scaled(task, tv_emit_count(task->emitter, queries->width / lanes), lanes);
  tv_inst *query = load(task, queries->buffer, join(task, row, queries->width, feature), lanes);
  for (int i = 0; i < lanes; i++) {
    tv_inst *own = task->decoded_keys[dot]
                       ? load(task, task->decoded_keys[dot], plus(task, feature, i * queries->width), lanes)
                       : read_lines(task, task->dots[dot][1].operand, plus(task, key, i),
                                    lanes_from(task, feature, lanes));
    tv_k_set(task->builder, sums[i], tv_k_mad(task->builder, query, own, tv_k_get(task->builder, sums[i])));
  }
  tv_emit_end(task->emitter);
  for (int i = 0; i < lanes; i++)
    sums[i] = tv_k_get(task->builder, sums[i]);
  store(task, task->tiles[dot], tile_place(task, row, key), tv_k_add_lanes(task->builder, sums, lanes));
  tv_emit_ends(task->emitter, 2);
}

static void emit_dots(const tile *at, int dot) {
  const tv_attention_task *task = at->task;
  const tv_packed_lines *queries = &task->dots[dot][0], *keys = &task->dots[dot][1];
  int64_t depth = queries->operand->type->dims[2];
  int64_t block = tv_ceil_divide(depth, tv_ceil_divide(depth, tv_matmul_blocks.terms));
  const tv_index *first = scaled(task, tv_emit_count(task->emitter, tv_ceil_divide(depth, block)), block);
  const tv_index *panel = open_span(task, at->panels);
  const tv_index *row = scaled(task, open_until(task, at->strips), task->score_shape.mr);
  tv_micro_kernel kernel = tv_micro_kernel_start(task->builder, task->score_shape, task->op.element);
  const tv_index *feature = open_span(task, (tv_span){first, clamped(task, plus(task, first, block), depth)});
  tv_micro_kernel_step(task->emitter, &kernel, queries->buffer,
                       join(task, join(task, at->block_row, 1, row), queries->width, feature), queries->width,
                       keys->buffer,
                       join(task, join(task, task->first_panel, -1, panel), keys->panel_size,
                            scaled(task, feature, keys->width)));
  tv_emit_end(task->emitter);
  const tv_index *corner = tile_place(task, row, scaled(task, panel, keys->width));
  if (depth > block) {
    tv_emit_if(task->emitter, tv_k_not(task->builder, tv_index_emit_less(task->indexer, first, 1)));
    tv_micro_kernel_add_stored(task->emitter, &kernel, task->tiles[dot], corner, task->tile_pitch);
    tv_emit_end(task->emitter);
  }
  tv_micro_kernel_store(task->emitter, &kernel, task->tiles[dot], corner, task->tile_pitch);
  tv_emit_ends(task->emitter, 3);
}

// The panel in which the keys end has code of its own.
static void emit_along_row(const tile *at, const tile_row *row, row_body *body) {
  const tv_attention_task *task = at->task;
  int width = task->score_shape.nr, lanes = task->score_lanes, left = (int)(task->op.keys % width);
  int64_t whole = task->op.keys / width;
  if (whole) {
    const tv_index *panel = open_span(
        task, (tv_span){clamped(task, at->panels.begin, whole), clamped(task, at->panels.end, whole)});
    for (int first = 0; first < width; first += lanes)
      body(at, row, plus(task, scaled(task, panel, width), first), lanes);
    tv_emit_end(task->emitter);
  }
  if (left) {
    tv_emit_if(task->emitter,
               tv_k_not(task->builder, tv_index_emit_less(task->indexer, at->panels.end, whole + 1)));
    for (int first = 0; first < left; first += lanes)
      body(at, row, constant(task, whole * width + first), (int)tv_min(left - first, lanes));
    tv_emit_end(task->emitter);
  }
}

static tv_inst *first_lanes(const tv_attention_task *task, tv_inst *vector, int count, double filler) {
  uint8_t picks[TV_MAX_LANES];
  for (int lane = 0; lane < task->score_lanes; lane++)
    picks[lane] = (uint8_t)(lane < count ? lane : task->score_lanes + lane);
  return tv_k_shuffle(task->builder, vector, splat(task, filler, task->score_lanes), picks,
                      task->score_lanes);
}

static void enter_region(const tile *at, const tile_row *row, const tv_index *key, tv_inst *exponential) {
  const tv_attention_task *task = at->task;
  const tv_attention *op = &task->op;
  tv_inst *dots[TV_MOST_ATTENTION_DOTS] = {0};
  for (int dot = 0; dot < op->dot_count; dot++)
    dots[dot] = load(task, task->tiles[dot], tile_place(task, row->row, key), task->score_lanes);
  const tv_index *own =
      clamped(task, join(task, task->first_row, 1, join(task, at->block_row, 1, row->row)), op->rows - 1);
  const tv_index *index = join(task, join(task, task->batch, op->rows, own), op->keys,
                               clamped(task, lanes_from(task, key, task->score_lanes), op->keys - 1));
  tv_enter_attention_region(task->emitter, op, index, dots, exponential);
}

static void emit_scores(const tile *at, const tile_row *row, const tv_index *key, int count) {
  const tv_attention_task *task = at->task;
  enter_region(at, row, key, NULL);
  tv_inst *score = tv_emit_region_result(task->emitter, task->op.region->results.items[0], task->score_lanes);
  store(task, task->tiles[task->score_tile], tile_place(task, row->row, key), score);
  tv_k_set(task->builder, row->maximum,
           tv_k_binary(task->builder, TV_K_MAX, first_lanes(task, score, count, -INFINITY),
                       tv_k_get(task->builder, row->maximum)));
}

static void emit_weights(const tile *at, const tile_row *row, const tv_index *key, int count) {
  const tv_attention_task *task = at->task;
  tv_kernel_builder *builder = task->builder;
  const tv_index *place = tile_place(task, row->row, key);
  tv_inst *score = NULL, *exponential = NULL;
  if (task->op.is_online) {
    score = load(task, task->tiles[task->score_tile], place, task->score_lanes);
    exponential = tv_emit_exp(
        builder, tv_k_binary(builder, TV_K_SUB, score, tv_emit_finite_maximum(builder, row->maximum)));
  }
  enter_region(at, row, key, exponential);
  int stored_tiles = 0;
  for (int i = 0; i < task->op.sum_count; i++) {
    tv_inst *weight = first_lanes(
        task, tv_emit_region_result(task->emitter, task->op.sums[i].weight, task->score_lanes), count, 0);
    if (task->op.sums[i].is_at_maximum)
      weight = tv_emit_if_equal(builder, score, row->maximum, weight);
    if (row->sums[i])
      tv_k_set(builder, row->sums[i],
               tv_k_binary(builder, TV_K_ADD, tv_k_get(builder, row->sums[i]), weight));
    else if (task->sums[i].tile == stored_tiles)
      store(task, task->tiles[stored_tiles++], place, weight);
  }
}

// Rows that only fill the last micro-kernel repeat the last row.
static const tv_index *open_rows(const tile *at) {
  return open_until(at->task, scaled(at->task, at->strips, at->task->score_shape.mr));
}

static void update_maxima(const tile *at) {
  const tv_attention_task *task = at->task;
  tv_kernel_builder *builder = task->builder;
  tile_row row = {.row = open_rows(at)};
  const tv_index *place = join(task, at->block_row, 1, row.row);
  tv_inst *before = load(task, task->maxima, place, 1);
  row.maximum = tv_k_variable(builder, tv_k_splat(builder, before, task->score_lanes));
  emit_along_row(at, &row, emit_scores);
  tv_inst *after = tv_k_fold_lanes(builder, TV_K_MAX, tv_k_get(builder, row.maximum));
  store(task, task->maxima, place, after);
  for (int i = 0; i < task->op.sum_count; i++) {
    const tv_sum_state *sum = &task->sums[i];
    const tv_index *total = scaled(task, place, sum->pitch);
    if (task->op.sums[i].is_at_maximum)
      store(task, sum->totals, total,
            tv_emit_if_equal(builder, before, after, load(task, sum->totals, total, task->score_lanes)));
  }
  store(task, task->rescales, row.row,
        tv_k_binary(builder, TV_K_SUB, tv_emit_finite_maximum(builder, before),
                    tv_emit_finite_maximum(builder, after)));
  tv_emit_end(task->emitter);
  place =
      scaled(task, tv_emit_count(task->emitter, tv_ceil_divide(task->tile_rows, task->lanes)), task->lanes);
  store(task, task->rescales, place, tv_emit_exp(builder, load(task, task->rescales, place, task->lanes)));
  tv_emit_end(task->emitter);
}

static void add_to_totals(const tv_attention_task *task, const tv_sum_state *sum, const tv_index *place,
                          const tv_index *row, tv_inst *added) {
  tv_inst *before = load(task, sum->totals, place, added->type.lanes);
  store(task, sum->totals, place,
        task->op.is_online ? tv_k_mad(task->builder, before, load(task, task->rescales, row, 1), added)
                           : tv_k_binary(task->builder, TV_K_ADD, before, added));
}

static void compute_weights(const tile *at) {
  const tv_attention_task *task = at->task;
  tile_row row = {.row = open_rows(at)};
  const tv_index *block_row = join(task, at->block_row, 1, row.row);
  if (task->op.is_online)
    row.maximum = load(task, task->maxima, block_row, 1);
  for (int i = 0; i < task->op.sum_count; i++)
    if (task->op.sums[i].kind == TV_ROW_SUM)
      row.sums[i] = tv_k_variable(task->builder, splat(task, 0, task->score_lanes));
  emit_along_row(at, &row, emit_weights);
  for (int i = 0; i < task->op.sum_count; i++) {
    const tv_sum_state *sum = &task->sums[i];
    if (row.sums[i])
      add_to_totals(task, sum, scaled(task, block_row, sum->pitch), row.row,
                    tv_k_get(task->builder, row.sums[i]));
    // The last micro-kernel of a column product adds these zeros to keys that the tile skips.
    for (int past = 0; task->op.sums[i].kind == TV_COLUMN_PRODUCT && past < sum->shape.mr - 1;
         past += task->lanes)
      store(task, task->tiles[sum->tile],
            join(task, row.row, task->tile_pitch, plus(task, keys_of(task, at->panels).end, past)),
            splat(task, 0, task->lanes));
  }
  tv_emit_end(task->emitter);
}

static void add_micro_kernel(const tv_attention_task *task, const tv_sum_state *sum,
                             const tv_micro_kernel *kernel, const tv_index *line, const tv_index *panel,
                             const tv_index *tile_line) {
  const tv_index *corner = join(task, line, sum->pitch, scaled(task, panel, sum->shape.nr));
  for (int row = 0; row < sum->shape.mr; row++)
    for (int vector = 0; vector < sum->shape.vectors; vector++)
      add_to_totals(task, sum, plus(task, corner, row * sum->pitch + (int64_t)vector * task->lanes),
                    plus(task, tile_line, row), tv_k_get(task->builder, kernel->accumulators[row][vector]));
}

static void emit_row_product(const tile *at, const tv_sum_state *sum) {
  const tv_attention_task *task = at->task;
  const tv_packed_lines *matrix = &sum->matrix;
  const tv_index *panel = tv_emit_count(task->emitter, sum->pitch / sum->shape.nr);
  const tv_index *row = scaled(task, open_until(task, at->strips), sum->shape.mr);
  tv_micro_kernel kernel = tv_micro_kernel_start(task->builder, sum->shape, task->op.element);
  const tv_index *key = open_span(task, keys_of(task, at->panels)),
                 *weights = join(task, row, task->tile_pitch, key);
  if (matrix->buffer)
    tv_micro_kernel_step(task->emitter, &kernel, task->tiles[sum->tile], weights, task->tile_pitch,
                         matrix->buffer,
                         join(task, panel, matrix->panel_size, scaled(task, key, matrix->width)));
  for (int i = 0; !matrix->buffer && i < sum->shape.mr; i++) {
    tv_inst *weight = load(task, task->tiles[sum->tile], plus(task, weights, i * task->tile_pitch), 1);
    for (int vector = 0; vector < sum->shape.vectors; vector++) {
      const tv_index *feature = plus(task, scaled(task, panel, sum->shape.nr), (int64_t)vector * task->lanes);
      tv_micro_kernel_add(task->builder, &kernel, i, vector, weight,
                          read_lines(task, matrix->operand,
                                     join(task, task->first_panel, task->score_shape.nr, key),
                                     lanes_from(task, feature, task->lanes)));
    }
  }
  tv_emit_end(task->emitter);
  add_micro_kernel(task, sum, &kernel, join(task, at->block_row, 1, row), panel, row);
  tv_emit_ends(task->emitter, 2);
}

static void emit_column_product(const tile *at, const tv_sum_state *sum) {
  const tv_attention_task *task = at->task;
  const tv_packed_lines *matrix = &sum->matrix;
  tv_span keys = keys_of(task, at->panels);
  const tv_index *count = clamped(task, join(task, keys.begin, -1, keys.end), task->tile_pitch);
  const tv_index *key =
      join(task, open_until(task, count_of_units(task, count, sum->shape.mr)), sum->shape.mr, keys.begin);
  const tv_index *panel = tv_emit_count(task->emitter, sum->pitch / sum->shape.nr);
  tv_micro_kernel kernel = tv_micro_kernel_start(task->builder, sum->shape, task->op.element);
  const tv_index *row = open_until(task, at->rows);
  tv_micro_kernel_step(
      task->emitter, &kernel, task->tiles[sum->tile], join(task, row, task->tile_pitch, key), 1,
      matrix->buffer,
      join(task, panel, matrix->panel_size, scaled(task, join(task, at->block_row, 1, row), matrix->width)));
  tv_emit_end(task->emitter);
  add_micro_kernel(task, sum, &kernel, key, panel, key);
  tv_emit_ends(task->emitter, 2);
}

void tv_emit_attention_tile(const tv_attention_task *task, const tv_index *row_tile, tv_span panels) {
  const tv_attention *op = &task->op;
  tile at = {.task = task, .block_row = scaled(task, row_tile, task->tile_rows), .panels = panels};
  at.rows = rows_from(task, join(task, task->first_row, 1, at.block_row), task->tile_rows);
  at.strips = count_of_units(task, at.rows, task->score_shape.mr);
  for (int dot = 0; dot < op->dot_count; dot++)
    (task->dots[dot][1].buffer ? emit_dots : emit_dots_in_place)(&at, dot);
  if (op->is_online)
    update_maxima(&at);
  compute_weights(&at);
  for (int i = 0; i < op->sum_count; i++)
    if (op->sums[i].kind != TV_ROW_SUM)
      (op->sums[i].kind == TV_ROW_PRODUCT ? emit_row_product : emit_column_product)(&at, &task->sums[i]);
}
