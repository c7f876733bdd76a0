// stablehlo.convert between any two real types. Floats round once, to nearest even; floats become
// integers by truncating and saturating, with zero for NaN; integers wrap.
#include "compiler/codegen/math/bit_fields.h"
#include "compiler/codegen/math/elementwise.h"
#include "compiler/codegen/math/formula.h"
#include "compiler/codegen/math/narrow_floats.h"

#include <float.h>
#include <math.h>

static bool is_narrow_integer(tv_element element) {
  return tv_is_integer(element) && tv_elements[element].bits < 8;
}

tv_element tv_carrier_element(tv_element element) {
  if (tv_is_narrow_float(element) || is_narrow_integer(element))
    return tv_integer_element(8 * tv_elements[element].bytes, false);
  return element;
}

static tv_inst *widen_integer(tv_kernel_builder *builder, tv_inst *stored, tv_element element) {
  if (!tv_is_signed(element))
    return stored;
  uint64_t sign = UINT64_C(1) << (tv_elements[element].bits - 1);
  return with_integer(builder, TV_K_SUB, with_integer(builder, TV_K_XOR, as_signed(builder, stored), sign),
                      sign);
}

static tv_inst *wrap_integer(tv_kernel_builder *builder, tv_inst *value, tv_element to) {
  tv_inst *carried = tv_k_convert(builder, value, tv_carrier_element(to));
  return with_integer(builder, TV_K_AND, carried, tv_low_bits(tv_elements[to].bits));
}

static tv_inst *saturate_to_integer(tv_kernel_builder *builder, tv_inst *x, tv_element to) {
  int value_bits = tv_elements[to].bits - tv_is_signed(to);
  double limit = ldexp(1, value_bits);
  tv_element through = tv_elements[to].bits < 32 ? TV_I32 : to;
  // A NaN becomes the lower limit here.
  tv_inst *raised = with_real(builder, TV_K_MAX, x, tv_is_signed(to) ? -limit : 0);
  tv_inst *result;
  if (value_bits <= format_of(x)->mantissa_bits) {
    result = tv_k_convert(builder, with_real(builder, TV_K_MIN, raised, limit - 1), through);
  } else {
    result = tv_k_convert(builder, raised, through);
    result = tv_k_select(builder, with_real(builder, TV_K_LT, raised, limit), result,
                         integer_like(builder, result, tv_low_bits(value_bits)));
  }
  if (tv_is_signed(to))
    result = tv_k_select(builder, is_nan(builder, x), integer_like(builder, result, 0), result);
  return wrap_integer(builder, result, to);
}

// An f32 that rounds to the narrow float as the integer itself would. An integer too long for f32 has its
// low bits folded into one sticky bit, leaving from 11 to 24, so that this conversion is exact.
static tv_inst *integer_to_sticky_f32(tv_kernel_builder *builder, tv_inst *value, tv_element narrow) {
  enum { KEPT_BITS = 10 };
  tv_inst *rounded = tv_k_convert(builder, value, TV_F32);
  if (tv_elements[narrow].exponent_bias < FLT_MANT_DIG || format_of(value)->bits <= FLT_MANT_DIG)
    return rounded;
  tv_inst *size = tv_k_unary(builder, TV_K_ABS, rounded);
  tv_inst *folded = integer_like(builder, value, 0);
  for (int length = FLT_MANT_DIG; length < format_of(value)->bits; length += FLT_MANT_DIG - KEPT_BITS)
    folded = tv_k_select(builder, with_real(builder, TV_K_LT, size, ldexp(1, length)), folded,
                         integer_like(builder, value, tv_low_bits(length - KEPT_BITS)));
  tv_inst *sticky = tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_AND, value, folded), folded);
  tv_inst *marked = tv_k_binary(builder, TV_K_OR, value, sticky);
  return tv_k_convert(builder, tv_k_binary(builder, TV_K_AND, marked, tv_k_not(builder, folded)), TV_F32);
}

tv_inst *tv_emit_convert(tv_kernel_builder *builder, tv_inst *value, tv_element from, tv_element to) {
  if (from == to)
    return value;
  if (tv_is_narrow_float(from))
    value = tv_emit_widen_float(builder, value, from, to == TV_F64 ? TV_F64 : TV_F32);
  else if (is_narrow_integer(from))
    value = widen_integer(builder, value, from);

  if (to == TV_BF16 && tv_is_integer(from)) {
    double bound = is_narrow_integer(from) ? 1 << tv_elements[from].bits : tv_integer_magnitude(value);
    if (bound <= TV_LARGEST_WHOLE_BF16) {
      tv_inst *field = tv_emit_widen_bit_field(builder, value, TV_F32);
      return tv_emit_exact_bf16(builder, field ? field : tv_k_convert(builder, value, TV_F32), bound);
    }
  }
  tv_inst *widened = tv_emit_widen_bit_field(builder, value, to);
  if (widened)
    return widened;
  if (tv_is_integer(to))
    return tv_is_float(from) ? saturate_to_integer(builder, value, to) : wrap_integer(builder, value, to);
  // A vector's select is a mask, where a conversion would first narrow it. A scalar's may become a branch.
  if (from == TV_BOOL && value->type.lanes > 1 && (to == TV_F32 || to == TV_F64))
    return tv_k_select(builder, value, tv_k_real(builder, to, 1), tv_k_real(builder, to, 0));
  if (!tv_is_narrow_float(to))
    return tv_k_convert(builder, value, to);
  return tv_emit_narrow_float(builder, tv_is_float(from) ? value : integer_to_sticky_f32(builder, value, to),
                              to);
}
