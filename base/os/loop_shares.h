// How a parallel loop is divided among threads: one contiguous share for each, taken in shrinking ranges.
#ifndef TRIVET_BASE_OS_LOOP_SHARES_H
#define TRIVET_BASE_OS_LOOP_SHARES_H

#include "base/integers.h"
#include "base/os/thread_pool.h"

#include <stdatomic.h>
#include <stdbool.h>

// A thread takes this fraction of what is left of a share, so ranges shrink towards the loop's end.
enum { TV_PARTS_OF_SHARE = 4 };

// It has fewer than 2^32 grains.
typedef struct {
  tv_range_function *function;
  void *context;
  int64_t begin, end, grain;
} tv_parallel_loop;

// Grains that nobody has begun: the first in the low half, the end in the high half. Each share has a cache
// line of its own.
typedef struct {
  _Alignas(64) _Atomic uint64_t range;
} tv_share;

static inline int64_t tv_grain_count(const tv_parallel_loop *loop) {
  return tv_ceil_divide(loop->end - loop->begin, loop->grain);
}

static inline uint64_t tv_pack_share(int64_t first, int64_t end) {
  return (uint64_t)end << 32 | (uint64_t)first;
}

static inline void tv_fill_shares(const tv_parallel_loop *loop, tv_share *shares, int count) {
  int64_t grains = tv_grain_count(loop);
  for (int i = 0; i < count; i++)
    atomic_store_explicit(&shares[i].range, tv_pack_share(grains * i / count, grains * (i + 1) / count),
                          memory_order_relaxed);
}

// Runs one range, or returns false if the share is empty. Its own thread works from the front, and others
// from the back.
static inline bool tv_run_range(const tv_parallel_loop *loop, tv_share *from, bool is_own) {
  uint64_t range = atomic_load_explicit(&from->range, memory_order_relaxed);
  while (true) {
    int64_t first = (uint32_t)range;
    int64_t end = (int64_t)(range >> 32);
    if (first == end)
      return false;
    int64_t taken = tv_ceil_divide(end - first, TV_PARTS_OF_SHARE);
    uint64_t rest = is_own ? tv_pack_share(first + taken, end) : tv_pack_share(first, end - taken);
    if (!atomic_compare_exchange_weak(&from->range, &range, rest))
      continue;
    int64_t begin = loop->begin + (is_own ? first : end - taken) * loop->grain;
    loop->function(loop->context, begin, begin + tv_min(taken * loop->grain, loop->end - begin));
    return true;
  }
}

#endif
