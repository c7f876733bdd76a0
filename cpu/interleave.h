// Loop interleaving, to hide latency. A processor's out-of-order window holds only some tens of vector
// instructions, so it mostly stalls in a loop whose body is one long dependency chain, such as a few math
// functions in a row. Such a loop is unrolled, and its iterations are interleaved instruction by instruction:
//   for i: a(i); b(i)   ->   for i step 2: a(i); a(i + 1); b(i); b(i + 1)
// Every value is computed as before.
#ifndef TRIVET_CPU_INTERLEAVE_H
#define TRIVET_CPU_INTERLEAVE_H

#include "base/target.h"
#include "program/kernel/kernel.h"

// The kernel itself if no loop would gain. Runs under the arena's tv_arena_run.
const tv_kernel *tv_interleave_loops(tv_arena *arena, const tv_kernel *kernel, const tv_target *target);

#endif
