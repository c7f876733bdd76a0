// Applies panels of reflectors by gemm. Each task takes a block of the target's columns through all the
// panels; a tall target is instead split by rows, with a sum over the chunks for each panel (split-K).
#include "lapack/reflectors.h"

#include "base/integers.h"
#include "lapack/blas.h"

#include <complex.h>
#include <math.h>

enum { MIN_CHUNK_ROWS = 256, MIN_CHUNK_BYTES = 24 << 10, COLUMN_UNIT = 6 };
enum {
  PARTIAL_SUMS = 8, // of an inner product, over all its chunks
  MIN_SUM_ROWS = 24,
  MIN_COMPLEX_SUM_ROWS = 96, // each is a call of OpenBLAS, which costs more
};

tv_reflector tv_find_reflector(tv_lapack_job *job, tv_matrix column, double squares) {
  double complex alpha = tv_matrix_get(&column, 0, 0);
  double all_squares = creal(alpha) * creal(alpha) + cimag(alpha) * cimag(alpha) + squares;
  double limit = tv_real_element(column.element) == TV_F64 ? 0x1p900 : 0x1p80;
  if (squares > 1 / limit && all_squares < limit) {
    double beta = -copysign(sqrt(all_squares), creal(alpha));
    double complex pivot = alpha - beta;
    return (tv_reflector){-pivot / beta, cimag(pivot) != 0 ? 1 / pivot : 1 / creal(pivot), beta};
  }
  tv_matrix tau = {&(double complex){0}, column.element, 1, 1, 1};
  TV_CALL(job, TV_LARFG, &column.rows, column.data, tv_matrix_at(&column, 1, 0), TV_INT(1), tau.data);
  return (tv_reflector){tv_matrix_get(&tau, 0, 0), 1, creal(tv_matrix_get(&column, 0, 0))};
}

bool tv_is_tall(int rows, int columns) {
  return rows / 4 >= columns && rows >= 2 * MIN_CHUNK_ROWS;
}

tv_team tv_team_for_rows(tv_lapack_job *job, int width, int columns) {
  int all_columns = tv_job_workspace_size(job, (TV_MAX_CHUNKS + 1.0) * columns);
  return (tv_team){job, TV_MAX_CHUNKS, tv_job_padded(job, job->element, width, all_columns)};
}

tv_team tv_teams_for_tasks(tv_lapack_job *job, int task_count, int width, int columns) {
  return (tv_team){job, 1, tv_job_slots(job, task_count, job->element, width, 2 * columns)};
}

tv_team tv_team_in_slot(tv_team first, int slot) {
  return (tv_team){first.job, 1, tv_slot(first.work, slot)};
}

tv_parts tv_chunks_of(const tv_team *team, tv_matrix matrix) {
  int64_t row_bytes = tv_max(matrix.columns, 1) * tv_elements[matrix.element].bytes;
  return tv_split(matrix.rows, (int)tv_max(MIN_CHUNK_ROWS, MIN_CHUNK_BYTES / row_bytes), team->most_chunks,
                  16);
}

typedef struct {
  const tv_team *team;
  tv_matrix v, c, w;
  tv_parts chunks;
} chunked_product;

// A gemm sums in order, so the roundings of equal terms add up, as they come in a matrix of low rank. Partial
// sums keep the reflections as orthogonal as LAPACK's.
static void multiply_chunk(void *context, int chunk, int slot) {
  (void)slot;
  const chunked_product *work = context;
  int first = tv_part_start(work->chunks, chunk), rows = tv_part_length(work->chunks, chunk);
  int shortest = tv_is_complex(work->v.element) ? MIN_COMPLEX_SUM_ROWS : MIN_SUM_ROWS;
  tv_parts sums = tv_split(rows, shortest, (int)tv_max(PARTIAL_SUMS / work->chunks.count, 1), 8);
  for (int sum = 0; sum < sums.count; sum++) {
    int start = first + tv_part_start(sums, sum), length = tv_part_length(sums, sum);
    tv_gemm(work->team->job, tv_slot(work->w, chunk), sum ? TV_ADD : TV_SET, "CN",
            tv_rows(work->v, start, length), tv_rows(work->c, start, length));
  }
}

static void update_chunk(void *context, int chunk, int slot) {
  (void)slot;
  const chunked_product *work = context;
  int first = tv_part_start(work->chunks, chunk), rows = tv_part_length(work->chunks, chunk);
  tv_gemm(work->team->job, tv_rows(work->c, first, rows), TV_SUBTRACT, "NN", tv_rows(work->v, first, rows),
          work->w);
}

tv_matrix tv_inner_products(const tv_team *team, tv_matrix v, tv_matrix c) {
  tv_matrix w = {team->work.data, v.element, v.columns, c.columns, v.columns};
  chunked_product work = {team, v, c, w, tv_chunks_of(team, c)};
  tv_run_recurring_tasks(team->job, work.chunks.count, multiply_chunk, &work);
  for (int chunk = 1; chunk < work.chunks.count; chunk++)
    tv_axpy(team->job, w.data, 1, (tv_matrix){tv_slot(w, chunk).data, w.element, w.rows * w.columns, 1, 1});
  return w;
}

void tv_reflect(const tv_team *team, tv_matrix v, tv_matrix t, bool is_adjoint, tv_matrix target,
                int nonzero_rows) {
  if (target.columns == 0)
    return;
  tv_matrix products = tv_inner_products(team, tv_rows(v, 0, nonzero_rows), tv_rows(target, 0, nonzero_rows));
  chunked_product work = {team, v, target, tv_slot(products, 1), tv_chunks_of(team, target)};
  tv_gemm(team->job, work.w, TV_SET, is_adjoint ? "CN" : "NN", t, products);
  tv_run_recurring_tasks(team->job, work.chunks.count, update_chunk, &work);
}

void tv_extend_triangle(const tv_lapack_job *job, tv_matrix t, int column, const void *products,
                        double complex tau) {
  tv_matrix_zero(tv_columns(t, column, 1));
  tv_gemv(job, tv_matrix_at(&t, 0, column), -tau, 'N', tv_matrix_block(&t, 0, 0, column, column), products);
  tv_matrix_set(&t, column, column, tau);
}

static tv_matrix vectors_of_panel(const tv_reflectors *q, int start) {
  return tv_columns(tv_trailing(q->vectors, start, start), 0, tv_width_of_panel(q, start));
}

static tv_matrix triangle_of_panel(const tv_reflectors *q, int start) {
  return tv_matrix_block(&q->triangles, 0, start, tv_width_of_panel(q, start), tv_width_of_panel(q, start));
}

typedef struct {
  tv_reflectors q;
  tv_matrix taus;
  tv_team team;
} preparation;

static void prepare_panel(void *context, int panel, int slot) {
  const preparation *work = context;
  tv_team team = work->team.most_chunks > 1 ? work->team : tv_team_in_slot(work->team, slot);
  int start = panel * work->q.triangles.rows;
  tv_matrix v = vectors_of_panel(&work->q, start), t = triangle_of_panel(&work->q, start);
  for (int i = 0; i < v.columns; i++)
    tv_matrix_identity(tv_matrix_block(&v, 0, i, i + 1, 1), i);
  tv_matrix products = tv_inner_products(&team, v, v);
  for (int i = 0; i < v.columns; i++)
    tv_extend_triangle(team.job, t, i, tv_matrix_at(&products, 0, i),
                       tv_matrix_get(&work->taus, start + i, 0));
}

tv_reflectors tv_make_reflectors(tv_lapack_job *job, tv_matrix vectors, tv_matrix taus) {
  int width = tv_panel_width(vectors.columns), panels = (int)tv_ceil_divide(vectors.columns, width);
  bool is_tall = tv_is_tall(vectors.rows, vectors.columns);
  preparation work = {.q = {vectors, tv_job_padded(job, job->element, width, vectors.columns)}, .taus = taus};
  work.team = is_tall ? tv_team_for_rows(job, width, width) : tv_teams_for_tasks(job, panels, width, width);
  for (int panel = 0; is_tall && panel < panels; panel++)
    prepare_panel(&work, panel, 0);
  if (!is_tall)
    tv_run_tasks(job, panels, prepare_panel, &work);
  return work.q;
}

typedef struct {
  const tv_reflectors *q;
  tv_matrix target;
  int nonzero_rows;
  bool is_adjoint, starts_as_identity;
  tv_team team;
  tv_parts parts;
} application;

// Of the identity, a panel changes no column before its own, and meets its own with nothing below them.
static void apply_to_columns(const application *work, const tv_team *team, int first, int end) {
  const tv_reflectors *q = work->q;
  int width = q->triangles.rows, panels = (int)tv_ceil_divide(q->vectors.columns, width);
  for (int i = 0; i < panels; i++) {
    int start = (work->is_adjoint ? i : panels - 1 - i) * width;
    tv_matrix v = vectors_of_panel(q, start), t = triangle_of_panel(q, start);
    tv_matrix c = tv_trailing(work->target, start, 0);
    int own = first, later = first;
    if (work->starts_as_identity) {
      own = (int)tv_min(tv_max(first, start), end);
      later = (int)tv_min(tv_max(first, start + v.columns), end);
    }
    tv_reflect(team, v, t, false, tv_columns(c, own, later - own), v.columns);
    tv_reflect(team, v, t, work->is_adjoint, tv_columns(c, later, end - later),
               i ? c.rows : work->nonzero_rows - start);
  }
}

// The last columns of the identity take the most panels, so they go first.
static void apply_to_part(void *context, int task, int slot) {
  const application *work = context;
  tv_team team = tv_team_in_slot(work->team, slot);
  int part = work->parts.count - 1 - task, first = tv_part_start(work->parts, part);
  tv_matrix own = tv_columns(work->target, first, tv_part_length(work->parts, part));
  if (work->starts_as_identity)
    tv_matrix_identity(own, first);
  apply_to_columns(work, &team, first, first + own.columns);
}

static void apply(tv_lapack_job *job, application *work) {
  int taken = job->scratch_used, width = work->q->triangles.rows, columns = work->target.columns;
  if (tv_is_tall(work->target.rows, columns)) {
    work->team = tv_team_for_rows(job, width, columns);
    if (work->starts_as_identity)
      tv_job_identity(job, work->target, 0);
    apply_to_columns(work, &work->team, 0, columns);
  } else {
    work->parts = tv_split_for_gemm(columns, COLUMN_UNIT);
    work->team = tv_teams_for_tasks(job, work->parts.count, width, tv_longest_part(work->parts));
    tv_run_tasks(job, work->parts.count, apply_to_part, work);
  }
  job->scratch_used = taken;
}

void tv_apply_q(tv_lapack_job *job, const tv_reflectors *q, bool is_adjoint, tv_matrix target,
                int nonzero_rows) {
  apply(job,
        &(application){.q = q, .target = target, .nonzero_rows = nonzero_rows, .is_adjoint = is_adjoint});
}

void tv_form_q(tv_lapack_job *job, const tv_reflectors *q, tv_matrix target) {
  apply(job,
        &(application){.q = q, .target = target, .nonzero_rows = target.rows, .starts_as_identity = true});
}
