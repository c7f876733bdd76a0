// Each buffer is a promise. It is settled outside the delivery's lock, since that calls the host back.
#include "runtime/buffer/async_transfer.h"

#include "runtime/buffer/promise.h"
#include "runtime/buffer/transfer.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
  pthread_mutex_t mutex; // guards the two pointers, and the buffer's contents
  tv_promise *promise;   // NULL once it is settled
  tv_buffer *untaken;
  int64_t bytes;
} parcel;

struct tv_delivery {
  tv_memory *memory;
  int count;
  parcel parcels[];
};

tv_status *tv_delivery_create(tv_memory *memory, size_t capacity, tv_delivery **out_delivery) {
  if (capacity > INT_MAX)
    return tv_error(TV_INVALID_ARGUMENT, "a transfer manager has at most %d buffers", INT_MAX);
  tv_delivery *delivery = *out_delivery = calloc(1, sizeof *delivery + capacity * sizeof(parcel));
  if (!delivery)
    return tv_out_of_memory();
  delivery->memory = memory;
  return NULL;
}

tv_status *tv_delivery_add(tv_delivery *delivery, const tv_shape *shape) {
  tv_promise *promise;
  TV_TRY(tv_promise_create(delivery->memory, shape, &promise));
  parcel *added = &delivery->parcels[delivery->count++];
  *added = (parcel){.promise = promise, .untaken = tv_promised_buffer(promise), .bytes = shape->bytes};
  pthread_mutex_init(&added->mutex, NULL);
  return tv_buffer_allocate(added->untaken);
}

void tv_delivery_destroy(tv_delivery *delivery) {
  for (int i = 0; delivery && i < delivery->count; i++) {
    parcel *left = &delivery->parcels[i];
    if (left->promise)
      tv_promise_settle(left->promise, tv_error(TV_CANCELLED, "the transfer manager was destroyed before the "
                                                              "buffer's last transfer"));
    tv_buffer_destroy(left->untaken);
    pthread_mutex_destroy(&left->mutex);
  }
  free(delivery);
}

tv_memory *tv_delivery_memory(const tv_delivery *delivery) {
  return delivery->memory;
}

int tv_delivery_count(const tv_delivery *delivery) {
  return delivery->count;
}

static tv_status *check_index(const tv_delivery *delivery, int index) {
  return index >= 0 && index < delivery->count
             ? NULL
             : tv_error(TV_INVALID_ARGUMENT, "there is no buffer %d among the transfer manager's %d", index,
                        delivery->count);
}

tv_status *tv_delivery_bytes(const tv_delivery *delivery, int index, int64_t *out_bytes) {
  TV_TRY(check_index(delivery, index));
  *out_bytes = delivery->parcels[index].bytes;
  return NULL;
}

tv_status *tv_delivery_take(tv_delivery *delivery, int index, tv_buffer **out_buffer) {
  TV_TRY(check_index(delivery, index));
  parcel *taken = &delivery->parcels[index];
  pthread_mutex_lock(&taken->mutex);
  *out_buffer = taken->untaken;
  taken->untaken = NULL;
  pthread_mutex_unlock(&taken->mutex);
  return *out_buffer ? NULL : tv_error(TV_FAILED_PRECONDITION, "buffer %d has been retrieved already", index);
}

// On success the parcel is locked, until close_parcel.
static tv_status *open_parcel(tv_delivery *delivery, int index, tv_buffer **out_buffer) {
  TV_TRY(check_index(delivery, index));
  parcel *opened = &delivery->parcels[index];
  pthread_mutex_lock(&opened->mutex);
  if (opened->promise) {
    *out_buffer = tv_promised_buffer(opened->promise);
    return NULL;
  }
  pthread_mutex_unlock(&opened->mutex);
  return tv_error(TV_FAILED_PRECONDITION, "buffer %d has had its last transfer, or an error", index);
}

static void close_parcel(parcel *opened, bool settles, tv_status *outcome) {
  tv_promise *promise = opened->promise;
  if (settles)
    opened->promise = NULL;
  pthread_mutex_unlock(&opened->mutex);
  if (settles)
    tv_promise_settle(promise, outcome);
}

// Wrong arguments leave the buffer as it was. Any other failure leaves a gap in it, and so becomes its own.
static tv_status *close_after_write(parcel *opened, bool is_last, tv_status *status) {
  bool is_refused = status && tv_status_code(status) == TV_INVALID_ARGUMENT;
  bool settles = !is_refused && (is_last || status);
  close_parcel(opened, settles, settles ? tv_status_clone(status) : NULL);
  return status;
}

tv_status *tv_deliver_piece(tv_delivery *delivery, int index, const void *data, int64_t offset, int64_t bytes,
                            bool is_last) {
  tv_buffer *buffer = NULL;
  TV_TRY(open_parcel(delivery, index, &buffer));
  tv_status *status = tv_write_bytes(buffer, data, offset, bytes);
  if (!status && is_last)
    status = tv_clear_spare_bits_of(buffer);
  return close_after_write(&delivery->parcels[index], is_last, status);
}

tv_status *tv_deliver_array(tv_delivery *delivery, int index, const tv_shape *shape, const void *data,
                            const int64_t *strides) {
  tv_buffer *buffer = NULL;
  TV_TRY(open_parcel(delivery, index, &buffer));
  tv_status *status = tv_shapes_equal(shape, &buffer->shape)
                          ? tv_write_array(buffer, data, strides)
                          : tv_error(TV_INVALID_ARGUMENT, "buffer %d is %s, not %s", index,
                                     tv_name_shape(&buffer->shape).text, tv_name_shape(shape).text);
  return close_after_write(&delivery->parcels[index], true, status);
}

tv_status *tv_deliver_failure(tv_delivery *delivery, int index, tv_status *failure) {
  tv_buffer *buffer = NULL;
  tv_status *status = open_parcel(delivery, index, &buffer);
  if (status)
    tv_status_free(failure);
  else
    close_parcel(&delivery->parcels[index], true, failure);
  return status;
}
