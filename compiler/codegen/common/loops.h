// The generic loop schedule: picks a domain's vector axis, splits axes at their borders, and divides the
// outer parallel axes among tasks.
//
//   parallel for task:
//     for each parallel axis, over the task's chunk:
//       for each serial axis, in cascade blocks:
//         body(index)                     a vector along the vector axis
//
// Each axis has a loop for each segment: the ranges between its borders, and their vector remainders.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_LOOPS_H
#define TRIVET_COMPILER_CODEGEN_COMMON_LOOPS_H

#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/domain.h"

// A range of an axis that has its own copy of the body: `steps` iterations of `lanes` elements each.
typedef struct {
  int64_t start, steps;
  int lanes;
} tv_segment;

typedef struct {
  const tv_axis *axis;
  TV_LIST(tv_segment) segments;
  int64_t steps_per_task; // 0 if every task runs the whole axis
  int64_t task_stride, task_digits;
} tv_loop;

typedef struct {
  const tv_domain *domain;
  tv_loop *loops;  // one for each axis
  int vector_axis; // or -1
  int lanes;       // of the widest segment
} tv_schedule;

// Refines the domain with `trial_body`, chooses the loops, and sets the kernel's task count and work.
tv_schedule tv_schedule_domain(tv_emitter *emitter, tv_domain *domain, tv_loop_body *trial_body,
                               void *context);

// The same for a domain that is refined already.
tv_schedule tv_schedule_refined(tv_emitter *emitter, tv_domain *domain);
// The axis that it takes for vectors of so many lanes, or -1.
int tv_choose_vector_axis(const tv_domain *domain, int lanes);
// About how many cycles an element takes with that axis.
double tv_element_cycles(const tv_domain *domain, const tv_target *target);
// How many of the domain's elements a register holds.
int tv_register_lanes(const tv_domain *domain, const tv_target *target);

// About how many cycles a refined domain takes with no vectors.
int64_t tv_scalar_work(const tv_domain *domain);

// Sets the kernel's task count and work, and opens a loop over this task's share of `count` independent
// iterations, which take `cycles` in all.
const tv_index *tv_emit_task_loop(tv_emitter *emitter, int64_t count, double cycles);

// Emits this task's share of the parallel axes around `body`, which may be called for several segments.
void tv_emit_parallel_loops(tv_emitter *emitter, const tv_schedule *schedule, tv_loop_body *body,
                            void *context);
// Emits the serial axes, from within the parallel ones. `cascade` has the accumulators that the body adds to.
void tv_emit_serial_loops(tv_emitter *emitter, const tv_schedule *schedule, const tv_index *index,
                          tv_cascade *cascade, tv_loop_body *body, void *context);

#endif
