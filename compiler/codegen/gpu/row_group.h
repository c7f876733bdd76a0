// A row group is the work-items of a work-group that cooperate on one row: a result of a reduction, or a line
// of a scan. Its size follows from the shape, so it is not a hardware sub-group.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_ROW_GROUP_H
#define TRIVET_COMPILER_CODEGEN_GPU_ROW_GROUP_H

#include "compiler/codegen/common/accumulators.h"

typedef struct {
  int size;         // work-items of one row group, a power of two
  int count;        // row groups in a work-group
  bool is_adjacent; // its work-items are adjacent; otherwise adjacent work-items have adjacent rows
  // Set by tv_emit_row_groups.
  const tv_index *number; // of this work-item's row group, within the work-group
  const tv_index *rank;   // of this work-item, within its row group
} tv_row_group;

// Row groups large enough to fill the device, as long as each work-item has `min_item_elements` of a row. A
// size of 1 means that they would not help, or that the accumulators do not fit in local memory.
tv_row_group tv_choose_row_group(const tv_emitter *emitter, const tv_accumulators *accumulators, int64_t rows,
                                 int64_t length, int min_item_elements, bool is_adjacent);
// Sets the launch dimensions and gives this work-item's row, which in the last work-group may be `rows` or
// more.
const tv_index *tv_emit_row_groups(tv_emitter *emitter, tv_row_group *group, int64_t rows);

// Local memory in which every work-item stores one value for each of an accumulator's results. It is double
// buffered by `round`: a buffer can be used again once a barrier has followed its last read.
typedef struct {
  const tv_row_group *group;
  const tv_accumulator *accumulator;
  tv_kernel_buffer **buffers;
} tv_exchange;

tv_exchange tv_open_exchange(tv_emitter *emitter, const tv_row_group *group,
                             const tv_accumulator *accumulator);
void tv_exchange_store(tv_emitter *emitter, const tv_exchange *exchange, int round, tv_inst *const *values);
// Loads what the work-item with that rank in this row group stored.
tv_inst **tv_exchange_load(tv_emitter *emitter, const tv_exchange *exchange, int round, const tv_index *rank);

// Joins the work-items' accumulators in the order of their ranks, into the variables of the one with rank 0.
void tv_join_row_group(tv_emitter *emitter, const tv_row_group *group, const tv_accumulators *accumulators);

#endif
