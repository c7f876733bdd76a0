// Value range analysis of the integers in a loop's body, for one iteration at a time.
#ifndef TRIVET_COMPILER_REWRITE_VALUE_RANGES_H
#define TRIVET_COMPILER_REWRITE_VALUE_RANGES_H

#include "compiler/ir/graph.h"

// Both ends are included. INT64_MIN and INT64_MAX stand for no bound.
typedef struct {
  int64_t min, max;
} tv_interval;

typedef struct tv_value_ranges tv_value_ranges;

tv_value_ranges *tv_value_ranges_create(const tv_module *module);
// Sets the range of a block's parameter, which is otherwise unbounded, and forgets what followed from others.
void tv_assume_range(tv_value_ranges *ranges, const tv_value *parameter, tv_interval range);
// Holds every element of the value.
tv_interval tv_range_of(tv_value_ranges *ranges, const tv_value *value);

#endif
