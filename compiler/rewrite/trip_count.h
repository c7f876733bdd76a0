// Recognises loops that count, so that running them reads nothing back from the device.
#ifndef TRIVET_COMPILER_REWRITE_TRIP_COUNT_H
#define TRIVET_COMPILER_REWRITE_TRIP_COUNT_H

#include "compiler/ir/graph.h"

typedef struct {
  int64_t trips; // how often the body runs, or -1 if only running it can tell
  int counter;   // its place in the loop's state
  int64_t first; // its value on the first turn
} tv_counted_loop;

tv_counted_loop tv_count_loop(const tv_node *loop);

static inline int64_t tv_trip_count(const tv_node *loop) {
  return tv_count_loop(loop).trips;
}

#endif
