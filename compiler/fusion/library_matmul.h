// Finds the matmuls that a back end's BLAS library can run in place of a kernel.
#ifndef TRIVET_COMPILER_FUSION_LIBRARY_MATMUL_H
#define TRIVET_COMPILER_FUSION_LIBRARY_MATMUL_H

#include "compiler/codegen/lower_fusion.h"
#include "program/plan/plan.h"

// The call that does all the fusion's work, or NULL. `out_operands` gets the two inputs that it multiplies.
const tv_host_call *tv_library_matmul_call(tv_arena *arena, const tv_fusion *fusion, const tv_target *target,
                                           const tv_value *out_operands[2]);

#endif
