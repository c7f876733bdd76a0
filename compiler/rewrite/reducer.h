// Pattern matching for the bodies of reductions, windows and scatters.
#ifndef TRIVET_COMPILER_REWRITE_REDUCER_H
#define TRIVET_COMPILER_REWRITE_REDUCER_H

#include "compiler/ir/graph.h"

// The node that computes the body's result directly from its two parameters, or NULL.
const tv_node *tv_combiner_node(const tv_block *body);
// Whether the body is one add, multiply, minimum, maximum, and, or or xor of its two parameters. Those
// have an identity and may be applied in any order; every other body keeps the order of the elements.
bool tv_match_reducer(const tv_block *body, tv_op *out_op);
// The stored bits of such an op's identity.
uint64_t tv_reducer_identity(tv_op op, tv_element element);
bool tv_is_identity_of(tv_op op, const tv_value *value);

// "GT" for an argmax and "LT" for an argmin, in which the first of equal elements wins and a NaN beats all
// others. Otherwise NULL. `operands` replace the node's.
const char *tv_match_argminmax(const tv_node *node, tv_value *const *operands);
// Whether a pass has matched it as an argmin or argmax. Its body then keeps the left of two equals, and its
// indices ascend, so partial results that are not adjacent can be combined too, with the lower index on the
// left.
static inline bool tv_is_argminmax(const tv_node *node) {
  return tv_node_integer(node, TV_ATTR_IS_ARGMINMAX);
}

// Whether a reduction or a scan can be split into partial results, because its body's identity is known or is
// its initial value. Any other runs sequentially from its initial value.
bool tv_has_identity(const tv_node *node);

#endif
