// Triangular solves. Transposing the whole system changes its side and its triangle. Each task solves a block
// of right-hand sides; where there are too few, the steps of one solve are parallel instead.
//
// Leading zeros of a right-hand side stay zero, so a block starts at its first entry that is not. An inverse
// solves for a permuted identity, and saves a third of its work once the sides are sorted by that entry.
#include "base/integers.h"
#include "lapack/blas.h"
#include "lapack/routines.h"
#include "lapack/tasks.h"

#include <math.h>
#include <string.h>

enum {
  MIN_BLOCKED_FLOPS = 1 << 14,
  MIN_SPARSE_SIZE = 128,   // of the order and the sides, for seeking zeros
  MIN_SORTED_BYTES = 1536, // of a side; below, permuting costs more than it saves
  FEW_SIDES = 64,
  SIDE_UNIT_BYTES = 64,
};

static tv_solve solve_of(const tv_lapack_job *job) {
  return (tv_solve){.is_left = !job->flags[0],
                    .is_lower = !job->flags[1],
                    .letter = job->flags[3]   ? 'C'
                              : job->flags[2] ? 'T'
                                              : 'N',
                    .has_unit_diagonal = job->flags[4]};
}

static int side_count(const tv_lapack_job *job) {
  return job->flags[0] ? job->results[0].rows : job->results[0].columns;
}

// One right-hand side reads the matrix once, so it is not worth the packing that trsm does.
static bool is_vector(const tv_lapack_job *job) {
  return side_count(job) == 1 && !(job->flags[3] && tv_is_complex(job->element));
}

void tv_lapack_triangular_solve(tv_lapack_job *job) {
  const tv_matrix *a = &job->operands[0], *x = &job->results[0];
  if (is_vector(job))
    TV_CALL(job, TV_TRSV, job->flags[1] ? "U" : "L", job->flags[0] != job->flags[2] ? "T" : "N",
            job->flags[4] ? "U" : "N", &a->rows, TV_MATRIX(a), x->data, TV_INT(1));
  else
    tv_trsm(job, solve_of(job), *a, *x);
}

typedef struct {
  tv_lapack_job *job;
  tv_solve solve;
  int order;
  tv_parts parts;
  int *zeros;           // how many each side starts with; NULL if they are not used
  int *sorted, *places; // the sides by those, and the inverse; NULL if they keep their order
  tv_matrix blocks;
} system_of_sides;

// Of the array of all the sides, or of a block.
static char *entry(const system_of_sides *work, const tv_matrix *x, int side, int unknown) {
  return work->solve.is_left ? tv_matrix_at(x, unknown, side) : tv_matrix_at(x, side, unknown);
}

static bool is_zero(const char *number, int bytes) {
  uint32_t word = 0;
  for (int i = 0; i < bytes && !word; i += 4)
    memcpy(&word, number + i, 4);
  return !word;
}

static int leading_zeros(const system_of_sides *work, int side, int most) {
  const tv_matrix *b = &work->job->operands[1];
  int bytes = tv_elements[b->element].bytes, count = 0;
  bool is_forwards = tv_solves_forwards(work->solve);
  const char *first = entry(work, b, side, is_forwards ? 0 : work->order - 1);
  int64_t step = (is_forwards ? bytes : -bytes) * (int64_t)(work->solve.is_left ? 1 : b->stride);
  while (count < most && is_zero(first + count * step, bytes))
    count++;
  return count;
}

static void count_zeros(void *context, int part, int slot) {
  (void)slot;
  const system_of_sides *work = context;
  for (int side = tv_part_start(work->parts, part); side < tv_part_start(work->parts, part + 1); side++)
    work->zeros[side] = leading_zeros(work, side, work->order);
}

// A zero pivot, an infinity or a NaN would turn zeros into NaN.
static bool keeps_zeros(const system_of_sides *work) {
  const tv_matrix *a = &work->job->operands[0];
  for (int i = 0; i < work->order && !work->solve.has_unit_diagonal; i++)
    if (tv_matrix_get(a, i, i) == 0)
      return false;
  return !isinf(tv_job_largest(work->job, *a, work->solve.is_lower ? TV_LOWER : TV_UPPER));
}

// Unless a sample shows too few to repay it.
static void find_zeros(system_of_sides *work) {
  enum { SAMPLES = 8 };
  int count = work->parts.length, sparse = 0;
  for (int i = 0; i < SAMPLES; i++)
    sparse += leading_zeros(work, count / SAMPLES * i, work->order / 8) == work->order / 8;
  if (sparse < SAMPLES / 2 || !keeps_zeros(work))
    return;
  work->zeros = tv_job_vector(work->job, TV_I32, count);
  tv_run_tasks(work->job, work->parts.count, count_zeros, work);
}

// A counting sort, of sides that are rows, and that are not in order already.
static void sort_sides(system_of_sides *work) {
  int count = work->parts.length, falls = 0, *zeros = work->zeros;
  for (int side = 1; side < count; side++)
    falls += zeros[side] < zeros[side - 1];
  if (work->solve.is_left || falls == 0 || falls == count - 1)
    return;
  work->sorted = tv_job_vector(work->job, TV_I32, 2.0 * count);
  work->places = work->sorted + count;
  int *starts = tv_job_vector(work->job, TV_I32, work->order + 2.0);
  memset(starts, 0, ((size_t)work->order + 2) * sizeof(int));
  for (int side = 0; side < count; side++)
    starts[zeros[side] + 1]++;
  for (int i = 0; i < work->order; i++)
    starts[i + 1] += starts[i];
  for (int side = 0; side < count; side++) {
    work->places[side] = starts[zeros[side]]++;
    work->sorted[work->places[side]] = side;
  }
}

// Inlined for each element size, so that the copies become single moves.
__attribute__((always_inline)) static inline void gather(char *to, const char *from, const int *indices,
                                                         int count, size_t bytes) {
  for (int i = 0; i < count; i++)
    memcpy(to + (size_t)i * bytes, from + (size_t)indices[i] * bytes, bytes);
}

typedef struct {
  tv_matrix to, from, buffers;
  const int *rows;
  tv_parts parts;
} permutation;

static void permute_columns(void *context, int part, int slot) {
  const permutation *work = context;
  tv_matrix buffer = tv_slot(work->buffers, slot);
  int bytes = tv_elements[buffer.element].bytes;
  for (int column = tv_part_start(work->parts, part); column < tv_part_start(work->parts, part + 1);
       column++) {
    char *to = tv_matrix_at(&work->to, 0, column);
    tv_matrix_copy(buffer, tv_columns(work->from, column, 1));
    if (bytes == 4)
      gather(to, buffer.data, work->rows, buffer.rows, 4);
    else if (bytes == 8)
      gather(to, buffer.data, work->rows, buffer.rows, 8);
    else
      gather(to, buffer.data, work->rows, buffer.rows, 16);
  }
}

static void permute_into_result(tv_lapack_job *job, tv_matrix from, const int *rows) {
  tv_parts parts = tv_split_for_gemm(from.columns, 1);
  tv_matrix buffers = tv_job_slots(job, parts.count, from.element, from.rows, 1);
  tv_run_tasks(job, parts.count, permute_columns,
               &(permutation){job->results[0], from, buffers, rows, parts});
}

static tv_matrix sides(const system_of_sides *work, tv_matrix x, int first, int count) {
  return (work->solve.is_left ? tv_columns : tv_rows)(x, first, count);
}

// Sorted sides are in the result already. Others are copied to a compact block, which stays in the cache.
static void solve_block(void *context, int part, int slot) {
  const system_of_sides *work = context;
  const tv_lapack_job *job = work->job;
  int first = tv_part_start(work->parts, part), count = tv_part_length(work->parts, part);
  int skipped = work->zeros ? work->order : 0;
  for (int i = first; skipped && i < first + count; i++)
    skipped = (int)tv_min(skipped, work->zeros[work->sorted ? work->sorted[i] : i]);
  int start = tv_solves_forwards(work->solve) ? skipped : 0, order = work->order - skipped;
  tv_matrix result = sides(work, job->results[0], first, count);
  tv_matrix block = work->sorted ? result : sides(work, tv_slot(work->blocks, slot), 0, count);
  if (!work->sorted)
    tv_matrix_copy(block, sides(work, job->operands[1], first, count));
  tv_trsm(job, work->solve, tv_matrix_block(&job->operands[0], start, start, order, order),
          (work->solve.is_left ? tv_rows : tv_columns)(block, start, order));
  if (!work->sorted)
    tv_matrix_copy(result, block);
}

bool tv_lapack_large_triangular_solve(tv_lapack_job *job) {
  int order = job->operands[0].rows, count = side_count(job);
  if (is_vector(job) || (double)order * order * count < MIN_BLOCKED_FLOPS)
    return false;
  system_of_sides work = {.job = job, .solve = solve_of(job), .order = order};
  if (count < FEW_SIDES) {
    work.solve.is_parallel = true;
    tv_job_copy(job, &job->results[0], &job->operands[1], false);
    tv_trsm(job, work.solve, job->operands[0], job->results[0]);
    return true;
  }
  int unit = work.solve.is_left ? 6 : SIDE_UNIT_BYTES / tv_elements[job->element].bytes;
  work.parts = tv_split_for_gemm(count, unit);
  if (tv_min(order, count) >= MIN_SPARSE_SIZE)
    find_zeros(&work);
  if (work.zeros && (int64_t)order * tv_elements[job->element].bytes >= MIN_SORTED_BYTES)
    sort_sides(&work);
  int widest = tv_longest_part(work.parts);
  if (work.sorted)
    permute_into_result(job, job->operands[1], work.sorted);
  else
    work.blocks = tv_job_slots(job, work.parts.count, job->element, work.solve.is_left ? order : widest,
                               work.solve.is_left ? widest : order);
  tv_run_tasks(job, work.parts.count, solve_block, &work);
  if (work.sorted)
    permute_into_result(job, job->results[0], work.places);
  return true;
}
