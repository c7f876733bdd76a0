// Asynchronous host-to-device transfer: a set of buffers that the host fills in chunks, and can submit work
// on before they are full. Any thread may call these functions. They are done with the host's bytes when they
// return.
#ifndef TRIVET_RUNTIME_BUFFER_ASYNC_TRANSFER_H
#define TRIVET_RUNTIME_BUFFER_ASYNC_TRANSFER_H

#include "runtime/buffer/buffer.h"

typedef struct tv_async_transfer tv_async_transfer;

// It has room for `capacity` buffers. The caller adds those, before any other use, and destroys it.
TV_MUST_USE tv_status *tv_async_transfer_create(tv_memory *memory, size_t capacity,
                                                tv_async_transfer **out_transfer);
TV_MUST_USE tv_status *tv_async_transfer_add(tv_async_transfer *transfer, const tv_shape *shape);
// Buffers that are not full yet fail.
void tv_async_transfer_destroy(tv_async_transfer *transfer); // takes NULL too

tv_memory *tv_async_transfer_memory(const tv_async_transfer *transfer);
int tv_async_transfer_count(const tv_async_transfer *transfer);
TV_MUST_USE tv_status *tv_async_transfer_bytes(const tv_async_transfer *transfer, int index,
                                               int64_t *out_bytes);
// Once for each buffer, which the caller then destroys.
TV_MUST_USE tv_status *tv_async_transfer_take(tv_async_transfer *transfer, int index, tv_buffer **out_buffer);

// The buffer is ready after its last chunk.
TV_MUST_USE tv_status *tv_async_transfer_write_bytes(tv_async_transfer *transfer, int index, const void *data,
                                                     int64_t offset, int64_t bytes, bool is_last);
// Strides are as in strided_copy.h.
TV_MUST_USE tv_status *tv_async_transfer_write_array(tv_async_transfer *transfer, int index,
                                                     const tv_shape *shape, const void *data,
                                                     const int64_t *strides);
// Consumes `failure`.
TV_MUST_USE tv_status *tv_async_transfer_fail(tv_async_transfer *transfer, int index, tv_status *failure);

#endif
