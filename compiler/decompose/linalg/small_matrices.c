// Unrolls Cholesky and triangular solves. Each step computes one row or column, for the whole batch at once:
//
//   triangular_solve(a: [2, 2], b)   =>   x0 = b[0] / a[0, 0]; x1 = (b[1] - a[1, 0] * x0) / a[1, 1]
#include "compiler/decompose/linalg/small_matrices.h"

#include "compiler/rewrite/graph_formula.h"

#include <math.h>

enum { ROW_AXIS = 1, COLUMN_AXIS = 2 };

static tv_value *line_of(tv_graph_builder *graph, tv_value *a, int axis, int64_t index) {
  return tv_g_slice(graph, a, axis, index, 1, 1);
}

static tv_value *entry_of(tv_graph_builder *graph, tv_value *a, int64_t row, int64_t column) {
  return line_of(graph, line_of(graph, a, ROW_AXIS, row), COLUMN_AXIS, column);
}

// Broadcasts the axes of size one.
static tv_value *broadcast_like(tv_graph_builder *graph, tv_value *a, const tv_value *model) {
  tv_dims dims = tv_dims_of(model->type);
  return tv_g_broadcast(graph, a, &dims, TV_DIMS(0, 1, 2));
}

static tv_value *part_of(tv_graph_builder *graph, tv_op op, tv_value *a) {
  const tv_type *type = tv_type_with_element(graph->types, a->type, tv_real_element(a->type->element));
  return type == a->type ? a : tv_g_result(graph, tv_g_node(graph, op, &a, 1), type);
}

static tv_value *complex_like(tv_graph_builder *graph, const tv_value *model, tv_value *real,
                              tv_value *imaginary) {
  return tv_g_result(graph, tv_g_node(graph, TV_OP_COMPLEX, (tv_value *[]){real, imaginary}, 2), model->type);
}

static tv_value *conjugate(tv_graph_builder *graph, tv_value *a) {
  if (!tv_is_complex(a->type->element))
    return a;
  tv_value *imaginary = tv_g_unary(graph, TV_OP_NEGATE, part_of(graph, TV_OP_IMAG, a));
  return complex_like(graph, a, part_of(graph, TV_OP_REAL, a), imaginary);
}

static tv_value *nan_like(tv_graph_builder *graph, tv_value *model) {
  tv_value *nan = like(graph, part_of(graph, TV_OP_REAL, model), NAN);
  return tv_is_complex(model->type->element) ? complex_like(graph, model, nan, nan) : nan;
}

// A row or column of the factor: zeros, the root on the diagonal, and then the remainder divided by the root.
static tv_value *factor_line(tv_graph_builder *graph, tv_value *remainder, tv_value *pivot, int along,
                             int64_t index) {
  tv_value *root = tv_g_convert(graph, tv_g_unary(graph, TV_OP_SQRT, pivot), remainder->type->element);
  root = broadcast_like(graph, root, remainder);
  tv_value *place = tv_g_iota(graph, tv_type_with_element(graph->types, remainder->type, TV_I32), along);
  tv_value *rest = tv_g_select(graph, is(graph, place, "GT", (double)index), over(graph, remainder, root),
                               like(graph, root, 0));
  return tv_g_select(graph, is(graph, place, "EQ", (double)index), root, rest);
}

tv_value *tv_g_small_cholesky(tv_graph_builder *graph, tv_value *a, bool is_lower) {
  int across = is_lower ? COLUMN_AXIS : ROW_AXIS, along = is_lower ? ROW_AXIS : COLUMN_AXIS;
  int order = (int)a->type->dims[ROW_AXIS];
  tv_value *lines[TV_MAX_SMALL_ORDER];
  tv_value *has_failed = NULL;
  for (int i = 0; i < order; i++) {
    tv_value *remainder = line_of(graph, a, across, i);
    for (int k = 0; k < i; k++) {
      tv_value *weight =
          broadcast_like(graph, conjugate(graph, line_of(graph, lines[k], along, i)), remainder);
      remainder = minus(graph, remainder, times(graph, lines[k], weight));
    }
    tv_value *pivot = part_of(graph, TV_OP_REAL, line_of(graph, remainder, along, i));
    tv_value *fails = is(graph, pivot, "LE", 0);
    has_failed = has_failed ? tv_g_binary(graph, TV_OP_OR, has_failed, fails) : fails;
    lines[i] = factor_line(graph, remainder, pivot, along, i);
  }
  tv_value *factor = tv_g_concatenate(graph, lines, order, across);
  return tv_g_select(graph, broadcast_like(graph, has_failed, factor), nan_like(graph, factor), factor);
}

tv_value *tv_g_small_triangular_solve(tv_graph_builder *graph, tv_value *a, tv_value *b,
                                      tv_triangular_system system) {
  // Solving from the right is solving the transposed system for the columns of `b`.
  int axis = system.is_left ? ROW_AXIS : COLUMN_AXIS;
  bool is_flipped = system.is_transposed == system.is_left;
  bool goes_forward = system.is_lower != is_flipped;
  if (is_flipped)
    a = tv_g_transpose(graph, a, TV_DIMS(0, 2, 1));
  if (system.is_conjugated)
    a = conjugate(graph, a);

  int order = (int)a->type->dims[ROW_AXIS];
  tv_value *lines[TV_MAX_SMALL_ORDER];
  for (int step = 0; step < order; step++) {
    int i = goes_forward ? step : order - 1 - step;
    tv_value *line = line_of(graph, b, axis, i);
    for (int earlier = 0; earlier < step; earlier++) {
      int k = goes_forward ? earlier : order - 1 - earlier;
      line =
          minus(graph, line, times(graph, broadcast_like(graph, entry_of(graph, a, i, k), line), lines[k]));
    }
    if (!system.has_unit_diagonal)
      line = over(graph, line, broadcast_like(graph, entry_of(graph, a, i, i), line));
    lines[i] = line;
  }
  return tv_g_concatenate(graph, lines, order, axis);
}
