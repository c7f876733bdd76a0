// Attention on a CPU, after FlashAttention. Vectors run along the keys.
//
//   parallel for each batch, and block of rows or part of the blocks:
//     pack the block's rows
//     for each tile of keys that one of those rows sees:
//       pack the keys and values
//       for each tile of rows in the block, and the panels of keys that it sees:
//         the dots; the weights; the products, added to the totals of the rows or keys      in tile.c
//       add the keys' totals to this part's results
//     store the rows' totals
#include "compiler/codegen/attention/task.h"

#include "compiler/codegen/attention/ranges.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/cost/attention.h"

#include <math.h>

static tv_inst *binary(const tv_attention_task *task, tv_kernel_op op, tv_inst *a, tv_inst *b) {
  return tv_k_binary(task->builder, op, a, b);
}

static tv_inst *number(const tv_attention_task *task, int64_t value) {
  return tv_k_index(task->builder, value);
}

static void update(const tv_attention_task *task, tv_kernel_op op, tv_inst *variable, tv_inst *value) {
  tv_k_set(task->builder, variable, binary(task, op, value, tv_k_get(task->builder, variable)));
}

static int64_t panel_count(const tv_attention_task *task) {
  return tv_ceil_divide(task->op.keys, task->score_shape.nr);
}

static tv_span span_of(const tv_attention_task *task, tv_key_range panels) {
  return (tv_span){tv_index_value(task->indexer, panels.begin, 0, panel_count(task)),
                   tv_index_value(task->indexer, panels.end, 0, panel_count(task))};
}

static const tv_index *open_row_tiles(const tv_attention_task *task) {
  return open_until(
      task, count_of_units(task, rows_from(task, task->first_row, task->block_tiles * task->tile_rows),
                           task->tile_rows));
}

static void fill(const tv_attention_task *task, tv_kernel_buffer *buffer, tv_span lines, int64_t pitch,
                 double value) {
  int lanes = (int)tv_min(task->lanes, pitch);
  const tv_index *vector = open_span(
      task, (tv_span){scaled(task, lines.begin, pitch / lanes), scaled(task, lines.end, pitch / lanes)});
  store(task, buffer, scaled(task, vector, lanes), splat(task, value, lanes));
  tv_emit_end(task->emitter);
}

typedef enum { STORE_ZEROS, STORE_TOTALS, ADD_TOTALS } transfer;

static void transfer_vector(const tv_attention_task *task, int number, transfer how, const tv_index *from,
                            const tv_index *to, int lanes) {
  const tv_value *result = task->op.sums[number].result;
  to = lanes_from(task, to, lanes);
  tv_inst *value =
      how == STORE_ZEROS ? splat(task, 0, lanes) : load(task, task->sums[number].totals, from, lanes);
  if (how == ADD_TOTALS)
    value = binary(task, TV_K_ADD, tv_emit_load_output(task->emitter, result, to), value);
  tv_emit_store(task->emitter, result, to, value);
}

static const tv_index *result_place(const tv_attention_task *task, const tv_value *result,
                                    const tv_index *line) {
  const int64_t *dims = result->type->dims;
  return join(task, join(task, dims[0] > 1 ? task->part : constant(task, 0), dims[1], task->batch), dims[2],
              line);
}

// From these lines of a product's totals, to those of its result that are `first` further on.
static void transfer_lines(const tv_attention_task *task, int number, transfer how, tv_span lines,
                           const tv_index *first) {
  const tv_attention_sum *sum = &task->op.sums[number];
  if (!tv_is_output(task->emitter->fusion, sum->result))
    return;
  const tv_index *line = open_span(task, lines), *from = scaled(task, line, task->sums[number].pitch);
  const tv_index *to = scaled(task, result_place(task, sum->result, join(task, first, 1, line)), sum->width);
  int64_t whole = sum->width / task->lanes, done = whole * task->lanes;
  if (whole) {
    const tv_index *vector = tv_emit_count(task->emitter, whole);
    transfer_vector(task, number, how, join(task, vector, task->lanes, from),
                    join(task, vector, task->lanes, to), task->lanes);
    tv_emit_end(task->emitter);
  }
  if (done < sum->width)
    transfer_vector(task, number, how, plus(task, from, done), plus(task, to, done),
                    (int)(sum->width - done));
  tv_emit_end(task->emitter);
}

static void emit_key_tile(const tv_attention_task *task, tv_kernel_buffer *ranges, tv_key_range panels) {
  const tv_attention *op = &task->op;
  int width = task->score_shape.nr;
  tv_span span = span_of(task, panels), keys = keys_of(task, span);
  const tv_index *first_key = scaled(task, task->first_panel, width);
  tv_span units = {clamped(task, join(task, task->first_panel, -1, span.begin), task->tile_panels),
                   clamped(task, join(task, task->first_panel, -1, span.end), task->tile_panels)};
  for (int dot = 0; dot < op->dot_count; dot++)
    tv_pack_lines(task, &task->dots[dot][1], first_key, units, width);
  for (int i = 0; i < op->sum_count; i++) {
    const tv_sum_state *sum = &task->sums[i];
    if (op->sums[i].kind == TV_ROW_PRODUCT)
      tv_pack_lines(task, &sum->matrix, first_key, units, width);
    if (op->sums[i].kind == TV_COLUMN_PRODUCT)
      fill(task, sum->totals, (tv_span){keys.begin, plus(task, keys.end, sum->shape.mr)}, sum->pitch, 0);
  }
  const tv_index *row_tile = open_row_tiles(task), *place = scaled(task, row_tile, 2);
  tv_key_range own = tv_intersect_ranges(
      task->builder, panels,
      (tv_key_range){load(task, ranges, place, 1), load(task, ranges, plus(task, place, 1), 1)});
  tv_emit_if(task->emitter, binary(task, TV_K_LT, own.begin, own.end));
  tv_emit_attention_tile(task, row_tile, span_of(task, own));
  tv_emit_ends(task->emitter, 2);
  for (int i = 0; i < op->sum_count; i++)
    if (op->sums[i].kind == TV_COLUMN_PRODUCT)
      transfer_lines(task, i, ADD_TOTALS, keys, first_key);
}

static void emit_sweep(tv_attention_task *task, tv_kernel_buffer *ranges, const tv_index *sweep) {
  tv_kernel_builder *builder = task->builder;
  tv_key_range edges = {tv_k_variable(builder, number(task, panel_count(task))),
                        tv_k_variable(builder, number(task, 0))};
  const tv_index *row_tile = open_row_tiles(task);
  const tv_index *block_row = scaled(task, row_tile, task->tile_rows),
                 *first = join(task, block_row, 1, task->first_row);
  tv_row_tile_place place = {
      task->batch,          task->part,   sweep,    first, rows_from(task, first, task->tile_rows),
      task->score_shape.nr, task->maxima, block_row};
  tv_key_range own = tv_emit_key_range(task->emitter, &task->op, &place);
  own = tv_select_range(builder, binary(task, TV_K_LT, own.begin, own.end), own,
                        (tv_key_range){number(task, panel_count(task)), number(task, 0)});
  store(task, ranges, scaled(task, row_tile, 2), own.begin);
  store(task, ranges, plus(task, scaled(task, row_tile, 2), 1), own.end);
  update(task, TV_K_MIN, edges.begin, own.begin);
  update(task, TV_K_MAX, edges.end, own.end);
  tv_emit_end(task->emitter);

  tv_key_range block = {tv_k_get(builder, edges.begin), tv_k_get(builder, edges.end)};
  tv_span span = span_of(task, block);
  tv_emit_if(task->emitter, binary(task, TV_K_LT, block.begin, block.end));
  const tv_index *tile =
      open_span(task, (tv_span){tv_index_quotient(task->indexer, span.begin, task->tile_panels),
                                count_of_units(task, span.end, task->tile_panels)});
  task->first_panel = scaled(task, tile, task->tile_panels);
  emit_key_tile(
      task, ranges,
      tv_intersect_ranges(task->builder, block,
                          (tv_key_range){address(task, task->first_panel),
                                         address(task, plus(task, task->first_panel, task->tile_panels))}));
  tv_emit_ends(task->emitter, 2);
}

static void store_row_results(const tv_attention_task *task, const tv_index *rows) {
  const tv_attention *op = &task->op;
  tv_emitter *emitter = task->emitter;
  const tv_index *row = open_until(task, rows), *line = join(task, task->first_row, 1, row);
  for (int i = 0; i < op->sum_count; i++) {
    const tv_sum_state *sum = &task->sums[i];
    if (op->sums[i].kind != TV_ROW_SUM)
      continue;
    tv_inst *total = tv_k_fold_lanes(
        task->builder, TV_K_ADD, load(task, sum->totals, scaled(task, row, sum->pitch), task->score_lanes));
    if (tv_is_output(emitter->fusion, op->sums[i].result))
      tv_emit_store(emitter, op->sums[i].result, result_place(task, op->sums[i].result, line), total);
    const tv_value *maximum = tv_result(op->node, 0);
    if (op->is_online && i == 0 && tv_is_output(emitter->fusion, maximum))
      tv_emit_store(emitter, maximum, result_place(task, maximum, line),
                    tv_emit_true_maximum(task->builder, load(task, task->maxima, row, 1), total));
  }
  tv_emit_end(emitter);
  for (int i = 0; i < op->sum_count; i++)
    if (op->sums[i].kind == TV_ROW_PRODUCT)
      transfer_lines(task, i, STORE_TOTALS, (tv_span){constant(task, 0), rows}, task->first_row);
}

static void emit_block(tv_attention_task *task) {
  const tv_attention *op = &task->op;
  int mr = task->score_shape.mr;
  const tv_index *rows = rows_from(task, task->first_row, task->block_tiles * task->tile_rows);
  tv_span strips = {constant(task, 0), count_of_units(task, rows, mr)},
          padded = {strips.begin, scaled(task, strips.end, mr)};
  for (int dot = 0; dot < op->dot_count; dot++)
    tv_pack_lines(task, &task->dots[dot][0], task->first_row, strips, mr);
  for (int i = 0; i < op->sum_count; i++) {
    if (op->sums[i].kind == TV_COLUMN_PRODUCT)
      tv_pack_lines(task, &task->sums[i].matrix, task->first_row, strips, mr);
    else
      fill(task, task->sums[i].totals, padded, task->sums[i].pitch, 0);
  }
  if (op->is_online) {
    fill(task, task->maxima, padded, 1, -INFINITY);
    fill(task, task->rescales,
         (tv_span){strips.begin, constant(task, tv_ceil_divide(task->tile_rows, task->lanes))}, task->lanes,
         0);
  }
  tv_kernel_buffer *ranges = tv_k_scratch(task->builder, TV_I64, 2 * task->block_tiles);
  emit_sweep(task, ranges, tv_emit_count(task->emitter, tv_sweep_count(op)));
  tv_emit_end(task->emitter);
  store_row_results(task, rows);
}

// A mask is taken to hide half of the scores. Each key is also packed or read once.
static double estimate_cycles(const tv_attention_task *task) {
  const tv_attention *op = &task->op;
  double per_vector =
      ((double)op->features / 2 + op->region->nodes.count + TV_ATTENTION_EXP_CYCLES) * (double)op->rows +
      2 * (double)op->features;
  return (double)op->batch * (double)op->keys / task->lanes * per_vector / (tv_may_skip_keys(op) ? 2 : 1);
}

void tv_lower_attention(tv_emitter *emitter) {
  tv_attention_task task = {.emitter = emitter,
                            .builder = &emitter->builder,
                            .indexer = &emitter->indexer,
                            .op = tv_describe_attention(emitter->fusion->roots.items[0])};
  const tv_attention *op = &task.op;
  tv_choose_attention_tiles(&task);
  int64_t block_rows = task.block_tiles * task.tile_rows, blocks = tv_ceil_divide(op->rows, block_rows);
  // With column products, a part takes every so many blocks, which evens out a causal mask's work.
  int64_t block_tasks = op->has_column_products ? 1 : blocks, count = op->batch * block_tasks * op->parts;
  double cycles = estimate_cycles(&task);
  bool shares_tasks = cycles / (double)count < TV_MIN_ATTENTION_TASK_CYCLES;
  task.builder->kernel->work = tv_work_of(cycles);
  const tv_index *number =
      shares_tasks ? tv_emit_task_loop(emitter, count, cycles) : tv_emit_tasks(emitter, count);
  task.part = tv_index_opaque(task.indexer, tv_index_digit(task.indexer, number, 1, op->parts));
  task.batch =
      tv_index_opaque(task.indexer, tv_index_quotient(task.indexer, number, op->parts * block_tasks));
  // A KV cache has the heads of a key side by side, so a thread's tasks take the same keys of each.
  if (op->rows <= TV_MAX_UNPACKED_ATTENTION_ROWS && blocks == 1) {
    task.part = tv_index_opaque(task.indexer, tv_index_quotient(task.indexer, number, op->batch));
    task.batch = tv_index_opaque(task.indexer, tv_index_remainder(task.indexer, number, op->batch));
  }
  // Later rows see more keys under a causal mask, so they go first.
  const tv_index *block = join(&task, tv_index_digit(task.indexer, number, op->parts, block_tasks), -1,
                               constant(&task, blocks - 1));
  if (op->has_column_products) {
    for (int i = 0; i < op->sum_count; i++)
      if (op->sums[i].kind == TV_COLUMN_PRODUCT)
        transfer_lines(&task, i, STORE_ZEROS, (tv_span){constant(&task, 0), constant(&task, op->keys)},
                       constant(&task, 0));
    const tv_index *left = clamped(&task, join(&task, task.part, -1, constant(&task, blocks)), blocks);
    block = clamped(
        &task, join(&task, open_until(&task, count_of_units(&task, left, op->parts)), op->parts, task.part),
        blocks - 1);
  }
  task.first_row = scaled(&task, tv_index_opaque(task.indexer, block), block_rows);
  emit_block(&task);
  tv_emit_ends(emitter, shares_tasks + op->has_column_products);
}
