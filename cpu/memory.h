// Host memory for kernels' scratch. It starts on a multiple of 64 bytes.
#ifndef TRIVET_CPU_MEMORY_H
#define TRIVET_CPU_MEMORY_H

#include <stdint.h>

// The calling thread's own, valid until its next call or its end. NULL when there is no memory.
void *tv_cpu_thread_scratch(int64_t bytes);

#endif
