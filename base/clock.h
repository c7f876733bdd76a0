// A clock for short intervals.
#ifndef TRIVET_BASE_CLOCK_H
#define TRIVET_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

enum { TV_CYCLES_PER_NANOSECOND = 3 }; // roughly

static inline int64_t tv_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

#endif
