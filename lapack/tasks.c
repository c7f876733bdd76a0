// An item of the pool's loop is a ticket for the next task that nobody has begun. So a task may wait for an
// earlier one, which is running or done, and a factorisation needs no barriers: its next panel is factored
// while the other threads still update the trailing matrix (lookahead).
#include "lapack/tasks.h"

#include "base/integers.h"
#include "base/os/float_mode.h"
#include "base/os/spin.h"

#include <math.h>
#include <stdatomic.h>

enum { COPY_TILE = 128, MIN_SHARED_ELEMENTS = 1 << 15, MAX_EVEN_PARTS = 16 };

typedef struct {
  tv_task *task;
  void *context;
  bool is_ordered;
  int slot_count;
  atomic_int next;
  _Atomic uint64_t taken_slots;
} task_list;

static int thread_count(const tv_lapack_job *job, int task_count) {
  return (int)tv_max(tv_min(job->most_threads, task_count), 1);
}

static int take_slot(task_list *list) {
  for (int slot = 0;; slot = (slot + 1) % list->slot_count)
    if (!(atomic_fetch_or(&list->taken_slots, UINT64_C(1) << slot) >> slot & 1))
      return slot;
}

static void run_range(void *context, int64_t begin, int64_t end) {
  task_list *list = context;
  uint64_t mode = tv_float_mode();
  tv_set_float_mode(TV_IEEE_FLOAT_MODE);
  int slot = list->is_ordered ? take_slot(list) : 0;
  for (int item = (int)begin; item < end; item++)
    list->task(list->context, list->is_ordered ? atomic_fetch_add(&list->next, 1) : item, slot);
  if (list->is_ordered)
    atomic_fetch_and(&list->taken_slots, ~(UINT64_C(1) << slot));
  tv_set_float_mode(mode);
}

static void run_list(const tv_lapack_job *job, int count, int threads, task_list list) {
  list.slot_count = threads;
  if (threads > 1)
    tv_parallel_for_workers(job->pool, threads, count, 1, run_range, &list);
  else
    for (int task = 0; task < count; task++)
      list.task(list.context, task, 0);
}

void tv_run_tasks(const tv_lapack_job *job, int count, tv_task *task, void *context) {
  run_list(job, count, thread_count(job, count),
           (task_list){.task = task, .context = context, .is_ordered = true});
}

void tv_run_recurring_tasks(const tv_lapack_job *job, int count, tv_task *task, void *context) {
  run_list(job, count, thread_count(job, count), (task_list){.task = task, .context = context});
}

tv_matrix tv_job_slots(tv_lapack_job *job, int task_count, tv_element element, int rows, int columns) {
  int all_columns = tv_job_workspace_size(job, (double)columns * thread_count(job, task_count));
  return tv_columns(tv_job_padded(job, element, rows, all_columns), 0, columns);
}

tv_parts tv_split(int length, int shortest, int most, int unit) {
  int count = 1;
  while (2 * count <= most && length / (2 * count) >= shortest)
    count *= 2;
  return (tv_parts){length, count, unit};
}

tv_parts tv_split_for_gemm(int length, int unit) {
  tv_parts parts = tv_split(length, 32, MAX_EVEN_PARTS, unit);
  int64_t fewest = tv_ceil_divide(length, TV_MAX_GEMM_PART - 2 * unit);
  if (parts.count < fewest)
    parts.count = (int)tv_round_up(fewest, MAX_EVEN_PARTS);
  return parts;
}

int tv_part_start(tv_parts parts, int part) {
  return (int)tv_min(tv_ceil_divide(parts.length, parts.unit) * part / parts.count * parts.unit,
                     parts.length);
}

int tv_longest_part(tv_parts parts) {
  return (int)tv_ceil_divide(tv_ceil_divide(parts.length, parts.unit), parts.count) * parts.unit;
}

int tv_panel_width(int order) {
  return order <= 256 ? 24 : order <= 1536 ? 48 : order <= 6144 ? 96 : 192;
}

typedef struct {
  const tv_blocked_factorisation *steps;
  atomic_int *progress; // of each block: its updates, and one more once it is factored
} dataflow;

typedef struct {
  const atomic_int *progress;
  int wanted;
} dependency;

static bool is_met(void *context) {
  const dependency *awaited = context;
  return atomic_load_explicit(awaited->progress, memory_order_acquire) >= awaited->wanted;
}

static void await(const atomic_int *progress, int wanted) {
  while (!tv_spin_until(is_met, &(dependency){progress, wanted}))
    nanosleep(&(struct timespec){.tv_nsec = TV_SPIN_NANOSECONDS}, NULL);
}

// The tasks go by panel and then by block. The first of each panel also factors the next.
static void update_block(void *context, int task, int slot) {
  const dataflow *flow = context;
  const tv_blocked_factorisation *steps = flow->steps;
  int panel = 0;
  for (; task >= steps->block_count - panel - 1; panel++)
    task -= steps->block_count - panel - 1;
  int block = panel + 1 + task;
  await(&flow->progress[panel], panel + 1);
  await(&flow->progress[block], panel);
  steps->update(steps->context, panel, block, slot);
  bool is_factored = task == 0 && block < steps->panel_count;
  if (is_factored)
    steps->factor(steps->context, block, slot);
  atomic_store_explicit(&flow->progress[block], panel + 1 + is_factored, memory_order_release);
}

void tv_run_factorisation(tv_lapack_job *job, const tv_blocked_factorisation *factorisation) {
  int blocks = factorisation->block_count, panels = factorisation->panel_count;
  dataflow flow = {factorisation, tv_job_vector(job, TV_I32, blocks)};
  for (int block = 0; block < blocks; block++)
    atomic_init(&flow.progress[block], block == 0);
  factorisation->factor(factorisation->context, 0, 0);
  int count = (int)((int64_t)panels * (2 * blocks - panels - 1) / 2);
  run_list(job, count, thread_count(job, blocks - 1),
           (task_list){.task = update_block, .context = &flow, .is_ordered = true});
}

// A pass over a matrix, split across its longer side.
typedef struct {
  tv_matrix matrix;
  bool splits_rows;
  tv_parts parts;
  tv_matrix copy;
  bool transposes;
  int first_of_identity;
  tv_matrix_part searched;
  double largest[MAX_EVEN_PARTS];
} pass;

static void run_pass(const tv_lapack_job *job, pass *work, tv_task *task) {
  int64_t most = 2LL * work->matrix.rows * work->matrix.columns / MIN_SHARED_ELEMENTS;
  work->splits_rows = work->matrix.rows / 2 > work->matrix.columns;
  work->parts = tv_split(work->splits_rows ? work->matrix.rows : work->matrix.columns, 16,
                         (int)tv_min(most, MAX_EVEN_PARTS), 16);
  tv_run_recurring_tasks(job, work->parts.count, task, work);
}

static tv_matrix part_of(const pass *work, tv_matrix matrix, bool is_rows, int part) {
  return (is_rows ? tv_rows : tv_columns)(matrix, tv_part_start(work->parts, part),
                                          tv_part_length(work->parts, part));
}

static void copy_part(void *context, int part, int slot) {
  (void)slot;
  const pass *work = context;
  tv_matrix from = part_of(work, work->matrix, work->splits_rows, part);
  tv_matrix to = part_of(work, work->copy, work->splits_rows != work->transposes, part);
  if (!work->transposes)
    tv_matrix_copy(to, from);
  for (int row = 0; work->transposes && row < from.rows; row += COPY_TILE) {
    tv_matrix source = tv_rows(from, row, (int)tv_min(COPY_TILE, from.rows - row));
    tv_matrix target = tv_columns(to, row, source.rows);
    tv_transpose(&target, &source);
  }
}

void tv_job_copy(const tv_lapack_job *job, const tv_matrix *to, const tv_matrix *from, bool transposes) {
  int64_t elements = (int64_t)from->rows * from->columns;
  if (elements >= MIN_SHARED_ELEMENTS)
    run_pass(job, &(pass){.matrix = *from, .copy = *to, .transposes = transposes}, copy_part);
  else if (transposes && elements)
    tv_transpose(to, from);
  else
    tv_matrix_copy(*to, *from);
}

tv_matrix tv_job_transposed(tv_lapack_job *job, tv_matrix from) {
  tv_matrix to = tv_job_padded(job, from.element, from.columns, from.rows);
  tv_job_copy(job, &to, &from, true);
  return to;
}

static void fill_part(void *context, int part, int slot) {
  (void)slot;
  const pass *work = context;
  int shift = (work->splits_rows ? -1 : 1) * tv_part_start(work->parts, part);
  tv_matrix_identity(part_of(work, work->matrix, work->splits_rows, part), work->first_of_identity + shift);
}

void tv_job_identity(const tv_lapack_job *job, tv_matrix matrix, int first) {
  run_pass(job, &(pass){.matrix = matrix, .first_of_identity = first}, fill_part);
}

// A triangle is in a square matrix, which is split by columns.
static void search_part(void *context, int part, int slot) {
  (void)slot;
  pass *work = context;
  int first = work->searched == TV_WHOLE ? 0 : tv_part_start(work->parts, part);
  work->largest[part] =
      tv_matrix_largest(part_of(work, work->matrix, work->splits_rows, part), work->searched, first);
}

double tv_job_largest(const tv_lapack_job *job, tv_matrix matrix, tv_matrix_part part) {
  pass work = {.matrix = matrix, .searched = part};
  run_pass(job, &work, search_part);
  for (int i = 1; i < work.parts.count; i++)
    work.largest[0] = fmax(work.largest[0], work.largest[i]);
  return work.largest[0];
}
