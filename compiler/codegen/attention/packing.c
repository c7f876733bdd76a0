// Chooses the tiles of the CPU's attention, and copies operands to scratch in the order in which the
// micro-kernels read them. Operands are read through the emitter, so transposes and conversions are fused
// here.
#include "compiler/codegen/attention/task.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/lower_fusion.h"
#include "compiler/cost/attention.h"
#include "compiler/cost/loops.h"
#include "compiler/cost/matmul.h"
#include "compiler/decompose/contraction.h"

enum { MOST_UNROLLED_VECTORS = 16 };

static int64_t features_of(const tv_value *operand) {
  return operand->type->dims[2];
}

static bool runs_along_lines(const tv_value *operand) {
  return tv_memory_stride(operand, features_of(operand)) == 1 && tv_memory_stride(operand, 1) != 1;
}

static int tallest_micro_kernel(const tv_attention_task *task) {
  return (int)tv_min((task->emitter->target->hardware.vector_registers - 1) / 2 - 1, TV_MAX_MR);
}

// With few rows, the micro-kernel is wider, for enough accumulators. Unless it `may_pad`, it divides the
// width.
static tv_micro_kernel_shape product_shape(const tv_attention_task *task, int rows, int64_t width,
                                           bool may_pad) {
  int64_t total = tv_ceil_divide(width, task->lanes), least_cost = INT64_MAX;
  int widest =
          (int)tv_min((task->emitter->target->hardware.vector_registers - 1) / (rows + 1), TV_MAX_NR_VECTORS),
      best = 1;
  for (int vectors = 1; vectors <= widest; vectors++) {
    int64_t cost =
        tv_ceil_divide(total, vectors) * (tv_max((int64_t)rows * vectors, TV_MICRO_KERNEL_ACCUMULATORS) + 1);
    if (cost < least_cost && (may_pad || total % vectors == 0)) {
      least_cost = cost;
      best = vectors;
    }
  }
  return (tv_micro_kernel_shape){rows, best * task->lanes, task->lanes, best};
}

static bool is_read_in_place(const tv_attention_task *task, const tv_value *operand) {
  return task->op.rows <= TV_MAX_UNPACKED_ATTENTION_ROWS && features_of(operand) % task->lanes == 0 &&
         !runs_along_lines(operand);
}

// The instructions for each element that is computed on the way, leaving out what is broadcast.
static int decoding_cost(const tv_emitter *emitter, const tv_value *value, int *steps_left) {
  if (tv_is_input(emitter, value) || --*steps_left < 0)
    return 0;
  int cost = tv_ops[value->node->op].op_class == TV_CLASS_ELEMENTWISE ? tv_inline_cost(value->node) : 0;
  for (int i = 0; i < value->node->operands.count; i++)
    if (tv_operand(value->node, i)->type->count >= value->type->count)
      cost += decoding_cost(emitter, tv_operand(value->node, i), steps_left);
  return cost;
}

// With no builder, it only adds up the bytes.
typedef struct {
  const tv_attention_task *task;
  tv_kernel_builder *builder;
  int64_t bytes;
} allocator;

static tv_kernel_buffer *allocate(allocator *scratch, int64_t count) {
  tv_element element = scratch->task->op.element;
  scratch->bytes += tv_round_up(count * tv_elements[element].bytes, TV_CACHE_LINE_BYTES);
  return scratch->builder ? tv_k_scratch(scratch->builder, element, count) : NULL;
}

static tv_packed_lines allocate_lines(allocator *scratch, const tv_value *operand, int64_t lines,
                                      int64_t width, bool is_transposed) {
  int lanes = scratch->task->lanes;
  int64_t features = tv_round_up(features_of(operand), lanes);
  lines = tv_round_up(lines, lanes);
  // A cache line between panels keeps them from lying a power of two apart.
  int64_t panel_size = (is_transposed ? features : lines) * width + lanes * 2;
  int64_t panels = tv_ceil_divide(is_transposed ? lines : features, width);
  return (tv_packed_lines){operand, allocate(scratch, panels * panel_size), is_transposed, width, panel_size};
}

static void allocate_sum(tv_attention_task *task, allocator *scratch, const tv_attention_sum *sum,
                         tv_sum_state *state) {
  int64_t rows = task->block_tiles * task->tile_rows, keys = task->tile_panels * task->score_shape.nr;
  if (sum->kind == TV_ROW_SUM) {
    state->pitch = task->score_lanes;
    state->totals = allocate(scratch, rows * state->pitch);
    return;
  }
  const tv_value *matrix = tv_operand(task->op.node, sum->operand);
  bool is_column = sum->kind == TV_COLUMN_PRODUCT, is_packed = is_column || !is_read_in_place(task, matrix);
  state->shape = product_shape(task, is_column ? tallest_micro_kernel(task) : task->score_shape.mr,
                               sum->width, is_packed);
  state->matrix = is_packed ? allocate_lines(scratch, matrix, is_column ? rows : keys, state->shape.nr, false)
                            : (tv_packed_lines){.operand = matrix};
  state->pitch = tv_round_up(sum->width, state->shape.nr);
  state->totals = allocate(scratch, (is_column ? keys + state->shape.mr : rows) * state->pitch);
}

static int64_t allocate_all(tv_attention_task *task, tv_kernel_builder *builder) {
  const tv_attention *op = &task->op;
  allocator scratch = {task, builder, 0};
  int64_t rows = task->block_tiles * task->tile_rows, width = task->score_shape.nr,
          keys = task->tile_panels * width;
  for (int dot = 0; dot < op->dot_count; dot++) {
    const tv_value *queries = tv_dot_operand(op, dot, 0), *own_keys = tv_dot_operand(op, dot, 1);
    task->dots[dot][0] =
        allocate_lines(&scratch, queries, rows, tv_round_up(features_of(queries), task->lanes), false);
    task->dots[dot][1] = is_read_in_place(task, own_keys)
                             ? (tv_packed_lines){.operand = own_keys}
                             : allocate_lines(&scratch, own_keys, keys, width, true);
    if (!task->dots[dot][1].width && op->rows > 1 &&
        decoding_cost(task->emitter, own_keys, &(int){TV_MAX_DECODING_STEPS}) > TV_MAX_REPEATED_KEY_INSTS)
      task->decoded_keys[dot] = allocate(&scratch, task->lanes * features_of(own_keys));
  }
  int weight_tiles = 0;
  for (int i = 0; i < op->sum_count; i++) {
    int same = 0;
    while (same < i && (op->sums[same].kind == TV_ROW_SUM || op->sums[same].weight != op->sums[i].weight))
      same++;
    if (op->sums[i].kind != TV_ROW_SUM)
      task->sums[i].tile = same < i ? task->sums[same].tile : weight_tiles++;
    allocate_sum(task, &scratch, &op->sums[i], &task->sums[i]);
  }
  // A column product's last micro-kernel reads past the keys.
  task->tile_pitch = keys + tv_round_up(TV_MAX_MR, width);
  for (int i = 0; i < tv_max(tv_max(weight_tiles, op->dot_count), task->score_tile + 1); i++)
    task->tiles[i] = allocate(&scratch, task->tile_rows * task->tile_pitch);
  task->maxima = allocate(&scratch, rows);
  task->rescales = allocate(&scratch, tv_round_up(task->tile_rows, task->lanes));
  return scratch.bytes + tv_round_up(2 * task->block_tiles * (int64_t)sizeof(int64_t), TV_CACHE_LINE_BYTES);
}

// Blocks change no bit of a row's sums, so they may follow the number of threads unless there are column
// products.
static int64_t choose_block_tiles(const tv_attention_task *task) {
  const tv_attention *op = &task->op;
  int64_t tiles = tv_ceil_divide(op->rows, task->tile_rows);
  int64_t tile_bytes = task->tile_rows * op->features * tv_elements[op->element].bytes;
  int64_t blocks = tv_ceil_divide(tiles, tv_max(TV_ATTENTION_BLOCK_BYTES / tile_bytes,
                                                op->has_column_products ? 1 : TV_MIN_ATTENTION_BLOCK_TILES));
  int64_t wanted_tasks = (int64_t)TV_LOOP_TASKS_PER_WORKER * task->emitter->target->hardware.worker_count;
  if (op->has_column_products)
    blocks = tv_round_up(blocks, op->parts);
  else
    blocks = tv_max(blocks, tv_ceil_divide(wanted_tasks, op->batch * op->parts));
  return tv_ceil_divide(tiles, blocks);
}

void tv_choose_attention_tiles(tv_attention_task *task) {
  const tv_attention *op = &task->op;
  const tv_target *target = task->emitter->target;
  task->lanes = tv_lanes_in_register(target, op->element);
  int width = 2 * task->lanes, rows = tallest_micro_kernel(task);
  if (op->rows < TV_ATTENTION_TILE_ROWS)
    rows = (int)tv_ceil_divide(op->rows, tv_ceil_divide(op->rows, rows));
  task->score_shape = (tv_micro_kernel_shape){rows, width, task->lanes, 2};
  task->score_lanes = (int)tv_min(width, target->hardware.max_lanes);
  task->score_tile = op->is_online && tv_weights_read_dots(task->emitter->arena, op) ? op->dot_count : 0;
  task->tile_rows = tv_round_up(tv_min(op->rows, TV_ATTENTION_TILE_ROWS), rows);
  int64_t panels = tv_ceil_divide(op->keys, width);
  task->tile_panels =
      tv_ceil_divide(panels, tv_ceil_divide(panels, tv_ceil_divide(TV_ATTENTION_TILE_KEYS, width)));
  task->block_tiles = choose_block_tiles(task);
  while (allocate_all(task, NULL) > target->hardware.max_scratch_bytes) {
    TV_CHECK(task->emitter->arena, task->block_tiles * task->tile_panels * task->tile_rows > rows);
    if (task->block_tiles > 1)
      task->block_tiles /= 2;
    else if (task->tile_panels > 1)
      task->tile_panels /= 2;
    else
      task->tile_rows -= rows;
  }
  allocate_all(task, task->builder);
}

static const tv_index *packed_place(const tv_attention_task *task, const tv_packed_lines *lines,
                                    const tv_index *line, const tv_index *feature) {
  const tv_index *along = lines->is_transposed ? line : feature,
                 *across = lines->is_transposed ? feature : line;
  return join(task, tv_index_quotient(task->indexer, along, lines->width), lines->panel_size,
              join(task, across, lines->width, tv_index_remainder(task->indexer, along, lines->width)));
}

// A register's worth of features, of one line or, if vectors run along the lines on either side, of as many.
static void pack_square(const tv_attention_task *task, const tv_packed_lines *lines, const tv_index *first,
                        const tv_index *line, const tv_index *feature) {
  int lanes = task->lanes;
  bool reads_along_lines = runs_along_lines(lines->operand);
  int count = reads_along_lines || lines->is_transposed ? lanes : 1;
  const tv_index *source = join(task, first, 1, line);
  tv_inst *vectors[TV_MAX_LANES] = {0}, *turned[TV_MAX_LANES] = {0}, **stored = vectors;
  for (int i = 0; i < count; i++)
    vectors[i] =
        reads_along_lines
            ? read_lines(task, lines->operand, lanes_from(task, source, lanes), plus(task, feature, i))
            : read_lines(task, lines->operand, plus(task, source, i), lanes_from(task, feature, lanes));
  if (reads_along_lines != lines->is_transposed)
    tv_k_transpose(task->builder, vectors, count, stored = turned);
  for (int i = 0; i < count; i++)
    store(task, lines->buffer,
          lines->is_transposed ? packed_place(task, lines, line, plus(task, feature, i))
                               : packed_place(task, lines, plus(task, line, i), feature),
          stored[i]);
}

void tv_pack_lines(const tv_attention_task *task, const tv_packed_lines *lines, const tv_index *first,
                   tv_span units, int64_t unit) {
  if (!lines->buffer)
    return;
  int lanes = task->lanes, step = lines->is_transposed || runs_along_lines(lines->operand) ? lanes : 1;
  tv_span steps = {tv_index_quotient(task->indexer, scaled(task, units.begin, unit), step),
                   count_of_units(task, scaled(task, units.end, unit), step)};
  const tv_index *line = scaled(task, open_span(task, steps), step);
  int64_t features = features_of(lines->operand), looped = 0;
  if (features / lanes * step > MOST_UNROLLED_VECTORS) {
    looped = features / lanes;
    pack_square(task, lines, first, line, scaled(task, tv_emit_count(task->emitter, looped), lanes));
    tv_emit_end(task->emitter);
  }
  // The features that pad the last panel are defined too, though no result reads them.
  int64_t end = lines->is_transposed ? features : tv_round_up(features, lines->width);
  for (int64_t feature = looped * lanes; feature < end; feature += lanes)
    pack_square(task, lines, first, line, constant(task, feature));
  tv_emit_end(task->emitter);
}
