// Describes a run and its steps to the running trace.
#ifndef TRIVET_RUNTIME_PROFILER_STEP_TRACE_H
#define TRIVET_RUNTIME_PROFILER_STEP_TRACE_H

#include "runtime/execute/executor.h"

// Gives the step's `start`.
int64_t tv_trace_begin_step(void);
// Each began at `start`, by tv_nanoseconds, and has just ended.
void tv_trace_step(const tv_frame *frame, const tv_step *step, int64_t start);
void tv_trace_run(const tv_frame *frame, int64_t start);

#endif
