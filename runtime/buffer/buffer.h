// An array in one of a device's memories. Any thread may call these functions.
//
// Allocation is lazy: a buffer gets its memory when the operation that fills it starts, so queued work takes
// none. The memory is freed once the buffer is deleted and has neither holds (hold.h) nor external
// references. Holds in flight do not count, as they pin the memory instead.
#ifndef TRIVET_RUNTIME_BUFFER_BUFFER_H
#define TRIVET_RUNTIME_BUFFER_BUFFER_H

#include "device/event.h"
#include "device/shape.h"
#include "runtime/client.h"

#include <sys/queue.h>

typedef struct {
  // Constant.
  tv_memory *memory;
  tv_client_device *device; // the memory's
  tv_shape shape;
  tv_event *ready;

  // Read under a granted hold, and changed under one for writing.
  tv_allocation *allocation;
  _Atomic(tv_status *) failure; // why it has no contents; a writer in flight may still set it

  // Under the client's mutex.
  TAILQ_HEAD(tv_hold_list, tv_hold) holds; // in order of arrival, without those in flight
  int writer_count;                        // among them
  int readers_in_flight, writers_in_flight;
  LIST_HEAD(, tv_lock) locks;          // those still waiting too
  struct tv_borrowed_buffer *borrowed; // see borrowed_buffer.h; NULL for other buffers
  int64_t external_reference_count;
  bool is_deleted;   // by the host or by donation
  bool is_destroyed; // the host has given up its handle

  int64_t dims[]; // and then the layout, if it has one
} tv_buffer;

// It has no memory yet, and retains `ready`. The caller destroys it.
TV_MUST_USE tv_status *tv_buffer_create(tv_memory *memory, const tv_shape *shape, tv_event *ready,
                                        tv_buffer **out_buffer);
// Likewise, with a new event for whoever fills it to complete.
TV_MUST_USE tv_status *tv_buffer_create_unready(tv_memory *memory, const tv_shape *shape,
                                                tv_buffer **out_buffer);
// Also ends its locks and external references. Work that uses it goes on. Takes NULL too.
void tv_buffer_destroy(tv_buffer *buffer);
void tv_buffer_delete(tv_buffer *buffer);
bool tv_buffer_is_deleted(tv_buffer *buffer);
TV_MUST_USE tv_status *tv_buffer_deleted_error(void);

// An external reference pins the memory: it is not freed, and a donation copies it.
TV_MUST_USE tv_status *tv_buffer_add_external_reference(tv_buffer *buffer);
TV_MUST_USE tv_status *tv_buffer_drop_external_reference(tv_buffer *buffer);
// Waits until the buffer is ready, and gives the device's handle for its memory: NULL if it is empty. A
// signal cancels an interruptible wait, while the client has a long loop.
TV_MUST_USE tv_status *tv_buffer_wait_for_handle(tv_buffer *buffer, bool is_interruptible, void **out_handle);

// For whoever fills the buffer.
TV_MUST_USE tv_status *tv_buffer_allocate(tv_buffer *buffer, tv_first_use first_use);
void tv_buffer_fail(tv_buffer *buffer, const tv_status *failure);
// Frees what nothing needs any more, perhaps the buffer itself. The caller holds the client's mutex, and a
// reference of its own to the client, and unlocks with tv_unlock_and_return_borrowed.
void tv_buffer_collect(tv_buffer *buffer);

#endif
