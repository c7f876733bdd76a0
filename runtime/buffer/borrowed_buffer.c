// Memory is detached under the client's mutex, but the host's callback runs only after the unlock: it may
// take locks of its own, such as Python's, or call PJRT.
#include "runtime/buffer/borrowed_buffer.h"

#include <stdlib.h>

typedef struct tv_borrowed_buffer {
  tv_allocation *allocation; // NULL for an empty array
  tv_device *backend;
  tv_borrow_options options;
  struct tv_borrowed_buffer *next_to_return;
} tv_borrowed_buffer;

static tv_status *attach_borrowed(tv_buffer *buffer, tv_borrow_options options) {
  tv_device *backend = buffer->memory->backend;
  int64_t bytes = buffer->shape.bytes;
  if (bytes > 0 && !options.handle)
    return tv_error(TV_INVALID_ARGUMENT, "the memory for %s is NULL", tv_name_shape(&buffer->shape).text);
  tv_borrowed_buffer *borrowed = malloc(sizeof *borrowed);
  if (!borrowed)
    return tv_out_of_memory();
  *borrowed = (tv_borrowed_buffer){.backend = backend, .options = options};
  tv_status *status = tv_count_borrowed_array(buffer->memory->allocator, &buffer->shape, options.handle,
                                              &borrowed->allocation);
  if (!status && bytes > 0)
    status = backend->functions->borrow(backend, options.handle, bytes, options.queue);
  if (status) {
    tv_allocation_release(borrowed->allocation);
    free(borrowed);
    return status;
  }
  buffer->borrowed = borrowed;
  buffer->allocation = borrowed->allocation;
  return NULL;
}

tv_status *tv_borrow(tv_memory *memory, const tv_shape *shape, tv_borrow_options options,
                     tv_buffer **out_buffer) {
  tv_buffer *buffer;
  TV_TRY(tv_buffer_create(memory, shape, tv_event_succeeded(), &buffer));
  tv_status *status = attach_borrowed(buffer, options);
  if (status)
    tv_buffer_destroy(buffer);
  else
    *out_buffer = buffer;
  return status;
}

// The memory stays borrowed, since an external reference may still point into it.
tv_status *tv_make_writable(tv_buffer *buffer) {
  tv_borrowed_buffer *borrowed = buffer->borrowed;
  if (!borrowed || borrowed->options.is_writable || !borrowed->allocation ||
      buffer->allocation != borrowed->allocation)
    return NULL;
  tv_device *backend = tv_transfer_device(borrowed->backend);
  tv_status *status = tv_buffer_allocate(buffer, TV_USE_ANYWHERE);
  if (!status)
    return backend->functions->copy(backend, (tv_address){buffer->allocation->handle, 0},
                                    (tv_address){borrowed->options.handle, 0}, buffer->shape.bytes);
  buffer->allocation = borrowed->allocation;
  return status;
}

void tv_detach_borrowed(tv_buffer *buffer) {
  tv_client *client = buffer->device->client;
  tv_borrowed_buffer *borrowed = buffer->borrowed;
  if (buffer->allocation == borrowed->allocation)
    buffer->allocation = NULL;
  buffer->borrowed = NULL;
  borrowed->next_to_return = client->borrowed_to_return;
  client->borrowed_to_return = borrowed;
}

static void give_back(tv_borrowed_buffer *borrowed) {
  if (borrowed->allocation && borrowed->backend->functions->give_back)
    borrowed->backend->functions->give_back(borrowed->backend, borrowed->options.handle);
  tv_allocation_release(borrowed->allocation);
  if (borrowed->options.on_return)
    borrowed->options.on_return(borrowed->options.handle, borrowed->options.context);
  free(borrowed);
}

void tv_unlock_and_return_borrowed(tv_client *client) {
  tv_borrowed_buffer *borrowed = client->borrowed_to_return;
  client->borrowed_to_return = NULL;
  pthread_mutex_unlock(&client->mutex);
  while (borrowed) {
    tv_borrowed_buffer *next = borrowed->next_to_return;
    give_back(borrowed);
    borrowed = next;
  }
}
