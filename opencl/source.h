// Prints kernel IR as OpenCL C 1.2. These functions run under the text's tv_arena_run.
#ifndef TRIVET_OPENCL_SOURCE_H
#define TRIVET_OPENCL_SOURCE_H

#include "base/target.h"
#include "program/kernel/kernel.h"

// A program's entries are named with this, and then their numbers.
#define TV_OPENCL_ENTRY_PREFIX "kernel"

enum { TV_OPENCL_MAX_LANES = 16, TV_OPENCL_MAX_PARAMETERS = 255 };

// An entry's parameters.
enum {
  // A uint. On a CPU, the kernel's place in the program. On a GPU, how many work-groups earlier launches ran.
  TV_OPENCL_CHOICE,
  TV_OPENCL_TASK_COUNT,     // a ulong
  TV_OPENCL_FIRST_ARGUMENT, // from here, a buffer and a ulong offset in bytes for each argument
};

// The OpenCL kernel that runs one of ours, and maybe others. A task is one work-item, or one work-group if
// the kernel has a `group_size`. Scratch is local memory, so tasks with scratch need a work-group each.
typedef struct {
  int number;
  int argument_count; // the kernel's own, and then unused ones
  bool uses_subgroups;
} tv_opencl_entry;

// Gives each kernel's entry.
TV_MUST_USE tv_status *tv_opencl_print_program(tv_text *text, const tv_target *target,
                                               const tv_kernel *const *kernels, int count,
                                               tv_opencl_entry *out_entries);

#endif
