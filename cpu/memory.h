// Host memory for arrays and for kernels' scratch. All of it starts on a multiple of 64 bytes.
#ifndef TRIVET_CPU_MEMORY_H
#define TRIVET_CPU_MEMORY_H

#include <stdint.h>

// NULL when there is no memory. Any thread may release it, giving the same size.
void *tv_cpu_allocate(int64_t bytes);
// Asks for the pages of fresh memory to come from that node. Small arrays lie wherever they are first
// written.
void tv_cpu_prefer_node(void *memory, int64_t bytes, int node);
void tv_cpu_release(void *memory, int64_t bytes);

// The calling thread's own, valid until its next call or its end. NULL when there is no memory.
void *tv_cpu_thread_scratch(int64_t bytes);

#endif
