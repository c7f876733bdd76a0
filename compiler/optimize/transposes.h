// Rules that sink transposes and cancel them. Each gives NULL where it does not apply.
#ifndef TRIVET_COMPILER_OPTIMIZE_TRANSPOSES_H
#define TRIVET_COMPILER_OPTIMIZE_TRANSPOSES_H

#include "compiler/rewrite/graph_builder.h"

// One view for a view of a transpose, if each of its axes runs along one of the transpose's.
tv_value *tv_view_through_transpose(tv_graph_builder *graph, const tv_node *view, const tv_value *source);

// Sinks a transpose that only reorders long rows below an elementwise op or a row reduction. vmap puts a pair
// of such transposes around the softmax of grouped attention, where they would stop its tiled fusion with the
// matmuls.
tv_value *tv_compute_before_transpose(tv_graph_builder *graph, const tv_node *node,
                                      tv_value *const *operands);

#endif
