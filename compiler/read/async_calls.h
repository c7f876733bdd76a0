// XLA's custom calls for asynchronous collectives, such as "all-gather-start" and "all-gather-done".
#ifndef TRIVET_COMPILER_READ_ASYNC_CALLS_H
#define TRIVET_COMPILER_READ_ASYNC_CALLS_H

#include "compiler/ir/graph.h"

// In place, and before the verifier: a start becomes the plain collective, and a done becomes async_done.
TV_MUST_USE tv_status *tv_adopt_async_calls(tv_module *module);

#endif
