// What eigh and the SVD share: the implicit QR iteration on a tridiagonal or bidiagonal matrix, for a group.
// Both take the steps of LAPACK's steqr and bdsqr, so up to an order of 25, where LAPACK uses those, the
// vectors usually have its signs.
//
// The lanes deflate the same row at the same time. A lane that has finished it, or whose unreduced block does
// not reach a row, rotates by zero there, so no result depends on another lane.
#ifndef TRIVET_COMPILER_CODEGEN_LINALG_SIMD_QR_ITERATION_H
#define TRIVET_COMPILER_CODEGEN_LINALG_SIMD_QR_ITERATION_H

#include "compiler/codegen/linalg/simd/householder.h"
#include "compiler/codegen/linalg/simd/refinement.h"

typedef struct {
  int64_t order;
  tv_view d, e; // the diagonal, and the one beside it; the caller sets these and the next two
  tv_tridiagonal original;
  // The products of the rotations, with a vector in each row: from the right, and for the SVD from the left.
  // They have no scratch if no vectors are wanted.
  tv_view rotations[2];
  tv_inst *scale, *norm; // the matrix was multiplied by the first, and its largest entry is then the second
  tv_inst *is_reversed;
  tv_inst *failures; // a variable, which is 0 where all is well
} tv_iteration;

typedef struct {
  tv_inst *cosine, *sine, *length;
} tv_rotation;

// Scales the matrix by a power of two, so that products of two entries neither overflow nor matter when they
// underflow. One that is not finite fails, and becomes zero. A symmetric one is given by its lower triangle.
tv_iteration tv_prepare_matrix(const tv_group *g, tv_view a, bool is_symmetric);
// Reverses the matrix in the lanes where `is_reversed`, so that sweeps in one direction serve both.
void tv_reverse_problem(const tv_group *g, const tv_iteration *problem);

// The size up to which an entry of `e` is negligible beside any other. `sweeps` counts each lane's sweeps for
// the present row. After very many the size is relaxed, and after twice that the lane fails.
tv_inst *tv_negligible_size(const tv_group *g, const tv_iteration *problem, tv_inst *sweeps);

tv_inst *tv_hypotenuse(const tv_group *g, tv_inst *x, tv_inst *y);
// `x`, negated where `model` is below zero.
tv_inst *tv_times_sign(const tv_group *g, tv_inst *x, tv_inst *model);
// The Givens rotation that takes (x, y) to (length, 0), as LAPACK's lartg; exactly the identity where y is 0.
tv_rotation tv_givens(const tv_group *g, tv_inst *x, tv_inst *y);
// Rotates rows i and i + 1, unless the matrix has no scratch.
void tv_rotate_rows(const tv_group *g, tv_view a, const tv_index *i, tv_inst *cosine, tv_inst *sine);

// Undoes the reversal, and sorts the rows: by ascending `d`, or by descending magnitude.
void tv_sort_problem(const tv_group *g, const tv_iteration *problem, bool by_magnitude);

// Vectors of `rows` entries: the rotations, extended by the identity and multiplied by the inner and then the
// outer reflectors.
typedef struct {
  int result;
  int64_t rows;
  tv_view rotations;
  tv_reflectors inner, outer;
  bool takes_signs;   // those of negative entries of `d` are negated
  bool is_transposed; // the result has them in its rows
} tv_vectors;

void tv_store_vectors(const tv_group *g, const tv_iteration *problem, tv_vectors vectors);
void tv_store_spectrum(const tv_group *g, const tv_iteration *problem, int result, bool are_magnitudes);

#endif
