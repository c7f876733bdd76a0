// Blocked right-looking LU with partial pivoting. Each block of columns is copied out with its rows
// contiguous, which makes swapping them cheap; BLAS sees its transpose. Only a panel at a time is transposed
// for LAPACK.
#include "base/integers.h"
#include "lapack/blas.h"
#include "lapack/routines.h"
#include "lapack/tasks.h"

enum { MIN_BLOCKED_ORDER = 32, MIN_BLOCKED_ELEMENTS = 96 * 96 };

typedef struct {
  tv_lapack_job *job;
  int rows, columns, swap_count, width;
  int *swaps;
  tv_matrix blocks;     // side by side
  tv_matrix transposed; // room for a panel
} factorisation;

// A singular matrix has an LU factorisation too, so LAPACK's INFO does not matter.
static void factor_transposed(tv_lapack_job *job, tv_matrix stored, tv_matrix room, int *swaps, int start) {
  tv_matrix a = tv_matrix_block(&room, 0, 0, stored.columns, stored.rows);
  int info;
  tv_transpose(&a, &stored);
  TV_CALL(job, TV_GETRF, &a.rows, &a.columns, TV_MATRIX(&a), swaps + start, &info);
  tv_transpose(&stored, &a);
  for (int i = 0; i < tv_min(a.rows, a.columns); i++)
    swaps[start + i] += start - 1; // LAPACK counts from 1
}

static void find_permutation(const tv_lapack_job *job) {
  const int *swaps = job->results[1].data;
  int *permutation = job->results[2].data;
  for (int row = 0; row < job->results[0].columns; row++)
    permutation[row] = row;
  for (int row = 0; row < job->results[1].columns; row++) {
    int held = permutation[row];
    permutation[row] = permutation[swaps[row]];
    permutation[swaps[row]] = held;
  }
}

void tv_lapack_lu(tv_lapack_job *job) {
  tv_matrix stored = job->results[0];
  if (job->results[1].columns)
    factor_transposed(job, stored, tv_job_matrix(job, job->element, stored.columns, stored.rows),
                      job->results[1].data, 0);
  find_permutation(job);
}

static tv_matrix block_at(const factorisation *lu, int block) {
  return tv_rows(tv_slot(lu->blocks, block), 0, (int)tv_min(lu->width, lu->columns - block * lu->width));
}

static void swap_rows(const factorisation *lu, tv_matrix block, int first, int end) {
  for (int row = first; row < end; row++)
    if (lu->swaps[row] != row)
      TV_CALL(lu->job, TV_SWAP, &block.rows, tv_matrix_at(&block, 0, row), TV_INT(1),
              tv_matrix_at(&block, 0, lu->swaps[row]), TV_INT(1));
}

static void load_block(void *context, int block, int slot) {
  (void)slot;
  const factorisation *lu = context;
  tv_matrix own = block_at(lu, block);
  tv_matrix_copy(own, tv_rows(lu->job->operands[0], block * lu->width, own.rows));
}

// The later panels' swaps have waited until now.
static void store_block(void *context, int block, int slot) {
  (void)slot;
  const factorisation *lu = context;
  tv_matrix own = block_at(lu, block);
  swap_rows(lu, own, (block + 1) * lu->width, lu->swap_count);
  tv_matrix_copy(tv_rows(lu->job->results[0], block * lu->width, own.rows), own);
}

static void factor_panel(void *context, int panel, int slot) {
  (void)slot;
  const factorisation *lu = context;
  int start = panel * lu->width;
  factor_transposed(lu->job, tv_trailing(block_at(lu, panel), 0, start), lu->transposed, lu->swaps, start);
}

static void update_block(void *context, int panel, int block, int slot) {
  (void)slot;
  const factorisation *lu = context;
  int start = panel * lu->width, width = (int)tv_min(lu->width, lu->swap_count - start),
      below = start + width;
  tv_matrix own = block_at(lu, block), top = tv_columns(own, start, width),
            factor = tv_rows(block_at(lu, panel), 0, width);
  swap_rows(lu, own, start, below);
  tv_trsm(lu->job, (tv_solve){.letter = 'N', .has_unit_diagonal = true}, tv_columns(factor, start, width),
          top);
  tv_gemm(lu->job, tv_trailing(own, 0, below), TV_SUBTRACT, "NN", top, tv_trailing(factor, 0, below));
}

bool tv_lapack_large_lu(tv_lapack_job *job) {
  factorisation lu = {.job = job,
                      .rows = job->results[0].columns,
                      .columns = job->results[0].rows,
                      .swap_count = job->results[1].columns,
                      .swaps = job->results[1].data};
  if (lu.swap_count < MIN_BLOCKED_ORDER || (int64_t)lu.rows * lu.columns < MIN_BLOCKED_ELEMENTS)
    return false;
  lu.width = tv_panel_width(lu.swap_count);
  int blocks = (int)tv_ceil_divide(lu.columns, lu.width),
      panels = (int)tv_ceil_divide(lu.swap_count, lu.width);
  int length = tv_job_workspace_size(job, (double)lu.rows * blocks);
  lu.blocks = tv_columns(tv_job_matrix(job, job->element, lu.width, length), 0, lu.rows);
  lu.transposed = tv_job_padded(job, job->element, lu.rows, lu.width);
  tv_run_tasks(job, blocks, load_block, &lu);
  tv_run_factorisation(job, &(tv_blocked_factorisation){panels, blocks, update_block, factor_panel, &lu});
  tv_run_tasks(job, blocks, store_block, &lu);
  find_permutation(job);
  return true;
}
