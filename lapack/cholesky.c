// Blocked right-looking Cholesky. Each block of the factor's columns is copied out with its rows contiguous,
// so BLAS sees a block of rows of the upper factor.
#include "base/integers.h"
#include "lapack/blas.h"
#include "lapack/routines.h"
#include "lapack/tasks.h"

#include <stdatomic.h>

enum { MIN_BLOCKED_ORDER = 64 };

typedef struct {
  tv_lapack_job *job;
  int order, width;
  tv_matrix blocks; // side by side, each from its diagonal on
  atomic_bool has_failed;
} factorisation;

static tv_matrix block_at(const factorisation *work, int block) {
  int64_t first = (int64_t)block * work->order - (int64_t)work->width * block * (block - 1) / 2;
  int length = work->order - block * work->width;
  return tv_matrix_block(&work->blocks, 0, (int)first, (int)tv_min(work->width, length), length);
}

// The block's place in an array, which has it transposed if the upper factor is wanted.
static tv_matrix stored_block(const factorisation *work, tv_matrix array, int block) {
  tv_matrix rest = tv_trailing(array, block * work->width, block * work->width);
  return (work->job->flags[0] ? tv_rows : tv_columns)(rest, 0, block_at(work, block).rows);
}

static void copy_block(const factorisation *work, tv_matrix to, tv_matrix from) {
  if (work->job->flags[0])
    tv_matrix_copy(to, from);
  else
    tv_transpose(&to, &from);
}

static void load_block(void *context, int block, int slot) {
  (void)slot;
  const factorisation *work = context;
  copy_block(work, block_at(work, block), stored_block(work, work->job->operands[0], block));
}

static void clear_other_triangle(tv_matrix square, bool keeps_upper) {
  for (int column = 0; column < square.columns; column++)
    tv_matrix_zero(keeps_upper ? tv_column_from(square, column + 1, column)
                               : tv_matrix_block(&square, 0, column, column, 1));
}

static void store_block(void *context, int block, int slot) {
  (void)slot;
  const factorisation *work = context;
  tv_matrix own = block_at(work, block), *result = &work->job->results[0];
  int first = block * work->width, end = first + own.rows;
  clear_other_triangle(tv_columns(own, 0, own.rows), true);
  copy_block(work, stored_block(work, *result, block), own);
  tv_matrix_zero(work->job->flags[0] ? tv_matrix_block(result, end, first, work->order - end, own.rows)
                                     : tv_matrix_block(result, 0, first, first, own.rows));
}

static void factor_panel(void *context, int panel, int slot) {
  (void)slot;
  factorisation *work = context;
  tv_matrix own = block_at(work, panel);
  int info = 0;
  if (work->has_failed)
    return;
  TV_CALL(work->job, TV_POTRF, "U", &own.rows, TV_MATRIX(&own), &info);
  if (info)
    work->has_failed = true;
  tv_trsm(work->job, (tv_solve){.is_left = true, .letter = 'C'}, tv_columns(own, 0, own.rows),
          tv_trailing(own, 0, own.rows));
}

static void update_block(void *context, int panel, int block, int slot) {
  (void)slot;
  const factorisation *work = context;
  tv_matrix own = block_at(work, block),
            factor = tv_trailing(block_at(work, panel), 0, (block - panel) * work->width);
  if (!work->has_failed)
    tv_gemm(work->job, own, TV_SUBTRACT, "CN", tv_columns(factor, 0, own.rows), factor);
}

bool tv_lapack_large_cholesky(tv_lapack_job *job) {
  int order = job->results[0].rows, width = tv_panel_width(order), count = (int)tv_ceil_divide(order, width);
  if (order < MIN_BLOCKED_ORDER)
    return false;
  int length = tv_job_workspace_size(job, (order + width) * (count + 1) / 2.0);
  factorisation work = {job, order, width, tv_job_matrix(job, job->element, width, length), false};
  tv_run_tasks(job, count, load_block, &work);
  tv_run_factorisation(job, &(tv_blocked_factorisation){count, count, update_block, factor_panel, &work});
  job->info = work.has_failed;
  if (!job->info)
    tv_run_tasks(job, count, store_block, &work);
  return true;
}

void tv_lapack_cholesky(tv_lapack_job *job) {
  tv_matrix *a = &job->results[0];
  TV_CALL(job, TV_POTRF, job->flags[0] ? "U" : "L", &a->rows, TV_MATRIX(a), &job->info);
  clear_other_triangle(*a, job->flags[0]);
}
