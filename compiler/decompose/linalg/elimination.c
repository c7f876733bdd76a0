// Writes LU, Cholesky and triangular solves in terms of trivet.lu and trivet.substitute. A large solve is
// halved recursively, with a matmul between the halves:
//
//   cholesky(a)                       =>   L * sqrt(D), from lu(a) {pivots = false}
//   solve([[A, 0], [C, D]], [b, c])   =>   x = solve(A, b); y = solve(D, c - matmul(C, x))
#include "compiler/decompose/linalg/elimination.h"

#include "base/integers.h"
#include "compiler/cost/model.h"
#include "compiler/cost/numerics.h"
#include "compiler/rewrite/graph_formula.h"

#include <math.h>

enum { ROW_AXIS = 1, COLUMN_AXIS = 2 };

tv_panel_shape tv_panel_shape_for(const tv_target *target, const tv_type *matrices) {
  int64_t order = matrices->dims[ROW_AXIS];
  if (tv_is_complex(matrices->element) || order > TV_LARGEST_PANEL_ORDER)
    return (tv_panel_shape){0};
  int group_size =
      (int)tv_min(tv_round_up_to_power_of_two(order), tv_max(target->hardware.max_group_size, 1));
  tv_panel_shape shape = {group_size, (int)tv_ceil_divide(order, group_size), 0};
  int room = TV_PANEL_REGISTER_BYTES / tv_elements[matrices->element].bytes / shape.item_rows;
  if (order <= TV_MAX_SMALL_ORDER || order <= tv_min(room, tv_model_of(target)->max_sole_panel_columns))
    shape.width = (int)order;
  else if (room * tv_elements[matrices->element].bytes >= TV_MIN_PANEL_ROW_BYTES)
    shape.width = (int)tv_min(room, tv_model_of(target)->max_panel_columns) / TV_PANEL_UNIT * TV_PANEL_UNIT;
  return shape;
}

static tv_value *transposed(tv_graph_builder *graph, tv_value *a) {
  return tv_g_transpose(graph, a, TV_DIMS(0, 2, 1));
}

static tv_value *reversed(tv_graph_builder *graph, tv_value *a, int axis) {
  return tv_g_slice(graph, a, axis, a->type->dims[axis] - 1, a->type->dims[axis], -1);
}

// In the shape of `model`, with the diagonal running along one axis and repeated along the other.
static tv_value *diagonal_along(tv_graph_builder *graph, tv_value *a, int axis, const tv_value *model) {
  int64_t order = a->type->dims[ROW_AXIS];
  tv_dims dims = tv_dims_of(model->type), strides = *TV_DIMS(order * order, 0, 0);
  strides.items[axis] = order + 1;
  return tv_g_view(graph, a, &dims, &strides, 0);
}

static tv_value *row_compared_to_column(tv_graph_builder *graph, const char *direction, const tv_value *a) {
  const tv_type *type = tv_type_with_element(graph->types, a->type, TV_I32);
  tv_value *row = tv_g_iota(graph, type, ROW_AXIS);
  return tv_g_compare(graph, direction, row, tv_g_iota(graph, type, COLUMN_AXIS));
}

static void factor(tv_graph_builder *graph, const tv_target *target, tv_value *a, bool pivots,
                   tv_value **results) {
  int width = tv_panel_shape_for(target, a->type).width;
  TV_CHECK(graph->arena, width > 0);
  int64_t batch = a->type->dims[0], order = a->type->dims[ROW_AXIS], columns = tv_round_up(order, width);
  tv_node *node = tv_g_node(graph, TV_OP_LU, &a, 1);
  tv_g_set_integer(graph, node, TV_ATTR_PIVOTS, pivots);
  tv_value *factors =
      tv_g_result(graph, node, tv_g_type(graph, a->type->element, TV_DIMS(batch, columns, order)));
  for (int i = 1; i <= 2; i++)
    results[i] = tv_g_result(graph, node, tv_g_type(graph, TV_I32, TV_DIMS(batch, order, 1)));
  results[0] = tv_g_view(graph, factors, TV_DIMS(batch, order, order), TV_DIMS(columns * order, 1, order), 0);
}

bool tv_g_device_lu(tv_graph_builder *graph, const tv_target *target, tv_value *a, tv_value **out_results) {
  if (a->type->dims[ROW_AXIS] != a->type->dims[COLUMN_AXIS] || !tv_panel_shape_for(target, a->type).width)
    return false;
  factor(graph, target, a, true, out_results);
  return true;
}

// Without pivoting, a symmetric matrix becomes L D L', and the factor is L times the root of D.
tv_value *tv_g_device_cholesky(tv_graph_builder *graph, const tv_target *target, tv_value *a, bool is_lower) {
  if (!tv_panel_shape_for(target, a->type).width)
    return NULL;
  tv_value *is_given = row_compared_to_column(graph, is_lower ? "GE" : "LE", a), *results[3];
  factor(graph, target, tv_g_select(graph, is_given, a, transposed(graph, a)), false, results);
  tv_value *unit = is_lower ? results[0] : transposed(graph, results[0]);
  int64_t batch = a->type->dims[0], order = a->type->dims[ROW_AXIS];
  tv_value *pivots =
      tv_g_view(graph, results[0], TV_DIMS(batch, order), TV_DIMS(order * order, order + 1), 0);
  tv_value *has_failed = tv_g_reduce(graph, TV_OP_OR, is(graph, pivots, "LE", 0), NULL, TV_DIMS(1));
  tv_dims dims = tv_dims_of(a->type);
  tv_value *roots = tv_g_broadcast(graph, tv_g_unary(graph, TV_OP_SQRT, pivots), &dims,
                                   TV_DIMS(0, is_lower ? COLUMN_AXIS : ROW_AXIS));
  unit = override(graph, row_compared_to_column(graph, "EQ", a), 1, unit);
  tv_value *triangle = tv_g_select(graph, is_given, times(graph, unit, roots), like(graph, a, 0));
  return override(graph, tv_g_broadcast(graph, has_failed, &dims, TV_DIMS(0)), NAN, triangle);
}

static tv_value *rows_of(tv_graph_builder *graph, tv_value *a, int64_t first, int64_t count) {
  return tv_g_slice(graph, a, ROW_AXIS, first, count, 1);
}

static tv_value *columns_of(tv_graph_builder *graph, tv_value *a, int64_t first, int64_t count) {
  return tv_g_slice(graph, a, COLUMN_AXIS, first, count, 1);
}

// Dividing each column by its diagonal entry leaves a unit diagonal, and the solution multiplied by it.
static tv_value *solve_lower(tv_graph_builder *graph, const tv_target *target, tv_value *a, tv_value *b,
                             bool has_unit_diagonal) {
  int64_t order = a->type->dims[ROW_AXIS];
  if (order <= TV_MAX_SUBSTITUTION_ROWS && tv_panel_shape_for(target, a->type).width) {
    tv_value *unit = has_unit_diagonal ? a : over(graph, a, diagonal_along(graph, a, COLUMN_AXIS, a));
    tv_value *x = tv_g_result(graph, tv_g_node(graph, TV_OP_SUBSTITUTE, (tv_value *[]){unit, b}, 2), b->type);
    return has_unit_diagonal ? x : over(graph, x, diagonal_along(graph, a, ROW_AXIS, x));
  }
  int64_t half = tv_round_up_to_power_of_two(order) / 2, rest = order - half;
  tv_value *upper = columns_of(graph, rows_of(graph, a, 0, half), 0, half),
           *lower = rows_of(graph, a, half, rest);
  tv_value *parts[2] = {solve_lower(graph, target, upper, rows_of(graph, b, 0, half), has_unit_diagonal)};
  tv_value *known = tv_g_matmul(graph, columns_of(graph, lower, 0, half), parts[0]);
  tv_value *remainder = minus(graph, rows_of(graph, b, half, rest), known);
  parts[1] = solve_lower(graph, target, columns_of(graph, lower, half, rest), remainder, has_unit_diagonal);
  return tv_g_concatenate(graph, parts, 2, ROW_AXIS);
}

// Transposing the whole system changes its side, and reversing it changes its triangle.
tv_value *tv_g_device_triangular_solve(tv_graph_builder *graph, const tv_target *target, tv_value *a,
                                       tv_value *b, tv_triangular_system system) {
  if (!tv_panel_shape_for(target, a->type).width)
    return NULL;
  bool is_flipped = system.is_transposed == system.is_left, is_upper = system.is_lower == is_flipped;
  a = is_flipped ? transposed(graph, a) : a;
  b = system.is_left ? b : transposed(graph, b);
  if (is_upper) {
    a = reversed(graph, reversed(graph, a, ROW_AXIS), COLUMN_AXIS);
    b = reversed(graph, b, ROW_AXIS);
  }
  tv_value *x = solve_lower(graph, target, a, b, system.has_unit_diagonal);
  x = is_upper ? reversed(graph, x, ROW_AXIS) : x;
  return system.is_left ? x : transposed(graph, x);
}
