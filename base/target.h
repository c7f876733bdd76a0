// All that the compiler knows of a back end.
#ifndef TRIVET_BASE_TARGET_H
#define TRIVET_BASE_TARGET_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  // One lane and one result per task, as GPUs want; otherwise wide vectors and long tasks.
  bool has_many_threads;
  bool has_f64;
  int vector_bytes;     // of one register
  int vector_registers; // how many there are
  int max_lanes;        // the widest vector that kernel IR may use; it may span several registers
  int worker_count;     // tasks that run at once; it shapes the split of work, never a result's bits
  int max_kernel_buffers;
  int64_t l1_bytes, l2_bytes; // of one core
  int64_t max_scratch_bytes;  // of one task
  int64_t max_allocation_bytes;
  bool isolates_arrays; // each has an allocation of its own and of its exact size, for memory checkers
} tv_target;

#endif
