// Formulas for the integer instructions that AVX2 lacks, which would otherwise go lane by lane.
#include "cpu/x86/values.h"

#include "base/integers.h"

// The highest set bit is copied to all lower ones, and the zeros that remain are counted.
static tv_x86_value count_leading_zeros(tv_x86_builder *builder, const tv_x86_value *a) {
  int bits = tv_elements[a->type.element].bits;
  tv_x86_value ones = *a;
  for (int count = 1; count < bits; count *= 2)
    ones =
        tv_x86_binary(builder, TV_K_OR, ones, tv_x86_with_constant(builder, TV_K_SHR, ones, (uint64_t)count));
  ones = tv_x86_with_constant(builder, TV_K_XOR, ones, UINT64_MAX);
  return tv_x86_arithmetic(builder, TV_K_POPCOUNT, &ones, 1);
}

// A negative dividend is raised first, so that the shift truncates.
static tv_x86_value divide_by_power_of_two(tv_x86_builder *builder, tv_kernel_op op, tv_x86_value a,
                                           uint64_t divisor) {
  tv_x86_value raised = a;
  if (tv_is_signed(a.type.element)) {
    tv_x86_value signs =
        tv_x86_with_constant(builder, TV_K_SHR, a, (uint64_t)tv_elements[a.type.element].bits - 1);
    raised = tv_x86_binary(builder, TV_K_ADD, a, tv_x86_with_constant(builder, TV_K_AND, signs, divisor - 1));
  } else if (op == TV_K_REM) {
    return tv_x86_with_constant(builder, TV_K_AND, a, divisor - 1);
  }
  if (op == TV_K_DIV)
    return tv_x86_with_constant(builder, TV_K_SHR, raised, (uint64_t)__builtin_ctzll(divisor));
  return tv_x86_binary(builder, TV_K_SUB, a, tv_x86_with_constant(builder, TV_K_AND, raised, -divisor));
}

// The reciprocal is raised by more than the rounding errors, so a whole quotient is never missed, and by too
// little to carry any other to the next integer.
static tv_x86_value divide_as_floats(tv_x86_builder *builder, tv_kernel_op op, tv_x86_value a,
                                     tv_x86_value b) {
  tv_element element = a.type.element, real = tv_elements[element].bits == 32 ? TV_F64 : TV_F32;
  double reciprocal =
      (real == TV_F64 ? 1 + 0x1p-40 : 1 + 0x1p-20) / (double)tv_decode_integer(element, b.bits);
  tv_x86_value quotient = tv_x86_with_constant(builder, TV_K_MUL, tv_x86_convert(builder, &a, real),
                                               tv_encode_real(real, reciprocal));
  if (element == TV_U32) // a third or less of which fits
    quotient = tv_x86_convert(builder, &quotient, TV_I32);
  quotient = tv_x86_convert(builder, &quotient, element);
  quotient = a.twin ? tv_x86_packed(builder, quotient) : quotient;
  return op == TV_K_DIV ? quotient
                        : tv_x86_binary(builder, TV_K_SUB, a, tv_x86_binary(builder, TV_K_MUL, quotient, b));
}

// TV_DOT_U8_I8, the only dot of bytes on x86. The signed bytes go into the upper halves of 16-bit lanes,
// which multiplies them by 256.
static tv_x86_value dot_of_bytes(tv_x86_builder *builder, const tv_x86_value *operands) {
  tv_x86_value even = tv_x86_binary(
      builder, TV_K_MUL_PAIRS, tv_x86_with_constant(builder, TV_K_AND, operands[0], 0x00ff00ff),
      tv_x86_with_constant(builder, TV_K_AND, tv_x86_with_constant(builder, TV_K_SHL, operands[1], 8),
                           0xff00ff00));
  tv_x86_value odd =
      tv_x86_binary(builder, TV_K_MUL_PAIRS,
                    tv_x86_with_constant(builder, TV_K_AND,
                                         tv_x86_with_constant(builder, TV_K_SHR, operands[0], 8), 0x00ff00ff),
                    tv_x86_with_constant(builder, TV_K_AND, operands[1], 0xff00ff00));
  tv_x86_value products =
      tv_x86_with_constant(builder, TV_K_SHR, tv_x86_binary(builder, TV_K_ADD, even, odd), 8);
  return tv_x86_binary(builder, TV_K_ADD, products, operands[2]);
}

bool tv_x86_expand(tv_x86_builder *builder, tv_kernel_op op, const tv_x86_value *operands,
                   tv_x86_value *out) {
  tv_element element = operands[0].type.element;
  bool is_narrow_vector = operands[0].type.lanes > 1 && tv_elements[element].bits <= 32;
  if (op == TV_K_DOT) {
    *out = dot_of_bytes(builder, operands);
    return true;
  }
  if (op == TV_K_CLZ && is_narrow_vector) {
    *out = count_leading_zeros(builder, operands);
    return true;
  }
  if ((op != TV_K_DIV && op != TV_K_REM) || tv_is_float(element) || operands[1].parts[0])
    return false;
  int64_t divisor = tv_decode_integer(element, operands[1].bits);
  if (divisor > 0 && (divisor & (divisor - 1)) == 0)
    *out = divide_by_power_of_two(builder, op, operands[0], (uint64_t)divisor);
  else if (is_narrow_vector)
    *out = divide_as_floats(builder, op, operands[0], operands[1]);
  else
    return false;
  return true;
}
