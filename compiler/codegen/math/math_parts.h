// What the math functions share: polynomials, range reductions, and branches for rare arguments.
#ifndef TRIVET_COMPILER_CODEGEN_MATH_MATH_PARTS_H
#define TRIVET_COMPILER_CODEGEN_MATH_MATH_PARTS_H

#include "compiler/codegen/math/formula.h"

#include <float.h>

static inline tv_inst *plus(tv_kernel_builder *builder, tv_inst *a, tv_inst *b) {
  return tv_k_binary(builder, TV_K_ADD, a, b);
}

static inline tv_inst *minus(tv_kernel_builder *builder, tv_inst *a, tv_inst *b) {
  return tv_k_binary(builder, TV_K_SUB, a, b);
}

static inline tv_inst *times(tv_kernel_builder *builder, tv_inst *a, tv_inst *b) {
  return tv_k_binary(builder, TV_K_MUL, a, b);
}

static inline tv_inst *reciprocal(tv_kernel_builder *builder, tv_inst *x) {
  return tv_k_binary(builder, TV_K_DIV, real_like(builder, x, 1), x);
}

static inline tv_inst *magnitude(tv_kernel_builder *builder, tv_inst *x) {
  return tv_k_unary(builder, TV_K_ABS, x);
}

// c - a b, rounded once.
static inline tv_inst *less_product(tv_kernel_builder *builder, tv_inst *c, tv_inst *a, tv_inst *b) {
  return tv_k_fma(builder, tv_k_unary(builder, TV_K_NEG, a), b, c);
}

static inline double smallest_normal(const tv_inst *x) {
  return x->type.element == TV_F32 ? FLT_MIN : DBL_MIN;
}

static inline double largest_finite(const tv_inst *x) {
  return x->type.element == TV_F32 ? FLT_MAX : DBL_MAX;
}

// A double-word number: the second part holds the rounding error of the first.
typedef struct {
  tv_inst *high, *low;
} tv_split_real;

typedef struct {
  const double *coefficients; // lowest first
  int count;
} tv_polynomial;

#define TV_POLYNOMIAL(array)                                                                                 \
  { array, TV_COUNT_OF(array) }

tv_inst *tv_evaluate(tv_kernel_builder *builder, tv_polynomial terms, tv_inst *x);
// With a shorter chain of dependent instructions, for a few more registers.
tv_inst *tv_evaluate_in_parallel(tv_kernel_builder *builder, tv_polynomial terms, tv_inst *x);

// Adding this rounds to an integer n, and leaves it in the low bits as a biased exponent.
tv_inst *tv_exponent_shifter(tv_kernel_builder *builder, const tv_inst *x);
// 2^n, from such a sum.
tv_inst *tv_power_of_shifted(tv_kernel_builder *builder, tv_inst *shifted);
// 2^n as two factors, since it overflows before its product with a number near 1 does.
void tv_split_power_of_shifted(tv_kernel_builder *builder, tv_inst *shifted, tv_inst *factors[2]);

// x = 2^n (1 + fraction), with the mantissa 1 + fraction between sqrt(1/2) and sqrt(2).
typedef struct {
  tv_inst *biased_n; // an unsigned integer
  tv_inst *n, *mantissa, *fraction;
} tv_log_parts;

// The parts mean nothing unless x is positive and normal.
tv_log_parts tv_reduce_log(tv_kernel_builder *builder, tv_inst *x);
// `result`, or else the logarithm of an x that has no parts. A subnormal counts as zero.
tv_inst *tv_with_log_edges(tv_kernel_builder *builder, tv_inst *x, tv_inst *result);

// Whether the condition holds in any lane. `compared` is one of the values that it was made from.
tv_inst *tv_any_lane(tv_kernel_builder *builder, tv_inst *condition, const tv_inst *compared);
// Sends effects to the block to which a pure instruction on `a` and `b` would be hoisted. Returns the block
// that the caller must restore.
tv_inst_block *tv_hoist_effects(tv_kernel_builder *builder, const tv_inst *a, const tv_inst *b);

#endif
