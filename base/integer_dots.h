// The integer dot instructions. Each multiplies the small integers that two 32-bit lanes hold, and adds the
// products to a third. A target says which it has, and a matmul's micro-kernel uses the first that suits.
#ifndef TRIVET_BASE_INTEGER_DOTS_H
#define TRIVET_BASE_INTEGER_DOTS_H

#include "base/element.h"

typedef enum {
  TV_NO_DOT,
  TV_DOT_I8,    // AArch64's sdot
  TV_DOT_U8,    // udot
  TV_DOT_U8_I8, // VNNI's vpdpbusd
  TV_DOT_I8_U8, // the same, with its operands swapped
  TV_DOT_I16,   // x86's pmaddwd, and an add
  TV_INTEGER_DOT_COUNT
} tv_integer_dot;

typedef struct {
  int terms;              // in a lane, the first in its low bits
  tv_element elements[2]; // of the LHS and the RHS
} tv_integer_dot_info;

static const tv_integer_dot_info tv_integer_dots[TV_INTEGER_DOT_COUNT] = {
    [TV_NO_DOT] = {1, {TV_I32, TV_I32}},  [TV_DOT_I8] = {4, {TV_I8, TV_I8}},
    [TV_DOT_U8] = {4, {TV_U8, TV_U8}},    [TV_DOT_U8_I8] = {4, {TV_U8, TV_I8}},
    [TV_DOT_I8_U8] = {4, {TV_I8, TV_U8}}, [TV_DOT_I16] = {2, {TV_I16, TV_I16}},
};

static inline tv_integer_dot tv_swapped_dot(tv_integer_dot dot) {
  return dot == TV_DOT_U8_I8 ? TV_DOT_I8_U8 : dot == TV_DOT_I8_U8 ? TV_DOT_U8_I8 : dot;
}

// The sum of one lane's products.
static inline int64_t tv_evaluate_integer_dot(tv_integer_dot dot, uint64_t lhs, uint64_t rhs) {
  const tv_integer_dot_info *info = &tv_integer_dots[dot];
  int bits = 32 / info->terms;
  uint64_t mask = (UINT64_C(1) << bits) - 1;
  int64_t sum = 0;
  for (int shift = 0; shift < 32; shift += bits)
    sum += tv_decode_integer(info->elements[0], lhs >> shift & mask) *
           tv_decode_integer(info->elements[1], rhs >> shift & mask);
  return sum;
}

#endif
