// One thread's work on a run of matrices from a batch. A routine is called once for each, and runs under
// the job's arena, so it escapes when memory runs out.
#ifndef TRIVET_LAPACK_JOB_H
#define TRIVET_LAPACK_JOB_H

#include "base/arena.h"
#include "base/os/thread_pool.h"
#include "lapack/library.h"
#include "lapack/matrix.h"

enum { TV_JOB_MAX_ARRAYS = 4 };

typedef struct {
  const tv_lapack *library;
  tv_thread_pool *pool; // may be NULL
  tv_element element;   // of the first operand
  const int64_t *flags;
  tv_matrix operands[TV_JOB_MAX_ARRAYS], results[TV_JOB_MAX_ARRAYS];
  int result_count;
  int info; // LAPACK's INFO; unless the routine leaves it 0, every result becomes NaN

  tv_arena arena;
  TV_LIST(void *) scratch;
  int scratch_used;
  void *work;
  int work_count;
} tv_lapack_job;

// Memory for the present matrix. The next one gets the same again, so ask in the same order every time.
tv_matrix tv_job_matrix(tv_lapack_job *job, tv_element element, int rows, int columns);
void *tv_job_vector(tv_lapack_job *job, tv_element element, double count);
// The same, of the real type, for the arguments that only the complex functions have; else NULL.
void *tv_job_complex_only(tv_lapack_job *job, double count);
// Escapes unless LAPACK's integers can hold the size of a workspace.
int tv_job_workspace_size(tv_lapack_job *job, double count);

// Copies a whole matrix, or its transpose, on the pool if it is large.
void tv_job_copy(const tv_lapack_job *job, const tv_matrix *to, const tv_matrix *from, bool transposes);

// 1 or -1, as a scalar of the job's type or of its real type.
const void *tv_job_one(const tv_lapack_job *job, bool is_negative);

// Calls a function on the job's type. Null arguments are left out. TV_WORK stands for WORK and LWORK, whose
// size is asked for first; a routine has at most one such call.
#define TV_CALL(job, function, ...)                                                                          \
  tv_job_call(job, function, (const void *[]){__VA_ARGS__}, TV_COUNT_OF(((const void *[]){__VA_ARGS__})))
void tv_job_call(tv_lapack_job *job, tv_lapack_function function, const void *const *arguments, int count);

extern const char tv_work_marker;
#define TV_WORK (&tv_work_marker)
#define TV_INT(value) (&(int){value})
#define TV_MATRIX(matrix) (matrix)->data, &(matrix)->stride

// Calls `function` on ranges that cover 0 to `count - 1`, on the pool if there is one, in the default
// floating-point mode.
void tv_spread(tv_thread_pool *pool, int64_t count, tv_range_function *function, void *context);

#endif
