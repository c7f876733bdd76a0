// Buffers in memory that the host lends. No execution writes such memory: donating the buffer copies it.
// Any thread may call these functions.
#ifndef TRIVET_RUNTIME_BUFFER_BORROWED_BUFFER_H
#define TRIVET_RUNTIME_BUFFER_BORROWED_BUFFER_H

#include "runtime/buffer/buffer.h"

typedef struct {
  void *handle;     // the memory's own kind: an address, or a cl_mem
  void *queue;      // optional: one of the host's, whose commands so far must finish first
  bool is_writable; // otherwise a write lock moves the buffer to memory of its own
  // Optional. Called once nothing needs the memory any more, with no lock held.
  void (*on_return)(void *handle, void *context);
  void *context;
} tv_borrow_options;

// The caller destroys the buffer. After a failure `on_return` is not called.
TV_MUST_USE tv_status *tv_borrow(tv_memory *memory, const tv_shape *shape, tv_borrow_options options,
                                 tv_buffer **out_buffer);

// For the holder of a hold for writing.
TV_MUST_USE tv_status *tv_make_writable(tv_buffer *buffer);

// Takes the buffer's loan from it, to be returned by the next function. The caller holds the client's mutex.
void tv_detach_borrowed(tv_buffer *buffer);
// Unlocks the client's mutex. Whoever may have collected a buffer does it this way.
void tv_unlock_and_return_borrowed(tv_client *client);

#endif
