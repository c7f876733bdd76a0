// trivet.attention, by its definition: every key of every row, with all terms in the first part.
#include "compiler/ir/attention.h"

#include "compiler/ir/interpreter/evaluate.h"

#include <float.h>
#include <math.h>

static void set_real_parameter(const tv_evaluation *op, const tv_attention *shape, int parameter,
                               double value) {
  uint64_t bits = tv_encode_real(shape->element, value);
  tv_set_scalar_parameter(op, parameter, &(tv_array){shape->region->parameters.items[parameter]->type, &bits},
                          0);
}

// `row` counts through the batch. Gives the region's first result.
static double run_region(const tv_evaluation *op, const tv_attention *shape, int64_t row, int64_t key) {
  for (int dot = 0; dot < shape->dot_count; dot++) {
    const tv_array *sides = &op->operands[TV_ATTENTION_DOTS + 2 * dot];
    int64_t depth = sides->type->dims[2], line = row / shape->rows * shape->keys + key;
    double total = 0;
    for (int64_t i = 0; i < depth; i++)
      total += tv_real_at(&sides[0], row * depth + i) * tv_real_at(&sides[1], line * depth + i);
    set_real_parameter(op, shape, dot, total);
  }
  for (int i = 0; i < shape->side_count; i++)
    tv_set_scalar_parameter(op, shape->dot_count + i, &op->operands[shape->first_side + i],
                            row * shape->keys + key);
  tv_run_scalar_region(op);
  return tv_decode_real(shape->element, tv_scalar_result(op, 0));
}

static void add_terms(const tv_evaluation *op, const tv_attention *shape, int64_t row, int64_t key,
                      bool is_maximum, double *const *totals) {
  int64_t line = row / shape->rows * shape->keys + key;
  for (int i = 0; i < shape->sum_count; i++) {
    const tv_attention_sum *sum = &shape->sums[i];
    if (sum->is_at_maximum && !is_maximum)
      continue;
    double weight = tv_decode_real(shape->element, tv_scalar_result(op, shape->is_online + i));
    int64_t from = sum->kind == TV_COLUMN_PRODUCT ? row : line,
            to = sum->kind == TV_COLUMN_PRODUCT ? line : row;
    for (int64_t column = 0; column < sum->width; column++)
      totals[i][to * sum->width + column] +=
          weight *
          (sum->kind == TV_ROW_SUM ? 1 : tv_real_at(&op->operands[sum->operand], from * sum->width + column));
  }
}

void tv_evaluate_attention(const tv_evaluation *op) {
  tv_attention shape = tv_describe_attention(op->node);
  double largest = shape.element == TV_F32 ? FLT_MAX : DBL_MAX, *totals[TV_MOST_ATTENTION_SUMS] = {0};
  for (int i = 0; i < shape.sum_count; i++)
    totals[i] = TV_NEW_ARRAY(op->arena, double, shape.sums[i].result->type->count);
  for (int64_t i = 0; shape.is_online && i < op->results->type->count; i++)
    op->results->bits[i] = tv_encode_real(shape.element, -INFINITY);

  for (int64_t row = 0; row < shape.batch * shape.rows; row++) {
    double maximum = -INFINITY;
    for (int64_t key = 0; shape.is_online && key < shape.keys; key++) {
      set_real_parameter(op, &shape, shape.dot_count + shape.side_count, 0);
      double score = run_region(op, &shape, row, key);
      maximum = score > maximum || isnan(score) ? score : maximum;
      op->results->bits[row] = tv_encode_real(shape.element, maximum);
    }
    for (int64_t key = 0; key < shape.keys; key++) {
      double score = run_region(op, &shape, row, key);
      if (shape.is_online) {
        set_real_parameter(op, &shape, shape.dot_count + shape.side_count,
                           exp(score - fmax(-largest, fmin(maximum, largest))));
        tv_run_scalar_region(op);
      }
      add_terms(op, &shape, row, key, score == maximum, totals);
    }
  }
  for (int i = 0; i < shape.sum_count; i++) {
    const tv_array *result = &op->results[shape.is_online + i];
    for (int64_t element = 0; element < result->type->count; element++)
      result->bits[element] = tv_encode_real(shape.element, totals[i][element]);
  }
}
