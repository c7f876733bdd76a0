// Copies a buffer, or some of its bytes, to the host. The host's memory must stay until the event completes,
// which the caller releases. Any thread may call these functions.
#ifndef TRIVET_RUNTIME_BUFFER_DOWNLOAD_H
#define TRIVET_RUNTIME_BUFFER_DOWNLOAD_H

#include "runtime/buffer/buffer.h"

typedef struct tv_pending_download tv_pending_download;

// Strides are as in strided_copy.h.
TV_MUST_USE tv_status *tv_download(tv_buffer *buffer, void *data, const int64_t *strides,
                                   tv_event **out_done);
TV_MUST_USE tv_status *tv_download_bytes(tv_buffer *buffer, void *data, int64_t offset, int64_t bytes,
                                         tv_event **out_done);

// Orders the download among the buffer's uses now. The caller sets its destination later, once.
TV_MUST_USE tv_status *tv_download_later(tv_buffer *buffer, int64_t offset, int64_t bytes,
                                         tv_pending_download **out_pending, tv_event **out_done);
// Consumes `failure`, which cancels the download unless it is NULL.
void tv_set_download_destination(tv_pending_download *pending, void *data, tv_status *failure);

#endif
