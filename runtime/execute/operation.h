// Work on buffers that the host does not wait for: an execution or a transfer. It starts when all its holds
// are granted, on its device's queue. Small work that need not wait runs on the caller's thread instead.
#ifndef TRIVET_RUNTIME_EXECUTE_OPERATION_H
#define TRIVET_RUNTIME_EXECUTE_OPERATION_H

#include "runtime/buffer/hold.h"

// How operations that are submitted in one step, each for another device, depend on each other.
typedef enum {
  TV_INDEPENDENT,
  // They wait for each other as they run. So none starts until all can, and all queues get such gangs in one
  // order.
  TV_GANG,
  TV_ORDERED_GANG, // they wait for other processes too, so that order is the one of their submission
  TV_OWN_THREAD,   // it waits for work that may not even be submitted, so it must hold up no queue
} tv_cooperation;

// Heads the struct of each kind of work, which is one block from malloc.
typedef struct tv_operation {
  tv_claim
      claim; // the inputs' holds, then the outputs'; its `next` is that of the next operation in the step
  int input_count; // if an input has failed, so does the operation, and with it all outputs
  tv_client_device *device;
  const char *transfer_name; // for traces, if it moves the buffer of its first hold
  int64_t work;              // a rough count of cycles on one core
  // It runs the host's code, which may submit more work and wait for it. So it stays off the device's queue.
  // Such operations run in the order of their submission, as a host waits only for the last one.
  bool calls_back;
  // It may never end, and its host runs signal handlers only between calls. So no call may wait for it.
  bool has_long_loop;
  tv_cooperation cooperation; // alike for all in a step, as is `calls_back`
  tv_event *done;
  // Optional: called with the client's mutex held, once the submission has succeeded.
  void (*on_admitted)(struct tv_operation *operation);
  // Does the work and waits for the device. The holds are unmapped afterwards.
  tv_status *(*perform)(struct tv_operation *operation);
  // Optional: releases what else the operation owns.
  void (*clean_up)(struct tv_operation *operation);
  bool is_launch; // an execution, which the host may poison by its id
  int launch_id;
  _Atomic(tv_status *) poison;
  LIST_ENTRY(tv_operation) among_unfinished;
  const tv_status *outcome; // for `clean_up`
  tv_task task;
  tv_queue *queue;
  struct tv_operation *next_with_callbacks; // of those that call back
  struct tv_operation *gang;                // the first of its own, which has the next two
  int unready_count; // of its operations, and one more while an earlier gang must start first
  struct tv_operation *next_ordered;
} tv_operation;

static inline tv_operation *tv_next_in_batch(const tv_operation *operation) {
  return (tv_operation *)operation->claim.next;
}

// Submits the others in its step too.
// On success the operation belongs to the runtime and may be gone already; it has retained `done`. On failure
// nothing has changed. The call may wait, while the device is far behind. Any thread may make it.
TV_MUST_USE tv_status *tv_operation_submit(tv_operation *operation);

// Whether a command for the device could wait behind a long loop in its driver's queue.
bool tv_commands_may_block(const tv_client_device *device);

// The device's executions with that id that have not begun will fail with the status instead, when their turn
// comes. Gives whether there were any.
bool tv_poison_launches(tv_client_device *device, int launch_id, const tv_status *status);

#endif
