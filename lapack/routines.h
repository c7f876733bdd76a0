// The routines, each for one matrix. compiler/decompose/linalg/linear_algebra.c gives their operands and
// results.
#ifndef TRIVET_LAPACK_ROUTINES_H
#define TRIVET_LAPACK_ROUTINES_H

#include "lapack/job.h"

typedef void tv_lapack_routine(tv_lapack_job *job);
// A variant that uses the pool. It sees each matrix where it lies, so as its transpose, and must leave its
// operands alone. It returns false, having written nothing, for matrices that the plain routine does better.
typedef bool tv_lapack_large_routine(tv_lapack_job *job);

// These three see each matrix as its transpose, and must leave their operands alone.
// Flags: lower.
tv_lapack_routine tv_lapack_cholesky;
// Flags: left, lower, transposed, conjugated, unit diagonal.
tv_lapack_routine tv_lapack_triangular_solve;
tv_lapack_routine tv_lapack_lu;

// Flags: perturb the pivots of a singular matrix.
tv_lapack_routine tv_lapack_tridiagonal_solve;

tv_lapack_routine tv_lapack_qr, tv_lapack_pivoted_qr, tv_lapack_form_q, tv_lapack_hessenberg;
// Flags: apply the adjoint.
tv_lapack_routine tv_lapack_apply_q_left, tv_lapack_apply_q_right;
// Flags: lower. eigh may lack its first result.
tv_lapack_routine tv_lapack_tridiagonal, tv_lapack_eigh;

// Flags: the first matrix among the results, if any, has the left eigenvectors.
tv_lapack_routine tv_lapack_eig;
tv_lapack_routine tv_lapack_schur;
// Flags: QR iteration in place of divide and conquer.
tv_lapack_routine tv_lapack_svd;

tv_lapack_large_routine tv_lapack_large_cholesky, tv_lapack_large_triangular_solve, tv_lapack_large_lu,
    tv_lapack_large_qr, tv_lapack_large_form_q, tv_lapack_large_apply_q_left, tv_lapack_large_apply_q_right,
    tv_lapack_large_hessenberg, tv_lapack_large_tridiagonal, tv_lapack_large_eigh, tv_lapack_large_svd;

#endif
