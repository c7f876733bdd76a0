// Instruction selection for arithmetic in general registers.
#include "cpu/x86/values.h"

#include "base/integers.h"

enum {
  SUB = X86_W | 0x2b,
  XOR = X86_W | 0x33,
  SHLX = X86_VEX | X86_66 | X86_0F38 | X86_W | 0xf7,
  POPCNT = X86_F3 | X86_W | X86_0F | 0xb8,
  LZCNT = X86_F3 | X86_W | X86_0F | 0xbd,
};

tv_x86_condition tv_x86_condition_for(tv_kernel_op op, tv_element element) {
  if (op == TV_K_LT)
    return tv_is_signed(element) ? X86_LESS : X86_BELOW;
  if (op == TV_K_LE)
    return tv_is_signed(element) ? X86_LESS_OR_EQUAL : X86_BELOW_OR_EQUAL;
  return op == TV_K_EQ ? X86_EQUAL : X86_NOT_EQUAL;
}

static tv_x86_register *count_bits(tv_x86_builder *builder, tv_kernel_op op, int bits, tv_x86_register *a) {
  a = tv_x86_general_op(builder, X86_TIED, X86_AND, a, tv_x86_integer(builder, tv_low_bits(bits)));
  if (op == TV_K_POPCOUNT)
    return tv_x86_general_op(builder, X86_UNARY, POPCNT, a, NULL);
  return tv_x86_general_op(builder, X86_TIED, SUB, tv_x86_general_op(builder, X86_UNARY, LZCNT, a, NULL),
                           tv_x86_integer(builder, 64 - (uint64_t)bits));
}

static tv_x86_register *tied(tv_x86_builder *builder, int opcode, tv_x86_register *a, tv_x86_register *b) {
  return tv_x86_general_op(builder, X86_TIED, opcode, a, b);
}

static tv_x86_register *shifted(tv_x86_builder *builder, int opcode, tv_x86_register *a, int count) {
  return tv_x86_general_op(builder, X86_BINARY, opcode, tv_x86_integer(builder, (uint64_t)count), a);
}

// Granlund and Montgomery's multiplication by a reciprocal of 65 bits, for a divisor of 2 or more.
static tv_x86_register *divide_by_constant(tv_x86_builder *builder, bool is_signed, tv_x86_register *a,
                                           uint64_t divisor) {
  __extension__ typedef unsigned __int128 wide;
  int length = 64 - __builtin_clzll(divisor - 1);
  uint64_t excess = is_signed ? UINT64_C(1) << (length - 1) : (UINT64_C(2) << (length - 1)) - divisor;
  tv_x86_register *reciprocal = tv_x86_integer(builder, (uint64_t)(((wide)excess << 64) / divisor) + 1);
  tv_x86_register *high = tv_x86_general_op(
      builder, X86_DIVIDE, X86_HIGH_PRODUCT | (is_signed ? X86_SIGNED_DIVISION : 0), a, reciprocal);
  if (is_signed) {
    tv_x86_register *floored = shifted(builder, X86_SARX, tied(builder, X86_ADD, high, a), length - 1);
    return tied(builder, SUB, floored, shifted(builder, X86_SARX, a, 63));
  }
  tv_x86_register *half_of_rest = shifted(builder, X86_SHRX, tied(builder, SUB, a, high), 1);
  return shifted(builder, X86_SHRX, tied(builder, X86_ADD, half_of_rest, high), length - 1);
}

static tv_x86_register *divide(tv_x86_builder *builder, tv_kernel_op op, tv_x86_register *a,
                               const tv_x86_value *divisor) {
  bool is_signed = tv_is_signed(divisor->type.element);
  tv_x86_register *b = tv_x86_in_general(builder, divisor);
  if (divisor->parts[0] || divisor->bits < 2 ||
      (is_signed && tv_decode_integer(divisor->type.element, divisor->bits) < 0))
    return tv_x86_general_op(builder, X86_DIVIDE,
                             (is_signed ? X86_SIGNED_DIVISION : 0) | (op == TV_K_REM ? X86_REMAINDER : 0), a,
                             b);
  tv_x86_register *quotient = divide_by_constant(builder, is_signed, a, divisor->bits);
  return op == TV_K_DIV ? quotient : tied(builder, SUB, a, tied(builder, X86_IMUL, quotient, b));
}

static tv_x86_register *compute(tv_x86_builder *builder, tv_kernel_op op, const tv_x86_value *scalars) {
  static const int opcodes[TV_K_COUNT] = {[TV_K_ADD] = X86_ADD, [TV_K_SUB] = SUB,   [TV_K_MUL] = X86_IMUL,
                                          [TV_K_AND] = X86_AND, [TV_K_OR] = X86_OR, [TV_K_XOR] = XOR};
  tv_element element = scalars[0].type.element;
  tv_x86_register *a = tv_x86_in_general(builder, &scalars[0]);
  if (op == TV_K_DIV || op == TV_K_REM)
    return divide(builder, op, a, &scalars[1]);
  if (op == TV_K_POPCOUNT || op == TV_K_CLZ)
    return count_bits(builder, op, tv_elements[element].bits, a);
  tv_x86_register *b = tv_x86_in_general(builder, &scalars[1]);
  switch (op) {
  case TV_K_MIN:
    return tv_x86_choose(builder, a, tv_x86_condition_for(TV_K_LT, element), b, a, b);
  case TV_K_MAX:
    return tv_x86_choose(builder, a, tv_x86_condition_for(TV_K_LT, element), b, b, a);
  case TV_K_SHL:
    return tv_x86_extend(builder, element, tv_x86_general_op(builder, X86_BINARY, SHLX, b, a));
  case TV_K_SHR:
    return tv_x86_general_op(builder, X86_BINARY, tv_is_signed(element) ? X86_SARX : X86_SHRX, b, a);
  default:
    TV_CHECK(builder->function.arena, opcodes[op]);
    a = tied(builder, opcodes[op], a, b);
    return tv_x86_can_overflow(op) ? tv_x86_extend(builder, element, a) : a;
  }
}

tv_x86_test tv_x86_test_of(tv_x86_builder *builder, const tv_x86_value *condition) {
  if (condition->test)
    return *condition->test;
  return (tv_x86_test){tv_x86_in_general(builder, condition), tv_x86_integer(builder, 0), X86_NOT_EQUAL};
}

tv_x86_value tv_x86_on_general(tv_x86_builder *builder, tv_kernel_op op, const tv_x86_value *scalars,
                               int count) {
  tv_x86_value result = {.type = scalars[count - 1].type};
  if (op == TV_K_SELECT) {
    tv_x86_test test = tv_x86_test_of(builder, scalars);
    tv_x86_register *if_true = tv_x86_in_general(builder, &scalars[1]),
                    *if_false = tv_x86_in_general(builder, &scalars[2]);
    result.parts[0] = tv_x86_choose(builder, test.a, test.condition, test.b, if_true, if_false);
  } else if (tv_x86_is_comparison(op)) {
    tv_x86_test *test = TV_NEW(builder->function.arena, tv_x86_test);
    test->a = tv_x86_in_general(builder, &scalars[0]);
    test->b = tv_x86_in_general(builder, &scalars[1]);
    test->condition = tv_x86_condition_for(op, result.type.element);
    result = (tv_x86_value){{TV_BOOL, 1}, .test = test};
    result.parts[0] = tv_x86_choose(builder, test->a, test->condition, test->b, tv_x86_integer(builder, 1),
                                    tv_x86_integer(builder, 0));
  } else {
    result.parts[0] = compute(builder, op, scalars);
  }
  return result;
}
