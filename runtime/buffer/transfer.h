// Uploads and buffer-to-buffer copies. Strides are as in strided_copy.h. The caller destroys the buffers and
// releases the events that it gets. Any thread may call these functions.
#ifndef TRIVET_RUNTIME_BUFFER_TRANSFER_H
#define TRIVET_RUNTIME_BUFFER_TRANSFER_H

#include "runtime/execute/operation.h"

// How long the host leaves the array that it uploads unchanged.
typedef enum {
  TV_UPLOAD_COPY,           // only for the call
  TV_UPLOAD_SHARE,          // for as long as the buffer needs it
  TV_UPLOAD_SHARE_WRITABLE, // likewise, and a write lock may change it
} tv_upload_mode;

typedef struct {
  const void *data;
  const int64_t *strides;
  tv_upload_mode mode; // an array that kernels cannot use where it lies is copied anyway
} tv_host_array;

// `out_released` completes when the host may change or free its array.
TV_MUST_USE tv_status *tv_upload(tv_memory *memory, const tv_shape *shape, tv_host_array array,
                                 tv_buffer **out_buffer, tv_event **out_released);
TV_MUST_USE tv_status *tv_create_uninitialized(tv_memory *memory, const tv_shape *shape,
                                               tv_buffer **out_buffer);
// The memory may be the buffer's own.
TV_MUST_USE tv_status *tv_copy_to_memory(tv_buffer *buffer, tv_memory *memory, tv_buffer **out_copy);

// The rest is for code that fills buffers, and has holds on them.

// Gives `to` memory and the bytes of a held buffer of the same size. The command goes to the transfer device,
// unless the hold is pipelined.
TV_MUST_USE tv_status *tv_fill_with_copy(tv_buffer *to, const tv_hold *original);
// Likewise, but takes over the donor's memory if its hold is for writing.
TV_MUST_USE tv_status *tv_fill_from_donor(tv_buffer *to, const tv_hold *donor);
// These two need a buffer that has its memory.
TV_MUST_USE tv_status *tv_write_array(tv_buffer *buffer, const void *data, const int64_t *strides);
TV_MUST_USE tv_status *tv_write_bytes(tv_buffer *buffer, const void *data, int64_t offset, int64_t bytes);

// Kernels count on the spare bits of a narrow element being zero, but a host may have extended its sign.
// `count` is in bytes.
void tv_clear_spare_bits(tv_element element, uint8_t *data, int64_t count);
TV_MUST_USE tv_status *tv_clear_spare_bits_of(tv_buffer *buffer);

TV_MUST_USE tv_status *tv_check_range(const tv_shape *shape, int64_t offset, int64_t bytes);
TV_MUST_USE tv_status *tv_check_host_bytes(const void *data, int64_t bytes);
// An estimate for an operation's `work`.
int64_t tv_transfer_work(int64_t bytes);
// For an operation that owns nothing but itself.
TV_MUST_USE tv_status *tv_submit_or_free(tv_operation *operation);

#endif
