// What a run costs a GPU besides arithmetic: launches, waits of the host, and each kernel's memory requests.
#ifndef TRIVET_PROGRAM_PLAN_LAUNCH_REPORT_H
#define TRIVET_PROGRAM_PLAN_LAUNCH_REPORT_H

#include "program/plan/plan.h"

// `subgroup_size` is the target's, or 0 where it is unknown. bench/gpu/check.py reads this text.
void tv_print_launch_report(tv_text *text, const tv_plan *plan, int subgroup_size);

#endif
