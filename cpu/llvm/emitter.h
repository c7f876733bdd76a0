// The state of one kernel's translation into LLVM IR, shared by the files that do it.
#ifndef TRIVET_CPU_LLVM_EMITTER_H
#define TRIVET_CPU_LLVM_EMITTER_H

#include "cpu/addresses.h"
#include "cpu/library.h"

#include <llvm-c/Core.h>

// A vector's LLVM value has its lanes rounded up to a power of two, since LLVM would carry other widths
// from block to block as scalars. The added lanes hold anything.
typedef struct {
  tv_arena *arena;
  const tv_math_library *math;
  bool is_arm;
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef builder;
  LLVMValueRef function;
  LLVMValueRef scratch;
  LLVMValueRef *arguments; // the address of each
  tv_address_plan plan;

  // By instruction.
  LLVMValueRef *values;       // a variable's is what it holds at this point
  LLVMBasicBlockRef *entries; // the block that it begins in; one with a body ends that block
} tv_llvm_emitter;

// Adds a tv_task_function of that name to the module, using the fields up to `builder`. Runs under the
// arena's tv_arena_run.
void tv_llvm_kernel(tv_llvm_emitter *emitter, const tv_kernel *kernel, const char *name);

// The value of a PURE or MATH instruction other than TASK.
LLVMValueRef tv_llvm_arithmetic(tv_llvm_emitter *emitter, const tv_inst *inst);

int tv_llvm_lanes(int lanes);
// With exactly that many lanes; one lane is a scalar.
LLVMTypeRef tv_llvm_type(const tv_llvm_emitter *emitter, tv_element element, int lanes);
// The first `lanes` lanes of a vector, with anything for those that it lacks.
LLVMValueRef tv_llvm_resize(tv_llvm_emitter *emitter, LLVMValueRef value, int lanes);
// For intrinsics that are overloaded on their first operand's type alone.
LLVMValueRef tv_llvm_intrinsic(tv_llvm_emitter *emitter, const char *name, LLVMValueRef *operands, int count);

#endif
