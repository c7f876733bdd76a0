// Blocked right-looking LU with partial pivoting, on the row-major matrix itself, where swapping rows is
// cheap. BLAS sees its transpose. Only a panel of columns at a time is transposed for LAPACK.
//
// A panel takes one thread, so the next one is factored while the others update the trailing matrix
// (lookahead). The blocks depend on the matrix alone, so the number of threads never changes a result.
#include "base/integers.h"
#include "lapack/routines.h"

enum { MAX_WHOLE_ORDER = 128, MAX_NARROW_ORDER = 1536, NARROW_PANEL = 48, WIDE_PANEL = 128 };

typedef struct {
  tv_lapack_job *job;
  int rows, columns, swap_count;
  int usual_width;
  int *swaps;
  tv_matrix transposed; // room for a panel
  int start, width;     // of the panel that is finished, and updates the rest
  int next_width;
} factorisation;

static void *entry(const factorisation *lu, int row, int column) {
  return tv_matrix_at(&lu->job->results[0], column, row);
}

// A singular matrix has an LU factorisation too, so LAPACK's INFO does not matter.
static void factor_panel(const factorisation *lu, int start, int width) {
  int rows = lu->rows - start, info;
  tv_matrix stored = tv_matrix_block(&lu->job->results[0], start, start, width, rows);
  tv_transpose(&lu->transposed, &stored);
  TV_CALL(lu->job, TV_GETRF, &rows, &width, TV_MATRIX(&lu->transposed), lu->swaps + start, &info);
  tv_matrix factors = tv_matrix_block(&lu->transposed, 0, 0, rows, width);
  tv_transpose(&stored, &factors);
  for (int i = start; i < start + width; i++)
    lu->swaps[i] += start - 1; // LAPACK counts from 1
}

static void swap_rows(const factorisation *lu, int first_column, int count) {
  for (int row = lu->start; row < lu->start + lu->width; row++)
    if (lu->swaps[row] != row)
      TV_CALL(lu->job, TV_SWAP, &count, entry(lu, row, first_column), TV_INT(1),
              entry(lu, lu->swaps[row], first_column), TV_INT(1));
}

static void eliminate(const factorisation *lu, int first_column, int count) {
  tv_lapack_job *job = lu->job;
  int below = lu->start + lu->width, rest = lu->rows - below;
  void *top = entry(lu, lu->start, first_column);
  swap_rows(lu, first_column, count);
  TV_CALL(job, TV_TRSM, "R", "U", "N", "U", &count, &lu->width, tv_job_one(job, false),
          entry(lu, lu->start, lu->start), &lu->columns, top, &lu->columns);
  if (rest)
    TV_CALL(job, TV_GEMM, "N", "N", &count, &rest, &lu->width, tv_job_one(job, true), top, &lu->columns,
            entry(lu, below, lu->start), &lu->columns, tv_job_one(job, false), entry(lu, below, first_column),
            &lu->columns);
}

static int block_width(const factorisation *lu) {
  return 2 * lu->usual_width;
}

// Task 0 is the next panel, task 1 the columns to the left, and the others are blocks to the right.
static void run_tasks(void *context, int64_t begin, int64_t end) {
  const factorisation *lu = context;
  int next = lu->start + lu->width;
  for (int64_t task = begin; task < end; task++) {
    if (task == 0 && lu->next_width) {
      eliminate(lu, next, lu->next_width);
      factor_panel(lu, next, lu->next_width);
    } else if (task == 1 && lu->start) {
      swap_rows(lu, 0, lu->start);
    } else if (task > 1) {
      int first = next + lu->next_width + (int)(task - 2) * block_width(lu);
      eliminate(lu, first, (int)tv_min(block_width(lu), lu->columns - first));
    }
  }
}

static void factor(factorisation *lu) {
  int order = lu->swap_count;
  lu->usual_width = order <= MAX_WHOLE_ORDER ? order : order <= MAX_NARROW_ORDER ? NARROW_PANEL : WIDE_PANEL;
  lu->transposed = tv_job_matrix(lu->job, lu->job->element, lu->rows, lu->usual_width);
  lu->width = lu->usual_width;
  factor_panel(lu, 0, lu->width);
  if (lu->width == lu->columns)
    return;
  for (; lu->width; lu->start += lu->width, lu->width = lu->next_width) {
    lu->next_width = (int)tv_min(lu->usual_width, order - lu->start - lu->width);
    int further = lu->columns - lu->start - lu->width - lu->next_width;
    tv_spread(lu->job->pool, 2 + tv_ceil_divide(further, block_width(lu)), run_tasks, lu);
  }
}

void tv_lapack_lu(tv_lapack_job *job) {
  factorisation lu = {.job = job,
                      .rows = job->results[0].columns,
                      .columns = job->results[0].rows,
                      .swap_count = job->results[1].columns,
                      .swaps = job->results[1].data};
  if (lu.swap_count)
    factor(&lu);
  int *permutation = job->results[2].data;
  for (int row = 0; row < lu.rows; row++)
    permutation[row] = row;
  for (int row = 0; row < lu.swap_count; row++) {
    int held = permutation[row];
    permutation[row] = permutation[lu.swaps[row]];
    permutation[lu.swaps[row]] = held;
  }
}
