#include "compiler/cost/stored_operand.h"

#include "base/integers.h"
#include "compiler/cost/matmul.h"

#include <math.h>

static bool reads_codebook(const tv_node *node) {
  return node->op == TV_OP_GATHER && tv_operand(node, 0)->type->count <= TV_MAX_CODEBOOK_ENTRIES &&
         tv_operand(node, 1)->type->count == tv_result(node, 0)->type->count &&
         tv_node_integers(node, TV_ATTR_START_INDEX_MAP).count == 1;
}

bool tv_is_decoding_step(const tv_node *node) {
  static const bool is_step[TV_OP_COUNT] = {
      [TV_OP_ADD] = true,
      [TV_OP_AND] = true,
      [TV_OP_BITCAST_CONVERT] = true,
      [TV_OP_COMPARE] = true,
      [TV_OP_CONCATENATE] = true,
      [TV_OP_CONVERT] = true,
      [TV_OP_DIVIDE] = true,
      [TV_OP_DYNAMIC_SLICE] = true,
      [TV_OP_FMA] = true,
      [TV_OP_IOTA] = true,
      [TV_OP_MULTIPLY] = true,
      [TV_OP_NEGATE] = true,
      [TV_OP_OR] = true,
      [TV_OP_RESHAPE] = true,
      [TV_OP_SELECT] = true,
      [TV_OP_SHIFT_LEFT] = true,
      [TV_OP_SHIFT_RIGHT_ARITHMETIC] = true,
      [TV_OP_SHIFT_RIGHT_LOGICAL] = true,
      [TV_OP_SUBTRACT] = true,
      [TV_OP_UNPACK] = true,
      [TV_OP_VIEW] = true,
      [TV_OP_XOR] = true,
  };
  return node && (is_step[node->op] || reads_codebook(node));
}

bool tv_is_decoded_operand(const tv_node *node, int operand) {
  return node->op == TV_OP_GATHER ? operand == 1 : node->op != TV_OP_DYNAMIC_SLICE || operand == 0;
}

static bool is_broadcast(const tv_node *node) {
  return node->op == TV_OP_VIEW && tv_operand(node, 0)->type->count < tv_result(node, 0)->type->count;
}

typedef struct {
  const tv_value *values[TV_MAX_DECODING_STEPS];
  int count;
} visits;

// A value that is reached again costs nothing more. What is broadcast, as scales are, counts as stored.
static double bytes_of_new_values(const tv_value *value, visits *seen) {
  const tv_node *node = value->node;
  if (tv_defined_by(value, TV_OP_CONSTANT) && tv_node_tensor(node, TV_ATTR_VALUE)->is_splat)
    return 0;
  for (int i = 0; i < seen->count; i++)
    if (seen->values[i] == value)
      return 0;
  if (seen->count == TV_MAX_DECODING_STEPS)
    return INFINITY;
  seen->values[seen->count++] = value;
  if (!tv_is_decoding_step(node))
    return tv_elements[value->type->element].bytes;
  double bytes = 0;
  for (int i = 0; i < node->operands.count; i++) {
    if (!tv_is_decoded_operand(node, i))
      continue;
    const tv_value *operand = tv_operand(node, i);
    double share = fmin((double)operand->type->count / (double)tv_max(value->type->count, 1), 1);
    bool is_small = is_broadcast(node) && share * TV_MIN_SCALE_GROUP_ELEMENTS <= 1;
    bytes +=
        share * (is_small ? tv_elements[operand->type->element].bytes : bytes_of_new_values(operand, seen));
  }
  return bytes;
}

double tv_stored_bytes(const tv_value *value) {
  return bytes_of_new_values(value, &(visits){0});
}

static const tv_value *largest_operand(const tv_node *node) {
  const tv_value *largest = NULL;
  for (int i = 0; i < node->operands.count; i++)
    if (tv_is_decoded_operand(node, i) &&
        (!largest || tv_stored_bytes(tv_operand(node, i)) > tv_stored_bytes(largest)))
      largest = tv_operand(node, i);
  return largest;
}

int64_t tv_stored_position(const tv_value *value, int64_t index) {
  for (const tv_node *node = value->node; tv_is_decoding_step(node) && node->operands.count;) {
    const tv_value *operand = largest_operand(node);
    if (node->op == TV_OP_VIEW || node->op == TV_OP_CONCATENATE || node->op == TV_OP_DYNAMIC_SLICE) {
      int64_t rest = index, stride = 1;
      index = 0;
      for (int axis = value->type->rank - 1; axis >= 0; rest /= value->type->dims[axis--]) {
        int64_t coordinate = rest % value->type->dims[axis];
        if (node->op == TV_OP_VIEW) {
          index += coordinate * tv_node_integers(node, TV_ATTR_STRIDES).items[axis];
        } else {
          index += coordinate % tv_max(operand->type->dims[axis], 1) * stride;
          stride *= operand->type->dims[axis];
        }
      }
      index += node->op == TV_OP_VIEW ? tv_node_integer(node, TV_ATTR_OFFSET) : 0;
    }
    if (node->op == TV_OP_UNPACK)
      break;
    value = operand;
    node = value->node;
  }
  return index;
}
