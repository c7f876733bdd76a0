// The other factorisations and reductions by Householder reflections, and the use of their reflectors.
#include "lapack/routines.h"

#include <string.h>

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
