// Runs a plan's setup, once for each loaded plan. Any number of threads may ask at once; all but one wait.
#ifndef TRIVET_RUNTIME_EXECUTE_SETUP_H
#define TRIVET_RUNTIME_EXECUTE_SETUP_H

#include "runtime/execute/executor.h"

// Fills the precomputed constants, unless that is done. `frame` is that of the run that needs them. After a
// failure, the next call tries again.
TV_MUST_USE tv_status *tv_ensure_set_up(tv_loaded_plan *loaded, const tv_frame *frame);

#endif
