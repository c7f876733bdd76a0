#include "compiler/decompose/attention/score_ops.h"

#include "compiler/rewrite/reducer.h"

bool tv_is_score_op(const tv_node *node) {
  return tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && tv_ops[node->op].is_core &&
         node->op != TV_OP_COPY;
}

bool tv_acts_as_reshape(const tv_node *node) {
  tv_op op;
  return node->op == TV_OP_RESHAPE ||
         (node->op == TV_OP_REDUCE && node->results.count == 1 &&
          tv_result(node, 0)->type->count == tv_operand(node, 0)->type->count &&
          tv_result(node, 0)->type->element == tv_operand(node, 0)->type->element &&
          tv_match_reducer(node->regions.items[0], &op) && op == TV_OP_ADD &&
          tv_is_identity_of(op, tv_operand(node, 1)));
}

tv_dims tv_strides_across(const tv_node *node, bool is_forward) {
  const tv_type *operand = tv_operand(node, 0)->type, *result = tv_result(node, 0)->type;
  int64_t strides[TV_MAX_RANK];
  tv_type_strides(is_forward ? result : operand, strides);
  tv_dims across = {0};
  for (int axis = 0; axis < operand->rank; axis++) {
    int64_t other = node->op == TV_OP_TRANSPOSE
                        ? tv_integers_find(tv_node_integers(node, TV_ATTR_PERMUTATION), axis)
                        : tv_node_integers(node, TV_ATTR_BROADCAST_DIMENSIONS).items[axis];
    if (operand->dims[axis] > 1)
      across.items[is_forward ? axis : other] = strides[is_forward ? other : axis];
  }
  return across;
}
