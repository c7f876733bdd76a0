// Reductions to condensed forms, by Householder reflections from both sides. The matrices are padded
// (tv_job_padded), and the diagonals come in f64 whatever their type.
#ifndef TRIVET_LAPACK_REDUCTIONS_H
#define TRIVET_LAPACK_REDUCTIONS_H

#include "lapack/job.h"

// As LAPACK's sytrd does for the lower triangle.
void tv_tridiagonalise(tv_lapack_job *job, tv_matrix a, double *diagonal, double *beside, tv_matrix taus);

// To an upper bidiagonal. `a` is not wide, and its largest entry is near 1. It gets the left reflectors,
// below its diagonal, and `taus` their factors in its first column. The second column and `right`, which may
// be empty, get the right ones, for the matrix without its first column.
void tv_bidiagonalise(tv_lapack_job *job, tv_matrix a, double *diagonal, double *beside, tv_matrix taus,
                      tv_matrix right);

// As LAPACK's gehrd does.
void tv_reduce_to_hessenberg(tv_lapack_job *job, tv_matrix a, tv_matrix taus);

#endif
