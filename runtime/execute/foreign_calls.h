// Links a plan's XLA FFI calls to their registered handlers, and runs them.
#ifndef TRIVET_RUNTIME_EXECUTE_FOREIGN_CALLS_H
#define TRIVET_RUNTIME_EXECUTE_FOREIGN_CALLS_H

#include "runtime/client.h"
#include "runtime/execute/host_call.h"

// Gives each call its site. The caller unlinks the plan, after a failure too.
TV_MUST_USE tv_status *tv_link_foreign_calls(const tv_plan *plan, const tv_client_device *device);
void tv_unlink_foreign_calls(const tv_plan *plan);

tv_host_routine tv_run_foreign_call;

#endif
