// Loop unrolling, of two kinds. Every value is computed as before.
//
// Interleaving hides latency. A processor's out-of-order window holds only some tens of vector instructions,
// so it mostly stalls in a loop whose body is one long dependency chain, such as a few math functions in a
// row:
//   for i: a(i); b(i)   ->   for i step 2: a(i); a(i + 1); b(i); b(i + 1)
//
// A micro-kernel's iterations stay in sequence, and share the loop's counting. That is a sixth of its
// instructions, which counts where issue slots are short, as when two threads share a core.
#ifndef TRIVET_CPU_UNROLL_H
#define TRIVET_CPU_UNROLL_H

#include "base/target.h"
#include "program/kernel/kernel.h"

// The kernel itself if no loop would gain. Runs under the arena's tv_arena_run.
const tv_kernel *tv_unroll_loops(tv_arena *arena, const tv_kernel *kernel, const tv_target *target);

#endif
