// Buffer donation outside a program: moves a buffer's memory to a new buffer. Any thread may call this.
#ifndef TRIVET_RUNTIME_BUFFER_DONATION_H
#define TRIVET_RUNTIME_BUFFER_DONATION_H

#include "runtime/buffer/promise.h"

// The successor has `shape`, and is ready once the buffer's uses are over and `gate`, unless that is NULL, is
// resolved. The caller destroys it.
TV_MUST_USE tv_status *tv_donate(tv_buffer *buffer, const tv_shape *shape, const tv_promise *gate,
                                 tv_buffer **out_successor);

#endif
