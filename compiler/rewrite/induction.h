// Induction variable analysis of counted loops.
#ifndef TRIVET_COMPILER_REWRITE_INDUCTION_H
#define TRIVET_COMPILER_REWRITE_INDUCTION_H

#include "compiler/ir/graph.h"

// The values of an index in a loop's first and last iterations, between which it takes equal steps.
typedef struct {
  int64_t first, last;
} tv_affine_index;

// Whether an integer of one element, in the body of `loop`, is such an index. A constant is, even if `loop`
// is NULL.
bool tv_trace_affine_index(const tv_node *loop, const tv_value *index, tv_affine_index *out);

// Whether a loop's iterations take each of so many rows once, by this index.
bool tv_visits_each_row(const tv_node *loop, const tv_value *index, int64_t rows);
// The dynamic_update_slice by which a loop writes each row of its state once, as scan stacks its outputs; or
// NULL.
const tv_node *tv_stacking_update(const tv_node *loop, int state_index);

#endif
