// One kernel's machine code, for tiered compilation: LLVM's code may replace the baseline JIT's at any time,
// even while that runs. Any thread may call these functions.
#ifndef TRIVET_CPU_JIT_CODE_H
#define TRIVET_CPU_JIT_CODE_H

#include "cpu/llvm/codegen.h"
#include "device/code_cache.h"

#include <stdatomic.h>

// The code of a batch of kernels, which lives as long as any of them.
typedef struct {
  tv_image image;
  tv_arena arena; // for the sources of baseline code
  atomic_int references;
} tv_shared_image;

typedef struct tv_cpu_code {
  tv_kernel_code base;
  _Atomic(tv_task_function *) function;
  tv_shared_image *image, *replacement;
  const tv_kernel *source;
  atomic_bool awaits_optimiser; // it is baseline code, and is not yet queued for LLVM
  atomic_int references;

  // The optimiser's own.
  struct tv_cpu_code *next_queued;
  double hotness;
} tv_cpu_code;

// These give one reference, or NULL if there is no memory.
tv_shared_image *tv_shared_image_create(void);
tv_cpu_code *tv_cpu_code_create(tv_shared_image *image, tv_image_function function);

void tv_shared_image_release(tv_shared_image *shared);
void tv_cpu_code_release(tv_cpu_code *code);
// At most once.
void tv_cpu_code_replace(tv_cpu_code *code, tv_shared_image *image, tv_image_function function);

#endif
