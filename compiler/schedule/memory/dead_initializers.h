// Finds dead initializers. lax.scan collects its results in arrays that start as zeros. If the loop writes
// every element of such an array and reads none, it needs memory but no initial contents.
#ifndef TRIVET_COMPILER_SCHEDULE_MEMORY_DEAD_INITIALIZERS_H
#define TRIVET_COMPILER_SCHEDULE_MEMORY_DEAD_INITIALIZERS_H

#include "compiler/rewrite/loop_state.h"

// By value id.
const bool *tv_find_dead_initializers(const tv_module *module, const tv_state_kind *kinds,
                                      const int *use_counts);

#endif
