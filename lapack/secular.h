// The secular equation 1 + sum(z[i]^2 / (p[i] - x)) = 0, whose roots are the eigenvalues of diag(p) + z z'.
// For singular values, p and x stand for the squares of the poles and of the roots.
#ifndef TRIVET_LAPACK_SECULAR_H
#define TRIVET_LAPACK_SECULAR_H

#include "lapack/matrix.h"

// Arrays have room for a multiple of this.
enum { TV_SECULAR_LANES = 4 };

// The poles ascend strictly, no weight is zero, and the problem's norm is near 1. Root j lies above pole j.
// It is held as an offset from the nearer pole, so that its distance to every pole has a small relative
// error.
typedef struct {
  int count;
  bool is_squared;
  double *poles, *weights; // z[i]^2
  double *origins, *offsets;
} tv_secular_equation;

// Sets the root's origin and offset, and returns its value.
double tv_solve_secular(const tv_secular_equation *equation, int root);
// The weight for which the roots as found are exact. Vectors made from these are orthogonal (Gu and
// Eisenstat).
double tv_secular_weight(const tv_secular_equation *equation, int pole);

// Poles in any order, with their z, and two rows of the basis. Beyond the count, z and the rows are 0.
typedef struct {
  double *poles, *z, *rows[2];
  int first; // where the lowest pole is
} tv_secular_terms;

// Writes the root's eigenvector or right singular vector to `vectors[0]`, and its left one to `vectors[1]`:
// `vector_count` real columns, which are padded. Gives the rows' products with the former too.
void tv_secular_vectors(const tv_secular_equation *equation, const tv_secular_terms *terms, int root,
                        double *scratch, const tv_matrix *vectors, int vector_count, double *out_products);

#endif
