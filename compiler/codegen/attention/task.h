// The state and index helpers that the files of the CPU's attention share while its task is emitted. task.c
// shows the loop nest.
#ifndef TRIVET_COMPILER_CODEGEN_ATTENTION_TASK_H
#define TRIVET_COMPILER_CODEGEN_ATTENTION_TASK_H

#include "compiler/codegen/attention/region.h"
#include "compiler/codegen/matmul/micro_kernel.h"

typedef struct {
  const tv_index *begin, *end;
} tv_span;

// An operand's lines for a block of rows or a tile of keys, in scratch. Vectors run along the features or,
// if it `is_transposed`, along the lines. That axis is cut into panels, each laid out as [other axis][width].
typedef struct {
  const tv_value *operand;
  tv_kernel_buffer *buffer; // NULL if it is read in place
  bool is_transposed;
  int64_t width, panel_size;
} tv_packed_lines;

typedef struct {
  tv_micro_kernel_shape shape; // of a product
  tv_packed_lines matrix;
  int tile;                 // that holds its weights
  tv_kernel_buffer *totals; // a line for each row of the block or key of the tile; of lanes, for a row sum
  int64_t pitch;
} tv_sum_state;

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  tv_attention op;

  int lanes;                         // of a register
  int score_lanes;                   // of the elementwise work
  tv_micro_kernel_shape score_shape; // its `nr` keys are a panel, the unit in which keys are skipped
  int64_t tile_rows, tile_panels, block_tiles;

  tv_packed_lines dots[TV_MOST_ATTENTION_DOTS][2];
  tv_kernel_buffer *decoded_keys[TV_MOST_ATTENTION_DOTS]; // [lanes][features], if rows share them
  tv_sum_state sums[TV_MOST_ATTENTION_SUMS];
  // Tiles of [tile_rows][tile_pitch]. They hold the dots, and then the weights.
  tv_kernel_buffer *tiles[TV_MOST_ATTENTION_SUMS];
  int64_t tile_pitch;
  int score_tile;
  tv_kernel_buffer *maxima;   // for each row of the block
  tv_kernel_buffer *rescales; // for each row of the tile: what its sums so far shrink by

  // Where the task is.
  const tv_index *batch, *part, *first_row, *first_panel; // of the block, and of the tile of keys
} tv_attention_task;

// Chooses the micro-kernels and tiles, and declares the scratch.
void tv_choose_attention_tiles(tv_attention_task *task);
// Fills a span of the buffer's lines, in units of `unit`. Its line 0 is the operand's line `first`, and the
// operand's last line repeats.
void tv_pack_lines(const tv_attention_task *task, const tv_packed_lines *lines, const tv_index *first,
                   tv_span units, int64_t unit);
// All the work on one tile: the block's `row_tile`, and these panels of the tile of keys.
void tv_emit_attention_tile(const tv_attention_task *task, const tv_index *row_tile, tv_span panels);

static inline const tv_index *constant(const tv_attention_task *task, int64_t value) {
  return tv_index_constant(task->indexer, value);
}

// major * stride + minor.
static inline const tv_index *join(const tv_attention_task *task, const tv_index *major, int64_t stride,
                                   const tv_index *minor) {
  return tv_index_add(task->indexer, minor, major, stride);
}

static inline const tv_index *plus(const tv_attention_task *task, const tv_index *index, int64_t offset) {
  return tv_index_offset(task->indexer, index, offset);
}

static inline const tv_index *scaled(const tv_attention_task *task, const tv_index *index, int64_t factor) {
  return tv_index_scale(task->indexer, index, factor);
}

static inline const tv_index *clamped(const tv_attention_task *task, const tv_index *index, int64_t last) {
  return tv_index_clamp(task->indexer, index, last);
}

static inline const tv_index *lanes_from(const tv_attention_task *task, const tv_index *first, int lanes) {
  return tv_index_add(task->indexer, first, tv_index_lane(task->indexer, lanes), 1);
}

static inline tv_inst *address(const tv_attention_task *task, const tv_index *index) {
  return tv_index_emit(task->indexer, index);
}

static inline tv_inst *load(const tv_attention_task *task, tv_kernel_buffer *buffer, const tv_index *index,
                            int lanes) {
  return tv_k_load(task->builder, buffer, address(task, index), lanes);
}

static inline void store(const tv_attention_task *task, tv_kernel_buffer *buffer, const tv_index *index,
                         tv_inst *value) {
  tv_k_store(task->builder, buffer, address(task, index), value);
}

static inline tv_inst *splat(const tv_attention_task *task, double value, int lanes) {
  return tv_k_splat(task->builder, tv_k_real(task->builder, task->op.element, value), lanes);
}

static inline const tv_index *open_span(const tv_attention_task *task, tv_span span) {
  return tv_emit_for(task->emitter, span.begin, span.end);
}

static inline const tv_index *open_until(const tv_attention_task *task, const tv_index *end) {
  return tv_emit_for(task->emitter, constant(task, 0), end);
}

// An operand [batch, lines, features] in this task's batch. Either index may have lanes.
static inline tv_inst *read_lines(const tv_attention_task *task, const tv_value *operand,
                                  const tv_index *line, const tv_index *feature) {
  const int64_t *dims = operand->type->dims;
  const tv_index *index = join(task, join(task, task->batch, dims[1], clamped(task, line, dims[1] - 1)),
                               dims[2], clamped(task, feature, dims[2] - 1));
  return tv_k_splat(task->builder, tv_emit(task->emitter, operand, index),
                    (int)tv_max(line->lanes, feature->lanes));
}

// How many rows there are from `first` on, up to `most`.
static inline const tv_index *rows_from(const tv_attention_task *task, const tv_index *first, int64_t most) {
  return clamped(task, join(task, first, -1, constant(task, task->op.rows)), most);
}

static inline const tv_index *count_of_units(const tv_attention_task *task, const tv_index *count,
                                             int64_t unit) {
  return tv_index_quotient(task->indexer, plus(task, count, unit - 1), unit);
}

// The keys of these panels, counted from the tile's first.
static inline tv_span keys_of(const tv_attention_task *task, tv_span panels) {
  int64_t width = task->score_shape.nr;
  const tv_index *end = clamped(task, scaled(task, panels.end, width), task->op.keys);
  return (tv_span){scaled(task, join(task, task->first_panel, -1, panels.begin), width),
                   join(task, task->first_panel, -width, end)};
}

#endif
