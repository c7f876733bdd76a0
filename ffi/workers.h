// Threads for the tasks of handlers. They are not the kernels' pool, since such tasks may wait.
#ifndef TRIVET_FFI_WORKERS_H
#define TRIVET_FFI_WORKERS_H

#include "base/status.h"

// Threads start when tasks need them, up to `thread_count`, and last as long as the process.
TV_MUST_USE tv_status *tv_ffi_schedule(void (*run)(void *data), void *data, int thread_count);

#endif
