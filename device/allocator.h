// A caching allocator for a device's memory, under a byte limit. Released blocks are kept for reuse, since
// every execution asks for the same sizes again and fresh memory costs page faults. Any thread may call these
// functions.
//
// Reuse is stream-ordered: a block may be released while commands in the device's queue still use it, if they
// have pinned it. Until it is unpinned it is *retired*, and serves only later commands in that queue. An
// allocation that does not fit waits for the retired blocks.
#ifndef TRIVET_DEVICE_ALLOCATOR_H
#define TRIVET_DEVICE_ALLOCATOR_H

#include "device/device.h"
#include "device/shape.h"

typedef struct tv_allocator tv_allocator;

typedef struct {
  void *handle; // the device's
} tv_allocation;

typedef enum {
  TV_LIFETIME_OPEN,  // the host decides
  TV_LIFETIME_BRIEF, // one execution, so it may borrow a block of any larger size
} tv_lifetime;

typedef enum {
  TV_USE_ANYWHERE,
  TV_USE_IN_ORDER, // a command in the device's own queue, so a retired block will do
} tv_first_use;

// Bytes in use are those asked for. The pool is all that is held from the device, with cached and retired
// blocks.
typedef struct {
  int64_t limit_bytes;
  int64_t bytes_in_use, peak_bytes_in_use;
  int64_t pool_bytes, peak_pool_bytes;
  int64_t allocation_count, largest_allocation_bytes;
  int64_t room_bytes;  // what further allocations can have together
  int64_t brief_bytes; // what that grows by once those with a brief lifetime are released
} tv_allocator_statistics;

// The pool never exceeds `limit_bytes`. The device must outlive the allocator, and that its allocations.
TV_MUST_USE tv_status *tv_allocator_create(tv_device *device, int64_t limit_bytes,
                                           tv_allocator **out_allocator);
void tv_allocator_destroy(tv_allocator *allocator); // takes NULL too

// No bytes give a NULL allocation. The contents are arbitrary.
TV_MUST_USE tv_status *tv_allocate(tv_allocator *allocator, int64_t bytes, tv_lifetime lifetime,
                                   tv_first_use first_use, tv_allocation **out_allocation);
// With an open lifetime. An error that says what takes up the memory names this allocation by its shape.
TV_MUST_USE tv_status *tv_allocate_array(tv_allocator *allocator, const tv_shape *shape,
                                         tv_first_use first_use, tv_allocation **out_allocation);
// Likewise, but only counts memory that is someone else's, and that releasing leaves alone.
TV_MUST_USE tv_status *tv_count_borrowed_array(tv_allocator *allocator, const tv_shape *shape, void *handle,
                                               tv_allocation **out_allocation);
void tv_allocation_release(tv_allocation *allocation); // takes NULL too

// Pins are counted. Both take NULL too, and an allocation may be unpinned after its release.
void tv_allocation_pin(tv_allocation *allocation);
void tv_allocation_unpin(tv_allocation *allocation);
// For a thread that unpins, and so would wait for itself.
void tv_never_wait_for_pins(void);

static inline void *tv_allocation_handle(const tv_allocation *allocation) {
  return allocation ? allocation->handle : NULL;
}

tv_allocator_statistics tv_allocator_read_statistics(tv_allocator *allocator);
// `room_bytes`, up to `most_bytes`, or less if other processes hold the device's memory. It may empty the
// cache and wait for the device, so it is for after a shortage.
int64_t tv_allocator_measure_room(tv_allocator *allocator, int64_t most_bytes);
// The peaks start again from what is held now.
void tv_allocator_reset_peaks(tv_allocator *allocator);

#endif
