// Element access and transposition, for the work around LAPACK's calls.
#include "lapack/matrix.h"

#include "base/integers.h"

#include <complex.h>
#include <math.h>
#include <string.h>

// So many columns are transposed side by side.
enum { BLOCK = 16 };

double complex tv_matrix_get(const tv_matrix *matrix, int row, int column) {
  const void *place = tv_matrix_at(matrix, row, column);
  switch (matrix->element) {
  case TV_F32:
    return *(const float *)place;
  case TV_F64:
    return *(const double *)place;
  case TV_C64:
    return *(const float complex *)place;
  default:
    return *(const double complex *)place;
  }
}

void tv_matrix_set(const tv_matrix *matrix, int row, int column, double complex value) {
  void *place = tv_matrix_at(matrix, row, column);
  if (matrix->element == TV_F32)
    *(float *)place = (float)creal(value);
  else if (matrix->element == TV_F64)
    *(double *)place = creal(value);
  else if (matrix->element == TV_C64)
    *(float complex *)place = (float complex)value;
  else
    *(double complex *)place = value;
}

bool tv_matrix_column_is_finite(const tv_matrix *matrix, int column, int begin, int end) {
  for (int row = begin; row < end; row++) {
    double complex value = tv_matrix_get(matrix, row, column);
    if (!isfinite(creal(value)) || !isfinite(cimag(value)))
      return false;
  }
  return true;
}

typedef uint32_t quad __attribute__((vector_size(16), aligned(4), may_alias));

// Transposes the square whose columns are 16 bytes long. Steps are in bytes.
__attribute__((always_inline)) static inline void
transpose_square(char *to, int64_t to_step, const char *from, int64_t from_step, int side) {
  quad lines[4];
  for (int i = 0; i < side; i++)
    lines[i] = *(const quad *)(from + i * from_step);
  if (side == 4) {
    quad a = lines[0], b = lines[1], c = lines[2], d = lines[3];
    lines[0] = (quad){a[0], b[0], a[1], b[1]};
    lines[1] = (quad){c[0], d[0], c[1], d[1]};
    lines[2] = (quad){a[2], b[2], a[3], b[3]};
    lines[3] = (quad){c[2], d[2], c[3], d[3]};
  }
  for (int i = 0; i + 1 < side; i += 2) {
    quad a = lines[i], b = lines[i + 1];
    lines[i] = (quad){a[0], a[1], b[0], b[1]};
    lines[i + 1] = (quad){a[2], a[3], b[2], b[3]};
  }
  for (int i = 0; i < side; i++)
    *(quad *)(to + i * to_step) = lines[i];
}

// Inlined for each element size, so that the copies become single moves.
__attribute__((always_inline)) static inline void transpose(char *to, int64_t to_step,
                                                            const tv_matrix *matrix, int64_t bytes) {
  const char *from = matrix->data;
  int side = (int)(sizeof(quad) / (size_t)bytes);
  int64_t from_step = matrix->stride * bytes, all_rows = matrix->rows, all_columns = matrix->columns;
  int64_t rows = all_rows / side * side, columns = all_columns / side * side;
  for (int64_t first = 0; first < columns; first += BLOCK)
    for (int64_t row = 0; row < rows; row += side)
      for (int64_t column = first; column < tv_min(first + BLOCK, columns); column += side)
        transpose_square(to + row * to_step + column * bytes, to_step,
                         from + column * from_step + row * bytes, from_step, side);
  for (int64_t column = 0; column < all_columns; column++)
    for (int64_t row = column < columns ? rows : 0; row < all_rows; row++)
      memcpy(to + row * to_step + column * bytes, from + column * from_step + row * bytes, (size_t)bytes);
}

void tv_transpose(const tv_matrix *to, const tv_matrix *from) {
  if (tv_elements[from->element].bytes == 4)
    transpose(to->data, 4LL * to->stride, from, 4);
  else if (tv_elements[from->element].bytes == 8)
    transpose(to->data, 8LL * to->stride, from, 8);
  else
    transpose(to->data, 16LL * to->stride, from, 16);
}
