// Runs a plan's collective steps: all-reduce, all-gather and the rest.
#ifndef TRIVET_RUNTIME_COLLECTIVE_COLLECTIVES_H
#define TRIVET_RUNTIME_COLLECTIVE_COLLECTIVES_H

#include "runtime/execute/executor.h"

// The frame's `addresses` hold the step's places.
TV_MUST_USE tv_status *tv_run_collective(const tv_frame *frame, const tv_step *step);

#endif
