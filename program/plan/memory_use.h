// How much memory a run of a plan takes. All of it is held for the whole run.
#ifndef TRIVET_PROGRAM_PLAN_MEMORY_USE_H
#define TRIVET_PROGRAM_PLAN_MEMORY_USE_H

#include "program/plan/plan.h"

// In bytes. A sum stops at INT64_MAX.
typedef struct {
  int64_t parameters, results, constants, temporaries;
  int64_t precomputed; // the setup's results and constants; a plan that saves memory has none
  int64_t aliases;     // the results that take over a parameter's memory
} tv_memory_bytes;

typedef struct {
  tv_memory_bytes device, host;
} tv_memory_use;

tv_memory_use tv_plan_memory_use(const tv_plan *plan);
// What every plan of the same program holds: all but the temporaries and the precomputed bytes.
int64_t tv_persistent_bytes(tv_memory_bytes use);
int64_t tv_total_bytes(tv_memory_bytes use);

// The budget for temporaries in a plan that saves memory. It leaves a margin for the allocator's rounding and
// the host's other arrays.
int64_t tv_room_for_temporaries(const tv_plan *plan, const tv_target *target);
bool tv_plan_fits(const tv_plan *plan, const tv_target *target);

#endif
