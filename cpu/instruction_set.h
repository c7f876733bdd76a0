// The instruction sets that code can be generated for, on any machine.
#ifndef TRIVET_CPU_INSTRUCTION_SET_H
#define TRIVET_CPU_INSTRUCTION_SET_H

#include "base/options.h"
#include "base/target.h"
#include "cpu/library.h"

// The triple, processor and features are as LLVM spells them. All last as long as the process.
typedef struct {
  const char *name, *triple, *processor, *features;
  const tv_math_library *math;
  bool is_arm, runs_here;
} tv_instruction_set;

tv_instruction_set tv_instruction_set_for(tv_cpu_target choice);
// Fills in the facts about vectors.
void tv_describe_instruction_set(const tv_instruction_set *set, tv_target *target);

#endif
