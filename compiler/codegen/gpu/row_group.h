// A row group is the work-items of a work-group that cooperate on one row: a result of a reduction, or a line
// of a scan. Its size follows from the shape, so it is not a hardware sub-group.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_ROW_GROUP_H
#define TRIVET_COMPILER_CODEGEN_GPU_ROW_GROUP_H

#include "compiler/codegen/common/accumulators.h"

typedef struct {
  int size;         // work-items of one row group, a power of two
  int count;        // row groups in a work-group
  bool is_adjacent; // its work-items are adjacent; otherwise adjacent work-items have adjacent rows
  int lanes;        // adjacent rows that it takes at once, as vectors
  // Set by tv_emit_row_groups.
  const tv_index *number; // of this work-item's row group, within the work-group
  const tv_index *rank;   // of this work-item, within its row group
} tv_row_group;

typedef struct {
  int64_t rows, length; // in vectors, along whichever of the two those run
  int min_item_steps;
  bool is_adjacent;
  int lanes;            // as in tv_row_group
  int least_neighbours; // row groups in a work-group, so that accesses across the rows coalesce
} tv_row_work;

// Row groups large enough to fill the device, as long as each work-item has its steps along the row. A size
// of 1 means that they would not help, or that the accumulators do not fit in local memory.
tv_row_group tv_choose_row_group(const tv_emitter *emitter, const tv_accumulators *accumulators,
                                 tv_row_work work);
// Whether a whole work-group's accumulators fit in local memory, with so many lanes each.
bool tv_can_exchange_lanes(const tv_emitter *emitter, const tv_accumulators *accumulators, int lanes);
// Sets the launch dimensions and gives this work-item's row, which in the last work-group may be `rows` or
// more. Row groups of one work-item need no work-group.
const tv_index *tv_emit_row_groups(tv_emitter *emitter, tv_row_group *group, int64_t rows);

// Local memory in which work-items store one value for each of an accumulator's results. It is double
// buffered by round: a buffer can be used again once a barrier has followed its last read.
typedef struct {
  const tv_row_group *group;
  const tv_accumulator *accumulator;
  int ranks, round;
  tv_kernel_buffer **buffers; // NULL until they are needed
} tv_exchange;

static inline tv_exchange tv_exchange_of(const tv_row_group *group, const tv_accumulator *accumulator) {
  return (tv_exchange){.group = group, .accumulator = accumulator, .ranks = group->size};
}

// Gives the values of the work-item whose rank differs in the one bit `distance`: by a sub-group shuffle, or
// else through local memory. All work-items must reach it.
tv_inst **tv_exchange_with_partner(tv_emitter *emitter, tv_exchange *exchange, tv_inst *const *values,
                                   int distance);
// Must follow the last of those in a loop's body.
void tv_finish_exchanges(tv_emitter *emitter, const tv_exchange *exchange);

// Joins the work-items' accumulators in the order of their ranks, into the variables of the one with rank 0.
void tv_join_row_group(tv_emitter *emitter, const tv_row_group *group, const tv_accumulators *accumulators);

#endif
