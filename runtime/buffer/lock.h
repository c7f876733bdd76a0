// The host's direct access to a buffer: a lock is a hold (hold.h) with the memory mapped. Any thread may call
// these functions.
#ifndef TRIVET_RUNTIME_BUFFER_LOCK_H
#define TRIVET_RUNTIME_BUFFER_LOCK_H

#include "runtime/buffer/buffer.h"

// Blocks until the hold is granted, but fails rather than wait behind a lock that this thread has on the same
// buffer.
TV_MUST_USE tv_status *tv_buffer_lock(tv_buffer *buffer, bool for_writing, void **out_data);
// Ends this thread's latest lock on the buffer, or else another thread's.
TV_MUST_USE tv_status *tv_buffer_unlock(tv_buffer *buffer);

#endif
