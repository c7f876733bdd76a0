// Scaling by a power of two is exact, so it changes only what would have left the type's range.
#include "lapack/spectral.h"

#include "lapack/blas.h"
#include "lapack/tasks.h"

#include <math.h>

enum { LEAST_EXPONENT = -8, GREATEST_EXPONENT = 20 };

bool tv_require_finite(tv_lapack_job *job, tv_matrix_part part) {
  job->info = isinf(tv_matrix_largest(job->operands[0], part, 0)) != 0;
  return !job->info;
}

bool tv_normalise(tv_lapack_job *job, tv_matrix a, tv_matrix_part part, int *out_exponent) {
  double largest = tv_job_largest(job, a, part);
  job->info = isinf(largest) != 0;
  int exponent = job->info || largest == 0 ? 0 : ilogb(largest);
  exponent = *out_exponent = exponent < LEAST_EXPONENT || exponent > GREATEST_EXPONENT ? exponent : 0;
  // In two steps, since the whole factor may be out of range.
  for (int column = 0; exponent && column < a.columns; column++) {
    tv_scale(job, tv_columns(a, column, 1), ldexp(1, -exponent / 2));
    tv_scale(job, tv_columns(a, column, 1), ldexp(1, exponent / 2 - exponent));
  }
  return !job->info;
}

void tv_store_values(tv_matrix row, const double *values, int exponent) {
  for (int i = 0; i < row.columns; i++)
    tv_matrix_set(&row, 0, i, ldexp(values[i], exponent));
}
