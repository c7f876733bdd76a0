// The plan interpreter: walks a plan's steps, and turns each into a command for the device.
#ifndef TRIVET_RUNTIME_EXECUTE_EXECUTOR_H
#define TRIVET_RUNTIME_EXECUTE_EXECUTOR_H

#include "device/device.h"
#include "ffi/services.h"
#include "program/plan/plan.h"
#include "runtime/collective/rendezvous.h"
#include "runtime/executable/loaded_plan.h"

typedef struct tv_host_channels tv_host_channels;
typedef struct tv_started_collective tv_started_collective;

// The memory of one run, used by one thread.
typedef struct {
  tv_device *device;
  tv_program *program;
  void *const *handles[TV_SPACE_ARENA + 1]; // by a place's space, then its index
  const tv_plan *plan;
  tv_address *swapped;   // the current addresses of the plan's double-buffered places, then of its cursors
  tv_address *addresses; // room for the places of any one step and its concurrent launches
  tv_host_channels *channels; // NULL if the host gave no callbacks
  const tv_placement *placement;
  int participant_id;
  tv_participant *participant;     // NULL if the plan has no collectives
  tv_started_collective **started; // a list of those between processes that are not finished
  int device_id;
  int64_t run_id;                    // alike on all devices that were started together
  const tv_ffi_user_data *user_data; // NULL if the host gave none
  bool is_traced;
} tv_frame;

// `addresses` has room for the loaded plan's `max_place_count`, and then for its moving places.
static inline void tv_use_plan(tv_frame *frame, const tv_loaded_plan *loaded, void *const *arena_handles,
                               tv_address *addresses) {
  frame->plan = loaded->plan;
  frame->program = loaded->program;
  frame->handles[TV_SPACE_CONSTANTS] = loaded->constant_handles;
  frame->handles[TV_SPACE_ARENA] = arena_handles;
  frame->addresses = addresses;
  frame->swapped = addresses + loaded->max_place_count;
}

// Commands may still be in progress afterwards, after a failure too.
TV_MUST_USE tv_status *tv_run_plan(const tv_frame *frame);
// Waits for those. Consumes the run's status so far, and gives its outcome.
TV_MUST_USE tv_status *tv_finish_run(const tv_frame *frame, tv_status *status);

#endif
