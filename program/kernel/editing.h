// Changed copies of a finished kernel.
#ifndef TRIVET_PROGRAM_KERNEL_EDITING_H
#define TRIVET_PROGRAM_KERNEL_EDITING_H

#include "program/kernel/kernel.h"

// Whether it has such an instruction: on that argument, or on any if `argument` is negative.
bool tv_kernel_accesses(const tv_kernel *kernel, tv_kernel_op op, int argument);

// Without its stores to one argument, and the work that only they need. The argument goes too, unless it is
// loaded.
tv_kernel *tv_kernel_without_stores(tv_arena *arena, const tv_kernel *kernel, int argument);

// With a further argument, a byte: it has no effect if that is 0.
tv_kernel *tv_kernel_predicated(tv_arena *arena, const tv_kernel *kernel, bool forbids_guarded_barriers);

#endif
