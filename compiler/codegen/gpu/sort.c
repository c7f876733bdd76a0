// Sorts on a GPU: a bitonic network on tiles in local memory, and then merge-path merges.
//
//   parallel for tile: load records; bitonic sort; store          one work-group
//   for width = tile, 2 tile, ...: merge pairs of runs            one kernel each
//
// For top-k, each tile keeps its first k records, and those are sorted again until one tile is left. A long
// row is first split into strided subsets. Every wanted element lies in one of the k subsets with the least
// minima, so only the minima and then those subsets need sorting.
#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/codegen/sort/methods.h"
#include "compiler/cost/sorts.h"

enum {
  MAX_SUBSET_SIZE = 32,
  MIN_SUBSET_SIZE = 4,
};

// What to sort in each row: the operands, records, or the subsets whose minima the records are.
typedef struct {
  int64_t length;
  tv_records records; // NULL for the operands
  int64_t pitch;
  int64_t subsets, subset_size; // subset s has the elements s, s + subsets, and so on; 0 for plain records
} source;

// An element of the operands, or a sentinel beyond them or where the condition fails.
static tv_record read_element(const tv_sorter *sort, const tv_index *row, const tv_index *place,
                              tv_inst *condition) {
  int64_t length = sort->shape.length;
  tv_record record = tv_read_record(sort, row, tv_index_clamp(sort->indexer, place, length - 1));
  condition = calculate(sort, TV_K_AND, condition, tv_index_emit_less(sort->indexer, place, length));
  return tv_record_or_sentinel(sort, condition, record);
}

static tv_record read_source(const tv_sorter *sort, const source *from, const tv_index *row,
                             const tv_index *place) {
  tv_indexer *indexer = sort->indexer;
  tv_inst *is_inside = tv_index_emit_less(indexer, place, from->length);
  if (!from->records)
    return read_element(sort, row, place, is_inside);
  place = tv_index_clamp(indexer, place, from->length - 1);
  const tv_index *entry = from->subsets ? tv_index_quotient(indexer, place, from->subset_size) : place;
  tv_inst *address = number_of(sort, tv_index_add(indexer, entry, row, from->pitch));
  tv_record record = tv_load_record(sort, from->records, address, 1);
  if (!from->subsets)
    return tv_record_or_sentinel(sort, is_inside, record);
  const tv_index *subset = tv_index_remainder(indexer, tv_record_origin(sort, record), from->subsets);
  place = tv_index_add(indexer, subset, tv_index_remainder(indexer, place, from->subset_size), from->subsets);
  return read_element(sort, row, place, is_inside);
}

static int64_t longest_tile(const tv_sorter *sort, int64_t limit) {
  int64_t room = sort->emitter->target->hardware.max_scratch_bytes - 64LL * sort->fields.count;
  while (limit > 4 && limit * tv_record_bytes(sort) > room)
    limit /= 2;
  return limit;
}

// A group's tile has one or more runs. Each run is a row, or a part of one.
typedef struct {
  tv_network network;
  int64_t runs_per_row, runs_per_tile;
  const tv_index *first_run;
} tile;

// Opens two scopes, in which the work-items divide the first `count` records of each of the tile's runs.
static const tv_index *open_records(const tv_sorter *sort, const tile *work, int64_t count,
                                    const tv_index **out_run, tv_inst **out_address) {
  tv_indexer *indexer = sort->indexer;
  const tv_index *flat =
      tv_emit_group_stride_loop(sort->emitter, work->network.item, work->runs_per_tile * count);
  const tv_index *run = tv_index_quotient(indexer, flat, count),
                 *place = tv_index_remainder(indexer, flat, count);
  *out_run = tv_index_add(indexer, work->first_run, run, 1);
  *out_address = tv_network_address(sort, &work->network,
                                    number_of(sort, tv_index_add(indexer, place, run, work->network.run)));
  return place;
}

static void fill_tile(const tv_sorter *sort, const tile *work, const source *from) {
  tv_indexer *indexer = sort->indexer;
  const tv_index *run;
  tv_inst *address;
  const tv_index *place = open_records(sort, work, work->network.run, &run, &address);
  run = tv_index_clamp(indexer, run, sort->rows * work->runs_per_row - 1);
  place =
      tv_index_add(indexer, place, tv_index_remainder(indexer, run, work->runs_per_row), work->network.run);
  tv_record record = read_source(sort, from, tv_index_quotient(indexer, run, work->runs_per_row), place);
  tv_store_record(sort, work->network.records, address, record);
  tv_emit_ends(sort->emitter, 2);
  tv_k_barrier(sort->builder);
}

// `to` is NULL for the results.
static void store_tile(const tv_sorter *sort, const tile *work, tv_records to) {
  tv_indexer *indexer = sort->indexer;
  int64_t runs = sort->rows * work->runs_per_row, count = to ? work->network.kept : sort->wanted;
  const tv_index *run;
  tv_inst *address;
  const tv_index *place = open_records(sort, work, count, &run, &address);
  run = tv_emit_if_below(sort->emitter, run, runs);
  tv_record record = tv_load_record(sort, work->network.records, address, 1);
  if (to)
    tv_store_record(sort, to, number_of(sort, tv_index_add(indexer, place, run, count)), record);
  else
    tv_write_results(sort, run, place, record);
  tv_emit_ends(sort->emitter, 3);
}

static int64_t run_for(int64_t length, int64_t longest) {
  return tv_min(tv_round_up_to_power_of_two(tv_max(length, 4)), longest);
}

// One kernel. It leaves the first `kept` records of each run side by side in `to`.
static void sort_tiles(const tv_sorter *sort, const source *from, int64_t run, int64_t kept, tv_records to) {
  int items = sort->emitter->target->hardware.max_group_size;
  int64_t length = tv_max(run, longest_tile(sort, 4LL * items));
  tile work = {.network = {.records = tv_records_in_scratch(sort, length),
                           .lanes = 1,
                           .run = run,
                           .kept = tv_min(kept, run),
                           .used = length,
                           .item = tv_emit_work_items(sort->emitter, items)},
               .runs_per_row = tv_ceil_divide(from->length, run),
               .runs_per_tile = length / run};
  const tv_index *task =
      tv_emit_tasks(sort->emitter, tv_ceil_divide(sort->rows * work.runs_per_row, work.runs_per_tile));
  work.first_run = tv_index_scale(sort->indexer, task, work.runs_per_tile);
  sort->builder->kernel->work = sort->builder->kernel->task_count * length * 128;
  fill_tile(sort, &work, from);
  tv_emit_network(sort, &work.network);
  store_tile(sort, &work, to);
}

// A work-group needs room for its inputs and its outputs.
static void share_merges(const tv_sorter *sort, tv_sorted_runs *runs) {
  const tv_hardware *hardware = &sort->emitter->target->hardware;
  int64_t room = (hardware->max_scratch_bytes - 64LL * (2 * sort->fields.count + 1)) / tv_record_bytes(sort);
  int items = hardware->max_group_size;
  for (int64_t piece = runs->piece; items > 1 && piece > 1; piece /= 2) {
    if (items * piece <= runs->run && 2 * tv_padded_records(items * piece) <= room) {
      runs->piece = piece;
      runs->items = items;
      return;
    }
  }
}

static void sort_whole_rows(const tv_sorter *sort, int64_t kept) {
  source operands = {.length = sort->shape.length};
  int64_t run = run_for(operands.length, longest_tile(sort, TV_MAX_GROUP_SORT_ELEMENTS));
  if (run >= operands.length) {
    sort_tiles(sort, &operands, run, kept, NULL);
    return;
  }
  int64_t pitch = tv_round_up(operands.length, run);
  tv_sorted_runs runs = {tv_records_in_workspace(sort, 2 * sort->rows * pitch), pitch, run,
                         tv_min(TV_MERGED_ELEMENTS_PER_ITEM, run), 0};
  share_merges(sort, &runs);
  sort_tiles(sort, &operands, run, run, runs.records);
  tv_emit_merge_kernels(sort, runs);
}

// Adds kernels until each row is down to one run. The last of them writes the results, or else leaves
// records.
static source keep_best(const tv_sorter *sort, source from, int64_t kept, bool writes_results) {
  for (;;) {
    int64_t run = run_for(tv_max(from.length, kept), longest_tile(sort, TV_MAX_GROUP_TOP_K_ELEMENTS));
    int64_t length = tv_ceil_divide(from.length, run) * kept;
    if (length == kept && writes_results) {
      sort_tiles(sort, &from, run, kept, NULL);
      return from;
    }
    source best = {
        .length = length, .records = tv_records_in_workspace(sort, sort->rows * length), .pitch = length};
    sort_tiles(sort, &from, run, kept, best.records);
    tv_emit_next_kernel(sort->emitter);
    if (length == kept)
      return best;
    from = best;
  }
}

// One kernel, with a work-item for each subset.
static source find_subset_minima(const tv_sorter *sort, int64_t subsets, int64_t subset_size) {
  tv_indexer *indexer = sort->indexer;
  source minima = {
      .length = subsets, .records = tv_records_in_workspace(sort, sort->rows * subsets), .pitch = subsets};
  const tv_index *task = tv_emit_tasks(sort->emitter, sort->rows * subsets);
  sort->builder->kernel->work = sort->rows * sort->shape.length * 4;
  const tv_index *row = tv_index_quotient(indexer, task, subsets),
                 *subset = tv_index_remainder(indexer, task, subsets);
  tv_record best = tv_read_record(sort, row, subset);
  for (int i = 0; i < sort->fields.count; i++)
    best[i] = tv_k_variable(sort->builder, best[i]);
  tv_record current = TV_NEW_ARRAY(sort->emitter->arena, tv_inst *, sort->fields.count);

  const tv_index *iteration = tv_emit_unrolled(sort->emitter, subset_size / MIN_SUBSET_SIZE);
  for (int i = 0; i < sort->fields.count; i++)
    current[i] = tv_k_get(sort->builder, best[i]);
  for (int unrolled = 0; unrolled < MIN_SUBSET_SIZE; unrolled++) {
    const tv_index *place = tv_index_add(indexer, tv_index_offset(indexer, subset, unrolled * subsets),
                                         iteration, MIN_SUBSET_SIZE * subsets);
    tv_record record = read_element(sort, row, place, tv_k_bits(sort->builder, TV_BOOL, true));
    current = tv_select_record(sort, tv_goes_before(sort, record, current), record, current);
  }
  for (int i = 0; i < sort->fields.count; i++)
    tv_k_set(sort->builder, best[i], current[i]);
  tv_emit_end(sort->emitter);

  for (int i = 0; i < sort->fields.count; i++)
    current[i] = tv_k_get(sort->builder, best[i]);
  tv_store_record(sort, minima.records, number_of(sort, task), current);
  tv_emit_next_kernel(sort->emitter);
  return minima;
}

void tv_lower_gpu_sort(tv_emitter *emitter) {
  tv_sorter sort = tv_begin_sort(emitter);
  int64_t length = sort.shape.length, kept = tv_round_up_to_power_of_two(tv_max(sort.wanted, 2));
  if (length <= longest_tile(&sort, TV_MAX_GROUP_SORT_ELEMENTS) ||
      4 * kept > longest_tile(&sort, TV_MAX_GROUP_TOP_K_ELEMENTS)) {
    sort_whole_rows(&sort, kept);
    return;
  }
  // Balances the number of minima against the number of elements in the best subsets.
  int64_t subset_size = 1;
  while (subset_size < MAX_SUBSET_SIZE && 2 * subset_size * subset_size * sort.wanted <= length)
    subset_size *= 2;
  source from = {.length = length};
  if (subset_size >= MIN_SUBSET_SIZE) {
    int64_t subsets = tv_ceil_divide(length, subset_size);
    from = keep_best(&sort, find_subset_minima(&sort, subsets, subset_size), kept, false);
    from.length = sort.wanted * subset_size;
    from.subsets = subsets;
    from.subset_size = subset_size;
  }
  keep_best(&sort, from, kept, true);
}
