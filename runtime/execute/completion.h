// The end of an operation: on the thread that performed it, or on its device's completion thread.
#ifndef TRIVET_RUNTIME_EXECUTE_COMPLETION_H
#define TRIVET_RUNTIME_EXECUTE_COMPLETION_H

#include "runtime/execute/operation.h"

// That of the first input which has failed, or NULL.
TV_MUST_USE tv_status *tv_failure_of_inputs(const tv_operation *operation);

// Consumes the outcome of `perform`. The operation may be gone afterwards.
void tv_operation_end(tv_operation *operation, tv_status *status);

#endif
