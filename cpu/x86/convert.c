// Instruction selection for conversions. AVX2 converts floats to and from integers that fit i32. Most others
// are converted in two halves, and the rest go lane by lane.
#include "cpu/x86/values.h"

#include "base/integers.h"

#include <float.h>
#include <math.h>

enum {
  VCVTDQ2PS = X86_YMM | X86_0F | 0x5b,
  VCVTTPS2DQ = X86_YMM | X86_F3 | X86_0F | 0x5b,
  VCVTDQ2PD = X86_YMM | X86_F3 | X86_0F | 0xe6,
  VCVTTPD2DQ = X86_YMM | X86_66 | X86_0F | 0xe6,
  VCVTPS2PD = X86_YMM | X86_0F | 0x5a,
  VCVTPD2PS = X86_YMM | X86_66 | X86_0F | 0x5a,
  VCVTPH2PS = X86_YMM | X86_66 | X86_0F38 | 0x13,
  VCVTPS2PH = X86_YMM | X86_66 | X86_0F3A | X86_IMMEDIATE | 0x1d,
  VPMOVZXDQ = X86_YMM | X86_66 | X86_0F38 | 0x35,
  VPACKSSWB = X86_YMM | X86_66 | X86_0F | 0x63,
  // With X86_F3 for f32, or X86_F2 for f64.
  VCVTSI2S = X86_VEX | X86_0F | X86_W | 0x2a,
  VCVTTS2SI = X86_VEX | X86_0F | X86_W | 0x2c,
};

static int scalar_prefix(tv_element real) {
  return real == TV_F64 ? X86_F2 : X86_F3;
}

static int vector_prefix(tv_element real) {
  return real == TV_F64 ? X86_66 : 0;
}

static tv_x86_register *from_i64(tv_x86_builder *builder, tv_x86_register *integer, tv_element real) {
  tv_x86_register *first_lane = tv_x86_vector_op(builder, VCVTSI2S | scalar_prefix(real), integer, NULL);
  return tv_x86_vector_op(builder, tv_x86_broadcast(real), first_lane, NULL);
}

// What does not fit i64 is halved, keeping its last bit for the rounding, and doubled as a float.
static tv_x86_register *from_u64(tv_x86_builder *builder, tv_x86_register *integer, tv_element real) {
  tv_x86_register *one = tv_x86_integer(builder, 1);
  tv_x86_register *half = tv_x86_general_op(builder, X86_BINARY, X86_SHRX, one, integer);
  half = tv_x86_general_op(builder, X86_TIED, X86_OR, half,
                           tv_x86_general_op(builder, X86_TIED, X86_AND, integer, one));
  tv_x86_register *zero = tv_x86_integer(builder, 0);
  tv_x86_register *converted =
      from_i64(builder, tv_x86_choose(builder, integer, X86_LESS, zero, half, integer), real);
  tv_x86_value is_halved = {{TV_BOOL, 1},
                            .parts = {tv_x86_choose(builder, integer, X86_LESS, zero, one, zero)}};
  tv_x86_register *again =
      tv_x86_vector_op(builder, X86_VPAND, converted, tv_x86_in_vectors(builder, &is_halved).parts[0]);
  return tv_x86_vector_op(builder, X86_VADDPS | vector_prefix(real), converted, again);
}

static tv_x86_register *to_i64(tv_x86_builder *builder, tv_x86_register *part, tv_element real) {
  return tv_x86_general_op(builder, X86_UNARY, VCVTTS2SI | scalar_prefix(real), part, NULL);
}

// A float that does not fit i64 converts to 2^63, to which its excess is then added.
static tv_x86_register *to_u64(tv_x86_builder *builder, tv_x86_register *part, tv_element real) {
  tv_x86_register *limit = tv_x86_repeated(builder, tv_elements[real].bytes, tv_encode_real(real, 0x1p63));
  tv_x86_register *excess =
      to_i64(builder, tv_x86_vector_op(builder, X86_VSUBPS | vector_prefix(real), part, limit), real);
  tv_x86_register *plain = to_i64(builder, part, real);
  tv_x86_register *large = tv_x86_general_op(builder, X86_TIED, X86_OR, plain, excess);
  return tv_x86_choose(builder, plain, X86_LESS, tv_x86_integer(builder, 0), large, plain);
}

static tv_x86_value convert_through_general(tv_x86_builder *builder, const tv_x86_value *scalar,
                                            tv_element to) {
  tv_element from = scalar->type.element;
  tv_x86_register *result;
  if (tv_is_float(from)) {
    tv_x86_register *part = tv_x86_in_vectors(builder, scalar).parts[0];
    result = tv_x86_extend(builder, to, (to == TV_U64 ? to_u64 : to_i64)(builder, part, from));
  } else if (tv_is_float(to)) {
    result = (from == TV_U64 ? from_u64 : from_i64)(builder, tv_x86_in_general(builder, scalar), to);
  } else {
    result = tv_x86_extend(builder, to, tv_x86_in_general(builder, scalar));
  }
  return (tv_x86_value){{to, 1}, .parts = {result}};
}

// Where both elements have lanes of one word. An integer's extension is left to the caller.
static tv_x86_register *convert_part(tv_x86_builder *builder, tv_x86_register *part, tv_element from,
                                     tv_element to) {
  if (from == TV_F16)
    return tv_x86_vector_op(builder, VCVTPH2PS, tv_x86_pack_shorts(builder, part), NULL);
  if (to == TV_F16) {
    tv_x86_inst rounding = {.form = X86_EXPORT, .opcode = VCVTPS2PH, .inputs = {part}};
    return tv_x86_vector_op(builder, tv_x86_lane_extension(2, false), tv_x86_vector_inst(builder, rounding),
                            NULL);
  }
  if (tv_is_float(from) == tv_is_float(to))
    return part;
  return tv_x86_vector_op(builder, tv_is_float(to) ? VCVTDQ2PS : VCVTTPS2DQ, part, NULL);
}

static tv_x86_value convert_vectors(tv_x86_builder *builder, tv_x86_value value, tv_element to) {
  tv_element from = value.type.element;
  value.twin = NULL;
  value.test = NULL;
  value.is_splat = value.fits_word = false;
  int part_count = tv_x86_part_count(value.type);
  for (int i = 0; from == TV_BOOL && i < part_count; i++)
    value.parts[i] = tv_x86_vector_op(builder, X86_VPAND, value.parts[i], tv_x86_repeated(builder, 4, 1));

  if (tv_x86_lane_words(to) > tv_x86_lane_words(from)) {
    int on_integers = tv_is_float(to) ? VCVTDQ2PD : tv_is_signed(from) ? X86_VPMOVSXDQ : VPMOVZXDQ;
    return tv_x86_widen(builder, &value, tv_is_float(from) ? VCVTPS2PD : on_integers, to);
  }
  if (tv_x86_lane_words(to) < tv_x86_lane_words(from)) {
    value = tv_is_float(from) ? tv_x86_narrow(builder, &value, tv_is_float(to) ? VCVTPD2PS : VCVTTPD2DQ, to)
                              : tv_x86_low_words(builder, &value, to);
  } else {
    value.type.element = to;
    for (int i = 0; i < part_count; i++)
      value.parts[i] = convert_part(builder, value.parts[i], from, to);
  }
  for (int i = 0; tv_is_integer(to) && i < tv_x86_part_count(value.type); i++)
    value.parts[i] = tv_x86_extend_lanes(builder, to, value.parts[i]);
  return value;
}

// Between a mask or an integer and an integer that has the width of its twin; or from a mask of shorts to
// bytes.
static tv_x86_value convert_twin(tv_x86_builder *builder, const tv_x86_value *value, tv_element to) {
  tv_x86_value result = {.type = {to, value->type.lanes}};
  tv_x86_twin twin = *value->twin;
  int bytes = tv_elements[to].bytes, count = tv_x86_twin_part_count(twin.lane_bytes, result.type.lanes);
  for (int i = 0; twin.lane_bytes > bytes && i < count; i += 2)
    twin.parts[i / 2] = tv_x86_vector_op(builder, VPACKSSWB, twin.parts[i], twin.parts[i + (i + 1 < count)]);
  twin.lane_bytes = bytes;
  for (int i = 0; value->type.element == TV_BOOL && i < tv_x86_twin_part_count(bytes, result.type.lanes); i++)
    result.parts[i] = twin.parts[i] =
        tv_x86_vector_op(builder, X86_VPAND, twin.parts[i], tv_x86_repeated(builder, bytes, 1));
  return bytes == 8 ? result : tv_x86_from_twin(builder, result.type, twin);
}

static tv_x86_value as(tv_x86_builder *builder, tv_x86_value value, tv_element element) {
  bool is_same_width = tv_elements[value.type.element].bits == tv_elements[element].bits;
  return is_same_width ? tv_x86_bitcast(builder, &value, element) : tv_x86_convert(builder, &value, element);
}

static tv_x86_value with_real(tv_x86_builder *builder, tv_kernel_op op, tv_x86_value a, double b) {
  return tv_x86_with_constant(builder, op, a, tv_encode_real(a.type.element, b));
}

// Each half goes into the low bits of a large float, which is then subtracted. Only their sum is rounded.
static tv_x86_value convert_halves(tv_x86_builder *builder, tv_x86_value value, tv_element real) {
  int half = tv_elements[real].bits / 2;
  double low_shifter = ldexp(1, tv_elements[real].mantissa_bits), high_shifter = ldexp(low_shifter, half);
  uint64_t bias = (uint64_t)tv_is_signed(value.type.element) << (half - 1);
  bool has_high_half = tv_elements[value.type.element].bits > half;
  value = as(builder, value, tv_integer_element(2 * half, false));
  if (!has_high_half) {
    value = tv_x86_with_constant(builder, TV_K_OR, value, tv_encode_real(real, low_shifter));
    return with_real(builder, TV_K_SUB, as(builder, value, real), low_shifter);
  }
  tv_x86_value high = tv_x86_with_constant(builder, TV_K_SHR, value, (uint64_t)half);
  high = as(builder, tv_x86_with_constant(builder, TV_K_XOR, high, tv_encode_real(real, high_shifter) | bias),
            real);
  high = with_real(builder, TV_K_SUB, high, high_shifter + ldexp((double)bias, half) + low_shifter);
  tv_x86_value low = tv_x86_with_constant(builder, TV_K_AND, value, tv_low_bits(half));
  low = as(builder, tv_x86_with_constant(builder, TV_K_OR, low, tv_encode_real(real, low_shifter)), real);
  return tv_x86_binary(builder, TV_K_ADD, high, low);
}

// An integer too long for f64 has its low bits folded into one sticky bit, so that only f32 rounds it.
static tv_x86_value long_integers_to_f32(tv_x86_builder *builder, tv_x86_value value) {
  const uint64_t folded = tv_low_bits(64 - DBL_MANT_DIG);
  tv_x86_value carry =
      tv_x86_with_constant(builder, TV_K_ADD, tv_x86_with_constant(builder, TV_K_AND, value, folded), folded);
  tv_x86_value sticky =
      tv_x86_with_constant(builder, TV_K_AND, tv_x86_binary(builder, TV_K_OR, value, carry), ~folded);
  uint64_t offset = (uint64_t)tv_is_signed(value.type.element) << (DBL_MANT_DIG - 1);
  tv_x86_value top = tv_x86_with_constant(
      builder, TV_K_AND, tv_x86_with_constant(builder, TV_K_ADD, value, offset), ~tv_low_bits(DBL_MANT_DIG));
  const tv_x86_value choice[] = {tv_x86_with_constant(builder, TV_K_EQ, top, 0), value, sticky};
  return as(builder, convert_halves(builder, tv_x86_arithmetic(builder, TV_K_SELECT, choice, 3), TV_F64),
            TV_F32);
}

// A float that does not fit i32 converts to 2^31, to which its excess is then added.
static tv_x86_value to_u32(tv_x86_builder *builder, const tv_x86_value *value) {
  tv_x86_value plain = tv_x86_convert(builder, value, TV_I32),
               excess = with_real(builder, TV_K_SUB, *value, 0x1p31);
  excess = tv_x86_binary(builder, TV_K_AND, tv_x86_convert(builder, &excess, TV_I32),
                         tv_x86_with_constant(builder, TV_K_SHR, plain, 31));
  return as(builder, tv_x86_binary(builder, TV_K_OR, plain, excess), TV_U32);
}

tv_x86_value tv_x86_convert(tv_x86_builder *builder, const tv_x86_value *value, tv_element element) {
  tv_element from = value->type.element;
  int bytes = tv_elements[element].bytes;
  if (value->twin && tv_is_integer(element) && !tv_is_float(from) &&
      (value->twin->lane_bytes == bytes ||
       (from == TV_BOOL && value->twin->lane_bytes == 2 * bytes && bytes == 1)))
    return convert_twin(builder, value, element);
  if (value->type.lanes > 1 && tv_is_float(from) && element == TV_U32)
    return to_u32(builder, value);
  bool is_long = tv_is_integer(from) && tv_elements[from].bytes == 8;
  if (value->type.lanes > 1 && is_long && element == TV_F32)
    return long_integers_to_f32(builder, *value);
  if (value->type.lanes > 1 && tv_is_float(element) && (from == TV_U32 || is_long))
    return convert_halves(builder, *value, element);
  tv_element integer = tv_is_float(from) ? element : from;
  bool is_mixed = tv_is_float(from) != tv_is_float(element);
  bool has_vector_form = !is_mixed || (integer != TV_U32 && tv_elements[integer].bits < 64);
  if (has_vector_form && (value->type.lanes > 1 || tv_is_float(from) || tv_x86_is_in_vectors(value)))
    return convert_vectors(builder, tv_x86_in_vectors(builder, value), element);
  tv_x86_value scalars[TV_MAX_LANES];
  for (int lane = 0; lane < value->type.lanes; lane++) {
    tv_x86_value scalar = tv_x86_lane(builder, value, lane);
    scalars[lane] = convert_through_general(builder, &scalar, element);
  }
  return tv_x86_vector(builder, scalars, value->type.lanes);
}

tv_x86_value tv_x86_bitcast(tv_x86_builder *builder, const tv_x86_value *value, tv_element element) {
  if (!tv_is_float(value->type.element) && !tv_is_float(element))
    return tv_x86_convert(builder, value, element);
  tv_x86_value result = tv_x86_in_vectors(builder, value);
  result.type.element = element;
  result.twin = NULL;
  result.is_splat = false;
  bool changes_extension = tv_is_signed(element) != tv_is_signed(value->type.element);
  for (int i = 0; changes_extension && i < tv_x86_part_count(result.type); i++)
    result.parts[i] = tv_x86_extend_lanes(builder, element, result.parts[i]);
  return result;
}
