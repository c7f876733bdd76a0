// A scan collects its results in arrays that start out as zeros. Where a loop writes every row of such an
// array and reads none, it is a blank: it needs memory, but no contents.
#ifndef TRIVET_COMPILER_SCHEDULE_DEAD_INITIALIZERS_H
#define TRIVET_COMPILER_SCHEDULE_DEAD_INITIALIZERS_H

#include "compiler/ir/graph.h"

// By value id.
const bool *tv_find_dead_initializers(const tv_module *module);

#endif
