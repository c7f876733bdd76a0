// The SVD for a group of matrices: Golub-Kahan bidiagonalization, and then the implicit QR iteration with the
// tests and the zero shift of Demmel and Kahan, which keep small singular values accurate. It deflates from
// the bottom, so the small end is turned there first; that also transposes the matrix, and so exchanges the
// two sides. A long matrix is first reduced to a square by QR or LQ.
#include "compiler/codegen/linalg/simd/qr_iteration.h"
#include "compiler/codegen/linalg/simd/shorthand.h"

enum { RIGHT, LEFT };

static double tolerance(const tv_group *g) {
  return fmax(10, pow(unit_roundoff(g), -0.125)) * unit_roundoff(g);
}

static tv_inst *magnitude(const tv_group *g, tv_view vector, const tv_index *i) {
  return absolute(g, item(g, vector, i));
}

// The recurrence whose least term estimates the least singular value: the term for row i + 1.
static tv_inst *next_estimate(const tv_group *g, const tv_iteration *problem, const tv_index *i,
                              tv_inst *term) {
  return times(g, magnitude(g, problem->d, past(g, i, 1)),
               over(g, term, plus(g, term, magnitude(g, problem->e, i))));
}

// Entries of `e` up to this size change no singular value by more than the tolerance.
static tv_inst *absolute_threshold(const tv_group *g, const tv_iteration *problem) {
  tv_inst *first = magnitude(g, problem->d, at(g, 0)), *term = variable(g, first),
          *least = variable(g, first);
  TV_FOR_RANGE(i, g, at(g, 0), at(g, problem->order - 1)) {
    set(g, term, next_estimate(g, problem, i, get(g, term)));
    set(g, least, lesser(g, get(g, term), get(g, least)));
  }
  return times(g, get(g, least), real(g, tolerance(g) / sqrt((double)problem->order)));
}

// Gives the number of the first row of the unreduced block that ends at `last`.
static tv_inst *deflate(const tv_group *g, const tv_iteration *problem, const tv_index *last,
                        tv_inst *threshold) {
  const tv_index *above = past(g, last, -1);
  tv_inst *zero = real(g, 0), *top = variable(g, zero);
  TV_FOR_RANGE(i, g, at(g, 0), last) {
    tv_inst *e = item(g, problem->e, i), *matters = is_below(g, threshold, absolute(g, e));
    set_item(g, problem->e, i, choose(g, matters, e, zero));
    set(g, top, choose(g, matters, get(g, top), tv_number_of(g, past(g, i, 1))));
  }
  tv_inst *bound = times(g, magnitude(g, problem->d, last), real(g, tolerance(g)));
  tv_inst *has_converged = both(g, is_below(g, get(g, top), tv_number_of(g, above)),
                                is_at_most(g, magnitude(g, problem->e, above), bound));
  set_item_where(g, has_converged, problem->e, above, zero);
  return choose(g, has_converged, tv_number_of(g, last), get(g, top));
}

// The larger singular value of [[f, e], [0, h]] is the mean of these two, if f and h are not negative.
typedef struct {
  tv_inst *of_sum, *of_difference, *larger;
} pair_norms;

static pair_norms norms_of(const tv_group *g, tv_inst *f, tv_inst *e, tv_inst *h) {
  pair_norms norms = {.of_sum = tv_hypotenuse(g, plus(g, f, h), e),
                      .of_difference = tv_hypotenuse(g, minus(g, f, h), e)};
  norms.larger = times(g, plus(g, norms.of_sum, norms.of_difference), real(g, 0.5));
  return norms;
}

// Diagonalizes the block of rows i and i + 1 as LAPACK's lasv2 does, in the order that it had before any
// reversal. `f` is the larger diagonal entry.
static void solve_pair(const tv_group *g, const tv_iteration *problem, const tv_index *i, tv_inst *is_pair) {
  const tv_index *next = past(g, i, 1);
  tv_inst *zero = real(g, 0), *is_reversed = problem->is_reversed;
  tv_inst *upper = item(g, problem->d, i), *lower = item(g, problem->d, next), *e = item(g, problem->e, i);
  tv_inst *first = choose(g, is_reversed, lower, upper), *second = choose(g, is_reversed, upper, lower);
  tv_inst *swaps = is_below(g, absolute(g, first), absolute(g, second));
  tv_inst *signed_f = choose(g, swaps, second, first), *signed_h = choose(g, swaps, first, second);
  tv_inst *f = absolute(g, signed_f), *h = absolute(g, signed_h), *coupling = tv_times_sign(g, e, signed_f);
  pair_norms norms = norms_of(g, f, e, h);
  tv_inst *large = tv_times_sign(g, norms.larger, signed_f),
          *small = over(g, times(g, signed_h, f), norms.larger);
  set_item_where(g, is_pair, problem->d, i, choose(g, is_reversed, small, large));
  set_item_where(g, is_pair, problem->d, next, choose(g, is_reversed, large, small));
  set_item_where(g, is_pair, problem->e, i, zero);

  tv_inst *slope = plus(g, over(g, coupling, plus(g, norms.of_sum, plus(g, f, h))),
                        over(g, coupling, plus(g, norms.of_difference, minus(g, f, h))));
  tv_inst *x = plus(g, f, f), *y = times(g, slope, plus(g, f, norms.larger)),
          *length = tv_hypotenuse(g, x, y);
  tv_rotation turns[2] = {[RIGHT] = {over(g, x, length), over(g, y, length), length}};
  turns[LEFT].cosine =
      over(g, plus_product(g, times(g, turns[RIGHT].cosine, f), turns[RIGHT].sine, coupling), norms.larger);
  turns[LEFT].sine = over(g, times(g, signed_h, turns[RIGHT].sine), large);
  tv_inst *crosses = tv_k_binary(g->builder, TV_K_XOR, swaps, is_reversed);
  for (int side = RIGHT; side <= LEFT; side++) {
    tv_inst *p = choose(g, crosses, turns[!side].cosine, turns[side].cosine);
    tv_inst *q = choose(g, crosses, turns[!side].sine, turns[side].sine), *sine = choose(g, swaps, p, q);
    tv_rotate_rows(g, problem->rotations[side], i, choose(g, is_pair, choose(g, swaps, q, p), real(g, 1)),
                   choose(g, is_pair, choose(g, is_reversed, negated(g, sine), sine), zero));
  }
}

// How each lane's sweep starts. Lanes whose `top` is the last row take no part.
typedef struct {
  tv_inst *top, *has_no_shift;
  tv_inst *shifted; // the first entry of the shifted matrix, over the first of the diagonal
} sweep_start;

// A lane that finds an entry of `e` negligible beside its neighbours deflates there, and skips this sweep.
static sweep_start choose_shift(const tv_group *g, const tv_iteration *problem, const tv_index *begin,
                                const tv_index *last, tv_inst *top) {
  tv_inst *zero = real(g, 0), *start = variable(g, top), *leading = variable(g, zero);
  tv_inst *term = variable(g, zero), *least = variable(g, zero), *largest = variable(g, zero);
  TV_FOR_RANGE(i, g, begin, last) {
    tv_inst *row = tv_number_of(g, i), *restarts = is_at_most(g, row, top), *e = magnitude(g, problem->e, i);
    set_where(g, restarts, leading, item(g, problem->d, i));
    tv_inst *first = absolute(g, get(g, leading)), *own = choose(g, restarts, first, get(g, term));
    set(g, term, next_estimate(g, problem, i, own));
    set(g, least, lesser(g, get(g, term), choose(g, restarts, first, get(g, least))));
    set(g, largest,
        greater(g, greater(g, e, magnitude(g, problem->d, past(g, i, 1))),
                choose(g, restarts, first, get(g, largest))));
    tv_inst *splits =
        both(g, is_at_most(g, top, row), is_at_most(g, e, times(g, own, real(g, tolerance(g)))));
    set_item_where(g, splits, problem->e, i, zero);
    set_where(g, splits, start, tv_number_of(g, last));
  }
  const tv_index *above = past(g, last, -1);
  tv_inst *f = magnitude(g, problem->d, above), *h = magnitude(g, problem->d, last), *d = get(g, leading);
  tv_inst *shift = over(g, times(g, f, h), norms_of(g, f, item(g, problem->e, above), h).larger);
  double least_ratio = fmax(unit_roundoff(g) / tolerance(g), 0.01) / (double)problem->order;
  tv_inst *is_graded = is_at_most(g, get(g, least), times(g, get(g, largest), real(g, least_ratio)));
  tv_inst *is_slight = is_below(g, shift, times(g, absolute(g, d), real(g, sqrt(unit_roundoff(g)))));
  return (sweep_start){get(g, start), either(g, is_graded, is_slight),
                       times(g, minus(g, absolute(g, d), shift), over(g, plus(g, absolute(g, d), shift), d))};
}

// Chases a bulge down to the last row. `diagonal` and `beside` are entries (i, i) and (i - 1, i) before the
// previous step's rotation from the left. Without a shift `beside` is exactly zero, and nothing is
// subtracted.
static void sweep(const tv_group *g, const tv_iteration *problem, const tv_index *begin, const tv_index *last,
                  sweep_start start) {
  tv_view d = problem->d, e = problem->e;
  tv_inst *zero = real(g, 0), *cosine = variable(g, real(g, 1)), *sine = variable(g, zero);
  tv_inst *diagonal = variable(g, item(g, d, begin)), *beside = variable(g, zero);
  TV_FOR_RANGE(i, g, begin, last) {
    tv_inst *row = tv_number_of(g, i), *is_first = is_equal(g, row, start.top);
    tv_inst *is_inside = is_at_most(g, start.top, row),
            *is_unshifted = both(g, is_inside, start.has_no_shift);
    tv_inst *c = get(g, cosine), *s = get(g, sine), *old_d = get(g, diagonal), *old_e = get(g, beside);
    tv_inst *coupling = item(g, e, i), *below = item(g, d, past(g, i, 1));
    tv_inst *x = choose(g, is_first, start.shifted, plus_product(g, times(g, c, old_e), s, old_d));
    tv_rotation right =
        tv_givens(g, choose(g, is_unshifted, old_d, x),
                  choose(g, either(g, is_first, is_unshifted), coupling, times(g, s, coupling)));
    set_item_where(g, is_below(g, start.top, row), e,
                   tv_index_clamp(g->indexer, past(g, i, -1), problem->order),
                   choose(g, is_unshifted, times(g, s, right.length), right.length));
    tv_inst *own_d = minus_product(g, times(g, c, old_d), s, old_e), *own_e = times(g, c, coupling);
    tv_rotation left = tv_givens(g, plus_product(g, times(g, right.cosine, own_d), right.sine, own_e),
                                 times(g, right.sine, below));
    set_item(g, d, i, left.length);
    set(g, beside,
        choose(g, is_unshifted, zero, minus_product(g, times(g, right.cosine, own_e), right.sine, own_d)));
    set(g, diagonal, times(g, right.cosine, below));
    set(g, cosine, left.cosine);
    set(g, sine, left.sine);
    tv_rotate_rows(g, problem->rotations[RIGHT], i, right.cosine, right.sine);
    tv_rotate_rows(g, problem->rotations[LEFT], i, left.cosine, left.sine);
  }
  tv_inst *c = get(g, cosine), *s = get(g, sine), *old_d = get(g, diagonal), *old_e = get(g, beside);
  set_item(g, e, past(g, last, -1), plus_product(g, times(g, c, old_e), s, old_d));
  set_item(g, d, last, minus_product(g, times(g, c, old_d), s, old_e));
}

static void iterate(const tv_group *g, const tv_iteration *problem, const tv_index *last,
                    tv_inst *threshold) {
  const tv_index *above = past(g, last, -1);
  tv_inst *sweeps = variable(g, real(g, 0));
  tv_k_loop(g->builder);
  tv_inst *top = deflate(g, problem, last, greater(g, threshold, tv_negligible_size(g, problem, sweeps)));
  tv_inst *is_pair = is_equal(g, top, tv_number_of(g, above));
  tv_inst *is_longer = is_below(g, top, tv_number_of(g, above));
  tv_emit_if(g->emitter, tv_any(g, is_pair));
  solve_pair(g, problem, above, is_pair);
  tv_emit_end(g->emitter);
  tv_k_break_unless(g->builder,
                    problem->order > 2 ? tv_any(g, is_longer) : tv_k_bits(g->builder, TV_BOOL, 0));
  set_where(g, is_longer, sweeps, plus(g, get(g, sweeps), real(g, 1)));
  if (problem->order > 2) {
    top = choose(g, is_longer, top, tv_number_of(g, last));
    const tv_index *begin = tv_extreme_index(g, TV_K_MIN, top, problem->order - 1);
    sweep(g, problem, begin, last, choose_shift(g, problem, begin, last, top));
  }
  tv_k_end(g->builder);
}

// Gives the triangular factor of the reflectors' matrix, or its transpose.
static tv_view reduce_to_square(const tv_group *g, tv_reflectors all, bool transposes) {
  const tv_index *end = at(g, all.taus.rows);
  TV_FOR_RANGE(k, g, at(g, 0), end)
    tv_clear_column(g, all, k);
  tv_view square = tv_new_identity(g, all.taus.rows, all.taus.rows);
  TV_FOR_RANGE(i, g, at(g, 0), end)
    TV_FOR_RANGE(j, g, i, end)
      set_entry(g, transposes ? transposed(square) : square, i, j, entry(g, all.vectors, i, j));
  return square;
}

// A wide matrix becomes lower bidiagonal, as its transpose is what the reflectors clear.
static void bidiagonalize(const tv_group *g, tv_view a, bool is_transposed, tv_reflectors *sides) {
  tv_reflectors first = tv_new_reflectors(g, a, 0), second = tv_new_reflectors(g, transposed(a), 1);
  first.taus.rows -= a.rows == a.columns; // reflectors of one entry are the identity
  second.taus.rows--;
  TV_FOR_RANGE(k, g, at(g, 0), at(g, first.taus.rows)) {
    tv_clear_column(g, first, k);
    if (second.taus.rows > 0) {
      tv_clear_column(g, second, tv_emit_if_below(g->emitter, k, second.taus.rows));
      tv_emit_end(g->emitter);
    }
  }
  sides[LEFT] = is_transposed ? second : first;
  sides[RIGHT] = is_transposed ? first : second;
}

static void rotate_to_upper(const tv_group *g, const tv_iteration *problem) {
  TV_FOR_RANGE(i, g, at(g, 0), at(g, problem->order - 1)) {
    tv_rotation turn = tv_givens(g, item(g, problem->d, i), item(g, problem->e, i));
    tv_inst *below = item(g, problem->d, past(g, i, 1));
    set_item(g, problem->d, i, turn.length);
    set_item(g, problem->e, i, times(g, turn.sine, below));
    set_item(g, problem->d, past(g, i, 1), times(g, turn.cosine, below));
    tv_rotate_rows(g, problem->rotations[LEFT], i, turn.cosine, turn.sine);
  }
}

static void exchange_reversed_sides(const tv_group *g, const tv_iteration *problem) {
  const tv_view *sides = problem->rotations;
  TV_FOR_RANGE(i, g, at(g, 0), at(g, problem->order > 2 ? sides->rows : 0)) {
    TV_FOR_STRIPS(strip, g, at(g, 0), sides->columns, sides->width, 1) {
      tv_inst *old[2] = {piece(g, sides[RIGHT], i, strip, 0), piece(g, sides[LEFT], i, strip, 0)};
      for (int side = RIGHT; side <= LEFT; side++)
        set_piece(g, sides[side], i, strip, 0, choose(g, problem->is_reversed, old[!side], old[side]));
    }
  }
}

void tv_group_svd(tv_group *g) {
  bool is_wide = g->rows < g->columns, has_vectors = tv_is_wanted(g, 1) || tv_is_wanted(g, 2);
  int64_t order = tv_min(g->rows, g->columns), length = tv_max(g->rows, g->columns);
  tv_begin_tasks(g, 1, (double)(order * (200 * order + length * order * (has_vectors ? 10 : 2))));
  tv_view a = tv_new_matrix(g, length, order);
  tv_load_operand(g, 0, is_wide ? transposed(a) : a, TV_WHOLE_MATRIX);
  tv_iteration problem = tv_prepare_matrix(g, a, false);
  tv_reflectors none = {0}, outer = none, sides[2];
  if (length > order && length >= order * 11 / 6) { // as in gesdd, since this also decides the vectors' signs
    outer = tv_new_reflectors(g, a, 0);
    a = reduce_to_square(g, outer, is_wide);
  }
  bool is_lower = a.rows > a.columns && is_wide;
  bidiagonalize(g, a, is_lower, sides);
  problem.d = diagonal_of(a, 0, 0);
  problem.e = diagonal_of(a, 0, 1);
  problem.original = tv_save_tridiagonal(g, problem.d, problem.e, true);

  for (int side = RIGHT; side <= LEFT && has_vectors; side++)
    problem.rotations[side] = tv_new_identity(g, order, order);
  if (is_lower)
    rotate_to_upper(g, &problem);
  tv_inst *threshold = absolute_threshold(g, &problem);
  if (order > 2)
    problem.is_reversed =
        is_below(g, magnitude(g, problem.d, at(g, 0)), magnitude(g, problem.d, at(g, order - 1)));
  if (is_lower) // otherwise both are the identity
    exchange_reversed_sides(g, &problem);
  tv_reverse_problem(g, &problem);
  TV_FOR_RANGE(done, g, at(g, 0), at(g, order - 1))
    iterate(g, &problem, back_from(g, order - 1, done), threshold);
  exchange_reversed_sides(g, &problem);
  tv_sort_problem(g, &problem, true);
  for (int side = RIGHT; side <= LEFT && has_vectors; side++) {
    bool is_u = side == LEFT;
    tv_store_vectors(g, &problem,
                     (tv_vectors){.result = is_u ? 1 : 2,
                                  .rows = is_u ? g->rows : g->columns,
                                  .rotations = problem.rotations[side],
                                  .inner = sides[side],
                                  .outer = is_u != is_wide ? outer : none,
                                  .takes_signs = side == (order > 1 ? RIGHT : LEFT), // as in LAPACK
                                  .is_transposed = !is_u});
  }
  tv_store_spectrum(g, &problem, 0, true);
}
