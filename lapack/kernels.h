// Trivet's own BLAS kernels, for what a factorisation needs and OpenBLAS lacks: a gemm that packs only one
// operand, which suits narrow blocks, and products with vectors that read a matrix once for two results.
// blas.h is their interface, and falls back on OpenBLAS.
#ifndef TRIVET_LAPACK_KERNELS_H
#define TRIVET_LAPACK_KERNELS_H

#include "lapack/matrix.h"

#include <stdint.h>

enum { TV_LEAF_ORDER = 24, TV_LEAF_BYTES = 192 };

// c += sign * a * b, or c = the same. Nothing is empty.
typedef struct {
  tv_matrix a, b, c;
  bool transposes_a, transposes_b, accumulates;
  int sign;
} tv_product;

// A triangular matrix in the order of substitution: unknown j loses unknown i < j times
// `entries[i * known_step + j * unknown_step]`.
typedef struct {
  const void *entries;
  int64_t known_step, unknown_step;
  int order; // at most TV_LEAF_ORDER
  bool has_unit_diagonal;
} tv_leaf_system;

typedef struct {
  void (*gemm)(const tv_product *product);
  // y += alpha * a * x, and y += alpha * a' * x.
  void (*gemv)(double alpha, const tv_matrix *a, const void *x, void *y);
  void (*transposed_gemv)(double alpha, const tv_matrix *a, const void *x, void *y);
  // These two are as in blas.h.
  void (*symv_columns)(const tv_matrix *a, const void *x, void *y);
  void (*gemv_twice)(const tv_matrix *a, const void *x, void *y, void *r, void *z, bool is_chained);
  // Each unknown has TV_LEAF_BYTES of right-hand sides, `step` elements after those of the one before.
  void (*substitute)(const tv_leaf_system *system, void *x, int64_t step);
  // Of as many columns as fill whole vectors. Returns that number.
  int (*transpose)(const tv_matrix *to, const tv_matrix *from);
} tv_kernels;

// NULL for complex types, and on processors without AVX2.
const tv_kernels *tv_kernels_for(tv_element element);
// Whether OpenBLAS has wider vectors than these kernels.
bool tv_has_wider_vectors(void);

#endif
