// A strip of a matrix's columns, in the registers of a team of a work-group's members. Member k has the rows
// k, k + the team's size, and so on. On a CPU, a task is a team of one.
#ifndef TRIVET_COMPILER_CODEGEN_LINALG_STRIPS_H
#define TRIVET_COMPILER_CODEGEN_LINALG_STRIPS_H

#include "compiler/codegen/common/emitter.h"
#include "compiler/decompose/linalg/elimination.h"

typedef struct {
  const tv_index *index; // kept within the matrix
  tv_inst *number;       // an i32, which may lie beyond it
  tv_inst *exists;
  tv_inst **entries; // variables
} tv_strip_row;

typedef struct {
  tv_emitter *emitter;
  tv_strip_shape shape;
  int64_t order;
  int team_count;                  // in a work-group
  const tv_index *team, *rank;     // within the work-group, and within the team
  const tv_index *matrix, *number; // the strip's own, among its matrix's
  tv_inst *is_leader;              // of a team that has a matrix
  tv_strip_row *rows;
  tv_kernel_buffer *shared_rows; // two for each team
} tv_strip;

// Shapes the kernel for `strip_count` strips of each matrix. A work-group's strips have one number. The
// entries start as zeros.
tv_strip tv_begin_strips(tv_emitter *emitter, const tv_type *matrices, tv_strip_shape shape,
                         int64_t strip_count);

// Rows and columns are compared as i32.
tv_inst *tv_row_number(tv_emitter *emitter, const tv_index *index);

void tv_wait_for_row_group(const tv_strip *strip);

// Gives all the team the entries of the row whose item of `positions` is `wanted`. Two calls with no other
// wait between them must use different slots, 0 and 1.
tv_inst **tv_share_row(const tv_strip *strip, tv_inst *const *positions, tv_inst *wanted, int slot);
// Subtracts a multiple of `shared` from the row's entries, from column `first` on.
void tv_subtract_row(const tv_strip *strip, const tv_strip_row *row, tv_inst *multiplier,
                     tv_inst *const *shared, int first);

// Gives TV_STRIP_UNIT entries of a lower triangle, from `column` on.
typedef void tv_multiplier_source(const tv_strip *strip, const void *context, const tv_index *row,
                                  const tv_index *column, tv_inst **out_multipliers);

// Eliminates with `units` times TV_STRIP_UNIT columns of a triangle, from `first` on: each one's row is
// subtracted from all below it.
void tv_eliminate(const tv_strip *strip, const tv_index *first, const tv_index *units,
                  tv_multiplier_source *source, const void *context);

#endif
