// Takes an operation from its submission to its event.
#include "runtime/operation.h"

#include "runtime/host_channels.h"
#include "runtime/loan.h"

#include <stdlib.h>
#include <time.h>

enum {
  // Handing work to the queue and waking the host afterwards takes tens of microseconds. Up to about ten
  // times that, it costs more than the host can gain by going on meanwhile.
  MAX_INLINE_WORK = 1000 * 1000,
  // On the CPU it gains even less, since the work needs the host's own core too.
  MAX_INLINE_CPU_WORK = 3 * MAX_INLINE_WORK,
  // A host that runs further ahead gains nothing, and the inputs that it uploads pile up.
  MAX_UNFINISHED = 32,
  // After so long without progress, a callback may be waiting for the very thread that waits for room.
  PATIENCE_NANOSECONDS = 20 * 1000 * 1000,
};

static tv_status *perform(tv_operation *operation) {
  tv_hold *holds = operation->claim.holds;
  for (int i = 0; i < operation->input_count; i++)
    if (holds[i].buffer->failure)
      return tv_status_clone(holds[i].buffer->failure);

  tv_status *status = operation->perform(operation);
  for (int i = 0; i < operation->claim.hold_count; i++)
    if (holds[i].mapped)
      status = tv_status_first(status, tv_hold_unmap(&holds[i]));
  return status;
}

static void fail_outputs(tv_operation *operation, const tv_status *status) {
  for (int i = operation->input_count; i < operation->claim.hold_count; i++)
    tv_buffer_fail(operation->claim.holds[i].buffer, status);
}

// The caller holds the client's mutex.
static void pass_turn(tv_operation *operation) {
  tv_operation *next = operation->next_in_turn;
  if (operation->device->last_in_turn == operation)
    operation->device->last_in_turn = NULL;
  if (next && --next->claim.waiting_count == 0)
    next->claim.on_granted(&next->claim);
}

// The event comes last, so that a host that sees it finds the memory released.
static void run(tv_operation *operation) {
  tv_client *client = operation->device->client;
  tv_status *status = perform(operation);
  if (status)
    fail_outputs(operation, status);
  if (operation->clean_up)
    operation->clean_up(operation);

  pthread_mutex_lock(&client->mutex);
  tv_claim_release(&operation->claim);
  pass_turn(operation);
  operation->device->unfinished_count--;
  client->active_count--;
  pthread_cond_broadcast(&client->progress);
  tv_unlock_and_return_loans(client);

  tv_event_complete(operation->done, status);
  tv_event_release(operation->done);
  free(operation);
  tv_client_release(client);
}

static void run_task(tv_task *task) {
  run((tv_operation *)((char *)task - offsetof(tv_operation, task)));
}

static void enqueue(tv_claim *claim) {
  tv_operation *operation = (tv_operation *)claim;
  operation->device->client->active_count++;
  tv_queue_push(operation->queue, &operation->task);
}

// Gives false if the time ran out.
static bool wait_briefly(tv_client *client) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  long nanoseconds = deadline.tv_nsec + PATIENCE_NANOSECONDS;
  deadline.tv_sec += nanoseconds / 1000000000;
  deadline.tv_nsec = nanoseconds % 1000000000;
  return pthread_cond_timedwait(&client->progress, &client->mutex, &deadline) == 0;
}

// With nothing active, the rest waits for a lock, which may well be this thread's.
static void wait_for_room(tv_client_device *device) {
  tv_client *client = device->client;
  while (device->unfinished_count >= MAX_UNFINISHED && client->active_count > 0 && !tv_on_queue_thread())
    if (!wait_briefly(client) && tv_any_thread_is_in_callback())
      return;
}

static void take_turn(tv_operation *operation) {
  tv_client_device *device = operation->device;
  if (device->last_in_turn) {
    device->last_in_turn->next_in_turn = operation;
    operation->claim.waiting_count++;
  }
  device->last_in_turn = operation;
  operation->queue = device->callback_queue;
}

// The caller holds the client's mutex.
static tv_status *admit(tv_operation *operation, bool *out_runs_inline) {
  tv_client_device *device = operation->device;
  // What a callback submits cannot wait behind the operation that called it.
  bool is_nested = tv_thread_is_in_callback();
  bool takes_turn = operation->calls_back && !is_nested;
  if (!is_nested)
    wait_for_room(device);
  if (takes_turn && !device->callback_queue)
    TV_TRY(tv_queue_create(&device->callback_queue));
  TV_TRY(tv_claim_take(&operation->claim));
  operation->queue = device->queue;
  if (takes_turn)
    take_turn(operation);
  tv_client_retain(device->client);
  tv_event_retain(operation->done);
  device->unfinished_count++;
  if (operation->claim.waiting_count > 0)
    return NULL;
  *out_runs_inline =
      operation->work <= (device->backend->is_host_memory ? MAX_INLINE_CPU_WORK : MAX_INLINE_WORK) ||
      is_nested;
  if (*out_runs_inline)
    device->client->active_count++;
  else
    enqueue(&operation->claim);
  return NULL;
}

tv_status *tv_operation_submit(tv_operation *operation) {
  pthread_mutex_t *mutex = &operation->device->client->mutex;
  operation->claim.on_granted = enqueue;
  operation->task.run = run_task;
  bool runs_inline = false;
  pthread_mutex_lock(mutex);
  tv_status *status = admit(operation, &runs_inline);
  pthread_mutex_unlock(mutex);
  if (runs_inline)
    run(operation);
  return status;
}
