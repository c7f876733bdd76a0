// The kernels of one executable, ready to launch. Any thread may call these functions.
#ifndef TRIVET_CPU_JIT_PROGRAM_H
#define TRIVET_CPU_JIT_PROGRAM_H

#include "base/os/thread_pool.h"
#include "cpu/jit/optimiser.h"

// The least work for each of two threads that repays the fork and join.
enum { TV_CPU_WORKER_CYCLES = 8000 };

// What all programs of a context share, and which must outlive them.
typedef struct {
  tv_thread_pool *pool;
  tv_code_cache *cache;
  tv_optimiser *optimiser; // NULL if no code awaits one
} tv_cpu_services;

TV_MUST_USE tv_status *tv_cpu_program_create(const tv_cpu_services *services, const tv_kernel *const *kernels,
                                             int count, tv_program **out_program);
void tv_cpu_program_destroy(tv_program *handle);
int64_t tv_cpu_program_code_bytes(const tv_program *handle);
// Runs the launches side by side.
TV_MUST_USE tv_status *tv_cpu_program_launch(tv_program *handle, const tv_launch *launches, int count);

#endif
