// Checks a kernel against the rules that kernel.h and kernel.def state.
#ifndef TRIVET_PROGRAM_KERNEL_VERIFY_H
#define TRIVET_PROGRAM_KERNEL_VERIFY_H

#include "program/kernel/kernel.h"

// Of the indices, only constant ones into scratch are checked against bounds. Runs under tv_arena_run.
TV_MUST_USE tv_status *tv_verify_kernel(tv_arena *arena, const tv_kernel *kernel);

#endif
