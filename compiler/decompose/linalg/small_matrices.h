// Linear algebra on small matrices, written out in ordinary ops so that it fuses and stays on the device.
// Arrays have the shape [batch, rows, columns], and are not empty. They may be complex.
#ifndef TRIVET_COMPILER_DECOMPOSE_LINALG_SMALL_MATRICES_H
#define TRIVET_COMPILER_DECOMPOSE_LINALG_SMALL_MATRICES_H

#include "compiler/rewrite/graph_builder.h"

// The code grows with the square of the order.
enum { TV_MAX_SMALL_ORDER = 8 };

typedef struct {
  bool is_left, is_lower, is_transposed, is_conjugated, has_unit_diagonal;
} tv_triangular_system;

// The other triangle becomes zero. A matrix that is not positive definite becomes NaN throughout.
tv_value *tv_g_small_cholesky(tv_graph_builder *graph, tv_value *a, bool is_lower);
tv_value *tv_g_small_triangular_solve(tv_graph_builder *graph, tv_value *a, tv_value *b,
                                      tv_triangular_system system);

#endif
