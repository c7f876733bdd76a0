// Recompilation under memory pressure. A plan assumes an otherwise empty device. When the host's other arrays
// leave too little room for its temporaries, the run uses a plan compiled for the memory that is free.
#ifndef TRIVET_RUNTIME_EXECUTABLE_LOW_MEMORY_PLAN_H
#define TRIVET_RUNTIME_EXECUTABLE_LOW_MEMORY_PLAN_H

#include "runtime/executable/source.h"
#include "runtime/execute/executor.h"

// `frame` is the run's own, with all but its arenas, whose allocation failed with `shortage`. Consumes that,
// and returns it if no plan fits. Any number of threads may call this at once.
TV_MUST_USE tv_status *tv_run_in_less_memory(tv_loaded_plan *loaded, const tv_executable_source *source,
                                             const tv_frame *frame, tv_status *shortage);

#endif
