// Finds dead initializers. lax.scan collects its results in arrays that start as zeros. If the loop writes
// every row of such an array and reads none, it needs memory but no initial contents.
#ifndef TRIVET_COMPILER_SCHEDULE_MEMORY_DEAD_INITIALIZERS_H
#define TRIVET_COMPILER_SCHEDULE_MEMORY_DEAD_INITIALIZERS_H

#include "compiler/ir/graph.h"

// By value id.
const bool *tv_find_dead_initializers(const tv_module *module);

// Whether a loop counts from 0 and all its other state is such arrays, so that each iteration needs only its
// number.
bool tv_only_collects_rows(const tv_node *loop, const int *use_counts);

#endif
