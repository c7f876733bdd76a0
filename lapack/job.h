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
  void *data;
  int64_t bytes;
} tv_scratch;

typedef struct {
  const tv_lapack *library;
  tv_thread_pool *pool; // may be NULL
  int most_threads;     // for one matrix; at most 64, and 1 without a pool
  tv_element element;   // of the first operand
  const int64_t *flags;
  tv_matrix operands[TV_JOB_MAX_ARRAYS], results[TV_JOB_MAX_ARRAYS];
  int result_count;
  int info; // LAPACK's INFO; unless the routine leaves it 0, every result becomes NaN

  tv_arena arena;
  TV_LIST(tv_scratch) scratch;
  int scratch_used; // a stack's top: lowering it again gives back what was taken since
  void *work;
  int work_count;
} tv_lapack_job;

// Frees the job's memory.
void tv_job_clear(tv_lapack_job *job);

// Memory for the present matrix, with arbitrary contents. Only the job's own thread may ask.
tv_matrix tv_job_matrix(tv_lapack_job *job, tv_element element, int rows, int columns);
// The same, with columns that start on cache lines and do not compete for cache sets.
tv_matrix tv_job_padded(tv_lapack_job *job, tv_element element, int rows, int columns);
void *tv_job_vector(tv_lapack_job *job, tv_element element, double count);
// The same, of the real type, for the arguments that only the complex functions have; else NULL.
void *tv_job_complex_only(tv_lapack_job *job, double count);
// Escapes unless LAPACK's integers can hold the size of a workspace.
int tv_job_workspace_size(tv_lapack_job *job, double count);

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

#endif
