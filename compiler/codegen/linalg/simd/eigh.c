// The symmetric eigenproblem for a group of matrices: Householder tridiagonalization, and then the implicit
// QL iteration with Wilkinson's shift, which deflates from the top. Its small end is turned to the top first.
#include "compiler/codegen/linalg/simd/qr_iteration.h"
#include "compiler/codegen/linalg/simd/shorthand.h"

// The unreduced block that starts at a row: the number of its last row, and the diagonal entry there.
typedef struct {
  tv_inst *last, *corner;
} block;

static block deflate(const tv_group *g, const tv_iteration *problem, const tv_index *top,
                     tv_inst *negligible) {
  const tv_index *end = at(g, problem->order - 1);
  tv_inst *last = variable(g, tv_number_of(g, end)), *corner = variable(g, item(g, problem->d, end));
  TV_FOR_RANGE(done, g, at(g, 0), back_from(g, problem->order - 1, top)) {
    const tv_index *i = back_from(g, problem->order - 2, done);
    tv_inst *d = item(g, problem->d, i), *e = item(g, problem->e, i);
    tv_inst *bound = plus_product(g, times(g, negligible, negligible), real(g, pow(unit_roundoff(g), 2)),
                                  absolute(g, times(g, d, item(g, problem->d, past(g, i, 1)))));
    tv_inst *matters = is_below(g, bound, times(g, e, e));
    set_item(g, problem->e, i, choose(g, matters, e, real(g, 0)));
    set(g, last, choose(g, matters, get(g, last), tv_number_of(g, i)));
    set(g, corner, choose(g, matters, get(g, corner), d));
  }
  return (block){get(g, last), get(g, corner)};
}

// Diagonalizes a block [[a, b], [b, c]] as LAPACK's laev2 does, in the order that it had before any reversal.
static void solve_pair(const tv_group *g, const tv_iteration *problem, const tv_index *top,
                       tv_inst *is_pair) {
  const tv_index *next = past(g, top, 1);
  tv_inst *zero = real(g, 0), *is_reversed = problem->is_reversed;
  tv_inst *first = item(g, problem->d, top), *second = item(g, problem->d, next),
          *b = item(g, problem->e, top);
  tv_inst *a = choose(g, is_reversed, second, first), *c = choose(g, is_reversed, first, second);
  tv_inst *sum = plus(g, a, c), *difference = minus(g, a, c), *twice = plus(g, b, b);
  tv_inst *gap = tv_hypotenuse(g, difference, twice);
  tv_inst *large = times(g, plus(g, sum, tv_times_sign(g, gap, sum)), real(g, 0.5));
  tv_inst *small = over(g, minus_product(g, times(g, a, c), b, b), large);
  small = choose(g, is_zero(g, sum), negated(g, large), small);
  set_item_where(g, is_pair, problem->d, top, choose(g, is_reversed, small, large));
  set_item_where(g, is_pair, problem->d, next, choose(g, is_reversed, large, small));
  set_item_where(g, is_pair, problem->e, top, zero);

  tv_inst *x = negated(g, twice), *y = plus(g, difference, tv_times_sign(g, gap, difference));
  tv_inst *positive = choose(g, is_below(g, absolute(g, x), absolute(g, y)), y, x);
  tv_inst *length = tv_times_sign(g, tv_hypotenuse(g, x, y), positive);
  tv_inst *is_own = tv_k_binary(g->builder, TV_K_XOR, is_below(g, sum, zero), is_below(g, difference, zero));
  tv_inst *cosine = over(g, choose(g, is_own, x, negated(g, y)), length);
  tv_inst *sine = over(g, choose(g, is_own, y, x), length);
  tv_rotate_rows(g, problem->rotations[0], top, choose(g, is_pair, cosine, real(g, 1)),
                 choose(g, is_pair, choose(g, is_reversed, negated(g, sine), sine), zero));
}

// Chases a bulge from each lane's last row up to `top`. Lanes whose last row is `top` take no part.
static void sweep(const tv_group *g, const tv_iteration *problem, const tv_index *top, block rows) {
  tv_view d = problem->d, e = problem->e;
  tv_inst *zero = real(g, 0), *one = real(g, 1), *first = item(g, d, top), *beside = item(g, e, top);
  tv_inst *half_gap = times(g, minus(g, item(g, d, past(g, top, 1)), first), real(g, 0.5));
  tv_inst *divisor = plus(g, half_gap, tv_times_sign(g, tv_hypotenuse(g, half_gap, beside), half_gap));
  tv_inst *carried =
      variable(g, plus(g, minus(g, rows.corner, first), over(g, times(g, beside, beside), divisor)));
  tv_inst *cosine = variable(g, one), *sine = variable(g, one), *change = variable(g, zero);
  const tv_index *end = tv_extreme_index(g, TV_K_MAX, rows.last, problem->order - 1);
  TV_FOR_RANGE(done, g, at(g, 0), tv_index_add(g->indexer, end, top, -1)) {
    const tv_index *next = tv_index_add(g->indexer, end, done, -1), *i = past(g, next, -1);
    tv_inst *is_inside = is_below(g, tv_number_of(g, i), rows.last);
    tv_inst *coupling = choose(g, is_inside, item(g, e, i), zero), *kept = times(g, get(g, cosine), coupling);
    tv_rotation turn = tv_givens(g, get(g, carried), times(g, get(g, sine), coupling));
    set_item_where(g, is_below(g, tv_number_of(g, next), rows.last), e,
                   tv_index_clamp(g->indexer, next, problem->order - 2), turn.length);
    tv_inst *lower = minus(g, item(g, d, next), get(g, change));
    tv_inst *mixed = plus_product(g, times(g, minus(g, item(g, d, i), lower), turn.sine), turn.cosine,
                                  plus(g, kept, kept));
    set(g, change, times(g, turn.sine, mixed));
    set_item(g, d, next, plus(g, lower, get(g, change)));
    set_where(g, is_inside, carried, plus_product(g, negated(g, kept), turn.cosine, mixed));
    set(g, cosine, turn.cosine);
    set_where(g, is_inside, sine, turn.sine);
    tv_rotate_rows(g, problem->rotations[0], i, turn.cosine, negated(g, turn.sine));
  }
  set_item(g, d, top, minus(g, first, get(g, change)));
  set_item_where(g, is_below(g, tv_number_of(g, top), rows.last), e, top, get(g, carried));
}

static void iterate(const tv_group *g, const tv_iteration *problem, const tv_index *top) {
  tv_inst *own = tv_number_of(g, top), *next = tv_number_of(g, past(g, top, 1));
  tv_inst *sweeps = variable(g, real(g, 0));
  tv_k_loop(g->builder);
  block rows = deflate(g, problem, top, tv_negligible_size(g, problem, sweeps));
  tv_inst *is_pair = is_equal(g, rows.last, next), *is_longer = is_below(g, next, rows.last);
  tv_emit_if(g->emitter, tv_any(g, is_pair));
  solve_pair(g, problem, top, is_pair);
  tv_emit_end(g->emitter);
  tv_k_break_unless(g->builder,
                    problem->order > 2 ? tv_any(g, is_longer) : tv_k_bits(g->builder, TV_BOOL, 0));
  set_where(g, is_longer, sweeps, plus(g, get(g, sweeps), real(g, 1)));
  if (problem->order > 2)
    sweep(g, problem, top, (block){choose(g, is_longer, rows.last, own), rows.corner});
  tv_k_end(g->builder);
}

void tv_group_eigh(tv_group *g) {
  int64_t order = g->rows;
  bool has_vectors = tv_is_wanted(g, 0);
  tv_begin_tasks(g, 1, (double)(order * order * (100 + order * (has_vectors ? 6 : 2))));
  tv_view a = tv_new_matrix(g, order, order);
  tv_load_operand(g, 0, g->flags[0] ? a : transposed(a), g->flags[0] ? TV_LOWER_TRIANGLE : TV_UPPER_TRIANGLE);
  tv_iteration problem = tv_prepare_matrix(g, a, true);
  tv_reflectors reflectors = tv_new_reflectors(g, a, 1);
  reflectors.taus.rows--; // the last would be the identity
  TV_FOR_RANGE(k, g, at(g, 0), at(g, reflectors.taus.rows)) {
    tv_clear_column(g, reflectors, k);
    tv_reflect_columns(g, reflectors, k, transposed(a), past(g, k, 1));
  }

  problem.d = diagonal_of(a, 0, 0);
  problem.e = diagonal_of(a, 1, 0);
  problem.original = tv_save_tridiagonal(g, problem.d, problem.e, false);
  if (has_vectors)
    problem.rotations[0] = tv_new_identity(g, order, order);
  if (order > 2)
    problem.is_reversed = is_below(g, absolute(g, item(g, problem.d, at(g, order - 1))),
                                   absolute(g, item(g, problem.d, at(g, 0))));
  tv_reverse_problem(g, &problem);
  TV_FOR_RANGE(top, g, at(g, 0), at(g, order - 1))
    iterate(g, &problem, top);
  tv_sort_problem(g, &problem, false);
  tv_store_vectors(g, &problem,
                   (tv_vectors){.rotations = problem.rotations[0], .inner = reflectors, .rows = order});
  tv_store_spectrum(g, &problem, 1, false);
}
