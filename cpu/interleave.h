// A processor looks only some tens of vector instructions ahead. In a loop whose body is one long chain, such
// as a few math functions in a row, it mostly waits. Such a loop gets several turns at once, instruction by
// instruction. Every value is computed as before.
#ifndef TRIVET_CPU_INTERLEAVE_H
#define TRIVET_CPU_INTERLEAVE_H

#include "base/target.h"
#include "program/kernel/kernel.h"

// The kernel itself if no loop would gain. Runs under the arena's tv_arena_run.
const tv_kernel *tv_interleave_loops(tv_arena *arena, const tv_kernel *kernel, const tv_target *target);

#endif
