// Works on blocks that fit the L1 cache, a vector at a time. Accumulators are kept apart from the arrays
// until they are complete, which is why an output may be an input.
#include "device/reduction.h"

#include "base/integers.h"
#include "base/os/float_mode.h"

#include <string.h>

enum { VECTOR_BYTES = 16, BLOCK_BYTES = 2048 };

// `bytes` is a multiple of VECTOR_BYTES. `accumulators` may be `left`.
typedef void combiner(char *accumulators, const char *left, const char *right, int64_t bytes);

#define VECTOR(type) type __attribute__((vector_size(VECTOR_BYTES)))
// Comparisons of vectors give masks of integers.
#define BITS(value) ((__typeof__(a < b))(value))
#define CHOOSE(mask, x, y) (((mask)&BITS(x)) | (~(mask)&BITS(y)))

#define COMBINER(name, type, expression)                                                                     \
  static void name##_##type(char *accumulators, const char *left, const char *right, int64_t bytes) {        \
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < bytes; i += VECTOR_BYTES) {                              \
      VECTOR(type) a;                                                                                        \
      VECTOR(type) b;                                                                                        \
      memcpy(&a, left + i, sizeof a);                                                                        \
      memcpy(&b, right + i, sizeof b);                                                                       \
      a = (__typeof__(a))(expression);                                                                       \
      memcpy(accumulators + i, &a, sizeof a);                                                                \
    }                                                                                                        \
  }

#define ARITHMETIC(type) COMBINER(add, type, a + b) COMBINER(multiply, type, a *b)
#define ORDER(type) COMBINER(minimum, type, CHOOSE(a < b, a, b)) COMBINER(maximum, type, CHOOSE(a > b, a, b))
// A NaN wins, and -0 is below 0.
#define FLOAT_ORDER(type)                                                                                    \
  COMBINER(minimum, type, CHOOSE((a < b) | (a != a), a, b) | ((a == b) & BITS(a)))                           \
  COMBINER(maximum, type, CHOOSE((a > b) | (a != a), a, b) & ((a != b) | BITS(a)))

// clang-format off
ARITHMETIC(uint8_t) ARITHMETIC(uint16_t) ARITHMETIC(uint32_t) ARITHMETIC(uint64_t)
ORDER(uint8_t) ORDER(uint16_t) ORDER(uint32_t) ORDER(uint64_t)
ORDER(int8_t) ORDER(int16_t) ORDER(int32_t) ORDER(int64_t)
ARITHMETIC(float) ARITHMETIC(double)
FLOAT_ORDER(float) FLOAT_ORDER(double) // NOLINT(misc-redundant-expression)
COMBINER(all, uint8_t, a & b) COMBINER(any, uint8_t, a | b) COMBINER(odd, uint8_t, a ^ b)

#define ROW(wrapping, ordered) {add_##wrapping, multiply_##wrapping, minimum_##ordered, maximum_##ordered}
static const struct {
  combiner *add, *multiply, *minimum, *maximum;
} combiners[TV_ELEMENT_COUNT] = {
    [TV_BOOL] = {any_uint8_t, all_uint8_t, all_uint8_t, any_uint8_t},
    [TV_I8] = ROW(uint8_t, int8_t),    [TV_U8] = ROW(uint8_t, uint8_t),
    [TV_I16] = ROW(uint16_t, int16_t), [TV_U16] = ROW(uint16_t, uint16_t),
    [TV_I32] = ROW(uint32_t, int32_t), [TV_U32] = ROW(uint32_t, uint32_t),
    [TV_I64] = ROW(uint64_t, int64_t), [TV_U64] = ROW(uint64_t, uint64_t),
    [TV_F32] = ROW(float, float),      [TV_F64] = ROW(double, double),
};
// clang-format on

static combiner *find_combiner(tv_reducer reducer, tv_element element) {
  switch (reducer) {
  case TV_REDUCER_ADD:
    return combiners[element].add;
  case TV_REDUCER_MULTIPLY:
    return combiners[element].multiply;
  case TV_REDUCER_MINIMUM:
    return combiners[element].minimum;
  case TV_REDUCER_MAXIMUM:
    return combiners[element].maximum;
  default:
    return reducer == TV_REDUCER_AND ? all_uint8_t : reducer == TV_REDUCER_OR ? any_uint8_t : odd_uint8_t;
  }
}

// The functions below convert one vector of f32, from and to 16-bit floats in the lanes' low halves.
typedef VECTOR(int32_t) words;
typedef VECTOR(uint32_t) unsigned_words;
typedef VECTOR(float) floats;
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

enum { F32_INFINITY = 0x7f800000, F16_INFINITY = 0x7c00, F16_LEAST_NORMAL = 0x400 };
enum { F16_SHIFT = 23 - 10, F16_REBIAS = (127 - 15) << 23 };

static words choose(words mask, words if_set, words if_clear) {
  return (mask & if_set) | (~mask & if_clear);
}

static unsigned_words widen_f16(unsigned_words half) {
  words magnitude = (words)(half & 0x7fff);
  words normal = (magnitude << F16_SHIFT) + F16_REBIAS + ((magnitude >= F16_INFINITY) & F16_REBIAS);
  words subnormal = (words)(__builtin_convertvector(magnitude, floats) * 0x1p-24f);
  return (unsigned_words)choose(magnitude < F16_LEAST_NORMAL, subnormal, normal) | (half & 0x8000) << 16;
}

static unsigned_words shift_to_nearest_even(unsigned_words bits, int shift) {
  return (bits + ((1u << (shift - 1)) - 1) + (bits >> shift & 1)) >> shift;
}

// Adding a half rounds what is below the least normal number to the subnormals' spacing.
static unsigned_words narrow_f16(unsigned_words bits) {
  words magnitude = (words)(bits & INT32_MAX);
  words normal = (words)shift_to_nearest_even((unsigned_words)magnitude - F16_REBIAS, F16_SHIFT);
  words subnormal = (words)((floats)magnitude + 0.5f) & 0x7ff;
  words finite = choose((floats)magnitude < 0x1p-14f, subnormal, normal);
  words special = F16_INFINITY | ((magnitude > F32_INFINITY) & 0x200);
  return (unsigned_words)choose(finite < F16_INFINITY, finite, special) | (bits >> 16 & 0x8000);
}

static unsigned_words narrow_bf16(unsigned_words bits) {
  words is_nan = (words)(bits & INT32_MAX) > F32_INFINITY;
  return (unsigned_words)choose(is_nan, (words)(bits >> 16 | 0x40), (words)shift_to_nearest_even(bits, 16));
}

static void widen(tv_element element, char *to, const char *from, int64_t wide_bytes) {
  for (int64_t i = 0; i < wide_bytes; i += VECTOR_BYTES) {
    halves stored;
    memcpy(&stored, from + i / 2, sizeof stored);
    unsigned_words half = __builtin_convertvector(stored, unsigned_words);
    unsigned_words bits = element == TV_BF16 ? half << 16 : widen_f16(half);
    memcpy(to + i, &bits, sizeof bits);
  }
}

static void narrow_in_place(tv_element element, char *accumulators, int64_t wide_bytes) {
  for (int64_t i = 0; i < wide_bytes; i += VECTOR_BYTES) {
    unsigned_words bits;
    memcpy(&bits, accumulators + i, sizeof bits);
    halves stored =
        __builtin_convertvector(element == TV_BF16 ? narrow_bf16(bits) : narrow_f16(bits), halves);
    memcpy(accumulators + i / 2, &stored, sizeof stored);
  }
}

// Gives whole vectors of the type that is combined, in `room` unless the input has them.
static const char *load_block(tv_element element, const char *input, int64_t bytes, char *room) {
  char tail[VECTOR_BYTES] = {0};
  if (bytes < VECTOR_BYTES)
    input = memcpy(tail, input, (size_t)bytes);
  if (tv_is_narrow_float(element)) {
    widen(element, room, input, 2 * tv_max(bytes, VECTOR_BYTES));
    return room;
  }
  return bytes < VECTOR_BYTES ? memcpy(room, tail, sizeof tail) : input;
}

// `bytes` is whole vectors, or less than one.
static void reduce_block(const tv_reduction *reduction, int64_t input_offset, int64_t output_offset,
                         int64_t bytes) {
  _Alignas(VECTOR_BYTES) char accumulators[2 * BLOCK_BYTES], room[2 * BLOCK_BYTES];
  tv_element element = reduction->element;
  bool is_narrow = tv_is_narrow_float(element);
  combiner *combine = find_combiner(reduction->reducer, is_narrow ? TV_F32 : element);
  int64_t wide_bytes = tv_max(bytes, VECTOR_BYTES) << is_narrow;
  const char *so_far =
      load_block(element, (const char *)reduction->inputs[0] + input_offset, bytes, accumulators);
  for (int i = 1; i < reduction->input_count; i++, so_far = accumulators)
    combine(accumulators, so_far,
            load_block(element, (const char *)reduction->inputs[i] + input_offset, bytes, room), wide_bytes);
  if (is_narrow)
    narrow_in_place(element, accumulators, wide_bytes);
  for (int i = 0; i < reduction->output_count; i++)
    memmove((char *)reduction->outputs[i] + output_offset, so_far, (size_t)bytes);
}

void tv_reduce_arrays(const tv_reduction *reduction, int64_t input_offset, int64_t output_offset,
                      int64_t bytes) {
  uint64_t host_mode = tv_float_mode();
  tv_set_float_mode(TV_KERNEL_FLOAT_MODE);
  for (int64_t done = 0, length; done < bytes; done += length) {
    length = tv_min(bytes - done, BLOCK_BYTES);
    length -= length > VECTOR_BYTES ? length % VECTOR_BYTES : 0;
    reduce_block(reduction, input_offset + done, output_offset + done, length);
  }
  tv_set_float_mode(host_mode);
}
