// Arrays of 4-bit and 2-bit elements, as the words that hold them in device memory.
#ifndef TRIVET_COMPILER_NORMALIZE_PACKING_H
#define TRIVET_COMPILER_NORMALIZE_PACKING_H

#include "compiler/rewrite/graph_builder.h"

// If `operands[0]` is unpacked and the slice or update takes whole words, does it on the words, and unpacks
// the result. Otherwise NULL.
tv_value *tv_g_access_packed(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands);

#endif
