// Blocked Householder QR, and forming its Q. A panel is halved recursively (Elmroth and Gustavson), so that
// most of it is gemm. A tall matrix has too few blocks of columns for the pool, so there every step, down to
// one reflector, is split by rows.
#include "base/integers.h"
#include "lapack/blas.h"
#include "lapack/reflectors.h"
#include "lapack/routines.h"

#include <complex.h>
#include <math.h>

enum { LEAF_COLUMNS = 8, HALF_UNIT = 6, MIN_BLOCKED_FLOPS = 1 << 17 };

// A few columns, factored one at a time. Each takes two passes over the chunks.
typedef struct {
  tv_lapack_job *job;
  tv_matrix a;
  tv_parts chunks;
  int column;
  double complex scale, factors[LEAF_COLUMNS];
  struct {
    _Alignas(64) double complex products[LEAF_COLUMNS]; // in the matrix's type
    double squares;
  } sums[TV_MAX_CHUNKS];
} leaf;

static tv_matrix chunk_from(const leaf *work, int chunk, int row) {
  int first = (int)tv_max(tv_part_start(work->chunks, chunk), row);
  return tv_rows(work->a, first, tv_part_start(work->chunks, chunk + 1) - first);
}

static tv_matrix products_of(leaf *work, int chunk) {
  return (tv_matrix){work->sums[chunk].products, work->a.element, work->a.columns, 1, LEAF_COLUMNS};
}

// Applies the previous column's reflector, and sums this column's squares.
static void update_chunk(void *context, int chunk, int slot) {
  (void)slot;
  leaf *work = context;
  tv_matrix a = chunk_from(work, chunk, work->column - 1);
  for (int later = work->column; work->column > 0 && later < a.columns; later++)
    tv_axpy(work->job, tv_matrix_at(&a, 0, later), work->factors[later], tv_columns(a, work->column - 1, 1));
  tv_matrix below = tv_columns(chunk_from(work, chunk, work->column + 1), work->column, 1);
  work->sums[chunk].squares = creal(tv_dot(work->job, below, below.data));
}

// Finishes the column's vector, and multiplies every column with it.
static void multiply_chunk(void *context, int chunk, int slot) {
  (void)slot;
  leaf *work = context;
  tv_scale(work->job, tv_columns(chunk_from(work, chunk, work->column + 1), work->column, 1), work->scale);
  tv_matrix a = chunk_from(work, chunk, work->column), products = products_of(work, chunk);
  tv_matrix_zero(products);
  tv_gemv(work->job, products.data, 1, 'C', a, tv_matrix_at(&a, 0, work->column));
}

static void factor_leaf(const tv_team *team, tv_matrix a, tv_matrix t, tv_matrix r) {
  leaf work = {.job = team->job, .a = a, .chunks = tv_chunks_of(team, a)};
  for (int j = 0; j < a.columns; j++) {
    work.column = j;
    tv_run_recurring_tasks(team->job, work.chunks.count, update_chunk, &work);
    double squares = 0;
    for (int chunk = 0; chunk < work.chunks.count; chunk++)
      squares += work.sums[chunk].squares;
    tv_reflector h = tv_find_reflector(team->job, tv_column_from(a, j, j), squares);
    tv_matrix top = tv_matrix_block(&a, 0, j, j + 1, 1), products = products_of(&work, 0);
    tv_matrix_set(&top, j, 0, h.beta);
    tv_matrix_copy(tv_columns(r, j, 1), top);
    tv_matrix_identity(top, j);
    work.scale = h.scale;
    tv_run_recurring_tasks(team->job, work.chunks.count, multiply_chunk, &work);
    for (int chunk = 1; chunk < work.chunks.count; chunk++)
      tv_axpy(team->job, products.data, 1, products_of(&work, chunk));
    tv_extend_triangle(team->job, t, j, products.data, h.tau);
    for (int later = j + 1; later < a.columns; later++)
      work.factors[later] = h.tau != 0 ? -conj(h.tau * tv_matrix_get(&products, later, 0)) : 0;
  }
}

// Leaves the vectors in `a`, with their ones and zeros.
static void factor_panel(const tv_team *team, tv_matrix a, tv_matrix t, tv_matrix r) {
  if (a.columns <= LEAF_COLUMNS) {
    factor_leaf(team, a, t, r);
    return;
  }
  int half = (int)tv_round_up(a.columns / 2, HALF_UNIT), rest = a.columns - half;
  tv_matrix left = tv_columns(a, 0, half), right = tv_columns(a, half, rest),
            lower = tv_trailing(a, half, half);
  tv_matrix left_t = tv_matrix_block(&t, 0, 0, half, half), lower_t = tv_trailing(t, half, half);
  factor_panel(team, left, left_t, r);
  tv_reflect(team, left, left_t, true, right, a.rows);
  tv_matrix_copy(tv_trailing(r, 0, half), tv_rows(right, 0, half));
  tv_matrix_zero(tv_rows(right, 0, half));
  factor_panel(team, lower, lower_t, tv_trailing(r, half, half));
  tv_matrix products = tv_inner_products(team, tv_trailing(left, half, 0), lower);
  tv_gemm(team->job, tv_slot(products, 1), TV_SET, "NN", left_t, products);
  tv_gemm(team->job, tv_matrix_block(&t, 0, half, half, rest), TV_SET_NEGATED, "NN", tv_slot(products, 1),
          lower_t);
  tv_matrix_zero(tv_matrix_block(&t, half, 0, rest, half));
}

typedef struct {
  tv_qr qr;
  tv_matrix a;
  tv_team team;
} factorisation;

// Factors the panel if `is_new`, and applies it to the columns from `first` to `end - 1`.
static void run_step(const factorisation *work, const tv_team *team, int start, bool is_new, int first,
                     int end) {
  int width = tv_width_of_panel(&work->qr.q, start);
  tv_matrix rows = tv_trailing(work->a, start, 0), v = tv_columns(rows, start, width);
  tv_matrix t = tv_matrix_block(&work->qr.q.triangles, 0, start, width, width);
  if (is_new)
    factor_panel(team, v, t, tv_trailing(work->qr.corners, 0, start));
  first = (int)tv_max(first, start + width);
  tv_reflect(team, v, t, true, tv_columns(rows, first, (int)tv_min(end, rows.columns) - first), rows.rows);
}

static void update_block(void *context, int panel, int block, int slot) {
  const factorisation *work = context;
  tv_team team = tv_team_in_slot(work->team, slot);
  int width = work->qr.corners.rows;
  run_step(work, &team, panel * width, panel == block, block * width, (block + 1) * width);
}

static void factor_block(void *context, int panel, int slot) {
  update_block(context, panel, panel, slot);
}

tv_qr tv_factor_qr(tv_lapack_job *job, tv_matrix a) {
  int count = (int)tv_min(a.rows, a.columns), width = tv_panel_width(count);
  factorisation work = {.a = a,
                        .qr.q = {tv_columns(a, 0, count), tv_job_padded(job, a.element, width, count)}};
  work.qr.corners = tv_job_padded(job, a.element, width, count);
  if (tv_is_tall(a.rows, a.columns)) {
    work.team = tv_team_for_rows(job, width, a.columns);
    for (int start = 0; start < count; start += width)
      run_step(&work, &work.team, start, true, start, a.columns);
  } else {
    int blocks = (int)tv_ceil_divide(a.columns, width);
    work.team = tv_teams_for_tasks(job, blocks, width, width);
    tv_run_factorisation(job, &(tv_blocked_factorisation){(int)tv_ceil_divide(count, width), blocks,
                                                          update_block, factor_block, &work});
  }
  return work.qr;
}

void tv_restore_corners(const tv_qr *qr, tv_matrix r) {
  for (int column = 0; column < qr->corners.columns; column++) {
    int depth = column % qr->corners.rows;
    tv_matrix_copy(tv_trailing(r, column - depth, column),
                   tv_matrix_block(&qr->corners, 0, column, depth + 1, 1));
  }
}

static bool is_worth_blocking(const tv_matrix *stored, int count) {
  return (double)stored->rows * stored->columns * count >= MIN_BLOCKED_FLOPS;
}

void tv_lapack_qr(tv_lapack_job *job) {
  tv_matrix *a = &job->results[0];
  TV_CALL(job, TV_GEQRF, &a->rows, &a->columns, TV_MATRIX(a), job->results[1].data, TV_WORK, &job->info);
}

bool tv_lapack_large_qr(tv_lapack_job *job) {
  tv_matrix *taus = &job->results[1];
  if (!is_worth_blocking(&job->operands[0], taus->columns))
    return false;
  tv_matrix a = tv_job_transposed(job, job->operands[0]);
  tv_qr qr = tv_factor_qr(job, a);
  tv_restore_corners(&qr, a);
  for (int i = 0; i < taus->columns; i++)
    tv_matrix_set(taus, 0, i, tv_matrix_get(&qr.q.triangles, i % qr.q.triangles.rows, i));
  tv_job_copy(job, &job->results[0], &a, true);
  return true;
}

void tv_lapack_form_q(tv_lapack_job *job) {
  tv_matrix *a = &job->operands[0], *taus = &job->operands[1];
  TV_CALL(job, TV_ORGQR, &a->rows, &a->columns, &taus->rows, TV_MATRIX(a), taus->data, TV_WORK, &job->info);
  job->results[0] = *a;
}

// Returns false for small work, and for a reflector that is not finite, which would spoil its whole panel.
static bool load_reflectors(tv_lapack_job *job, tv_reflectors *out_q) {
  tv_matrix taus = tv_as_column(job->operands[1]);
  if (!is_worth_blocking(&job->results[0], taus.rows) || isinf(tv_matrix_largest(taus, TV_WHOLE, 0)))
    return false;
  *out_q = tv_make_reflectors(job, tv_job_transposed(job, tv_rows(job->operands[0], 0, taus.rows)), taus);
  return true;
}

bool tv_lapack_large_form_q(tv_lapack_job *job) {
  tv_reflectors q;
  if (!load_reflectors(job, &q))
    return false;
  tv_matrix target = tv_job_padded(job, job->element, job->results[0].columns, job->results[0].rows);
  tv_form_q(job, &q, target);
  tv_job_copy(job, &job->results[0], &target, true);
  return true;
}

bool tv_lapack_large_apply_q_left(tv_lapack_job *job) {
  tv_reflectors q;
  if (!load_reflectors(job, &q))
    return false;
  tv_matrix target = tv_job_transposed(job, job->operands[2]);
  tv_apply_q(job, &q, job->flags[0], target, target.rows);
  tv_job_copy(job, &job->results[0], &target, true);
  return true;
}

// C Q is the adjoint of Q' C'.
bool tv_lapack_large_apply_q_right(tv_lapack_job *job) {
  tv_reflectors q;
  if (!load_reflectors(job, &q))
    return false;
  tv_matrix target = job->results[0];
  tv_job_copy(job, &target, &job->operands[2], false);
  tv_matrix_conjugate(target);
  tv_apply_q(job, &q, !job->flags[0], target, target.rows);
  tv_matrix_conjugate(target);
  return true;
}
