// Discrete-event simulation of the pool. Each thread has a clock. The one that is furthest behind takes its
// next range as a worker would, and the range's measured time is added to its clock.
#include "base/os/simulated_loop.h"

#include "base/os/clock.h"

static _Thread_local tv_loop_tally tally;
static _Thread_local bool is_in_loop;

// Returns false if no share has work left.
static bool run_next_range(const tv_parallel_loop *loop, tv_share *shares, int64_t *clocks, int threads) {
  int earliest = 0;
  for (int i = 1; i < threads; i++)
    earliest = clocks[i] < clocks[earliest] ? i : earliest;
  int64_t start = tv_nanoseconds();
  for (int i = 0; i < threads; i++) {
    if (tv_run_range(loop, &shares[(earliest + i) % threads], i == 0)) {
      clocks[earliest] += tv_nanoseconds() - start;
      return true;
    }
  }
  return false;
}

void tv_simulate_loop(const tv_parallel_loop *loop, int threads) {
  if (is_in_loop) {
    loop->function(loop->context, loop->begin, loop->end);
    return;
  }
  int64_t start = tv_nanoseconds();
  tv_share shares[TV_MAX_SIMULATED_THREADS];
  int64_t clocks[TV_MAX_SIMULATED_THREADS] = {0};
  tv_fill_shares(loop, shares, threads);
  for (is_in_loop = true; is_in_loop;)
    is_in_loop = run_next_range(loop, shares, clocks, threads);
  int64_t longest = 0;
  for (int i = 0; i < threads; i++)
    longest = tv_max(longest, clocks[i]);
  tally.loops++;
  tally.threads += threads;
  tally.grains += tv_grain_count(loop);
  tally.longest_thread_nanoseconds += longest;
  tally.nanoseconds += tv_nanoseconds() - start;
}

tv_loop_tally tv_take_loop_tally(void) {
  tv_loop_tally taken = tally;
  tally = (tv_loop_tally){0};
  return taken;
}
