// List scheduling: each thread has a clock, and each range's measured time is added to the clock that is
// furthest behind. Ranges run in order, so they find the cache as they would within one thread's share.
#include "base/os/simulated_loop.h"

#include "base/integers.h"
#include "base/os/clock.h"

enum { MOST_RANGES_PER_THREAD = 32 }; // so that reading the clock costs little

static _Thread_local tv_loop_tally tally;
static _Thread_local bool is_in_loop;

void tv_simulate_loop(int threads, int64_t count, int64_t grain, tv_range_function *function, void *context) {
  if (is_in_loop) {
    function(context, 0, count);
    return;
  }
  int64_t start = tv_nanoseconds(), grains = tv_ceil_divide(count, grain);
  int64_t length = grain * tv_ceil_divide(grains, (int64_t)threads * MOST_RANGES_PER_THREAD);
  int64_t clocks[TV_MAX_SIMULATED_THREADS] = {0}, longest = 0;
  is_in_loop = true;
  for (int64_t begin = 0, before = start; begin < count; begin += length) {
    function(context, begin, tv_min(begin + length, count));
    int earliest = 0;
    for (int i = 1; i < threads; i++)
      earliest = clocks[i] < clocks[earliest] ? i : earliest;
    int64_t now = tv_nanoseconds();
    clocks[earliest] += now - before;
    longest = tv_max(longest, clocks[earliest]);
    before = now;
  }
  is_in_loop = false;
  tally.loops++;
  tally.threads += threads;
  tally.grains += grains;
  tally.longest_thread_nanoseconds += longest;
  tally.nanoseconds += tv_nanoseconds() - start;
}

tv_loop_tally tv_take_loop_tally(void) {
  tv_loop_tally taken = tally;
  tally = (tv_loop_tally){0};
  return taken;
}
