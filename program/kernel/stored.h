// Serializes kernels. Only the same build of the library reads them back.
#ifndef TRIVET_PROGRAM_KERNEL_STORED_H
#define TRIVET_PROGRAM_KERNEL_STORED_H

#include "base/protobuf.h"
#include "program/kernel/kernel.h"

void tv_kernel_store(tv_text *to, const tv_kernel *kernel);
// Consumes one kernel, which then points into those bytes. It never reads past their end, but does not verify
// the kernel.
tv_kernel *tv_kernel_restore(tv_arena *arena, tv_bytes *from);

#endif
