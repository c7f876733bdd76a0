// The math functions that are inlined, on f32 and f64. They have no table, and every multiply-add is
// explicit, so a value has the same bits at any vector width. docs/reference/numerics.md gives their errors.
#ifndef TRIVET_COMPILER_CODEGEN_MATH_MATH_FUNCTIONS_H
#define TRIVET_COMPILER_CODEGEN_MATH_MATH_FUNCTIONS_H

#include "program/kernel/builder.h"

tv_inst *tv_emit_exp(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_exp2(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_expm1(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_log(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_log2(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_log1p(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_tanh(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_logistic(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_erf(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_rsqrt(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_atan2(tv_kernel_builder *builder, tv_inst *y, tv_inst *x);
// In power.c. Where f64 is slow, a power of f32 is the library's, unless its exponent is a simple constant.
// Only an exponent that is a splat in the graph gets a formula of its own: another may be a constant in some
// unrolled code and not elsewhere, and must give the same bits in both.
tv_inst *tv_emit_power(tv_kernel_builder *builder, tv_inst *x, tv_inst *y, bool is_splat);
tv_inst *tv_emit_cbrt(tv_kernel_builder *builder, tv_inst *x);
// Only these branch: to the back end's library, for very large angles.
tv_inst *tv_emit_sin(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_cos(tv_kernel_builder *builder, tv_inst *x);
tv_inst *tv_emit_tan(tv_kernel_builder *builder, tv_inst *x);

#endif
