// Large arrays get mappings of their own, in huge pages where Linux grants them: fewer faults on first use,
// and fewer TLB misses after.
#include "device/host_pages.h"

#include "base/integers.h"

#include <linux/mempolicy.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
  ALIGNMENT = 64,
  HUGE_PAGE = 2 << 20,
  LARGEST_SMALL_PAGE = 64 << 10,
  MIN_MAPPED_BYTES = 1 << 20,
  // Arrays that all began on a huge page would compete for the same cache sets, so their starts are
  // staggered.
  STAGGER_BYTES = 4096 + 256,
  STAGGER_COUNT = 16,
  MAX_NODES = 1024,
};

// The last huge page is completed if half of it is used; a shorter tail stays in small pages.
static size_t mapping_bytes(int64_t used_bytes) {
  return (size_t)tv_round_up(used_bytes,
                             used_bytes % HUGE_PAGE >= HUGE_PAGE / 2 ? HUGE_PAGE : LARGEST_SMALL_PAGE);
}

static void *allocate_mapped(int64_t bytes) {
  static atomic_uint allocation_count;
  int64_t stagger = (int64_t)(atomic_fetch_add(&allocation_count, 1) % STAGGER_COUNT) * STAGGER_BYTES;
  size_t length = mapping_bytes(stagger + bytes);
  char *area = mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED)
    return NULL;
  size_t skipped = -(uintptr_t)area % HUGE_PAGE;
  char *start = area + skipped;
  if (skipped)
    munmap(area, skipped);
  munmap(start + length, HUGE_PAGE - skipped);
  madvise(start, length, MADV_HUGEPAGE);
  return start + stagger;
}

void *tv_host_allocate(int64_t bytes) {
  if (bytes < MIN_MAPPED_BYTES)
    return aligned_alloc(ALIGNMENT, (size_t)tv_round_up(bytes, ALIGNMENT));
  return bytes < INT64_MAX / 2 ? allocate_mapped(bytes) : NULL;
}

// Memory that lies elsewhere still works, so failure is no error.
void tv_host_prefer_node(void *memory, int64_t bytes, int node) {
  if (bytes < MIN_MAPPED_BYTES || node < 0 || node >= MAX_NODES)
    return;
  uint64_t nodes[MAX_NODES / 64] = {0};
  nodes[node / 64] = UINT64_C(1) << node % 64;
  int64_t stagger = (int64_t)((uintptr_t)memory % HUGE_PAGE);
  syscall(SYS_mbind, (char *)memory - stagger, mapping_bytes(stagger + bytes), MPOL_PREFERRED, nodes,
          (unsigned long)MAX_NODES + 1, 0);
}

void tv_host_release(void *memory, int64_t bytes) {
  if (bytes < MIN_MAPPED_BYTES) {
    free(memory);
    return;
  }
  int64_t stagger = (int64_t)((uintptr_t)memory % HUGE_PAGE);
  munmap((char *)memory - stagger, mapping_bytes(stagger + bytes));
}
