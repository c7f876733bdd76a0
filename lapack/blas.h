// BLAS on matrices of any one type, which may be empty. Each runs on the calling thread, unless it says
// otherwise. As in BLAS, the letter N takes a matrix as it is, T transposed, and C as its adjoint. Vectors
// are contiguous.
#ifndef TRIVET_LAPACK_BLAS_H
#define TRIVET_LAPACK_BLAS_H

#include "lapack/job.h"

// What becomes of a product's destination.
typedef enum { TV_SET, TV_SET_NEGATED, TV_ADD, TV_SUBTRACT } tv_accumulation;

// `letters` has one for `a` and one for `b`.
void tv_gemm(const tv_lapack_job *job, tv_matrix c, tv_accumulation how, const char *letters, tv_matrix a,
             tv_matrix b);
// y += alpha * a * x, with the letter N or C.
void tv_gemv(const tv_lapack_job *job, void *y, double _Complex alpha, char letter, tv_matrix a,
             const void *x);
// Adds to y what some columns of a Hermitian matrix, and their mirror images, give in a product with x. `a`
// starts on the diagonal, and only its lower part is read. It is square, or has a multiple of 4 columns.
void tv_symv_columns(const tv_lapack_job *job, void *y, tv_matrix a, const void *x);
// With t = a' * x: y += t, r -= t if `is_chained`, and then z += a * r. The matrix comes from memory once.
void tv_gemv_twice(const tv_lapack_job *job, tv_matrix a, const void *x, void *y, void *r, void *z,
                   bool is_chained);

// These three are for one column.
void tv_axpy(const tv_lapack_job *job, void *y, double _Complex alpha, tv_matrix x);
void tv_scale(const tv_lapack_job *job, tv_matrix x, double _Complex alpha);
double _Complex tv_dot(const tv_lapack_job *job, tv_matrix conjugated, const void *x);
// Of real columns: (x, y) = (c * x + s * y, c * y - s * x).
void tv_rotate(const tv_lapack_job *job, tv_matrix x, void *y, double c, double s);

typedef struct {
  bool is_left, is_lower;
  char letter;
  bool has_unit_diagonal;
  bool is_parallel; // its gemms use the pool
} tv_solve;

// Whether the first unknown is the first to be found.
bool tv_solves_forwards(tv_solve solve);
// Overwrites the right-hand sides with the solution.
void tv_trsm(const tv_lapack_job *job, tv_solve solve, tv_matrix a, tv_matrix x);

#endif
