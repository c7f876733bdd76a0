// Asynchronous work on buffers: an execution or a transfer. Its states:
//   submitted  its holds (hold.h) are queued on the buffers
//   ready      all are granted; it enters its device's queue, or runs inline if it is small and need not wait
//   running    `perform` does the work and waits for the device, or if it is pipelined only enqueues commands
//   in flight  only if it is pipelined: the device works, and later pipelined operations may follow it
//   finished   its holds are released, and then its event completes
#ifndef TRIVET_RUNTIME_EXECUTE_OPERATION_H
#define TRIVET_RUNTIME_EXECUTE_OPERATION_H

#include "runtime/buffer/hold.h"

// How the operations of a batch depend on each other. A batch is submitted atomically, one for each device.
typedef enum {
  TV_INDEPENDENT,
  // Gang scheduling, for collectives: none starts until all can, and all queues get gangs in the same order.
  TV_GANG,
  TV_ORDERED_GANG, // the gang spans processes, so gangs start in submission order
  TV_OWN_THREAD,   // it waits for work that may not be submitted yet, so it must block no queue
} tv_cooperation;

// The first field of the struct of each kind of work, which is one block from malloc.
typedef struct tv_operation {
  // The inputs' holds, then the outputs'. Its `next` is that of the next operation in the batch. The
  // submission clears `is_pipelined` where the device or the calling thread cannot have it.
  tv_claim claim;
  int input_count; // if an input has failed, so does the operation, and with it all outputs
  tv_client_device *device;
  const char *transfer_name;             // for traces, if it moves the buffer of its first hold
  int64_t work;                          // a rough count of cycles on one core
  int64_t result_bytes, temporary_bytes; // that it allocates in the device's memory
  tv_allocation **arenas; // its temporaries, for `clean_up` to release; all NULL after a flight
  int arena_count;
  const char *program_name; // for a failure in flight; or NULL
  // It runs the host's code, which may submit more work and wait for it. So it stays off the device's queue.
  // Such operations run in the order of their submission, as a host waits only for the last one.
  bool calls_back;
  // It may never end, and its host runs signal handlers only between calls. So no call may wait for it.
  bool has_long_loop;
  tv_cooperation cooperation; // alike for all in a batch, as is `calls_back`
  tv_event *done;
  // Optional: called with the client's mutex held, once the submission has succeeded.
  void (*on_admitted)(struct tv_operation *operation);
  // Does the work and, unless it is pipelined, waits for the device. The holds are unmapped afterwards.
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
  tv_marker *marker;
  tv_client_device *overlaps_runs_of; // the device in whose `overlapping_count` it is, or NULL
  pthread_t caller;
  // A callback submitted it, and may wait for it while other operations wait for that callback.
  bool is_from_callback;
  struct tv_operation *next_with_callbacks; // of those that call back
  struct tv_operation *gang; // the first operation of its gang, which holds the next two fields
  int unready_count;         // of its operations, and one more while an earlier gang must start first
  struct tv_operation *next_ordered;
} tv_operation;

static inline tv_operation *tv_next_in_batch(const tv_operation *operation) {
  return (tv_operation *)operation->claim.next;
}

static inline tv_operation *tv_operation_of(tv_task *task) {
  return (tv_operation *)((char *)task - offsetof(tv_operation, task));
}

// Submits the rest of its batch too. On success the operation belongs to the runtime and may be gone already;
// it has retained `done`. On failure nothing has changed. The call may wait, while the device is far behind.
// Any thread may make it.
TV_MUST_USE tv_status *tv_operation_submit(tv_operation *operation);

// Waits until the bytes can be allocated without starving the device's unfinished operations, so that a host
// which runs ahead needs no more memory than one which waits for each result.
void tv_wait_for_memory(tv_client_device *device, int64_t bytes);

// Whether a command for the device could wait behind a long loop in its driver's queue.
bool tv_commands_may_block(const tv_client_device *device);

// The device's executions with that id that have not begun will fail with the status instead, when they
// become ready. Returns whether there were any.
bool tv_poison_launches(tv_client_device *device, int launch_id, const tv_status *status);

#endif
