// One in-order command queue, with flushing and back-pressure that keep the device busy. Any thread may call.
#ifndef TRIVET_OPENCL_QUEUE_H
#define TRIVET_OPENCL_QUEUE_H

#include "opencl/hardware.h"

enum { TV_OPENCL_LARGEST_BATCH = 32 }; // commands between two flushes

typedef struct {
  const tv_opencl_api *cl;
  tv_opencl_hardware *hardware;
  cl_command_queue handle;
  atomic_uint backlog;           // commands since the host last waited for all, or ended a run
  _Atomic(cl_event) last_marker; // the latest marker in a long backlog, or NULL
} tv_opencl_queue;

TV_MUST_USE tv_status *tv_opencl_queue_open(tv_opencl_hardware *hardware, tv_opencl_queue *out_queue);
// Waits for its commands first.
void tv_opencl_queue_close(tv_opencl_queue *queue);

// Comes before each command, and fails if an earlier one has left the device unusable.
TV_MUST_USE tv_status *tv_opencl_check_health(const tv_opencl_queue *queue);

// Each of these takes the driver's answer to a call. `action` completes "cannot ...".
TV_MUST_USE tv_status *tv_opencl_check_call(const tv_opencl_queue *queue, cl_int error, const char *action);
// For a call that queues a command without waiting, and whose refusal need not be the device's end.
TV_MUST_USE tv_status *tv_opencl_check_enqueue(const tv_opencl_queue *queue, cl_int error,
                                               const char *action);
// Likewise, and it flushes and throttles the queue.
TV_MUST_USE tv_status *tv_opencl_check_queued(tv_opencl_queue *queue, cl_int error, const char *action);
// For a call that has waited for all commands.
TV_MUST_USE tv_status *tv_opencl_check_drained(tv_opencl_queue *queue, cl_int error, const char *action);

// Waits for the event and releases it. Takes NULL too.
TV_MUST_USE tv_status *tv_opencl_await(const tv_opencl_queue *queue, cl_event event);

#endif
