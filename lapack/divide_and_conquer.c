// Cuppen's method and Gu and Eisenstat's, down to single entries. In the bases of its two halves, a node's
// matrix is a diagonal plus a rank-one term, or plus one full row. A merge deflates that, solves its secular
// equation, and multiplies the bases by its vectors. Only the bases have the job's precision; their first and
// last rows, from which the next merge starts, are also carried in f64.
//
// Small subtrees are tasks. The merges above them run in turn, each split by roots.
#include "lapack/divide_and_conquer.h"

#include "base/integers.h"
#include "lapack/blas.h"
#include "lapack/secular.h"
#include "lapack/tasks.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MIN_SUBTREES = 8, MAX_SERIAL_ORDER = 32, ROOT_UNIT = 6, MERGE_ARRAYS = 16, NONE = -1 };
enum { TOP = 1, BOTTOM = 2, DENSE = TOP | BOTTOM }; // where a column of a basis is not zero

// A bidiagonal node that ends before the matrix does has one more column than rows, and so a null vector.
typedef struct {
  int first, end;
} node;

typedef struct {
  tv_lapack_job *job;
  bool is_bidiagonal;
  int order, basis_count;
  double *values, *beside;
  double *rows[2];                              // the first and the last of each node's first basis
  int *sorted;                                  // each node's columns, by ascending value
  tv_matrix bases[2], results[2];               // the right one first; until the end, the results are scratch
  tv_matrix merge_arrays, coefficients, vector; // for each slot
  int largest_subtree, subtree_count;
  node *subtrees;
} tree;

typedef struct {
  const tree *whole;
  int first, split, end, null_count;
  double unit, tolerance;
  double *z;                     // by column; these and the tolerance are in units
  int *halves;                   // likewise
  int *merged, *kept, *deflated; // lists of columns
  int deflated_count;
  int *places, *fillers;     // by pole: where its column is gathered, and which column then moves into it
  int top_end, bottom_start; // of the gathered columns that have those halves
  tv_secular_equation equation;
  tv_secular_terms terms; // by place
  double *roots;
  tv_parts parts;
} merge;

static double epsilon_of(const tv_lapack_job *job) {
  return tv_real_element(job->element) == TV_F64 ? DBL_EPSILON : FLT_EPSILON;
}

static bool has_null_vector(const tree *whole, node own) {
  return whole->is_bidiagonal && own.end < whole->order;
}

// Where the second half starts. A zero beside the diagonal is preferred, so that blocks of different
// magnitudes keep their own accuracy.
static int split_of(const tree *whole, node own) {
  int middle = (own.first + own.end) / 2;
  if (whole->is_bidiagonal)
    return middle + 1;
  for (int distance = 0; middle + distance < own.end; distance++) {
    if (whole->beside[middle + distance - 1] == 0)
      return middle + distance;
    if (middle - distance > own.first && whole->beside[middle - distance - 1] == 0)
      return middle - distance;
  }
  return middle;
}

static void merge_sorted(const double *values, const int *a, int a_count, const int *b, int b_count,
                         int *out) {
  for (int i = 0, j = 0; i < a_count || j < b_count;)
    *out++ = j == b_count || (i < a_count && values[a[i]] <= values[b[j]]) ? a[i++] : b[j++];
}

static tv_matrix rows_of(const merge *m, tv_matrix matrix, int basis, int halves) {
  int first = halves & TOP ? m->first : m->split,
      end = halves & BOTTOM ? m->end + (basis ? 0 : m->null_count) : m->split;
  return tv_rows(matrix, first, end - first);
}

// Finds z, and the columns in order. A bidiagonal's row between the halves is the full one.
static void couple(merge *m) {
  const tree *whole = m->whole;
  double *values = whole->values, above = m->split < whole->order ? whole->beside[m->split - 1] : 0;
  double top = whole->is_bidiagonal ? values[m->split - 1] : above, norm = fmax(fabs(top), fabs(above));
  if (whole->is_bidiagonal)
    values[m->split - 1] = 0;
  for (int i = m->first; i < m->end; i++)
    norm = fabs(values[i]) > norm ? fabs(values[i]) : norm;
  m->unit = norm > 0 ? ldexp(1, ilogb(norm)) : 1;
  m->tolerance = 4 * epsilon_of(whole->job) * fmax(norm / m->unit, 1);
  top = whole->is_bidiagonal ? top / m->unit : sqrt(fabs(top) / m->unit);
  double bottom = whole->is_bidiagonal ? above / m->unit : copysign(top, above);
  for (int i = m->first; i < m->end + m->null_count; i++) {
    double *inner = &whole->rows[i < m->split][i];
    m->z[i] = (i < m->split ? top : bottom) * *inner;
    m->halves[i] = i < m->split ? TOP : BOTTOM;
    *inner = 0;
  }
  merge_sorted(values, whole->sorted + m->first, m->split - whole->is_bidiagonal - m->first,
               whole->sorted + m->split, m->end - m->split, m->merged);
}

// A Givens rotation of the first so many bases, which moves one column's z into another's. Returns the sine.
static double rotate(const merge *m, int from, int to, int basis_count) {
  const tree *whole = m->whole;
  double length = copysign(hypot(m->z[from], m->z[to]), m->z[to]), c = m->z[to] / length,
         s = -m->z[from] / length;
  m->z[to] = length;
  m->halves[from] = m->halves[to] |= m->halves[from];
  for (int i = 0; i < 2; i++) {
    double *row = whole->rows[i], x = row[from];
    row[from] = c * x + s * row[to];
    row[to] = c * row[to] - s * x;
  }
  for (int basis = 0; basis < basis_count; basis++) {
    tv_matrix rows = rows_of(m, whole->bases[basis], basis, m->halves[to]);
    tv_rotate(whole->job, tv_columns(rows, from, 1), tv_matrix_at(&rows, 0, to), c, s);
  }
  return s;
}

// Keeps the columns whose z matters, and of those with nearly equal values, one.
static void deflate(merge *m) {
  const tree *whole = m->whole;
  double *values = whole->values, *z = m->z;
  double z_weight = whole->is_bidiagonal ? 1 : sqrt(2 * fabs(whole->beside[m->split - 1]) / m->unit);
  int count = 0;
  if (whole->is_bidiagonal)
    m->kept[count++] = m->split - 1;
  if (m->null_count && z[m->end] != 0)
    rotate(m, m->end, m->split - 1, 1);
  for (int i = 0; i < m->end - m->first - whole->is_bidiagonal; i++) {
    int column = m->merged[i], previous = count ? m->kept[count - 1] : column;
    double gap = values[column] - values[previous], error = gap / m->unit;
    if (fabs(z[column]) * z_weight <= m->tolerance) {
      m->deflated[m->deflated_count++] = column;
      continue;
    }
    if (!whole->is_bidiagonal)
      error *= fabs(z[column] * z[previous]) / (z[column] * z[column] + z[previous] * z[previous]);
    if (count == 0 || error > m->tolerance) {
      m->kept[count++] = column;
    } else if (whole->is_bidiagonal && count == 1) {
      double sine = rotate(m, column, previous, 1);
      values[column] *= sqrt(fmax(1 - sine * sine, 0));
      m->deflated[m->deflated_count++] = column;
    } else {
      double sine = rotate(m, previous, column, whole->basis_count);
      values[previous] += gap * sine * sine;
      values[column] -= gap * sine * sine;
      m->deflated[m->deflated_count++] = previous;
      m->kept[count - 1] = column;
    }
  }
  m->equation.count = count;
}

// The kept columns are gathered so that each half of the basis is one gemm without blocks of zeros. The roots
// get the node's first columns, so deflated columns there move to those that the gathering leaves free.
static void arrange(merge *m) {
  const tree *whole = m->whole;
  int count = m->equation.count, sizes[DENSE + 1] = {0};
  for (int i = 0; i < count; i++)
    sizes[m->halves[m->kept[i]]]++;
  m->bottom_start = sizes[TOP];
  m->top_end = sizes[TOP] + sizes[DENSE];
  int next_place[] = {[TOP] = 0, [DENSE] = m->bottom_start, [BOTTOM] = m->top_end};
  for (int i = 0, moved = 0; i < count; i++) {
    int column = m->kept[i], place = m->places[i] = next_place[m->halves[column]]++;
    m->terms.poles[place] = m->equation.poles[i] = whole->values[column] / m->unit;
    m->equation.weights[i] = m->z[column] * m->z[column];
    for (int row = 0; row < 2; row++)
      m->terms.rows[row][place] = whole->rows[row][column];
    m->fillers[i] = NONE;
    if (column < m->first + count)
      continue;
    while (m->deflated[moved] >= m->first + count)
      moved++;
    int filler = m->fillers[i] = m->deflated[moved];
    m->deflated[moved] = column;
    whole->values[column] = whole->values[filler];
    for (int row = 0; row < 2; row++)
      whole->rows[row][column] = whole->rows[row][filler];
  }
  m->terms.first = count ? m->places[0] : 0;
  for (int i = count; i % TV_SECULAR_LANES; i++) {
    m->terms.poles[i] = 0x1p10; // above every root
    m->terms.z[i] = m->terms.rows[0][i] = m->terms.rows[1][i] = 0;
  }
}

static void find_roots(void *context, int part, int slot) {
  (void)slot;
  const merge *m = context;
  const tree *whole = m->whole;
  for (int i = tv_part_start(m->parts, part), end = tv_part_start(m->parts, part + 1); i < end; i++) {
    m->roots[i] = tv_solve_secular(&m->equation, i);
    int column = m->kept[i];
    for (int basis = 0; basis < whole->basis_count; basis++) {
      tv_matrix_copy(
          tv_columns(rows_of(m, whole->results[basis], basis, m->halves[column]), m->first + m->places[i], 1),
          tv_columns(rows_of(m, whole->bases[basis], basis, m->halves[column]), column, 1));
      tv_matrix all = rows_of(m, whole->bases[basis], basis, DENSE);
      if (m->fillers[i] != NONE)
        tv_matrix_copy(tv_columns(all, column, 1), tv_columns(all, m->fillers[i], 1));
    }
  }
}

static void find_weights(void *context, int part, int slot) {
  (void)slot;
  const merge *m = context;
  for (int i = tv_part_start(m->parts, part), end = tv_part_start(m->parts, part + 1); i < end; i++)
    m->terms.z[m->places[i]] = copysign(sqrt(fabs(tv_secular_weight(&m->equation, i))), m->z[m->kept[i]]);
}

static void find_vectors(void *context, int part, int slot) {
  const merge *m = context;
  const tree *whole = m->whole;
  int first = tv_part_start(m->parts, part), width = tv_part_length(m->parts, part);
  tv_matrix both = tv_slot(whole->coefficients, slot);
  // Compact, so that a small merge stays in L1.
  both.stride = (int)tv_min(both.stride, tv_round_up(m->equation.count, 16) | 16);
  for (int j = 0; j < width; j++) {
    tv_matrix vectors[] = {tv_columns(both, j, 1), tv_columns(both, width + j, 1)};
    double products[2];
    tv_secular_vectors(&m->equation, &m->terms, first + j, tv_slot(whole->vector, slot).data, vectors,
                       whole->basis_count, products);
    int column = m->first + first + j;
    whole->values[column] = m->roots[first + j] * m->unit;
    whole->rows[0][column] = products[0];
    whole->rows[1][column] = products[1];
  }
  for (int basis = 0; basis < whole->basis_count; basis++) {
    for (int half = TOP; half <= BOTTOM; half++) {
      int start = half == TOP ? 0 : m->bottom_start,
          depth = (half == TOP ? m->top_end : m->equation.count) - start;
      tv_gemm(whole->job, tv_columns(rows_of(m, whole->bases[basis], basis, half), m->first + first, width),
              TV_SET, "NN",
              tv_columns(rows_of(m, whole->results[basis], basis, half), m->first + start, depth),
              tv_matrix_block(&both, start, basis * width, depth, width));
    }
  }
}

// Rotations leave the deflated columns only nearly in order.
static void sort_columns(const merge *m) {
  const double *values = m->whole->values;
  for (int i = 1; i < m->deflated_count; i++) {
    int column = m->deflated[i], j = i;
    for (; j > 0 && values[m->deflated[j - 1]] > values[column]; j--)
      m->deflated[j] = m->deflated[j - 1];
    m->deflated[j] = column;
  }
  for (int i = 0; i < m->equation.count; i++)
    m->merged[i] = m->first + i;
  merge_sorted(values, m->merged, m->equation.count, m->deflated, m->deflated_count,
               m->whole->sorted + m->first);
}

static void merge_halves(const tree *whole, node own, int split, int slot, bool is_parallel) {
  tv_matrix arrays = tv_slot(whole->merge_arrays, slot);
  merge m = {.whole = whole,
             .first = own.first,
             .split = split,
             .end = own.end,
             .null_count = has_null_vector(whole, own),
             .equation.is_squared = whole->is_bidiagonal};
  double **reals[] = {&m.z,
                      &m.roots,
                      &m.equation.poles,
                      &m.equation.weights,
                      &m.equation.origins,
                      &m.equation.offsets,
                      &m.terms.poles,
                      &m.terms.z,
                      &m.terms.rows[0],
                      &m.terms.rows[1]};
  int **integers[] = {&m.halves, &m.merged, &m.kept, &m.deflated, &m.places, &m.fillers};
  _Static_assert(TV_COUNT_OF(reals) + TV_COUNT_OF(integers) <= MERGE_ARRAYS, "too few arrays");
  for (int i = 0; i < TV_COUNT_OF(reals); i++)
    *reals[i] = tv_matrix_at(&arrays, 0, i);
  for (int i = 0; i < TV_COUNT_OF(integers); i++)
    *integers[i] = tv_matrix_at(&arrays, 0, TV_COUNT_OF(reals) + i);
  couple(&m);
  deflate(&m);
  arrange(&m);
  // The full row's own z cannot be deflated, so a tiny one is raised. It still bounds the least singular
  // value.
  double bound = whole->is_bidiagonal ? fabs(m.z[split - 1]) : INFINITY;
  if (bound < m.tolerance)
    m.equation.weights[0] = m.tolerance * m.tolerance;
  m.parts = tv_split_for_gemm(m.equation.count, ROOT_UNIT);
  tv_task *phases[] = {find_roots, find_weights, find_vectors};
  for (int phase = 0; phase < TV_COUNT_OF(phases) && m.equation.count; phase++) {
    for (int part = 0; !is_parallel && part < m.parts.count; part++)
      phases[phase](&m, part, slot);
    if (is_parallel)
      tv_run_tasks(whole->job, m.parts.count, phases[phase], &m);
    m.roots[0] = fmin(m.roots[0], bound);
  }
  sort_columns(&m);
}

typedef enum { LIST_SUBTREES, SOLVE_SUBTREE, MERGE_SUBTREES } traversal;

static void visit(tree *whole, node own, traversal purpose, int slot) {
  if (own.end - own.first <= !whole->is_bidiagonal)
    return;
  if (purpose != SOLVE_SUBTREE && own.end - own.first <= whole->largest_subtree) {
    if (purpose == LIST_SUBTREES)
      whole->subtrees[whole->subtree_count++] = own;
    return;
  }
  int split = split_of(whole, own);
  visit(whole, (node){own.first, split - whole->is_bidiagonal}, purpose, slot);
  visit(whole, (node){split, own.end}, purpose, slot);
  if (purpose != LIST_SUBTREES)
    merge_halves(whole, own, split, slot, purpose == MERGE_SUBTREES);
}

static void solve_subtree(void *context, int task, int slot) {
  tree *whole = context;
  visit(whole, whole->subtrees[task], SOLVE_SUBTREE, slot);
}

static int source_of(const tree *whole, int column) {
  return whole->sorted[whole->is_bidiagonal ? whole->order - 1 - column : column];
}

static void store_bases(void *context, int part, int slot) {
  (void)slot;
  const tree *whole = context;
  tv_parts parts = tv_split_for_gemm(whole->order, 1);
  for (int basis = 0; basis < whole->basis_count; basis++) {
    for (int column = tv_part_start(parts, part); column < tv_part_start(parts, part + 1); column++) {
      tv_matrix to = tv_columns(whole->results[basis], column, 1);
      tv_matrix from = tv_columns(whole->bases[basis], source_of(whole, column), 1);
      if (to.element == whole->job->element)
        tv_matrix_copy(to, from);
      to.element = whole->job->element;
      for (int row = 0; to.element != from.element && row < to.rows; row++)
        tv_matrix_set(&to, row, 0, tv_matrix_get(&from, row, 0));
    }
  }
}

static void solve(tree *whole) {
  tv_lapack_job *job = whole->job;
  tv_element real = tv_real_element(job->element);
  int taken = job->scratch_used, n = whole->order, parts = tv_split_for_gemm(n, 1).count;
  for (int basis = 0; basis < whole->basis_count; basis++) {
    whole->bases[basis] = tv_job_padded(job, real, n, n);
    tv_job_identity(job, whole->bases[basis], 0);
    whole->results[basis].stride *= 1 + tv_is_complex(job->element);
    whole->results[basis].element = real;
  }
  whole->merge_arrays = tv_job_slots(job, n, TV_F64, n + TV_SECULAR_LANES, MERGE_ARRAYS);
  whole->vector = tv_job_slots(job, n, TV_F64, n, 1);
  whole->coefficients = tv_job_slots(job, n, real, n, whole->basis_count * (int)tv_min(n, TV_MAX_GEMM_PART));
  whole->sorted = tv_job_vector(job, TV_I32, n);
  whole->subtrees = tv_job_vector(job, TV_I32, 2.0 * n);
  whole->rows[0] = tv_job_vector(job, TV_F64, 2.0 * n);
  whole->rows[1] = whole->rows[0] + n;
  for (int i = 0; i < n; i++) {
    whole->sorted[i] = i;
    whole->rows[0][i] = whole->rows[1][i] = 1;
  }
  whole->largest_subtree = (int)tv_max(MAX_SERIAL_ORDER, tv_ceil_divide(n, MIN_SUBTREES));
  visit(whole, (node){0, n}, LIST_SUBTREES, 0);
  tv_run_tasks(job, whole->subtree_count, solve_subtree, whole);
  visit(whole, (node){0, n}, MERGE_SUBTREES, 0);
  tv_run_tasks(job, parts, store_bases, whole);
  for (int i = 0; i < n; i++)
    whole->rows[0][i] = whole->values[source_of(whole, i)];
  memcpy(whole->values, whole->rows[0], (size_t)n * sizeof(double));
  job->scratch_used = taken;
}

void tv_tridiagonal_eigen(tv_lapack_job *job, int order, double *diagonal, double *beside,
                          tv_matrix vectors) {
  double epsilon = epsilon_of(job) / 2;
  for (int i = 0; i + 1 < order; i++)
    if (fabs(beside[i]) <= epsilon * sqrt(fabs(diagonal[i])) * sqrt(fabs(diagonal[i + 1])))
      beside[i] = 0;
  // Each entry beside the diagonal becomes a rank-one term, which takes as much from its two neighbours.
  for (int i = 0; i + 1 < order; i++) {
    diagonal[i] -= fabs(beside[i]);
    diagonal[i + 1] -= fabs(beside[i]);
  }
  solve(&(tree){.job = job,
                .order = order,
                .basis_count = vectors.rows > 0,
                .values = diagonal,
                .beside = beside,
                .results = {vectors}});
}

void tv_bidiagonal_svd(tv_lapack_job *job, double *diagonal, double *beside, tv_matrix u, tv_matrix v) {
  solve(&(tree){.job = job,
                .is_bidiagonal = true,
                .order = v.rows,
                .basis_count = 2,
                .values = diagonal,
                .beside = beside,
                .results = {v, u}});
}
