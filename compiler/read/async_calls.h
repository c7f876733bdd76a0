// Converts XLA's custom calls for asynchronous collectives:
//
//   custom_call @all-gather-done(custom_call @all-gather-start(x))   =>   async_done(all_gather(x))
#ifndef TRIVET_COMPILER_READ_ASYNC_CALLS_H
#define TRIVET_COMPILER_READ_ASYNC_CALLS_H

#include "compiler/ir/graph.h"

// Works in place, before the verifier.
TV_MUST_USE tv_status *tv_convert_async_calls(tv_module *module);

#endif
