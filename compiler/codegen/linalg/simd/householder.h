// Householder reflectors for a group of matrices, with LAPACK's signs and packing: I - tau * v * v', where v
// lies in a column of a matrix, below a first entry of 1 that is not stored.
#ifndef TRIVET_COMPILER_CODEGEN_LINALG_SIMD_HOUSEHOLDER_H
#define TRIVET_COMPILER_CODEGEN_LINALG_SIMD_HOUSEHOLDER_H

#include "compiler/codegen/linalg/simd/group.h"

// Reflector k lies in column k, and starts in row k + `offset`.
typedef struct {
  tv_view vectors, taus;
  int offset;
} tv_reflectors;

// As many as there are columns with an entry at or below that row.
tv_reflectors tv_new_reflectors(const tv_group *g, tv_view matrix, int offset);
// Makes reflector k, which clears its column, and applies it to the columns after it.
void tv_clear_column(const tv_group *g, tv_reflectors all, const tv_index *k);
// Multiplies x from the left by reflector k, from `first_column` on.
void tv_reflect_columns(const tv_group *g, tv_reflectors all, const tv_index *k, tv_view x,
                        const tv_index *first_column);
// Multiplies x from the left by their product.
void tv_apply_reflectors(const tv_group *g, tv_reflectors all, tv_view x, bool x_is_identity);

#endif
