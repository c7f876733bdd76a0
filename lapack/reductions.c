// Blocked as LAPACK's are: within a panel, updates are delayed, and the true matrix is a - left * right'.
// Half the work is then products of `a` with one vector at a time, which memory limits. So each step reads
// `a` once, in strips of columns that stay with their threads, and the strips' partial results are summed in
// order.
#include "lapack/reductions.h"

#include "base/integers.h"
#include "lapack/blas.h"
#include "lapack/reflectors.h"

#include <complex.h>
#include <math.h>

enum {
  PANEL = 24,
  ALIGNMENT = 16, // in rows; a pass starts on a multiple, and its vector has zeros up to the true start
  MAX_TASKS = 32,
  MIN_TASK_COLUMNS = 48, // or the sum of the partial results would cost more than the tasks save
  MIN_TASK_BYTES = 64 << 10,
  UPDATE_COLUMNS = 48,
};

typedef enum { TRIDIAGONAL, BIDIAGONAL, HESSENBERG } form;

typedef struct {
  tv_lapack_job *job;
  tv_matrix a, left, right;
  form form;
  int step, delayed; // the column being reduced, and how many columns `left` and `right` have so far
  int task_count;
  tv_matrix partials, ones;
  tv_matrix small; // columns as long as `left` is wide
  tv_matrix scaled;
} reduction;

static reduction prepare(tv_lapack_job *job, tv_matrix a, form wanted) {
  reduction work = {.job = job, .a = a, .form = wanted};
  work.left = tv_job_padded(job, a.element, a.rows, 2 * PANEL);
  work.right = tv_job_padded(job, a.element, a.columns, 2 * PANEL);
  work.partials = tv_job_padded(job, a.element, a.rows, MAX_TASKS);
  work.ones = tv_job_padded(job, a.element, MAX_TASKS, 1);
  work.small = tv_job_padded(job, a.element, 2 * PANEL, 2);
  work.scaled = tv_job_padded(job, a.element, a.rows, 1);
  for (int i = 0; i < MAX_TASKS; i++)
    tv_matrix_set(&work.ones, i, 0, 1);
  return work;
}

// The delayed columns of `left` or `right`, from a row down.
static tv_matrix delayed(const reduction *work, tv_matrix side, int row) {
  return tv_columns(tv_trailing(side, row, 0), 0, work->delayed);
}

static void adjoint_of_row(void *to, tv_matrix row) {
  tv_matrix column = {to, row.element, row.columns, 1, row.columns};
  tv_transpose(&column, &row);
  tv_matrix_conjugate(column);
}

static int aligned(int row) {
  return row / ALIGNMENT * ALIGNMENT;
}

// The first row of a column that the remaining steps change.
static int top_of(const reduction *work, int column) {
  return work->form == TRIDIAGONAL ? column : work->form == BIDIAGONAL ? work->step : 0;
}

static void count_tasks(reduction *work, int first) {
  int columns = work->a.columns - first;
  int64_t bytes =
      (int64_t)(work->a.rows - top_of(work, first)) * columns * tv_elements[work->a.element].bytes;
  int most = (int)tv_min(bytes / (1 + (work->form == TRIDIAGONAL)) / MIN_TASK_BYTES, MAX_TASKS);
  work->task_count = tv_split(columns, MIN_TASK_COLUMNS, most, 1).count;
}

// The strips of the columns from `first` have equal areas.
static int strip_start(const reduction *work, int first, int strip, int strip_count) {
  double share = (double)strip / strip_count;
  int offset = (int)((work->a.columns - first) * (work->form == TRIDIAGONAL ? 1 - sqrt(1 - share) : share));
  return strip == strip_count ? work->a.columns : first + offset / 4 * 4;
}

static void update_strip(void *context, int strip, int slot) {
  (void)slot;
  const reduction *work = context;
  int end = strip_start(work, work->step, strip + 1, work->task_count);
  for (int first = strip_start(work, work->step, strip, work->task_count), width; first < end;
       first += width) {
    int top = top_of(work, first);
    width = work->form == TRIDIAGONAL && end - first >= 2 * UPDATE_COLUMNS ? UPDATE_COLUMNS : end - first;
    tv_gemm(work->job, tv_columns(tv_trailing(work->a, top, first), 0, width), TV_SUBTRACT, "NC",
            delayed(work, work->left, top), tv_rows(delayed(work, work->right, first), 0, width));
  }
}

// Brings the step's column up to date, and at the end of a panel all that follow.
static void begin_step(reduction *work, int step) {
  work->step = step;
  if (work->delayed == 2 * PANEL) {
    count_tasks(work, step);
    tv_run_recurring_tasks(work->job, work->task_count, update_strip, work);
    work->delayed = 0;
  }
  adjoint_of_row(work->small.data, tv_rows(delayed(work, work->right, step), 0, 1));
  int top = top_of(work, step);
  tv_gemv(work->job, tv_matrix_at(&work->a, top, step), -1, 'N', delayed(work, work->left, top),
          work->small.data);
}

// Turns the column into the reflector's vector.
static tv_reflector reflect(tv_lapack_job *job, tv_matrix column) {
  tv_matrix below = tv_trailing(column, 1, 0);
  tv_reflector h = tv_find_reflector(job, column, creal(tv_dot(job, below, below.data)));
  tv_scale(job, below, h.scale);
  tv_matrix_set(&column, 0, 0, 1);
  return h;
}

// Stores a vector that starts at `row`, after the zeros that alignment needs.
static void place(tv_matrix to, int column, int row, tv_matrix vector) {
  tv_matrix_zero(tv_matrix_block(&to, aligned(row), column, row - aligned(row), 1));
  tv_matrix_copy(tv_trailing(to, row, column), vector);
}

// y += alpha * left * right' * v, for the columns after the step's, and the rows that y has.
static void add_delayed(const reduction *work, tv_matrix y, double complex alpha, const void *v) {
  tv_matrix products = tv_columns(work->small, 0, 1);
  tv_matrix_zero(products);
  tv_gemv(work->job, products.data, 1, 'C', delayed(work, work->right, work->step + 1), v);
  tv_gemv(work->job, y.data, alpha, 'N', delayed(work, work->left, work->a.rows - y.rows), products.data);
}

// Gives alpha times the sum of the partial results' last rows.
static void sum_partials(const reduction *work, tv_matrix sum, double complex alpha) {
  tv_matrix_zero(sum);
  tv_gemv(work->job, sum.data, alpha, 'N',
          tv_columns(tv_trailing(work->partials, work->a.rows - sum.rows, 0), 0, work->task_count),
          work->ones.data);
}

// Task 0 takes the delayed updates, and where there are enough others, nothing else.
static void multiply_hermitian(void *context, int task, int slot) {
  (void)slot;
  const reduction *work = context;
  int next = work->step + 1, skipped = work->task_count >= 8, strips = work->task_count - skipped;
  tv_matrix y = tv_columns(work->partials, task, 1), v = tv_columns(work->left, work->delayed, 1);
  tv_matrix_zero(tv_trailing(y, aligned(next), 0));
  if (task == 0)
    add_delayed(work, tv_trailing(y, next, 0), -1, tv_matrix_at(&v, next, 0));
  if (task < skipped)
    return;
  int first = strip_start(work, next / 4 * 4, task - skipped, strips);
  int end = strip_start(work, next / 4 * 4, task - skipped + 1, strips);
  tv_symv_columns(work->job, tv_matrix_at(&y, first, 0),
                  tv_columns(tv_trailing(work->a, first, first), 0, end - first), tv_matrix_at(&v, first, 0));
}

// A step's update is v * w' + w * v'.
void tv_tridiagonalise(tv_lapack_job *job, tv_matrix a, double *diagonal, double *beside, tv_matrix taus) {
  reduction work = prepare(job, a, TRIDIAGONAL);
  for (int j = 0, next = 1; j < a.rows; j++, next++) {
    begin_step(&work, j);
    diagonal[j] = creal(tv_matrix_get(&a, j, j));
    tv_matrix_set(&a, j, j, diagonal[j]);
    if (next == a.rows)
      break;
    tv_matrix v = tv_column_from(a, next, j), w = tv_column_from(work.left, next, work.delayed + 1);
    tv_reflector h = reflect(job, v);
    place(work.left, work.delayed, next, v);
    count_tasks(&work, next);
    tv_run_recurring_tasks(job, work.task_count, multiply_hermitian, &work);
    sum_partials(&work, w, h.tau);
    tv_axpy(job, w.data, -0.5 * h.tau * tv_dot(job, w, v.data), v);
    tv_matrix_copy(tv_trailing(work.right, next, work.delayed), w);
    tv_matrix_copy(tv_trailing(work.right, next, work.delayed + 1), v);
    work.delayed += 2;
    beside[j] = h.beta;
    tv_matrix_set(&v, 0, 0, h.beta);
    tv_matrix_set(&taus, j, 0, h.tau);
  }
}

// The left reflector u subtracts u * y', which leaves r as the adjoint of the step's row. The right
// reflector's vector is a multiple of r but for one entry, so a * r is summed in the same pass (Howell and
// others).
static void multiply_twice(void *context, int strip, int slot) {
  (void)slot;
  const reduction *work = context;
  int first = strip_start(work, work->step + 1, strip, work->task_count), top = aligned(work->step);
  int width = strip_start(work, work->step + 1, strip + 1, work->task_count) - first;
  tv_matrix right = tv_rows(delayed(work, work->right, first), 0, width),
            z = tv_column_from(work->partials, top, strip);
  tv_matrix y = tv_matrix_block(&work->right, first, work->delayed, width, 1), r = tv_slot(y, 1);
  tv_matrix_zero(y);
  tv_matrix_zero(z);
  tv_gemv(work->job, y.data, -1, 'N', right, tv_matrix_at(&work->small, 0, 0));
  adjoint_of_row(r.data, tv_matrix_block(&work->a, work->step, first, 1, width));
  tv_gemv(work->job, r.data, -1, 'N', right, tv_matrix_at(&work->small, 0, 1));
  tv_axpy(work->job, r.data, -1, y);
  tv_gemv_twice(work->job, tv_matrix_block(&work->a, top, first, z.rows, width),
                tv_matrix_at(&work->scaled, top, 0), y.data, r.data, z.data, true);
}

static void reflect_from_left(reduction *work, tv_matrix u, double complex tau) {
  int j = work->step;
  tv_matrix_copy(tv_trailing(work->left, j, work->delayed), u);
  place(work->scaled, 0, j, u);
  tv_scale(work->job, tv_trailing(work->scaled, j, 0), tau);
  tv_matrix_zero(work->small);
  tv_gemv(work->job, work->small.data, 1, 'C', delayed(work, work->left, j),
          tv_matrix_at(&work->scaled, j, 0));
  adjoint_of_row(tv_matrix_at(&work->small, 0, 1), tv_rows(delayed(work, work->left, j), 0, 1));
  count_tasks(work, j + 1);
  tv_run_recurring_tasks(work->job, work->task_count, multiply_twice, work);
  work->delayed++;
}

// Its update is x * v'.
static tv_reflector reflect_from_right(reduction *work, tv_matrix v) {
  int next = work->step + 1;
  tv_matrix x = tv_column_from(work->left, next, work->delayed), rest = tv_trailing(work->a, next, next);
  tv_reflector h = reflect(work->job, v);
  bool may_have_underflowed = fabs(h.beta) < (tv_real_element(v.element) == TV_F64 ? 0x1p-400 : 0x1p-45);
  if (h.tau != 0 && h.scale != 1 && !may_have_underflowed) {
    sum_partials(work, x, h.tau * h.scale);
    tv_axpy(work->job, x.data, -h.tau * h.scale * h.beta, tv_columns(rest, 0, 1));
  } else {
    tv_matrix_zero(x);
    if (h.tau != 0)
      tv_gemv(work->job, x.data, h.tau, 'N', rest, v.data);
  }
  add_delayed(work, x, -h.tau, v.data);
  work->delayed++;
  return h;
}

void tv_bidiagonalise(tv_lapack_job *job, tv_matrix a, double *diagonal, double *beside, tv_matrix taus,
                      tv_matrix right) {
  reduction work = prepare(job, a, BIDIAGONAL);
  for (int j = 0; j < a.columns; j++) {
    begin_step(&work, j);
    tv_matrix u = tv_column_from(a, j, j);
    tv_reflector h = reflect(job, u);
    diagonal[j] = h.beta;
    tv_matrix_set(&taus, j, 0, h.tau);
    if (j + 1 == a.columns)
      break;
    reflect_from_left(&work, u, h.tau);
    tv_matrix v = tv_column_from(work.right, j + 1, work.delayed);
    h = reflect_from_right(&work, v);
    beside[j] = h.beta;
    tv_matrix_set(&taus, j, 1, h.tau);
    if (right.rows)
      tv_matrix_copy(tv_trailing(right, j, j), v);
  }
}

// Finds a * v and a' * v in one pass. The first task and the last also take the delayed updates.
static void multiply_both_ways(void *context, int strip, int slot) {
  (void)slot;
  const reduction *work = context;
  int next = work->step + 1, first = strip_start(work, next, strip, work->task_count);
  int width = strip_start(work, next, strip + 1, work->task_count) - first;
  tv_matrix v = tv_columns(work->left, work->delayed, 1), y = tv_columns(work->partials, strip, 1);
  tv_matrix w = tv_matrix_block(&work->right, first, work->delayed, width, 1),
            products = tv_columns(work->small, 1, 1);
  tv_matrix_zero(y);
  tv_matrix_zero(w);
  tv_gemv_twice(work->job, tv_columns(work->a, first, width), v.data, w.data, tv_matrix_at(&v, first, 0),
                y.data, false);
  if (strip == 0)
    add_delayed(work, y, -1, tv_matrix_at(&v, next, 0));
  if (strip + 1 < work->task_count)
    return;
  tv_matrix_zero(products);
  tv_matrix_zero(work->scaled);
  tv_gemv(work->job, products.data, 1, 'C', delayed(work, work->left, next), tv_matrix_at(&v, next, 0));
  tv_gemv(work->job, work->scaled.data, 1, 'N', delayed(work, work->right, next), products.data);
}

// A step's update is v * w' + y * v'.
void tv_reduce_to_hessenberg(tv_lapack_job *job, tv_matrix a, tv_matrix taus) {
  reduction work = prepare(job, a, HESSENBERG);
  for (int j = 0, next = 1; j < a.rows; j++, next++) {
    begin_step(&work, j);
    if (next == a.rows)
      break;
    tv_matrix v = tv_column_from(a, next, j), w = tv_column_from(work.right, next, work.delayed);
    tv_matrix y = tv_columns(work.left, work.delayed + 1, 1);
    tv_reflector h = reflect(job, v);
    tv_matrix_zero(tv_matrix_block(&work.left, 0, work.delayed, next, 1));
    tv_matrix_copy(tv_trailing(work.left, next, work.delayed), v);
    tv_matrix_copy(tv_trailing(work.right, next, work.delayed + 1), v);
    count_tasks(&work, next);
    tv_run_recurring_tasks(job, work.task_count, multiply_both_ways, &work);
    sum_partials(&work, y, h.tau);
    tv_axpy(job, w.data, -1, tv_rows(work.scaled, 0, w.rows));
    tv_axpy(job, w.data, -tv_dot(job, tv_trailing(y, next, 0), v.data), v);
    tv_scale(job, w, h.tau);
    work.delayed += 2;
    tv_matrix_set(&v, 0, 0, h.beta);
    tv_matrix_set(&taus, j, 0, h.tau);
  }
}
