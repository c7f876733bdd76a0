// Shorthand for writing formulas in kernel IR. A constant takes the element of the value beside it.
#ifndef TRIVET_COMPILER_CODEGEN_MATH_FORMULA_H
#define TRIVET_COMPILER_CODEGEN_MATH_FORMULA_H

#include "base/integers.h"
#include "program/kernel/builder.h"

#include <math.h>

static inline const tv_element_info *format_of(const tv_inst *value) {
  return &tv_elements[value->type.element];
}

static inline uint64_t top_bit(const tv_inst *value) {
  return UINT64_C(1) << (format_of(value)->bits - 1);
}

static inline tv_inst *real_like(tv_kernel_builder *builder, const tv_inst *model, double value) {
  return tv_k_real(builder, model->type.element, value);
}

// Wraps to the model's width.
static inline tv_inst *integer_like(tv_kernel_builder *builder, const tv_inst *model, uint64_t value) {
  return tv_k_integer(builder, model->type.element, (int64_t)value);
}

static inline tv_inst *with_real(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a, double b) {
  return tv_k_binary(builder, op, a, real_like(builder, a, b));
}

static inline tv_inst *with_integer(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a, uint64_t b) {
  return tv_k_binary(builder, op, a, integer_like(builder, a, b));
}

// The same bits, as an integer.
static inline tv_inst *as_integer(tv_kernel_builder *builder, tv_inst *value, bool is_signed) {
  return tv_k_bitcast(builder, value, tv_integer_element(format_of(value)->bits, is_signed));
}

static inline tv_inst *as_unsigned(tv_kernel_builder *builder, tv_inst *value) {
  return as_integer(builder, value, false);
}

static inline tv_inst *as_signed(tv_kernel_builder *builder, tv_inst *value) {
  return as_integer(builder, value, true);
}

// A bitwise op on two values of one width. The result has the element of `a`.
static inline tv_inst *bitwise(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a, tv_inst *b) {
  tv_inst *bits = tv_k_binary(builder, op, as_unsigned(builder, a), as_unsigned(builder, b));
  return tv_k_bitcast(builder, bits, a->type.element);
}

static inline tv_inst *is_nan(tv_kernel_builder *builder, tv_inst *x) {
  return tv_k_binary(builder, TV_K_NE, x, x);
}

// A subnormal compares equal to zero where the device flushes it.
static inline tv_inst *flushed(tv_kernel_builder *builder, tv_inst *x) {
  return tv_k_select(builder, with_real(builder, TV_K_EQ, x, 0),
                     bitwise(builder, TV_K_AND, x, real_like(builder, x, -0.0)), x);
}

// `value`, or the positive quiet NaN where `x` is a NaN.
static inline tv_inst *with_canonical_nan(tv_kernel_builder *builder, tv_inst *x, tv_inst *value) {
  return tv_k_select(builder, is_nan(builder, x), real_like(builder, x, NAN), value);
}

// `value`, with its sign bit set if that of `x` is.
static inline tv_inst *add_sign_of(tv_kernel_builder *builder, tv_inst *value, tv_inst *x) {
  tv_inst *sign = with_integer(builder, TV_K_AND, as_unsigned(builder, x), top_bit(x));
  return bitwise(builder, TV_K_OR, value, sign);
}

// A signed integer that is ordered as IEEE's totalOrder orders the floats.
static inline tv_inst *total_order_key(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *bits = as_signed(builder, x);
  tv_inst *sign_fill = with_integer(builder, TV_K_SHR, bits, format_of(x)->bits - 1);
  return tv_k_binary(builder, TV_K_XOR, bits, with_integer(builder, TV_K_AND, sign_fill, ~top_bit(x)));
}

// These two pass a NaN on.
static inline tv_inst *at_most(tv_kernel_builder *builder, tv_inst *x, double limit) {
  return tv_k_binary(builder, TV_K_MIN, real_like(builder, x, limit), x);
}

static inline tv_inst *at_least(tv_kernel_builder *builder, tv_inst *x, double limit) {
  return tv_k_binary(builder, TV_K_MAX, real_like(builder, x, limit), x);
}

#endif
