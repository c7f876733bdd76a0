// A buffer's lifetime:
//   live -> deleted (by the host, or by donation) -> memory freed (no holds or external references left)
// The struct itself is freed once the host has also destroyed its handle.
#include "runtime/buffer/buffer.h"

#include "runtime/buffer/borrowed_buffer.h"
#include "runtime/buffer/lock.h"

#include <stdlib.h>
#include <string.h>

tv_status *tv_buffer_create(tv_memory *memory, const tv_shape *shape, tv_event *ready,
                            tv_buffer **out_buffer) {
  size_t list_size = (size_t)shape->rank * sizeof(int64_t);
  tv_buffer *buffer = *out_buffer = malloc(sizeof(tv_buffer) + (shape->minor_to_major ? 2 : 1) * list_size);
  if (!buffer)
    return tv_out_of_memory();
  *buffer = (tv_buffer){
      .memory = memory, .device = memory->device, .shape = *shape, .ready = tv_event_retain(ready)};
  TAILQ_INIT(&buffer->holds);
  for (int axis = 0; axis < shape->rank; axis++)
    buffer->dims[axis] = shape->dims[axis];
  buffer->shape.dims = buffer->dims;
  if (shape->minor_to_major)
    buffer->shape.minor_to_major = memcpy(buffer->dims + shape->rank, shape->minor_to_major, list_size);
  tv_client_retain(memory->device->client);
  return NULL;
}

tv_status *tv_buffer_create_unready(tv_memory *memory, const tv_shape *shape, tv_buffer **out_buffer) {
  tv_event *ready;
  TV_TRY(tv_event_create(&ready));
  tv_status *status = tv_buffer_create(memory, shape, ready, out_buffer);
  tv_event_release(ready);
  return status;
}

tv_status *tv_buffer_allocate(tv_buffer *buffer, tv_first_use first_use) {
  return tv_allocate_array(buffer->memory->allocator, &buffer->shape, first_use, &buffer->allocation);
}

void tv_buffer_fail(tv_buffer *buffer, const tv_status *failure) {
  buffer->failure = tv_status_clone(failure);
  tv_allocation_release(buffer->allocation);
  buffer->allocation = NULL;
}

void tv_buffer_collect(tv_buffer *buffer) {
  if (!buffer->is_deleted || !TAILQ_EMPTY(&buffer->holds) || buffer->external_reference_count > 0)
    return;
  bool is_in_flight = buffer->readers_in_flight > 0 || buffer->writers_in_flight > 0;
  if (buffer->borrowed && is_in_flight)
    return;
  if (buffer->borrowed)
    tv_detach_borrowed(buffer);
  tv_allocation_release(buffer->allocation);
  buffer->allocation = NULL;
  if (!buffer->is_destroyed || is_in_flight)
    return;
  tv_client_release(buffer->device->client);
  tv_event_release(buffer->ready);
  tv_status_free(buffer->failure);
  free(buffer);
}

void tv_buffer_destroy(tv_buffer *buffer) {
  if (!buffer)
    return;
  tv_client *client = buffer->device->client;
  tv_client_retain(client);
  pthread_mutex_lock(&client->mutex);
  while (!LIST_EMPTY(&buffer->locks)) {
    pthread_mutex_unlock(&client->mutex);
    tv_status_free(tv_buffer_unlock(buffer)); // its contents no longer matter
    pthread_mutex_lock(&client->mutex);
  }
  buffer->is_deleted = buffer->is_destroyed = true;
  buffer->external_reference_count = 0;
  tv_buffer_collect(buffer);
  tv_unlock_and_return_borrowed(client);
  tv_client_release(client);
}

void tv_buffer_delete(tv_buffer *buffer) {
  tv_client *client = buffer->device->client;
  pthread_mutex_lock(&client->mutex);
  buffer->is_deleted = true;
  tv_buffer_collect(buffer);
  tv_unlock_and_return_borrowed(client);
}

bool tv_buffer_is_deleted(tv_buffer *buffer) {
  pthread_mutex_t *mutex = &buffer->device->client->mutex;
  pthread_mutex_lock(mutex);
  bool is_deleted = buffer->is_deleted;
  pthread_mutex_unlock(mutex);
  return is_deleted;
}

tv_status *tv_buffer_deleted_error(void) {
  return tv_error(TV_INVALID_ARGUMENT, "the buffer has been deleted or donated; keep a copy to use it again");
}

tv_status *tv_buffer_add_external_reference(tv_buffer *buffer) {
  pthread_mutex_t *mutex = &buffer->device->client->mutex;
  pthread_mutex_lock(mutex);
  bool is_deleted = buffer->is_deleted;
  if (!is_deleted)
    buffer->external_reference_count++;
  pthread_mutex_unlock(mutex);
  return is_deleted ? tv_buffer_deleted_error() : NULL;
}

tv_status *tv_buffer_drop_external_reference(tv_buffer *buffer) {
  tv_client *client = buffer->device->client;
  pthread_mutex_lock(&client->mutex);
  bool had_one = buffer->external_reference_count > 0;
  if (had_one) {
    buffer->external_reference_count--;
    tv_buffer_collect(buffer);
  }
  tv_unlock_and_return_borrowed(client);
  return had_one
             ? NULL
             : tv_error(TV_INVALID_ARGUMENT,
                        "the buffer has no external reference; decrease the count once for each increase");
}

tv_status *tv_buffer_wait_for_handle(tv_buffer *buffer, bool is_interruptible, void **out_handle) {
  if (is_interruptible && buffer->device->client->long_loop_count > 0)
    TV_TRY(tv_event_wait_interruptibly(buffer->ready));
  TV_TRY(tv_status_clone(tv_event_wait(buffer->ready)));
  pthread_mutex_t *mutex = &buffer->device->client->mutex;
  pthread_mutex_lock(mutex);
  bool is_gone = buffer->is_deleted && buffer->external_reference_count == 0;
  *out_handle = is_gone ? NULL : tv_allocation_handle(buffer->allocation);
  pthread_mutex_unlock(mutex);
  return is_gone ? tv_buffer_deleted_error() : NULL;
}
