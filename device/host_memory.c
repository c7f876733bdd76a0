// A pinned block starts with the owner's handle for it. What is too large to pin is ordinary memory.
#include "device/host_memory.h"

#include "device/host_pages.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  tv_device base;
  tv_device *pinner; // or NULL
} host_memory;

typedef struct {
  void *handle;
  _Alignas(TV_MEMORY_ALIGNMENT) char bytes[];
} pinned_block;

static tv_device *pinner_for(tv_device *memory, int64_t bytes) {
  tv_device *pinner = ((host_memory *)memory)->pinner;
  return pinner && bytes <= pinner->target.hardware.max_allocation_bytes - (int64_t)sizeof(pinned_block)
             ? pinner
             : NULL;
}

static tv_status *allocate_pinned(tv_device *pinner, int64_t bytes, void **out_address) {
  void *handle, *start;
  TV_TRY(pinner->functions->pin(pinner, (int64_t)sizeof(pinned_block) + bytes, &handle, &start));
  pinned_block *block = start;
  block->handle = handle;
  *out_address = block->bytes;
  return NULL;
}

static tv_status *allocate(tv_device *memory, int64_t bytes, void **out_address) {
  tv_device *pinner = pinner_for(memory, bytes);
  if (pinner)
    return allocate_pinned(pinner, bytes, out_address);
  *out_address = tv_host_allocate(bytes);
  return *out_address ? NULL
                      : tv_error(TV_RESOURCE_EXHAUSTED,
                                 "out of host memory while allocating %" PRId64 " bytes", bytes);
}

static void release(tv_device *memory, void *address, int64_t bytes) {
  tv_device *pinner = pinner_for(memory, bytes);
  if (!pinner) {
    tv_host_release(address, bytes);
    return;
  }
  pinned_block *block = (pinned_block *)address - 1;
  pinner->functions->unpin(pinner, block->handle, block);
}

tv_status *tv_map_address(tv_device *device, void *handle, int64_t bytes, bool for_writing, void **out_host) {
  (void)device, (void)bytes, (void)for_writing;
  *out_host = handle;
  return NULL;
}

tv_status *tv_unmap_address(tv_device *device, void *handle, void *host) {
  (void)device, (void)handle, (void)host;
  return NULL;
}

// JAX looks for the words "is not aligned to", and copies the array instead.
tv_status *tv_borrow_address(tv_device *device, void *handle, int64_t bytes, void *queue) {
  (void)device, (void)bytes;
  if (queue)
    return tv_error(TV_INVALID_ARGUMENT, "the host's memory has no streams; set `stream` to 0");
  if ((uintptr_t)handle % TV_MEMORY_ALIGNMENT != 0)
    return tv_error(TV_INVALID_ARGUMENT, "the address %p is not aligned to %d bytes; copy the array instead.",
                    handle, TV_MEMORY_ALIGNMENT);
  return NULL;
}

static tv_status *write_memory(tv_device *memory, tv_address to, const void *host, int64_t bytes) {
  (void)memory;
  memcpy(tv_host_pointer(to), host, (size_t)bytes);
  return NULL;
}

static tv_status *read_memory(tv_device *memory, void *host, tv_address from, int64_t bytes) {
  return write_memory(memory, (tv_address){host, 0}, tv_host_pointer(from), bytes);
}

static tv_status *copy_memory(tv_device *memory, tv_address to, tv_address from, int64_t bytes) {
  return write_memory(memory, to, tv_host_pointer(from), bytes);
}

static void destroy(tv_device *memory) {
  free(memory);
}

static const tv_device_functions host_functions = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .map = tv_map_address,
    .unmap = tv_unmap_address,
    .borrow = tv_borrow_address,
    .write = write_memory,
    .read = read_memory,
    .copy = copy_memory,
};

tv_status *tv_host_memory_create(tv_device *owner, tv_memory_kind kind, tv_device **out_memory) {
  *out_memory = NULL;
  host_memory *memory = malloc(sizeof *memory);
  if (!memory)
    return tv_out_of_memory();
  int64_t bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  *memory =
      (host_memory){.base = {.functions = &host_functions,
                             .kind = tv_memory_kind_name(kind),
                             .name = "the host",
                             .is_host_memory = true,
                             .shares_host_memory = true,
                             .memory_bytes = bytes,
                             .target = {.hardware.max_allocation_bytes = bytes,
                                        .options.isolates_arrays = owner->target.options.isolates_arrays}},
                    .pinner = kind == TV_MEMORY_PINNED_HOST && owner->functions->pin ? owner : NULL};
  *out_memory = &memory->base;
  return NULL;
}
