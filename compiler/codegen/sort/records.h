// The records that every sort moves in place of its operands (a tag sort). A record is a few fields that
// decide the order, and a tag, which is the element's position in its row. The results are gathered by the
// tags at the end.
//
// If the comparator orders by keys, the fields are signed 64-bit words, with the keys' bits packed from the
// top down and the tag at the very bottom, so that records compare as multi-word integers. Otherwise they are
// the operands that the comparator reads, and then the tag.
#ifndef TRIVET_COMPILER_CODEGEN_SORT_RECORDS_H
#define TRIVET_COMPILER_CODEGEN_SORT_RECORDS_H

#include "compiler/codegen/common/emitter.h"
#include "compiler/codegen/math/formula.h"
#include "compiler/codegen/sort/keys.h"

typedef struct {
  tv_element element;
  int key_bits; // of a word
  int operand;  // that it holds, without keys
} tv_record_field;

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  const tv_node *node;
  tv_around_axis shape;
  int64_t rows;
  int64_t wanted; // how many of each row's first elements the results have
  tv_sort_keys keys;
  TV_LIST(tv_record_field) fields;
  tv_element tag_element;   // unsigned
  tv_element place_element; // of counters, and of addresses among records
  const tv_value *carried;  // the result whose operand's bits stand in for the tag, or NULL
} tv_sorter;

// One instruction, or one buffer, for each field.
typedef tv_inst **tv_record;
typedef tv_kernel_buffer **tv_records;

tv_sorter tv_begin_sort(tv_emitter *emitter);
// For a method that keeps equal records in order without looking at their tags: where one small result is all
// that is needed, records carry that instead.
void tv_carry_sole_result(tv_sorter *sort);

tv_records tv_records_in_scratch(const tv_sorter *sort, int64_t count);
tv_records tv_records_in_workspace(const tv_sorter *sort, int64_t count);
// Room for `count` records that only this task uses, from `*out_origin` on. The kernel's tasks must be set.
tv_records tv_records_of_task(const tv_sorter *sort, const tv_index *task, int64_t count,
                              tv_inst **out_origin);
int64_t tv_record_bytes(const tv_sorter *sort);

tv_record tv_load_record(const tv_sorter *sort, tv_records records, tv_inst *address, int lanes);
void tv_store_record(const tv_sorter *sort, tv_records records, tv_inst *address, tv_record record);
tv_record tv_select_record(const tv_sorter *sort, tv_inst *condition, tv_record if_true, tv_record if_false);

// Rows and places may be vectors.
tv_record tv_read_record(const tv_sorter *sort, const tv_index *row, const tv_index *place);
void tv_write_results(const tv_sorter *sort, const tv_index *row, const tv_index *place, tv_record record);
// The first key alone, as a signed integer of tv_leading_key_element that ascends as the records do.
tv_inst *tv_read_leading_key(const tv_sorter *sort, const tv_index *row, const tv_index *place);
tv_element tv_leading_key_element(const tv_sorter *sort);
// Where the record's element came from.
const tv_index *tv_record_origin(const tv_sorter *sort, tv_record record);

// The record where the condition holds, and otherwise a sentinel that goes after all others.
tv_record tv_record_or_sentinel(const tv_sorter *sort, tv_inst *condition, tv_record record);
// A strict order, with ties decided by the tags.
tv_inst *tv_goes_before(const tv_sorter *sort, tv_record a, tv_record b);
// The same, for two that are not sentinels, where `a` is known to have come from the later place.
tv_inst *tv_later_goes_before(const tv_sorter *sort, tv_record a, tv_record b);

// Arithmetic on places.

static inline tv_inst *number(const tv_sorter *sort, int64_t value) {
  return tv_k_integer(sort->builder, sort->place_element, value);
}

static inline tv_inst *calculate(const tv_sorter *sort, tv_kernel_op op, tv_inst *a, tv_inst *b) {
  return tv_k_binary(sort->builder, op, a, b);
}

static inline tv_inst *with_number(const tv_sorter *sort, tv_kernel_op op, tv_inst *a, int64_t b) {
  return with_integer(sort->builder, op, a, (uint64_t)b);
}

static inline tv_inst *sum_of(const tv_sorter *sort, tv_inst *a, tv_inst *b) {
  return calculate(sort, TV_K_ADD, a, b);
}

static inline tv_inst *number_of(const tv_sorter *sort, const tv_index *index) {
  return tv_k_convert(sort->builder, tv_index_emit(sort->indexer, index), sort->place_element);
}

// The caller vouches that it lies below `end`.
static inline const tv_index *index_below(const tv_sorter *sort, tv_inst *value, int64_t end) {
  return tv_index_value(sort->indexer, value, 0, end - 1);
}

#endif
