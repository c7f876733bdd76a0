// Kernels as bytes, which only the same build of the library reads back.
#ifndef TRIVET_PROGRAM_KERNEL_STORED_H
#define TRIVET_PROGRAM_KERNEL_STORED_H

#include "base/protobuf.h"
#include "program/kernel/kernel.h"

void tv_kernel_store(tv_text *to, const tv_kernel *kernel);
// Takes one kernel from the front, which points into those bytes. It never reads past their end, but trusts
// that the kernel makes sense.
tv_kernel *tv_kernel_restore(tv_arena *arena, tv_bytes *from);

#endif
