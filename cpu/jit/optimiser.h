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

// Queues the code if it has `awaits_optimiser` set. The hottest of all programs go first; hotness is the
// share of the wall time that a code has been taking. After a failure it stays as it is, which only costs
// time.
void tv_optimise_later(tv_optimiser *optimiser, tv_cpu_code *code, double hotness);
// Starts on what is queued, if it is idle.
void tv_optimiser_wake(tv_optimiser *optimiser);

#endif
