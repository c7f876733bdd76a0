// The memories in which an array can lie. Kernels work only in the first.
#ifndef TRIVET_BASE_MEMORY_KIND_H
#define TRIVET_BASE_MEMORY_KIND_H

typedef enum {
  TV_MEMORY_DEVICE,
  TV_MEMORY_PINNED_HOST, // the host's, which the device can reach by DMA
  TV_MEMORY_UNPINNED_HOST,
  TV_MEMORY_KIND_COUNT
} tv_memory_kind;

// As PJRT and programs spell it.
static inline const char *tv_memory_kind_name(tv_memory_kind kind) {
  static const char *const names[] = {"device", "pinned_host", "unpinned_host"};
  return names[kind];
}

#endif
