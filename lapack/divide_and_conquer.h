// The spectra of tridiagonal and bidiagonal matrices, whose largest entry is near 1. The values replace the
// diagonal. The vectors' matrices are square, and of the job's type.
#ifndef TRIVET_LAPACK_DIVIDE_AND_CONQUER_H
#define TRIVET_LAPACK_DIVIDE_AND_CONQUER_H

#include "lapack/job.h"

// In ascending order. `vectors` may be empty, which changes no value.
void tv_tridiagonal_eigen(tv_lapack_job *job, int order, double *diagonal, double *beside, tv_matrix vectors);
// Of an upper bidiagonal, in descending order.
void tv_bidiagonal_svd(tv_lapack_job *job, double *diagonal, double *beside, tv_matrix u, tv_matrix v);

#endif
