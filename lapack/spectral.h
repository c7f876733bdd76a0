// Prepares the input of an eigenvalue or singular value routine. On numbers that are not finite, iterations
// may print complaints or never end, so these fail the job, and return false.
#ifndef TRIVET_LAPACK_SPECTRAL_H
#define TRIVET_LAPACK_SPECTRAL_H

#include "lapack/job.h"

// Of the first operand.
bool tv_require_finite(tv_lapack_job *job, tv_matrix_part part);
// Divides by a power of two, where that is needed to bring the largest entry near 1.
bool tv_normalise(tv_lapack_job *job, tv_matrix a, tv_matrix_part part, int *out_exponent);
// Multiplies by it again, into a result that is a row.
void tv_store_values(tv_matrix row, const double *values, int exponent);

#endif
