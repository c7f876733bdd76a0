// Proves accesses to be aligned, from the arithmetic of their indices.
#ifndef TRIVET_PROGRAM_KERNEL_ALIGNMENT_H
#define TRIVET_PROGRAM_KERNEL_ALIGNMENT_H

#include "program/kernel/kernel.h"

// Whether a load or a store surely starts on a multiple of so many of its elements, a power of two. GPUs
// fetch a vector in one piece only if they know that.
bool tv_is_aligned_access(const tv_inst *access, int lanes);

#endif
