// A promise is a write hold that belongs to no queue. Resolving it releases the hold and completes the
// buffer's event.
#include "runtime/buffer/promise.h"

#include "runtime/buffer/borrowed_buffer.h"
#include "runtime/buffer/transfer.h"
#include "runtime/execute/operation.h"

#include <stdlib.h>

struct tv_promise {
  tv_event_listener listener; // to the copy that resolves it
  tv_claim claim;
  tv_hold hold;
  bool is_gate;
};

static tv_status *create_buffer(tv_memory *memory, const tv_shape *shape, tv_promise *promise) {
  tv_buffer *buffer;
  TV_TRY(tv_buffer_create_unready(memory, shape, &buffer));
  *promise = (tv_promise){.claim = {.holds = &promise->hold, .hold_count = 1},
                          .hold = {.buffer = buffer, .is_for_writing = true}};
  pthread_mutex_t *mutex = &memory->device->client->mutex;
  pthread_mutex_lock(mutex);
  tv_status *status = tv_claim_take(&promise->claim); // a new buffer refuses nothing
  pthread_mutex_unlock(mutex);
  return status;
}

tv_status *tv_promise_create(tv_memory *memory, const tv_shape *shape, tv_promise **out_promise) {
  tv_promise *promise = malloc(sizeof *promise);
  if (!promise)
    return tv_out_of_memory();
  tv_status *status = create_buffer(memory, shape, promise);
  if (status)
    free(promise);
  else
    *out_promise = promise;
  return status;
}

tv_status *tv_gate_create(tv_memory *memory, tv_promise **out_gate) {
  tv_shape nothing = tv_token_shape();
  TV_TRY(tv_promise_create(memory, &nothing, out_gate));
  (*out_gate)->is_gate = true;
  return NULL;
}

tv_buffer *tv_promised_buffer(const tv_promise *promise) {
  return promise->hold.buffer;
}

void tv_promise_resolve(tv_promise *promise, tv_status *status) {
  tv_buffer *buffer = promise->hold.buffer;
  tv_client *client = buffer->device->client;
  tv_event *ready = tv_event_retain(buffer->ready);
  if (status)
    tv_buffer_fail(buffer, status);
  if (promise->is_gate)
    tv_buffer_destroy(buffer);

  tv_client_retain(client);
  pthread_mutex_lock(&client->mutex);
  tv_claim_release(&promise->claim);
  tv_unlock_and_return_borrowed(client);
  tv_event_complete(ready, status);
  tv_event_release(ready);
  free(promise);
  tv_client_release(client);
}

typedef struct {
  tv_operation operation;
  tv_hold source;
  tv_buffer *promised;
} fulfilment;

static tv_status *perform_fulfilment(tv_operation *operation) {
  const fulfilment *copy = (const fulfilment *)operation;
  tv_device *device = tv_transfer_device(operation->device->backend);
  tv_status *status = tv_fill_with_copy(copy->promised, &copy->source);
  return tv_status_first(status, device->functions->finish(device));
}

static tv_status *submit_fulfilment(tv_buffer *promised, tv_buffer *source, tv_event *done) {
  if (source->device->client != promised->device->client)
    return tv_error(TV_INVALID_ARGUMENT, "the buffer belongs to another client; copy it through the host");
  if (!tv_shapes_identical(&source->shape, &promised->shape))
    return tv_error(TV_INVALID_ARGUMENT, "the buffer is %s, but %s was promised",
                    tv_name_shape(&source->shape).text, tv_name_shape(&promised->shape).text);
  fulfilment *copy = malloc(sizeof *copy);
  if (!copy)
    return tv_out_of_memory();
  *copy = (fulfilment){.operation = {.claim = {.holds = &copy->source, .hold_count = 1},
                                     .input_count = 1,
                                     .device = promised->device,
                                     .work = tv_transfer_work(source->shape.bytes),
                                     .done = done,
                                     .perform = perform_fulfilment},
                       .source = {.buffer = source},
                       .promised = promised};
  return tv_submit_or_free(&copy->operation);
}

static void resolve_after_copy(tv_event_listener *listener, const tv_status *status) {
  tv_promise_resolve((tv_promise *)listener, tv_status_clone(status));
}

tv_status *tv_promise_resolve_with_copy(tv_promise *promise, tv_buffer *source) {
  tv_event *done;
  tv_status *status = tv_event_create(&done);
  if (!status)
    status = submit_fulfilment(promise->hold.buffer, source, done);
  if (status) {
    tv_promise_resolve(promise, tv_status_clone(status));
  } else {
    promise->listener.notify = resolve_after_copy;
    tv_event_listen(done, &promise->listener);
  }
  tv_event_release(done);
  return status;
}
