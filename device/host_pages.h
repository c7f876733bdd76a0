// Allocates host memory for arrays, aligned to 64 bytes.
#ifndef TRIVET_DEVICE_HOST_PAGES_H
#define TRIVET_DEVICE_HOST_PAGES_H

#include <stdint.h>

// NULL when there is no memory. Any thread may release it, giving the same size.
void *tv_host_allocate(int64_t bytes);
// Asks for the pages of fresh memory to come from that node. Small arrays lie wherever they are first
// written.
void tv_host_prefer_node(void *memory, int64_t bytes, int node);
void tv_host_release(void *memory, int64_t bytes);

#endif
