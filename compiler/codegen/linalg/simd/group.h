// What the kernels of trivet.matrix_routine share. A task copies a group of matrices into scratch and works
// on them there. In a group of several, each lane of a vector belongs to one matrix, and selects stand for
// data-dependent branches. In a group of one, entries are scalars and vectors run along the rows. The same
// code emits both.
#ifndef TRIVET_COMPILER_CODEGEN_LINALG_SIMD_GROUP_H
#define TRIVET_COMPILER_CODEGEN_LINALG_SIMD_GROUP_H

#include "compiler/codegen/common/emitter.h"

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  const tv_node *node;
  const int64_t *flags;
  tv_element element;
  int lanes;
  int64_t rows, columns; // of the first operand
  const tv_index *first_matrix;
  // A solve's task takes only so many of the right-hand sides.
  int64_t side_count;
  const tv_index *first_side;
} tv_group;

// A strided view of one matrix for each lane. A vector is a matrix of one column.
typedef struct {
  tv_kernel_buffer *scratch; // if NULL, the entries are read from the first operand
  int64_t rows, columns;
  int64_t origin, row_step, column_step; // in entries
  int width;                             // how many of a row's entries fill a vector
} tv_view;

typedef enum { TV_WHOLE_MATRIX, TV_LOWER_TRIANGLE, TV_UPPER_TRIANGLE } tv_matrix_part;

// The routines; lapack/routines.h has their flags.
typedef void tv_group_routine(tv_group *g);
tv_group_routine tv_group_lu, tv_group_cholesky, tv_group_triangular_solve, tv_group_tridiagonal_solve,
    tv_group_qr, tv_group_form_q, tv_group_eigh, tv_group_svd;

// Sets the number of tasks. `cycles` is the work for one group and, in a solve, one right-hand side;
// elsewhere `sides` is 1.
void tv_begin_tasks(tv_group *g, int64_t sides, double cycles);

// Where vectors run along its rows, those are padded: a vector, or a strip that starts at a multiple of the
// width, may run past a row's end.
tv_view tv_new_matrix(const tv_group *g, int64_t rows, int64_t columns);
tv_view tv_new_identity(const tv_group *g, int64_t rows, int64_t columns);

// A view that is smaller than the array's matrices stands for the task's right-hand sides. Loading a triangle
// may overwrite the other one, and storing it writes zeros there.
void tv_load_operand(const tv_group *g, int number, tv_view to, tv_matrix_part part);
// Gives NaN where `has_failed`, which may be NULL.
void tv_store_result(const tv_group *g, int number, tv_view from, tv_matrix_part part, tv_inst *has_failed);
bool tv_is_wanted(const tv_group *g, int result);

// `count` entries of a row from column j on; more than one only in a group of one. Those that are put must be
// adjacent.
tv_inst *tv_get_entries(const tv_group *g, tv_view a, const tv_index *i, const tv_index *j, int count);
void tv_put_entries(const tv_group *g, tv_view a, const tv_index *i, const tv_index *j, int count,
                    tv_inst *value);

// Loops. Their bodies run once or twice at compile time, or not at all if the range is surely empty.

const tv_index *tv_open_range(const tv_group *g, const tv_index *begin, const tv_index *end);
#define TV_FOR_RANGE(i, g, begin, end)                                                                       \
  for (const tv_index *(i) = tv_open_range(g, begin, end); (i); tv_emit_end((g)->emitter), (i) = NULL)

// Strip mining: a range in steps of `width`, taken `count` steps at a time, and then the remainder singly.
enum { TV_MOST_STRIP_STEPS = 4 };
typedef struct {
  const tv_index *start;
  int count, width;
  const tv_index *remainder_start, *remainder_steps;
} tv_strip;

tv_strip tv_first_strip(const tv_group *g, const tv_index *begin, int64_t end, int width, int count);
void tv_next_strip(const tv_group *g, tv_strip *strip);
#define TV_FOR_STRIPS(strip, g, begin, end, width, steps)                                                    \
  for (tv_strip strip = tv_first_strip(g, begin, end, width, steps); (strip).start;                          \
       tv_next_strip(g, &(strip)))

// Row numbers that differ between lanes are floats, so that their comparisons have the entries' width.

tv_inst *tv_number_of(const tv_group *g, const tv_index *index);
// The index of the greatest or least number in any lane, which must lie from 0 to `last`.
const tv_index *tv_extreme_index(const tv_group *g, tv_kernel_op min_or_max, tv_inst *numbers, int64_t last);
// Whether the condition holds in any lane.
tv_inst *tv_any(const tv_group *g, tv_inst *condition);

// An argmax over rows, which keeps the first of equal keys and skips NaNs.
typedef struct {
  tv_inst *key, *row; // variables
} tv_search;

tv_search tv_begin_search(const tv_group *g, const tv_index *first_row);
void tv_consider(const tv_group *g, tv_search search, const tv_index *row, tv_inst *key);

// These swap the same rows of `count` matrices, skipping those without scratch: rows i and j where the
// condition holds; and row i with each lane's partner, which is not above it.
void tv_swap_rows_where(const tv_group *g, const tv_view *matrices, int count, const tv_index *i,
                        const tv_index *j, tv_inst *condition);
void tv_swap_rows(const tv_group *g, const tv_view *matrices, int count, const tv_index *i,
                  tv_inst *partners);

#endif
