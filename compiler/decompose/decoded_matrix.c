// Layouts are found by asking where a few elements are stored, so no form of the decoding is matched.
#include "compiler/decompose/decoded_matrix.h"

#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/cost/model.h"
#include "compiler/cost/stored_operand.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PLANES = 8 };

int tv_streamable_side(const tv_contraction *sum, tv_element accumulator) {
  int side = tv_size_of_role(sum, TV_ROLE_LHS) > tv_size_of_role(sum, TV_ROLE_RHS) ? TV_LHS : TV_RHS;
  const tv_value *matrix = sum->operands[side];
  int64_t m = tv_size_of_role(sum, (tv_axis_role)(1 - side)), n = tv_size_of_role(sum, (tv_axis_role)side);
  int64_t k = tv_size_of_role(sum, TV_ROLE_SUMMED);
  bool has_byte_dots = accumulator == TV_I32 && (sum->target->hardware.integer_dots & ~(1U << TV_DOT_I16));
  int64_t most_rows = has_byte_dots ? TV_MIN_INTEGER_DOT_SIDE - 1 : TV_MAX_DECODED_ROWS;
  if (!tv_model_of(sum->target)->streams_matvecs || (accumulator != TV_F32 && accumulator != TV_I32) ||
      m > most_rows || k < TV_MAX_MATVEC_PANEL_ROWS || n < TV_MAX_MATVEC_PANEL_ROWS)
    return -1;
  double elements = (double)k * (double)n;
  bool has_windows = elements * (double)tv_size_of_role(sum, TV_ROLE_BATCH) > (double)matrix->type->count;
  return elements < TV_MIN_MATVEC_ELEMENTS || has_windows ? -1 : side;
}

// From the first element to the one so many steps along an axis, in elements of the stored array.
static int64_t stored_distance(const tv_contraction *sum, int side, const tv_contraction_axis *axis,
                               int64_t steps) {
  const tv_value *matrix = sum->operands[side];
  return llabs(tv_stored_position(matrix, sum->offsets[side] + steps * axis->strides[side]) -
               tv_stored_position(matrix, sum->offsets[side]));
}

// The fewest steps that lead back to the first word, among the divisors of the axis; or its size.
static int64_t plane_length(const tv_contraction *sum, int side, const tv_contraction_axis *axis) {
  int64_t length = axis->size;
  for (int64_t divisor = 1; divisor <= axis->size / divisor && divisor < length; divisor++) {
    if (axis->size % divisor)
      continue;
    if (!stored_distance(sum, side, axis, divisor))
      length = divisor;
    else if (divisor > 1 && !stored_distance(sum, side, axis, axis->size / divisor))
      length = axis->size / divisor;
  }
  return length;
}

void tv_split_planes(tv_arena *arena, tv_contraction *sum, int side) {
  if (tv_stored_bytes(sum->operands[side]) >= 2 || sum->axes.count > TV_MAX_RANK / 4)
    return;
  tv_contraction whole = *sum;
  memset(&sum->axes, 0, sizeof sum->axes);
  for (const tv_contraction_axis *axis = whole.axes.items; axis < whole.axes.items + whole.axes.count;
       axis++) {
    bool is_of_matrix = axis->role == TV_ROLE_SUMMED || (int)axis->role == side;
    int64_t length = is_of_matrix ? plane_length(&whole, side, axis) : 1, planes = 1;
    while (length > 1 && planes < MOST_PLANES && axis->size % (2 * planes * length) == 0 &&
           !stored_distance(&whole, side, axis, (2 * planes - 1) * length))
      planes *= 2;
    length = planes > 1 ? length : 1;
    const int64_t sizes[] = {axis->size / (planes * length), planes, length},
                  steps[] = {planes * length, length, 1};
    for (int i = 0; i < TV_COUNT_OF(sizes); i++)
      if (sizes[i] > 1)
        TV_PUSH(arena, &sum->axes,
                (tv_contraction_axis){
                    axis->role, sizes[i], {axis->strides[0] * steps[i], axis->strides[1] * steps[i]}});
  }
}

void tv_put_planes_last(const tv_contraction *sum, int side, tv_dims *order) {
  tv_dims sorted = {0};
  for (int takes_planes = 0; takes_planes < 2; takes_planes++) {
    for (int i = 0; i < order->count; i++) {
      const tv_contraction_axis *axis = &sum->axes.items[order->items[i]];
      if ((axis->size <= MOST_PLANES && !stored_distance(sum, side, axis, axis->size - 1)) == takes_planes)
        tv_dims_add(&sorted, order->items[i]);
    }
  }
  *order = sorted;
}

// How far apart a few neighbours are stored, along the densest axis of a role.
static int64_t neighbour_distance(const tv_contraction *sum, int side, tv_axis_role role) {
  int64_t distance = INT64_MAX;
  for (const tv_contraction_axis *axis = sum->axes.items; axis < sum->axes.items + sum->axes.count; axis++)
    if (axis->role == role && axis->size > MOST_PLANES)
      distance = tv_min(distance, stored_distance(sum, side, axis, MOST_PLANES));
  return distance;
}

// Parts of whole rows, so that each thread's streams are long. They hold whole panels, and are even in number
// where they can be.
int64_t tv_decoded_parts(const tv_contraction *sum, int side) {
  if (neighbour_distance(sum, side, TV_ROLE_SUMMED) < neighbour_distance(sum, side, (tv_axis_role)side))
    return 1;
  int64_t m = tv_size_of_role(sum, (tv_axis_role)(1 - side)), n = tv_size_of_role(sum, (tv_axis_role)side);
  int64_t k = tv_size_of_role(sum, TV_ROLE_SUMMED);
  double column_bytes = (double)k * tv_stored_bytes(sum->operands[side]);
  double most = fmin(column_bytes * (double)n / TV_MIN_MATVEC_PART_BYTES,
                     column_bytes / (double)(TV_MATVEC_BYTES_PER_PARTIAL_SUM * m));
  int64_t wanted = (int64_t)fmin(most, TV_MAX_MATVEC_PARTS) / tv_size_of_role(sum, TV_ROLE_BATCH);
  wanted = tv_min(wanted, k / TV_MAX_MATVEC_PANEL_ROWS);
  int64_t panels = k / tv_gcd(k, TV_MAX_MATVEC_PANEL_ROWS);
  if (panels % 2 == 0 && wanted > 0 && k >= 2 * TV_MAX_MATVEC_PANEL_ROWS)
    return 2 * tv_largest_divisor(panels / 2, tv_max(wanted / 2, 1));
  return tv_largest_divisor(panels, tv_max(wanted, 1));
}
