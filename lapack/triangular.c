// Cholesky and triangular solves. A large matrix is worked on in panels, which our pool shares out.
// The panels depend on the matrix alone, so the number of threads never changes a result.
#include "base/integers.h"
#include "lapack/routines.h"

#include <string.h>

// Up to MAX_WHOLE_ORDER, one call of LAPACK is quicker than panels.
enum { PANEL = 96, MAX_WHOLE_ORDER = 3 * PANEL };

// One step of a factorisation: the `width` columns from `start` are finished, and update the rest.
typedef struct {
  tv_lapack_job *job;
  const tv_matrix *a;
  int start, width;
} step;

static int panel_width(int64_t start, int end) {
  return (int)tv_min(PANEL, end - start);
}

// Cholesky. Block (i, k) of the lower factor is the adjoint of block (k, i) of the upper one.

static void *factor_block(const step *at, bool is_lower, int i, int k) {
  return is_lower ? tv_matrix_at(at->a, i, k) : tv_matrix_at(at->a, k, i);
}

static void solve_cholesky_panels(void *context, int64_t begin, int64_t end) {
  const step *at = context;
  bool is_lower = !at->job->flags[0];
  for (int64_t panel = begin; panel < end; panel++) {
    int first = at->start + at->width + (int)panel * PANEL, size = panel_width(first, at->a->rows);
    TV_CALL(at->job, TV_TRSM, is_lower ? "R" : "L", is_lower ? "L" : "U", "C", "N",
            is_lower ? &size : &at->width, is_lower ? &at->width : &size, tv_job_one(at->job, false),
            tv_matrix_at(at->a, at->start, at->start), &at->a->stride,
            factor_block(at, is_lower, first, at->start), &at->a->stride);
  }
}

static void update_cholesky_panels(void *context, int64_t begin, int64_t end) {
  const step *at = context;
  tv_lapack_job *job = at->job;
  bool is_lower = !job->flags[0];
  const char *adjoint = tv_is_complex(job->element) ? "C" : "T";
  const int *stride = &at->a->stride;
  for (int64_t panel = begin; panel < end; panel++) {
    int first = at->start + at->width + (int)panel * PANEL, size = panel_width(first, at->a->rows);
    int rest = at->a->rows - first - size;
    void *own = factor_block(at, is_lower, first, at->start);
    TV_CALL(job, TV_SYRK, is_lower ? "L" : "U", is_lower ? "N" : adjoint, &size, &at->width,
            tv_job_one(job, true), own, stride, tv_job_one(job, false), tv_matrix_at(at->a, first, first),
            stride);
    if (rest == 0)
      continue;
    void *later = factor_block(at, is_lower, first + size, at->start);
    TV_CALL(job, TV_GEMM, is_lower ? "N" : adjoint, is_lower ? adjoint : "N", is_lower ? &rest : &size,
            is_lower ? &size : &rest, &at->width, tv_job_one(job, true), is_lower ? later : own, stride,
            is_lower ? own : later, stride, tv_job_one(job, false),
            factor_block(at, is_lower, first + size, first), stride);
  }
}

void tv_lapack_cholesky(tv_lapack_job *job) {
  const tv_matrix *a = &job->results[0];
  bool is_lower = !job->flags[0];
  for (step at = {.job = job, .a = a}; at.start < a->rows; at.start += at.width) {
    at.width = a->rows <= MAX_WHOLE_ORDER ? a->rows : panel_width(at.start, a->rows);
    TV_CALL(job, TV_POTRF, is_lower ? "L" : "U", &at.width, tv_matrix_at(a, at.start, at.start), &a->stride,
            &job->info);
    if (job->info)
      return;
    int64_t panel_count = tv_ceil_divide(a->rows - at.start - at.width, PANEL);
    tv_spread(job->pool, panel_count, solve_cholesky_panels, &at);
    tv_spread(job->pool, panel_count, update_cholesky_panels, &at);
  }
  for (int column = 0; column < a->columns; column++) {
    size_t count = (size_t)(is_lower ? column : a->rows - column - 1);
    memset(tv_matrix_at(a, is_lower ? 0 : column + 1, column), 0,
           count * (size_t)tv_elements[a->element].bytes);
  }
}

// Triangular solves. Transposing the whole system changes its side and its triangle.

static void solve_panels(void *context, int64_t begin, int64_t end) {
  tv_lapack_job *job = context;
  const tv_matrix *x = &job->results[0];
  bool is_left = !job->flags[0], is_lower = !job->flags[1];
  const char *transposition = job->flags[3] ? "C" : job->flags[2] ? "T" : "N";
  for (int64_t panel = begin; panel < end; panel++) {
    int first = (int)panel * PANEL, size = panel_width(first, is_left ? x->columns : x->rows);
    TV_CALL(job, TV_TRSM, is_left ? "L" : "R", is_lower ? "L" : "U", transposition, job->flags[4] ? "U" : "N",
            is_left ? &x->rows : &size, is_left ? &size : &x->columns, tv_job_one(job, false),
            TV_MATRIX(&job->operands[0]), is_left ? tv_matrix_at(x, 0, first) : tv_matrix_at(x, first, 0),
            &x->stride);
  }
}

// One right-hand side reads the matrix once, so it is not worth the packing that trsm does.
static bool solve_vector(tv_lapack_job *job) {
  const tv_matrix *a = &job->operands[0], *x = &job->results[0];
  bool is_transposed = job->flags[0] != job->flags[2];
  bool is_conjugated = job->flags[3] && tv_is_complex(job->element);
  if ((job->flags[0] ? x->rows : x->columns) != 1 || is_conjugated)
    return false;
  TV_CALL(job, TV_TRSV, job->flags[1] ? "U" : "L", is_transposed ? "T" : "N", job->flags[4] ? "U" : "N",
          &a->rows, TV_MATRIX(a), x->data, TV_INT(1));
  return true;
}

void tv_lapack_triangular_solve(tv_lapack_job *job) {
  const tv_matrix *x = &job->results[0];
  if (!solve_vector(job))
    tv_spread(job->pool, tv_ceil_divide(job->flags[0] ? x->rows : x->columns, PANEL), solve_panels, job);
}
