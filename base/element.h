// Element types. Those under eight bits take a byte each, in its low bits, with the other bits zero. Only a
// device's buffers hold some of them packed.
#ifndef TRIVET_BASE_ELEMENT_H
#define TRIVET_BASE_ELEMENT_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
#define TV_ELEMENT(id, ...) TV_##id,
#include "base/element.def"
#undef TV_ELEMENT
  TV_ELEMENT_COUNT
} tv_element;

typedef enum {
  TV_KIND_BOOL,
  TV_KIND_SIGNED,
  TV_KIND_UNSIGNED,
  TV_KIND_FLOAT,
  TV_KIND_COMPLEX,
  TV_KIND_OPAQUE,
} tv_element_kind;

typedef enum {
  TV_SPECIALS_NONE,              // every encoding is a finite number
  TV_SPECIALS_IEEE,              // the top exponent holds infinities and NaNs
  TV_SPECIALS_NAN_ALL_ONES,      // no infinity; NaN has every exponent and mantissa bit set
  TV_SPECIALS_NAN_NEGATIVE_ZERO, // no infinity; NaN takes the place of -0
} tv_float_specials;

typedef struct {
  const char *name;
  tv_element_kind kind;
  int bits;
  int bytes;
  int exponent_bits, mantissa_bits, exponent_bias;
  tv_float_specials specials;
} tv_element_info;

extern const tv_element_info tv_elements[TV_ELEMENT_COUNT];

static inline bool tv_is_float(tv_element element) {
  return tv_elements[element].kind == TV_KIND_FLOAT;
}

static inline bool tv_is_complex(tv_element element) {
  return tv_elements[element].kind == TV_KIND_COMPLEX;
}

static inline bool tv_is_signed(tv_element element) {
  return tv_elements[element].kind == TV_KIND_SIGNED;
}

static inline bool tv_is_integer(tv_element element) {
  return tv_is_signed(element) || tv_elements[element].kind == TV_KIND_UNSIGNED;
}

// A float that is only a storage format: its arithmetic happens in f32.
static inline bool tv_is_narrow_float(tv_element element) {
  return tv_is_float(element) && tv_elements[element].bits < 32;
}

// Whether a buffer holds several elements in each byte, the first in its low bits.
static inline bool tv_is_packed(tv_element element) {
  return tv_elements[element].bits == 4 || tv_elements[element].bits == 2;
}

// The size of a buffer of so many elements.
int64_t tv_buffer_bytes(tv_element element, int64_t count);
// Between a byte for each element and the packed form. Packing ignores the bytes' spare bits, and may work in
// place.
void tv_pack_elements(tv_element element, uint8_t *packed, const uint8_t *bytes, int64_t count);
void tv_unpack_elements(tv_element element, uint8_t *bytes, const uint8_t *packed, int64_t count);

// TV_ELEMENT_COUNT when there is no integer of that width.
tv_element tv_integer_element(int bits, bool is_signed);

static inline bool tv_has_sign_bit(const tv_element_info *float_format) {
  return float_format->exponent_bits + float_format->mantissa_bits < float_format->bits;
}
// The type of a complex number's parts; any other type is its own.
tv_element tv_real_element(tv_element element);

// Scalars travel as their stored bits, zero-extended. These convert for every type but the complex ones.
// Encoding a float rounds to nearest even; one that is too large becomes infinity, or else NaN, or else
// the largest number, whichever the format has first. Encoding an integer wraps.
uint64_t tv_encode_real(tv_element element, double value);
uint64_t tv_encode_integer(tv_element element, int64_t value);
double tv_decode_real(tv_element element, uint64_t bits);
int64_t tv_decode_integer(tv_element element, uint64_t bits);

#endif
