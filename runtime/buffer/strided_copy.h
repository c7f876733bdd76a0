// Copies an array in host memory between two strided layouts.
#ifndef TRIVET_RUNTIME_BUFFER_STRIDED_COPY_H
#define TRIVET_RUNTIME_BUFFER_STRIDED_COPY_H

#include "base/os/thread_pool.h"
#include "device/shape.h"

// Strides are in bytes, and may be negative or zero; NULL means the shape's own. The addresses are those
// of the first element, and need no alignment. The shape must not be empty. The pool may be NULL.
void tv_strided_copy(tv_thread_pool *pool, const tv_shape *shape, void *to, const int64_t *to_strides,
                     const void *from, const int64_t *from_strides);

#endif
