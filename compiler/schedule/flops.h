// Counts a program's arithmetic, for people who relate it to a running time.
#ifndef TRIVET_COMPILER_SCHEDULE_FLOPS_H
#define TRIVET_COMPILER_SCHEDULE_FLOPS_H

#include "compiler/ir/graph.h"

// Takes core ops. Each elementwise op with a float result counts once for an element, and a multiply-add
// twice. A loop of unknown length counts as one trip, and a case as its longest branch.
double tv_count_flops(const tv_block *block);

#endif
