// memcpy on a pool's threads. Any thread may call these functions.
#ifndef TRIVET_BASE_OS_PARALLEL_COPY_H
#define TRIVET_BASE_OS_PARALLEL_COPY_H

#include "base/os/thread_pool.h"

enum { TV_COPY_BYTES_PER_THREAD = 128 << 10 }; // fewer do not repay waking it

// A parallel loop whose items together move that many bytes. With no pool, the caller works alone.
void tv_parallel_for_bytes(tv_thread_pool *pool, int64_t bytes, int64_t count, tv_range_function *function,
                           void *context);
void tv_parallel_copy(tv_thread_pool *pool, void *to, const void *from, int64_t bytes);

#endif
