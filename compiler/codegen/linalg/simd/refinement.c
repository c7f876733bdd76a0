#include "compiler/codegen/linalg/simd/refinement.h"

#include "compiler/codegen/linalg/simd/shorthand.h"
#include "compiler/cost/numerics.h"

tv_tridiagonal tv_save_tridiagonal(const tv_group *g, tv_view d, tv_view e, bool is_bidiagonal) {
  tv_tridiagonal saved = {0};
  if (d.rows <= TV_MAX_UNREFINED_VALUES)
    return saved;
  int step = 1 + is_bidiagonal;
  saved.squares = tv_new_matrix(g, step * d.rows, 1);
  if (!is_bidiagonal)
    saved.diagonal = tv_new_matrix(g, d.rows, 1);
  tv_inst *before = variable(g, real(g, 0));
  TV_FOR_RANGE(i, g, at(g, 0), at(g, d.rows)) {
    const tv_index *row = tv_index_scale(g->indexer, i, step);
    tv_inst *own = item(g, d, i), *beside = get(g, before);
    set_item(g, saved.squares, row, times(g, beside, beside));
    if (is_bidiagonal)
      set_item(g, saved.squares, past(g, row, 1), times(g, own, own));
    else
      set_item(g, saved.diagonal, row, own);
    set(g, before, item(g, e, tv_index_clamp(g->indexer, i, d.rows - 2)));
  }
  return saved;
}

// The characteristic polynomial over its derivative. The polynomial is the product of the Sturm sequence's
// pivots, and `slope` is a pivot's logarithmic derivative. A zero pivot gives NaN or 0.
static tv_inst *newton_step(const tv_group *g, tv_tridiagonal matrix, tv_inst *value) {
  tv_inst *zero = tv_k_splat(g->builder, real(g, 0), value->type.lanes), *one = real(g, 1);
  tv_inst *inverse = variable(g, zero), *slope = variable(g, zero), *sum = variable(g, zero);
  TV_FOR_RANGE(i, g, at(g, 0), at(g, matrix.squares.rows)) {
    tv_inst *square = item(g, matrix.squares, i), *previous = get(g, inverse);
    tv_inst *shifted =
        matrix.diagonal.scratch ? minus(g, item(g, matrix.diagonal, i), value) : negated(g, value);
    tv_inst *next = over(g, one, minus_product(g, shifted, previous, square));
    tv_inst *own = times(g, plus_product(g, real(g, -1), times(g, square, previous), get(g, slope)), next);
    set(g, inverse, next);
    set(g, slope, own);
    set(g, sum, plus(g, get(g, sum), own));
  }
  return over(g, one, get(g, sum));
}

// A step is taken only if it is of the size of rounding errors, and short beside the gaps on both sides,
// since in a cluster it may lead anywhere.
void tv_refine_values(const tv_group *g, tv_tridiagonal matrix, tv_view values) {
  if (!matrix.squares.scratch)
    return;
  const tv_index *first = at(g, 0), *second = at(g, 1), *end = at(g, values.rows);
  tv_view rows = tv_new_matrix(g, 2, values.rows + 1); // the values, and their steps
  TV_FOR_RANGE(i, g, first, end)
    set_entry(g, rows, first, i, item(g, values, i));
  set_entry(g, rows, first, end, real(g, matrix.diagonal.scratch ? INFINITY : 0));
  TV_FOR_STRIPS(strip, g, first, values.rows, rows.width, 1)
    set_piece(g, rows, second, strip, 0, newton_step(g, matrix, piece(g, rows, first, strip, 0)));
  tv_inst *norm = greater(g, absolute(g, item(g, values, first)), item(g, values, past(g, end, -1)));
  tv_inst *longest = times(g, norm, real(g, 4 * (double)values.rows * unit_roundoff(g)));
  tv_inst *limit = variable(g, longest);
  TV_FOR_RANGE(i, g, first, end) {
    tv_inst *value = entry(g, rows, first, i), *step = entry(g, rows, second, i);
    tv_inst *gap = absolute(g, minus(g, entry(g, rows, first, past(g, i, 1)), value));
    tv_inst *next_limit = lesser(g, times(g, gap, real(g, 0.25)), longest);
    set_item_where(g, is_below(g, absolute(g, step), lesser(g, get(g, limit), next_limit)), values, i,
                   minus(g, value, step));
    set(g, limit, next_limit);
  }
}

// Sets a row of `to` to row i of a * b.
static void multiply_row(const tv_group *g, tv_view to, const tv_index *row, tv_view a, const tv_index *i,
                         tv_view b) {
  TV_FOR_STRIPS(strip, g, at(g, 0), b.columns, b.width, TV_MOST_STRIP_STEPS) {
    tv_inst *sums[TV_MOST_STRIP_STEPS];
    for (int step = 0; step < strip.count; step++)
      sums[step] = variable(g, tv_k_splat(g->builder, real(g, 0), b.width));
    TV_FOR_RANGE(k, g, at(g, 0), at(g, b.rows)) {
      tv_inst *factor = entry(g, a, i, k);
      for (int step = 0; step < strip.count; step++)
        set(g, sums[step], plus_product(g, get(g, sums[step]), factor, piece(g, b, k, strip, step)));
    }
    for (int step = 0; step < strip.count; step++)
      set_piece(g, to, row, strip, step, get(g, sums[step]));
  }
}

// The Newton-Schulz step q -= q * (q' * q - I) / 2.
void tv_refine_vectors(const tv_group *g, tv_view q) {
  if (q.rows <= TV_MAX_UNREFINED_VECTORS)
    return;
  const tv_index *first = at(g, 0), *end = at(g, q.rows);
  tv_view error = tv_new_matrix(g, q.rows, q.rows), change = tv_new_matrix(g, 1, q.rows);
  TV_FOR_RANGE(i, g, first, end) {
    multiply_row(g, error, i, transposed(q), i, q);
    set_entry(g, error, i, i, minus(g, entry(g, error, i, i), real(g, 1)));
  }
  TV_FOR_RANGE(i, g, first, end) {
    multiply_row(g, change, first, q, i, error);
    TV_FOR_STRIPS(strip, g, first, q.columns, q.width, 1)
      set_piece(g, q, i, strip, 0,
                plus_product(g, piece(g, q, i, strip, 0), piece(g, change, first, strip, 0), real(g, -0.5)));
  }
}
