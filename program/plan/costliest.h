// Ranks a plan's kernels and copies by their estimated time, for people.
#ifndef TRIVET_PROGRAM_PLAN_COSTLIEST_H
#define TRIVET_PROGRAM_PLAN_COSTLIEST_H

#include "program/plan/plan.h"

void tv_print_costliest_kernels(tv_text *text, const tv_plan *plan);

#endif
