// Runs a parallel loop on the caller alone, and finds how long it would take threads that do not slow each
// other down. That bounds the speed-up on a machine with more cores than this one.
#ifndef TRIVET_BASE_OS_SIMULATED_LOOP_H
#define TRIVET_BASE_OS_SIMULATED_LOOP_H

#include "base/os/thread_pool.h"

enum { TV_MAX_SIMULATED_THREADS = 256 };

// Sums over a thread's simulated loops.
typedef struct {
  int64_t loops, threads, grains;
  int64_t nanoseconds;                // that they took here
  int64_t longest_thread_nanoseconds; // that they would take
} tv_loop_tally;

// A loop within another's range counts as serial work of that range.
void tv_simulate_loop(int threads, int64_t count, int64_t grain, tv_range_function *function, void *context);
// Gives the calling thread's tally, and clears it.
tv_loop_tally tv_take_loop_tally(void);

#endif
