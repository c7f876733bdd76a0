// Eigenvalues, Schur forms and singular values. On numbers that are not finite, LAPACK's iterations may
// print complaints or never end, so such a matrix fails before it gets there.
#include "base/integers.h"
#include "lapack/routines.h"

#include <complex.h>
#include <math.h>

typedef enum { WHOLE, LOWER, UPPER } matrix_part;

static bool require_finite(tv_lapack_job *job, matrix_part part) {
  const tv_matrix *a = &job->operands[0];
  for (int column = 0; column < a->columns && !job->info; column++)
    job->info = !tv_matrix_column_is_finite(a, column, part == LOWER ? column : 0,
                                            part == UPPER ? column + 1 : a->rows);
  return !job->info;
}

// Stands for a result that is not wanted.
static tv_matrix unwanted(tv_lapack_job *job) {
  return tv_job_matrix(job, job->element, 0, 0);
}

void tv_lapack_eigh(tv_lapack_job *job) {
  if (!require_finite(job, job->flags[0] ? LOWER : UPPER))
    return;
  tv_matrix *a = &job->results[0];
  double n = a->rows;
  int real_count = tv_job_workspace_size(job, 1 + 6 * n + 2 * n * n);
  int integer_count = tv_job_workspace_size(job, 3 + 5 * n);
  void *reals = tv_job_complex_only(job, real_count);
  void *integers = tv_job_vector(job, TV_I32, integer_count);
  TV_CALL(job, TV_SYEVD, "V", job->flags[0] ? "L" : "U", &a->rows, TV_MATRIX(a), job->results[1].data,
          TV_WORK, reals, reals ? &real_count : NULL, integers, &integer_count, &job->info);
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
  if (!require_finite(job, WHOLE))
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
  if (!require_finite(job, WHOLE))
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

static void set_identity(const tv_matrix *matrix) {
  for (int column = 0; column < matrix->columns; column++)
    for (int row = 0; row < matrix->rows; row++)
      tv_matrix_set(matrix, row, column, row == column);
}

static void divide_and_conquer_svd(tv_lapack_job *job, const char *mode, const tv_matrix *u,
                                   const tv_matrix *vt) {
  tv_matrix *a = &job->operands[0];
  double least = (double)tv_min(a->rows, a->columns), most = (double)tv_max(a->rows, a->columns);
  bool has_vectors = job->result_count > 1;
  // LAPACK's own sum for this would wrap around unnoticed.
  tv_job_workspace_size(job, has_vectors ? least * (4 * least + 7) + most : 10 * least + most);
  void *reals =
      tv_job_complex_only(job, has_vectors ? least * fmax(5 * least + 7, 2 * (most + least) + 1) : 7 * least);
  void *integers = tv_job_vector(job, TV_I32, 8 * least);
  TV_CALL(job, TV_GESDD, mode, &a->rows, &a->columns, TV_MATRIX(a), job->results[0].data, TV_MATRIX(u),
          TV_MATRIX(vt), TV_WORK, reals, integers, &job->info);
}

void tv_lapack_svd(tv_lapack_job *job) {
  if (!require_finite(job, WHOLE))
    return;
  tv_matrix *a = &job->operands[0], *values = &job->results[0];
  bool has_vectors = job->result_count > 1;
  tv_matrix u = has_vectors ? job->results[1] : unwanted(job),
            vt = has_vectors ? job->results[2] : unwanted(job);
  const char *mode = !has_vectors ? "N" : u.columns == a->rows && vt.rows == a->columns ? "A" : "S";
  if (values->rows == 0) {
    set_identity(&u);
    set_identity(&vt);
  } else if (job->flags[0]) {
    TV_CALL(job, TV_GESVD, mode, mode, &a->rows, &a->columns, TV_MATRIX(a), values->data, TV_MATRIX(&u),
            TV_MATRIX(&vt), TV_WORK, tv_job_complex_only(job, 5.0 * values->rows), &job->info);
  } else {
    divide_and_conquer_svd(job, mode, &u, &vt);
  }
}
