// What other passes need to know of the ops that tv_expand_linear_algebra takes.
#ifndef TRIVET_COMPILER_DECOMPOSE_LINALG_LINEAR_ALGEBRA_H
#define TRIVET_COMPILER_DECOMPOSE_LINALG_LINEAR_ALGEBRA_H

#include "compiler/ir/graph.h"

// How many leading dimensions of all its arrays only list the matrices. 0 for any other node.
int tv_matrix_batch_rank(const tv_node *node);

#endif
