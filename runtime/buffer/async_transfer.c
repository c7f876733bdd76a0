// Each buffer is a promise (promise.h). It is resolved outside the buffer's mutex, since that calls the host
// back.
#include "runtime/buffer/async_transfer.h"

#include "runtime/buffer/promise.h"
#include "runtime/buffer/transfer.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
  pthread_mutex_t mutex; // guards the two pointers, and the buffer's contents
  tv_promise *promise;   // NULL once it is resolved
  tv_buffer *untaken;
  int64_t bytes;
} destination;

struct tv_async_transfer {
  tv_memory *memory;
  int count;
  destination destinations[];
};

tv_status *tv_async_transfer_create(tv_memory *memory, size_t capacity, tv_async_transfer **out_transfer) {
  if (capacity > INT_MAX)
    return tv_error(TV_INVALID_ARGUMENT, "a transfer manager has at most %d buffers", INT_MAX);
  tv_async_transfer *transfer = *out_transfer = calloc(1, sizeof *transfer + capacity * sizeof(destination));
  if (!transfer)
    return tv_out_of_memory();
  transfer->memory = memory;
  return NULL;
}

tv_status *tv_async_transfer_add(tv_async_transfer *transfer, const tv_shape *shape) {
  tv_promise *promise;
  TV_TRY(tv_promise_create(transfer->memory, shape, &promise));
  destination *added = &transfer->destinations[transfer->count++];
  *added = (destination){.promise = promise, .untaken = tv_promised_buffer(promise), .bytes = shape->bytes};
  pthread_mutex_init(&added->mutex, NULL);
  return tv_buffer_allocate(added->untaken, TV_USE_ANYWHERE);
}

void tv_async_transfer_destroy(tv_async_transfer *transfer) {
  for (int i = 0; transfer && i < transfer->count; i++) {
    destination *left = &transfer->destinations[i];
    if (left->promise)
      tv_promise_resolve(left->promise,
                         tv_error(TV_CANCELLED, "the transfer manager was destroyed before the "
                                                "buffer's last transfer"));
    tv_buffer_destroy(left->untaken);
    pthread_mutex_destroy(&left->mutex);
  }
  free(transfer);
}

tv_memory *tv_async_transfer_memory(const tv_async_transfer *transfer) {
  return transfer->memory;
}

int tv_async_transfer_count(const tv_async_transfer *transfer) {
  return transfer->count;
}

static tv_status *check_index(const tv_async_transfer *transfer, int index) {
  return index >= 0 && index < transfer->count
             ? NULL
             : tv_error(TV_INVALID_ARGUMENT, "there is no buffer %d among the transfer manager's %d", index,
                        transfer->count);
}

tv_status *tv_async_transfer_bytes(const tv_async_transfer *transfer, int index, int64_t *out_bytes) {
  TV_TRY(check_index(transfer, index));
  *out_bytes = transfer->destinations[index].bytes;
  return NULL;
}

tv_status *tv_async_transfer_take(tv_async_transfer *transfer, int index, tv_buffer **out_buffer) {
  TV_TRY(check_index(transfer, index));
  destination *taken = &transfer->destinations[index];
  pthread_mutex_lock(&taken->mutex);
  *out_buffer = taken->untaken;
  taken->untaken = NULL;
  pthread_mutex_unlock(&taken->mutex);
  return *out_buffer ? NULL : tv_error(TV_FAILED_PRECONDITION, "buffer %d has been retrieved already", index);
}

// On success the destination stays locked until end_write.
static tv_status *begin_write(tv_async_transfer *transfer, int index, tv_buffer **out_buffer) {
  TV_TRY(check_index(transfer, index));
  destination *opened = &transfer->destinations[index];
  pthread_mutex_lock(&opened->mutex);
  if (opened->promise) {
    *out_buffer = tv_promised_buffer(opened->promise);
    return NULL;
  }
  pthread_mutex_unlock(&opened->mutex);
  return tv_error(TV_FAILED_PRECONDITION, "buffer %d has had its last transfer, or an error", index);
}

static void end_write(destination *opened, bool resolves, tv_status *outcome) {
  tv_promise *promise = opened->promise;
  if (resolves)
    opened->promise = NULL;
  pthread_mutex_unlock(&opened->mutex);
  if (resolves)
    tv_promise_resolve(promise, outcome);
}

// Invalid arguments leave the buffer unchanged. Any other error leaves a gap in it, so the buffer fails too.
static tv_status *end_write_with_status(destination *opened, bool is_last, tv_status *status) {
  bool is_refused = status && tv_status_code(status) == TV_INVALID_ARGUMENT;
  bool resolves = !is_refused && (is_last || status);
  end_write(opened, resolves, resolves ? tv_status_clone(status) : NULL);
  return status;
}

tv_status *tv_async_transfer_write_bytes(tv_async_transfer *transfer, int index, const void *data,
                                         int64_t offset, int64_t bytes, bool is_last) {
  tv_buffer *buffer = NULL;
  TV_TRY(begin_write(transfer, index, &buffer));
  tv_status *status = tv_write_bytes(buffer, data, offset, bytes);
  if (!status && is_last)
    status = tv_clear_spare_bits_of(buffer);
  return end_write_with_status(&transfer->destinations[index], is_last, status);
}

tv_status *tv_async_transfer_write_array(tv_async_transfer *transfer, int index, const tv_shape *shape,
                                         const void *data, const int64_t *strides) {
  tv_buffer *buffer = NULL;
  TV_TRY(begin_write(transfer, index, &buffer));
  tv_status *status = tv_shapes_equal(shape, &buffer->shape)
                          ? tv_write_array(buffer, data, strides)
                          : tv_error(TV_INVALID_ARGUMENT, "buffer %d is %s, not %s", index,
                                     tv_name_shape(&buffer->shape).text, tv_name_shape(shape).text);
  return end_write_with_status(&transfer->destinations[index], true, status);
}

tv_status *tv_async_transfer_fail(tv_async_transfer *transfer, int index, tv_status *failure) {
  tv_buffer *buffer = NULL;
  tv_status *status = begin_write(transfer, index, &buffer);
  if (status)
    tv_status_free(failure);
  else
    end_write(&transfer->destinations[index], true, failure);
  return status;
}
