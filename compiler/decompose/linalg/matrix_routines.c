#include "compiler/decompose/linalg/matrix_routines.h"

#include "compiler/cost/model.h"
#include "compiler/cost/numerics.h"

#include <string.h>

typedef struct {
  int64_t batch, rows, columns; // of the first operand
  int64_t sides;                // of a solve
  int64_t largest;              // the entries of one matrix, in the largest array
  int register_lanes, lanes;    // the second as far as the batch fills them
} problem;

// An order that suits full vectors, scaled down for those that the batch fills only in part.
static bool is_within(const problem *size, int64_t order, int64_t limit) {
  return size->lanes > 1 && order * size->register_lanes <= limit * size->lanes;
}

static int factor_lanes(const problem *size) {
  if (tv_max(size->rows, size->columns) > TV_MAX_ROUTINE_LENGTH ||
      size->largest > (int64_t)TV_MAX_ROUTINE_ORDER * TV_MAX_ROUTINE_ORDER)
    return 0;
  bool is_small = size->largest <= 2LL * TV_MAX_LANE_ORDER * TV_MAX_LANE_ORDER;
  return is_small && is_within(size, size->columns, TV_MAX_LANE_ORDER) ? size->lanes : 1;
}

// Vectors run along the right-hand sides if there are enough.
static int solve_lanes(const problem *size) {
  return size->sides < size->lanes ? size->lanes : 1;
}

static int spectral_lanes(const tv_target *target, const problem *size) {
  int64_t order = tv_min(size->rows, size->columns);
  if (tv_max(size->rows, size->columns) > TV_MAX_ROUTINE_LENGTH ||
      size->largest > (int64_t)TV_MAX_SPECTRAL_ORDER * TV_MAX_SPECTRAL_ORDER)
    return 0;
  if (!is_within(size, order, TV_MAX_SPECTRAL_ORDER))
    return 1;
  bool takes_two = order <= TV_MAX_TWO_REGISTER_ORDER && size->batch >= 4LL * size->lanes &&
                   2 * size->lanes <= target->hardware.max_lanes;
  return takes_two ? 2 * size->lanes : size->lanes;
}

static int wanted_lanes(const tv_target *target, const char *routine, const tv_dims *flags,
                        const problem *size) {
  bool is_tiny = size->rows <= TV_MAX_UNROLLED_ORDER;
  if (is_tiny &&
      (!strcmp(routine, "cholesky") || !strcmp(routine, "triangular_solve") ||
       (!strcmp(routine, "lu") && size->rows == size->columns && size->lanes < size->register_lanes)))
    return 0;
  if (!strcmp(routine, "lu") || !strcmp(routine, "cholesky") || !strcmp(routine, "qr") ||
      !strcmp(routine, "form_q"))
    return factor_lanes(size);
  if (!strcmp(routine, "triangular_solve"))
    return size->rows > TV_MAX_ROUTINE_ORDER                ? 0
           : is_within(size, size->rows, TV_MAX_LANE_ORDER) ? solve_lanes(size)
                                                            : 1;
  if (!strcmp(routine, "tridiagonal_solve"))
    return flags->items[0] ? 0 : solve_lanes(size);
  return !strcmp(routine, "eigh") || !strcmp(routine, "svd") ? spectral_lanes(target, size) : 0;
}

// A bound on the entries of one matrix's scratch, with the padding of its rows.
static int64_t scratch_entries(const char *routine, const problem *size, int lanes) {
  int64_t padding = lanes > 1 ? 1 : 5 * size->register_lanes, length = tv_max(size->rows, size->columns);
  int64_t sides = size->sides == 1 ? 1 : tv_min(size->sides, tv_max_task_sides(size->rows)) + padding;
  if (!strcmp(routine, "tridiagonal_solve"))
    return size->rows * (3 + sides);
  if (!strcmp(routine, "triangular_solve"))
    return size->rows * (size->rows + padding + sides);
  int matrices = !strcmp(routine, "svd") ? 8 : !strcmp(routine, "eigh") ? 4 : 1 + !strcmp(routine, "form_q");
  return matrices * (size->largest + length * (padding + 2));
}

int tv_matrix_routine_lanes(const tv_target *target, const char *routine, const tv_dims *flags,
                            const tv_node *node, tv_value *const *operands) {
  enum { ALIGNMENT_BYTES = 512 }; // of all the buffers in scratch
  const tv_type *first = operands[0]->type, *last = operands[node->operands.count - 1]->type;
  if (!tv_model_of(target)->has_matrix_routines || tv_is_complex(first->element) || !last->count)
    return 0;
  problem size = {.batch = first->dims[0], .rows = first->dims[1], .columns = first->dims[2]};
  size.sides = last->count / size.batch / size.rows;
  size.largest = size.rows * size.columns;
  for (int i = 0; i < node->results.count; i++)
    size.largest = tv_max(size.largest, tv_result(node, i)->type->count / size.batch);
  size.register_lanes = tv_lanes_in_register(target, first->element);
  size.lanes = (int)tv_round_down_to_power_of_two(tv_min(size.batch, size.register_lanes));
  int64_t room = (target->hardware.max_scratch_bytes - ALIGNMENT_BYTES) / tv_elements[first->element].bytes;
  int lanes = wanted_lanes(target, routine, flags, &size);
  while (lanes && scratch_entries(routine, &size, lanes) > room / lanes)
    lanes /= 2;
  return lanes;
}
