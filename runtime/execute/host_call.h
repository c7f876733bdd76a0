// Steps that run a C function on the host, between a device's kernels.
#ifndef TRIVET_RUNTIME_EXECUTE_HOST_CALL_H
#define TRIVET_RUNTIME_EXECUTE_HOST_CALL_H

#include "runtime/execute/executor.h"

// `data` has the address of each of the call's operands and then of each result, NULL for an empty array.
// The routine fills every result and leaves the operands alone.
typedef tv_status *tv_host_routine(const tv_frame *frame, const tv_host_call *call, void *const *data);

// The frame's `addresses` hold the step's places.
TV_MUST_USE tv_status *tv_run_host_call(const tv_frame *frame, const tv_host_call *call);

// Maps or copies the call's arrays into host memory, and passes them to `work` as to a routine.
typedef tv_status *tv_host_work(const tv_frame *frame, const void *context, void *const *data);
TV_MUST_USE tv_status *tv_with_host_arrays(const tv_frame *frame, const tv_host_call *call,
                                           tv_host_work *work, const void *context);

#endif
