// Bottom-up merge sort, for any comparator, between two copies of each row.
//
//   parallel for each run of a row:
//     for width = 1, 2, 4, ...: for each pair of neighbours: merge them without branches
//   for width = run, 2 run, ...:                    one kernel each, if a row has several runs
//     parallel for each piece of the output:
//       binary search for where the piece starts in both runs (merge path); merge from there
//
// A work-group copies the inputs of all its pieces to local memory and merges there, so that its accesses
// coalesce.
#include "compiler/codegen/sort/methods.h"
#include "compiler/cost/sorts.h"

#include <math.h>

// Addresses of two neighbouring runs.
typedef struct {
  tv_records records;
  tv_inst *start, *middle, *end;
  bool is_padded;
} run_pair;

static tv_inst *padded(const tv_sorter *sort, tv_inst *address) {
  return sum_of(sort, address, with_number(sort, TV_K_SHR, address, TV_MERGE_PADDING_BITS));
}

static tv_record load_from(const tv_sorter *sort, run_pair runs, tv_inst *address) {
  return tv_load_record(sort, runs.records, runs.is_padded ? padded(sort, address) : address, 1);
}

// Opens a loop over `count` iterations, each of which gives the next record, with no branches.
static tv_record open_merge(const tv_sorter *sort, run_pair runs, tv_inst *first_left, tv_inst *first_right,
                            tv_inst *count, tv_inst **out_iteration) {
  tv_kernel_builder *builder = sort->builder;
  tv_inst *last = with_number(sort, TV_K_SUB, runs.end, 1);
  tv_inst *left_variable = tv_k_variable(builder, first_left);
  tv_inst *right_variable = tv_k_variable(builder, first_right);
  *out_iteration = tv_k_for(builder, number(sort, 0), count);
  tv_inst *left = tv_k_get(builder, left_variable);
  tv_inst *right = tv_k_get(builder, right_variable);
  tv_record left_record = load_from(sort, runs, left);
  tv_record right_record = load_from(sort, runs, calculate(sort, TV_K_MIN, right, last));
  tv_inst *takes_right = tv_later_goes_before(sort, right_record, left_record);
  takes_right = calculate(sort, TV_K_AND, takes_right, calculate(sort, TV_K_LT, right, runs.end));
  takes_right = calculate(sort, TV_K_OR, takes_right, calculate(sort, TV_K_LE, runs.middle, left));
  tv_inst *right_step = tv_k_convert(builder, takes_right, sort->place_element);
  tv_k_set(builder, right_variable, sum_of(sort, right, right_step));
  tv_k_set(builder, left_variable,
           calculate(sort, TV_K_SUB, with_number(sort, TV_K_ADD, left, 1), right_step));
  return tv_select_record(sort, takes_right, right_record, left_record);
}

// The pair that begins `offset` into `count` records at `origin`. Either run may be cut short.
static run_pair pair_at(const tv_sorter *sort, tv_records records, tv_inst *origin, tv_inst *offset,
                        tv_inst *width, tv_inst *count) {
  tv_inst *middle = calculate(sort, TV_K_MIN, sum_of(sort, offset, width), count);
  tv_inst *end = calculate(sort, TV_K_MIN, sum_of(sort, middle, width), count);
  return (run_pair){records, sum_of(sort, origin, offset), sum_of(sort, origin, middle),
                    sum_of(sort, origin, end), false};
}

tv_inst *tv_emit_merge_passes(const tv_sorter *sort, tv_records records, tv_inst *first, tv_inst *second,
                              tv_inst *count) {
  tv_kernel_builder *builder = sort->builder;
  tv_inst *width_variable = tv_k_variable(builder, number(sort, 1));
  tv_inst *from_variable = tv_k_variable(builder, first);
  tv_k_loop(builder);
  tv_inst *width = tv_k_get(builder, width_variable);
  tv_k_break_unless(builder, calculate(sort, TV_K_LT, width, count));
  tv_inst *from = tv_k_get(builder, from_variable);
  tv_inst *to = calculate(sort, TV_K_SUB, sum_of(sort, first, second), from);

  tv_inst *offset_variable = tv_k_variable(builder, number(sort, 0));
  tv_k_loop(builder);
  tv_inst *offset = tv_k_get(builder, offset_variable);
  tv_k_break_unless(builder, calculate(sort, TV_K_LT, offset, count));
  run_pair runs = pair_at(sort, records, from, offset, width, count);
  tv_inst *length = calculate(sort, TV_K_SUB, runs.end, runs.start), *iteration;
  tv_record next = open_merge(sort, runs, runs.start, runs.middle, length, &iteration);
  tv_store_record(sort, records, sum_of(sort, sum_of(sort, to, offset), iteration), next);
  tv_k_end(builder);
  tv_k_set(builder, offset_variable, sum_of(sort, offset, length));
  tv_k_end(builder);

  tv_k_set(builder, width_variable, sum_of(sort, width, width));
  tv_k_set(builder, from_variable, to);
  tv_k_end(builder);
  tv_emit_forget(sort->emitter);
  return tv_k_get(builder, from_variable);
}

// Merge path: the position in the left run once `done` records have been merged.
static tv_inst *find_left(const tv_sorter *sort, run_pair runs, tv_inst *done) {
  tv_kernel_builder *builder = sort->builder;
  tv_inst *reach = sum_of(sort, runs.start, done);
  tv_inst *lowest = calculate(sort, TV_K_SUB, reach, calculate(sort, TV_K_SUB, runs.end, runs.middle));
  tv_inst *low_variable = tv_k_variable(builder, calculate(sort, TV_K_MAX, lowest, runs.start));
  tv_inst *high_variable = tv_k_variable(builder, calculate(sort, TV_K_MIN, reach, runs.middle));
  tv_k_loop(builder);
  tv_inst *low = tv_k_get(builder, low_variable);
  tv_inst *high = tv_k_get(builder, high_variable);
  tv_k_break_unless(builder, calculate(sort, TV_K_LT, low, high));
  tv_inst *left = with_number(sort, TV_K_SHR, sum_of(sort, low, high), 1);
  tv_inst *after_left = with_number(sort, TV_K_ADD, left, 1);
  tv_inst *right = calculate(sort, TV_K_SUB, sum_of(sort, runs.middle, reach), after_left);
  tv_record right_record = load_from(sort, runs, right);
  tv_inst *is_too_far = tv_later_goes_before(sort, right_record, load_from(sort, runs, left));
  tv_k_set(builder, low_variable, tv_k_select(builder, is_too_far, low, after_left));
  tv_k_set(builder, high_variable, tv_k_select(builder, is_too_far, left, high));
  tv_k_end(builder);
  return tv_k_get(builder, low_variable);
}

// A task's consecutive part of the merged row.
typedef struct {
  const tv_index *row;
  run_pair runs;
  tv_inst *first, *count; // within the row
  tv_inst *done;          // within the pair
  tv_inst *to;            // the row's other copy, or NULL for the results
} merge_task;

// From the rows' copy number `side`, with `length` records for each task.
static merge_task place_task(const tv_sorter *sort, const tv_sorted_runs *all, int side, tv_inst *width,
                             bool is_last, int64_t length) {
  tv_indexer *indexer = sort->indexer;
  int64_t given = is_last ? sort->wanted : sort->shape.length, pieces = tv_ceil_divide(given, length);
  const tv_index *task = tv_emit_tasks(sort->emitter, sort->rows * pieces);
  merge_task own = {.row = tv_index_quotient(indexer, task, pieces)};
  const tv_index *row_start = tv_index_scale(indexer, own.row, all->pitch);
  tv_inst *from = number_of(sort, tv_index_offset(indexer, row_start, side * sort->rows * all->pitch));
  if (!is_last)
    own.to = number_of(sort, tv_index_offset(indexer, row_start, !side * sort->rows * all->pitch));
  own.first = number_of(sort, tv_index_scale(indexer, tv_index_remainder(indexer, task, pieces), length));
  own.done = calculate(sort, TV_K_AND, own.first, with_number(sort, TV_K_SUB, sum_of(sort, width, width), 1));
  own.runs = pair_at(sort, all->records, from, calculate(sort, TV_K_SUB, own.first, own.done), width,
                     number(sort, sort->shape.length));
  own.count = number(sort, length);
  if (given % length)
    own.count =
        calculate(sort, TV_K_MIN, own.count, calculate(sort, TV_K_SUB, number(sort, given), own.first));
  sort->builder->kernel->work = sort->rows * given * 16;
  return own;
}

static tv_inst *right_of(const tv_sorter *sort, run_pair runs, tv_inst *done, tv_inst *left) {
  return sum_of(sort, runs.middle, calculate(sort, TV_K_SUB, sum_of(sort, runs.start, done), left));
}

static tv_record open_piece(const tv_sorter *sort, run_pair runs, tv_inst *done, tv_inst *count,
                            tv_inst **out_iteration) {
  tv_inst *left = find_left(sort, runs, done);
  return open_merge(sort, runs, left, right_of(sort, runs, done, left), count, out_iteration);
}

static void store_merged(const tv_sorter *sort, const merge_task *task, tv_inst *offset, tv_record record) {
  if (task->to)
    tv_store_record(sort, task->runs.records, sum_of(sort, sum_of(sort, task->to, task->first), offset),
                    record);
  else
    tv_write_results(sort, task->row, index_below(sort, sum_of(sort, task->first, offset), sort->wanted),
                     record);
}

static void merge_alone(const tv_sorter *sort, const merge_task *task) {
  tv_inst *iteration;
  tv_record next = open_piece(sort, task->runs, task->done, task->count, &iteration);
  store_merged(sort, task, iteration, next);
  tv_k_end(sort->builder);
}

// Opens three scopes, in which the work-items divide the task's records.
static tv_inst *open_shared_records(const tv_sorter *sort, const merge_task *task, const tv_index *item,
                                    int64_t length) {
  tv_inst *offset = number_of(sort, tv_emit_group_stride_loop(sort->emitter, item, length));
  tv_emit_if(sort->emitter, calculate(sort, TV_K_LT, offset, task->count));
  return offset;
}

// Copies the parts of both runs that the task merges to local memory.
static run_pair stage_inputs(const tv_sorter *sort, const merge_task *task, const tv_index *item,
                             int64_t length) {
  tv_kernel_builder *builder = sort->builder;
  tv_kernel_buffer *ends = tv_k_scratch(builder, sort->place_element, 2);
  const tv_index *end = tv_emit_if_below(sort->emitter, item, 2);
  tv_inst *done = sum_of(sort, task->done, calculate(sort, TV_K_MUL, number_of(sort, end), task->count));
  tv_k_store(builder, ends, tv_index_emit(sort->indexer, end), find_left(sort, task->runs, done));
  tv_emit_end(sort->emitter);
  tv_k_barrier(builder);

  tv_inst *left = tv_k_load(builder, ends, tv_k_index(builder, 0), 1);
  tv_inst *middle = calculate(sort, TV_K_SUB, tv_k_load(builder, ends, tv_k_index(builder, 1), 1), left);
  // The ends can cross under a comparator that is no strict weak order.
  middle = calculate(sort, TV_K_MIN, with_number(sort, TV_K_MAX, middle, 0), task->count);
  tv_inst *right = calculate(sort, TV_K_SUB, right_of(sort, task->runs, task->done, left), middle);
  run_pair staged = {tv_records_in_scratch(sort, tv_padded_records(length)), number(sort, 0), middle,
                     task->count, true};
  tv_inst *offset = open_shared_records(sort, task, item, length);
  tv_inst *start = tv_k_select(builder, calculate(sort, TV_K_LT, offset, middle), left, right);
  tv_store_record(sort, staged.records, padded(sort, offset),
                  tv_load_record(sort, task->runs.records, sum_of(sort, start, offset), 1));
  tv_emit_ends(sort->emitter, 3);
  tv_k_barrier(builder);
  return staged;
}

static void merge_in_group(const tv_sorter *sort, const tv_sorted_runs *all, const merge_task *task) {
  int64_t length = all->items * all->piece;
  const tv_index *item = tv_emit_work_items(sort->emitter, all->items);
  run_pair staged = stage_inputs(sort, task, item, length);
  tv_records merged = tv_records_in_scratch(sort, tv_padded_records(length));
  tv_inst *done =
      calculate(sort, TV_K_MIN, with_number(sort, TV_K_MUL, number_of(sort, item), all->piece), task->count);
  tv_inst *count = with_number(sort, TV_K_MIN, calculate(sort, TV_K_SUB, task->count, done), all->piece),
          *iteration;
  tv_record next = open_piece(sort, staged, done, count, &iteration);
  tv_store_record(sort, merged, padded(sort, sum_of(sort, done, iteration)), next);
  tv_k_end(sort->builder);
  tv_k_barrier(sort->builder);

  tv_inst *offset = open_shared_records(sort, task, item, length);
  store_merged(sort, task, offset, tv_load_record(sort, merged, padded(sort, offset), 1));
  tv_emit_ends(sort->emitter, 3);
}

// The runs' width is passed through memory, so that every other kernel has the same code.
void tv_emit_merge_kernels(const tv_sorter *sort, tv_sorted_runs runs) {
  tv_kernel_builder *builder = sort->builder;
  tv_kernel_buffer *widths = tv_emit_workspace(sort->emitter, sort->place_element, 2);
  for (int64_t width = runs.run, side = 0; width < sort->shape.length; width *= 2, side = !side) {
    tv_emit_next_kernel(sort->emitter);
    bool is_last = 2 * width >= sort->shape.length;
    tv_inst *own = is_last || width == runs.run ? number(sort, width)
                                                : tv_k_load(builder, widths, tv_k_index(builder, side), 1);
    merge_task task = place_task(sort, &runs, (int)side, own, is_last, tv_max(runs.items, 1) * runs.piece);
    if (runs.items)
      merge_in_group(sort, &runs, &task);
    else
      merge_alone(sort, &task);
    if (is_last)
      break;
    tv_inst *id = tv_k_task(builder);
    if (runs.items)
      id = calculate(sort, TV_K_OR, id, tv_k_work_item(builder));
    tv_k_if(builder, with_number(sort, TV_K_EQ, id, 0));
    tv_k_store(builder, widths, tv_k_index(builder, !side), sum_of(sort, own, own));
    tv_k_end(builder);
  }
}

static double cost(const tv_sorter *sort) {
  return (double)sort->shape.length * (TV_MERGE_STEP_CYCLES + sort->fields.count) *
         log2((double)sort->shape.length + 1);
}

static void sort_whole_rows(const tv_sorter *sort) {
  int64_t length = sort->shape.length;
  tv_row_records row = {.row = tv_emit_tasks(sort->emitter, sort->rows)};
  row.records = tv_records_of_task(sort, row.row, 2 * length, &row.origin);
  tv_read_row(sort, row, number(sort, 0), number(sort, length));
  row.origin = tv_emit_merge_passes(sort, row.records, row.origin,
                                    with_number(sort, TV_K_ADD, row.origin, length), number(sort, length));
  tv_write_row(sort, row, number(sort, 0), number(sort, length));
}

static void copy_batch(const tv_sorter *sort, const void *context, tv_inst *first, int size) {
  const run_pair *ends = context;
  tv_record record = tv_load_record(sort, ends->records, sum_of(sort, ends->start, first), size);
  tv_store_record(sort, ends->records, sum_of(sort, ends->end, first), record);
}

static void sort_runs(const tv_sorter *sort, const tv_sorted_runs *runs) {
  tv_indexer *indexer = sort->indexer;
  int64_t count = tv_ceil_divide(sort->shape.length, runs->run);
  const tv_index *task = tv_emit_tasks(sort->emitter, sort->rows * count);
  tv_row_records row = {.row = tv_index_quotient(indexer, task, count), .records = runs->records};
  row.origin = number_of(sort, tv_index_scale(indexer, row.row, runs->pitch));
  tv_inst *begin =
      number_of(sort, tv_index_scale(indexer, tv_index_remainder(indexer, task, count), runs->run));
  tv_inst *end =
      with_number(sort, TV_K_MIN, with_number(sort, TV_K_ADD, begin, runs->run), sort->shape.length);
  tv_read_row(sort, row, begin, end);
  tv_inst *start = sum_of(sort, row.origin, begin), *length = calculate(sort, TV_K_SUB, end, begin);
  tv_inst *sorted = tv_emit_merge_passes(
      sort, runs->records, start, with_number(sort, TV_K_ADD, start, sort->rows * runs->pitch), length);
  tv_emit_batches(sort, number(sort, 0), length, 1, copy_batch,
                  &(run_pair){runs->records, .start = sorted, .end = start});
}

// A comparator need not be a strict weak order, so the split depends only on the shape and not on the
// threads.
static void emit(tv_sorter *sort) {
  int64_t length = sort->shape.length;
  int64_t run = tv_round_up_to_power_of_two(
      tv_max(length / tv_ceil_divide(TV_MERGE_SORT_TASKS, sort->rows), TV_MIN_MERGE_RUN_ELEMENTS));
  if (run >= length) {
    sort_whole_rows(sort);
    return;
  }
  tv_sorted_runs runs = {tv_records_in_workspace(sort, 2 * sort->rows * length), length, run, run, 0};
  sort_runs(sort, &runs);
  tv_emit_merge_kernels(sort, runs);
}

const tv_sort_method tv_merge_sort = {cost, emit};
