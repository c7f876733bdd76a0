// The baseline JIT: machine code for x86-64 straight from kernel IR, without LLVM. It takes about a thirtieth
// of the time, and gives slower code with the same results. The kernel IR is already scheduled and
// vectorised, so three passes are enough: instruction selection (lower.c), register allocation (registers.c)
// and encoding (encode.c).
#ifndef TRIVET_CPU_X86_BASELINE_JIT_H
#define TRIVET_CPU_X86_BASELINE_JIT_H

#include "program/kernel/kernel.h"

// What the code needs of the processor, as LLVM lists features.
#define TV_X86_FEATURES "+avx2,+fma,+f16c,+bmi2,+lzcnt,+popcnt"

enum { TV_X86_NANOSECONDS_PER_INST = 1000 }; // roughly, to compile

// Appends a kernel's constants and its tv_task_function, for a text that will be loaded at a multiple of 32
// bytes. Returns the function's offset, or -1 if it would need too much stack. Runs under the text's
// tv_arena_run.
int64_t tv_x86_compile(const tv_kernel *kernel, tv_text *code);

#endif
