// Small arithmetic on 64-bit sizes.
#ifndef TRIVET_BASE_INTEGERS_H
#define TRIVET_BASE_INTEGERS_H

#include <stdint.h>

typedef struct {
  const int64_t *items;
  int count;
} tv_integers;

static inline int64_t tv_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t tv_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

// These take any numerator and a positive divisor.
static inline int64_t tv_floor_divide(int64_t numerator, int64_t divisor) {
  return numerator / divisor - (numerator % divisor < 0);
}

static inline int64_t tv_ceil_divide(int64_t numerator, int64_t divisor) {
  return numerator / divisor + (numerator % divisor > 0);
}

static inline int64_t tv_round_up(int64_t value, int64_t multiple) {
  return tv_ceil_divide(value, multiple) * multiple;
}

static inline int64_t tv_round_up_to_power_of_two(int64_t value) {
  int64_t power = 1;
  while (power < value)
    power *= 2;
  return power;
}

// A divisor of `length` from `wanted` to twice that, or failing one within a short search, `wanted`.
static inline int64_t tv_even_part(int64_t length, int64_t wanted) {
  for (int64_t even = wanted; even <= wanted + tv_min(wanted, 1 << 20); even++)
    if (length % even == 0)
      return even;
  return wanted;
}

// The largest that is at most `most`. Both numbers are positive.
static inline int64_t tv_largest_divisor(int64_t number, int64_t most) {
  int64_t divisor = tv_min(most, number);
  while (number % divisor)
    divisor--;
  return divisor;
}

// Of a positive number.
static inline int64_t tv_round_down_to_power_of_two(int64_t value) {
  return tv_round_up_to_power_of_two(value / 2 + 1);
}

// A mask of 0 to 64 bits.
static inline uint64_t tv_low_bits(int count) {
  return (unsigned)count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static inline int64_t tv_gcd(int64_t a, int64_t b) {
  while (b) {
    int64_t remainder = a % b;
    a = b;
    b = remainder;
  }
  return a < 0 ? -a : a;
}

#endif
