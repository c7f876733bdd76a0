// The host's memory behind the device interface, so that buffers and allocators treat it like a device's.
// It has memory and the commands that move bytes, but no kernels.
#ifndef TRIVET_DEVICE_HOST_MEMORY_H
#define TRIVET_DEVICE_HOST_MEMORY_H

#include "base/memory_kind.h"
#include "device/device.h"

// `owner` pins the memory of that kind if it can, and must outlive the result. The caller ends the result
// with its `destroy` function.
TV_MUST_USE tv_status *tv_host_memory_create(tv_device *owner, tv_memory_kind kind, tv_device **out_memory);

// Functions of the device interface, for any device whose handles are addresses.
TV_MUST_USE tv_status *tv_map_address(tv_device *device, void *handle, int64_t bytes, bool for_writing,
                                      void **out_host);
TV_MUST_USE tv_status *tv_unmap_address(tv_device *device, void *handle, void *host);
TV_MUST_USE tv_status *tv_borrow_address(tv_device *device, void *handle, int64_t bytes, void *queue);

static inline char *tv_host_pointer(tv_address address) {
  return (char *)address.handle + address.offset;
}

#endif
