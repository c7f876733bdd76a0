#include "compiler/codegen/matmul/winograd.h"

#include "base/integers.h"
#include "compiler/codegen/common/views.h"
#include "compiler/codegen/math/formula.h"

#include <math.h>

// Each has a row for each of the four terms along an axis.
static const struct {
  int side;
  double weights[TV_PATCH_SIDE][TV_PATCH_SIDE];
} matrices[] = {
    [TV_TERMS_OF_PATCH] = {TV_PATCH_SIDE, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}},
    [TV_TERMS_OF_FILTER] = {TV_FILTER_SIDE, {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}},
    [TV_TERMS_OF_RESULTS] = {TV_RESULT_SIDE, {{1, 0}, {1, 1}, {1, -1}, {0, -1}}},
};

tv_winograd tv_winograd_of(tv_emitter *emitter, const tv_type *image) {
  const tv_node *node = emitter->fusion->roots.items[0];
  tv_winograd w = {.emitter = emitter,
                   .builder = &emitter->builder,
                   .indexer = &emitter->indexer,
                   .node = node,
                   .element = image->element,
                   .lanes = tv_lanes_in_register(emitter->target, image->element),
                   .height = image->dims[1],
                   .width = image->dims[2],
                   .channels = tv_operand(node, 0)->type->dims[3],
                   .outputs = image->dims[3],
                   .patches_down = tv_ceil_divide(image->dims[1], TV_RESULT_SIDE),
                   .patches_across = tv_ceil_divide(image->dims[2], TV_RESULT_SIDE)};
  w.patch_count = image->dims[0] * w.patches_down * w.patches_across;
  return w;
}

double tv_winograd_cycles(const tv_winograd *w) {
  return (double)w->patch_count * (double)(w->channels * w->outputs) * TV_PATCH_TERMS / (2.0 * w->lanes);
}

tv_pixel tv_patch_corner(const tv_winograd *w, const tv_index *patch) {
  tv_indexer *indexer = w->indexer;
  const tv_index *down =
      tv_index_opaque(indexer, tv_index_digit(indexer, patch, w->patches_across, w->patches_down));
  const tv_index *across = tv_index_opaque(indexer, tv_index_digit(indexer, patch, 1, w->patches_across));
  return (tv_pixel){
      tv_index_opaque(indexer, tv_index_quotient(indexer, patch, w->patches_down * w->patches_across)),
      tv_index_scale(indexer, down, TV_RESULT_SIDE), tv_index_scale(indexer, across, TV_RESULT_SIDE)};
}

tv_pixel tv_pixel_offset(const tv_winograd *w, tv_pixel pixel, int64_t rows, int64_t columns) {
  return (tv_pixel){pixel.image, tv_index_offset(w->indexer, pixel.row, rows),
                    tv_index_offset(w->indexer, pixel.column, columns)};
}

const tv_index *tv_pixel_index(const tv_winograd *w, const tv_value *value, tv_pixel pixel,
                               const tv_index *channel, int lanes) {
  channel = tv_index_add(w->indexer, channel, tv_index_lane(w->indexer, lanes), 1);
  return tv_flatten(w->emitter, value->type,
                    (const tv_index *[]){pixel.image, pixel.row, pixel.column, channel});
}

const tv_index *tv_open_vectors(const tv_winograd *w, int64_t count) {
  return tv_index_fitted_block(w->indexer, tv_emit_count(w->emitter, tv_ceil_divide(count, w->lanes)),
                               w->lanes, count);
}

// The positive weights come first, so that no sum starts with a negation.
static tv_inst *weighted_sum(tv_kernel_builder *builder, const double *weights, tv_inst *const *values,
                             int count) {
  tv_inst *sum = NULL;
  for (int sign = 1; sign >= -1; sign -= 2) {
    for (int i = 0; i < count; i++) {
      if (weights[i] * sign <= 0)
        continue;
      tv_inst *weight = real_like(builder, values[i], weights[i]);
      if (!sum)
        sum = weights[i] == 1 ? values[i] : tv_k_binary(builder, TV_K_MUL, values[i], weight);
      else if (fabs(weights[i]) == 1)
        sum = tv_k_binary(builder, sign > 0 ? TV_K_ADD : TV_K_SUB, sum, values[i]);
      else
        sum = tv_k_mad(builder, values[i], weight, sum);
    }
  }
  return sum;
}

// Along the columns and then along the rows, one row of the answer at a time, which keeps few values alive.
static void transform(const tv_winograd *w, tv_terms_kind kind, bool is_backward, tv_inst **square) {
  int from = is_backward ? TV_PATCH_SIDE : matrices[kind].side;
  int to = is_backward ? matrices[kind].side : TV_PATCH_SIDE;
  double weights[TV_PATCH_SIDE][TV_PATCH_SIDE] = {0};
  tv_inst *columns[TV_PATCH_SIDE][TV_PATCH_SIDE] = {0};
  for (int j = 0; j < from; j++) {
    for (int i = 0; i < to; i++)
      weights[i][j] = is_backward ? matrices[kind].weights[j][i] : matrices[kind].weights[i][j];
    for (int i = 0; i < from; i++)
      columns[j][i] = square[i * from + j];
  }
  for (int i = 0; i < to; i++) {
    tv_inst *row[TV_PATCH_SIDE] = {0};
    for (int j = 0; j < from; j++)
      row[j] = weighted_sum(w->builder, weights[i], columns[j], from);
    for (int j = 0; j < to; j++)
      square[i * to + j] = weighted_sum(w->builder, weights[j], row, from);
  }
}

void tv_winograd_transform(const tv_winograd *w, tv_terms_kind kind, tv_inst **square) {
  transform(w, kind, false, square);
}

void tv_winograd_transform_back(const tv_winograd *w, tv_terms_kind kind, tv_inst **square) {
  transform(w, kind, true, square);
}

static tv_inst *place_of(const tv_winograd *w, tv_term_places places, int term) {
  return tv_index_emit(w->indexer, tv_index_offset(w->indexer, places.first, term * places.pitch));
}

void tv_load_terms(const tv_winograd *w, tv_term_places places, tv_inst **terms) {
  for (int term = 0; term < TV_PATCH_TERMS; term++)
    terms[term] = tv_k_load(w->builder, places.buffer, place_of(w, places, term), w->lanes);
}

void tv_store_terms(const tv_winograd *w, tv_term_places places, tv_inst *const *terms) {
  for (int term = 0; term < TV_PATCH_TERMS; term++)
    tv_k_store(w->builder, places.buffer, place_of(w, places, term), terms[term]);
}

void tv_store_terms_of(const tv_winograd *w, int operand, tv_pixel corner, const tv_index *first_channel,
                       int64_t count, tv_term_places places) {
  const tv_value *value = tv_operand(w->node, operand);
  tv_terms_kind kind = operand ? TV_TERMS_OF_RESULTS : TV_TERMS_OF_PATCH;
  int side = matrices[kind].side;
  const tv_index *within = tv_open_vectors(w, count);
  const tv_index *channel = tv_index_add(w->indexer, first_channel, within, 1);
  tv_inst *square[TV_PATCH_TERMS] = {0};
  for (int i = 0; i < side * side; i++) {
    const tv_index *index =
        tv_pixel_index(w, value, tv_pixel_offset(w, corner, i / side, i % side), channel, w->lanes);
    square[i] = tv_k_splat(w->builder, tv_emit(w->emitter, value, index), w->lanes);
  }
  tv_winograd_transform(w, kind, square);
  places.first = tv_index_add(w->indexer, places.first, within, 1);
  tv_store_terms(w, places, square);
  tv_emit_end(w->emitter);
}

int64_t tv_padded_pitch(const tv_winograd *w, int64_t count) {
  int64_t line = TV_CACHE_LINE_BYTES / tv_elements[w->element].bytes;
  return (tv_ceil_divide(count, line) | 1) * line;
}

tv_inst *tv_zeros_variable(const tv_winograd *w) {
  return tv_k_variable(w->builder, tv_k_splat(w->builder, tv_k_bits(w->builder, w->element, 0), w->lanes));
}

// Zero, or NaN for what is not finite.
static tv_inst *minus_itself(const tv_winograd *w, tv_inst *value) {
  return tv_k_binary(w->builder, TV_K_SUB, value, value);
}

void tv_track_non_finite(const tv_winograd *w, tv_inst *check, tv_inst *const *values, int count) {
  tv_inst *sum = values[0];
  for (int i = 1; i < count; i++)
    sum = tv_k_binary(w->builder, TV_K_ADD, sum, values[i]);
  tv_k_set(w->builder, check,
           tv_k_binary(w->builder, TV_K_ADD, tv_k_get(w->builder, check), minus_itself(w, sum)));
}

tv_inst *tv_has_non_finite(const tv_winograd *w, tv_inst *check) {
  return is_nan(w->builder, tv_k_fold_lanes(w->builder, TV_K_ADD, tv_k_get(w->builder, check)));
}

tv_inst *tv_finite_or(const tv_winograd *w, tv_inst *fast, tv_inst *direct) {
  return tv_k_select(w->builder, is_nan(w->builder, minus_itself(w, fast)), direct, fast);
}
