// Compiles an executable's kernels for the code cache, choosing the baseline JIT or LLVM for each.
#ifndef TRIVET_CPU_JIT_COMPILER_H
#define TRIVET_CPU_JIT_COMPILER_H

#include "base/os/thread_pool.h"
#include "cpu/jit/code.h"

typedef struct {
  tv_instruction_set set;
  tv_cpu_compiler_choice choice; // TV_CPU_COMPILER_LLVM where the baseline JIT lacks the instruction set
  tv_codegen *codegen;
  tv_thread_pool *pool;
} tv_cpu_compiler;

// Its codes are tv_cpu_code. `compiler` must outlive the result.
tv_kernel_compiler tv_cpu_kernel_compiler(tv_cpu_compiler *compiler);
// The level at which LLVM compiles the kernel, now or once its baseline code has run for long enough.
tv_codegen_level tv_cpu_level_for(const tv_cpu_compiler *compiler, const tv_kernel *kernel);

#endif
