// Attention on a GPU, after FlashAttention. A work-group takes a tile of rows, and each work-item holds a few
// of the scores of each tile of keys, and a few of the rows' sums, in registers.
//
//   for each tile of keys that one of the rows sees:
//     for each block of a dot's depth: copy both operands to local memory; add to the dots
//     the scores; each row's new maximum, by sub-group shuffles or through local memory
//     for each sum: the weights; for a product, copy them to local memory and multiply by the matrix
//
// Local memory is read in vectors along the summed axis, so that it keeps up with the multiplies.
// Where matrix engines can do the dots and products, engine_attention.c does those, and chooses the tile.
// A gradient's column products come as the row products of another op, on the transposed scores.
#include "compiler/cost/attention.h"
#include "compiler/codegen/attention/ranges.h"
#include "compiler/codegen/attention/region.h"
#include "compiler/codegen/gpu/engine_attention.h"
#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/codegen/math/math_functions.h"
#include "compiler/cost/accesses.h"

#include <math.h>

enum {
  SIDE = TV_GROUP_ATTENTION_SIDE,
  MOST = TV_ITEM_ATTENTION_SIDE,
  // The fewest work-items along the keys fill the banks that the next row of weights is shifted past.
  WEIGHT_PITCH = SIDE + SIDE / MOST,
};

typedef tv_score_patch patch;

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  tv_attention op;
  tv_engine_attention *engines; // or NULL
  tv_attention_tile tile;
  int down, across;         // without engines, the work-items along the rows, and along the keys and columns
  int lanes;                // of the widest access
  int joined;               // of the work-items across, by sub-group shuffles
  tv_kernel_buffer *staged; // the keys and then the rows of a dot's block; or the weights
  tv_kernel_buffer *exchange, *maxima;
  const tv_index *batch, *part, *slice, *first_row, *first_key;
  const tv_index *item, *y, *x;
  tv_inst *maximum[MOST];                   // variables, as are the next
  tv_inst **totals[TV_MOST_ATTENTION_SUMS]; // [row][column]
} group;

static const tv_index *join(const group *own, const tv_index *major, int64_t stride, const tv_index *minor) {
  return tv_index_add(own->indexer, minor, major, stride);
}

static const tv_index *constant(const group *own, int64_t value) {
  return tv_index_constant(own->indexer, value);
}

// A work-item's row within the tile; and its key within the tile, or column.
static const tv_index *row_of(const group *own, int i) {
  return own->engines ? tv_engine_attention_row(own->engines, i)
                      : tv_index_offset(own->indexer, own->y, (int64_t)i * own->down);
}

static const tv_index *column_of(const group *own, int j) {
  return own->engines ? tv_engine_attention_key(own->engines, j)
                      : tv_index_offset(own->indexer, own->x, (int64_t)j * own->across);
}

static tv_inst *real(const group *own, double value) {
  return tv_k_real(own->builder, own->op.element, value);
}

static tv_inst *load(const group *own, tv_kernel_buffer *buffer, const tv_index *index, int lanes) {
  return tv_k_load(own->builder, buffer, tv_index_emit(own->indexer, index), lanes);
}

static tv_inst *lane_of(const group *own, tv_inst *vector, int lane) {
  return tv_k_lanes(own->builder, vector, lane, 1);
}

static void store(const group *own, tv_kernel_buffer *buffer, const tv_index *index, tv_inst *value) {
  tv_k_store(own->builder, buffer, tv_index_emit(own->indexer, index), value);
}

// In an operand [batch, lines, columns], clamped to it. `vector` counts along the columns.
static const tv_index *place_in(const group *own, const int64_t *dims, const tv_index *line,
                                const tv_index *vector, int lanes) {
  const tv_index *column = join(own, tv_index_clamp(own->indexer, vector, dims[2] / lanes - 1), lanes,
                                tv_index_lane(own->indexer, lanes));
  return join(own, join(own, own->batch, dims[1], tv_index_clamp(own->indexer, line, dims[1] - 1)), dims[2],
              column);
}

static int item_columns(const group *own, const tv_attention_sum *sum) {
  return own->engines ? tv_engine_item_columns(own->engines, sum)
                      : (int)tv_ceil_divide(sum->width, own->across);
}

// A work-item's columns of a sum are vectors of so many adjacent ones.
static int column_lanes(const group *own, const tv_attention_sum *sum) {
  int64_t lanes = tv_gcd(sum->width, own->tile.adjacent_columns);
  return (int)(own->engines ? lanes : tv_gcd(lanes, item_columns(own, sum)));
}

// Without engines, the vector that has a work-item's column `j`.
static const tv_index *vector_of(const group *own, int j, int lanes) {
  return tv_index_offset(own->indexer, own->x, (int64_t)(j / lanes) * own->across);
}

static patch start_sums(const group *own, int columns) {
  patch sums = {0};
  for (int i = 0; i < own->tile.item_rows; i++)
    for (int j = 0; j < columns; j++)
      sums.at[i][j] = tv_k_variable(own->builder, real(own, 0));
  return sums;
}

static void add_product(const group *own, tv_inst *variable, tv_inst *a, tv_inst *b) {
  tv_k_set(own->builder, variable, tv_k_mad(own->builder, a, b, tv_k_get(own->builder, variable)));
}

// A block's line fills the banks, unless that would pad the depth more.
static int depth_block(const group *own, int dot) {
  int64_t depth = tv_dot_operand(&own->op, dot, 0)->type->dims[2];
  return (int)tv_gcd(tv_round_up(depth, TV_MIN_GROUP_ATTENTION_DEPTH),
                     TV_LOCAL_BANK_ROW_BYTES / tv_elements[own->op.element].bytes);
}

// Lines are an odd number of vectors apart, which avoids bank conflicts.
static const tv_index *place_in_block(const group *own, int dot, int side, const tv_index *line,
                                      const tv_index *feature) {
  return join(own, tv_index_offset(own->indexer, line, side ? 0 : SIDE), depth_block(own, dot) + own->lanes,
              feature);
}

static void copy_depth_block(const group *own, int dot, int side, const tv_index *block) {
  const tv_value *operand = tv_dot_operand(&own->op, dot, side);
  const int64_t *dims = operand->type->dims;
  int64_t lines = side ? SIDE : own->tile.item_rows * own->down;
  int lanes = (int)tv_gcd(dims[2], own->lanes), vectors = depth_block(own, dot) / lanes;
  const tv_index *piece = tv_emit_group_stride_loop(own->emitter, own->item, lines * vectors);
  const tv_index *line = tv_index_coordinate(own->indexer, piece, vectors, lines);
  const tv_index *within = tv_index_coordinate(own->indexer, piece, 1, vectors),
                 *vector = join(own, block, vectors, within);
  const tv_index *first = side ? own->first_key : own->first_row;
  tv_inst *value =
      tv_emit(own->emitter, operand, place_in(own, dims, join(own, first, 1, line), vector, lanes));
  value = tv_k_select(own->builder, tv_index_emit_less(own->indexer, vector, dims[2] / lanes), value,
                      real(own, 0));
  store(own, own->staged, place_in_block(own, dot, side, line, tv_index_scale(own->indexer, within, lanes)),
        tv_k_splat(own->builder, value, lanes));
  tv_emit_ends(own->emitter, 2);
}

static patch emit_dots(const group *own, int dot) {
  patch dots = start_sums(own, own->tile.item_keys);
  int64_t depth = tv_dot_operand(&own->op, dot, 0)->type->dims[2];
  const tv_index *block = tv_emit_count(own->emitter, tv_ceil_divide(depth, depth_block(own, dot)));
  for (int side = 0; side < 2; side++)
    copy_depth_block(own, dot, side, block);
  tv_k_barrier(own->builder);
  const tv_index *feature = tv_index_scale(
      own->indexer, tv_emit_unrolled(own->emitter, depth_block(own, dot) / own->lanes), own->lanes);
  tv_inst *keys[MOST] = {0};
  for (int j = 0; j < own->tile.item_keys; j++)
    keys[j] = load(own, own->staged, place_in_block(own, dot, 1, column_of(own, j), feature), own->lanes);
  for (int i = 0; i < own->tile.item_rows; i++) {
    tv_inst *query = load(own, own->staged, place_in_block(own, dot, 0, row_of(own, i), feature), own->lanes);
    for (int lane = 0; lane < own->lanes; lane++)
      for (int j = 0; j < own->tile.item_keys; j++)
        add_product(own, dots.at[i][j], lane_of(own, query, lane), lane_of(own, keys[j], lane));
  }
  tv_emit_end(own->emitter);
  tv_k_barrier(own->builder);
  tv_emit_end(own->emitter);
  for (int i = 0; i < own->tile.item_rows; i++)
    for (int j = 0; j < own->tile.item_keys; j++)
      dots.at[i][j] = tv_k_get(own->builder, dots.at[i][j]);
  return dots;
}

// One of the region's results, with `filler` past the last key. `exponentials` may be NULL.
static patch emit_region(const group *own, const patch *dots, const patch *exponentials,
                         const tv_value *result, double filler) {
  const tv_attention *op = &own->op;
  patch found = {0};
  for (int i = 0; i < own->tile.item_rows; i++) {
    for (int j = 0; j < own->tile.item_keys; j++) {
      tv_inst *own_dots[TV_MOST_ATTENTION_DOTS] = {0};
      for (int dot = 0; dot < op->dot_count; dot++)
        own_dots[dot] = dots[dot].at[i][j];
      const tv_index *key = join(own, own->first_key, 1, column_of(own, j));
      const tv_index *index = place_in(own, (int64_t[]){op->batch, op->rows, op->keys},
                                       join(own, own->first_row, 1, row_of(own, i)), key, 1);
      tv_enter_attention_region(own->emitter, op, index, own_dots,
                                exponentials ? exponentials->at[i][j] : NULL);
      found.at[i][j] = tv_k_select(own->builder, tv_index_emit_less(own->indexer, key, op->keys),
                                   tv_emit_region_result(own->emitter, result, 1), real(own, filler));
    }
  }
  return found;
}

// Replaces each row's value by the reduction of all work-items' values for that row.
static void reduce_across(const group *own, tv_kernel_op op, tv_inst **values) {
  tv_kernel_builder *builder = own->builder;
  if (own->engines) {
    for (int i = 0; i < own->tile.item_rows; i++)
      values[i] = tv_reduce_across_keys(own->engines, op, values[i]);
    return;
  }
  for (int i = 0; i < own->tile.item_rows; i++)
    for (int mask = 1; mask < own->joined; mask *= 2)
      values[i] = tv_k_binary(builder, op, tv_k_shuffle_xor(builder, values[i], mask), values[i]);
  int left = own->across / own->joined;
  if (left == 1)
    return;
  tv_emit_if(own->emitter,
             tv_index_emit_less(own->indexer, tv_index_remainder(own->indexer, own->x, own->joined), 1));
  for (int i = 0; i < own->tile.item_rows; i++)
    store(own, own->exchange,
          join(own, row_of(own, i), left, tv_index_quotient(own->indexer, own->x, own->joined)), values[i]);
  tv_emit_end(own->emitter);
  for (int i = 0; i < own->tile.item_rows; i++)
    values[i] = tv_k_variable(builder, real(own, op == TV_K_MAX ? -INFINITY : 0));
  tv_k_barrier(builder);
  const tv_index *other = tv_emit_count(own->emitter, left);
  for (int i = 0; i < own->tile.item_rows; i++)
    tv_k_set(builder, values[i],
             tv_k_binary(builder, op, load(own, own->exchange, join(own, row_of(own, i), left, other), 1),
                         tv_k_get(builder, values[i])));
  tv_emit_end(own->emitter);
  tv_k_barrier(builder);
  for (int i = 0; i < own->tile.item_rows; i++)
    values[i] = tv_k_get(builder, values[i]);
}

// Raises the maxima, and gives what each row's sums so far shrink by.
static patch emit_exponentials(const group *own, patch scores, tv_inst **out_rescales) {
  tv_kernel_builder *builder = own->builder;
  tv_inst *after[MOST] = {0};
  for (int i = 0; i < own->tile.item_rows; i++) {
    after[i] = tv_k_get(builder, own->maximum[i]);
    for (int j = 0; j < own->tile.item_keys; j++)
      after[i] = tv_k_binary(builder, TV_K_MAX, scores.at[i][j], after[i]);
  }
  reduce_across(own, TV_K_MAX, after);
  for (int i = 0; i < own->tile.item_rows; i++) {
    tv_inst *shift = tv_emit_finite_maximum(builder, after[i]);
    tv_inst *before = tv_emit_finite_maximum(builder, tv_k_get(builder, own->maximum[i]));
    out_rescales[i] = tv_emit_exp(builder, tv_k_binary(builder, TV_K_SUB, before, shift));
    for (int number = 0; number < own->op.sum_count; number++) {
      if (!own->op.sums[number].is_at_maximum)
        continue;
      tv_inst *total = own->totals[number][i];
      tv_k_set(
          builder, total,
          tv_emit_if_equal(builder, tv_k_get(builder, own->maximum[i]), after[i], tv_k_get(builder, total)));
    }
    tv_k_set(builder, own->maximum[i], after[i]);
    for (int j = 0; j < own->tile.item_keys; j++)
      scores.at[i][j] = tv_emit_exp(builder, tv_k_binary(builder, TV_K_SUB, scores.at[i][j], shift));
  }
  return scores;
}

static void add_to_total(const group *own, tv_inst *total, tv_inst *rescale, tv_inst *added) {
  tv_inst *before = tv_k_get(own->builder, total);
  tv_k_set(own->builder, total,
           rescale ? tv_k_mad(own->builder, before, rescale, added)
                   : tv_k_binary(own->builder, TV_K_ADD, before, added));
}

// The weights times a work-item's `columns` from `first`. Adjacent work-items read adjacent columns of the
// matrix, so it needs no copy in local memory.
static patch multiply_weights(const group *own, const tv_attention_sum *sum, int first, int columns) {
  const tv_value *matrix = tv_operand(own->op.node, sum->operand);
  int lanes = column_lanes(own, sum);
  int unrolled = (int)tv_round_down_to_power_of_two(TV_ITEM_ATTENTION_LOADS / columns / own->lanes);
  patch sums = start_sums(own, columns);
  const tv_index *step = tv_emit_count(own->emitter, SIDE / own->lanes / unrolled);
  step = join(own, step, unrolled, tv_emit_unrolled(own->emitter, unrolled));
  const tv_index *key = tv_index_scale(own->indexer, step, own->lanes);
  tv_inst *weights[MOST] = {0};
  for (int i = 0; i < own->tile.item_rows; i++)
    weights[i] = load(own, own->staged, join(own, row_of(own, i), WEIGHT_PITCH, key), own->lanes);
  for (int k = 0; k < own->lanes; k++) {
    const tv_index *line = join(own, own->first_key, 1, tv_index_offset(own->indexer, key, k));
    // Past the last key the weights are zero, and must not meet an infinity in the repeated line.
    tv_inst *is_key = tv_index_emit_less(own->indexer, line, own->op.keys);
    for (int j = 0; j < columns; j++) {
      tv_inst *vector =
          tv_emit(own->emitter, matrix,
                  place_in(own, matrix->type->dims, line, vector_of(own, first + j, lanes), lanes));
      vector = tv_k_select(own->builder, is_key, vector, real(own, 0));
      for (int i = 0; i < own->tile.item_rows; i++)
        add_product(own, sums.at[i][j], lane_of(own, weights[i], k), lane_of(own, vector, j % lanes));
    }
  }
  tv_emit_ends(own->emitter, 2);
  return sums;
}

static void emit_product(const group *own, int number, const patch *weights, tv_inst *const *rescales) {
  for (int i = 0; i < own->tile.item_rows; i++)
    for (int j = 0; j < own->tile.item_keys; j++)
      store(own, own->staged, join(own, row_of(own, i), WEIGHT_PITCH, column_of(own, j)), weights->at[i][j]);
  tv_k_barrier(own->builder);
  int all_columns = item_columns(own, &own->op.sums[number]);
  for (int first = 0; first < all_columns; first += MOST) {
    int columns = (int)tv_min(all_columns - first, MOST);
    patch sums = multiply_weights(own, &own->op.sums[number], first, columns);
    for (int i = 0; i < own->tile.item_rows; i++)
      for (int j = 0; j < columns; j++)
        add_to_total(own, own->totals[number][i * all_columns + first + j], rescales[i],
                     tv_k_get(own->builder, sums.at[i][j]));
  }
  tv_k_barrier(own->builder);
}

static void emit_key_tile(const group *own) {
  const tv_attention *op = &own->op;
  patch dots[TV_MOST_ATTENTION_DOTS] = {0}, scores = {0}, exponentials = {0};
  tv_inst *rescales[MOST] = {0};
  for (int dot = 0; dot < op->dot_count; dot++)
    dots[dot] = own->engines ? tv_emit_engine_dots(own->engines) : emit_dots(own, dot);
  if (op->is_online) {
    scores = emit_region(own, dots, NULL, op->region->results.items[0], -INFINITY);
    exponentials = emit_exponentials(own, scores, rescales);
  }
  for (int number = 0; number < op->sum_count; number++) {
    patch weights = emit_region(own, dots, op->is_online ? &exponentials : NULL, op->sums[number].weight, 0);
    if (op->sums[number].kind == TV_ROW_PRODUCT) {
      if (own->engines)
        tv_emit_engine_product(own->engines, &weights, rescales, own->totals[number]);
      else
        emit_product(own, number, &weights, rescales);
      continue;
    }
    for (int i = 0; i < own->tile.item_rows; i++) {
      for (int j = 0; op->sums[number].is_at_maximum && j < own->tile.item_keys; j++)
        weights.at[i][j] = tv_emit_if_equal(own->builder, scores.at[i][j],
                                            tv_k_get(own->builder, own->maximum[i]), weights.at[i][j]);
      tv_inst *sum = weights.at[i][0];
      for (int j = 1; j < own->tile.item_keys; j++)
        sum = tv_k_binary(own->builder, TV_K_ADD, sum, weights.at[i][j]);
      add_to_total(own, own->totals[number][i], rescales[i], sum);
    }
  }
}

// Stores a vector of a work-item's values, from a column of the slice on.
static void store_result(const group *own, const tv_value *result, const tv_attention_sum *sum, int i,
                         const tv_index *column, tv_inst *values) {
  if (!tv_is_output(own->emitter->fusion, result))
    return;
  int lanes = values->type.lanes;
  const tv_index *row =
      tv_emit_if_below(own->emitter, join(own, own->first_row, 1, row_of(own, i)), own->op.rows);
  column = join(own, own->slice, own->engines ? tv_slice_width(own->engines, sum) : 0, column);
  const tv_index *vector =
      tv_emit_if_below(own->emitter, tv_index_quotient(own->indexer, column, lanes), sum->width / lanes);
  row = join(own, join(own, own->part, own->op.batch, own->batch), own->op.rows, row);
  tv_emit_store(own->emitter, result,
                join(own, row, sum->width, join(own, vector, lanes, tv_index_lane(own->indexer, lanes))),
                values);
  tv_emit_ends(own->emitter, 2);
}

static void store_results(const group *own) {
  const tv_attention *op = &own->op;
  tv_kernel_builder *builder = own->builder;
  for (int number = 0; number < op->sum_count; number++) {
    const tv_attention_sum *sum = &op->sums[number];
    int columns = item_columns(own, sum);
    tv_inst **totals = own->totals[number];
    for (int i = 0; i < own->tile.item_rows * columns; i++)
      totals[i] = tv_k_get(builder, totals[i]);
    if (sum->kind == TV_ROW_SUM)
      reduce_across(own, TV_K_ADD, totals);
    int lanes = column_lanes(own, sum);
    for (int i = 0; i < own->tile.item_rows * columns; i += lanes) {
      int j = i % columns;
      const tv_index *column =
          own->engines ? column_of(own, j) : tv_index_scale(own->indexer, vector_of(own, j, lanes), lanes);
      tv_inst *values = own->engines ? tv_gather_columns(own->engines, &totals[i - j], j, lanes, &column)
                                     : tv_k_vector(builder, &totals[i], lanes);
      store_result(own, sum->result, sum, i / columns, column, values);
    }
    for (int i = 0; op->is_online && number == 0 && i < own->tile.item_rows; i++)
      store_result(own, tv_result(op->node, 0), sum, i, column_of(own, 0),
                   tv_emit_true_maximum(builder, tv_k_get(builder, own->maximum[i]), totals[i]));
  }
}

static int64_t staged_elements(const group *own) {
  int64_t rows = (int64_t)own->tile.item_rows * own->down, elements = rows * WEIGHT_PITCH;
  for (int dot = 0; dot < own->op.dot_count; dot++)
    elements = tv_max(elements, (rows + SIDE) * (depth_block(own, dot) + own->lanes));
  return elements;
}

static int64_t scratch_elements(const group *own) {
  int64_t rows = (int64_t)own->tile.item_rows * own->down;
  return staged_elements(own) + rows * (own->across / own->joined + 1) + 3 * (int64_t)TV_CACHE_LINE_BYTES / 4;
}

static void choose_tile(group *own) {
  const tv_attention *op = &own->op;
  const tv_hardware *hardware = &own->emitter->target->hardware;
  own->down = (int)tv_min(tv_round_up_to_power_of_two(op->rows),
                          tv_min(hardware->max_group_size / (SIDE / MOST), SIDE / MOST));
  own->across = (int)tv_min(hardware->max_group_size / own->down, SIDE);
  own->tile.item_keys = SIDE / own->across;
  own->lanes = TV_ITEM_ACCESS_BYTES / tv_elements[op->element].bytes;
  bool shuffles = hardware->subgroup_size && own->down * own->across >= hardware->subgroup_size;
  own->joined = shuffles ? (int)tv_min(own->across, hardware->subgroup_size) : 1;
  own->tile.item_rows = (int)tv_min(tv_ceil_divide(op->rows, own->down), MOST);
  int64_t columns = (int64_t)op->dot_count * own->tile.item_keys; // that a work-item holds for each row
  for (int i = 0; i < op->sum_count; i++)
    columns += item_columns(own, &op->sums[i]);
  while (own->tile.item_rows > 1 &&
         (own->tile.item_rows * columns > TV_MAX_ITEM_ATTENTION_SUMS ||
          scratch_elements(own) * tv_elements[op->element].bytes > hardware->max_scratch_bytes))
    own->tile.item_rows--;
  int64_t rows = (int64_t)own->tile.item_rows * own->down;
  own->builder->kernel->has_register_tile = true;
  own->staged = tv_k_scratch(own->builder, op->element, staged_elements(own));
  own->exchange = tv_k_scratch(own->builder, op->element, rows * own->across / own->joined);
  own->tile = (tv_attention_tile){.items = own->down * own->across,
                                  .rows = (int)rows,
                                  .keys = SIDE,
                                  .slices = 1,
                                  .item_rows = own->tile.item_rows,
                                  .item_keys = own->tile.item_keys,
                                  .adjacent_columns = own->lanes};
}

void tv_lower_gpu_attention(tv_emitter *emitter) {
  group own = {.emitter = emitter,
               .builder = &emitter->builder,
               .indexer = &emitter->indexer,
               .op = tv_describe_attention(emitter->fusion->roots.items[0])};
  const tv_attention *op = &own.op;
  TV_CHECK(emitter->arena, !op->has_column_products);
  tv_attention_tile engine_tile;
  own.engines = tv_plan_engine_attention(emitter, op, &engine_tile);
  if (own.engines)
    own.tile = engine_tile;
  else
    choose_tile(&own);
  int64_t rows = own.tile.rows, tiles = tv_ceil_divide(op->rows, rows);
  own.maxima = tv_k_scratch(own.builder, op->element, rows);
  own.builder->kernel->work =
      tv_work_of((double)op->batch * (double)op->rows * (double)op->keys * (double)op->features);
  const tv_index *task = tv_emit_tasks(emitter, op->batch * tiles * op->parts * own.tile.slices);
  own.slice = tv_index_opaque(own.indexer, tv_index_remainder(own.indexer, task, own.tile.slices));
  task = tv_index_quotient(own.indexer, task, own.tile.slices);
  own.part = tv_index_digit(own.indexer, task, 1, op->parts);
  own.first_row = tv_index_scale(own.indexer, tv_index_digit(own.indexer, task, op->parts, tiles), rows);
  own.batch = tv_index_opaque(own.indexer, tv_index_quotient(own.indexer, task, op->parts * tiles));
  own.item = tv_emit_work_items(emitter, own.tile.items);
  if (own.engines) {
    tv_begin_engine_attention(own.engines, own.item, own.batch, own.first_row, own.slice);
  } else {
    own.y = tv_index_coordinate(own.indexer, own.item, own.across, own.down);
    own.x = tv_index_coordinate(own.indexer, own.item, 1, own.across);
  }
  for (int i = 0; i < own.tile.item_rows; i++)
    own.maximum[i] = tv_k_variable(own.builder, real(&own, -INFINITY));
  for (int number = 0; number < op->sum_count; number++) {
    int count = own.tile.item_rows * item_columns(&own, &op->sums[number]);
    own.totals[number] = TV_NEW_ARRAY(emitter->arena, tv_inst *, count);
    for (int i = 0; i < count; i++)
      own.totals[number][i] = tv_k_variable(own.builder, real(&own, 0));
  }

  const tv_index *sweep = tv_emit_count(emitter, tv_sweep_count(op));
  if (tv_sweep_count(op) > 1) {
    tv_k_barrier(own.builder);
    tv_emit_if(emitter, tv_index_emit_less(own.indexer, column_of(&own, 0), 1));
    for (int i = 0; i < own.tile.item_rows; i++)
      store(&own, own.maxima, row_of(&own, i), tv_k_get(own.builder, own.maximum[i]));
    tv_emit_end(emitter);
    tv_k_barrier(own.builder);
  }
  tv_key_range range =
      tv_emit_key_range(emitter, op,
                        &(tv_row_tile_place){own.batch, own.part, sweep, own.first_row, constant(&own, rows),
                                             own.tile.keys, own.maxima, constant(&own, 0)});
  int64_t key_tiles = tv_ceil_divide(op->keys, own.tile.keys);
  const tv_index *begin =
      tv_index_value(own.indexer, tv_k_binary(own.builder, TV_K_MIN, range.begin, range.end), 0, key_tiles);
  const tv_index *end = tv_index_value(own.indexer, range.end, 0, key_tiles);
  const tv_index *tile =
      own.engines ? tv_open_key_tiles(own.engines, begin, end) : tv_emit_for(emitter, begin, end);
  own.first_key = tv_index_scale(own.indexer, tile, own.tile.keys);
  emit_key_tile(&own);
  tv_emit_ends(emitter, 2);
  store_results(&own);
}
