// Dependence analysis of the arrays that a loop updates in place, as scan's outputs and a Pallas grid's are.
#ifndef TRIVET_COMPILER_REWRITE_LOOP_STATE_H
#define TRIVET_COMPILER_REWRITE_LOOP_STATE_H

#include "compiler/ir/graph.h"

typedef enum {
  TV_STATE_CARRIED,     // an iteration may need what an earlier one wrote
  TV_STATE_DISJOINT,    // no two iterations touch the same element
  TV_STATE_OVERWRITTEN, // besides, they write every element and read none
} tv_state_kind;

// By the id of a loop's result.
const tv_state_kind *tv_classify_loop_state(const tv_module *module, const int *use_counts);

// Whether a loop counts from 0 and carries nothing else, so that each iteration needs only its number.
bool tv_has_independent_iterations(const tv_node *loop, const tv_state_kind *kinds, const int *use_counts);
// By the id of a loop's first result: whether its independent iterations write blocks, rather than stack
// rows. Such a loop is tiled already, and is found parallel only while its indices are plain arithmetic.
const bool *tv_find_block_loops(const tv_module *module);

#endif
