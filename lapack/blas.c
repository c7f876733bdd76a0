// Chooses between Trivet's kernels and OpenBLAS's. A triangular solve is halved recursively, so that most of
// it is gemm.
#include "lapack/blas.h"

#include "base/integers.h"
#include "lapack/kernels.h"
#include "lapack/tasks.h"

#include <complex.h>

enum {
  MIN_WIDE_SIZE = 16,       // from which a gemm gains more by wide vectors than it loses by packing
  CACHED_COLUMNS = 16,      // that a second gemv still finds in the cache
  MIN_TASK_FLOPS = 1 << 18, // of a parallel gemm
};

// Also serves as a real number, which is its first part.
typedef union {
  float complex narrow;
  double complex wide;
} scalar;

static scalar scalar_of(tv_element element, double complex value) {
  return tv_real_element(element) == TV_F64 ? (scalar){.wide = value}
                                            : (scalar){.narrow = (float complex)value};
}

#define CALL(job, function, element, ...)                                                                    \
  tv_lapack_invoke((job)->library, function, element, (const void *[]){__VA_ARGS__},                         \
                   TV_COUNT_OF(((const void *[]){__VA_ARGS__})))

void tv_gemm(const tv_lapack_job *job, tv_matrix c, tv_accumulation how, const char *letters, tv_matrix a,
             tv_matrix b) {
  tv_product product = {a,
                        b,
                        c,
                        letters[0] != 'N',
                        letters[1] != 'N',
                        how == TV_ADD || how == TV_SUBTRACT,
                        how == TV_SET || how == TV_ADD ? 1 : -1};
  int depth = product.transposes_a ? a.rows : a.columns;
  int64_t least = tv_min(depth, tv_min(c.rows, c.columns));
  const tv_kernels *kernels = tv_kernels_for(c.element);
  if (least == 0 && !product.accumulates)
    tv_matrix_zero(c);
  if (least == 0)
    return;
  if (kernels && (least < MIN_WIDE_SIZE || !tv_has_wider_vectors())) {
    kernels->gemm(&product);
    return;
  }
  scalar alpha = scalar_of(c.element, product.sign), beta = scalar_of(c.element, product.accumulates);
  CALL(job, TV_GEMM, c.element, letters, letters + 1, &c.rows, &c.columns, &depth, &alpha, TV_MATRIX(&a),
       TV_MATRIX(&b), &beta, TV_MATRIX(&c));
}

void tv_gemv(const tv_lapack_job *job, void *y, double complex alpha, char letter, tv_matrix a,
             const void *x) {
  const tv_kernels *kernels = tv_kernels_for(a.element);
  if (a.rows == 0 || a.columns == 0)
    return;
  if (kernels) {
    (letter == 'N' ? kernels->gemv : kernels->transposed_gemv)(creal(alpha), &a, x, y);
    return;
  }
  scalar factor = scalar_of(a.element, alpha), one = scalar_of(a.element, 1);
  CALL(job, TV_GEMV, a.element, &letter, &a.rows, &a.columns, &factor, TV_MATRIX(&a), x, TV_INT(1), &one, y,
       TV_INT(1));
}

static void *entry(const void *vector, const tv_matrix *like, int index) {
  return (char *)vector + (size_t)index * (size_t)tv_elements[like->element].bytes;
}

void tv_symv_columns(const tv_lapack_job *job, void *y, tv_matrix a, const void *x) {
  const tv_kernels *kernels = tv_kernels_for(a.element);
  if (kernels) {
    kernels->symv_columns(&a, x, y);
    return;
  }
  scalar one = scalar_of(a.element, 1);
  for (int first = 0; first < a.columns; first += CACHED_COLUMNS) {
    int width = (int)tv_min(CACHED_COLUMNS, a.columns - first), next = first + width;
    CALL(job, TV_SYMV, a.element, "L", &width, &one, tv_matrix_at(&a, first, first), &a.stride,
         entry(x, &a, first), TV_INT(1), &one, entry(y, &a, first), TV_INT(1));
    tv_matrix below = tv_matrix_block(&a, next, first, a.rows - next, width);
    tv_gemv(job, entry(y, &a, first), 1, 'C', below, entry(x, &a, next));
    tv_gemv(job, entry(y, &a, next), 1, 'N', below, entry(x, &a, first));
  }
}

void tv_gemv_twice(const tv_lapack_job *job, tv_matrix a, const void *x, void *y, void *r, void *z,
                   bool is_chained) {
  const tv_kernels *kernels = tv_kernels_for(a.element);
  if (kernels) {
    kernels->gemv_twice(&a, x, y, r, z, is_chained);
    return;
  }
  for (int first = 0; first < a.columns; first += CACHED_COLUMNS) {
    tv_matrix some = tv_columns(a, first, (int)tv_min(CACHED_COLUMNS, a.columns - first));
    tv_matrix dots = {(double complex[CACHED_COLUMNS]){0}, a.element, some.columns, 1, CACHED_COLUMNS};
    tv_gemv(job, dots.data, 1, 'C', some, x);
    tv_axpy(job, entry(y, &a, first), 1, dots);
    if (is_chained)
      tv_axpy(job, entry(r, &a, first), -1, dots);
    tv_gemv(job, z, 1, 'N', some, entry(r, &a, first));
  }
}

void tv_axpy(const tv_lapack_job *job, void *y, double complex alpha, tv_matrix x) {
  scalar factor = scalar_of(x.element, alpha);
  CALL(job, TV_AXPY, x.element, &x.rows, &factor, x.data, TV_INT(1), y, TV_INT(1));
}

void tv_scale(const tv_lapack_job *job, tv_matrix x, double complex alpha) {
  scalar factor = scalar_of(x.element, alpha);
  CALL(job, TV_SCAL, x.element, &x.rows, &factor, x.data, TV_INT(1));
}

double complex tv_dot(const tv_lapack_job *job, tv_matrix conjugated, const void *x) {
  tv_matrix sum = {&(scalar){.wide = 0}, conjugated.element, 1, 1, 1};
  tv_gemv(job, sum.data, 1, 'C', conjugated, x);
  return tv_matrix_get(&sum, 0, 0);
}

void tv_rotate(const tv_lapack_job *job, tv_matrix x, void *y, double c, double s) {
  scalar cosine = scalar_of(x.element, c), sine = scalar_of(x.element, s);
  CALL(job, TV_ROT, x.element, &x.rows, x.data, TV_INT(1), y, TV_INT(1), &cosine, &sine);
}

bool tv_solves_forwards(tv_solve solve) {
  return (solve.is_left == solve.is_lower) == (solve.letter == 'N');
}

static tv_matrix unknowns(tv_solve solve, tv_matrix x, int first, int count) {
  return (solve.is_left ? tv_rows : tv_columns)(x, first, count);
}

// The kernel wants each unknown's right-hand sides side by side, and a fixed number of them.
static void substitute(const tv_kernels *kernels, tv_solve solve, tv_matrix a, tv_matrix x) {
  int width = TV_LEAF_BYTES / tv_elements[a.element].bytes, count = solve.is_left ? x.columns : x.rows;
  int direction = tv_solves_forwards(solve) ? 1 : -1, start = direction > 0 ? 0 : a.rows - 1;
  bool is_known_a_row = solve.is_left != (solve.letter == 'N');
  tv_leaf_system system = {tv_matrix_at(&a, start, start), direction * (is_known_a_row ? 1 : a.stride),
                           direction * (is_known_a_row ? a.stride : 1), a.rows, solve.has_unit_diagonal};
  _Alignas(64) char bytes[TV_LEAF_ORDER * TV_LEAF_BYTES];
  for (int first = 0; first < count; first += width) {
    tv_matrix sides = (solve.is_left ? tv_columns : tv_rows)(x, first, (int)tv_min(width, count - first));
    tv_matrix buffer = {bytes, a.element, (int)tv_min(width, count - first), a.rows, width};
    bool is_in_place = !solve.is_left && buffer.rows == width;
    if (buffer.rows < width)
      tv_matrix_zero(tv_rows(buffer, 0, width));
    if (is_in_place)
      buffer = sides;
    else if (solve.is_left)
      tv_transpose(&buffer, &sides);
    else
      tv_matrix_copy(buffer, sides);
    kernels->substitute(&system, tv_matrix_at(&buffer, 0, start), (int64_t)direction * buffer.stride);
    if (solve.is_left)
      tv_transpose(&sides, &buffer);
    else if (!is_in_place)
      tv_matrix_copy(sides, buffer);
  }
}

// Subtracts what the known unknowns contribute to the others.
typedef struct {
  const tv_lapack_job *job;
  tv_solve solve;
  tv_matrix coupling, known, others;
  tv_parts parts; // of the others
} elimination;

static void eliminate(void *context, int part, int slot) {
  (void)slot;
  const elimination *work = context;
  tv_solve solve = work->solve;
  int first = tv_part_start(work->parts, part), count = tv_part_length(work->parts, part);
  tv_matrix coupling =
      (solve.is_left == (solve.letter == 'N') ? tv_rows : tv_columns)(work->coupling, first, count);
  tv_matrix others = unknowns(solve, work->others, first, count);
  if (solve.is_left)
    tv_gemm(work->job, others, TV_SUBTRACT, (char[]){solve.letter, 'N'}, coupling, work->known);
  else
    tv_gemm(work->job, others, TV_SUBTRACT, (char[]){'N', solve.letter}, work->known, coupling);
}

void tv_trsm(const tv_lapack_job *job, tv_solve solve, tv_matrix a, tv_matrix x) {
  const tv_kernels *kernels = tv_kernels_for(a.element);
  if (a.rows == 0 || x.rows == 0 || x.columns == 0)
    return;
  if (kernels && a.rows <= TV_LEAF_ORDER) {
    substitute(kernels, solve, a, x);
    return;
  }
  if (!kernels && a.rows <= 2 * TV_LEAF_ORDER) {
    scalar one = scalar_of(a.element, 1);
    CALL(job, TV_TRSM, a.element, solve.is_left ? "L" : "R", solve.is_lower ? "L" : "U", &solve.letter,
         solve.has_unit_diagonal ? "U" : "N", &x.rows, &x.columns, &one, TV_MATRIX(&a), TV_MATRIX(&x));
    return;
  }
  int half = (int)tv_round_up(a.rows / 2, TV_LEAF_ORDER), rest = a.rows - half;
  tv_matrix triangles[] = {tv_matrix_block(&a, 0, 0, half, half), tv_trailing(a, half, half)};
  tv_matrix halves[] = {unknowns(solve, x, 0, half), unknowns(solve, x, half, rest)};
  int early = !tv_solves_forwards(solve), late = !early;
  int64_t flops = 2LL * half * rest * tv_max(solve.is_left ? x.columns : x.rows, 16);
  elimination work = {
      job,
      solve,
      solve.is_lower ? tv_matrix_block(&a, half, 0, rest, half) : tv_matrix_block(&a, 0, half, half, rest),
      halves[early],
      halves[late],
      tv_split(triangles[late].rows, TV_LEAF_ORDER,
               solve.is_parallel ? (int)tv_min(flops / MIN_TASK_FLOPS, 16) : 1, TV_LEAF_ORDER)};
  tv_trsm(job, solve, triangles[early], halves[early]);
  tv_run_recurring_tasks(job, work.parts.count, eliminate, &work);
  tv_trsm(job, solve, triangles[late], halves[late]);
}
