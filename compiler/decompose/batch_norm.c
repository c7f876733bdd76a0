// Expands the three batch normalization ops into reductions and elementwise arithmetic. Narrow floats are
// computed in f32 and rounded once:
//
//   batch_norm_inference(x, scale, offset, mean, variance)
//     =>   (x - mean) * (scale * rsqrt(variance + epsilon)) + offset
#include "compiler/decompose/numeric_expansions.h"
#include "compiler/rewrite/graph_formula.h"

typedef struct {
  tv_graph_builder *graph;
  const tv_node *node;
  tv_dims dims; // of the data
  int64_t feature_axis;
} normalisation;

// Widens the operands in place.
static normalisation begin(tv_rewriter *rewriter, const tv_node *node, tv_value **operands) {
  for (int i = 0; i < node->operands.count; i++)
    if (tv_is_narrow_float(operands[i]->type->element))
      operands[i] = tv_g_convert(&rewriter->graph, operands[i], TV_F32);
  return (normalisation){&rewriter->graph, node, tv_dims_of(operands[0]->type),
                         tv_node_integer(node, TV_ATTR_FEATURE_INDEX)};
}

static bool finish(const normalisation *norm, tv_value **results) {
  for (int i = 0; i < norm->node->results.count; i++)
    results[i] = tv_g_convert(norm->graph, results[i], tv_result(norm->node, i)->type->element);
  return true;
}

static tv_value *for_each_sample(const normalisation *norm, tv_value *per_feature) {
  return tv_g_broadcast(norm->graph, per_feature, &norm->dims, TV_DIMS(norm->feature_axis));
}

static tv_value *sum_of_samples(const normalisation *norm, tv_value *data) {
  tv_dims axes = {0};
  for (int axis = 0; axis < norm->dims.count; axis++)
    if (axis != norm->feature_axis)
      tv_dims_add(&axes, axis);
  return tv_g_reduce(norm->graph, TV_OP_ADD, data, NULL, &axes);
}

static tv_value *per_sample(const normalisation *norm, tv_value *sum) {
  double samples = 1;
  for (int axis = 0; axis < norm->dims.count; axis++)
    if (axis != norm->feature_axis)
      samples *= (double)norm->dims.items[axis];
  return with_number(norm->graph, TV_OP_DIVIDE, sum, samples);
}

static tv_value *centre(const normalisation *norm, tv_value *data, tv_value *mean) {
  return minus(norm->graph, data, for_each_sample(norm, mean));
}

static tv_value *scale_by(const normalisation *norm, tv_value *data, tv_value *factors) {
  return times(norm->graph, data, for_each_sample(norm, factors));
}

static tv_value *inverse_deviation(const normalisation *norm, tv_value *variance) {
  double epsilon = tv_node_real(norm->node, TV_ATTR_EPSILON);
  return tv_g_unary(norm->graph, TV_OP_RSQRT, with_number(norm->graph, TV_OP_ADD, variance, epsilon));
}

static tv_value *normalise(const normalisation *norm, tv_value *centred, tv_value *variance, tv_value *scale,
                           tv_value *offset) {
  tv_value *factors = times(norm->graph, scale, inverse_deviation(norm, variance));
  return plus(norm->graph, scale_by(norm, centred, factors), for_each_sample(norm, offset));
}

// Operands: data, scale, offset, mean, variance.
bool tv_expand_batch_norm_inference(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                    tv_value **results) {
  normalisation norm = begin(rewriter, node, operands);
  results[0] =
      normalise(&norm, centre(&norm, operands[0], operands[3]), operands[4], operands[1], operands[2]);
  return finish(&norm, results);
}

// Operands: data, scale, offset. Results: output, mean, variance.
bool tv_expand_batch_norm_training(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                   tv_value **results) {
  normalisation norm = begin(rewriter, node, operands);
  results[1] = per_sample(&norm, sum_of_samples(&norm, operands[0]));
  tv_value *centred = centre(&norm, operands[0], results[1]);
  results[2] = per_sample(&norm, sum_of_samples(&norm, times(norm.graph, centred, centred)));
  results[0] = normalise(&norm, centred, results[2], operands[1], operands[2]);
  return finish(&norm, results);
}

// Operands: data, scale, mean, variance, the output's gradient. Results: the gradients of data, scale,
// offset.
bool tv_expand_batch_norm_grad(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                               tv_value **results) {
  normalisation norm = begin(rewriter, node, operands);
  tv_value *gradient = operands[4];
  tv_value *inverse = inverse_deviation(&norm, operands[3]);
  tv_value *standard = scale_by(&norm, centre(&norm, operands[0], operands[2]), inverse);
  results[1] = sum_of_samples(&norm, times(norm.graph, gradient, standard));
  results[2] = sum_of_samples(&norm, gradient);
  tv_value *residual = minus(norm.graph, centre(&norm, gradient, per_sample(&norm, results[2])),
                             scale_by(&norm, standard, per_sample(&norm, results[1])));
  results[0] = scale_by(&norm, residual, times(norm.graph, operands[1], inverse));
  return finish(&norm, results);
}
