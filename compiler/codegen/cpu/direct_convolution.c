// Direct convolution on a CPU, and its kernel gradient, for depthwise and other narrow groups. Vectors run
// along the output features. A block of positions along the last spatial axis stays in registers, so each
// input vector is loaded once for all the taps that meet it (sliding-window reuse):
//
//   parallel for each image, row and block of positions:
//     for each vector of output features:
//       for each row of taps that lies inside the input:
//         for each input feature of the group, and block of taps:
//           unrolled for each input column x, and each position p and tap t that meet there:
//             sum[p] += x * kernel[t]         or, for the gradient:  sum[t] += x * result_gradient[p]
//       store epilogue(sum[p])
//
// Nothing is padded in memory. Blocks at a row's ends have their own code, in which the padding is a
// constant. A task of the gradient takes a range of blocks, and adds each block's sums to its part of the
// result.
#include "compiler/codegen/common/epilogue.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/cost/convolution.h"
#include "compiler/cost/matmul.h"

typedef struct {
  int64_t size, positions, taps;
  int64_t stride, dilation, base_dilation, low;
} window_axis;

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  const tv_node *node;
  bool is_gradient;
  tv_element element;
  int row_axes; // the spatial ones but the last
  window_axis *axes;
  const window_axis *columns; // the last
  int64_t rows, tap_rows;     // of positions in all images, and of taps
  int64_t groups, inputs, outputs;
  int lanes;
  int block_positions, block_taps;
  int64_t row_blocks;
  int64_t shares; // of the whole vectors of output features; the last also has the features left over
  tv_epilogue epilogue;
  tv_kernel_buffer *finished; // a block's sums, where the epilogue is a loop
  const tv_index *part;       // of a gradient
} convolution;

// A block of positions, for one vector of output features.
typedef struct {
  const tv_index *row, *column, *feature; // the first
  int positions, lanes;
  tv_inst *vectors[TV_MAX_DIRECT_POSITIONS]; // the sums' variables, or the result's gradient
} block;

// A row of the input, and the row of taps that meets it.
typedef struct {
  const tv_index *input, *taps;
} row_pair;

static const tv_index *constant(const convolution *c, int64_t value) {
  return tv_index_constant(c->indexer, value);
}

// major * stride + minor.
static const tv_index *join(const convolution *c, const tv_index *major, int64_t stride,
                            const tv_index *minor) {
  return tv_index_add(c->indexer, minor, major, stride);
}

static const tv_index *plus(const convolution *c, const tv_index *index, int64_t offset) {
  return tv_index_offset(c->indexer, index, offset);
}

static const tv_index *ceil_quotient(const convolution *c, const tv_index *index, int64_t divisor) {
  return tv_index_quotient(c->indexer, plus(c, index, divisor - 1), divisor);
}

static tv_inst *zeros(const convolution *c, int lanes) {
  return tv_k_splat(c->builder, tv_k_bits(c->builder, c->element, 0), lanes);
}

static tv_inst *is_within(const convolution *c, const tv_index *index, int64_t begin, int64_t end) {
  return tv_k_binary(c->builder, TV_K_AND, tv_k_not(c->builder, tv_index_emit_less(c->indexer, index, begin)),
                     tv_index_emit_less(c->indexer, index, end));
}

static int64_t dilated_size(const window_axis *axis) {
  return (axis->size - 1) * axis->base_dilation + 1;
}

// The positions from this one on have no padding before their windows, and those before the next none after.
static int64_t first_inner_position(const window_axis *axis) {
  return tv_ceil_divide(axis->low, axis->stride);
}

static int64_t inner_positions_end(const window_axis *axis) {
  int64_t reach = (axis->taps - 1) * axis->dilation + 1;
  return tv_floor_divide(dilated_size(axis) + axis->low - reach, axis->stride) + 1;
}

// The block's features, in an array that has all output features after each `place`.
static const tv_index *features_at(const convolution *c, const block *b, const tv_index *place) {
  return join(c, place, c->groups * c->outputs, join(c, b->feature, 1, tv_index_lane(c->indexer, b->lanes)));
}

static const tv_index *position_index(const convolution *c, const block *b, const tv_index *position) {
  return features_at(c, b, join(c, b->row, c->columns->positions, join(c, b->column, 1, position)));
}

// `term` counts the kernel's taps and input features.
static const tv_index *term_index(const convolution *c, const block *b, const tv_index *term) {
  int64_t terms = c->tap_rows * c->columns->taps * c->inputs;
  return features_at(c, b, c->is_gradient ? join(c, c->part, terms, term) : term);
}

static tv_inst *read_second_operand(const convolution *c, const block *b, const tv_index *index) {
  return tv_k_splat(c->builder, tv_emit(c->emitter, tv_operand(c->node, 1), index), b->lanes);
}

static void add_to_gradient(const convolution *c, const block *b, const tv_index *term, tv_inst *sum) {
  const tv_value *result = tv_result(c->node, 0);
  const tv_index *index = term_index(c, b, term);
  tv_emit_store(c->emitter, result, index,
                tv_k_binary(c->builder, TV_K_ADD, tv_emit_load_output(c->emitter, result, index), sum));
}

// For each lane, an input feature of its group. `feature` is a constant if the lanes span several groups.
static tv_inst *read_input(const convolution *c, const block *b, const tv_index *row, const tv_index *column,
                           const tv_index *feature) {
  tv_indexer *indexer = c->indexer;
  const tv_value *input = tv_operand(c->node, 0);
  tv_inst *is_inside = is_within(c, column, 0, c->columns->size);
  if (is_inside->op == TV_K_CONSTANT && !is_inside->immediate)
    return zeros(c, b->lanes);
  const tv_index *pixel =
      join(c, row, c->columns->size, tv_index_clamp(indexer, column, c->columns->size - 1));
  const tv_index *group = join(c, pixel, c->groups, tv_index_quotient(indexer, b->feature, c->outputs));
  tv_inst *vector;
  if (b->lanes <= c->outputs) {
    vector = tv_k_splat(c->builder, tv_emit(c->emitter, input, join(c, group, c->inputs, feature)), b->lanes);
  } else {
    int count = (int)(b->lanes / c->outputs * c->inputs);
    tv_inst *all = tv_emit(c->emitter, input, join(c, group, c->inputs, tv_index_lane(indexer, count)));
    uint8_t picks[TV_MAX_LANES];
    for (int lane = 0; lane < b->lanes; lane++)
      picks[lane] = (uint8_t)(lane / c->outputs * c->inputs + feature->constant);
    vector = tv_k_shuffle(c->builder, tv_k_splat(c->builder, all, count), NULL, picks, b->lanes);
  }
  return tv_k_select(c->builder, is_inside, vector, zeros(c, b->lanes));
}

// The least distance from the block's first input column that is above `after`, or INT64_MAX.
static int64_t next_distance(const window_axis *columns, int positions, int taps, int64_t after) {
  int64_t least = INT64_MAX;
  for (int position = 0; position < positions; position++) {
    for (int tap = 0; tap < taps; tap++) {
      int64_t distance = position * columns->stride + tap * columns->dilation;
      least = distance > after ? tv_min(least, distance) : least;
    }
  }
  return least;
}

// The micro-kernel. The holes of a dilated input are skipped; they are at the same distances in every block.
static void emit_tap_block(const convolution *c, const block *b, row_pair row, const tv_index *feature,
                           const tv_index *first_tap, int count) {
  const window_axis *columns = c->columns;
  const tv_index *first_term = join(c, join(c, row.taps, columns->taps, first_tap), c->inputs, feature);
  const tv_index *origin =
      join(c, b->column, columns->stride, join(c, first_tap, columns->dilation, constant(c, -columns->low)));
  tv_inst *taps[TV_MAX_DIRECT_TAPS] = {0}; // the weights, or the gradient's sums
  for (int tap = 0; tap < count; tap++)
    taps[tap] = c->is_gradient
                    ? zeros(c, b->lanes)
                    : read_second_operand(c, b, term_index(c, b, plus(c, first_term, tap * c->inputs)));
  for (int64_t distance = 0; distance < INT64_MAX;
       distance = next_distance(columns, b->positions, count, distance)) {
    const tv_index *place = plus(c, origin, distance);
    const tv_index *phase = tv_index_remainder(c->indexer, place, columns->base_dilation);
    TV_CHECK(c->emitter->arena, phase->term_count == 0);
    if (phase->constant)
      continue;
    tv_inst *x =
        read_input(c, b, row.input, tv_index_quotient(c->indexer, place, columns->base_dilation), feature);
    for (int tap = 0; tap < count; tap++) {
      int64_t rest = distance - tap * columns->dilation;
      if (rest < 0 || rest % columns->stride || rest / columns->stride >= b->positions)
        continue;
      tv_inst *own = b->vectors[rest / columns->stride];
      if (c->is_gradient)
        taps[tap] = tv_k_multiply_add(c->builder, x, own, taps[tap]);
      else
        tv_k_set(c->builder, own, tv_k_multiply_add(c->builder, x, taps[tap], tv_k_get(c->builder, own)));
    }
  }
  for (int tap = 0; c->is_gradient && tap < count; tap++)
    add_to_gradient(c, b, plus(c, first_term, tap * c->inputs), taps[tap]);
}

static void emit_taps(const convolution *c, const block *b, row_pair row, const tv_index *feature) {
  int64_t whole = c->columns->taps / c->block_taps;
  int left = (int)(c->columns->taps % c->block_taps);
  const tv_index *number = tv_emit_count(c->emitter, whole);
  emit_tap_block(c, b, row, feature, tv_index_scale(c->indexer, number, c->block_taps), c->block_taps);
  tv_emit_end(c->emitter);
  if (left)
    emit_tap_block(c, b, row, feature, constant(c, whole * c->block_taps), left);
}

// In a long sum, each row of taps starts from zero, as a block of a cascade.
static void emit_tap_row(const convolution *c, const block *b, row_pair row) {
  bool is_long = !c->is_gradient && c->tap_rows * c->columns->taps * c->inputs > TV_MAX_DIRECT_ROW_TERMS;
  block own = *b;
  for (int i = 0; is_long && i < b->positions; i++)
    own.vectors[i] = tv_k_variable(c->builder, zeros(c, b->lanes));
  if (b->lanes <= c->outputs) {
    emit_taps(c, &own, row, tv_emit_count(c->emitter, c->inputs));
    tv_emit_end(c->emitter);
  } else {
    for (int64_t feature = 0; feature < c->inputs; feature++)
      emit_taps(c, &own, row, constant(c, feature));
  }
  for (int i = 0; is_long && i < b->positions; i++)
    tv_k_set(c->builder, b->vectors[i],
             tv_k_binary(c->builder, TV_K_ADD, tv_k_get(c->builder, b->vectors[i]),
                         tv_k_get(c->builder, own.vectors[i])));
}

static const tv_index *position_along(const convolution *c, const block *b, int axis) {
  int64_t inner = 1;
  for (int later = axis + 1; later < c->row_axes; later++)
    inner *= c->axes[later].positions;
  return axis < 0 ? tv_index_quotient(c->indexer, b->row, inner)
                  : tv_index_digit(c->indexer, b->row, inner, c->axes[axis].positions);
}

// Where the window starts in the dilated input.
static const tv_index *window_origin(const convolution *c, const block *b, int axis) {
  return join(c, position_along(c, b, axis), c->axes[axis].stride, constant(c, -c->axes[axis].low));
}

// Loops over the rows of the input that the window meets. An axis has only one kind of dilation.
static void emit_inner_rows(const convolution *c, const block *b) {
  tv_indexer *indexer = c->indexer;
  row_pair row = {position_along(c, b, -1), constant(c, 0)};
  for (int i = 0; i < c->row_axes; i++) {
    const window_axis *axis = &c->axes[i];
    const tv_index *origin = window_origin(c, b, i), *input, *tap;
    if (axis->dilation > 1) {
      const tv_index *before = tv_index_scale(indexer, origin, -1);
      const tv_index *begin = ceil_quotient(c, before, axis->dilation);
      const tv_index *end = ceil_quotient(c, plus(c, before, axis->size), axis->dilation);
      tap = tv_emit_for(c->emitter, tv_index_clamp(indexer, begin, axis->taps),
                        tv_index_clamp(indexer, end, axis->taps));
      input = join(c, tap, axis->dilation, origin);
    } else {
      const tv_index *begin = ceil_quotient(c, origin, axis->base_dilation);
      const tv_index *end = ceil_quotient(c, plus(c, origin, axis->taps), axis->base_dilation);
      input = tv_emit_for(c->emitter, tv_index_clamp(indexer, begin, axis->size),
                          tv_index_clamp(indexer, end, axis->size));
      tap = join(c, input, axis->base_dilation, tv_index_scale(indexer, origin, -1));
    }
    // A load may be hoisted out of a loop that does not run, so it must be in bounds regardless.
    row.input = join(c, row.input, axis->size, tv_index_clamp(indexer, input, axis->size - 1));
    row.taps = join(c, row.taps, axis->taps, tv_index_clamp(indexer, tap, axis->taps - 1));
  }
  emit_tap_row(c, b, row);
  tv_emit_ends(c->emitter, c->row_axes);
}

// Whether the block's windows reach rows of padding.
static tv_inst *reaches_padding(const convolution *c, const block *b) {
  tv_inst *is_inner = tv_k_bits(c->builder, TV_BOOL, true);
  for (int i = 0; i < c->row_axes; i++)
    is_inner = tv_k_binary(c->builder, TV_K_AND, is_inner,
                           is_within(c, position_along(c, b, i), first_inner_position(&c->axes[i]),
                                     inner_positions_end(&c->axes[i])));
  return tv_k_not(c->builder, is_inner);
}

// Rows of padding add only zeros, but those are NaNs where the other factor is not finite. This adds them to
// the gradient, or gives their sum, which is the same for every position.
static tv_inst *emit_padding_rows(const convolution *c, const block *b) {
  tv_kernel_builder *builder = c->builder;
  tv_inst *zero = zeros(c, b->lanes), *is_needed = reaches_padding(c, b);
  if (!tv_is_float(c->element) || (is_needed->op == TV_K_CONSTANT && !is_needed->immediate))
    return zero;
  tv_inst *sum = tv_k_variable(builder, zero);
  tv_emit_if(c->emitter, is_needed);
  for (int i = 0; c->is_gradient && i < b->positions; i++)
    tv_k_set(builder, sum, tv_k_multiply_add(builder, zero, b->vectors[i], tv_k_get(builder, sum)));
  const tv_index *row = constant(c, 0);
  tv_inst *is_inside = tv_k_bits(builder, TV_BOOL, true);
  for (int i = 0; i < c->row_axes; i++) {
    const window_axis *axis = &c->axes[i];
    const tv_index *tap = tv_emit_count(c->emitter, axis->taps);
    const tv_index *place = join(c, tap, axis->dilation, window_origin(c, b, i));
    is_inside = tv_k_binary(builder, TV_K_AND, is_inside, is_within(c, place, 0, dilated_size(axis)));
    row = join(c, row, axis->taps, tap);
  }
  tv_emit_if(c->emitter, tv_k_not(builder, is_inside));
  int64_t row_terms = c->columns->taps * c->inputs;
  const tv_index *term = join(c, row, row_terms, tv_emit_count(c->emitter, row_terms));
  if (c->is_gradient)
    add_to_gradient(c, b, term, tv_k_get(builder, sum));
  else
    tv_k_set(builder, sum,
             tv_k_multiply_add(builder, zero, read_second_operand(c, b, term_index(c, b, term)),
                               tv_k_get(builder, sum)));
  tv_emit_ends(c->emitter, c->row_axes + 3);
  return tv_k_get(builder, sum);
}

static void emit_epilogue(const convolution *c, const block *b) {
  tv_kernel_builder *builder = c->builder;
  for (int i = 0; i < b->positions; i++) {
    tv_inst *sums = tv_k_get(builder, b->vectors[i]);
    if (c->finished)
      tv_k_store(builder, c->finished, tv_k_index(builder, (int64_t)i * c->lanes), sums);
    else
      tv_emit_epilogue(c->emitter, position_index(c, b, constant(c, i)), sums);
  }
  if (!c->finished)
    return;
  const tv_index *position = tv_emit_count(c->emitter, b->positions);
  tv_inst *place = tv_index_emit(c->indexer, tv_index_scale(c->indexer, position, c->lanes));
  tv_emit_epilogue(c->emitter, position_index(c, b, position),
                   tv_k_load(builder, c->finished, place, b->lanes));
  tv_emit_end(c->emitter);
}

// The buffer of a large array that `value` reads element by element, or NULL.
static tv_kernel_buffer *streamed_buffer(const convolution *c, const tv_value *value) {
  tv_kernel_buffer *buffer = tv_map_find(&c->emitter->inputs, &value->id, sizeof value->id);
  if (!buffer && (tv_defined_by(value, TV_OP_RESHAPE) || tv_defined_by(value, TV_OP_CONVERT)))
    return streamed_buffer(c, tv_operand(value->node, 0));
  return tv_type_bytes(value->type) > c->emitter->target->hardware.l2_bytes ? buffer : NULL;
}

// Prefetches this vector's share of `count` pixels of an array, in the order of their addresses.
static void prefetch_pixels(const convolution *c, const block *b, tv_kernel_buffer *buffer,
                            const tv_index *first, int64_t count, int64_t pixel_length) {
  if (!buffer)
    return;
  int64_t share = tv_ceil_divide(count * pixel_length, c->groups * c->outputs / c->lanes);
  const tv_index *start =
      join(c, first, pixel_length,
           tv_index_scale(c->indexer, tv_index_quotient(c->indexer, b->feature, c->lanes), share));
  int line = TV_CACHE_LINE_BYTES / tv_elements[buffer->element].bytes;
  for (int64_t i = 0; i < tv_min(tv_ceil_divide(share, line), TV_MAX_DIRECT_PREFETCHES); i++)
    tv_k_prefetch(c->builder, buffer, tv_index_emit(c->indexer, plus(c, start, i * line)));
}

// Software prefetch of the next block. This one is read across its pixels, which the hardware does not
// follow. Of the input, only the rows are new that the previous row of positions did not reach.
static void prefetch_next_block(const convolution *c, const block *b) {
  const window_axis *columns = c->columns;
  int64_t features = c->groups * c->outputs;
  if (b->lanes < c->lanes)
    return;
  const tv_index *next = join(c, b->row, columns->positions, plus(c, b->column, b->positions));
  if (c->is_gradient)
    prefetch_pixels(c, b, streamed_buffer(c, tv_operand(c->node, 1)), next, c->block_positions, features);
  for (int i = 0; i < c->epilogue.streams.count; i++)
    prefetch_pixels(c, b, c->epilogue.streams.items[i], next, c->block_positions, features);

  const tv_index *row = position_along(c, b, -1);
  int64_t new_rows = 1;
  for (int i = 0; i < c->row_axes; i++) {
    const window_axis *axis = &c->axes[i];
    const tv_index *last = plus(c, window_origin(c, b, i), (axis->taps - 1) * axis->dilation);
    row = join(c, row, axis->size, tv_index_quotient(c->indexer, last, axis->base_dilation));
    new_rows = tv_min(tv_min(axis->stride, axis->taps), 2);
  }
  const tv_index *end = join(c, plus(c, b->column, b->positions), columns->stride, constant(c, 0));
  const tv_index *pixel =
      join(c, row, columns->size, tv_index_quotient(c->indexer, end, columns->base_dilation));
  for (int64_t i = 0; i < new_rows; i++)
    prefetch_pixels(c, b, streamed_buffer(c, tv_operand(c->node, 0)), plus(c, pixel, -i * columns->size),
                    c->block_positions * columns->stride / columns->base_dilation, c->groups * c->inputs);
}

static void emit_block(const convolution *c, block *b) {
  prefetch_next_block(c, b);
  for (int i = 0; c->is_gradient && i < b->positions; i++)
    b->vectors[i] = read_second_operand(c, b, position_index(c, b, constant(c, i)));
  tv_inst *padding_sum = emit_padding_rows(c, b);
  for (int i = 0; !c->is_gradient && i < b->positions; i++)
    b->vectors[i] = tv_k_variable(c->builder, padding_sum);
  emit_inner_rows(c, b);
  if (!c->is_gradient)
    emit_epilogue(c, b);
}

static void clear_gradient(const convolution *c, block *b) {
  const tv_index *term = tv_emit_count(c->emitter, c->tap_rows * c->columns->taps * c->inputs);
  tv_emit_store(c->emitter, tv_result(c->node, 0), term_index(c, b, term), zeros(c, b->lanes));
  tv_emit_end(c->emitter);
}

static void emit_share(const convolution *c, block *b, const tv_index *share,
                       void (*emit_vector)(const convolution *, block *)) {
  int64_t features = c->groups * c->outputs, vectors = features / c->lanes;
  int64_t length = tv_ceil_divide(vectors, c->shares);
  const tv_index *begin = tv_index_scale(c->indexer, share, length);
  const tv_index *vector =
      tv_emit_for(c->emitter, begin, tv_index_clamp(c->indexer, plus(c, begin, length), vectors));
  b->feature = tv_index_scale(c->indexer, vector, c->lanes);
  b->lanes = c->lanes;
  emit_vector(c, b);
  tv_emit_end(c->emitter);
  if (features % c->lanes == 0)
    return;
  tv_emit_if(c->emitter, is_within(c, share, c->shares - 1, c->shares));
  b->feature = constant(c, vectors * c->lanes);
  b->lanes = (int)(features % c->lanes);
  emit_vector(c, b);
  tv_emit_end(c->emitter);
}

// `number` counts the blocks of all rows. A row has up to four segments, each with its own code: the blocks
// that reach the padding before it, the inner ones, those that reach the padding after it, and a short one.
static void emit_numbered_block(const convolution *c, const tv_index *number, const tv_index *share) {
  tv_indexer *indexer = c->indexer;
  int size = c->block_positions;
  int64_t whole = c->columns->positions / size;
  int64_t first_inner = tv_min(tv_max(tv_ceil_divide(first_inner_position(c->columns), size), 0), whole);
  int64_t inner_end = tv_min(tv_max(inner_positions_end(c->columns) / size, first_inner), whole);
  const int64_t borders[] = {0, first_inner, inner_end, whole, c->row_blocks};
  const tv_index *within = tv_index_remainder(indexer, number, c->row_blocks);
  block b = {.row = tv_index_opaque(indexer, tv_index_quotient(indexer, number, c->row_blocks))};
  for (int i = 0; i + 1 < TV_COUNT_OF(borders); i++) {
    int64_t begin = borders[i], count = borders[i + 1] - begin;
    if (!count)
      continue;
    tv_emit_if(c->emitter, is_within(c, within, begin, begin + count));
    // The clamp keeps hoisted loads in bounds.
    const tv_index *own = plus(c, tv_index_clamp(indexer, plus(c, within, -begin), count - 1), begin);
    b.column = tv_index_scale(indexer, own, size);
    b.positions = (int)tv_min(size, c->columns->positions - begin * size);
    emit_share(c, &b, share, emit_block);
    tv_emit_end(c->emitter);
  }
}

// The registers hold a block of positions, one of taps, and the input. Both blocks are whole periods of the
// base dilation, unless they are the only ones.
static void choose_blocks(convolution *c) {
  const window_axis *columns = c->columns;
  int64_t period = columns->base_dilation;
  c->block_taps =
      (int)(columns->taps <= TV_MAX_DIRECT_TAPS ? columns->taps : TV_DIRECT_TAP_BLOCK / period * period);
  int64_t room = c->emitter->target->hardware.vector_registers - c->block_taps - 1;
  int64_t most = tv_max(tv_min(room, TV_MAX_DIRECT_POSITIONS) / period, 1) * period;
  int64_t even = tv_ceil_divide(columns->positions, tv_ceil_divide(columns->positions, most));
  c->block_positions = (int)tv_round_up(even, period);
  c->row_blocks = tv_ceil_divide(columns->positions, c->block_positions);
}

// A gradient with few parts is divided further, down to a cache line of features, to occupy the workers.
static int64_t count_shares(const convolution *c) {
  int64_t vectors = c->groups * c->outputs / c->lanes, length = TV_DIRECT_TASK_VECTORS;
  if (c->is_gradient) {
    int64_t tasks = (int64_t)TV_DIRECT_GRADIENT_TASKS_PER_WORKER * c->emitter->target->hardware.worker_count;
    int64_t wanted = tv_ceil_divide(tasks, tv_result(c->node, 0)->type->dims[0]);
    int64_t line = tv_ceil_divide(TV_CACHE_LINE_BYTES, (int64_t)c->lanes * tv_elements[c->element].bytes);
    length = tv_min(length, tv_max(tv_ceil_divide(vectors, wanted), line));
  }
  return tv_ceil_divide(vectors, length);
}

static convolution describe(tv_emitter *emitter) {
  const tv_node *node = emitter->fusion->roots.items[0];
  const tv_type *input = tv_operand(node, 0)->type, *second = tv_operand(node, 1)->type;
  const int64_t *result = tv_result(node, 0)->type->dims;
  convolution c = {.emitter = emitter,
                   .builder = &emitter->builder,
                   .indexer = &emitter->indexer,
                   .node = node,
                   .is_gradient = node->op == TV_OP_DIRECT_CONVOLUTION_GRADIENT,
                   .element = input->element,
                   .row_axes = input->rank - 4,
                   .axes = TV_NEW_ARRAY(emitter->arena, window_axis, input->rank - 3),
                   .rows = input->dims[0],
                   .tap_rows = 1,
                   .groups = input->dims[input->rank - 2],
                   .inputs = input->dims[input->rank - 1],
                   .outputs = second->dims[second->rank - 1]};
  for (int i = 0; i <= c.row_axes; i++) {
    c.axes[i] = (window_axis){.size = input->dims[1 + i],
                              .positions = (c.is_gradient ? second->dims : result)[1 + i],
                              .taps = c.is_gradient ? result[1 + i] : second->dims[i],
                              .stride = tv_node_integers(node, TV_ATTR_WINDOW_STRIDES).items[i],
                              .dilation = tv_node_integers(node, TV_ATTR_RHS_DILATION).items[i],
                              .base_dilation = tv_node_integers(node, TV_ATTR_LHS_DILATION).items[i],
                              .low = tv_node_integers(node, TV_ATTR_EDGE_PADDING_LOW).items[i]};
    c.rows *= i < c.row_axes ? c.axes[i].positions : 1;
    c.tap_rows *= i < c.row_axes ? c.axes[i].taps : 1;
  }
  c.columns = &c.axes[c.row_axes];
  c.lanes = tv_direct_convolution_lanes(emitter->target, c.element, c.groups, c.inputs, c.outputs);
  choose_blocks(&c);
  c.shares = count_shares(&c);
  return c;
}

static double estimate_cycles(const convolution *c) {
  double vectors = (double)(c->rows * c->columns->positions) * (double)(c->groups * c->outputs) / c->lanes;
  return vectors *
         ((double)(c->tap_rows * c->columns->taps * c->inputs) / 2 + 2 + c->epilogue.inst_count / 2.0);
}

void tv_lower_direct_convolution(tv_emitter *emitter) {
  convolution c = describe(emitter);
  c.epilogue = tv_examine_epilogue(emitter);
  if (c.epilogue.inst_count > TV_MAX_UNROLLED_EPILOGUE_INSTS)
    c.finished = tv_k_scratch(c.builder, c.element, (int64_t)c.block_positions * c.lanes);
  int64_t shares = c.shares;
  const tv_index *step = tv_emit_task_loop(emitter, c.rows * c.row_blocks * shares, estimate_cycles(&c));
  emit_numbered_block(&c, tv_index_quotient(c.indexer, step, shares),
                      tv_index_remainder(c.indexer, step, shares));
  tv_emit_end(emitter);
}

void tv_lower_direct_convolution_gradient(tv_emitter *emitter) {
  convolution c = describe(emitter);
  int64_t parts = tv_result(c.node, 0)->type->dims[0], shares = c.shares;
  const tv_index *step = tv_emit_task_loop(emitter, parts * shares, estimate_cycles(&c));
  const tv_index *share = tv_index_remainder(c.indexer, step, shares);
  c.part = tv_index_quotient(c.indexer, step, shares);
  emit_share(&c, &(block){0}, share, clear_gradient);
  int64_t blocks = c.rows * c.row_blocks, length = tv_ceil_divide(blocks, parts);
  const tv_index *begin = tv_index_scale(c.indexer, c.part, length);
  const tv_index *number =
      tv_emit_for(emitter, begin, tv_index_clamp(c.indexer, plus(&c, begin, length), blocks));
  emit_numbered_block(&c, number, share);
  tv_emit_ends(emitter, 2);
}
