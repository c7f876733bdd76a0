// Exact conversions between floats under 32 bits, held as their stored bits, and f32 or f64. They agree
// with tv_encode_real and tv_decode_real, whether or not the device flushes subnormals.
#ifndef TRIVET_COMPILER_CODEGEN_MATH_NARROW_FLOATS_H
#define TRIVET_COMPILER_CODEGEN_MATH_NARROW_FLOATS_H

#include "program/kernel/builder.h"

tv_inst *tv_emit_widen_float(tv_kernel_builder *builder, tv_inst *stored, tv_element narrow, tv_element wide);
tv_inst *tv_emit_narrow_float(tv_kernel_builder *builder, tv_inst *value, tv_element narrow);

// stablehlo.reduce_precision, on the carrier of a float that has IEEE's infinities.
tv_inst *tv_emit_reduce_precision(tv_kernel_builder *builder, tv_inst *value, tv_element element,
                                  int64_t exponent_bits, int64_t mantissa_bits);
enum { TV_LARGEST_WHOLE_BF16 = 256 }; // it holds every whole number up to this

// The bf16 of an f32 that needs no rounding. Widening it again costs nothing. A finite `whole_bound` says
// that it is a whole number of at most that magnitude, so that small sums of such need no rounding either.
tv_inst *tv_emit_exact_bf16(tv_kernel_builder *builder, tv_inst *value, double whole_bound);

#endif
