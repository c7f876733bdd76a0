// A thread pool for parallel loops, in which the caller takes part. Any number of threads may use one pool at
// once, and share its workers. Loops may nest: a caller never waits for work that no thread has begun.
#ifndef TRIVET_BASE_OS_THREAD_POOL_H
#define TRIVET_BASE_OS_THREAD_POOL_H

#include "base/os/topology.h"

#include <stdbool.h>

typedef struct tv_thread_pool tv_thread_pool;

// `thread_count` includes the caller; 0 means the topology's default. The topology must outlive the pool.
TV_MUST_USE tv_status *tv_thread_pool_create(const tv_topology *topology, int thread_count,
                                             tv_thread_pool **out_pool);
// A pool without workers, whose loops are simulated (simulated_loop.h).
TV_MUST_USE tv_status *tv_thread_pool_create_simulated(int thread_count, tv_thread_pool **out_pool);
// No loop may be in progress.
void tv_thread_pool_destroy(tv_thread_pool *pool);
int tv_thread_pool_size(const tv_thread_pool *pool);
bool tv_thread_pool_is_simulated(const tv_thread_pool *pool); // takes NULL too

// Does items `begin` to `end - 1`. It must not wait for another item.
typedef void tv_range_function(void *context, int64_t begin, int64_t end);

// Calls `function` on ranges that cover 0 to `count - 1` once, and returns when all are done. Each thread
// starts on the same contiguous share in every loop, `grain` items at a time or more, and then steals from
// others.
void tv_parallel_for(tv_thread_pool *pool, int64_t count, int64_t grain, tv_range_function *function,
                     void *context);
// Likewise, with at most `threads` threads, those nearest to the caller. The others are left asleep.
void tv_parallel_for_workers(tv_thread_pool *pool, int64_t threads, int64_t count, int64_t grain,
                             tv_range_function *function, void *context);

#endif
