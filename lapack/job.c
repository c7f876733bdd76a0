// Scratch memory and workspace queries, so that a routine is little more than its call.
#include "lapack/job.h"

#include "base/integers.h"
#include "device/host_pages.h"

#include <complex.h>
#include <float.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>

// Large blocks are cached between calls, since fresh memory costs page faults.
enum { CACHE_LINE = 64, MIN_CACHED_BYTES = 32 << 10, MAX_CACHED_BYTES = 96 << 20, MAX_CACHED_BLOCKS = 32 };

// Nobody waits for the mutex: a thread that finds it taken does without the cache.
static struct {
  pthread_mutex_t mutex;
  tv_scratch blocks[MAX_CACHED_BLOCKS]; // the oldest first
  int count;
  int64_t bytes;
} cache = {.mutex = PTHREAD_MUTEX_INITIALIZER};

const char tv_work_marker;

static tv_scratch remove_cached(int index) {
  tv_scratch block = cache.blocks[index];
  memmove(&cache.blocks[index], &cache.blocks[index + 1], (size_t)(--cache.count - index) * sizeof block);
  cache.bytes -= block.bytes;
  return block;
}

static tv_scratch take_block(tv_lapack_job *job, int64_t bytes) {
  if (bytes < MIN_CACHED_BYTES) {
    char *data = tv_arena_allocate(&job->arena, (size_t)bytes + CACHE_LINE, 1);
    return (tv_scratch){data + -(uintptr_t)data % CACHE_LINE, bytes};
  }
  tv_scratch block = {0};
  if (pthread_mutex_trylock(&cache.mutex) == 0) {
    for (int i = cache.count - 1; i >= 0 && !block.data; i--)
      if (cache.blocks[i].bytes == bytes)
        block = remove_cached(i);
    pthread_mutex_unlock(&cache.mutex);
  }
  block = (tv_scratch){block.data ? block.data : tv_host_allocate(bytes), bytes};
  if (!block.data)
    tv_arena_escape(&job->arena, tv_out_of_memory());
  return block;
}

static void release_block(tv_scratch block) {
  if (block.bytes < MIN_CACHED_BYTES)
    return;
  if (block.bytes > MAX_CACHED_BYTES / 2 || pthread_mutex_trylock(&cache.mutex) != 0) {
    tv_host_release(block.data, block.bytes);
    return;
  }
  while (cache.count == MAX_CACHED_BLOCKS || cache.bytes + block.bytes > MAX_CACHED_BYTES) {
    tv_scratch oldest = remove_cached(0);
    tv_host_release(oldest.data, oldest.bytes);
  }
  cache.blocks[cache.count++] = block;
  cache.bytes += block.bytes;
  pthread_mutex_unlock(&cache.mutex);
}

void tv_job_clear(tv_lapack_job *job) {
  for (int i = 0; i < job->scratch.count; i++)
    release_block(job->scratch.items[i]);
  tv_arena_clear(&job->arena);
}

static tv_matrix with_memory(tv_lapack_job *job, tv_matrix matrix) {
  int64_t bytes;
  if (__builtin_mul_overflow(matrix.stride * tv_max(matrix.columns, 1), tv_elements[matrix.element].bytes,
                             &bytes))
    tv_arena_escape(&job->arena, tv_out_of_memory());
  if (job->scratch_used == job->scratch.count)
    TV_PUSH(&job->arena, &job->scratch, (tv_scratch){0});
  tv_scratch *block = &job->scratch.items[job->scratch_used++];
  if (block->bytes < bytes) {
    release_block(*block);
    *block = (tv_scratch){0};
    *block = take_block(job, bytes);
  }
  matrix.data = block->data;
  return matrix;
}

tv_matrix tv_job_matrix(tv_lapack_job *job, tv_element element, int rows, int columns) {
  return with_memory(job, (tv_matrix){NULL, element, rows, columns, (int)tv_max(rows, 1)});
}

tv_matrix tv_job_padded(tv_lapack_job *job, tv_element element, int rows, int columns) {
  int line = CACHE_LINE / tv_elements[element].bytes;
  int64_t lines = tv_ceil_divide(rows, line);
  int stride = (int)tv_min((lines + (lines % 8 == 0)) * line, INT_MAX);
  return with_memory(job, (tv_matrix){NULL, element, rows, columns, stride});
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
