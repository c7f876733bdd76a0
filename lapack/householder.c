// The other factorisations and reductions by Householder reflections, and the use of their reflectors.
#include "lapack/reductions.h"
#include "lapack/routines.h"
#include "lapack/spectral.h"
#include "lapack/tasks.h"

#include <math.h>
#include <string.h>

enum { MIN_LARGE_ORDER = 64 };

void tv_lapack_pivoted_qr(tv_lapack_job *job) {
  tv_matrix *a = &job->results[0];
  int *pivots = memcpy(job->results[1].data, job->operands[1].data, (size_t)a->columns * sizeof(int));
  // LAPACK leaves the pivots of an empty matrix as they came.
  for (int column = 0; column < a->columns && a->rows == 0; column++)
    pivots[column] = column + 1;
  if (a->rows > 0)
    TV_CALL(job, TV_GEQP3, &a->rows, &a->columns, TV_MATRIX(a), pivots, job->results[2].data, TV_WORK,
            tv_job_complex_only(job, 2.0 * a->columns), &job->info);
}

static void apply_q(tv_lapack_job *job, const char *side) {
  tv_matrix *c = &job->results[0], *scales = &job->operands[1];
  const char *adjoint = tv_is_complex(job->element) ? "C" : "T";
  TV_CALL(job, TV_ORMQR, side, job->flags[0] ? adjoint : "N", &c->rows, &c->columns, &scales->rows,
          TV_MATRIX(&job->operands[0]), scales->data, TV_MATRIX(c), TV_WORK, &job->info);
}

void tv_lapack_apply_q_left(tv_lapack_job *job) {
  apply_q(job, "L");
}

void tv_lapack_apply_q_right(tv_lapack_job *job) {
  apply_q(job, "R");
}

void tv_lapack_hessenberg(tv_lapack_job *job) {
  tv_matrix *a = &job->results[0];
  TV_CALL(job, TV_GEHRD, &a->rows, TV_INT(1), &a->rows, TV_MATRIX(a), job->results[1].data, TV_WORK,
          &job->info);
}

void tv_lapack_tridiagonal(tv_lapack_job *job) {
  tv_matrix *a = &job->results[0];
  TV_CALL(job, TV_SYTRD, job->flags[0] ? "L" : "U", &a->rows, TV_MATRIX(a), job->results[1].data,
          job->results[2].data, job->results[3].data, TV_WORK, &job->info);
}

// NaN would spread further than in LAPACK, so only finite matrices are taken.
static bool is_large_and_finite(const tv_lapack_job *job, tv_matrix_part part) {
  return job->operands[0].rows >= MIN_LARGE_ORDER && !isinf(tv_job_largest(job, job->operands[0], part));
}

bool tv_lapack_large_hessenberg(tv_lapack_job *job) {
  if (!is_large_and_finite(job, TV_WHOLE))
    return false;
  tv_matrix a = tv_job_transposed(job, job->operands[0]);
  tv_reduce_to_hessenberg(job, a, tv_as_column(job->results[1]));
  tv_job_copy(job, &job->results[0], &a, true);
  return true;
}

// The updates spill over the diagonal, so the upper triangle is copied from the operand again.
bool tv_lapack_large_tridiagonal(tv_lapack_job *job) {
  tv_matrix stored = job->operands[0];
  int n = stored.rows;
  if (!job->flags[0] || !is_large_and_finite(job, TV_UPPER))
    return false;
  tv_matrix a = tv_job_transposed(job, stored);
  double *diagonal = tv_job_vector(job, TV_F64, 2.0 * n), *beside = diagonal + n;
  tv_tridiagonalise(job, a, diagonal, beside, tv_as_column(job->results[3]));
  tv_store_values(job->results[1], diagonal, 0);
  tv_store_values(job->results[2], beside, 0);
  tv_job_copy(job, &job->results[0], &a, true);
  for (int column = 0; column < n; column++)
    tv_matrix_copy(tv_column_from(job->results[0], column + 1, column),
                   tv_column_from(stored, column + 1, column));
  return true;
}
