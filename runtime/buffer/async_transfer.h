// A set of buffers that the host fills piece by piece, and can use before they are full. Any thread may call
// these functions. They are done with the host's bytes when they return.
#ifndef TRIVET_RUNTIME_BUFFER_ASYNC_TRANSFER_H
#define TRIVET_RUNTIME_BUFFER_ASYNC_TRANSFER_H

#include "runtime/buffer/buffer.h"

typedef struct tv_delivery tv_delivery;

// It has room for `capacity` buffers. The caller adds those, before any other use, and destroys it.
TV_MUST_USE tv_status *tv_delivery_create(tv_memory *memory, size_t capacity, tv_delivery **out_delivery);
TV_MUST_USE tv_status *tv_delivery_add(tv_delivery *delivery, const tv_shape *shape);
// Buffers that are not full yet fail.
void tv_delivery_destroy(tv_delivery *delivery); // takes NULL too

tv_memory *tv_delivery_memory(const tv_delivery *delivery);
int tv_delivery_count(const tv_delivery *delivery);
TV_MUST_USE tv_status *tv_delivery_bytes(const tv_delivery *delivery, int index, int64_t *out_bytes);
// Once for each buffer, which the caller then destroys.
TV_MUST_USE tv_status *tv_delivery_take(tv_delivery *delivery, int index, tv_buffer **out_buffer);

// The buffer is ready after its last piece.
TV_MUST_USE tv_status *tv_deliver_piece(tv_delivery *delivery, int index, const void *data, int64_t offset,
                                        int64_t bytes, bool is_last);
// Strides are as in strided_copy.h.
TV_MUST_USE tv_status *tv_deliver_array(tv_delivery *delivery, int index, const tv_shape *shape,
                                        const void *data, const int64_t *strides);
// Consumes `failure`.
TV_MUST_USE tv_status *tv_deliver_failure(tv_delivery *delivery, int index, tv_status *failure);

#endif
