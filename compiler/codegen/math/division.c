// A float division finds the quotient. None of this needs it to be correctly rounded.
#include "compiler/codegen/math/division.h"

#include "compiler/codegen/math/math_parts.h"

#include <math.h>

// A quotient with this many bits fewer than the mantissa is within a half of the true one.
enum { SPARE_BITS = 4 };

// For x and y of 0 or more with such a quotient. The nearest integer is the truncated quotient or one more,
// and an FMA with the right one is exact.
static tv_inst *short_remainder(tv_kernel_builder *builder, tv_inst *x, tv_inst *y) {
  tv_inst *inverse = reciprocal(builder, y);
  bool multiplies = inverse->op == TV_K_CONSTANT && inverse->immediate;
  tv_inst *q = multiplies ? times(builder, x, inverse) : tv_k_binary(builder, TV_K_DIV, x, y);
  q = tv_k_unary(builder, TV_K_RINT, q);
  y = at_most(builder, y, largest_finite(y));
  tv_inst *negated = tv_k_unary(builder, TV_K_NEG, y);
  tv_inst *with_one_less = tv_k_fma(builder, with_real(builder, TV_K_SUB, q, 1), negated, x);
  return tv_k_select(builder, tv_k_binary(builder, TV_K_LT, with_one_less, y), with_one_less,
                     tv_k_fma(builder, q, negated, x));
}

// While any lane's quotient is too long, long division takes its leading bits, with y times a power of two.
tv_inst *tv_emit_float_remainder(tv_kernel_builder *builder, tv_inst *x, tv_inst *y) {
  int mantissa_bits = format_of(x)->mantissa_bits;
  // Every remainder of a subnormal divisor is flushed, as is every one of the least normal number.
  y = magnitude(builder, y);
  y = tv_k_select(builder, with_integer(builder, TV_K_EQ, as_unsigned(builder, y), 0), y,
                  at_least(builder, y, smallest_normal(y)));

  tv_inst_block *current = tv_hoist_effects(builder, x, y);
  tv_inst *left = tv_k_variable(
      builder, tv_k_splat(builder, magnitude(builder, x), (int)tv_max(x->type.lanes, y->type.lanes)));
  tv_k_loop(builder);
  tv_inst *dividend = tv_k_get(builder, left);
  tv_inst *least_divisor = with_real(builder, TV_K_MUL, dividend, ldexp(1, SPARE_BITS + 1 - mantissa_bits));
  tv_inst *is_long = tv_k_binary(builder, TV_K_LT, y, least_divisor);
  tv_k_break_unless(builder, tv_any_lane(builder, is_long, x));
  tv_inst *exponent = bitwise(builder, TV_K_AND, least_divisor, real_like(builder, x, INFINITY));
  tv_inst *digits = with_integer(builder, TV_K_AND, as_unsigned(builder, y), tv_low_bits(mantissa_bits));
  tv_inst *shorter = short_remainder(builder, dividend, bitwise(builder, TV_K_OR, exponent, digits));
  tv_k_set(builder, left, tv_k_select(builder, is_long, shorter, dividend));
  tv_k_end(builder);
  dividend = tv_k_get(builder, left);
  builder->block = current;
  return add_sign_of(builder, short_remainder(builder, dividend, y), x);
}

// For integers a, of SPARE_BITS fewer bits than the mantissa, and b. The reciprocal is raised by more than
// the rounding errors, so a whole quotient is never missed, and by too little to carry any other to the next.
static tv_inst *raised_quotient(tv_kernel_builder *builder, tv_inst *a, tv_inst *b) {
  tv_inst *raised_one = real_like(builder, b, 1 + ldexp(1, SPARE_BITS - 2 - format_of(b)->mantissa_bits));
  return times(builder, a, tv_k_binary(builder, TV_K_DIV, raised_one, b));
}

static tv_inst *quotient_of_short_integers(tv_kernel_builder *builder, tv_inst *a, tv_inst *b) {
  tv_element element = a->type.element;
  bool is_word = tv_elements[element].bits == 32;
  tv_element word = is_word ? element : TV_I32, real = is_word ? TV_F64 : TV_F32;
  tv_inst *quotient = raised_quotient(builder, tv_k_convert(builder, tv_k_convert(builder, a, word), real),
                                      tv_k_convert(builder, tv_k_convert(builder, b, word), real));
  return tv_k_convert(builder, tv_k_convert(builder, quotient, word), element);
}

// Most 64-bit integers are small. Those pass to and from f64 in the low bits of a large number, and only a
// vector with a large one is divided lane by lane.
static tv_inst *quotient_of_long_integers(tv_kernel_builder *builder, tv_inst *a, tv_inst *b) {
  enum { SMALL_BITS = DBL_MANT_DIG - 1 - SPARE_BITS };
  // A division and a remainder share one branch.
  const void *key[] = {a, b};
  void **made = tv_map_place(builder->arena, &builder->made, key, sizeof key);
  if (*made)
    return *made;
  tv_inst *shifter = tv_k_real(builder, TV_F64, 0x1.8p52), *reals[2], *bits = tv_k_bits(builder, TV_U64, 0);
  uint64_t offset = (uint64_t)tv_is_signed(a->type.element) << (SMALL_BITS - 1);
  for (int i = 0; i < 2; i++) {
    tv_inst *operand = as_unsigned(builder, i ? b : a);
    tv_inst *shifted = tv_k_bitcast(builder, plus(builder, operand, as_unsigned(builder, shifter)), TV_F64);
    reals[i] = minus(builder, shifted, shifter);
    bits = tv_k_binary(builder, TV_K_OR, bits, with_integer(builder, TV_K_ADD, operand, offset));
  }
  tv_inst *quotient = tv_k_unary(builder, TV_K_TRUNC, raised_quotient(builder, reals[0], reals[1]));
  quotient =
      minus(builder, as_unsigned(builder, plus(builder, quotient, shifter)), as_unsigned(builder, shifter));
  tv_inst *is_large = with_integer(builder, TV_K_NE, with_integer(builder, TV_K_SHR, bits, SMALL_BITS), 0);

  tv_inst_block *current = tv_hoist_effects(builder, a, b);
  tv_inst *result = tv_k_variable(builder, tv_k_bitcast(builder, quotient, a->type.element));
  tv_inst *kept = tv_k_variable(builder, a); // reading it keeps the division inside the branch
  tv_k_if(builder, tv_any_lane(builder, is_large, a));
  tv_k_set(builder, result, tv_k_binary(builder, TV_K_DIV, tv_k_get(builder, kept), b));
  tv_k_end(builder);
  result = tv_k_get(builder, result);
  builder->block = current;
  return *made = result;
}

// The upper half of a product of 64-bit integers, from four products of 32 bits.
static tv_inst *high_product(tv_kernel_builder *builder, tv_inst *a, uint64_t b) {
  tv_inst *low = with_integer(builder, TV_K_AND, a, UINT32_MAX),
          *high = with_integer(builder, TV_K_SHR, a, 32);
  tv_inst *first = with_integer(builder, TV_K_SHR, with_integer(builder, TV_K_MUL, low, b & UINT32_MAX), 32);
  first = plus(builder, first, with_integer(builder, TV_K_MUL, high, b & UINT32_MAX));
  tv_inst *second = plus(builder, with_integer(builder, TV_K_AND, first, UINT32_MAX),
                         with_integer(builder, TV_K_MUL, low, b >> 32));
  tv_inst *carries =
      plus(builder, with_integer(builder, TV_K_SHR, first, 32), with_integer(builder, TV_K_SHR, second, 32));
  return plus(builder, carries, with_integer(builder, TV_K_MUL, high, b >> 32));
}

// Granlund and Montgomery's multiplication by a reciprocal, for a divisor that is positive and no power of
// two. The reciprocal has 65 bits, or 64 for the magnitude of a signed integer.
static tv_inst *quotient_by_long_constant(tv_kernel_builder *builder, tv_inst *a, uint64_t divisor) {
  __extension__ typedef unsigned __int128 wide;
  int shift = 63 - __builtin_clzll(divisor);
  if (!tv_is_signed(a->type.element)) {
    tv_inst *high =
        high_product(builder, a, (uint64_t)(((wide)((UINT64_C(2) << shift) - divisor) << 64) / divisor) + 1);
    tv_inst *half_of_rest = with_integer(builder, TV_K_SHR, minus(builder, a, high), 1);
    return with_integer(builder, TV_K_SHR, plus(builder, half_of_rest, high), shift);
  }
  tv_inst *signs = tv_k_select(builder, with_integer(builder, TV_K_LT, a, 0),
                               integer_like(builder, a, UINT64_MAX), integer_like(builder, a, 0));
  tv_inst *size = as_unsigned(builder, minus(builder, tv_k_binary(builder, TV_K_XOR, a, signs), signs));
  tv_inst *high = high_product(builder, size, (uint64_t)(((wide)1 << (64 + shift)) / divisor) + 1);
  tv_inst *quotient = as_signed(builder, with_integer(builder, TV_K_SHR, high, shift));
  return minus(builder, tv_k_binary(builder, TV_K_XOR, quotient, signs), signs);
}

// Processors divide integers one at a time. Back ends multiply in place of dividing by a constant, but with
// 64 bits they too go lane by lane.
tv_inst *tv_emit_integer_division(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a, tv_inst *b) {
  enum { FEWEST_LANES = 4 };
  bool is_long = format_of(a)->bits == 64, is_constant = b->op == TV_K_CONSTANT;
  bool needs_reciprocal = is_long && (int64_t)b->immediate > 0 && b->immediate & (b->immediate - 1);
  if (!builder->has_fast_f64 || (is_constant && !needs_reciprocal) ||
      tv_max(a->type.lanes, b->type.lanes) < FEWEST_LANES)
    return tv_k_binary(builder, op, a, b);
  tv_inst *quotient = is_constant ? quotient_by_long_constant(builder, a, b->immediate)
                      : is_long   ? quotient_of_long_integers(builder, a, b)
                                  : quotient_of_short_integers(builder, a, b);
  return op == TV_K_DIV ? quotient : minus(builder, a, times(builder, quotient, b));
}
