// LU, Cholesky, and triangular and tridiagonal solves for a group of matrices. The first three go by blocks
// of 4 rows, and solve for a block in registers, one strip of columns at a time. LU is right-looking: it then
// subtracts the block from the rows below. The others are left-looking: they first sum what the rows above
// contribute, so that an entry is rounded once at its own magnitude.
//
// Pivots divide, since a reciprocal would round twice and equal rows would no longer cancel.
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/linalg/simd/shorthand.h"
#include "compiler/cost/numerics.h"

#include <stdlib.h>

enum { BLOCK = TV_MOST_STRIP_STEPS, STRIP = 2 };

// A block's entries in a strip.
typedef struct {
  tv_inst *at[BLOCK][STRIP];
} tile;

static tile load_tile(const tv_group *g, tv_view x, tv_strip block, tv_strip strip) {
  tile rows = {0};
  for (int p = 0; p < block.count; p++)
    for (int step = 0; step < strip.count; step++)
      rows.at[p][step] = piece(g, x, past(g, block.start, p), strip, step);
  return rows;
}

static void store_tile(const tv_group *g, tv_view x, tv_strip block, tv_strip strip, tile rows) {
  for (int p = 0; p < block.count; p++)
    for (int step = 0; step < strip.count; step++)
      set_piece(g, x, past(g, block.start, p), strip, step, rows.at[p][step]);
}

// By the block's triangle on the diagonal.
static tile solve_tile(const tv_group *g, tv_view lower, tv_strip block, tv_strip strip, tile rows,
                       bool has_unit_diagonal) {
  for (int p = 0; p < block.count; p++) {
    const tv_index *row = past(g, block.start, p);
    for (int step = 0; step < strip.count; step++) {
      tv_inst *rest = rows.at[p][step];
      for (int q = 0; q < p; q++)
        rest = minus_product(g, rest, entry(g, lower, row, past(g, block.start, q)), rows.at[q][step]);
      rows.at[p][step] = has_unit_diagonal ? rest : over(g, rest, entry(g, lower, row, row));
    }
  }
  return rows;
}

// The entries of `x`, less what the rows above the block contribute.
static tile updated_tile(const tv_group *g, tv_view lower, tv_view x, tv_strip block, tv_strip strip) {
  if (block.start->max == 0)
    return load_tile(g, x, block, strip);
  tile sums = {0};
  for (int p = 0; p < block.count; p++)
    for (int step = 0; step < strip.count; step++)
      sums.at[p][step] = variable(g, tv_k_splat(g->builder, real(g, 0), x.width));
  TV_FOR_RANGE(k, g, at(g, 0), block.start) {
    tile known = load_tile(g, x, (tv_strip){.start = k, .count = 1}, strip);
    for (int p = 0; p < block.count; p++) {
      tv_inst *multiplier = entry(g, lower, past(g, block.start, p), k);
      for (int step = 0; step < strip.count; step++)
        set(g, sums.at[p][step], plus_product(g, get(g, sums.at[p][step]), multiplier, known.at[0][step]));
    }
  }
  tile rows = load_tile(g, x, block, strip);
  for (int p = 0; p < block.count; p++)
    for (int step = 0; step < strip.count; step++)
      rows.at[p][step] = minus(g, rows.at[p][step], get(g, sums.at[p][step]));
  return rows;
}

static tv_strip whole_block(const tv_group *g, const tv_index *number) {
  return (tv_strip){.start = tv_index_scale(g->indexer, number, BLOCK), .count = BLOCK};
}

// The rows that whole blocks leave form one shorter block.
static tv_strip last_block(const tv_group *g, int64_t order) {
  return (tv_strip){.start = at(g, order / BLOCK * BLOCK), .count = (int)(order % BLOCK)};
}

// The cycles of so many multiply-adds on the first operand, of copying it, and of a division for each row.
static double factor_cycles(const tv_group *g, double terms) {
  int width = g->lanes > 1 ? 1 : tv_lanes_in_register(g->emitter->target, g->element);
  return terms / width + (double)g->rows * (8.0 * (double)g->columns / width + 40);
}

// `swapped` has the matrix and the permutation. The pass that scales a column also searches the next one. As
// in LAPACK, a column of zeros is left as it is.
static void factor_columns(const tv_group *g, const tv_view *swapped, tv_view swaps, tv_strip block) {
  tv_view a = swapped[0];
  tv_search search = tv_begin_search(g, block.start);
  TV_FOR_RANGE(i, g, block.start, at(g, a.rows))
    tv_consider(g, search, i, absolute(g, entry(g, a, i, block.start)));
  for (int p = 0; p < block.count; p++) {
    const tv_index *k = past(g, block.start, p);
    tv_inst *partners = get(g, search.row), *top[BLOCK] = {0};
    set_item(g, swaps, k, partners);
    tv_swap_rows(g, swapped, 2, k, partners);
    for (int q = 0; p + q < block.count; q++)
      top[q] = entry(g, a, k, past(g, k, q));
    tv_inst *divisor = choose(g, is_zero(g, top[0]), real(g, 1), top[0]);
    if (p + 1 < block.count)
      search = tv_begin_search(g, past(g, k, 1));
    TV_FOR_RANGE(i, g, past(g, k, 1), at(g, a.rows)) {
      tv_inst *multiplier = over(g, entry(g, a, i, k), divisor);
      set_entry(g, a, i, k, multiplier);
      for (int q = 1; p + q < block.count; q++) {
        tv_inst *rest = minus_product(g, entry(g, a, i, past(g, k, q)), multiplier, top[q]);
        set_entry(g, a, i, past(g, k, q), rest);
        if (q == 1)
          tv_consider(g, search, i, absolute(g, rest));
      }
    }
  }
}

// Solves for the block's rows after its columns, and subtracts them from the rows below.
static void eliminate(const tv_group *g, tv_view a, tv_strip block) {
  const tv_index *next = past(g, block.start, block.count);
  bool sums_first = a.rows > TV_MAX_PLAIN_SUM_ROWS && block.count > 1;
  TV_FOR_STRIPS(strip, g, next, a.columns, a.width, STRIP) {
    tile solved = solve_tile(g, a, block, strip, load_tile(g, a, block, strip), true);
    store_tile(g, a, block, strip, solved);
    TV_FOR_RANGE(i, g, next, at(g, a.rows)) {
      tv_strip row = {.start = i, .count = 1};
      tile old = load_tile(g, a, row, strip), sums = old;
      for (int p = 0; p < block.count; p++) {
        tv_inst *multiplier = entry(g, a, i, past(g, block.start, p));
        for (int step = 0; step < strip.count; step++)
          sums.at[0][step] = sums_first && p == 0
                                 ? times(g, multiplier, negated(g, solved.at[p][step]))
                                 : minus_product(g, sums.at[0][step], multiplier, solved.at[p][step]);
      }
      for (int step = 0; sums_first && step < strip.count; step++)
        sums.at[0][step] = plus(g, old.at[0][step], sums.at[0][step]);
      store_tile(g, a, row, strip, sums);
    }
  }
}

void tv_group_lu(tv_group *g) {
  int64_t order = tv_min(g->rows, g->columns);
  tv_begin_tasks(g, 1, factor_cycles(g, (double)(g->rows * g->columns * order) / 2));
  tv_view a = tv_new_matrix(g, g->rows, g->columns), swaps = tv_new_matrix(g, order, 1);
  tv_view permutation = tv_new_matrix(g, g->rows, 1);
  tv_load_operand(g, 0, a, TV_WHOLE_MATRIX);
  TV_FOR_RANGE(i, g, at(g, 0), at(g, g->rows))
    set_item(g, permutation, i, tv_number_of(g, i));
  TV_FOR_STRIPS(block, g, at(g, 0), order, 1, BLOCK) {
    factor_columns(g, (tv_view[]){a, permutation}, swaps, block);
    eliminate(g, a, block);
  }
  tv_store_result(g, 0, a, TV_WHOLE_MATRIX, NULL);
  tv_store_result(g, 1, swaps, TV_WHOLE_MATRIX, NULL);
  tv_store_result(g, 2, permutation, TV_WHOLE_MATRIX, NULL);
}

static void factor_square(const tv_group *g, tv_view upper, tv_strip block, tv_inst *least_pivot) {
  tv_inst *factor[BLOCK][BLOCK];
  for (int p = 0; p < block.count; p++) {
    for (int q = p; q < block.count; q++) {
      const tv_index *i = past(g, block.start, p), *j = past(g, block.start, q);
      tv_inst *rest = entry(g, upper, i, j);
      for (int earlier = 0; earlier < p; earlier++)
        rest = minus_product(g, rest, factor[earlier][q], factor[earlier][p]);
      if (q == p)
        set(g, least_pivot, lesser(g, rest, get(g, least_pivot)));
      factor[p][q] = q == p ? root(g, rest) : over(g, rest, factor[p][p]);
      set_entry(g, upper, i, j, factor[p][q]);
    }
  }
}

static void factor_rows(const tv_group *g, tv_view upper, tv_strip block, tv_inst *least_pivot) {
  tv_view lower = transposed(upper);
  tv_emit_if(g->emitter,
             is_below(g, tv_index_emit(g->indexer, at(g, 0)), tv_index_emit(g->indexer, block.start)));
  TV_FOR_STRIPS(strip, g, block.start, upper.columns, upper.width, STRIP)
    store_tile(g, upper, block, strip, updated_tile(g, lower, upper, block, strip));
  tv_emit_end(g->emitter);
  factor_square(g, upper, block, least_pivot);
  TV_FOR_STRIPS(strip, g, past(g, block.start, block.count), upper.columns, upper.width, STRIP)
    store_tile(g, upper, block, strip,
               solve_tile(g, lower, block, strip, load_tile(g, upper, block, strip), false));
}

void tv_group_cholesky(tv_group *g) {
  int64_t order = g->rows;
  tv_begin_tasks(g, 1, factor_cycles(g, (double)(order * order * order) / 6));
  tv_view upper = tv_new_matrix(g, order, order), given = g->flags[0] ? transposed(upper) : upper;
  tv_matrix_part part = g->flags[0] ? TV_LOWER_TRIANGLE : TV_UPPER_TRIANGLE;
  tv_load_operand(g, 0, given, part);
  tv_inst *least_pivot = variable(g, real(g, 1));
  TV_FOR_RANGE(number, g, at(g, 0), at(g, order / BLOCK))
    factor_rows(g, upper, whole_block(g, number), least_pivot);
  if (order % BLOCK)
    factor_rows(g, upper, last_block(g, order), least_pivot);
  tv_store_result(g, 0, given, part, is_at_most(g, get(g, least_pivot), real(g, 0)));
}

static tv_view with_rows_reversed(tv_view a) {
  a.origin += (a.rows - 1) * a.row_step;
  a.row_step = -a.row_step;
  return a;
}

// BLOCK entries of a row from column j on, in the order that they have in memory.
static tv_inst *block_of_row(const tv_group *g, tv_view a, const tv_index *i, const tv_index *j) {
  if (a.column_step > 0)
    return tv_get_entries(g, a, i, j, BLOCK);
  a.column_step = 1;
  return tv_get_entries(g, a, i, back_from(g, 1 - BLOCK, j), BLOCK);
}

// For one right-hand side of one matrix, with vectors along the triangle's rows or columns, whichever are
// contiguous.
static void substitute_by_dots(const tv_group *g, tv_view a, tv_view x, tv_strip block) {
  const tv_index *k = block.start;
  int count = block.count;
  bool has_contiguous_rows = llabs(a.column_step) == 1;
  const tv_index *first = past(g, k, count - BLOCK);
  tv_inst *sums[BLOCK], *solved[BLOCK], *parts[BLOCK];
  for (int p = 0; p < BLOCK; p++)
    sums[p] = variable(g, tv_k_splat(g->builder, real(g, 0), BLOCK));
  TV_FOR_RANGE(number, g, at(g, 0), tv_index_quotient(g->indexer, k, BLOCK)) {
    const tv_index *j = tv_index_scale(g->indexer, number, BLOCK);
    tv_inst *known = has_contiguous_rows ? block_of_row(g, transposed(x), at(g, 0), j) : NULL;
    for (int p = 0; p < BLOCK; p++) {
      tv_inst *factors = known ? block_of_row(g, a, past(g, first, p), j)
                               : block_of_row(g, transposed(a), past(g, j, p), first);
      set(g, sums[p], plus_product(g, get(g, sums[p]), factors, known ? known : item(g, x, past(g, j, p))));
    }
  }
  for (int p = 0; p < BLOCK; p++)
    parts[p] = sums[p] = get(g, sums[p]);
  if (has_contiguous_rows)
    tv_k_transpose(g->builder, sums, BLOCK, parts);
  tv_inst *total = plus(g, plus(g, parts[0], parts[1]), plus(g, parts[2], parts[3]));
  for (int p = BLOCK - count; p < BLOCK; p++) {
    const tv_index *row = past(g, first, p);
    int lane = has_contiguous_rows || a.row_step > 0 ? p : BLOCK - 1 - p;
    tv_inst *rest = minus(g, item(g, x, row), tv_k_lanes(g->builder, total, lane, 1));
    for (int q = BLOCK - count; q < p; q++)
      rest = minus_product(g, rest, solved[q], entry(g, a, row, past(g, first, q)));
    solved[p] = g->flags[4] ? rest : over(g, rest, entry(g, a, row, row));
    set_item(g, x, row, solved[p]);
  }
}

static void substitute(const tv_group *g, tv_view a, tv_view x, tv_strip block) {
  if (g->lanes == 1 && x.columns == 1 && x.rows >= TV_MIN_DOT_SUBSTITUTION_ORDER) {
    substitute_by_dots(g, a, x, block);
    return;
  }
  TV_FOR_STRIPS(strip, g, at(g, 0), x.columns, x.width, STRIP)
    store_tile(g, x, block, strip,
               solve_tile(g, a, block, strip, updated_tile(g, a, x, block, strip), g->flags[4]));
}

// Transposing the whole system changes its side, and reversing it changes its triangle. A triangle that only
// one strip reads is not copied.
void tv_group_triangular_solve(tv_group *g) {
  bool is_left = g->flags[0], is_lower = g->flags[1], is_flipped = g->flags[2] == is_left;
  int64_t order = g->rows;
  tv_begin_tasks(g, tv_operand(g->node, 1)->type->dims[is_left ? 2 : 1],
                 (double)order * ((double)order * (g->lanes > 1 ? 1 : 0.4) + 16));
  tv_view x = tv_new_matrix(g, order, g->side_count), given = is_left ? x : transposed(x);
  tv_view a = {.rows = order, .columns = order, .row_step = order, .column_step = 1};
  if (g->lanes > 1 || x.columns > x.width) {
    a = tv_new_matrix(g, order, order);
    tv_load_operand(g, 0, a, is_lower ? TV_LOWER_TRIANGLE : TV_UPPER_TRIANGLE);
  }
  tv_load_operand(g, 1, given, TV_WHOLE_MATRIX);
  a = is_flipped ? transposed(a) : a;
  if (is_lower == is_flipped) {
    a = with_rows_reversed(transposed(with_rows_reversed(transposed(a))));
    x = with_rows_reversed(x);
  }
  TV_FOR_RANGE(number, g, at(g, 0), at(g, order / BLOCK))
    substitute(g, a, x, whole_block(g, number));
  if (order % BLOCK)
    substitute(g, a, x, last_block(g, order));
  tv_store_result(g, 0, given, TV_WHOLE_MATRIX, NULL);
}

// With a unit diagonal, and two diagonals above it.
static void substitute_backwards(const tv_group *g, tv_view near, tv_view far, tv_view x,
                                 tv_inst *last_pivot) {
  const tv_index *last = at(g, x.rows - 1);
  TV_FOR_STRIPS(strip, g, at(g, 0), x.columns, x.width, TV_MOST_STRIP_STEPS) {
    tv_inst *known[TV_MOST_STRIP_STEPS][2];
    for (int step = 0; step < strip.count; step++) {
      tv_inst *solved = over(g, piece(g, x, last, strip, step), last_pivot);
      set_piece(g, x, last, strip, step, solved);
      known[step][0] = variable(g, solved);
      known[step][1] = variable(g, tv_k_splat(g->builder, real(g, 0), x.width));
    }
    TV_FOR_RANGE(done, g, at(g, 0), last) {
      const tv_index *i = back_from(g, x.rows - 2, done);
      tv_inst *near_factor = item(g, near, i), *far_factor = item(g, far, i);
      for (int step = 0; step < strip.count; step++) {
        tv_inst *next = get(g, known[step][0]);
        tv_inst *solved = minus_product(g, piece(g, x, i, strip, step), get(g, known[step][1]), far_factor);
        solved = minus_product(g, solved, next, near_factor);
        set_piece(g, x, i, strip, step, solved);
        set(g, known[step][0], solved);
        set(g, known[step][1], next);
      }
    }
  }
}

// Partial pivoting, as in LAPACK's gtsv. Each finished row is divided by its pivot at once, which takes the
// divisions off the critical path of the back substitution.
void tv_group_tridiagonal_solve(tv_group *g) {
  int64_t order = g->rows;
  tv_begin_tasks(g, tv_operand(g->node, 3)->type->dims[2], (double)order * (g->lanes > 1 ? 50 : 20));
  tv_view bands[3], x = tv_new_matrix(g, order, g->side_count);
  for (int band = 0; band < 3; band++) {
    bands[band] = tv_new_matrix(g, order, 1);
    tv_load_operand(g, band, bands[band], TV_WHOLE_MATRIX);
  }
  tv_load_operand(g, 3, x, TV_WHOLE_MATRIX);
  tv_inst *zero = real(g, 0), *least_pivot = variable(g, real(g, 1));
  set_item(g, bands[2], at(g, order - 1), zero);
  tv_inst *diagonal = variable(g, item(g, bands[1], at(g, 0)));
  tv_inst *upper = variable(g, item(g, bands[2], at(g, 0)));
  TV_FOR_RANGE(i, g, at(g, 0), at(g, order - 1)) {
    const tv_index *next = past(g, i, 1);
    tv_inst *own[3] = {get(g, diagonal), get(g, upper), zero}, *top[3], *bottom[3];
    tv_inst *swaps = is_below(g, absolute(g, own[0]), absolute(g, item(g, bands[0], next)));
    for (int band = 0; band < 3; band++) {
      tv_inst *below = item(g, bands[band], next);
      top[band] = choose(g, swaps, below, own[band]);
      bottom[band] = choose(g, swaps, own[band], below);
    }
    tv_inst *multiplier = over(g, bottom[0], top[0]);
    set(g, diagonal, minus_product(g, bottom[1], multiplier, top[1]));
    set(g, upper, minus_product(g, bottom[2], multiplier, top[2]));
    set(g, least_pivot, lesser(g, absolute(g, top[0]), get(g, least_pivot)));
    for (int band = 1; band < 3; band++)
      set_item(g, bands[band], i, over(g, top[band], top[0]));
    TV_FOR_STRIPS(strip, g, at(g, 0), x.columns, x.width, 1) {
      tv_inst *first = piece(g, x, i, strip, 0), *second = piece(g, x, next, strip, 0);
      tv_inst *kept = choose(g, swaps, second, first);
      set_piece(g, x, next, strip, 0, minus_product(g, choose(g, swaps, first, second), kept, multiplier));
      set_piece(g, x, i, strip, 0, over(g, kept, top[0]));
    }
  }
  tv_inst *last_pivot = get(g, diagonal);
  substitute_backwards(g, bands[1], bands[2], x, last_pivot);
  tv_store_result(g, 0, x, TV_WHOLE_MATRIX,
                  is_zero(g, lesser(g, absolute(g, last_pivot), get(g, least_pivot))));
}
