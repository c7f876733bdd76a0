// Arithmetic on complex arrays that are held as two real ones.
#ifndef TRIVET_COMPILER_DECOMPOSE_MATH_COMPLEX_MATH_H
#define TRIVET_COMPILER_DECOMPOSE_MATH_COMPLEX_MATH_H

#include "base/target.h"
#include "compiler/rewrite/graph_builder.h"

// For a real value, `imaginary` is NULL.
typedef struct {
  tv_value *real, *imaginary;
} tv_parts;

// To and from one real array with the parts along a last axis of 2. A real value is its own packed form.
tv_value *tv_g_pack(tv_graph_builder *graph, tv_parts value);
tv_parts tv_g_unpack(tv_graph_builder *graph, tv_value *packed);
// The packed array of which the two parts are views, or NULL.
tv_value *tv_packed_source(tv_parts value);

// An elementwise op that mixes the parts of its complex operands. False for any other op.
bool tv_g_complex_math(tv_graph_builder *graph, const tv_node *node, const tv_parts *operands,
                       tv_parts *out_result);

// stablehlo.fft, in O(n log n) for any length.
tv_parts tv_g_fft(tv_graph_builder *graph, const tv_node *node, tv_parts operand, const tv_target *target);

#endif
