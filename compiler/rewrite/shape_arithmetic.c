#include "compiler/rewrite/shape_arithmetic.h"

#include "base/integers.h"

#include <string.h>

enum {
  MAX_ITEMS = 2 * TV_MAX_INPUT_RANK, // a padding has two for each axis
  MAX_BOUND_DEPTH = 8,
};

static bool is_integral(const tv_type *type) {
  return tv_is_integer(type->element) || type->element == TV_BOOL;
}

// The largest values of u64 stay unknown, so that all arithmetic here is signed.
static bool constant_item(const tv_value *value, int64_t index, int64_t *out_item) {
  if (!tv_defined_by(value, TV_OP_CONSTANT) || !is_integral(value->type))
    return false;
  const tv_tensor *tensor = tv_node_tensor(value->node, TV_ATTR_VALUE);
  *out_item = tv_decode_integer(value->type->element, tv_tensor_bits(tensor, index));
  return *out_item >= 0 || tv_is_signed(value->type->element);
}

typedef struct {
  tv_value *list;
  int64_t index;
} item;

// Traces an element back through one op that only moves it. False if its producer is not such an op.
static bool step_back(item *at) {
  const tv_node *node = at->list->node;
  if (!node)
    return false;
  if (node->op == TV_OP_CONCATENATE && tv_node_integer(node, TV_ATTR_DIMENSION) == 0) {
    int part = 0;
    while (at->index >= tv_operand(node, part)->type->count)
      at->index -= tv_operand(node, part++)->type->count;
    at->list = tv_operand(node, part);
    return true;
  }
  if (node->op == TV_OP_SLICE && at->list->type->rank == 1)
    at->index = tv_node_integers(node, TV_ATTR_START_INDICES).items[0] +
                at->index * tv_node_integers(node, TV_ATTR_STRIDES).items[0];
  else if ((node->op == TV_OP_BROADCAST_IN_DIM || node->op == TV_OP_BROADCAST) &&
           tv_operand(node, 0)->type->count == 1)
    at->index = 0;
  else if (node->op != TV_OP_RESHAPE)
    return false;
  at->list = tv_operand(node, 0);
  return true;
}

static item origin_of(item at) {
  while (step_back(&at))
    continue;
  return at;
}

bool tv_known_item(tv_value *list, int64_t index, int64_t *out_item) {
  item origin = origin_of((item){list, index});
  return constant_item(origin.list, origin.index, out_item);
}

static bool divide(tv_op op, int64_t a, int64_t b, int64_t *out_result) {
  if (b == 0 || (a == INT64_MIN && b == -1))
    return false;
  *out_result = op == TV_OP_DIVIDE ? a / b : a % b;
  return true;
}

// Booleans are 0 and 1, and the caller wraps the result to its type.
static bool evaluate(const tv_node *node, const int64_t *operands, int64_t *out_result) {
  int64_t a = operands[0], b = operands[1], c = operands[2];
  switch (node->op) {
    // clang-format off
  case TV_OP_ABS:      *out_result = a < 0 ? (int64_t)-(uint64_t)a : a; return true;
  case TV_OP_ADD:      *out_result = (int64_t)((uint64_t)a + (uint64_t)b); return true;
  case TV_OP_AND:      *out_result = a & b; return true;
  case TV_OP_CLAMP:    *out_result = tv_min(tv_max(a, b), c); return true;
  case TV_OP_CONVERT:  *out_result = a; return true;
  case TV_OP_MAXIMUM:  *out_result = tv_max(a, b); return true;
  case TV_OP_MINIMUM:  *out_result = tv_min(a, b); return true;
  case TV_OP_MULTIPLY: *out_result = (int64_t)((uint64_t)a * (uint64_t)b); return true;
  case TV_OP_NEGATE:   *out_result = (int64_t)-(uint64_t)a; return true;
  case TV_OP_NOT:      *out_result = tv_result(node, 0)->type->element == TV_BOOL ? !a : ~a; return true;
  case TV_OP_OR:       *out_result = a | b; return true;
  case TV_OP_SELECT:   *out_result = a ? b : c; return true;
  case TV_OP_SIGN:     *out_result = (a > 0) - (a < 0); return true;
  case TV_OP_SUBTRACT: *out_result = (int64_t)((uint64_t)a - (uint64_t)b); return true;
  case TV_OP_XOR:      *out_result = a ^ b; return true;
  // clang-format on
  case TV_OP_COMPARE:
    *out_result = tv_comparison_holds(tv_node_string(node, TV_ATTR_COMPARISON_DIRECTION), a < b, a == b);
    return true;
  case TV_OP_DIVIDE:
  case TV_OP_REMAINDER:
    return divide(node->op, a, b, out_result);
  default:
    return false;
  }
}

static bool fold_item(const tv_node *node, int64_t index, int64_t *out_item) {
  if (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE)
    return tv_known_item(tv_result(node, 0), index, out_item);
  int64_t operands[3] = {0};
  for (int i = 0; i < node->operands.count; i++) {
    tv_value *operand = tv_operand(node, i);
    if (node->op == TV_OP_BITCAST_CONVERT ||
        !constant_item(operand, operand->type->rank ? index : 0, &operands[i]))
      return false;
  }
  return evaluate(node, operands, out_item);
}

tv_value *tv_fold_shape_arithmetic(tv_graph_builder *graph, const tv_node *node) {
  if (node->results.count != 1 || node->op == TV_OP_CONSTANT)
    return NULL;
  const tv_type *type = tv_result(node, 0)->type;
  if (!is_integral(type) || type->count == 0 || type->count > MAX_ITEMS)
    return NULL;
  size_t size = (size_t)tv_elements[type->element].bytes;
  char data[MAX_ITEMS * sizeof(uint64_t)];
  for (int64_t i = 0; i < type->count; i++) {
    int64_t number;
    if (!fold_item(node, i, &number))
      return NULL;
    uint64_t bits = type->element == TV_BOOL ? number != 0 : tv_encode_integer(type->element, number);
    memcpy(data + (size_t)i * size, &bits, size);
  }
  return tv_g_constant(
      graph, (tv_tensor){type, tv_arena_copy(graph->arena, data, (size_t)type->count, size), false});
}

// Sizes fit 32 bits, so a conversion to that many or more keeps them.
static item before_conversions(item at) {
  at = origin_of(at);
  while (tv_defined_by(at.list, TV_OP_CONVERT) && tv_elements[at.list->type->element].bits >= 32 &&
         tv_is_integer(tv_operand(at.list->node, 0)->type->element))
    at = origin_of((item){tv_operand(at.list->node, 0), at.index});
  return at;
}

bool tv_known_excess(tv_value *list, tv_value *base, int64_t index, int64_t *out_excess) {
  item sum = before_conversions((item){list, index}), wanted = before_conversions((item){base, index});
  for (int side = 0; side < 2 && tv_defined_by(sum.list, TV_OP_ADD); side++) {
    item term = before_conversions((item){tv_operand(sum.list->node, side), sum.index});
    if (term.list == wanted.list && term.index == wanted.index)
      return tv_known_item(tv_operand(sum.list->node, 1 - side), sum.index, out_excess);
  }
  return false;
}

static int64_t bound_of(item at, int depth) {
  at = before_conversions(at);
  int64_t known, other;
  if (constant_item(at.list, at.index, &known))
    return known;
  const tv_node *node = at.list->node;
  if (!node || depth == MAX_BOUND_DEPTH || tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE ||
      node->operands.count != 2)
    return TV_DYNAMIC;
  int64_t a = bound_of((item){tv_operand(node, 0), at.index}, depth + 1);
  int64_t b = bound_of((item){tv_operand(node, 1), at.index}, depth + 1);
  if (node->op == TV_OP_MINIMUM)
    return a == TV_DYNAMIC || b == TV_DYNAMIC ? tv_max(a, b) : tv_min(a, b);
  // Each of these is monotonic in the operands that are not constant.
  bool is_right_known = tv_known_item(tv_operand(node, 1), at.index, &other);
  bool is_either_known = is_right_known || tv_known_item(tv_operand(node, 0), at.index, &other);
  bool is_monotonic = node->op == TV_OP_ADD || node->op == TV_OP_MAXIMUM ||
                      (node->op == TV_OP_MULTIPLY && is_either_known) ||
                      ((node->op == TV_OP_SUBTRACT || node->op == TV_OP_DIVIDE) && is_right_known);
  bool are_sizes = a >= 0 && b >= 0 && a <= INT32_MAX && b <= INT32_MAX;
  return is_monotonic && are_sizes && evaluate(node, (int64_t[]){a, b, 0}, &known) ? known : TV_DYNAMIC;
}

int64_t tv_item_bound(tv_value *list, int64_t index) {
  return bound_of((item){list, index}, 0);
}

tv_value *tv_g_item(tv_graph_builder *graph, tv_value *list, int64_t index) {
  const tv_dims none = {0};
  return tv_g_convert(graph, tv_g_view(graph, list, &none, &none, index), TV_I64);
}
