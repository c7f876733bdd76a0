// The routines of trivet.matrix_routine, by their textbook algorithms in f64. Eigenvectors and singular
// vectors are not unique, so eigh and the SVD have no definition here.
#include "compiler/ir/interpreter/evaluate.h"

#include <math.h>

typedef struct {
  double *entries;
  int64_t rows, columns, row_step, column_step;
} matrix;

#define AT(a, i, j) ((a).entries[(i) * (a).row_step + (j) * (a).column_step])

static matrix zeros(const tv_evaluation *op, int64_t rows, int64_t columns) {
  return (matrix){TV_NEW_ARRAY(op->arena, double, rows *columns), rows, columns, columns, 1};
}

static matrix transposed_if(bool condition, matrix a) {
  return condition ? (matrix){a.entries, a.columns, a.rows, a.column_step, a.row_step} : a;
}

static void swap_rows(matrix a, int64_t i, int64_t k) {
  for (int64_t j = 0; j < a.columns; j++) {
    double held = AT(a, i, j);
    AT(a, i, j) = AT(a, k, j);
    AT(a, k, j) = held;
  }
}

// Each routine overwrites its operands, sets its results, and returns whether it succeeded.

static bool lu(const tv_evaluation *op, matrix a, matrix *results) {
  matrix swaps = zeros(op, tv_min(a.rows, a.columns), 1), permutation = zeros(op, a.rows, 1);
  for (int64_t i = 0; i < a.rows; i++)
    AT(permutation, i, 0) = (double)i;
  for (int64_t k = 0; k < swaps.rows; k++) {
    int64_t best = k;
    for (int64_t i = k + 1; i < a.rows; i++)
      best = fabs(AT(a, i, k)) > fabs(AT(a, best, k)) ? i : best;
    AT(swaps, k, 0) = (double)best;
    swap_rows(a, k, best);
    swap_rows(permutation, k, best);
    for (int64_t i = k + 1; i < a.rows && AT(a, k, k) != 0; i++) {
      AT(a, i, k) /= AT(a, k, k);
      for (int64_t j = k + 1; j < a.columns; j++)
        AT(a, i, j) -= AT(a, i, k) * AT(a, k, j);
    }
  }
  memcpy(results, (matrix[]){a, swaps, permutation}, 3 * sizeof a);
  return true;
}

static bool cholesky(const tv_evaluation *op, matrix a, bool is_lower, matrix *results) {
  results[0] = zeros(op, a.rows, a.rows);
  matrix factor = transposed_if(!is_lower, results[0]);
  a = transposed_if(!is_lower, a);
  for (int64_t i = 0; i < a.rows; i++) {
    for (int64_t j = 0; j <= i; j++) {
      for (int64_t k = 0; k < j; k++)
        AT(a, i, j) -= AT(factor, i, k) * AT(factor, j, k);
      AT(factor, i, j) = i == j ? sqrt(AT(a, i, i)) : AT(a, i, j) / AT(factor, j, j);
    }
    if (AT(a, i, i) <= 0)
      return false;
  }
  return true;
}

static void substitute(matrix a, matrix x, bool is_lower, bool has_unit_diagonal) {
  for (int64_t step = 0; step < a.rows; step++) {
    int64_t i = is_lower ? step : a.rows - 1 - step;
    for (int64_t j = 0; j < x.columns; j++) {
      for (int64_t k = is_lower ? 0 : i + 1; k < (is_lower ? i : a.rows); k++)
        AT(x, i, j) -= AT(a, i, k) * AT(x, k, j);
      AT(x, i, j) /= has_unit_diagonal ? 1 : AT(a, i, i);
    }
  }
}

static bool triangular_solve(const matrix *operands, const int64_t *flags, matrix *results) {
  bool is_flipped = flags[2] == flags[0];
  results[0] = operands[1];
  substitute(transposed_if(is_flipped, operands[0]), transposed_if(!flags[0], results[0]),
             flags[1] != is_flipped, flags[4]);
  return true;
}

static bool tridiagonal_solve(const tv_evaluation *op, const matrix *operands, matrix *results) {
  matrix x = operands[3], a = zeros(op, x.rows, x.rows), factors[3];
  for (int64_t i = 0; i < a.rows; i++)
    for (int64_t j = tv_max(i - 1, 0); j < tv_min(i + 2, a.rows); j++)
      AT(a, i, j) = AT(operands[j - i + 1], i, 0);
  bool is_regular = lu(op, a, factors);
  for (int64_t i = 0; i < a.rows; i++) {
    swap_rows(x, i, (int64_t)AT(factors[1], i, 0));
    is_regular &= AT(a, i, i) != 0;
  }
  substitute(a, x, true, true);
  substitute(a, x, false, false);
  results[0] = x;
  return is_regular;
}

// By the reflector in column k of `vectors`.
static void reflect(matrix vectors, int64_t k, double tau, matrix x, int64_t first_column) {
  for (int64_t j = first_column; j < x.columns; j++) {
    double sum = AT(x, k, j);
    for (int64_t i = k + 1; i < x.rows; i++)
      sum += AT(vectors, i, k) * AT(x, i, j);
    for (int64_t i = k; i < x.rows; i++)
      AT(x, i, j) -= tau * sum * (i == k ? 1 : AT(vectors, i, k));
  }
}

static bool qr(const tv_evaluation *op, matrix a, matrix *results) {
  results[0] = a;
  results[1] = zeros(op, tv_min(a.rows, a.columns), 1);
  for (int64_t k = 0; k < results[1].rows; k++) {
    double alpha = AT(a, k, k), norm = 0;
    for (int64_t i = k + 1; i < a.rows; i++)
      norm = hypot(norm, AT(a, i, k));
    if (norm == 0)
      continue;
    double beta = AT(a, k, k) = -copysign(hypot(alpha, norm), alpha);
    for (int64_t i = k + 1; i < a.rows; i++)
      AT(a, i, k) /= alpha - beta;
    AT(results[1], k, 0) = (beta - alpha) / beta;
    reflect(a, k, AT(results[1], k, 0), a, k + 1);
  }
  return true;
}

static bool form_q(const tv_evaluation *op, matrix vectors, matrix taus, matrix *results) {
  results[0] = zeros(op, vectors.rows, vectors.columns);
  for (int64_t k = vectors.columns - 1; k >= 0; k--) {
    AT(results[0], k, k) = 1;
    if (k < taus.rows)
      reflect(vectors, k, AT(taus, k, 0), results[0], k);
  }
  return true;
}

static bool run_routine(const tv_evaluation *op, const matrix *operands, matrix *results) {
  const char *routine = tv_node_string(op->node, TV_ATTR_ROUTINE);
  const int64_t *flags = tv_node_integers(op->node, TV_ATTR_FLAGS).items;
  if (strcmp(routine, "lu") == 0)
    return lu(op, operands[0], results);
  if (strcmp(routine, "cholesky") == 0)
    return cholesky(op, operands[0], flags[0], results);
  if (strcmp(routine, "triangular_solve") == 0)
    return triangular_solve(operands, flags, results);
  if (strcmp(routine, "tridiagonal_solve") == 0)
    return tridiagonal_solve(op, operands, results);
  if (strcmp(routine, "qr") == 0)
    return qr(op, operands[0], results);
  if (strcmp(routine, "form_q") == 0)
    return form_q(op, operands[0], operands[1], results);
  tv_cannot_evaluate(op, routine);
}

void tv_evaluate_matrix_routine(const tv_evaluation *op) {
  int64_t batch = op->operands->type->dims[0];
  matrix *operands = TV_NEW_ARRAY(op->arena, matrix, op->node->operands.count);
  matrix *results = TV_NEW_ARRAY(op->arena, matrix, op->node->results.count);
  for (int64_t number = 0; number < batch; number++) {
    for (int i = 0; i < op->node->operands.count; i++) {
      const tv_array *array = &op->operands[i];
      operands[i] = zeros(op, array->type->dims[1], array->type->dims[2]);
      for (int64_t count = array->type->count / batch, k = 0; k < count; k++)
        operands[i].entries[k] = tv_real_at(array, number * count + k);
    }
    bool has_succeeded = run_routine(op, operands, results);
    for (int i = 0; i < op->node->results.count; i++) {
      const tv_array *array = &op->results[i];
      for (int64_t count = array->type->count / batch, k = 0; k < count; k++)
        array->bits[number * count + k] =
            tv_convert_bits(TV_F64, array->type->element,
                            tv_encode_real(TV_F64, has_succeeded ? results[i].entries[k] : NAN));
    }
  }
}
