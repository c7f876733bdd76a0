// LSD radix sort, between two copies of each row.
//
//   for each digit, from the least significant:
//     parallel for each part of a row: histogram of the digit
//     parallel for each part of a row: prefix sum of all histograms; scatter the records to the other copy
//
// A digit that is the same throughout a row moves nothing. A row of one part is one task's work. Otherwise
// each of the two loops is a kernel, and a row's progress is kept in memory, so that all the digits of a word
// have the same code.
#include "compiler/codegen/sort/methods.h"
#include "compiler/cost/sorts.h"

#include <math.h>

enum {
  // Records are moved a few at a time, loads before stores: some processors let no load pass a store whose
  // address is not known yet.
  BATCH = 4,
};

// A row's progress is how many digits are done, and which copy holds it. Each kernel reads one pair of these
// and writes the other.
enum { DIGITS_DONE, SIDE, PROGRESS_SIZE };
enum { BEFORE_COUNTING, BEFORE_MOVING, PROGRESS_COUNT };

typedef struct {
  int digit_count, digit_bits;
} word_digits;

typedef struct {
  const tv_sorter *sort;
  int64_t parts, buckets;
  tv_records records;
  tv_kernel_buffer *counts, *progress;

  // This task's.
  const tv_index *row, *part;
  tv_inst *origin, *begin, *end; // of the row's first copy, and of the part within a copy
  const tv_index *counts_origin, *progress_origin;
} radix_sort;

// One digit of one row.
typedef struct {
  const radix_sort *job;
  int word;
  tv_inst *digits_done, *side;
  tv_inst *shift;
  int64_t buckets;
  tv_kernel_buffer *counters;
  tv_inst *counters_origin;
} digit_pass;

// Wider digits take fewer passes. They pay while the counters are few beside the records, and the cache holds
// a line for each bucket.
static word_digits digits_of(const tv_sorter *sort, int word) {
  int64_t length = sort->shape.length;
  int most_bits =
      length >= TV_MIN_WIDE_DIGIT_RECORDS && length * tv_record_bytes(sort) <= TV_MAX_WIDE_DIGIT_BYTES ? 11
                                                                                                       : 8;
  int bits = sort->fields.items[word].key_bits, count = (int)tv_ceil_divide(bits, most_bits);
  return (word_digits){count, count ? (int)tv_ceil_divide(bits, count) : 0};
}

static tv_inst *side_origin(const radix_sort *job, tv_inst *side) {
  return sum_of(job->sort, job->origin, with_number(job->sort, TV_K_MUL, side, job->sort->shape.length));
}

static tv_inst *progress_address(const radix_sort *job, int moment, int item) {
  return number_of(job->sort,
                   tv_index_offset(job->sort->indexer, job->progress_origin, moment * PROGRESS_SIZE + item));
}

static tv_inst *load_progress(const radix_sort *job, int moment, int item) {
  return tv_k_load(job->sort->builder, job->progress, progress_address(job, moment, item), 1);
}

static void store_progress(const radix_sort *job, int moment, tv_inst *digits_done, tv_inst *side) {
  const tv_sorter *sort = job->sort;
  tv_emit_if(sort->emitter, tv_index_emit_less(sort->indexer, job->part, 1));
  tv_k_store(sort->builder, job->progress, progress_address(job, moment, DIGITS_DONE), digits_done);
  tv_k_store(sort->builder, job->progress, progress_address(job, moment, SIDE), side);
  tv_emit_end(sort->emitter);
}

static digit_pass begin_pass(const radix_sort *job, int word, int moment) {
  const tv_sorter *sort = job->sort;
  word_digits digits = digits_of(sort, word);
  digit_pass pass = {.job = job, .word = word, .buckets = INT64_C(1) << digits.digit_bits};
  pass.digits_done = load_progress(job, moment, DIGITS_DONE);
  pass.side = load_progress(job, moment, SIDE);
  pass.shift = with_number(sort, TV_K_ADD, with_number(sort, TV_K_MUL, pass.digits_done, digits.digit_bits),
                           64 - sort->fields.items[word].key_bits);
  return pass;
}

// Loads the records, and gives the address of each one's counter.
static void load_batch(const digit_pass *pass, tv_inst *first, int size, tv_record *records,
                       tv_inst **counters) {
  const tv_sorter *sort = pass->job->sort;
  tv_kernel_builder *builder = sort->builder;
  tv_inst *start = sum_of(sort, side_origin(pass->job, pass->side), first);
  for (int i = 0; i < size; i++) {
    records[i] = tv_load_record(sort, pass->job->records, with_number(sort, TV_K_ADD, start, i), 1);
    tv_inst *word = as_unsigned(builder, records[i][pass->word]);
    word = with_integer(builder, TV_K_XOR, word, top_bit(word));
    word = as_signed(builder, calculate(sort, TV_K_SHR, word, as_unsigned(builder, pass->shift)));
    counters[i] = sum_of(sort, pass->counters_origin, with_number(sort, TV_K_AND, word, pass->buckets - 1));
  }
}

// Returns the count as it was.
static tv_inst *count_one(const digit_pass *pass, tv_inst *counter) {
  const tv_sorter *sort = pass->job->sort;
  tv_inst *count = tv_k_load(sort->builder, pass->counters, counter, 1);
  tv_k_store(sort->builder, pass->counters, counter, with_number(sort, TV_K_ADD, count, 1));
  return count;
}

static void count_batch(const tv_sorter *sort, const void *context, tv_inst *first, int size) {
  (void)sort;
  tv_record records[BATCH];
  tv_inst *counters[BATCH];
  load_batch(context, first, size, records, counters);
  for (int i = 0; i < size; i++)
    count_one(context, counters[i]);
}

static tv_inst *other_side(const digit_pass *pass) {
  return with_number(pass->job->sort, TV_K_XOR, pass->side, 1);
}

static void move_batch(const tv_sorter *sort, const void *context, tv_inst *first, int size) {
  const digit_pass *pass = context;
  tv_record records[BATCH];
  tv_inst *counters[BATCH], *places[BATCH];
  load_batch(pass, first, size, records, counters);
  for (int i = 0; i < size; i++)
    places[i] = tv_k_convert(sort->builder, count_one(pass, counters[i]), TV_I64);
  for (int i = 0; i < size; i++)
    tv_store_record(sort, pass->job->records,
                    sum_of(sort, side_origin(pass->job, other_side(pass)), places[i]), records[i]);
}

static const tv_index *counts_of_part(const radix_sort *job, const tv_index *part) {
  return tv_index_add(job->sort->indexer, job->counts_origin, part, job->buckets);
}

static int counter_lanes(const digit_pass *pass) {
  return (int)tv_min(tv_sort_lanes(pass->job->sort), pass->buckets);
}

static tv_inst *no_counts(const digit_pass *pass) {
  const tv_sorter *sort = pass->job->sort;
  return tv_k_splat(sort->builder, tv_k_bits(sort->builder, sort->tag_element, 0), counter_lanes(pass));
}

static const tv_index *open_bucket_vectors(const digit_pass *pass) {
  const tv_sorter *sort = pass->job->sort;
  return tv_index_scale(sort->indexer, tv_emit_count(sort->emitter, pass->buckets / counter_lanes(pass)),
                        counter_lanes(pass));
}

static void emit_counting(const radix_sort *job, int word) {
  const tv_sorter *sort = job->sort;
  digit_pass pass = begin_pass(job, word, BEFORE_COUNTING);
  pass.counters = job->counts;
  pass.counters_origin = number_of(sort, counts_of_part(job, job->part));
  tv_inst *bucket = number_of(sort, open_bucket_vectors(&pass));
  tv_k_store(sort->builder, job->counts, sum_of(sort, pass.counters_origin, bucket), no_counts(&pass));
  tv_emit_end(sort->emitter);
  tv_emit_batches(sort, job->begin, job->end, BATCH, count_batch, &pass);
  store_progress(job, BEFORE_MOVING, pass.digits_done, pass.side);
}

// Sets each counter to its bucket's records in earlier parts, and `sizes` to those in all.
static void add_up_parts(const digit_pass *pass, tv_kernel_buffer *sizes) {
  const radix_sort *job = pass->job;
  const tv_sorter *sort = job->sort;
  tv_kernel_builder *builder = sort->builder;
  const tv_index *bucket = open_bucket_vectors(pass);
  tv_inst *total_variable = tv_k_variable(builder, no_counts(pass));
  tv_inst *earlier_variable = tv_k_variable(builder, no_counts(pass));
  const tv_index *part = tv_emit_count(sort->emitter, job->parts);
  tv_inst *total = tv_k_get(builder, total_variable);
  tv_inst *is_own = calculate(sort, TV_K_EQ, number_of(sort, part), number_of(sort, job->part));
  tv_k_set(builder, earlier_variable,
           tv_k_select(builder, is_own, total, tv_k_get(builder, earlier_variable)));
  tv_inst *address = number_of(sort, tv_index_add(sort->indexer, counts_of_part(job, part), bucket, 1));
  tv_k_set(builder, total_variable,
           sum_of(sort, total, tv_k_load(builder, job->counts, address, counter_lanes(pass))));
  tv_emit_end(sort->emitter);
  tv_k_store(builder, pass->counters, number_of(sort, bucket), tv_k_get(builder, earlier_variable));
  tv_k_store(builder, sizes, number_of(sort, bucket), tv_k_get(builder, total_variable));
  tv_emit_end(sort->emitter);
}

// Sets each counter to the place of this part's first record in the bucket. Returns the largest bucket's
// size.
static tv_inst *find_places(const digit_pass *pass) {
  const tv_sorter *sort = pass->job->sort;
  tv_kernel_builder *builder = sort->builder;
  tv_kernel_buffer *sizes = tv_k_scratch(builder, sort->tag_element, pass->buckets);
  add_up_parts(pass, sizes);
  tv_inst *start_variable = tv_k_variable(builder, tv_k_bits(builder, sort->tag_element, 0));
  tv_inst *largest_variable = tv_k_variable(builder, tv_k_bits(builder, sort->tag_element, 0));
  tv_inst *bucket = number_of(sort, tv_emit_count(sort->emitter, pass->buckets));
  tv_inst *start = tv_k_get(builder, start_variable);
  tv_inst *total = tv_k_load(builder, sizes, bucket, 1);
  tv_k_store(builder, pass->counters, bucket,
             sum_of(sort, start, tv_k_load(builder, pass->counters, bucket, 1)));
  tv_k_set(builder, start_variable, sum_of(sort, start, total));
  tv_k_set(builder, largest_variable, calculate(sort, TV_K_MAX, tv_k_get(builder, largest_variable), total));
  tv_emit_end(sort->emitter);
  return tv_k_get(builder, largest_variable);
}

static void emit_moving(const radix_sort *job, int word) {
  const tv_sorter *sort = job->sort;
  tv_kernel_builder *builder = sort->builder;
  digit_pass pass = begin_pass(job, word, BEFORE_MOVING);
  pass.counters = tv_k_scratch(builder, sort->tag_element, pass.buckets);
  pass.counters_origin = number(sort, 0);
  tv_inst *moves = with_number(sort, TV_K_LT, find_places(&pass), sort->shape.length);
  tv_emit_batches(sort, job->begin, tv_k_select(builder, moves, job->end, job->begin), BATCH, move_batch,
                  &pass);
  tv_inst *done = with_number(sort, TV_K_ADD, pass.digits_done, 1);
  tv_inst *is_word_done = with_number(sort, TV_K_EQ, done, digits_of(sort, word).digit_count);
  store_progress(job, BEFORE_COUNTING, tv_k_select(builder, is_word_done, number(sort, 0), done),
                 tv_k_select(builder, moves, other_side(&pass), pass.side));
}

static void assign_part(radix_sort *job) {
  const tv_sorter *sort = job->sort;
  tv_indexer *indexer = sort->indexer;
  int64_t length = sort->shape.length;
  int64_t part_length = tv_round_up(tv_ceil_divide(length, job->parts), tv_sort_lanes(sort));
  const tv_index *task = tv_emit_tasks(sort->emitter, sort->rows * job->parts);
  job->row = tv_index_quotient(indexer, task, job->parts);
  job->part = tv_index_remainder(indexer, task, job->parts);
  job->begin = number_of(sort, tv_index_scale(indexer, job->part, part_length));
  job->end = with_number(sort, TV_K_MIN, with_number(sort, TV_K_ADD, job->begin, part_length), length);
  job->origin = number_of(sort, tv_index_scale(indexer, job->row, 2 * length));
  const tv_index *sharing_row = tv_index_scale(indexer, job->row, job->parts > 1);
  job->counts_origin = tv_index_scale(indexer, sharing_row, job->parts * job->buckets);
  job->progress_origin = tv_index_scale(indexer, sharing_row, (int64_t)PROGRESS_COUNT * PROGRESS_SIZE);
}

static void reserve_memory(radix_sort *job) {
  const tv_sorter *sort = job->sort;
  int64_t progress_size = (int64_t)PROGRESS_COUNT * PROGRESS_SIZE;
  if (job->parts == 1) {
    job->records = tv_records_of_task(sort, job->row, 2 * sort->shape.length, &job->origin);
    job->counts = tv_k_scratch(sort->builder, sort->tag_element, job->buckets);
    job->progress = tv_k_scratch(sort->builder, TV_I64, progress_size);
  } else {
    job->records = tv_records_in_workspace(sort, sort->rows * 2 * sort->shape.length);
    job->counts = tv_emit_workspace(sort->emitter, sort->tag_element, sort->rows * job->parts * job->buckets);
    job->progress = tv_emit_workspace(sort->emitter, TV_I64, sort->rows * progress_size);
  }
}

static void wait_for_parts(radix_sort *job) {
  if (job->parts == 1)
    return;
  tv_emit_next_kernel(job->sort->emitter);
  assign_part(job);
}

static void sort_by_word(radix_sort *job, int word) {
  int count = digits_of(job->sort, word).digit_count;
  if (job->parts == 1 && count) {
    tv_emit_count(job->sort->emitter, count);
    emit_counting(job, word);
    emit_moving(job, word);
    tv_emit_end(job->sort->emitter);
    return;
  }
  for (int digit = 0; digit < count; digit++) {
    wait_for_parts(job);
    emit_counting(job, word);
    wait_for_parts(job);
    emit_moving(job, word);
  }
}

static void emit(tv_sorter *sort) {
  tv_carry_sole_result(sort);
  radix_sort job = {.sort = sort, .parts = tv_parts_of_row(sort, TV_MIN_RADIX_TASK_ELEMENTS)};
  for (int word = 0; word < sort->fields.count; word++)
    job.buckets = tv_max(job.buckets, INT64_C(1) << digits_of(sort, word).digit_bits);
  assign_part(&job);
  reserve_memory(&job);
  tv_read_row(sort, (tv_row_records){job.row, job.records, job.origin}, job.begin, job.end);
  store_progress(&job, BEFORE_COUNTING, number(sort, 0), number(sort, 0));
  for (int word = sort->fields.count - 1; word >= 0; word--)
    sort_by_word(&job, word);
  wait_for_parts(&job);
  tv_inst *sorted = side_origin(&job, load_progress(&job, BEFORE_COUNTING, SIDE));
  tv_write_row(sort, (tv_row_records){job.row, job.records, sorted}, job.begin, job.end);
}

static double cost(const tv_sorter *sort) {
  if (!sort->keys.count)
    return INFINITY;
  double length = (double)sort->shape.length, cycles = TV_RADIX_COPY_CYCLES * length;
  for (int word = 0; word < sort->fields.count; word++) {
    word_digits digits = digits_of(sort, word);
    cycles +=
        digits.digit_count * (length * (TV_RADIX_COUNT_CYCLES + TV_RADIX_FIELD_CYCLES * sort->fields.count) +
                              (TV_RADIX_BUCKET_CYCLES << digits.digit_bits));
  }
  return cycles;
}

const tv_sort_method tv_radix_sort = {cost, emit};
