// Trims results with bounded dynamic dimensions to their run-time shapes.
#ifndef TRIVET_RUNTIME_EXECUTE_BOUNDED_RESULTS_H
#define TRIVET_RUNTIME_EXECUTE_BOUNDED_RESULTS_H

#include "runtime/execute/execution.h"

// As tv_execute, but `out_results` gets only the plan's outputs. A buffer's shape is constant once the host
// has it, so if the plan has bounded results, this waits for the run.
TV_MUST_USE tv_status *tv_execute_for_host(const tv_calls *calls);

#endif
