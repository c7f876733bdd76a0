// Dependence analysis of a loop's body, for hoisting invariants and for loop fission.
#ifndef TRIVET_COMPILER_REWRITE_LOOP_DEPENDENCE_H
#define TRIVET_COMPILER_REWRITE_LOOP_DEPENDENCE_H

#include "base/map.h"
#include "compiler/ir/graph.h"

typedef struct {
  tv_arena *arena;
  tv_map members; // by id
} tv_value_set;

bool tv_set_has(const tv_value_set *set, const tv_value *value);

// Whether it is loop-invariant and cheap to hoist: a few views or elementwise ops, of up to two operands, on
// values that exist outside the loop.
bool tv_is_invariant(const tv_block *body, const tv_value *value);

// Fills `late` with all that depends on a dot's result, in the same iteration or a later one. Returns whether
// a second loop could compute that from only the dot's results, the counter and invariants.
bool tv_find_late_work(const tv_block *body, int counter, const tv_node *dot, tv_value_set *late);

#endif
