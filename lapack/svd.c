// Singular values. A large matrix is transposed if it is wide, and replaced by the R of its QR if it is tall.
// It is reduced to a bidiagonal, that is solved by divide and conquer, and the reflectors are applied to its
// vectors. Values alone come from LAPACK's dqds, which finds the small ones accurately too.
#include "base/integers.h"
#include "lapack/divide_and_conquer.h"
#include "lapack/reductions.h"
#include "lapack/reflectors.h"
#include "lapack/routines.h"
#include "lapack/spectral.h"

#include <complex.h>
#include <math.h>

enum { MIN_LARGE_ORDER = 33, MIN_TALL_ELEMENTS = 1 << 13 };

static void call_gesdd(tv_lapack_job *job, const char *mode, tv_matrix a, void *values, tv_matrix u,
                       tv_matrix vt) {
  double least = (double)tv_min(a.rows, a.columns), most = (double)tv_max(a.rows, a.columns);
  bool has_vectors = job->result_count > 1;
  // LAPACK's own sum for this would wrap around unnoticed.
  tv_job_workspace_size(job, has_vectors ? least * (4 * least + 7) + most : 10 * least + most);
  void *reals =
      tv_job_complex_only(job, has_vectors ? least * fmax(5 * least + 7, 2 * (most + least) + 1) : 7 * least);
  void *integers = tv_job_vector(job, TV_I32, 8 * least);
  TV_CALL(job, TV_GESDD, mode, &a.rows, &a.columns, TV_MATRIX(&a), values, TV_MATRIX(&u), TV_MATRIX(&vt),
          TV_WORK, reals, integers, &job->info);
}

void tv_lapack_svd(tv_lapack_job *job) {
  if (!tv_require_finite(job, TV_WHOLE))
    return;
  tv_matrix *a = &job->operands[0], *values = &job->results[0];
  bool has_vectors = job->result_count > 1;
  tv_matrix u = has_vectors ? job->results[1] : tv_job_matrix(job, job->element, 0, 0),
            vt = has_vectors ? job->results[2] : u;
  const char *mode = !has_vectors ? "N" : u.columns == a->rows && vt.rows == a->columns ? "A" : "S";
  if (values->rows == 0) {
    tv_matrix_identity(u, 0);
    tv_matrix_identity(vt, 0);
  } else if (job->flags[0]) {
    TV_CALL(job, TV_GESVD, mode, mode, &a->rows, &a->columns, TV_MATRIX(a), values->data, TV_MATRIX(&u),
            TV_MATRIX(&vt), TV_WORK, tv_job_complex_only(job, 5.0 * values->rows), &job->info);
  } else {
    call_gesdd(job, mode, *a, values->data, u, vt);
  }
}

// In what follows, `a` is not wide, and `u` and `v` are empty if they are not wanted.

// Multiplies by Q a matrix that is an identity but for the square in its corner.
static void extend_left_vectors(tv_lapack_job *job, const tv_reflectors *q, tv_matrix u) {
  int n = q->vectors.columns;
  tv_job_identity(job, tv_trailing(u, n, 0), -n);
  tv_job_identity(job, tv_rows(tv_trailing(u, 0, n), 0, n), n);
  tv_apply_q(job, q, false, u, u.columns);
}

static void solve_small_square(tv_lapack_job *job, tv_matrix a, double *values, tv_matrix u, tv_matrix v) {
  tv_matrix reals = tv_job_matrix(job, tv_real_element(a.element), a.rows, 1),
            vt = tv_job_matrix(job, a.element, v.rows, v.rows);
  call_gesdd(job, v.rows ? "A" : "N", a, reals.data, u, vt);
  for (int i = 0; i < a.rows; i++)
    values[i] = creal(tv_matrix_get(&reals, i, 0));
  tv_job_copy(job, &v, &vt, true);
  tv_matrix_conjugate(v);
}

static void solve_by_bidiagonal(tv_lapack_job *job, tv_matrix a, double *values, tv_matrix u, tv_matrix v) {
  int n = a.columns, right_order = v.rows ? n - 1 : 0;
  double *beside = tv_job_vector(job, TV_F64, 5.0 * n), *work = beside + n;
  tv_matrix taus = tv_job_matrix(job, a.element, n, 2),
            right = tv_job_padded(job, a.element, right_order, right_order);
  tv_bidiagonalise(job, a, values, beside, taus, right);
  if (!v.rows) {
    const int *none = TV_INT(0), *one = TV_INT(1);
    const void *arguments[] = {"U", &n,   none, none, none, values, beside,    work,
                               one, work, one,  work, one,  work,   &job->info};
    tv_lapack_invoke(job->library, TV_BDSQR, TV_F64, arguments, TV_COUNT_OF(arguments));
    return;
  }
  tv_bidiagonal_svd(job, values, beside, tv_matrix_block(&u, 0, 0, n, n), v);
  tv_reflectors p = tv_make_reflectors(job, right, tv_columns(taus, 1, 1)),
                q = tv_make_reflectors(job, a, taus);
  tv_apply_q(job, &p, false, tv_trailing(v, 1, 0), n - 1);
  extend_left_vectors(job, &q, u);
}

// For a matrix that was wide, LAPACK goes on with the adjoint of R, and that decides the vectors' signs.
static void solve_by_qr(tv_lapack_job *job, tv_matrix a, bool was_wide, double *values, tv_matrix u,
                        tv_matrix v) {
  int n = a.columns;
  tv_qr qr = tv_factor_qr(job, a);
  tv_matrix r = tv_job_padded(job, a.element, n, n);
  for (int column = 0; column < n; column++) {
    tv_matrix_copy(tv_columns(r, column, 1), tv_matrix_block(&a, 0, column, column, 1));
    tv_matrix_zero(tv_column_from(r, column, column));
  }
  tv_restore_corners(&qr, r);
  if (was_wide) {
    r = tv_job_transposed(job, r);
    tv_matrix_conjugate(r);
  }
  tv_matrix corner = tv_matrix_block(&u, 0, 0, v.rows, v.rows);
  (n < MIN_LARGE_ORDER ? solve_small_square : solve_by_bidiagonal)(job, r, values, was_wide ? v : corner,
                                                                   was_wide ? corner : v);
  if (v.rows)
    extend_left_vectors(job, &qr.q, u);
}

bool tv_lapack_large_svd(tv_lapack_job *job) {
  tv_matrix stored = job->operands[0], *results = job->results;
  bool is_wide = stored.rows > stored.columns, has_vectors = job->result_count > 1;
  int m = (int)tv_max(stored.rows, stored.columns), n = (int)tv_min(stored.rows, stored.columns), exponent;
  bool is_tall = m >= n * 11LL / 6; // as in LAPACK, so that most vectors get its signs
  if ((job->flags[0] && has_vectors) ||
      (n < MIN_LARGE_ORDER && !(is_tall && (int64_t)m * n >= MIN_TALL_ELEMENTS)))
    return false;
  tv_matrix a = tv_job_padded(job, job->element, m, n);
  tv_job_copy(job, &a, &stored, !is_wide);
  if (!tv_normalise(job, a, TV_WHOLE, &exponent))
    return true;
  int u_columns = !has_vectors ? 0 : is_wide ? results[2].columns : results[1].rows;
  tv_matrix u = tv_job_padded(job, job->element, has_vectors * m, u_columns);
  tv_matrix v = tv_job_padded(job, job->element, has_vectors * n, has_vectors * n);
  double *values = tv_job_vector(job, TV_F64, n);
  if (is_tall)
    solve_by_qr(job, a, is_wide, values, u, v);
  else
    solve_by_bidiagonal(job, a, values, u, v);
  tv_store_values(results[0], values, exponent);
  if (has_vectors) {
    tv_matrix_conjugate(v);
    tv_job_copy(job, &results[1], is_wide ? &v : &u, true);
    tv_job_copy(job, &results[2], is_wide ? &u : &v, false);
  }
  return true;
}
