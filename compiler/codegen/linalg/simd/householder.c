// Unblocked Householder QR and its Q, as in LAPACK's geqr2 and org2r.
#include "compiler/codegen/linalg/simd/householder.h"

#include "compiler/codegen/linalg/simd/shorthand.h"
#include "compiler/cost/numerics.h"

tv_reflectors tv_new_reflectors(const tv_group *g, tv_view matrix, int offset) {
  return (tv_reflectors){matrix, tv_new_matrix(g, tv_min(matrix.rows - offset, matrix.columns), 1), offset};
}

static tv_inst *sum_squares(const tv_group *g, tv_view a, const tv_index *begin, const tv_index *k,
                            tv_inst *scale) {
  int count = a.rows > TV_MAX_PLAIN_SUM_ROWS ? TV_MOST_STRIP_STEPS : 1;
  tv_inst *sums[TV_MOST_STRIP_STEPS] = {0};
  for (int step = 0; step < count; step++)
    sums[step] = variable(g, real(g, 0));
  TV_FOR_STRIPS(strip, g, begin, a.rows, 1, count) {
    for (int step = 0; step < strip.count; step++) {
      tv_inst *x = times(g, entry(g, a, past(g, strip.start, step), k), scale);
      set(g, sums[step], plus_product(g, get(g, sums[step]), x, x));
    }
  }
  tv_inst *total = get(g, sums[0]);
  for (int step = 1; step < count; step++)
    total = plus(g, total, get(g, sums[step]));
  return total;
}

// The column is scaled by a power of two, so that no square overflows or underflows. If it is clear already,
// the reflector is the identity.
static void make_reflector(const tv_group *g, tv_reflectors all, const tv_index *k) {
  tv_view a = all.vectors;
  const tv_index *top = past(g, k, all.offset), *below = past(g, top, 1), *end = at(g, a.rows);
  tv_inst *zero = real(g, 0), *largest = variable(g, zero);
  TV_FOR_RANGE(i, g, below, end)
    set(g, largest, greater(g, absolute(g, entry(g, a, i, k)), get(g, largest)));
  tv_inst *first = entry(g, a, top, k);
  tv_inst *scale = unit_scale(g, greater(g, absolute(g, first), get(g, largest)));
  tv_inst *sum = sum_squares(g, a, below, k, scale), *is_clear = is_zero(g, plus(g, get(g, largest), sum));
  tv_inst *alpha = times(g, first, scale);
  tv_inst *norm = add_sign_of(g->builder, root(g, plus_product(g, sum, alpha, alpha)), first);
  tv_inst *head = plus(g, alpha, norm), *factor = choose(g, is_clear, zero, over(g, real(g, 1), head));
  set_item(g, all.taus, k, choose(g, is_clear, zero, over(g, head, norm)));
  set_entry(g, a, top, k, choose(g, is_clear, first, negated(g, over(g, norm, scale))));
  TV_FOR_RANGE(i, g, below, end)
    set_entry(g, a, i, k, times(g, times(g, entry(g, a, i, k), scale), factor));
}

// Where vectors run along the rows, strips are aligned and whole: the first keeps its columns before
// `first_column`, and the last runs into the padding. A sum's largest term, the top row's, is added last.
void tv_reflect_columns(const tv_group *g, tv_reflectors all, const tv_index *k, tv_view x,
                        const tv_index *first_column) {
  const tv_index *top = past(g, k, all.offset), *below = past(g, top, 1), *end = at(g, x.rows);
  tv_inst *tau = item(g, all.taus, k);
  bool is_short = x.rows <= TV_MOST_STRIP_STEPS && x.width == 1; // such sums overlap by themselves
  int steps = is_short ? 1 : (int)tv_min(TV_MOST_STRIP_STEPS, tv_ceil_divide(x.columns, x.width));
  int joined = x.width > 1 ? steps : 1;
  const tv_index *begin =
      tv_index_scale(g->indexer, tv_index_quotient(g->indexer, first_column, x.width), x.width);
  TV_FOR_STRIPS(strip, g, begin, x.columns, x.width * joined, steps / joined) {
    int count = strip.count * joined;
    const tv_index *columns = tv_index_add(g->indexer, strip.start, tv_index_lane(g->indexer, x.width), 1);
    tv_inst *sums[TV_MOST_STRIP_STEPS], *is_kept[TV_MOST_STRIP_STEPS];
    for (int step = 0; step < count; step++) {
      sums[step] = variable(g, tv_k_splat(g->builder, real(g, 0), x.width));
      is_kept[step] = step == 0 && begin != first_column
                          ? is_below(g, tv_number_of(g, columns), tv_number_of(g, first_column))
                          : tv_k_bits(g->builder, TV_BOOL, false);
    }
    TV_FOR_RANGE(i, g, below, end) {
      tv_inst *v = entry(g, all.vectors, i, k);
      for (int step = 0; step < count; step++)
        set(g, sums[step], plus_product(g, get(g, sums[step]), v, piece(g, x, i, strip, step)));
    }
    for (int step = 0; step < count; step++) {
      tv_inst *old = piece(g, x, top, strip, step);
      sums[step] = times(g, plus(g, get(g, sums[step]), old), tau);
      set_piece(g, x, top, strip, step, choose(g, is_kept[step], old, minus(g, old, sums[step])));
    }
    TV_FOR_RANGE(i, g, below, end) {
      tv_inst *v = entry(g, all.vectors, i, k);
      for (int step = 0; step < count; step++) {
        tv_inst *old = piece(g, x, i, strip, step);
        set_piece(g, x, i, strip, step, choose(g, is_kept[step], old, minus_product(g, old, v, sums[step])));
      }
    }
  }
}

void tv_clear_column(const tv_group *g, tv_reflectors all, const tv_index *k) {
  make_reflector(g, all, k);
  tv_reflect_columns(g, all, k, all.vectors, past(g, k, 1));
}

void tv_apply_reflectors(const tv_group *g, tv_reflectors all, tv_view x, bool x_is_identity) {
  TV_FOR_RANGE(done, g, at(g, 0), at(g, all.taus.rows)) {
    const tv_index *k = back_from(g, all.taus.rows - 1, done);
    tv_reflect_columns(g, all, k, x, x_is_identity ? k : at(g, 0));
  }
}

static tv_reflectors begin(tv_group *g) {
  double order = (double)tv_min(g->rows, g->columns), area = (double)(g->rows * g->columns);
  tv_begin_tasks(g, 1, area * (order + 12) / (g->lanes > 1 ? 1 : 3) + 80 * order);
  tv_view a = tv_new_matrix(g, g->rows, g->columns);
  tv_load_operand(g, 0, a, TV_WHOLE_MATRIX);
  return tv_new_reflectors(g, a, 0);
}

void tv_group_qr(tv_group *g) {
  tv_reflectors all = begin(g);
  TV_FOR_RANGE(k, g, at(g, 0), at(g, all.taus.rows))
    tv_clear_column(g, all, k);
  tv_store_result(g, 0, all.vectors, TV_WHOLE_MATRIX, NULL);
  tv_store_result(g, 1, all.taus, TV_WHOLE_MATRIX, NULL);
}

void tv_group_form_q(tv_group *g) {
  tv_reflectors all = begin(g);
  all.taus.rows = tv_operand(g->node, 1)->type->dims[1];
  tv_load_operand(g, 1, all.taus, TV_WHOLE_MATRIX);
  tv_view q = tv_new_identity(g, g->rows, g->columns);
  tv_apply_reflectors(g, all, q, true);
  tv_store_result(g, 0, q, TV_WHOLE_MATRIX, NULL);
}
