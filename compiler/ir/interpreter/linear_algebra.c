// Contractions, Fourier transforms and Gaussian elimination, by their textbook formulas. A sum of floats is
// made in f64 and rounded once, so attributes that only choose an order of summation are ignored.
#include "base/integer_dots.h"
#include "compiler/ir/interpreter/evaluate.h"

#include <math.h>

// The result's type says which of the two counts.
typedef struct {
  double real;
  uint64_t integer;
} sum;

// Of an element of each of the first two operands.
static void add_product(const tv_evaluation *op, sum *total, int64_t left, int64_t right) {
  const tv_array *a = &op->operands[0], *b = &op->operands[1];
  tv_element element = op->results->type->element;
  if (tv_is_float(element))
    total->real += tv_real_at(a, left) * tv_real_at(b, right);
  else
    total->integer += tv_convert_bits(a->type->element, element, a->bits[left]) *
                      tv_convert_bits(b->type->element, element, b->bits[right]);
}

static void store_real(const tv_array *array, int64_t element, double value) {
  array->bits[element] = tv_encode_real(array->type->element, value);
}

static void store_sum(const tv_array *array, int64_t element, sum total) {
  if (tv_is_float(array->type->element))
    store_real(array, element, total.real);
  else
    array->bits[element] = tv_encode_integer(array->type->element, (int64_t)total.integer);
}

#define AT(array, ...) tv_flatten(array, &(tv_coordinates){{__VA_ARGS__}})

void tv_evaluate_matmul(const tv_evaluation *op) {
  const tv_array *a = &op->operands[0], *b = &op->operands[1];
  tv_integer_dot dot = (tv_integer_dot)tv_node_integer(op->node, TV_ATTR_INTEGER_DOT);
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element);
    sum total = {0};
    for (int64_t k = 0; k < a->type->dims[2]; k++) {
      int64_t left = AT(a, index.at[0], index.at[1], k), right = AT(b, index.at[0], k, index.at[2]);
      if (dot)
        total.integer += (uint64_t)tv_evaluate_integer_dot(dot, a->bits[left], b->bits[right]);
      else
        add_product(op, &total, left, right);
    }
    store_sum(op->results, element, total);
  }
}

void tv_evaluate_grouped_matmul(const tv_evaluation *op) {
  const tv_array *a = &op->operands[0], *b = &op->operands[1];
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element);
    int64_t id = tv_decode_integer(TV_I32, op->operands[2].bits[index.at[1]]);
    sum total = {0};
    for (int64_t k = 0; id >= 0 && id < b->type->dims[0] && k < a->type->dims[2]; k++)
      add_product(op, &total, AT(a, 0, index.at[1], k), AT(b, id, k, index.at[2]));
    store_sum(op->results, element, total);
  }
}

void tv_evaluate_segment_matmul(const tv_evaluation *op) {
  const tv_array *a = &op->operands[0], *b = &op->operands[1];
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element);
    const uint64_t *offsets = &op->operands[2].bits[index.at[0]];
    sum total = {0};
    for (int64_t k = 0; k < a->type->dims[2]; k++)
      if (k >= tv_decode_integer(TV_I32, offsets[0]) && k < tv_decode_integer(TV_I32, offsets[1]))
        add_product(op, &total, AT(a, 0, index.at[1], k), AT(b, 0, k, index.at[2]));
    store_sum(op->results, element, total);
  }
}

// The result's axes are the batch axes, and then the free axes of each operand.
void tv_evaluate_dot_general(const tv_evaluation *op) {
  const tv_integers batch[2] = {tv_node_integers(op->node, TV_ATTR_LHS_BATCHING_DIMENSIONS),
                                tv_node_integers(op->node, TV_ATTR_RHS_BATCHING_DIMENSIONS)};
  const tv_integers summed[2] = {tv_node_integers(op->node, TV_ATTR_LHS_CONTRACTING_DIMENSIONS),
                                 tv_node_integers(op->node, TV_ATTR_RHS_CONTRACTING_DIMENSIONS)};
  if (tv_node_attribute(op->node, TV_ATTR_LHS_PRECISION_TYPE))
    tv_cannot_evaluate(op, "dot algorithms");
  int64_t summed_dims[TV_MAX_RANK] = {0}, term_count = 1;
  for (int i = 0; i < summed[0].count; i++)
    term_count *= summed_dims[i] = op->operands[0].type->dims[summed[0].items[i]];
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element), at[2] = {0};
    for (int side = 0, next_free = batch[0].count; side < 2; side++) {
      for (int axis = 0; axis < op->operands[side].type->rank; axis++) {
        int batch_axis = tv_integers_find(batch[side], axis);
        if (tv_integers_find(summed[side], axis) < 0)
          at[side].at[axis] = index.at[batch_axis >= 0 ? batch_axis : next_free++];
      }
    }
    sum total = {0};
    for (int64_t term = 0; term < term_count; term++) {
      tv_coordinates k = tv_unflatten(summed[0].count, summed_dims, term);
      for (int i = 0; i < summed[0].count; i++)
        at[0].at[summed[0].items[i]] = at[1].at[summed[1].items[i]] = k.at[i];
      add_product(op, &total, tv_flatten(&op->operands[0], &at[0]), tv_flatten(&op->operands[1], &at[1]));
    }
    store_sum(op->results, element, total);
  }
}

// Each group of output features reads its own group of the input's features, or of its batch.
void tv_evaluate_convolution(const tv_evaluation *op) {
  const tv_node *node = op->node;
  const tv_array *input = &op->operands[0], *kernel = &op->operands[1], *result = op->results;
  tv_integers input_axes = tv_node_integers(node, TV_ATTR_INPUT_SPATIAL_DIMENSIONS);
  const int64_t *kernel_axes = tv_node_integers(node, TV_ATTR_KERNEL_SPATIAL_DIMENSIONS).items;
  const int64_t *output_axes = tv_node_integers(node, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS).items;
  const int64_t *strides = tv_node_integers(node, TV_ATTR_WINDOW_STRIDES).items;
  const int64_t *padding = tv_node_integers(node, TV_ATTR_PADDING).items;
  const int64_t *input_dilation = tv_node_integers(node, TV_ATTR_LHS_DILATION).items;
  const int64_t *kernel_dilation = tv_node_integers(node, TV_ATTR_RHS_DILATION).items;
  const int64_t *is_reversed = tv_node_integers(node, TV_ATTR_WINDOW_REVERSAL).items;
  int64_t input_batch = tv_node_integer(node, TV_ATTR_INPUT_BATCH_DIMENSION);
  int64_t input_feature = tv_node_integer(node, TV_ATTR_INPUT_FEATURE_DIMENSION);
  int64_t kernel_in = tv_node_integer(node, TV_ATTR_KERNEL_INPUT_FEATURE_DIMENSION);
  int64_t kernel_out = tv_node_integer(node, TV_ATTR_KERNEL_OUTPUT_FEATURE_DIMENSION);
  int64_t output_batch = tv_node_integer(node, TV_ATTR_OUTPUT_BATCH_DIMENSION);
  int64_t output_feature = tv_node_integer(node, TV_ATTR_OUTPUT_FEATURE_DIMENSION);
  int64_t feature_groups = tv_node_integer(node, TV_ATTR_FEATURE_GROUP_COUNT);
  int64_t batch_groups = tv_node_integer(node, TV_ATTR_BATCH_GROUP_COUNT);
  int64_t features = kernel->type->dims[kernel_out], window[TV_MAX_RANK];
  memcpy(window, kernel->type->dims, (size_t)kernel->type->rank * sizeof *window);
  window[kernel_out] = 1;
  for (int64_t element = 0; element < result->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(result, element), at = {{0}};
    int64_t feature = index.at[output_feature];
    at.at[input_batch] =
        feature / (features / batch_groups) * result->type->dims[output_batch] + index.at[output_batch];
    sum total = {0};
    for (int64_t term = 0; term < kernel->type->count / features; term++) {
      tv_coordinates tap = tv_unflatten(kernel->type->rank, window, term);
      tap.at[kernel_out] = feature;
      at.at[input_feature] = feature / (features / feature_groups) * window[kernel_in] + tap.at[kernel_in];
      for (int64_t i = 0; i < input_axes.count; i++) {
        int64_t k =
            is_reversed[i] ? window[kernel_axes[i]] - 1 - tap.at[kernel_axes[i]] : tap.at[kernel_axes[i]];
        at.at[input_axes.items[i]] =
            tv_undilate(index.at[output_axes[i]] * strides[i] + k * kernel_dilation[i] - padding[2 * i],
                        input_dilation[i]);
      }
      int64_t source = tv_flatten(input, &at);
      if (source >= 0)
        add_product(op, &total, source, tv_flatten(kernel, &tap));
      else // padding is zero, which an infinite weight turns into NaN
        total.real += 0 * tv_real_at(kernel, tv_flatten(kernel, &tap));
    }
    store_sum(result, element, total);
  }
}

// The input element that a tap, [taps..., input], meets at a position, [image, positions...]; or -1.
static int64_t direct_source(const tv_evaluation *op, const int64_t *position, const int64_t *tap,
                             int64_t group) {
  int spatial = op->operands[0].type->rank - 3;
  tv_coordinates at = {{position[0]}};
  for (int i = 0; i < spatial; i++)
    at.at[1 + i] = tv_undilate(position[1 + i] * tv_node_integers(op->node, TV_ATTR_WINDOW_STRIDES).items[i] +
                                   tap[i] * tv_node_integers(op->node, TV_ATTR_RHS_DILATION).items[i] -
                                   tv_node_integers(op->node, TV_ATTR_EDGE_PADDING_LOW).items[i],
                               tv_node_integers(op->node, TV_ATTR_LHS_DILATION).items[i]);
  at.at[1 + spatial] = group;
  at.at[2 + spatial] = tap[spatial];
  return tv_flatten(&op->operands[0], &at);
}

// Also the gradient, whose first part has the whole sum. Both sum over the leading axes of operand 1.
void tv_evaluate_direct_convolution(const tv_evaluation *op) {
  const tv_array *second = &op->operands[1];
  bool is_gradient = op->node->op == TV_OP_DIRECT_CONVOLUTION_GRADIENT;
  int summed = second->type->rank - 2;
  int64_t outputs = second->type->dims[summed + 1], features = second->type->dims[summed] * outputs;
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates out = tv_coordinates_of(op->results, element);
    int64_t feature = element % features;
    sum total = {0};
    for (int64_t term = 0; !(is_gradient && out.at[0]) && term < second->type->count / features; term++) {
      tv_coordinates at = tv_unflatten(summed, second->type->dims, term);
      int64_t source = is_gradient ? direct_source(op, at.at, out.at + 1, feature / outputs)
                                   : direct_source(op, out.at, at.at, feature / outputs);
      if (source >= 0)
        add_product(op, &total, source, term * features + feature);
      else
        total.real += 0 * tv_real_at(second, term * features + feature);
    }
    store_sum(op->results, element, total);
  }
}

void tv_evaluate_winograd(const tv_evaluation *op) {
  const tv_array *input = &op->operands[0], *kernel = &op->operands[1];
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates out = tv_coordinates_of(op->results, element);
    sum total = {0};
    for (int64_t term = 0; term < 9 * kernel->type->dims[2]; term++) {
      tv_coordinates tap = tv_unflatten(3, kernel->type->dims, term);
      add_product(op, &total, AT(input, out.at[0], out.at[1] + tap.at[0], out.at[2] + tap.at[1], tap.at[2]),
                  term * kernel->type->dims[3] + out.at[3]);
    }
    store_sum(op->results, element, total);
  }
}

// Only the sum of the parts is defined, so the first has all of it.
void tv_evaluate_winograd_gradient(const tv_evaluation *op) {
  const tv_array *input = &op->operands[0], *gradient = &op->operands[1];
  const int64_t dims[3] = {gradient->type->dims[0], tv_node_integer(op->node, TV_ATTR_HEIGHT),
                           tv_node_integer(op->node, TV_ATTR_WIDTH)};
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates out = tv_coordinates_of(op->results, element);
    sum total = {0};
    for (int64_t term = 0; out.at[0] == 0 && term < dims[0] * dims[1] * dims[2]; term++) {
      tv_coordinates at = tv_unflatten(3, dims, term);
      add_product(op, &total,
                  AT(input, at.at[0], at.at[1] + out.at[1] / 3, at.at[2] + out.at[1] % 3, out.at[2]),
                  AT(gradient, at.at[0], at.at[1], at.at[2], out.at[3]));
    }
    store_sum(op->results, element, total);
  }
}

// The discrete Fourier transform; the two tables are only a means to it. A backward real transform reads half
// of a Hermitian spectrum, and gives pairs of real points in place of complex ones. A forward real one is
// doubled.
void tv_evaluate_short_fft(const tv_evaluation *op) {
  const tv_array *real = &op->operands[2],
                 *imaginary = op->node->operands.count > 3 ? &op->operands[3] : NULL;
  int64_t direction = tv_node_integer(op->node, TV_ATTR_DIRECTION);
  bool is_real = tv_node_integer(op->node, TV_ATTR_IS_REAL), gives_pairs = is_real && direction > 0;
  int64_t period = (op->operands[1].type->count - 1) * (is_real ? 2 : 1);
  if (tv_node_integer(op->node, TV_ATTR_IS_ODD))
    period += gives_pairs ? -1 : 1;
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates out = tv_coordinates_of(op->results, element);
    int64_t point = gives_pairs ? 2 * out.at[1] + out.at[3] : out.at[1];
    double total = 0;
    for (int64_t k = 0; k < period; k++) {
      int64_t given = gives_pairs ? tv_min(k, period - k) : k, source = AT(real, out.at[0], given, out.at[2]);
      double x = tv_real_at(real, source), y = imaginary ? tv_real_at(imaginary, source) : 0;
      double angle = 2 * M_PI * (double)(direction * (given * point % period)) / (double)period;
      total += out.at[3] && !gives_pairs ? x * sin(angle) + y * cos(angle) : x * cos(angle) - y * sin(angle);
    }
    total *= is_real && !gives_pairs ? 2 : 1;
    store_real(op->results, element, total / (double)tv_node_integer(op->node, TV_ATTR_DIVISOR));
  }
}

static void swap_bits(uint64_t *a, uint64_t *b) {
  uint64_t was_a = *a;
  *a = *b;
  *b = was_a;
}

// One step of right-looking elimination on a transposed matrix. A zero pivot eliminates nothing.
static void eliminate(const tv_array *matrix, int64_t order, int64_t step) {
  double pivot = tv_real_at(matrix, step * order + step);
  for (int64_t row = step + 1; pivot != 0 && row < order; row++) {
    store_real(matrix, step * order + row, tv_real_at(matrix, step * order + row) / pivot);
    for (int64_t column = step + 1; column < order; column++)
      store_real(matrix, column * order + row,
                 tv_real_at(matrix, column * order + row) -
                     tv_real_at(matrix, step * order + row) * tv_real_at(matrix, column * order + step));
  }
}

// The pivot is the first entry of the largest magnitude. Columns beyond the matrix's order are undefined.
void tv_evaluate_lu(const tv_evaluation *op) {
  const tv_type *type = op->results->type;
  int64_t order = type->dims[2];
  bool pivots = tv_node_integer(op->node, TV_ATTR_PIVOTS);
  for (int64_t batch = 0; batch < type->dims[0]; batch++) {
    const tv_array matrix = {type, op->results[0].bits + batch * type->dims[1] * order};
    uint64_t *swaps = op->results[1].bits + batch * order, *permutation = op->results[2].bits + batch * order;
    for (int64_t row = 0; row < order; row++) {
      permutation[row] = (uint64_t)row;
      for (int64_t column = 0; column < order; column++)
        matrix.bits[column * order + row] = op->operands->bits[AT(op->operands, batch, row, column)];
    }
    for (int64_t step = 0; step < order; step++) {
      int64_t best = step;
      for (int64_t row = step + 1; pivots && row < order; row++)
        if (fabs(tv_real_at(&matrix, step * order + row)) > fabs(tv_real_at(&matrix, step * order + best)))
          best = row;
      swaps[step] = (uint64_t)best;
      swap_bits(&permutation[step], &permutation[best]);
      for (int64_t column = 0; column < order; column++)
        swap_bits(&matrix.bits[column * order + step], &matrix.bits[column * order + best]);
      eliminate(&matrix, order, step);
    }
  }
}

// Forward substitution, with a unit diagonal.
void tv_evaluate_substitute(const tv_evaluation *op) {
  const tv_array *lower = &op->operands[0], *x = op->results;
  for (int64_t element = 0; element < x->type->count; element++) {
    tv_coordinates out = tv_coordinates_of(x, element);
    double rest = tv_real_at(&op->operands[1], element);
    for (int64_t k = 0; k < out.at[1]; k++)
      rest -= tv_real_at(lower, AT(lower, out.at[0], out.at[1], k)) *
              tv_real_at(x, AT(x, out.at[0], k, out.at[2]));
    store_real(x, element, rest);
  }
}
