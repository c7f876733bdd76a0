// Hermitian eigenproblems. A large one is reduced to a tridiagonal, that is solved by divide and conquer, and
// the reduction's reflectors are applied to its vectors.
#include "lapack/divide_and_conquer.h"
#include "lapack/reductions.h"
#include "lapack/reflectors.h"
#include "lapack/routines.h"
#include "lapack/spectral.h"

enum { MIN_LARGE_ORDER = 33 };

void tv_lapack_eigh(tv_lapack_job *job) {
  if (!tv_require_finite(job, job->flags[0] ? TV_LOWER : TV_UPPER))
    return;
  tv_matrix *a = &job->operands[0];
  bool has_vectors = job->result_count == 2;
  double n = a->rows;
  int real_count = tv_job_workspace_size(job, 1 + 6 * n + 2 * n * n);
  int integer_count = tv_job_workspace_size(job, 3 + 5 * n);
  void *reals = tv_job_complex_only(job, real_count);
  void *integers = tv_job_vector(job, TV_I32, integer_count);
  TV_CALL(job, TV_SYEVD, has_vectors ? "V" : "N", job->flags[0] ? "L" : "U", &a->rows, TV_MATRIX(a),
          job->results[has_vectors].data, TV_WORK, reals, reals ? &real_count : NULL, integers,
          &integer_count, &job->info);
  if (has_vectors)
    job->results[0] = *a;
}

// An upper triangle, read where it lies, is the lower one of the conjugate matrix.
bool tv_lapack_large_eigh(tv_lapack_job *job) {
  int n = job->operands[0].rows, exponent;
  if (n < MIN_LARGE_ORDER)
    return false;
  bool is_lower = job->flags[0], has_vectors = job->result_count == 2;
  tv_matrix a = tv_job_padded(job, job->element, n, n), taus = tv_job_matrix(job, job->element, n - 1, 1);
  tv_job_copy(job, &a, &job->operands[0], is_lower);
  if (!tv_normalise(job, a, TV_LOWER, &exponent))
    return true;
  double *values = tv_job_vector(job, TV_F64, 2.0 * n), *beside = values + n;
  tv_tridiagonalise(job, a, values, beside, taus);
  tv_matrix vectors = has_vectors ? tv_job_padded(job, job->element, n, n) : (tv_matrix){0};
  tv_tridiagonal_eigen(job, n, values, beside, vectors);
  tv_store_values(job->results[has_vectors], values, exponent);
  if (!has_vectors)
    return true;
  tv_reflectors q = tv_make_reflectors(job, tv_matrix_block(&a, 1, 0, n - 1, n - 1), taus);
  tv_apply_q(job, &q, false, tv_trailing(vectors, 1, 0), n - 1);
  if (!is_lower)
    tv_matrix_conjugate(vectors);
  tv_job_copy(job, &job->results[0], &vectors, true);
  return true;
}
