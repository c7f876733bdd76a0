// The one place where the bodies of reductions, windows and scatters are recognised.
#ifndef TRIVET_COMPILER_REWRITE_REDUCER_H
#define TRIVET_COMPILER_REWRITE_REDUCER_H

#include "compiler/ir/graph.h"

// The node that makes the body's result of its two parameters alone, or NULL.
const tv_node *tv_combiner_node(const tv_block *body);
// Whether the body is one add, multiply, minimum, maximum, and, or or xor of its two parameters. Those
// have an identity and may be applied in any order; every other body keeps the order of the elements.
bool tv_match_reducer(const tv_block *body, tv_op *out_op);
// The stored bits of such an op's identity.
uint64_t tv_reducer_identity(tv_op op, tv_element element);
bool tv_is_identity_of(tv_op op, const tv_value *value);

// For a reduction that is only there to find where the first largest or smallest element of each line is, a
// NaN before all others: "GT" or "LT". Otherwise NULL. `operands` stand for the node's.
const char *tv_match_argminmax(const tv_node *node, tv_value *const *operands);
// Whether the passes found it to be one. Its body then keeps the left of two equals, and its second operand
// ascends, so stretches that are not neighbours can be joined too: the one with the lower place goes left.
static inline bool tv_is_argminmax(const tv_node *node) {
  return tv_node_integer(node, TV_ATTR_IS_ARGMINMAX);
}

// Whether a reduction or a scan can be split into partial totals, because its body's identity is known or is
// its initial value. Any other runs in order from its initial value.
bool tv_has_identity(const tv_node *node);

#endif
