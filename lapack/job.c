// Scratch memory, workspace queries and threads, so that a routine is little more than its call.
#include "lapack/job.h"

#include "base/integers.h"

#include <complex.h>
#include <fenv.h>
#include <float.h>
#include <limits.h>
#include <string.h>

// OpenBLAS has buffers for a fixed number of simultaneous callers.
enum { MAX_SHARES = 48 };

const char tv_work_marker;

tv_matrix tv_job_matrix(tv_lapack_job *job, tv_element element, int rows, int columns) {
  tv_matrix matrix = {NULL, element, rows, columns, (int)tv_max(rows, 1)};
  if (job->scratch_used == job->scratch.count) {
    size_t count = (size_t)matrix.stride * (size_t)tv_max(columns, 1);
    TV_PUSH(&job->arena, &job->scratch,
            tv_arena_allocate(&job->arena, count, (size_t)tv_elements[element].bytes));
  }
  matrix.data = job->scratch.items[job->scratch_used++];
  return matrix;
}

int tv_job_workspace_size(tv_lapack_job *job, double count) {
  if (count > INT_MAX)
    tv_arena_escape(&job->arena,
                    tv_error(TV_RESOURCE_EXHAUSTED,
                             "a matrix of %d by %d needs a workspace that LAPACK's 32-bit integers "
                             "cannot count; use a smaller one",
                             job->operands[0].rows, job->operands[0].columns));
  return count < 1 ? 1 : (int)count;
}

void *tv_job_vector(tv_lapack_job *job, tv_element element, double count) {
  return tv_job_matrix(job, element, tv_job_workspace_size(job, count), 1).data;
}

void *tv_job_complex_only(tv_lapack_job *job, double count) {
  return tv_is_complex(job->element) ? tv_job_vector(job, tv_real_element(job->element), count) : NULL;
}

const void *tv_job_one(const tv_lapack_job *job, bool is_negative) {
  static const float singles[2][2] = {{1, 0}, {-1, 0}};
  static const double doubles[2][2] = {{1, 0}, {-1, 0}};
  return tv_real_element(job->element) == TV_F64 ? (const void *)doubles[is_negative] : singles[is_negative];
}

static void invoke(const tv_lapack_job *job, tv_lapack_function function, const void *const *arguments,
                   int count, void *work, int work_count) {
  const void *expanded[TV_LAPACK_MAX_ARGUMENTS];
  int used = 0;
  for (int i = 0; i < count; i++) {
    if (arguments[i] == TV_WORK)
      expanded[used++] = work;
    expanded[used++] = arguments[i] == TV_WORK ? &work_count : arguments[i];
  }
  tv_lapack_invoke(job->library, function, job->element, expanded, used);
}

static void provide_work(tv_lapack_job *job, tv_lapack_function function, const void *const *arguments,
                         int count) {
  tv_matrix answer = {tv_arena_allocate(&job->arena, 1, sizeof(double complex)), job->element, 1, 1, 1};
  invoke(job, function, arguments, count, answer.data, -1);
  // The size comes as a float, which may have been rounded down.
  job->work_count = tv_job_workspace_size(job, creal(tv_matrix_get(&answer, 0, 0)) * (1 + FLT_EPSILON));
  job->work =
      tv_arena_allocate(&job->arena, (size_t)job->work_count, (size_t)tv_elements[job->element].bytes);
}

void tv_job_call(tv_lapack_job *job, tv_lapack_function function, const void *const *arguments, int count) {
  for (int i = 0; i < count && !job->work; i++)
    if (arguments[i] == TV_WORK)
      provide_work(job, function, arguments, count);
  invoke(job, function, arguments, count, job->work, job->work_count);
}

typedef struct {
  int64_t count, share_count;
  tv_range_function *function;
  void *context;
} spread;

static void run_shares(void *context, int64_t begin, int64_t end) {
  const spread *loop = context;
  fenv_t host_mode;
  fegetenv(&host_mode);
  fesetenv(FE_DFL_ENV);
  loop->function(loop->context, loop->count * begin / loop->share_count,
                 loop->count * end / loop->share_count);
  fesetenv(&host_mode);
}

void tv_spread(tv_thread_pool *pool, int64_t count, tv_range_function *function, void *context) {
  spread loop = {count, tv_min(count, MAX_SHARES), function, context};
  if (pool && count > 1)
    tv_parallel_for(pool, loop.share_count, 1, run_shares, &loop);
  else if (count > 0)
    run_shares(&loop, 0, loop.share_count);
}

// Strips of so many columns of the source.
enum { STRIP = 64, LEAST_SHARED_COPY = 1 << 16 };

typedef struct {
  const tv_matrix *to, *from;
  bool transposes;
} copy;

static void copy_strips(void *context, int64_t begin, int64_t end) {
  const copy *work = context;
  int first = (int)begin * STRIP, count = (int)tv_min(end * STRIP, work->from->columns) - first;
  tv_matrix from = tv_matrix_block(work->from, 0, first, work->from->rows, count);
  if (work->transposes) {
    tv_matrix to = tv_matrix_block(work->to, first, 0, count, from.rows);
    tv_transpose(&to, &from);
  } else {
    memcpy(tv_matrix_at(work->to, 0, first), from.data,
           (size_t)from.rows * (size_t)count * (size_t)tv_elements[from.element].bytes);
  }
}

void tv_job_copy(const tv_lapack_job *job, const tv_matrix *to, const tv_matrix *from, bool transposes) {
  copy work = {to, from, transposes};
  int64_t count = (int64_t)from->rows * from->columns, strips = tv_ceil_divide(from->columns, STRIP);
  if (job->pool && count >= LEAST_SHARED_COPY)
    tv_parallel_for(job->pool, strips, 1, copy_strips, &work);
  else if (count)
    copy_strips(&work, 0, strips);
}
