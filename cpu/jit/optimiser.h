// The second tier: a background thread that recompiles baseline code with LLVM, while programs go on running.
// Any thread may call.
#ifndef TRIVET_CPU_JIT_OPTIMISER_H
#define TRIVET_CPU_JIT_OPTIMISER_H

#include "cpu/jit/code.h"

typedef struct tv_optimiser tv_optimiser;

// The code generator must outlive it.
TV_MUST_USE tv_status *tv_optimiser_create(tv_codegen *codegen, tv_optimiser **out_optimiser);
// Finishes its work first. Takes NULL too.
void tv_optimiser_destroy(tv_optimiser *optimiser);

// Queues the codes that have `awaits_optimiser` set, in this order. After a failure they stay as they are,
// which only costs time.
void tv_optimise_later(tv_optimiser *optimiser, tv_cpu_code *const *codes, int count);

#endif
