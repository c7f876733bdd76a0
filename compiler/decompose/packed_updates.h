// Finds the complex arrays that split-complex leaves packed: arguments that the program only updates, and
// then returns. Splitting one and packing it again would each be a pass over the whole array.
#ifndef TRIVET_COMPILER_DECOMPOSE_PACKED_UPDATES_H
#define TRIVET_COMPILER_DECOMPOSE_PACKED_UPDATES_H

#include "compiler/ir/graph.h"

// Whether it is a scatter of one complex array that replaces elements, adds to them, or multiplies each once.
// `out_op` is then NULL or the node of its body.
bool tv_is_plain_complex_scatter(const tv_node *node, const tv_node **out_op);

// By value id. Each such value is the result of an update, a select, a branch or a loop.
const bool *tv_find_packed_arrays(const tv_module *module);

#endif
