// Top-k by threshold filtering. If k blocks of a row have a minimum at or below a threshold, the first k
// elements are at or below it too. So after one vectorized pass, only a few blocks are read again.
//
//   parallel for each row:
//     for block: minima[block] = the least leading key          a kernel of its own, if rows are split
//     threshold = binary search until about k minima are at or below it
//     for each block with minimum <= threshold: collect its elements with key <= threshold
//     merge sort those, and store the first k
#include "compiler/codegen/sort/methods.h"
#include "compiler/cost/sorts.h"

#include <math.h>

enum { UNROLLED_VECTORS = 4, MASK_BITS = 32 };

typedef struct {
  const tv_sorter *sort;
  tv_element key_element;
  int64_t block_length, blocks; // the row's last elements may belong to no block
  int64_t enough_blocks;        // the search stops once no more than these pass
  int lanes;
  int64_t pitch; // of a row's minima, which end with the largest keys up to a whole vector
  tv_kernel_buffer *minima;
} filter;

// Longer blocks leave fewer minima to search, and more elements to read again.
static filter plan_filter(const tv_sorter *sort) {
  tv_element key_element = tv_leading_key_element(sort);
  filter job = {.sort = sort,
                .key_element = key_element,
                .block_length = tv_round_up_to_power_of_two(
                    (int64_t)(1.4 * sqrt((double)sort->shape.length / (double)sort->wanted))),
                .enough_blocks = sort->wanted + sort->wanted / 8,
                .lanes = sort->emitter->target->hardware.vector_bytes / tv_elements[key_element].bytes};
  job.blocks = sort->shape.length / job.block_length;
  job.pitch = tv_round_up(job.blocks, job.lanes);
  return job;
}

static tv_inst *fold_lanes(const tv_sorter *sort, tv_kernel_op op, tv_inst *vector) {
  for (int lanes = vector->type.lanes / 2; lanes; lanes /= 2) {
    tv_inst *low = tv_k_lanes(sort->builder, vector, 0, lanes);
    vector = calculate(sort, op, low, tv_k_lanes(sort->builder, vector, lanes, lanes));
  }
  return vector;
}

static tv_inst *largest_key(const filter *job, int lanes) {
  uint64_t bits = tv_low_bits(tv_elements[job->key_element].bits - 1);
  return tv_k_splat(job->sort->builder, tv_k_bits(job->sort->builder, job->key_element, bits), lanes);
}

static tv_inst *minimum_address(const filter *job, const tv_index *row, const tv_index *block) {
  return number_of(job->sort, tv_index_add(job->sort->indexer, block, row, job->pitch));
}

static tv_inst *least_in_block(const filter *job, const tv_index *row, const tv_index *block) {
  const tv_sorter *sort = job->sort;
  tv_indexer *indexer = sort->indexer;
  int lanes = (int)tv_min(job->lanes, job->block_length);
  int64_t step_length = tv_min(job->block_length, (int64_t)UNROLLED_VECTORS * lanes);
  tv_inst *least_variable = tv_k_variable(sort->builder, largest_key(job, lanes));
  const tv_index *iteration = tv_emit_count(sort->emitter, job->block_length / step_length);
  const tv_index *places = tv_index_add(indexer, tv_index_lane(indexer, lanes), block, job->block_length);
  places = tv_index_add(indexer, places, iteration, step_length);
  tv_inst *least = tv_read_leading_key(sort, row, places);
  for (int64_t offset = lanes; offset < step_length; offset += lanes)
    least = calculate(sort, TV_K_MIN, least,
                      tv_read_leading_key(sort, row, tv_index_offset(indexer, places, offset)));
  tv_k_set(sort->builder, least_variable,
           calculate(sort, TV_K_MIN, tv_k_get(sort->builder, least_variable), least));
  tv_emit_end(sort->emitter);
  return fold_lanes(sort, TV_K_MIN, tv_k_get(sort->builder, least_variable));
}

// Returns this task's row. If rows are split among tasks, what follows is a new kernel.
static const tv_index *find_minima(const filter *job) {
  const tv_sorter *sort = job->sort;
  tv_indexer *indexer = sort->indexer;
  int64_t parts = tv_parts_of_row(sort, TV_MIN_FILTER_TASK_ELEMENTS),
          share = tv_ceil_divide(job->blocks, parts);
  const tv_index *task = tv_emit_tasks(sort->emitter, sort->rows * parts);
  const tv_index *row = tv_index_quotient(indexer, task, parts);
  const tv_index *first = tv_index_scale(indexer, tv_index_remainder(indexer, task, parts), share);
  const tv_index *block = tv_emit_for(
      sort->emitter, first, tv_index_clamp(indexer, tv_index_offset(indexer, first, share), job->blocks));
  tv_k_store(sort->builder, job->minima, minimum_address(job, row, block), least_in_block(job, row, block));
  tv_emit_end(sort->emitter);
  if (parts > 1) {
    tv_emit_next_kernel(sort->emitter);
    row = tv_emit_tasks(sort->emitter, sort->rows);
  }
  if (job->pitch > job->blocks)
    tv_k_store(sort->builder, job->minima, minimum_address(job, row, tv_index_constant(indexer, job->blocks)),
               largest_key(job, (int)(job->pitch - job->blocks)));
  return row;
}

static tv_inst *count_blocks_above(const filter *job, const tv_index *row, tv_inst *threshold) {
  const tv_sorter *sort = job->sort;
  tv_kernel_builder *builder = sort->builder;
  tv_inst *count_variable =
      tv_k_variable(builder, tv_k_splat(builder, integer_like(builder, threshold, 0), job->lanes));
  const tv_index *block =
      tv_index_scale(sort->indexer, tv_emit_count(sort->emitter, job->pitch / job->lanes), job->lanes);
  tv_inst *is_above =
      calculate(sort, TV_K_LT, threshold,
                tv_k_load(builder, job->minima, minimum_address(job, row, block), job->lanes));
  tv_k_set(
      builder, count_variable,
      sum_of(sort, tv_k_get(builder, count_variable), tv_k_convert(builder, is_above, job->key_element)));
  tv_emit_end(sort->emitter);
  return fold_lanes(sort, TV_K_ADD, tv_k_get(builder, count_variable));
}

// Binary search. At least `wanted` minima are at or below the result, and no more than `enough_blocks` are
// below it.
static tv_inst *find_threshold(const filter *job, const tv_index *row) {
  const tv_sorter *sort = job->sort;
  tv_kernel_builder *builder = sort->builder;
  tv_inst *low_variable = tv_k_variable(builder, tv_k_not(builder, largest_key(job, 1)));
  tv_inst *high_variable = tv_k_variable(builder, largest_key(job, 1));
  tv_k_loop(builder);
  tv_inst *low = tv_k_get(builder, low_variable);
  tv_inst *high = tv_k_get(builder, high_variable);
  tv_k_break_unless(builder, calculate(sort, TV_K_LT, low, high));
  tv_inst *half_of_rest = with_number(sort, TV_K_SHR, calculate(sort, TV_K_XOR, low, high), 1);
  tv_inst *middle = sum_of(sort, calculate(sort, TV_K_AND, low, high), half_of_rest);
  tv_inst *reached = calculate(sort, TV_K_SUB, integer_like(builder, middle, (uint64_t)job->pitch),
                               count_blocks_above(job, row, middle));
  tv_inst *is_too_low = with_number(sort, TV_K_LT, reached, sort->wanted);
  tv_inst *may_rise = with_number(sort, TV_K_LE, reached, job->enough_blocks);
  low = tv_k_select(builder, may_rise, middle, low);
  tv_k_set(builder, low_variable,
           tv_k_select(builder, is_too_low, with_number(sort, TV_K_ADD, middle, 1), low));
  tv_k_set(builder, high_variable, tv_k_select(builder, is_too_low, high, middle));
  tv_k_end(builder);
  return tv_k_get(builder, high_variable);
}

// For a key at or below the threshold. Once enough elements have passed, a later one that equals the
// threshold can be skipped, unless there are further keys.
static tv_inst *matters(const tv_sorter *sort, tv_inst *key, tv_inst *threshold, tv_inst *count_variable) {
  if (sort->keys.count > 1)
    return tv_k_bits(sort->builder, TV_BOOL, true);
  tv_inst *has_room = with_number(sort, TV_K_LT, tv_k_get(sort->builder, count_variable), sort->wanted);
  return calculate(sort, TV_K_OR, calculate(sort, TV_K_LT, key, threshold), has_room);
}

// A bit for each of `count` elements, from the top down, set if it is at or below the threshold.
static tv_inst *mask_elements(const filter *job, const tv_index *row, const tv_index *first, int count,
                              tv_inst *threshold) {
  const tv_sorter *sort = job->sort;
  tv_kernel_builder *builder = sort->builder;
  int lanes = (int)tv_min(job->lanes, count);
  tv_inst *none = integer_like(builder, threshold, 0), *mask = none, *bits[TV_MAX_LANES];
  const tv_index *places = tv_index_add(sort->indexer, first, tv_index_lane(sort->indexer, lanes), 1);
  for (int offset = 0; offset < count; offset += lanes) {
    for (int lane = 0; lane < lanes; lane++)
      bits[lane] = integer_like(builder, threshold, top_bit(threshold) >> (offset + lane));
    tv_inst *key = tv_read_leading_key(sort, row, tv_index_offset(sort->indexer, places, offset));
    tv_inst *is_above = calculate(sort, TV_K_LT, threshold, key);
    mask = calculate(sort, TV_K_OR, mask,
                     tv_k_select(builder, is_above, none, tv_k_vector(builder, bits, lanes)));
  }
  return as_unsigned(builder, fold_lanes(sort, TV_K_OR, mask));
}

static void collect_elements(const filter *job, tv_row_records to, const tv_index *first, int64_t count,
                             tv_inst *threshold, tv_inst *count_variable) {
  const tv_sorter *sort = job->sort;
  tv_kernel_builder *builder = sort->builder;
  int size = (int)tv_gcd(count, MASK_BITS);
  first = tv_index_add(sort->indexer, first, tv_emit_count(sort->emitter, count / size), size);
  tv_inst *mask_variable = tv_k_variable(builder, mask_elements(job, to.row, first, size, threshold));
  tv_k_loop(builder);
  tv_inst *mask = tv_k_get(builder, mask_variable);
  tv_k_break_unless(builder, with_number(sort, TV_K_NE, mask, 0));
  tv_inst *offset = tv_k_unary(builder, TV_K_CLZ, mask);
  tv_inst *bit = calculate(sort, TV_K_SHR, integer_like(builder, mask, top_bit(mask)), offset);
  tv_k_set(builder, mask_variable, calculate(sort, TV_K_XOR, mask, bit));

  const tv_index *place = tv_index_add(sort->indexer, first, index_below(sort, offset, size), 1);
  tv_emit_if(sort->emitter,
             matters(sort, tv_read_leading_key(sort, to.row, place), threshold, count_variable));
  tv_inst *collected = tv_k_get(builder, count_variable);
  tv_store_record(sort, to.records, sum_of(sort, to.origin, collected), tv_read_record(sort, to.row, place));
  tv_k_set(builder, count_variable, with_number(sort, TV_K_ADD, collected, 1));
  tv_emit_end(sort->emitter);
  tv_k_end(builder);
  tv_emit_end(sort->emitter);
}

// Returns how many records passed.
static tv_inst *collect_row(const filter *job, tv_row_records to, tv_inst *threshold) {
  const tv_sorter *sort = job->sort;
  tv_inst *count_variable = tv_k_variable(sort->builder, number(sort, 0));
  const tv_index *block = tv_emit_count(sort->emitter, job->blocks);
  tv_inst *minimum = tv_k_load(sort->builder, job->minima, minimum_address(job, to.row, block), 1);
  tv_emit_if(sort->emitter, calculate(sort, TV_K_LE, minimum, threshold));
  tv_emit_if(sort->emitter, matters(sort, minimum, threshold, count_variable));
  collect_elements(job, to, tv_index_scale(sort->indexer, block, job->block_length), job->block_length,
                   threshold, count_variable);
  tv_emit_ends(sort->emitter, 3);
  int64_t covered = job->blocks * job->block_length;
  if (covered < sort->shape.length)
    collect_elements(job, to, tv_index_constant(sort->indexer, covered), sort->shape.length - covered,
                     threshold, count_variable);
  return tv_k_get(sort->builder, count_variable);
}

static void emit(tv_sorter *sort) {
  filter job = plan_filter(sort);
  job.minima = tv_emit_workspace(sort->emitter, job.key_element, sort->rows * job.pitch);
  tv_row_records passed = {.row = find_minima(&job)};
  int64_t room = sort->shape.length;
  if (sort->keys.count == 1)
    room = tv_min(room, (job.enough_blocks + 1) * job.block_length + sort->wanted);
  passed.records = tv_records_of_task(sort, passed.row, 2 * room, &passed.origin);
  tv_inst *count = collect_row(&job, passed, find_threshold(&job, passed.row));
  passed.origin = tv_emit_merge_passes(sort, passed.records, passed.origin,
                                       with_number(sort, TV_K_ADD, passed.origin, room), count);
  tv_write_row(sort, passed, number(sort, 0), number(sort, sort->wanted));
}

static double cost(const tv_sorter *sort) {
  if (!sort->keys.count || sort->wanted > sort->shape.length / TV_MIN_FILTER_RATIO)
    return INFINITY;
  filter job = plan_filter(sort);
  double wanted = (double)sort->wanted;
  return TV_FILTER_ROW_CYCLES + (double)sort->shape.length / 4 + TV_FILTER_BLOCK_CYCLES * (double)job.blocks +
         wanted *
             (TV_FILTER_HIT_CYCLES + (double)job.block_length / 2 + TV_FILTER_MERGE_CYCLES * log2(wanted));
}

const tv_sort_method tv_filter_sort = {cost, emit};
