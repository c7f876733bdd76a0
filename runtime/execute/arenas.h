// Allocates the arenas that hold one run's temporaries: on the device, and in pinned host memory for spilled
// and offloaded ones.
#ifndef TRIVET_RUNTIME_EXECUTE_ARENAS_H
#define TRIVET_RUNTIME_EXECUTE_ARENAS_H

#include "runtime/execute/executor.h"

// Both lists have room for the plan's arenas, and `arenas` starts as all NULL. A failure leaves it so.
TV_MUST_USE tv_status *tv_allocate_arenas(const tv_client_device *device, const tv_plan *plan,
                                          tv_first_use first_use, tv_allocation **arenas, void **out_handles);
void tv_release_arenas(const tv_plan *plan, tv_allocation **arenas);

// Runs another plan than the frame's on the frame's parameters and results, and waits for it.
TV_MUST_USE tv_status *tv_run_in_own_arenas(const tv_loaded_plan *loaded, tv_frame frame);

#endif
