// Decides which routines become kernels on SIMD cores. The core op trivet.matrix_routine has the name, flags,
// operands and results of one of the host's routines (lapack/routines.h), for real matrices. Its operands
// have the shape [batch, rows, columns], and `lanes` says how many matrices share a task's vectors.
#ifndef TRIVET_COMPILER_DECOMPOSE_LINALG_MATRIX_ROUTINES_H
#define TRIVET_COMPILER_DECOMPOSE_LINALG_MATRIX_ROUTINES_H

#include "base/target.h"
#include "compiler/rewrite/graph_builder.h"

// A power of two, or 0 if the routine should not be a kernel. `node` gives the number of operands, and the
// results.
int tv_matrix_routine_lanes(const tv_target *target, const char *routine, const tv_dims *flags,
                            const tv_node *node, tv_value *const *operands);

#endif
