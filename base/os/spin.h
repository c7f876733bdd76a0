// Spin-waiting for what is only microseconds away, since waking a thread takes longer than that.
#ifndef TRIVET_BASE_OS_SPIN_H
#define TRIVET_BASE_OS_SPIN_H

#include "base/os/clock.h"

#include <sched.h>
#include <stdbool.h>

// A waiting thread spins, then yields between polls, and then should sleep.
enum { TV_SPIN_NANOSECONDS = 20 * 1000, TV_YIELD_NANOSECONDS = 400 * 1000 };

static inline void tv_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Returns false if the time ran out.
static inline bool tv_spin_until(bool (*holds)(void *context), void *context) {
  for (int64_t start = 0, waited = 0; waited < TV_YIELD_NANOSECONDS;) {
    for (int look = 0; look < 32; look++) {
      if (holds(context))
        return true;
      tv_relax();
    }
    if (waited > TV_SPIN_NANOSECONDS)
      sched_yield();
    int64_t now = tv_nanoseconds();
    start = start ? start : now;
    waited = now - start;
  }
  return false;
}

#endif
