// Runs a small kernel as a device starts, to test a feature before programs depend on it.
#ifndef TRIVET_OPENCL_TRIAL_H
#define TRIVET_OPENCL_TRIAL_H

#include "opencl/hardware.h"
#include "program/kernel/builder.h"

enum { TV_TRIAL_WORK_ITEMS = 64 };

typedef struct {
  const char *preamble; // of the source
  // Emits the body of one work-group, whose only argument holds `words` before and after.
  void (*emit)(tv_kernel_builder *builder, tv_kernel_buffer *argument, const tv_target *target);
  uint32_t *words;
  size_t bytes;
} tv_opencl_trial;

// False if the driver did not build or run it. With smaller sub-groups than the target's, the words stay.
bool tv_opencl_run_trial(tv_opencl_hardware *hardware, const tv_target *target, const tv_opencl_trial *trial);

#endif
