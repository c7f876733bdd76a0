#include "compiler/rewrite/work.h"

#include "compiler/ir/attention.h"

#include <math.h>

bool tv_is_movable(const tv_node *node) {
  if (node->op == TV_OP_OPTIMIZATION_BARRIER || node->op == TV_OP_FENCE || node->results.count == 0)
    return false;
  return tv_ops[node->op].op_class != TV_CLASS_EFFECT || node->op == TV_OP_LAPACK_CALL;
}

static double most_elements(const tv_values *values) {
  double most = 0;
  for (int i = 0; i < values->count; i++)
    most = fmax(most, (double)values->items[i]->type->count);
  return most;
}

// Each position meets each term of the kernel, but for the holes of a dilated input.
static double direct_convolution_terms(const tv_node *node) {
  const tv_type *second = tv_operand(node, 1)->type, *result = tv_result(node, 0)->type;
  double terms = (double)second->count;
  for (int axis = node->op == TV_OP_DIRECT_CONVOLUTION_GRADIENT; axis < result->rank - 2; axis++)
    terms *= (double)result->dims[axis];
  tv_integers base_dilations = tv_node_integers(node, TV_ATTR_LHS_DILATION);
  for (int i = 0; i < base_dilations.count; i++)
    terms /= (double)base_dilations.items[i];
  return terms;
}

double tv_iterations_of(const tv_node *node) {
  if (node->op == TV_OP_DIRECT_CONVOLUTION || node->op == TV_OP_DIRECT_CONVOLUTION_GRADIENT)
    return direct_convolution_terms(node);
  if (node->op == TV_OP_ATTENTION) {
    tv_attention op = tv_describe_attention(node);
    return (double)op.batch * (double)op.rows * (double)op.keys * (double)op.features;
  }
  double made = most_elements(&node->results);
  if (tv_ops[node->op].op_class == TV_CLASS_VIEW)
    return made;
  const tv_type *first = node->operands.count ? tv_operand(node, 0)->type : NULL;
  double elements = fmax(made, most_elements(&node->operands));
  bool is_cubic = tv_is_tiled_matmul(node->op) || node->op == TV_OP_LU || node->op == TV_OP_SUBSTITUTE ||
                  node->op == TV_OP_MATRIX_ROUTINE || node->op == TV_OP_LAPACK_CALL;
  if (!is_cubic || !first || !first->rank)
    return elements;
  return (tv_is_tiled_matmul(node->op) ? made : elements) * (double)first->dims[first->rank - 1];
}
