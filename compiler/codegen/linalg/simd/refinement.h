// Every sweep of the QR iteration adds its roundings, so the error grows with the order, unlike that of
// LAPACK's divide and conquer or dqds. One step of Newton's method removes most of it.
#ifndef TRIVET_COMPILER_CODEGEN_LINALG_SIMD_REFINEMENT_H
#define TRIVET_COMPILER_CODEGEN_LINALG_SIMD_REFINEMENT_H

#include "compiler/codegen/linalg/simd/group.h"

// A symmetric tridiagonal matrix. A bidiagonal one is held in the Golub-Kahan form, of twice its order, whose
// diagonal is zero and whose eigenvalues are the singular values and their negatives.
typedef struct {
  tv_view diagonal; // without scratch if it is zero
  tv_view squares;  // of the entries before the diagonal; without scratch if nothing is to be refined
} tv_tridiagonal;

tv_tridiagonal tv_save_tridiagonal(const tv_group *g, tv_view d, tv_view e, bool is_bidiagonal);
// The values are ascending eigenvalues, or descending singular values, and keep their order.
void tv_refine_values(const tv_group *g, tv_tridiagonal matrix, tv_view values);
// The matrix is square, and nearly orthogonal.
void tv_refine_vectors(const tv_group *g, tv_view q);

#endif
