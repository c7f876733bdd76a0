// Collectives of a program that spans processes. They are asynchronous: a step starts one, and it overlaps
// with later steps until the participant waits for it.
#ifndef TRIVET_RUNTIME_COLLECTIVE_REMOTE_COLLECTIVES_H
#define TRIVET_RUNTIME_COLLECTIVE_REMOTE_COLLECTIVES_H

#include "runtime/execute/host_call.h"

// `arrive` gets the step, and its arrays in host memory. The frame's `addresses` hold the step's places.
TV_MUST_USE tv_status *tv_start_remote_collective(const tv_frame *frame, const tv_step *step,
                                                  tv_host_work *arrive);
// Waits for all that the participant has started. Consumes `outcome`, that of the run so far; if it is an
// error, the other processes are told instead. Either way nothing uses the arrays afterwards.
TV_MUST_USE tv_status *tv_finish_remote_collectives(const tv_frame *frame, tv_status *outcome);

#endif
