// A narrow float's exponent and mantissa, shifted left and rebiased, are those of the wide float. Only
// subnormals need float arithmetic, and they are normal numbers in the wide type.
#include "compiler/codegen/math/narrow_floats.h"

#include "compiler/codegen/math/elementwise.h"
#include "compiler/codegen/math/formula.h"

#include <math.h>

static int magnitude_bits(const tv_element_info *format) {
  return format->exponent_bits + format->mantissa_bits;
}

// True of the one format that holds only powers of two: it has no sign, no zero and no subnormals.
static bool is_bare_exponent(const tv_element_info *format) {
  return format->mantissa_bits == 0;
}

static double smallest_normal(const tv_element_info *format) {
  return ldexp(1, 1 - format->exponent_bias);
}

// What to add to the narrow format's fields once they stand in the wide one's places.
static uint64_t bias_difference(const tv_element_info *narrow, const tv_element_info *wide) {
  return (uint64_t)(wide->exponent_bias - narrow->exponent_bias) << wide->mantissa_bits;
}

// The comparison is signed, which more processors have. Neither side has its top bit set.
static tv_inst *is_below(tv_kernel_builder *builder, tv_inst *magnitude, uint64_t limit) {
  return with_integer(builder, TV_K_LT, as_signed(builder, magnitude), limit);
}

// Adds what makes dropping the low `count` bits round to nearest even.
static tv_inst *add_rounding(tv_kernel_builder *builder, tv_inst *bits, int count) {
  tv_inst *is_odd = with_integer(builder, TV_K_AND, with_integer(builder, TV_K_SHR, bits, count), 1);
  return tv_k_binary(builder, TV_K_ADD, with_integer(builder, TV_K_ADD, bits, tv_low_bits(count - 1)),
                     is_odd);
}

// The bits of the wide float, for an encoding that is finite and positive.
static tv_inst *widen_magnitude(tv_kernel_builder *builder, tv_inst *magnitude, tv_element narrow,
                                tv_element wide) {
  const tv_element_info *from = &tv_elements[narrow], *to = &tv_elements[wide];
  tv_inst *bits = with_integer(builder, TV_K_SHL, magnitude, to->mantissa_bits - from->mantissa_bits);
  bits = with_integer(builder, TV_K_ADD, bits, bias_difference(from, to));
  if (is_bare_exponent(from))
    return with_integer(builder, TV_K_MAX, bits, tv_encode_real(wide, tv_decode_real(narrow, 0)));
  // The reading as a subnormal is the smaller of the two exactly when it is the right one.
  tv_inst *normal = tv_k_bitcast(builder, bits, wide);
  tv_inst *subnormal = tv_k_fma(builder, normal, tv_k_real(builder, wide, 2),
                                tv_k_real(builder, wide, -smallest_normal(from)));
  return as_unsigned(builder, tv_k_binary(builder, TV_K_MIN, subnormal, normal));
}

static bool has_constant_operand(const tv_inst *inst, tv_kernel_op op, uint64_t bits) {
  return inst->op == op && inst->operands[1]->op == TV_K_CONSTANT && inst->operands[1]->immediate == bits;
}

typedef struct {
  tv_inst *wide;
  double whole_bound;
} exact_bf16;

static const exact_bf16 *find_exact(const tv_kernel_builder *builder, const tv_inst *value) {
  return tv_map_find(&builder->exact_bf16, &value->id, sizeof value->id);
}

tv_inst *tv_emit_exact_bf16(tv_kernel_builder *builder, tv_inst *value, double whole_bound) {
  tv_inst *stored =
      tv_k_convert(builder, with_integer(builder, TV_K_SHR, as_unsigned(builder, value), 16), TV_U16);
  exact_bf16 *known = TV_NEW(builder->arena, exact_bf16);
  *known = (exact_bf16){value, whole_bound};
  *tv_map_place(builder->arena, &builder->exact_bf16, &stored->id, sizeof stored->id) = known;
  *tv_map_place(builder->arena, &builder->exact_bf16, &value->id, sizeof value->id) = known;
  return stored;
}

static const tv_inst *before_shuffle(const tv_inst *value) {
  return value->op == TV_K_SHUFFLE && value->operand_count == 1 ? value->operands[0] : value;
}

static double whole_bound_of(const tv_kernel_builder *builder, const tv_inst *value) {
  value = before_shuffle(value);
  if (value->op == TV_K_CONSTANT) {
    double number = tv_decode_real(TV_F32, value->immediate);
    return number == rint(number) ? fabs(number) : INFINITY;
  }
  return find_exact(builder, value) ? find_exact(builder, value)->whole_bound : INFINITY;
}

// One that was just narrowed stays in its 32-bit lane.
static tv_inst *widen_bf16(tv_kernel_builder *builder, tv_inst *stored) {
  if (find_exact(builder, stored))
    return find_exact(builder, stored)->wide;
  if (stored->op == TV_K_CONSTANT && isfinite(tv_decode_real(TV_BF16, stored->immediate)))
    return tv_k_splat(builder, tv_k_bits(builder, TV_F32, stored->immediate << 16), stored->type.lanes);
  const tv_inst *shift = stored->op == TV_K_CONVERT ? stored->operands[0] : stored;
  tv_inst *bits = shift->type.element == TV_U32 && has_constant_operand(shift, TV_K_SHR, 16)
                      ? with_integer(builder, TV_K_AND, shift->operands[0], 0xffff0000)
                      : with_integer(builder, TV_K_SHL, tv_k_convert(builder, stored, TV_U32), 16);
  return tv_k_bitcast(builder, bits, TV_F32);
}

static bool is_widened_bf16(const tv_kernel_builder *builder, const tv_inst *value) {
  value = before_shuffle(value);
  return find_exact(builder, value) || (value->op == TV_K_CONSTANT && !(value->immediate & 0xffff)) ||
         (value->op == TV_K_BITCAST && (has_constant_operand(value->operands[0], TV_K_SHL, 16) ||
                                        has_constant_operand(value->operands[0], TV_K_AND, 0xffff0000)));
}

static bool is_bf16_product(const tv_kernel_builder *builder, const tv_inst *value) {
  return value->op == TV_K_MUL && is_widened_bf16(builder, value->operands[0]) &&
         is_widened_bf16(builder, value->operands[1]);
}

// E5M2 is the upper byte of an f16. E4M3FN's fields give an f16 of 1/256 of its value, subnormals included,
// under a top exponent bit that is set only for NaN: adding one carries into that bit's copy of the sign.
static tv_inst *widen_through_f16(tv_kernel_builder *builder, tv_inst *stored, tv_element narrow) {
  tv_inst *bits = as_unsigned(builder, tv_k_convert(builder, as_signed(builder, stored), TV_I16));
  bits = with_integer(builder, TV_K_SHL, bits, narrow == TV_F8E5M2 ? 8 : 7);
  if (narrow == TV_F8E4M3FN)
    bits = tv_k_binary(builder, TV_K_XOR, bits,
                       with_integer(builder, TV_K_AND, with_integer(builder, TV_K_ADD, bits, 0x80), 0x4000));
  tv_inst *value = tv_k_convert(builder, tv_k_bitcast(builder, bits, TV_F16), TV_F32);
  return narrow == TV_F8E5M2 ? value : with_real(builder, TV_K_MUL, value, 256);
}

tv_inst *tv_emit_widen_float(tv_kernel_builder *builder, tv_inst *stored, tv_element narrow,
                             tv_element wide) {
  const tv_element_info *from = &tv_elements[narrow], *to = &tv_elements[wide];
  tv_inst *code = tv_k_convert(builder, stored, tv_integer_element(to->bits, false));
  if (narrow == TV_BF16 && wide == TV_F32)
    return widen_bf16(builder, stored);
  if (stored->op == TV_K_CONSTANT && !isnan(tv_decode_real(narrow, stored->immediate)))
    return tv_k_splat(builder, tv_k_real(builder, wide, tv_decode_real(narrow, stored->immediate)),
                      stored->type.lanes);
  if (narrow == TV_F16 && builder->converts_f16)
    return tv_k_convert(builder, tv_k_convert(builder, tv_k_bitcast(builder, stored, TV_F16), TV_F32), wide);
  if ((narrow == TV_F8E5M2 || narrow == TV_F8E4M3FN) && builder->converts_f16)
    return tv_k_convert(builder, widen_through_f16(builder, stored, narrow), wide);

  tv_inst *magnitude = with_integer(builder, TV_K_AND, code, tv_low_bits(magnitude_bits(from)));
  tv_inst *bits = widen_magnitude(builder, magnitude, narrow, wide);
  if (from->specials == TV_SPECIALS_IEEE) {
    tv_inst *special = with_integer(builder, TV_K_OR, bits, tv_encode_real(wide, INFINITY));
    bits =
        tv_k_select(builder, is_below(builder, magnitude, tv_encode_real(narrow, INFINITY)), bits, special);
  } else if (from->specials != TV_SPECIALS_NONE) {
    tv_inst *telling = from->specials == TV_SPECIALS_NAN_ALL_ONES ? magnitude : code;
    bits = tv_k_select(builder, with_integer(builder, TV_K_EQ, telling, tv_encode_real(narrow, NAN)),
                       integer_like(builder, bits, tv_encode_real(wide, NAN)), bits);
  }
  if (tv_has_sign_bit(from))
    bits = add_sign_of(builder, bits, with_integer(builder, TV_K_SHL, code, to->bits - from->bits));
  return tv_k_bitcast(builder, bits, wide);
}

// Veltkamp's splitting: x * (2^16 + 1) holds x * 2^16 plus x rounded to 8 bits, with ties to even. A product
// of two bf16 has only 16 bits, so one factor can take the constants, and an FMA leaves the rounded product.
// That factor should be a scale that many products share: no whole number, and no deeper in the loops.
static tv_inst *round_finite_to_bf16(tv_kernel_builder *builder, tv_inst *value) {
  const double shift = 0x1p16;
  if (!is_bf16_product(builder, value)) {
    tv_inst *sum = with_real(builder, TV_K_MUL, value, shift + 1);
    return tv_k_binary(builder, TV_K_ADD, sum, tv_k_binary(builder, TV_K_SUB, value, sum));
  }
  int side = isinf(whole_bound_of(builder, value->operands[1])) &&
             value->operands[1]->block->depth <= value->operands[0]->block->depth;
  tv_inst *scale = value->operands[side], *other = value->operands[!side];
  tv_inst *sum = tv_k_binary(builder, TV_K_MUL, other, with_real(builder, TV_K_MUL, scale, shift + 1));
  return tv_k_fma(builder, other, with_real(builder, TV_K_MUL, scale, -shift), sum);
}

static tv_inst *narrow_to_bf16(tv_kernel_builder *builder, tv_inst *value) {
  tv_inst *bits = as_unsigned(builder, value);
  // A NaN from bf16 operands has no low bits, so rounding leaves it alone.
  if (builder->keeps_nan_payloads && is_bf16_product(builder, value))
    return with_integer(builder, TV_K_SHR, add_rounding(builder, bits, 16), 16);
  tv_inst *quiet = with_integer(builder, TV_K_OR, bits, tv_encode_real(TV_F32, NAN));
  tv_inst *rounded = tv_k_select(builder, is_nan(builder, value), quiet, add_rounding(builder, bits, 16));
  return with_integer(builder, TV_K_SHR, rounded, 16);
}

// Ties round up, as there is no mantissa to be even.
static tv_inst *narrow_to_bare_exponent(tv_kernel_builder *builder, tv_inst *value, tv_element narrow) {
  const tv_element_info *from = format_of(value);
  tv_inst *bits = as_unsigned(builder, value);
  uint64_t half = UINT64_C(1) << (from->mantissa_bits - 1);
  tv_inst *code = with_integer(builder, TV_K_ADD, bits, half - bias_difference(&tv_elements[narrow], from));
  code = with_integer(builder, TV_K_SHR, code, from->mantissa_bits);
  uint64_t first_tie = tv_encode_real(value->type.element, 1.5 * tv_decode_real(narrow, 0));
  code = tv_k_select(builder, with_integer(builder, TV_K_LT, bits, first_tie), integer_like(builder, code, 0),
                     code);
  // Zero wraps round, to join the negative numbers above the last tie.
  uint64_t nan = tv_encode_real(narrow, NAN);
  uint64_t last_tie = tv_encode_real(value->type.element, 1.5 * tv_decode_real(narrow, nan - 1));
  tv_inst *fits = with_integer(builder, TV_K_LT, with_integer(builder, TV_K_SUB, bits, 1), last_tie - 1);
  return tv_k_select(builder, fits, code, integer_like(builder, code, nan));
}

// The encoding of a magnitude. One that is too large, NaN included, gets that of infinity.
static tv_inst *narrow_magnitude(tv_kernel_builder *builder, tv_inst *magnitude, tv_element narrow) {
  const tv_element_info *from = format_of(magnitude), *to = &tv_elements[narrow];
  int dropped = from->mantissa_bits - to->mantissa_bits;
  tv_inst *bits = as_unsigned(builder, magnitude);
  tv_inst *normal =
      with_integer(builder, TV_K_SUB, add_rounding(builder, bits, dropped), bias_difference(to, from));
  normal = with_integer(builder, TV_K_SHR, normal, dropped);
  normal = with_integer(builder, TV_K_MIN, normal, tv_encode_real(narrow, INFINITY));

  // The ulp of this number is the smallest subnormal, so adding it does the rounding.
  tv_inst *shifter = real_like(builder, magnitude, ldexp(smallest_normal(to), dropped));
  tv_inst *shifted = as_unsigned(builder, tv_k_binary(builder, TV_K_ADD, magnitude, shifter));
  tv_inst *subnormal = with_integer(builder, TV_K_SUB, shifted, shifter->immediate);
  return tv_k_select(builder, with_real(builder, TV_K_LT, magnitude, smallest_normal(to)), subnormal, normal);
}

static tv_inst *narrow_with_sign(tv_kernel_builder *builder, tv_inst *value, tv_element narrow) {
  const tv_element_info *to = &tv_elements[narrow];
  tv_inst *code = narrow_magnitude(builder, tv_k_unary(builder, TV_K_ABS, value), narrow);
  if (tv_encode_real(narrow, NAN) != tv_encode_real(narrow, INFINITY))
    code = tv_k_select(builder, is_nan(builder, value),
                       integer_like(builder, code, tv_encode_real(narrow, NAN)), code);
  tv_inst *sign =
      with_integer(builder, TV_K_SHR, as_unsigned(builder, value), format_of(value)->bits - to->bits);
  sign = with_integer(builder, TV_K_AND, sign, UINT64_C(1) << magnitude_bits(to));
  tv_inst *signed_code = tv_k_binary(builder, TV_K_OR, code, sign);
  if (to->specials == TV_SPECIALS_NAN_NEGATIVE_ZERO)
    return tv_k_select(builder, with_integer(builder, TV_K_EQ, code, 0), code, signed_code);
  return signed_code;
}

// A negative number becomes NaN, but -0 becomes zero.
static tv_inst *narrow_without_sign(tv_kernel_builder *builder, tv_inst *value, tv_element narrow) {
  tv_inst *code = narrow_magnitude(builder, tv_k_unary(builder, TV_K_ABS, value), narrow);
  tv_inst *fits = with_integer(builder, TV_K_LE, as_unsigned(builder, value), top_bit(value));
  return tv_k_select(builder, fits, code, integer_like(builder, code, tv_encode_real(narrow, NAN)));
}

tv_inst *tv_emit_narrow_float(tv_kernel_builder *builder, tv_inst *value, tv_element narrow) {
  if (narrow == TV_BF16 && value->type.element == TV_F32) {
    double bound =
        value->op == TV_K_ADD || value->op == TV_K_SUB
            ? whole_bound_of(builder, value->operands[0]) + whole_bound_of(builder, value->operands[1])
            : INFINITY;
    if (bound <= TV_LARGEST_WHOLE_BF16)
      return tv_emit_exact_bf16(builder, value, bound);
    if (value->type.lanes > 1 && builder->assumes_finite)
      return tv_emit_exact_bf16(builder, round_finite_to_bf16(builder, value), INFINITY);
  }
  tv_inst *code;
  if (narrow == TV_BF16 && value->type.element == TV_F32)
    code = narrow_to_bf16(builder, value);
  else if (narrow == TV_F16 && value->type.element == TV_F32 && builder->converts_f16)
    code = tv_k_bitcast(builder, tv_k_convert(builder, value, TV_F16), TV_U16);
  else if (is_bare_exponent(&tv_elements[narrow]))
    code = narrow_to_bare_exponent(builder, value, narrow);
  else if (!tv_has_sign_bit(&tv_elements[narrow]))
    code = narrow_without_sign(builder, value, narrow);
  else
    code = narrow_with_sign(builder, value, narrow);
  return tv_k_convert(builder, code, tv_carrier_element(narrow));
}

// Sends a magnitude that the exponent cannot hold to zero or infinity. There are no subnormals.
static tv_inst *limit_exponent(tv_kernel_builder *builder, tv_inst *magnitude, tv_element element,
                               int exponent_bits) {
  const tv_element_info *format = &tv_elements[element];
  uint64_t reach = tv_low_bits(exponent_bits - 1);
  uint64_t smallest = (format->exponent_bias - reach + 1) << format->mantissa_bits;
  uint64_t too_large = (format->exponent_bias + reach + 1) << format->mantissa_bits;
  tv_inst *zero = integer_like(builder, magnitude, 0);
  tv_inst *infinity = integer_like(builder, magnitude, tv_encode_real(element, INFINITY));
  tv_inst *limited = tv_k_select(builder, is_below(builder, magnitude, too_large), magnitude, infinity);
  return tv_k_select(builder, is_below(builder, magnitude, smallest), zero, limited);
}

tv_inst *tv_emit_reduce_precision(tv_kernel_builder *builder, tv_inst *value, tv_element element,
                                  int64_t exponent_bits, int64_t mantissa_bits) {
  const tv_element_info *format = &tv_elements[element];
  if (exponent_bits >= format->exponent_bits && mantissa_bits >= format->mantissa_bits)
    return value;
  tv_inst *magnitude =
      with_integer(builder, TV_K_AND, as_unsigned(builder, value), tv_low_bits(magnitude_bits(format)));
  tv_inst *reduced = magnitude;
  if (mantissa_bits < format->mantissa_bits) {
    int dropped = format->mantissa_bits - (int)mantissa_bits;
    reduced = with_integer(builder, TV_K_AND, add_rounding(builder, reduced, dropped), ~tv_low_bits(dropped));
  }
  if (exponent_bits < format->exponent_bits)
    reduced = limit_exponent(builder, reduced, element, (int)exponent_bits);
  tv_inst *is_number = is_below(builder, magnitude, tv_encode_real(element, INFINITY) + 1);
  reduced = add_sign_of(builder, tv_k_select(builder, is_number, reduced, magnitude), value);
  return tv_k_bitcast(builder, reduced, value->type.element);
}
