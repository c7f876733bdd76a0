// LLVM's code generator for one instruction set. Any thread may call these functions.
#ifndef TRIVET_CPU_LLVM_CODEGEN_H
#define TRIVET_CPU_LLVM_CODEGEN_H

#include "cpu/instruction_set.h"
#include "cpu/llvm/loader.h"
#include "device/device.h"

typedef struct tv_codegen tv_codegen;

// What every kernel becomes. `scratch` starts on a multiple of 64 bytes.
typedef void tv_task_function(const tv_address *arguments, void *scratch, int64_t task);

// Both levels give results with the same bits.
typedef enum { TV_CODEGEN_QUICK, TV_CODEGEN_OPTIMISED, TV_CODEGEN_LEVEL_COUNT } tv_codegen_level;

TV_MUST_USE tv_status *tv_codegen_create(const tv_instruction_set *set, tv_codegen **out_codegen);
void tv_codegen_destroy(tv_codegen *codegen);
// Roughly how long the kernel takes to compile.
int64_t tv_codegen_nanoseconds(const tv_kernel *kernel, tv_codegen_level level);

// Compiles the kernels into one image. The caller unloads it, even after a failure.
TV_MUST_USE tv_status *tv_codegen_compile(tv_codegen *codegen, tv_codegen_level level,
                                          const tv_kernel *const *kernels, int count, tv_image *image,
                                          tv_image_function *out_functions);
// Appends assembly. Runs under the text's tv_arena_run.
TV_MUST_USE tv_status *tv_codegen_print(tv_codegen *codegen, tv_codegen_level level, const tv_kernel *kernel,
                                        tv_text *text);

#endif
