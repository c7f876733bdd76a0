// A monotonic clock, and deadlines for timed waits.
#ifndef TRIVET_BASE_OS_CLOCK_H
#define TRIVET_BASE_OS_CLOCK_H

#include <stdint.h>
#include <time.h>

enum { TV_CYCLES_PER_NANOSECOND = 3 }; // roughly

static inline int64_t tv_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// On the clock that POSIX's timed waits take.
static inline struct timespec tv_deadline_after(int64_t nanoseconds) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  nanoseconds += now.tv_nsec;
  return (struct timespec){now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

#endif
