// Borrowed buffers: zero-copy views of memory that the host owns. No execution writes such memory, so
// donating the buffer copies it. Any thread may call these functions.
#ifndef TRIVET_RUNTIME_BUFFER_BORROWED_BUFFER_H
#define TRIVET_RUNTIME_BUFFER_BORROWED_BUFFER_H

#include "runtime/buffer/buffer.h"

typedef struct {
  void *handle;     // as the back end expects it: an address, or a cl_mem
  void *queue;      // optional: one of the host's, whose commands so far must finish first
  bool is_writable; // otherwise a write lock moves the buffer to memory of its own
  // Optional. Called once nothing needs the memory any more, with no lock held.
  void (*on_return)(void *handle, void *context);
  void *context;
} tv_borrow_options;

// The caller destroys the buffer. After a failure `on_return` is not called.
TV_MUST_USE tv_status *tv_borrow(tv_memory *memory, const tv_shape *shape, tv_borrow_options options,
                                 tv_buffer **out_buffer);

// Moves read-only borrowed memory to an allocation of the buffer's own. The caller has a write hold.
TV_MUST_USE tv_status *tv_make_writable(tv_buffer *buffer);

// Detaches the borrowed memory, for the next function to return. The caller holds the client's mutex.
void tv_detach_borrowed(tv_buffer *buffer);
// Unlocks the client's mutex and returns all detached memory. Use it after anything that may collect a
// buffer.
void tv_unlock_and_return_borrowed(tv_client *client);

#endif
