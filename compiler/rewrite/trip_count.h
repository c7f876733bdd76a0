// Trip count analysis. A loop with a constant trip count runs without reading its condition back from the
// device.
#ifndef TRIVET_COMPILER_REWRITE_TRIP_COUNT_H
#define TRIVET_COMPILER_REWRITE_TRIP_COUNT_H

#include "compiler/ir/graph.h"

typedef struct {
  int64_t trip_count; // the trip count, or -1 if it is known only at run time
  int counter;        // the induction variable's index in the loop's state
  int64_t first;      // its initial value
} tv_counted_loop;

// The bits of an integer in a loop's first iteration, and what each iteration adds to them.
typedef struct {
  uint64_t first, increment;
} tv_induction;

// Whether that part of the loop's state is a scalar which starts as a constant and changes by a constant.
bool tv_is_induction_variable(const tv_node *loop, int index, tv_induction *out_values);

tv_counted_loop tv_count_loop(const tv_node *loop);

static inline int64_t tv_trip_count(const tv_node *loop) {
  return tv_count_loop(loop).trip_count;
}

#endif
