#include "compiler/codegen/linalg/simd/qr_iteration.h"

#include "compiler/codegen/linalg/simd/shorthand.h"

// The largest entry is scaled to 2^HEADROOM below the root of the largest number. That leaves room for the
// matrix's norm, and for a shift divided by a small entry.
enum { HEADROOM = 20 };

// The least sum of two squares that is accurate though one of them underflows.
static double least_square(const tv_group *g) {
  return ldexp(8, -tv_elements[g->element].exponent_bias) / unit_roundoff(g);
}

tv_iteration tv_prepare_matrix(const tv_group *g, tv_view a, bool is_symmetric) {
  tv_inst *zero = real(g, 0), *infinity = real(g, INFINITY), *largest = variable(g, zero);
  TV_FOR_RANGE(i, g, at(g, 0), at(g, a.rows))
    TV_FOR_RANGE(j, g, at(g, 0), is_symmetric ? past(g, i, 1) : at(g, a.columns))
      set(g, largest, greater(g, lesser(g, absolute(g, entry(g, a, i, j)), infinity), get(g, largest)));
  int bias = tv_elements[g->element].exponent_bias;
  tv_inst *size = get(g, largest), *is_finite = is_below(g, size, infinity);
  tv_inst *scale = times(g, unit_scale(g, size), real(g, ldexp(1, (bias + 1) / 2 - HEADROOM)));
  scale = lesser(g, scale, real(g, ldexp(1, bias - 1)));
  TV_FOR_RANGE(i, g, at(g, 0), at(g, a.rows)) {
    TV_FOR_RANGE(j, g, at(g, 0), is_symmetric ? past(g, i, 1) : at(g, a.columns)) {
      tv_inst *x = choose(g, is_finite, times(g, entry(g, a, i, j), scale), zero);
      set_entry(g, a, i, j, x);
      if (is_symmetric)
        set_entry(g, a, j, i, x);
    }
  }
  return (tv_iteration){.order = a.columns,
                        .scale = scale,
                        .norm = times(g, size, scale),
                        .is_reversed = tv_k_bits(g->builder, TV_BOOL, false),
                        .failures = variable(g, choose(g, is_finite, zero, real(g, 1)))};
}

static void reverse_rows(const tv_group *g, const tv_view *matrices, int count, tv_inst *condition) {
  TV_FOR_RANGE(i, g, at(g, 0), at(g, condition->op == TV_K_CONSTANT ? 0 : matrices->rows / 2))
    tv_swap_rows_where(g, matrices, count, i, back_from(g, matrices->rows - 1, i), condition);
}

void tv_reverse_problem(const tv_group *g, const tv_iteration *problem) {
  reverse_rows(g, (tv_view[]){problem->d, problem->rotations[0], problem->rotations[1]}, 3,
               problem->is_reversed);
  reverse_rows(g, &problem->e, 1, problem->is_reversed);
}

tv_inst *tv_negligible_size(const tv_group *g, const tv_iteration *problem, tv_inst *sweeps) {
  double patience = 64 + 16 * (double)problem->order; // sweeps without a shift converge only linearly
  tv_inst *count = get(g, sweeps), *least = real(g, sqrt(least_square(g)));
  tv_inst *relaxed = greater(g, times(g, problem->norm, real(g, unit_roundoff(g))), least);
  tv_inst *gives_up = is_below(g, real(g, 2 * patience), count);
  set_where(g, gives_up, problem->failures, real(g, 1));
  return choose(g, gives_up, real(g, INFINITY),
                choose(g, is_below(g, real(g, patience), count), relaxed, least));
}

tv_inst *tv_hypotenuse(const tv_group *g, tv_inst *x, tv_inst *y) {
  return root(g, plus_product(g, times(g, y, y), x, x));
}

tv_inst *tv_times_sign(const tv_group *g, tv_inst *x, tv_inst *model) {
  return choose(g, is_below(g, model, real(g, 0)), negated(g, x), x);
}

tv_rotation tv_givens(const tv_group *g, tv_inst *x, tv_inst *y) {
  tv_inst *squares = plus_product(g, times(g, y, y), x, x);
  tv_inst *is_idle = either(g, is_zero(g, y), is_below(g, squares, real(g, least_square(g))));
  tv_inst *length = add_sign_of(g->builder, root(g, squares), plus(g, x, real(g, 0))); // -0 counts as 0
  return (tv_rotation){choose(g, is_idle, real(g, 1), over(g, x, length)),
                       choose(g, is_idle, real(g, 0), over(g, y, length)), choose(g, is_idle, x, length)};
}

void tv_rotate_rows(const tv_group *g, tv_view a, const tv_index *i, tv_inst *cosine, tv_inst *sine) {
  if (!a.scratch)
    return;
  const tv_index *next = past(g, i, 1);
  TV_FOR_STRIPS(strip, g, at(g, 0), a.columns, a.width, a.columns == 3 ? 3 : 2) {
    for (int step = 0; step < strip.count; step++) {
      tv_inst *x = piece(g, a, i, strip, step), *y = piece(g, a, next, strip, step);
      set_piece(g, a, i, strip, step, plus_product(g, times(g, x, cosine), y, sine));
      set_piece(g, a, next, strip, step, minus_product(g, times(g, y, cosine), x, sine));
    }
  }
}

// A selection sort.
void tv_sort_problem(const tv_group *g, const tv_iteration *problem, bool by_magnitude) {
  const tv_view sorted[] = {problem->d, problem->rotations[0], problem->rotations[1]};
  reverse_rows(g, sorted, TV_COUNT_OF(sorted), problem->is_reversed);
  TV_FOR_RANGE(k, g, at(g, 0), at(g, problem->order - 1)) {
    tv_search search = tv_begin_search(g, k);
    TV_FOR_RANGE(i, g, k, at(g, problem->order))
      tv_consider(g, search, i, (by_magnitude ? absolute : negated)(g, item(g, problem->d, i)));
    tv_swap_rows(g, sorted, TV_COUNT_OF(sorted), k, get(g, search.row));
  }
}

// A rotation by zero can change the sign of a zero, so all become positive.
static tv_inst *with_positive_zero(const tv_group *g, tv_inst *x) {
  return plus(g, x, real(g, 0));
}

static tv_inst *has_failed(const tv_group *g, const tv_iteration *problem) {
  return is_below(g, real(g, 0), get(g, problem->failures));
}

void tv_store_vectors(const tv_group *g, const tv_iteration *problem, tv_vectors vectors) {
  if (!tv_is_wanted(g, vectors.result))
    return;
  tv_refine_vectors(g, vectors.rotations);
  int64_t entries = tv_result(g->node, vectors.result)->type->count / tv_operand(g->node, 0)->type->dims[0];
  tv_view x = (vectors.rows > problem->order ? tv_new_identity : tv_new_matrix)(g, vectors.rows,
                                                                                entries / vectors.rows);
  TV_FOR_RANGE(j, g, at(g, 0), at(g, problem->order)) {
    tv_inst *sign = tv_times_sign(g, real(g, 1), item(g, problem->d, j));
    TV_FOR_RANGE(i, g, at(g, 0), at(g, problem->order)) {
      tv_inst *value = entry(g, vectors.rotations, j, i);
      set_entry(g, x, i, j, with_positive_zero(g, vectors.takes_signs ? times(g, value, sign) : value));
    }
  }
  tv_view top = x;
  top.rows = vectors.inner.vectors.rows;
  top.columns = tv_min(x.columns, top.rows);
  tv_apply_reflectors(g, vectors.inner, top, false);
  tv_apply_reflectors(g, vectors.outer, x, false);
  tv_store_result(g, vectors.result, vectors.is_transposed ? transposed(x) : x, TV_WHOLE_MATRIX,
                  has_failed(g, problem));
}

void tv_store_spectrum(const tv_group *g, const tv_iteration *problem, int result, bool are_magnitudes) {
  TV_FOR_RANGE(i, g, at(g, 0), at(g, are_magnitudes ? problem->order : 0))
    set_item(g, problem->d, i, absolute(g, item(g, problem->d, i)));
  tv_refine_values(g, problem->original, problem->d);
  TV_FOR_RANGE(i, g, at(g, 0), at(g, problem->order))
    set_item(g, problem->d, i, with_positive_zero(g, over(g, item(g, problem->d, i), problem->scale)));
  tv_store_result(g, result, problem->d, TV_WHOLE_MATRIX, has_failed(g, problem));
}
