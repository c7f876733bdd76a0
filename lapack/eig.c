// Eigenvalues and Schur forms of general matrices.
#include "lapack/routines.h"
#include "lapack/spectral.h"

#include <complex.h>

// Stands for a result that is not wanted.
static tv_matrix unwanted(tv_lapack_job *job) {
  return tv_job_matrix(job, job->element, 0, 0);
}

// For a pair of conjugate eigenvalues, LAPACK gives the two parts of the first one's vector as two columns.
static void unpack_vectors(const tv_matrix *to, const tv_matrix *packed, const tv_matrix *values) {
  for (int column = 0; column < packed->columns; column++) {
    bool is_pair = cimag(tv_matrix_get(values, column, 0)) != 0 && column + 1 < packed->columns;
    for (int row = 0; row < packed->rows; row++) {
      double real = creal(tv_matrix_get(packed, row, column));
      double imaginary = is_pair ? creal(tv_matrix_get(packed, row, column + 1)) : 0;
      tv_matrix_set(to, row, column, __builtin_complex(real, imaginary));
      if (is_pair)
        tv_matrix_set(to, row, column + 1, __builtin_complex(real, -imaginary));
    }
    column += is_pair;
  }
}

static void real_eig(tv_lapack_job *job, const tv_matrix *left, const tv_matrix *right) {
  tv_matrix *a = &job->operands[0], *values = &job->results[0];
  tv_matrix parts = tv_job_matrix(job, job->element, a->rows, 2);
  tv_matrix packed_left = tv_job_matrix(job, job->element, left->rows, left->columns);
  tv_matrix packed_right = tv_job_matrix(job, job->element, right->rows, right->columns);
  TV_CALL(job, TV_GEEV, left->rows ? "V" : "N", right->rows ? "V" : "N", &a->rows, TV_MATRIX(a), parts.data,
          tv_matrix_at(&parts, 0, 1), TV_MATRIX(&packed_left), TV_MATRIX(&packed_right), TV_WORK, &job->info);
  for (int i = 0; i < a->rows; i++)
    tv_matrix_set(values, i, 0,
                  __builtin_complex(creal(tv_matrix_get(&parts, i, 0)), creal(tv_matrix_get(&parts, i, 1))));
  unpack_vectors(left, &packed_left, values);
  unpack_vectors(right, &packed_right, values);
}

void tv_lapack_eig(tv_lapack_job *job) {
  if (!tv_require_finite(job, TV_WHOLE))
    return;
  bool has_left = job->result_count == 3 || (job->result_count == 2 && job->flags[0]);
  bool has_right = job->result_count > 1 + has_left;
  tv_matrix left = has_left ? job->results[1] : unwanted(job);
  tv_matrix right = has_right ? job->results[1 + has_left] : unwanted(job);
  tv_matrix *a = &job->operands[0];
  if (tv_is_complex(job->element))
    TV_CALL(job, TV_GEEV, has_left ? "V" : "N", has_right ? "V" : "N", &a->rows, TV_MATRIX(a),
            job->results[0].data, TV_MATRIX(&left), TV_MATRIX(&right), TV_WORK,
            tv_job_complex_only(job, 2.0 * a->rows), &job->info);
  else
    real_eig(job, &left, &right);
}

void tv_lapack_schur(tv_lapack_job *job) {
  if (!tv_require_finite(job, TV_WHOLE))
    return;
  tv_matrix *a = &job->results[0];
  tv_matrix vectors = job->result_count > 1 ? job->results[1] : unwanted(job);
  tv_matrix values = tv_job_matrix(job, job->element, a->rows, 2);
  void *imaginary_parts = tv_is_complex(job->element) ? NULL : tv_matrix_at(&values, 0, 1);
  int for_sorting = 0; // fills the places of SELECT, SDIM and BWORK
  TV_CALL(job, TV_GEES, vectors.rows ? "V" : "N", "N", &for_sorting, &a->rows, TV_MATRIX(a), &for_sorting,
          values.data, imaginary_parts, TV_MATRIX(&vectors), TV_WORK, tv_job_complex_only(job, a->rows),
          &for_sorting, &job->info);
}
