// Looks for GPUs without OpenCL's help, and says why OpenCL may not see them.
#ifndef TRIVET_TOOLS_GPU_ADVICE_H
#define TRIVET_TOOLS_GPU_ADVICE_H

#include "base/text.h"

#include <stdbool.h>

#define TV_NVIDIA_LIBRARY "libnvidia-opencl.so.1"

typedef struct {
  const char *root;      // what stands before /sys and /dev: "" for this machine
  const char *seen_gpus; // the names and drivers of those that OpenCL lists
  bool has_nvidia_library, is_nvidia_registered;
} tv_machine;

// Appends a paragraph for each maker whose GPU is there but not seen. Runs under the text's tv_arena_run.
void tv_advise_on_gpus(tv_text *text, const tv_machine *machine);

#endif
