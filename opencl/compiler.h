// Builds an executable's kernels as OpenCL programs, for the code cache.
#ifndef TRIVET_OPENCL_COMPILER_H
#define TRIVET_OPENCL_COMPILER_H

#include "opencl/hardware.h"

typedef struct {
  tv_kernel_code base;
  const tv_opencl_api *cl;
  cl_kernel kernel;
  size_t group_size;
  int argument_count;
  pthread_mutex_t mutex; // held from binding until the kernel is enqueued
  cl_uint first_group;   // as it is bound now
  // What is bound now; nothing is known if `epoch` is 0.
  uint64_t epoch;
  cl_ulong task_count;
  tv_address arguments[];
} tv_opencl_code;

// Sets those parameters that differ from the last launch's. `epoch` is the hardware's memory_epoch.
cl_int tv_opencl_bind(tv_opencl_code *code, cl_ulong task_count, const tv_address *arguments, uint64_t epoch);

// Prints a kernel as a program of its own, under a comment that says how it is built and launched.
TV_MUST_USE tv_status *tv_opencl_print_kernel(tv_text *text, const tv_opencl_compiler *compiler,
                                              const tv_kernel *kernel);

// For a launch of some of the kernel's work-groups.
cl_int tv_opencl_bind_first_group(tv_opencl_code *code, cl_uint first_group);

// Its codes are tv_opencl_code. `compiler` must outlive the result.
tv_kernel_compiler tv_opencl_kernel_compiler(tv_opencl_compiler *compiler);

#endif
