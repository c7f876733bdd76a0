// What other passes need to know of the ops that tv_expand_linear_algebra takes.
#ifndef TRIVET_COMPILER_DECOMPOSE_LINALG_LINEAR_ALGEBRA_H
#define TRIVET_COMPILER_DECOMPOSE_LINALG_LINEAR_ALGEBRA_H

#include "compiler/ir/graph.h"

// The number of batch dimensions, which lead in all its arrays. 0 for any other node.
int tv_matrix_batch_rank(const tv_node *node);

#endif
