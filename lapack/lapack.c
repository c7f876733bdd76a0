// Runs a routine on each matrix of a batch. A call's matrices are row-major; most plain routines get
// column-major copies.
#include "lapack/lapack.h"

#include "base/integers.h"
#include "lapack/routines.h"
#include "lapack/tasks.h"

#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

// Smaller batches, in elements of the first result or operand, are not worth waking the pool for.
enum { MIN_SHARED_ELEMENTS = 2048, NONE = -1 };
// OpenBLAS has buffers for a fixed number of simultaneous callers, which the matrices of a batch share.
enum { MAX_THREADS = 48 };

typedef struct {
  const char *name;
  tv_lapack_routine *run;
  int overwritten;      // the operand that the first result starts out as, or NONE
  bool takes_transpose; // it works on the row-major arrays themselves
  tv_lapack_large_routine *run_large;
} routine;

#define ROUTINE(name) "lapack." #name, tv_lapack_##name
static const routine routines[] = {
    {ROUTINE(apply_q_left), 2, false, tv_lapack_large_apply_q_left},
    {ROUTINE(apply_q_right), 2, false, tv_lapack_large_apply_q_right},
    {ROUTINE(cholesky), 0, true, tv_lapack_large_cholesky},
    {ROUTINE(eig), NONE, false, NULL},
    {ROUTINE(eigh), NONE, false, tv_lapack_large_eigh},
    {ROUTINE(form_q), NONE, false, tv_lapack_large_form_q},
    {ROUTINE(hessenberg), 0, false, tv_lapack_large_hessenberg},
    {ROUTINE(lu), 0, true, tv_lapack_large_lu},
    {ROUTINE(pivoted_qr), 0, false, NULL},
    {ROUTINE(qr), 0, false, tv_lapack_large_qr},
    {ROUTINE(schur), 0, false, NULL},
    {ROUTINE(svd), NONE, false, tv_lapack_large_svd},
    {ROUTINE(triangular_solve), 1, true, tv_lapack_large_triangular_solve},
    {ROUTINE(tridiagonal), 0, false, tv_lapack_large_tridiagonal},
    {ROUTINE(tridiagonal_solve), 3, false, NULL},
};

typedef struct {
  const routine *routine;
  const tv_lapack *library;
  tv_thread_pool *pool;
  int threads_per_matrix;
  const tv_host_call *call;
  void *const *data;
  _Atomic(tv_status *) failure;
} batch;

typedef struct {
  const batch *whole;
  int64_t begin, end;
  tv_lapack_job job;
} share;

static int64_t batch_size(const tv_host_call *call) {
  return call->parameters.items[0];
}

static const int64_t *description_of(const tv_host_call *call, int array) {
  return call->parameters.items + 1 + 3LL * array;
}

// One matrix of an array where it lies. Read as column-major, it is the transpose.
static tv_matrix stored_matrix(const batch *whole, int array, int64_t index) {
  const int64_t *description = description_of(whole->call, array);
  int rows = (int)description[2], columns = (int)description[1];
  tv_matrix matrix = {whole->data[array], (tv_element)description[0], rows, columns, rows};
  if (matrix.data)
    matrix.data = (char *)matrix.data + index * rows * columns * tv_elements[matrix.element].bytes;
  return matrix;
}

static void point_at_arrays(const batch *whole, tv_lapack_job *job, int64_t index) {
  const tv_host_call *call = whole->call;
  for (int i = 0; i < call->operand_count; i++)
    job->operands[i] = stored_matrix(whole, i, index);
  for (int i = 0; i < job->result_count; i++)
    job->results[i] = stored_matrix(whole, call->operand_count + i, index);
}

static void load_copies(const batch *whole, tv_lapack_job *job, int64_t index) {
  const tv_host_call *call = whole->call;
  for (int i = 0; i < call->operand_count; i++) {
    tv_matrix stored = stored_matrix(whole, i, index);
    job->operands[i] = tv_job_matrix(job, stored.element, stored.columns, stored.rows);
    tv_job_copy(job, &job->operands[i], &stored, true);
  }
  int overwritten = whole->routine->overwritten;
  for (int i = 0; i < job->result_count; i++) {
    tv_matrix stored = stored_matrix(whole, call->operand_count + i, index);
    job->results[i] = i == 0 && overwritten != NONE
                          ? job->operands[overwritten]
                          : tv_job_matrix(job, stored.element, stored.columns, stored.rows);
  }
}

static void fill_with_nan(const tv_matrix *matrix) {
  for (int column = 0; column < matrix->columns; column++)
    for (int row = 0; row < matrix->rows; row++)
      tv_matrix_set(matrix, row, column, __builtin_complex((double)NAN, (double)NAN));
}

static void store(const batch *whole, const tv_lapack_job *job, int64_t index, bool has_copies) {
  for (int i = 0; i < job->result_count; i++) {
    tv_matrix stored = stored_matrix(whole, whole->call->operand_count + i, index);
    if (job->info && stored.element != TV_I32)
      fill_with_nan(&stored);
    else if (has_copies)
      tv_job_copy(job, &stored, &job->results[i], true);
  }
}

// Returns whether the results are in copies.
static bool run_matrix(const batch *whole, tv_lapack_job *job, int64_t index) {
  const routine *chosen = whole->routine;
  job->scratch_used = 0;
  job->info = 0;
  point_at_arrays(whole, job, index);
  if (chosen->run_large && chosen->run_large(job))
    return false;
  if (chosen->takes_transpose)
    tv_job_copy(job, &job->results[0], &job->operands[chosen->overwritten], false);
  else
    load_copies(whole, job, index);
  chosen->run(job);
  return !chosen->takes_transpose;
}

static tv_status *run_matrices(void *context) {
  share *own = context;
  for (int64_t index = own->begin; index < own->end; index++)
    store(own->whole, &own->job, index, run_matrix(own->whole, &own->job, index));
  return NULL;
}

static void run_share(void *context, int64_t begin, int64_t end) {
  batch *whole = context;
  const tv_host_call *call = whole->call;
  share own = {whole,
               begin,
               end,
               {.library = whole->library,
                .pool = whole->pool,
                .most_threads = whole->threads_per_matrix,
                .element = stored_matrix(whole, 0, 0).element,
                .flags = description_of(call, call->arrays.count),
                .result_count = call->arrays.count - call->operand_count}};
  fenv_t host_mode;
  fegetenv(&host_mode);
  fesetenv(FE_DFL_ENV);
  tv_status *status = tv_arena_run(&own.job.arena, run_matrices, &own);
  fesetenv(&host_mode);
  tv_job_clear(&own.job);
  if (status)
    tv_status_free(atomic_exchange(&whole->failure, status));
}

static tv_status *run_batch(batch *whole) {
  const tv_plan_array *arrays = whole->call->arrays.items;
  int64_t bytes = tv_max(arrays[0].bytes, arrays[whole->call->operand_count].bytes);
  int64_t count = batch_size(whole->call);
  if (count == 0)
    return NULL;
  bool is_shared = whole->pool && bytes / tv_elements[arrays[0].element].bytes >= MIN_SHARED_ELEMENTS;
  int threads = is_shared ? tv_thread_pool_size(whole->pool) : 1;
  // A batch that keeps every thread busy need not share out its matrices' panels too.
  whole->threads_per_matrix =
      count >= threads ? 1 : (int)tv_max(threads <= MAX_THREADS ? threads : MAX_THREADS / count, 1);
  if (is_shared && count > 1)
    tv_parallel_for_workers(whole->pool, MAX_THREADS, count, 1, run_share, whole);
  else
    run_share(whole, 0, count);
  return whole->failure;
}

tv_status *tv_lapack_run(tv_thread_pool *pool, const tv_host_call *call, void *const *data) {
  static pthread_mutex_t one_caller = PTHREAD_MUTEX_INITIALIZER;
  batch whole = {.call = call, .data = data};
  for (int i = 0; i < TV_COUNT_OF(routines) && !whole.routine; i++)
    if (strcmp(routines[i].name, call->name) == 0)
      whole.routine = &routines[i];
  if (!whole.routine)
    return tv_error(TV_INTERNAL, "the plan calls the unknown host routine \"%s\"", call->name);
  TV_TRY(tv_lapack_get(&whole.library));
  if (whole.library->is_reentrant) {
    whole.pool = pool;
    return run_batch(&whole);
  }
  pthread_mutex_lock(&one_caller);
  tv_status *status = run_batch(&whole);
  pthread_mutex_unlock(&one_caller);
  return status;
}
