// Matmul by the CLBlast library, which is optional and loaded on first use. Any thread may call.
#ifndef TRIVET_OPENCL_CLBLAST_H
#define TRIVET_OPENCL_CLBLAST_H

#include "opencl/queue.h"

TV_MUST_USE tv_status *tv_clblast_open(void);
// Implements the device's `library_matmul`.
TV_MUST_USE tv_status *tv_clblast_matmul(tv_opencl_queue *queue, const tv_library_matmul *matmul,
                                         const tv_address *arrays);

#endif
