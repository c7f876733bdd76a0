// The functions that generated code calls: SLEEF's vector math, and what LLVM takes from the C library on
// processors that lack an instruction.
#ifndef TRIVET_CPU_LIBRARY_H
#define TRIVET_CPU_LIBRARY_H

#include "program/kernel/kernel.h"

// One instruction set's math. Each function takes and gives whole vectors of `vector_bytes`.
typedef struct {
  int vector_bytes;
  struct {
    const char *name;
    void (*address)(void);
  } functions[TV_K_COUNT][2]; // for the MATH ops, on f32 and on f64
} tv_math_library;

// The widest that a processor with these LLVM features can run.
const tv_math_library *tv_x86_math_library(const char *features);
const tv_math_library *tv_arm_math_library(void);
// 0 unless generated code may call that name.
uintptr_t tv_library_address(const tv_math_library *math, const char *name);

// Both are LLVM's lists, such as "+avx2,-avx512f".
bool tv_has_features(const char *features, const char *wanted);

#endif
