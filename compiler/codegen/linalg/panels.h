// A panel of a matrix's columns, held in the registers of a row group, for LU and substitution. Work-item k
// has the rows k, k + the group's size, and so on. On a CPU, a task is a row group of one.
#ifndef TRIVET_COMPILER_CODEGEN_LINALG_PANELS_H
#define TRIVET_COMPILER_CODEGEN_LINALG_PANELS_H

#include "compiler/codegen/common/emitter.h"
#include "compiler/decompose/linalg/elimination.h"

typedef struct {
  const tv_index *index; // kept within the matrix
  tv_inst *number;       // an i32, which may lie beyond it
  tv_inst *exists;
  tv_inst **entries; // variables
} tv_panel_row;

typedef struct {
  tv_emitter *emitter;
  tv_panel_shape shape;
  int64_t order;
  int group_count;                 // in a work-group
  const tv_index *group, *rank;    // within the work-group, and within the row group
  const tv_index *matrix, *number; // the panel's own, among its matrix's
  tv_inst *is_leader;              // of a row group that has a matrix
  tv_panel_row *rows;
  tv_kernel_buffer *shared_rows; // two for each row group
} tv_panel;

// Sets the launch dimensions for `panel_count` panels of each matrix. A work-group's panels have one number.
// The entries start as zeros.
tv_panel tv_begin_panels(tv_emitter *emitter, const tv_type *matrices, tv_panel_shape shape,
                         int64_t panel_count);

// Rows and columns are compared as i32.
tv_inst *tv_row_number(tv_emitter *emitter, const tv_index *index);

void tv_wait_for_row_group(const tv_panel *panel);

// Broadcasts to the row group the row whose entry in `positions` is `wanted`. Two calls with no other barrier
// between them must use different buffers, 0 and 1.
tv_inst **tv_broadcast_row(const tv_panel *panel, tv_inst *const *positions, tv_inst *wanted, int buffer);
// Subtracts a multiple of `shared` from the row's entries, from column `first` on.
void tv_subtract_row(const tv_panel *panel, const tv_panel_row *row, tv_inst *multiplier,
                     tv_inst *const *shared, int first);

// Gives TV_PANEL_UNIT entries of a lower triangle, from `column` on.
typedef void tv_multiplier_source(const tv_panel *panel, const void *context, const tv_index *row,
                                  const tv_index *column, tv_inst **out_multipliers);

// Eliminates with `units` times TV_PANEL_UNIT columns of a triangle, from `first` on: each one's row is
// subtracted from all below it.
void tv_eliminate(const tv_panel *panel, const tv_index *first, const tv_index *units,
                  tv_multiplier_source *source, const void *context);

#endif
