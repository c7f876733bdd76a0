// Picks the algorithm with the least estimated cost on a CPU, and emits the loops that read and write rows.
#include "compiler/codegen/sort/methods.h"

#include "compiler/codegen/lowerings.h"
#include "compiler/cost/sorts.h"

#include <math.h>

int64_t tv_parts_of_row(const tv_sorter *sort, int64_t least) {
  int64_t workers = sort->emitter->target->hardware.worker_count;
  if (workers == 1 || sort->rows >= TV_SORT_TASKS_PER_WORKER * workers)
    return 1;
  return tv_max(
      1, tv_min(tv_ceil_divide(TV_SORT_TASKS_PER_WORKER * workers, sort->rows), sort->shape.length / least));
}

int tv_sort_lanes(const tv_sorter *sort) {
  return sort->emitter->target->hardware.vector_bytes / tv_elements[TV_I32].bytes;
}

void tv_emit_batches(const tv_sorter *sort, tv_inst *begin, tv_inst *end, int size, tv_batch_body *body,
                     const void *context) {
  for (;; size = 1) {
    if (size > sort->shape.length)
      continue;
    tv_inst *count =
        with_number(sort, TV_K_SHR, calculate(sort, TV_K_SUB, end, begin), __builtin_ctz((unsigned)size));
    tv_inst *batch = tv_k_for(sort->builder, number(sort, 0), count);
    body(sort, context, sum_of(sort, begin, with_number(sort, TV_K_MUL, batch, size)), size);
    tv_k_end(sort->builder);
    tv_emit_forget(sort->emitter);
    if (size == 1)
      return;
    begin = sum_of(sort, begin, with_number(sort, TV_K_MUL, count, size));
  }
}

static const tv_index *places_from(const tv_sorter *sort, tv_inst *first, int count, int64_t end) {
  const tv_index *start = index_below(sort, first, end - count + 1);
  return tv_index_add(sort->indexer, start, tv_index_lane(sort->indexer, count), 1);
}

static void read_batch(const tv_sorter *sort, const void *context, tv_inst *first, int size) {
  const tv_row_records *to = context;
  tv_record record = tv_read_record(sort, to->row, places_from(sort, first, size, sort->shape.length));
  tv_store_record(sort, to->records, sum_of(sort, to->origin, first), record);
}

static void write_batch(const tv_sorter *sort, const void *context, tv_inst *first, int size) {
  const tv_row_records *from = context;
  tv_record record = tv_load_record(sort, from->records, sum_of(sort, from->origin, first), size);
  tv_write_results(sort, from->row, places_from(sort, first, size, sort->wanted), record);
}

void tv_read_row(const tv_sorter *sort, tv_row_records to, tv_inst *begin, tv_inst *end) {
  tv_emit_batches(sort, begin, end, tv_sort_lanes(sort), read_batch, &to);
}

void tv_write_row(const tv_sorter *sort, tv_row_records from, tv_inst *begin, tv_inst *end) {
  int lanes =
      sort->wanted >= (int64_t)TV_MIN_SORT_OUTPUT_VECTORS * tv_sort_lanes(sort) ? tv_sort_lanes(sort) : 1;
  end = with_number(sort, TV_K_MIN, end, sort->wanted);
  tv_emit_batches(sort, calculate(sort, TV_K_MIN, begin, end), end, lanes, write_batch, &from);
}

void tv_lower_sort(tv_emitter *emitter) {
  static const tv_sort_method *const methods[] = {&tv_network_sort, &tv_radix_sort, &tv_filter_sort};
  tv_sorter sort = tv_begin_sort(emitter);
  const tv_sort_method *best = &tv_merge_sort;
  for (int i = 0; i < TV_COUNT_OF(methods); i++)
    if (methods[i]->cost(&sort) < best->cost(&sort))
      best = methods[i];
  best->emit(&sort);

  double work = best->cost(&sort) * (double)sort.rows / (emitter->kernels.count + 1);
  emitter->builder.kernel->work = (int64_t)fmin(work, (double)(INT64_MAX >> 10));
  for (int i = 0; i < emitter->kernels.count; i++)
    emitter->kernels.items[i]->work = emitter->builder.kernel->work;
}
