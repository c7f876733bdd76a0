// Matrices as LAPACK takes them, of any element type. A vector is a matrix with one column.
#ifndef TRIVET_LAPACK_MATRIX_H
#define TRIVET_LAPACK_MATRIX_H

#include "base/element.h"

#include <stddef.h>

// Columns are contiguous, and start `stride` elements apart.
typedef struct {
  void *data;
  tv_element element;
  int rows, columns, stride;
} tv_matrix;

static inline void *tv_matrix_at(const tv_matrix *matrix, int row, int column) {
  size_t index = (size_t)column * (size_t)matrix->stride + (size_t)row;
  return (char *)matrix->data + index * (size_t)tv_elements[matrix->element].bytes;
}

static inline tv_matrix tv_matrix_block(const tv_matrix *matrix, int row, int column, int rows, int columns) {
  return (tv_matrix){tv_matrix_at(matrix, row, column), matrix->element, rows, columns, matrix->stride};
}

static inline tv_matrix tv_rows(tv_matrix matrix, int first, int count) {
  return tv_matrix_block(&matrix, first, 0, count, matrix.columns);
}

static inline tv_matrix tv_columns(tv_matrix matrix, int first, int count) {
  return tv_matrix_block(&matrix, 0, first, matrix.rows, count);
}

// From an entry to the last row and column.
static inline tv_matrix tv_trailing(tv_matrix matrix, int row, int column) {
  return tv_matrix_block(&matrix, row, column, matrix.rows - row, matrix.columns - column);
}

// A column from a row down.
static inline tv_matrix tv_column_from(tv_matrix matrix, int row, int column) {
  return tv_matrix_block(&matrix, row, column, matrix.rows - row, 1);
}

// A row of a matrix with no others.
static inline tv_matrix tv_as_column(tv_matrix row) {
  return (tv_matrix){row.data, row.element, row.columns, 1, row.columns};
}

// These two are for f32, f64, c64 and c128. A real matrix drops the imaginary part.
double _Complex tv_matrix_get(const tv_matrix *matrix, int row, int column);
void tv_matrix_set(const tv_matrix *matrix, int row, int column, double _Complex value);

typedef enum { TV_WHOLE, TV_LOWER, TV_UPPER } tv_matrix_part; // a triangle includes the diagonal

// The largest magnitude of a real or imaginary part; infinite if there is a NaN. The diagonal starts in row
// `first`.
double tv_matrix_largest(tv_matrix matrix, tv_matrix_part part, int first);

void tv_matrix_zero(tv_matrix matrix);
// Columns `first` and on of an identity.
void tv_matrix_identity(tv_matrix matrix, int first);
void tv_matrix_conjugate(tv_matrix matrix);
// These take their sizes from the source.
void tv_matrix_copy(tv_matrix to, tv_matrix from);
void tv_transpose(const tv_matrix *to, const tv_matrix *from);

#endif
