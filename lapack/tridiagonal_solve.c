// Tridiagonal systems, by elimination with partial pivoting.
#include "lapack/routines.h"

#include <complex.h>
#include <float.h>
#include <math.h>

static double largest_magnitude(const tv_matrix *matrix, int row_count) {
  double largest = 0;
  for (int column = 0; column < matrix->columns; column++)
    for (int row = 0; row < row_count; row++)
      largest = fmax(largest, cabs(tv_matrix_get(matrix, row, column)));
  return largest;
}

// Moves the pivots that would make the solution overflow away from zero, by a rounding error of the factor.
static void perturb_pivots(const tv_matrix *pivots, double factor_size, double right_side_size) {
  bool is_double = tv_real_element(pivots->element) == TV_F64;
  double smallest = (is_double ? DBL_MIN : FLT_MIN) * fmax(right_side_size, 1);
  double step = fmax((is_double ? DBL_EPSILON : FLT_EPSILON) * factor_size, smallest);
  for (int row = 0; row < pivots->rows; row++) {
    double complex pivot = tv_matrix_get(pivots, row, 0);
    if (cabs(pivot) < smallest)
      tv_matrix_set(pivots, row, 0, pivot + copysign(step, creal(pivot)));
  }
}

void tv_lapack_tridiagonal_solve(tv_lapack_job *job) {
  tv_matrix *diagonal = &job->operands[1], *upper = &job->operands[2], *x = &job->results[0];
  int order = x->rows;
  void *lower = tv_matrix_at(&job->operands[0], 1, 0);
  tv_matrix fill = tv_job_matrix(job, job->element, order, 1);
  void *swaps = tv_job_vector(job, TV_I32, order);
  TV_CALL(job, TV_GTTRF, &order, lower, diagonal->data, upper->data, fill.data, swaps, &job->info);
  if (job->flags[0]) {
    double off_diagonal_size = fmax(largest_magnitude(upper, order - 1), largest_magnitude(&fill, order - 2));
    perturb_pivots(diagonal, fmax(largest_magnitude(diagonal, order), off_diagonal_size),
                   largest_magnitude(x, order));
  } else if (job->info) {
    return;
  }
  TV_CALL(job, TV_GTTRS, "N", &order, &x->columns, lower, diagonal->data, upper->data, fill.data, swaps,
          TV_MATRIX(x), &job->info);
}
