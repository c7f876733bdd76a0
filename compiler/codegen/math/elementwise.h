// StableHLO's elementwise ops as kernel IR, with the specification's edge cases, for every real type.
#ifndef TRIVET_COMPILER_CODEGEN_MATH_ELEMENTWISE_H
#define TRIVET_COMPILER_CODEGEN_MATH_ELEMENTWISE_H

#include "compiler/ir/graph.h"
#include "program/kernel/builder.h"

// The kernel IR element that carries a graph element. Narrow floats and integers under eight bits travel
// as their stored bits, in u8 or u16; the other types are their own.
tv_element tv_carrier_element(tv_element element);

// `operands` hold the node's operands in their carriers, each a scalar or a vector, and so does the result.
// A bitcast_convert keeps the width.
tv_inst *tv_emit_elementwise(tv_kernel_builder *builder, const tv_node *node, tv_inst *const *operands);
// As stablehlo.convert, from carrier to carrier.
tv_inst *tv_emit_convert(tv_kernel_builder *builder, tv_inst *value, tv_element from, tv_element to);
// About how many instructions tv_emit_elementwise makes for the node.
int tv_elementwise_cost(const tv_node *node);

#endif
