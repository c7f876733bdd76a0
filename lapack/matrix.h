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

// These two are for f32, f64, c64 and c128. A real matrix drops the imaginary part.
double _Complex tv_matrix_get(const tv_matrix *matrix, int row, int column);
void tv_matrix_set(const tv_matrix *matrix, int row, int column, double _Complex value);

// Whether rows `begin` to `end - 1` of a column are all finite.
bool tv_matrix_column_is_finite(const tv_matrix *matrix, int column, int begin, int end);

void tv_transpose(const tv_matrix *to, const tv_matrix *from);

#endif
