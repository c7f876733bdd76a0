// Counts a program's FLOPs, for cost analysis and profiles.
#ifndef TRIVET_COMPILER_SCHEDULE_REPORT_FLOPS_H
#define TRIVET_COMPILER_SCHEDULE_REPORT_FLOPS_H

#include "compiler/ir/graph.h"

// Takes core ops. Each elementwise op with a float result counts once for an element, and a multiply-add
// twice. A loop of unknown length counts as one iteration, and a case as its longest branch.
double tv_count_flops(const tv_block *block);
double tv_node_flops(const tv_node *node);

#endif
