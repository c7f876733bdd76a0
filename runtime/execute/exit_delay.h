// Delays the process's exit while a driver has work, for a host that has not destroyed its client. Any thread
// may call.
#ifndef TRIVET_RUNTIME_EXECUTE_EXIT_DELAY_H
#define TRIVET_RUNTIME_EXECUTE_EXIT_DELAY_H

#include "runtime/execute/operation.h"

// On the host's thread, when it creates a client or submits an operation.
void tv_prepare_exit_delay(void);

// With 1 when the operation becomes active, and with -1 when it finishes.
void tv_count_for_exit(const tv_operation *operation, int change);

#endif
