// Pictures of a plan that is fresh from the pipeline, since a copy has lost its slots.
#ifndef TRIVET_COMPILER_SCHEDULE_REPORT_DRAW_H
#define TRIVET_COMPILER_SCHEDULE_REPORT_DRAW_H

#include "program/plan/plan.h"

// For Graphviz: the steps with the ops that are fused into each, and the arrays between them.
void tv_draw_graph(tv_text *dot, const tv_plan *plan);
// As SVG: a row for each step, and a box for each temporary, over its addresses and its lifetime.
void tv_draw_memory(tv_text *svg, const tv_plan *plan);

#endif
