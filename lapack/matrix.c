// Element access, copies and transposition, for the work around LAPACK's calls.
#include "lapack/matrix.h"

#include "base/integers.h"
#include "lapack/kernels.h"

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

// Without their signs, floats are ordered as their bits are, with NaN last.
__attribute__((always_inline)) static inline double largest_real(const char *reals, int64_t count,
                                                                 bool is_double) {
  uint64_t largest = 0;
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits = 0;
    uint32_t single_bits = 0;
    if (is_double)
      memcpy(&bits, reals + 8 * i, 8);
    else
      memcpy(&single_bits, reals + 4 * i, 4);
    bits = is_double ? bits << 1 : single_bits << 1;
    largest = bits > largest ? bits : largest;
  }
  union {
    uint64_t bits;
    double value;
  } wide = {largest >> 1};
  union {
    uint32_t bits;
    float value;
  } narrow = {(uint32_t)(largest >> 1)};
  double value = is_double ? wide.value : narrow.value;
  return isnan(value) ? INFINITY : value;
}

double tv_matrix_largest(tv_matrix matrix, tv_matrix_part part, int first) {
  double largest = 0;
  for (int column = 0; column < matrix.columns && matrix.rows; column++) {
    int begin = part == TV_LOWER ? first + column : 0,
        end = part == TV_UPPER ? first + column + 1 : matrix.rows;
    const char *reals = tv_matrix_at(&matrix, begin, column);
    int64_t count = (int64_t)(end - begin) * (1 + tv_is_complex(matrix.element));
    largest = fmax(largest, tv_real_element(matrix.element) == TV_F64 ? largest_real(reals, count, true)
                                                                      : largest_real(reals, count, false));
  }
  return largest;
}

static size_t column_bytes(const tv_matrix *matrix) {
  return (size_t)matrix->rows * (size_t)tv_elements[matrix->element].bytes;
}

void tv_matrix_zero(tv_matrix matrix) {
  for (int column = 0; column < matrix.columns && matrix.rows; column++)
    memset(tv_matrix_at(&matrix, 0, column), 0, column_bytes(&matrix));
}

void tv_matrix_identity(tv_matrix matrix, int first) {
  tv_matrix_zero(matrix);
  for (int column = (int)tv_max(-first, 0); column < tv_min(matrix.columns, matrix.rows - first); column++)
    tv_matrix_set(&matrix, first + column, column, 1);
}

void tv_matrix_conjugate(tv_matrix matrix) {
  for (int column = 0; tv_is_complex(matrix.element) && column < matrix.columns; column++) {
    void *parts = tv_matrix_at(&matrix, 0, column);
    for (int64_t i = 1; i < 2LL * matrix.rows; i += 2) {
      if (matrix.element == TV_C64)
        ((float *)parts)[i] *= -1;
      else
        ((double *)parts)[i] *= -1;
    }
  }
}

void tv_matrix_copy(tv_matrix to, tv_matrix from) {
  int run = to.stride == from.rows && from.stride == from.rows ? from.columns : 1;
  for (int column = 0; column < from.columns && from.rows; column += run)
    memcpy(tv_matrix_at(&to, 0, column), tv_matrix_at(&from, 0, column), (size_t)run * column_bytes(&from));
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
  int bytes = tv_elements[from->element].bytes;
  const tv_kernels *kernels =
      bytes <= 8 && from->columns >= 4 ? tv_kernels_for(bytes == 4 ? TV_F32 : TV_F64) : NULL;
  int first = kernels ? kernels->transpose(to, from) : 0;
  if (first == from->columns)
    return;
  tv_matrix rest = tv_trailing(*from, 0, first);
  if (bytes == 4)
    transpose(tv_matrix_at(to, first, 0), 4LL * to->stride, &rest, 4);
  else if (bytes == 8)
    transpose(tv_matrix_at(to, first, 0), 8LL * to->stride, &rest, 8);
  else
    transpose(tv_matrix_at(to, first, 0), 16LL * to->stride, &rest, 16);
}
