// Keeps launches short on a GPU whose system resets it when one runs for too long.
#ifndef TRIVET_OPENCL_WATCHDOG_H
#define TRIVET_OPENCL_WATCHDOG_H

#include "opencl/hardware.h"

// How a kernel's work-groups are divided among launches.
typedef struct {
  cl_ulong task_count;
  int64_t group_count;
  int64_t groups_per_launch; // the last may have fewer
  bool flushes; // after each launch, since a driver submits those between two flushes as one piece of work
} tv_opencl_ranges;

// `group_size` is that of the launch, also where the kernel's tasks are work-items.
tv_opencl_ranges tv_opencl_ranges_of(const tv_opencl_compiler *compiler, const tv_kernel *kernel,
                                     int64_t group_size);

#endif
