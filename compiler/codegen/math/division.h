// Exact remainders of floats, and integer division, in instructions that work on whole vectors.
#ifndef TRIVET_COMPILER_CODEGEN_MATH_DIVISION_H
#define TRIVET_COMPILER_CODEGEN_MATH_DIVISION_H

#include "program/kernel/builder.h"

// As C's fmod, on f32 and f64.
tv_inst *tv_emit_float_remainder(tv_kernel_builder *builder, tv_inst *x, tv_inst *y);
// As the instruction `op`, which is div or rem.
tv_inst *tv_emit_integer_division(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a, tv_inst *b);

#endif
