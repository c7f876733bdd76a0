// Interval arithmetic, which is exact on single numbers. It follows only results of up to 32 bits that fit
// their type, so that nothing wraps.
#include "compiler/rewrite/value_ranges.h"

#include "base/integers.h"
#include "compiler/rewrite/graph_builder.h"

enum { DEEPEST_EXPRESSION = 64 }; // bounds the recursion

static const tv_interval unbounded = {INT64_MIN, INT64_MAX}, either = {0, 1};

typedef struct {
  tv_interval range;
  int64_t epoch; // in which it was found; 0 for never
} entry;

struct tv_value_ranges {
  entry *entries; // by value id
  int64_t epoch;
  int depth;
};

tv_value_ranges *tv_value_ranges_create(const tv_module *module) {
  tv_value_ranges *ranges = TV_NEW(module->types->arena, tv_value_ranges);
  *ranges = (tv_value_ranges){TV_NEW_ARRAY(module->types->arena, entry, module->value_count), .epoch = 1};
  return ranges;
}

void tv_assume_range(tv_value_ranges *ranges, const tv_value *parameter, tv_interval range) {
  ranges->entries[parameter->id] = (entry){range, ++ranges->epoch};
}

static bool is_small(tv_interval a) {
  return a.min >= INT32_MIN && a.max <= INT32_MAX;
}

static bool holds(tv_element element, int64_t number) {
  return (number >= 0 || tv_is_signed(element)) &&
         tv_decode_integer(element, tv_encode_integer(element, number)) == number;
}

static tv_interval hull(tv_interval a, tv_interval b) {
  return (tv_interval){tv_min(a.min, b.min), tv_max(a.max, b.max)};
}

static tv_interval between(int64_t a, int64_t b) {
  return (tv_interval){tv_min(a, b), tv_max(a, b)};
}

static tv_interval lesser(tv_interval a, tv_interval b) {
  return (tv_interval){tv_min(a.min, b.min), tv_min(a.max, b.max)};
}

static tv_interval greater(tv_interval a, tv_interval b) {
  return (tv_interval){tv_max(a.min, b.min), tv_max(a.max, b.max)};
}

static tv_interval compare(const char *direction, tv_interval a, tv_interval b) {
  const bool may_be[] = {a.min < b.max, a.min <= b.max && b.min <= a.max, a.max > b.min}; // less, equal, more
  tv_interval result = {1, 0};
  for (int i = 0; i < TV_COUNT_OF(may_be); i++) {
    bool answer = tv_comparison_holds(direction, i == 0, i == 1);
    result = may_be[i] ? hull(result, between(answer, answer)) : result;
  }
  return result;
}

// On small operands.
static tv_interval compute(tv_op op, tv_interval a, tv_interval b) {
  bool is_plain_division = a.min >= 0 && b.min > 0 && b.min == b.max;
  bool are_natural_numbers = a.min == a.max && b.min == b.max && a.min >= 0 && b.min >= 0;
  switch (op) {
  case TV_OP_ADD:
    return (tv_interval){a.min + b.min, a.max + b.max};
  case TV_OP_SUBTRACT:
    return (tv_interval){a.min - b.max, a.max - b.min};
  case TV_OP_NEGATE:
    return (tv_interval){-a.max, -a.min};
  case TV_OP_MULTIPLY:
    return hull(between(a.min * b.min, a.min * b.max), between(a.max * b.min, a.max * b.max));
  case TV_OP_DIVIDE:
    return is_plain_division ? (tv_interval){a.min / b.min, a.max / b.min} : unbounded;
  case TV_OP_REMAINDER:
    if (!is_plain_division)
      return unbounded;
    return a.min / b.min == a.max / b.min ? between(a.min % b.min, a.max % b.min) : between(0, b.min - 1);
  case TV_OP_SIGN:
    return lesser(greater(a, between(-1, -1)), between(1, 1));
  case TV_OP_AND:
    return are_natural_numbers ? between(a.min & b.min, a.min & b.min) : unbounded;
  case TV_OP_XOR:
    return are_natural_numbers ? between(a.min ^ b.min, a.min ^ b.min) : unbounded;
  case TV_OP_SHIFT_RIGHT_ARITHMETIC:
    return are_natural_numbers && b.min < 32 ? between(a.min >> b.min, a.min >> b.min) : unbounded;
  default:
    return unbounded;
  }
}

static tv_interval range_of_logic(tv_op op, const tv_interval *operands) {
  if (op == TV_OP_AND || op == TV_OP_OR)
    return (op == TV_OP_AND ? lesser : greater)(operands[0], operands[1]);
  return op == TV_OP_NOT ? between(1 - operands[0].max, 1 - operands[0].min) : either;
}

static tv_interval range_of_node(tv_value_ranges *ranges, const tv_node *node) {
  tv_interval operands[3] = {0};
  if (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE && node->op != TV_OP_RESHAPE)
    return unbounded;
  for (int i = 0; i < node->operands.count && i < TV_COUNT_OF(operands); i++) {
    if (tv_is_float(tv_operand(node, i)->type->element))
      return unbounded;
    operands[i] = tv_range_of(ranges, tv_operand(node, i));
  }
  tv_element element = tv_result(node, 0)->type->element;
  tv_interval result = operands[0];
  switch (node->op) {
  case TV_OP_RESHAPE:
    return result;
  case TV_OP_COMPARE:
    return compare(tv_node_string(node, TV_ATTR_COMPARISON_DIRECTION), operands[0], operands[1]);
  case TV_OP_SELECT:
    return hull(operands[operands[0].max ? 1 : 2], operands[operands[0].min ? 1 : 2]);
  case TV_OP_MINIMUM:
    return lesser(operands[0], operands[1]);
  case TV_OP_MAXIMUM:
    return greater(operands[0], operands[1]);
  case TV_OP_CLAMP:
    return lesser(greater(operands[1], operands[0]), operands[2]);
  case TV_OP_CONVERT:
    break;
  default:
    if (element == TV_BOOL)
      return range_of_logic(node->op, operands);
    if (node->op == TV_OP_SHIFT_RIGHT_ARITHMETIC && !tv_is_signed(element))
      return unbounded; // it takes the top bit for a sign
    result = is_small(operands[0]) && is_small(operands[1]) ? compute(node->op, operands[0], operands[1])
                                                            : unbounded;
  }
  return is_small(result) && holds(element, result.min) && holds(element, result.max) ? result : unbounded;
}

static tv_interval find_range(tv_value_ranges *ranges, const tv_value *value) {
  tv_element element = value->type->element;
  uint64_t bits;
  if (!value->node || tv_is_float(element) || ranges->depth == DEEPEST_EXPRESSION)
    return unbounded;
  if (tv_is_splat(value, &bits)) {
    int64_t number = tv_decode_integer(element, bits);
    return is_small(between(number, number)) && holds(element, number) ? between(number, number) : unbounded;
  }
  ranges->depth++;
  tv_interval range = range_of_node(ranges, value->node);
  ranges->depth--;
  return range;
}

tv_interval tv_range_of(tv_value_ranges *ranges, const tv_value *value) {
  entry *known = &ranges->entries[value->id];
  if (value->node ? known->epoch != ranges->epoch : !known->epoch) {
    tv_interval range = find_range(ranges, value);
    *known = (entry){value->type->element == TV_BOOL && !is_small(range) ? either : range, ranges->epoch};
  }
  return known->range;
}
