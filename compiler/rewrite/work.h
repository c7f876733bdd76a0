// Rough sizes of work, for passes that move it.
#ifndef TRIVET_COMPILER_REWRITE_WORK_H
#define TRIVET_COMPILER_REWRITE_WORK_H

#include "compiler/ir/graph.h"

// Whether its results depend on its operands and captures alone, and it may run anywhere, or not at all. The
// ops in its regions do not count.
bool tv_is_movable(const tv_node *node);
// The multiply-adds of a matmul or a factorisation, or else the elements that it goes through. Not for loops
// and branches.
double tv_iterations_of(const tv_node *node);

#endif
