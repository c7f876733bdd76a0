// Estimates the communication volume of collectives: the bytes that one device receives.
#ifndef TRIVET_PROGRAM_PLAN_TRAFFIC_H
#define TRIVET_PROGRAM_PLAN_TRAFFIC_H

#include "program/plan/collective.h"
#include "program/plan/plan.h"

// At most INT64_MAX.
int64_t tv_operand_bytes(const tv_host_call *call);
// In one run. A loop with an unknown trip count counts once, and a case as its most expensive branch.
double tv_bytes_moved(const tv_steps *steps);
// Its name, channel, groups and bytes.
void tv_print_collective(tv_text *text, const tv_host_call *call);

#endif
