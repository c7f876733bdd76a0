#include "base/element.h"

#include "base/integers.h"

#include <math.h>
#include <string.h>

const tv_element_info tv_elements[TV_ELEMENT_COUNT] = {
#define TV_ELEMENT(id, name, kind, bits, bytes, exponent_bits, mantissa_bits, bias, specials)                \
  {name, TV_KIND_##kind, bits, bytes, exponent_bits, mantissa_bits, bias, TV_SPECIALS_##specials},
#include "base/element.def"
#undef TV_ELEMENT
};

int64_t tv_buffer_bytes(tv_element element, int64_t count) {
  return tv_is_packed(element) ? tv_ceil_divide(count, 8 / tv_elements[element].bits)
                               : count * tv_elements[element].bytes;
}

// Eight elements at a time, in one little-endian word: each round joins neighbouring runs of bits.
void tv_pack_elements(tv_element element, uint8_t *packed, const uint8_t *bytes, int64_t count) {
  int bits = tv_elements[element].bits;
  for (; count > 0; count -= 8, bytes += 8, packed += bits) {
    uint64_t word = 0;
    if (count >= 8)
      memcpy(&word, bytes, 8);
    else
      memcpy(&word, bytes, (size_t)count);
    word &= UINT64_C(0x0101010101010101) * tv_low_bits(bits);
    word = (word | word >> (8 - bits)) & UINT64_C(0x0001000100010001) * tv_low_bits(2 * bits);
    word = (word | word >> (16 - 2 * bits)) & UINT64_C(0x0000000100000001) * tv_low_bits(4 * bits);
    word |= word >> (32 - 4 * bits);
    if (count >= 8 && bits == 4)
      memcpy(packed, &word, 4);
    else
      memcpy(packed, &word, (size_t)tv_buffer_bytes(element, tv_min(count, 8)));
  }
}

void tv_unpack_elements(tv_element element, uint8_t *bytes, const uint8_t *packed, int64_t count) {
  int bits = tv_elements[element].bits;
  for (int64_t i = 0; i < count; i++)
    bytes[i] = (uint8_t)(packed[i * bits >> 3] >> (i * bits & 7) & tv_low_bits(bits));
}

tv_element tv_integer_element(int bits, bool is_signed) {
  tv_element element = 0;
  while (element < TV_ELEMENT_COUNT &&
         !(tv_is_integer(element) && tv_elements[element].bits == bits && tv_is_signed(element) == is_signed))
    element++;
  return element;
}

tv_element tv_real_element(tv_element element) {
  if (!tv_is_complex(element))
    return element;
  return element == TV_C64 ? TV_F32 : TV_F64;
}

// Zero for a format with no sign.
static uint64_t sign_bit(const tv_element_info *format) {
  return (UINT64_C(1) << (format->exponent_bits + format->mantissa_bits)) & tv_low_bits(format->bits);
}

static uint64_t infinity_bits(const tv_element_info *format) {
  return tv_low_bits(format->exponent_bits) << format->mantissa_bits;
}

static uint64_t largest_finite_bits(const tv_element_info *format) {
  if (format->specials == TV_SPECIALS_IEEE)
    return infinity_bits(format) - 1;
  uint64_t all_ones = tv_low_bits(format->exponent_bits + format->mantissa_bits);
  return format->specials == TV_SPECIALS_NAN_ALL_ONES ? all_ones - 1 : all_ones;
}

static uint64_t nan_bits(const tv_element_info *format, uint64_t sign) {
  if (format->specials == TV_SPECIALS_IEEE)
    return sign | infinity_bits(format) | (UINT64_C(1) << (format->mantissa_bits - 1));
  if (format->specials == TV_SPECIALS_NAN_ALL_ONES)
    return sign | (largest_finite_bits(format) + 1);
  return sign_bit(format);
}

// Encodings of finite numbers count up in steps of one unit in the last place.
static double magnitude_encoding(const tv_element_info *format, double magnitude) {
  bool has_subnormals = format->mantissa_bits > 0;
  int smallest_exponent = has_subnormals - format->exponent_bias;
  int exponent = magnitude == 0 ? smallest_exponent : ilogb(magnitude);
  if (exponent < smallest_exponent)
    exponent = smallest_exponent;
  double units = nearbyint(ldexp(magnitude, format->mantissa_bits - exponent));
  return fmax(ldexp(exponent + format->exponent_bias - 1, format->mantissa_bits) + units, 0);
}

static uint64_t encode_float(const tv_element_info *format, double value) {
  uint64_t sign = signbit(value) ? sign_bit(format) : 0;
  bool has_zero = format->mantissa_bits > 0;
  if (isnan(value) || (!sign_bit(format) && value < 0) || (!has_zero && value == 0))
    return nan_bits(format, sign);

  double magnitude = isinf(value) ? INFINITY : magnitude_encoding(format, fabs(value));
  if (magnitude > (double)largest_finite_bits(format)) {
    if (format->specials == TV_SPECIALS_IEEE)
      return sign | infinity_bits(format);
    return format->specials == TV_SPECIALS_NONE ? sign | largest_finite_bits(format) : nan_bits(format, sign);
  }
  if (magnitude == 0 && format->specials == TV_SPECIALS_NAN_NEGATIVE_ZERO)
    return 0;
  return sign | (uint64_t)magnitude;
}

static double decode_float(const tv_element_info *format, uint64_t bits) {
  double sign = bits & sign_bit(format) ? -1 : 1;
  uint64_t magnitude = bits & tv_low_bits(format->exponent_bits + format->mantissa_bits);
  if (format->specials == TV_SPECIALS_NAN_NEGATIVE_ZERO && bits == sign_bit(format))
    return NAN;
  if (format->specials == TV_SPECIALS_IEEE && magnitude == infinity_bits(format))
    return sign * INFINITY;
  if (magnitude > largest_finite_bits(format))
    return copysign(NAN, sign);

  int exponent = (int)(magnitude >> format->mantissa_bits);
  uint64_t units = magnitude & tv_low_bits(format->mantissa_bits);
  if (exponent == 0 && format->mantissa_bits > 0)
    exponent = 1;
  else
    units |= UINT64_C(1) << format->mantissa_bits;
  return sign * ldexp((double)units, exponent - format->exponent_bias - format->mantissa_bits);
}

uint64_t tv_encode_real(tv_element element, double value) {
  if (element == TV_F64) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
  }
  if (tv_is_float(element))
    return encode_float(&tv_elements[element], value);
  return tv_encode_integer(element, (int64_t)value);
}

uint64_t tv_encode_integer(tv_element element, int64_t value) {
  if (element == TV_BOOL)
    return value != 0;
  return (uint64_t)value & tv_low_bits(tv_elements[element].bits);
}

double tv_decode_real(tv_element element, uint64_t bits) {
  if (element == TV_F64) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }
  if (tv_is_float(element))
    return decode_float(&tv_elements[element], bits);
  return tv_is_signed(element) ? (double)tv_decode_integer(element, bits) : (double)bits;
}

int64_t tv_decode_integer(tv_element element, uint64_t bits) {
  int unused = 64 - tv_elements[element].bits;
  return tv_is_signed(element) ? (int64_t)(bits << unused) >> unused : (int64_t)bits;
}
