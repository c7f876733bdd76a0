// Copies an array between a host's strided layout and a buffer's mapped memory, where it may be packed.
#ifndef TRIVET_RUNTIME_BUFFER_STRIDED_COPY_H
#define TRIVET_RUNTIME_BUFFER_STRIDED_COPY_H

#include "base/os/thread_pool.h"
#include "device/shape.h"

// Strides are in bytes, and may be negative or zero; NULL means the shape's own. The addresses are those
// of the first element, and need no alignment. The shape must not be empty. The pool may be NULL.
TV_MUST_USE tv_status *tv_copy_from_host(tv_thread_pool *pool, const tv_shape *shape, void *buffer,
                                         const void *host, const int64_t *strides);
TV_MUST_USE tv_status *tv_copy_to_host(tv_thread_pool *pool, const tv_shape *shape, void *host,
                                       const int64_t *strides, const void *buffer);

#endif
