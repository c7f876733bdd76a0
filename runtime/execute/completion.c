// A pipelined operation is in flight from the marker behind its commands until the device passes that marker.
// Operations enter the completion queue before the next in their chain is granted its holds, so each finishes
// after those that it depends on, and learns of their failure.
#include "runtime/execute/completion.h"

#include "runtime/buffer/borrowed_buffer.h"
#include "runtime/execute/exit_delay.h"

#include <stdlib.h>

tv_status *tv_failure_of_inputs(const tv_operation *operation) {
  for (int i = 0; i < operation->input_count; i++) {
    const tv_status *failure = operation->claim.holds[i].buffer->failure;
    if (failure)
      return tv_status_clone(failure);
  }
  return NULL;
}

// The outputs of an operation in flight keep their memory, as later ones may be using it.
static void fail_outputs(tv_operation *operation, const tv_status *status) {
  for (int i = operation->input_count; i < operation->claim.hold_count; i++) {
    tv_buffer *output = operation->claim.holds[i].buffer;
    if (operation->claim.is_in_flight)
      output->failure = tv_status_clone(status);
    else
      tv_buffer_fail(output, status);
  }
}

// The caller holds the client's mutex.
static void unblock_next_with_callbacks(tv_operation *operation) {
  tv_operation *next = operation->next_with_callbacks;
  if (operation->device->last_with_callbacks == operation)
    operation->device->last_with_callbacks = NULL;
  if (next && --next->claim.waiting_count == 0)
    next->claim.on_granted(&next->claim);
}

static void pin_memory(tv_operation *operation) {
  for (int i = 0; i < operation->claim.hold_count; i++) {
    tv_hold *hold = &operation->claim.holds[i];
    tv_allocation_pin(hold->pinned = hold->buffer->allocation);
  }
  for (int i = 0; i < operation->arena_count; i++) {
    tv_allocation_pin(operation->arenas[i]);
    tv_allocation_release(operation->arenas[i]);
  }
}

static void unpin_memory(tv_operation *operation) {
  for (int i = 0; i < operation->claim.hold_count; i++)
    tv_allocation_unpin(operation->claim.holds[i].pinned);
  for (int i = 0; i < operation->arena_count; i++) {
    tv_allocation_unpin(operation->arenas[i]);
    operation->arenas[i] = NULL;
  }
}

// The event comes last, so that a host that sees it finds the memory released.
static void finish(tv_operation *operation, tv_status *status) {
  tv_client *client = operation->device->client;
  tv_count_workers(client, -1);
  if (status)
    fail_outputs(operation, status);
  operation->outcome = status;
  if (operation->clean_up)
    operation->clean_up(operation);

  pthread_mutex_lock(&client->mutex);
  if (operation->overlaps_runs_of)
    operation->overlaps_runs_of->overlapping_count--;
  tv_claim_release(&operation->claim);
  unblock_next_with_callbacks(operation);
  LIST_REMOVE(operation, among_unfinished);
  operation->device->unfinished_count -= operation->cooperation != TV_OWN_THREAD;
  client->long_loop_count -= operation->has_long_loop;
  client->active_count--;
  tv_count_for_exit(operation, -1);
  pthread_cond_broadcast(&client->progress);
  tv_unlock_and_return_borrowed(client);

  tv_event_complete(operation->done, status);
  tv_event_release(operation->done);
  if (operation->cooperation == TV_OWN_THREAD)
    tv_queue_destroy(operation->queue);
  free(operation);
  tv_client_release(client);
}

static void finish_at_marker(tv_task *task) {
  tv_operation *operation = tv_operation_of(task);
  tv_device *device = operation->device->backend;
  tv_never_wait_for_pins();
  tv_status *own = device->functions->await_marker(device, operation->marker);
  if (own && operation->program_name)
    own = tv_status_annotate(own, "running %s", operation->program_name);
  unpin_memory(operation);
  finish(operation, tv_status_first(tv_failure_of_inputs(operation), own));
}

static void put_in_flight(tv_operation *operation) {
  tv_client_device *device = operation->device;
  pthread_mutex_t *mutex = &device->client->mutex;
  pin_memory(operation);
  operation->task.run = finish_at_marker;
  pthread_mutex_lock(mutex);
  operation->result_bytes = operation->temporary_bytes = 0; // the allocator counts them now
  (operation->overlaps_runs_of = device)->overlapping_count++;
  tv_claim_put_in_flight(&operation->claim);
  tv_queue_push(device->completion_queue, &operation->task);
  pthread_mutex_unlock(mutex);
}

void tv_operation_end(tv_operation *operation, tv_status *status) {
  if (!operation->claim.is_pipelined) {
    finish(operation, status);
    return;
  }
  tv_device *device = operation->device->backend;
  if (!status)
    status = device->functions->mark(device, &operation->marker);
  if (status) // its memory is not pinned, and some of its commands may be enqueued
    finish(operation, tv_status_first(status, device->functions->finish(device)));
  else
    put_in_flight(operation);
}
