// A minimal linker and loader: iterations an ELF object from LLVM into executable memory.
#ifndef TRIVET_CPU_LLVM_LOADER_H
#define TRIVET_CPU_LLVM_LOADER_H

#include "cpu/library.h"

typedef struct {
  char *memory;
  size_t bytes;
} tv_image;

typedef struct {
  void *address;
  int64_t bytes;
} tv_image_function;

// The object's functions are named with this, and then their numbers from 0.
#define TV_FUNCTION_PREFIX "kernel"

// Runs under the arena's tv_arena_run. The caller unloads `image`, even after a failure.
TV_MUST_USE tv_status *tv_image_load(tv_arena *arena, const void *object, size_t object_bytes,
                                     const tv_math_library *math, tv_image *image,
                                     tv_image_function *out_functions, int function_count);
// Likewise, for code that needs no linking.
TV_MUST_USE tv_status *tv_image_from_code(const void *code, size_t bytes, tv_image *image);
void tv_image_unload(tv_image *image);

#endif
