// A work-group divided into teams, each of which shares the work on one row: a result of a reduction, or a
// line of a scan.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_ROW_GROUP_H
#define TRIVET_COMPILER_CODEGEN_GPU_ROW_GROUP_H

#include "compiler/codegen/common/accumulators.h"

typedef struct {
  int size;         // members of one team, a power of two
  int count;        // teams in a work-group
  bool is_adjacent; // a team's members are neighbours; otherwise neighbours have neighbouring rows
  // Set by tv_emit_row_groups.
  const tv_index *number; // of this member's team, within the work-group
  const tv_index *rank;   // of this member, within its team
} tv_row_group;

// Teams large enough to fill the device, as long as each member has `least_share` of a row's elements. A size
// of 1 means that teams would not help, or that `totals` do not fit in scratch.
tv_row_group tv_choose_row_group(const tv_emitter *emitter, const tv_accumulators *totals, int64_t rows,
                                 int64_t length, int least_share, bool is_adjacent);
// Shapes the kernel and gives this member's row, which in the last work-group may be `rows` or more.
const tv_index *tv_emit_row_groups(tv_emitter *emitter, tv_row_group *team, int64_t rows);

// Scratch in which every member leaves one value for each of an accumulator's results, in one of two rounds.
// A round can be used again once a barrier has followed its last read.
typedef struct {
  const tv_row_group *team;
  const tv_accumulator *totals;
  tv_kernel_buffer **buffers;
} tv_exchange;

tv_exchange tv_open_exchange(tv_emitter *emitter, const tv_row_group *team, const tv_accumulator *totals);
void tv_offer(tv_emitter *emitter, const tv_exchange *exchange, int round, tv_inst *const *values);
// What the member of this team with that rank offered.
tv_inst **tv_take(tv_emitter *emitter, const tv_exchange *exchange, int round, const tv_index *rank);

// Joins the members' totals in the order of their ranks, into the variables of the one with rank 0.
void tv_join_row_group(tv_emitter *emitter, const tv_row_group *team, const tv_accumulators *totals);

#endif
