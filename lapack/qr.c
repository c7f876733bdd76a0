// Blocked Householder QR, and forming its Q. A large matrix is factored in panels of reflectors, each with
// the triangular factor of its compact WY form, and the pool updates blocks of columns in parallel. The
// blocks depend on the matrix alone, so the number of threads never changes a result.
#include "base/integers.h"
#include "lapack/routines.h"

#include <string.h>

enum { PANEL = 48, BLOCK = 2 * PANEL, MAX_WHOLE_ORDER = 2 * PANEL };

typedef struct {
  tv_lapack_job *job;
  const tv_matrix *reflectors, *target;
  int count;           // of reflectors
  tv_matrix triangles; // each above its panel's columns
  tv_matrix work;      // likewise, for the target's columns
  int start;           // of the panel that is finished, and updates the rest
} reflections;

static reflections prepare(tv_lapack_job *job, const tv_matrix *reflectors, const tv_matrix *target,
                           int count) {
  reflections all = {.job = job, .reflectors = reflectors, .target = target, .count = count};
  all.triangles = tv_job_matrix(job, job->element, PANEL, count);
  all.work = tv_job_matrix(job, job->element, PANEL, target->columns);
  return all;
}

// 0 past the last panel.
static int panel_width(const reflections *all, int start) {
  return (int)tv_max(tv_min(PANEL, all->count - start), 0);
}

static void reflect(const reflections *all, int start, bool is_adjoint, int first_column, int columns) {
  const char *adjoint = tv_is_complex(all->job->element) ? "C" : "T";
  int width = panel_width(all, start), info;
  TV_CALL(all->job, TV_GEMQRT, "L", is_adjoint ? adjoint : "N", TV_INT(all->target->rows - start), &columns,
          &width, &width, tv_matrix_at(all->reflectors, start, start), &all->reflectors->stride,
          tv_matrix_at(&all->triangles, 0, start), &all->triangles.stride,
          tv_matrix_at(all->target, start, first_column), &all->target->stride,
          tv_matrix_at(&all->work, 0, first_column), &info);
}

static void factor_panel(const reflections *all, int start) {
  int width = panel_width(all, start), info;
  TV_CALL(all->job, TV_GEQRT, TV_INT(all->target->rows - start), &width, &width,
          tv_matrix_at(all->target, start, start), &all->target->stride,
          tv_matrix_at(&all->triangles, 0, start), &all->triangles.stride, tv_matrix_at(&all->work, 0, start),
          &info);
  for (int i = 0; i < width; i++)
    tv_matrix_set(&all->job->results[1], start + i, 0, tv_matrix_get(&all->triangles, i, start + i));
}

// Task 0 updates and factors the next panel, and the others update blocks beyond it.
static void update_blocks(void *context, int64_t begin, int64_t end) {
  const reflections *all = context;
  int next = all->start + panel_width(all, all->start), next_width = panel_width(all, next);
  for (int64_t task = begin; task < end; task++) {
    if (task > 0) {
      int first = next + next_width + (int)(task - 1) * BLOCK;
      reflect(all, all->start, true, first, (int)tv_min(BLOCK, all->target->columns - first));
    } else if (next_width) {
      reflect(all, all->start, true, next, next_width);
      factor_panel(all, next);
    }
  }
}

void tv_lapack_qr(tv_lapack_job *job) {
  tv_matrix *a = &job->results[0], *scales = &job->results[1];
  if (scales->rows <= MAX_WHOLE_ORDER) {
    TV_CALL(job, TV_GEQRF, &a->rows, &a->columns, TV_MATRIX(a), scales->data, TV_WORK, &job->info);
    return;
  }
  reflections all = prepare(job, a, a, scales->rows);
  factor_panel(&all, 0);
  for (; all.start < all.count; all.start += PANEL) {
    int64_t further = a->columns - tv_min(all.start + 2 * PANEL, all.count);
    tv_spread(job->pool, 1 + tv_ceil_divide(further, BLOCK), update_blocks, &all);
  }
}

static void make_triangles(void *context, int64_t begin, int64_t end) {
  const reflections *all = context;
  for (int start = (int)begin * PANEL; start < end * PANEL; start += PANEL)
    TV_CALL(all->job, TV_LARFT, "F", "C", TV_INT(all->reflectors->rows - start),
            TV_INT(panel_width(all, start)), tv_matrix_at(all->reflectors, start, start),
            &all->reflectors->stride, tv_matrix_at(&all->job->operands[1], start, 0),
            tv_matrix_at(&all->triangles, 0, start), &all->triangles.stride);
}

// A block of the identity takes the panels in reverse, but for those that start beyond it. So the last blocks
// have the most work, and they go first.
static void form_blocks(void *context, int64_t begin, int64_t end) {
  const reflections *all = context;
  const tv_matrix *q = all->target;
  for (int64_t task = begin; task < end; task++) {
    int first = (int)(tv_ceil_divide(q->columns, BLOCK) - 1 - task) * BLOCK;
    int columns = (int)tv_min(BLOCK, q->columns - first);
    memset(tv_matrix_at(q, 0, first), 0,
           (size_t)columns * (size_t)q->stride * (size_t)tv_elements[q->element].bytes);
    for (int i = first; i < first + columns; i++)
      tv_matrix_set(q, i, i, 1);
    for (int start = (int)(tv_min(first + columns, all->count) - 1) / PANEL * PANEL; start >= 0;
         start -= PANEL)
      reflect(all, start, false, first, columns);
  }
}

void tv_lapack_form_q(tv_lapack_job *job) {
  tv_matrix *a = &job->operands[0], *scales = &job->operands[1];
  if (scales->rows <= MAX_WHOLE_ORDER) {
    TV_CALL(job, TV_ORGQR, &a->rows, &a->columns, &scales->rows, TV_MATRIX(a), scales->data, TV_WORK,
            &job->info);
    job->results[0] = *a;
    return;
  }
  reflections all = prepare(job, a, &job->results[0], scales->rows);
  tv_spread(job->pool, tv_ceil_divide(all.count, PANEL), make_triangles, &all);
  tv_spread(job->pool, tv_ceil_divide(a->columns, BLOCK), form_blocks, &all);
}
