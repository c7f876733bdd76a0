// Dumps of the forms between the graph and the plan. They are for people and tests, and only the first can be
// read back, as its graph. Values have the numbers that they have in the graph's dump.
#ifndef TRIVET_COMPILER_SCHEDULE_REPORT_PRINT_H
#define TRIVET_COMPILER_SCHEDULE_REPORT_PRINT_H

#include "compiler/schedule/passes.h"

// The graph, with a comment on each value that gets memory.
void tv_print_materialization(tv_text *text, const tv_planning *planning, bool abbreviates);
// The schedule nodes in order, each fusion with its inputs, its outputs and the ops that it computes.
void tv_print_fusions(tv_text *text, const tv_planning *planning);
// The slots with their live intervals, and the steps that read and write them.
void tv_print_steps_on_slots(tv_text *text, const tv_planning *planning);

#endif
