// Maps a program's participants to devices, and derives how its collectives can move data.
#ifndef TRIVET_RUNTIME_PLACEMENT_H
#define TRIVET_RUNTIME_PLACEMENT_H

#include "device/transport.h"
#include "runtime/client.h"

// Constant once it is made.
typedef struct {
  tv_client *client;
  tv_assignment assignment;
  tv_client_device **devices; // by participant; NULL for one in another process
  int local_count;
  bool copies_directly; // all are in this process, and in one peer-copy domain
  bool has_own_cores;   // so a participant that waits may spin
} tv_placement;

// Copies the assignment, whose ids must exist. The caller frees the result.
TV_MUST_USE tv_status *tv_placement_create(tv_client *client, const tv_assignment *assignment,
                                           tv_placement **out_placement);
tv_collective_support tv_support_among(bool copies_directly, bool spans_processes);

static inline bool tv_spans_processes(const tv_placement *placement) {
  return placement->local_count < tv_participant_count(&placement->assignment);
}

// -1 if the device is none of its participants.
int tv_participant_on(const tv_placement *placement, const tv_client_device *device);

#endif
