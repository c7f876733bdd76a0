// Algebra that lets transposes meet and cancel. Each rule gives NULL where it does not apply.
#ifndef TRIVET_COMPILER_OPTIMIZE_TRANSPOSES_H
#define TRIVET_COMPILER_OPTIMIZE_TRANSPOSES_H

#include "compiler/rewrite/graph_builder.h"

// One view for a view of a transpose, if each of its axes runs along one of the transpose's.
tv_value *tv_view_through_transpose(tv_graph_builder *graph, const tv_node *view, const tv_value *source);

// Does an elementwise op, or a reduction along rows, before a transpose that only reorders long rows. vmap
// puts such a pair around the softmax of grouped attention, where they would keep it from joining its
// products.
tv_value *tv_compute_before_transpose(tv_graph_builder *graph, const tv_node *node,
                                      tv_value *const *operands);

#endif
