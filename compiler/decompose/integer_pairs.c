// Packs small integers for instructions that multiply and add two pairs at once, such as x86's pmaddwd.
// Neighbours along one summed axis go into the two halves of an i32, before any window view is taken:
//
//   matmul(a: i8[m, k], b: i8[k, n])   =>   matmul(a': i32[m, k / 2], b': i32[k / 2, n]) {has_pairs}
#include "compiler/cost/matmul.h"
#include "compiler/decompose/contraction.h"

static bool fits_half(tv_element element) {
  return tv_is_integer(element) && tv_elements[element].bits + !tv_is_signed(element) <= 16;
}

// The operand is seen as [blocks, 2, stride], and becomes [blocks, stride]. So every other axis must step by
// whole blocks, or stay within the first half of one.
static bool can_pair(const tv_contraction *sum, int side, const tv_contraction_axis *paired) {
  int64_t stride = paired->strides[side];
  if (stride <= 0 || sum->operands[side]->type->count % (2 * stride))
    return false;
  int64_t reach = sum->offsets[side] % (2 * stride);
  for (const tv_contraction_axis *axis = sum->axes.items; axis < sum->axes.items + sum->axes.count; axis++) {
    if (axis == paired || axis->strides[side] % (2 * stride) == 0)
      continue;
    if (axis->strides[side] < 0)
      return false;
    reach += (axis->size - 1) * axis->strides[side];
  }
  return reach < stride;
}

static void pair(tv_graph_builder *graph, tv_contraction *sum, int side, int64_t stride) {
  tv_value *operand = sum->operands[side];
  tv_value *halves[2];
  for (int i = 0; i < 2; i++) {
    tv_value *half = tv_g_view(graph, operand, TV_DIMS(operand->type->count / (2 * stride), stride),
                               TV_DIMS(2 * stride, 1), i * stride);
    halves[i] = tv_g_convert(graph, half, TV_I32);
  }
  const tv_type *type = halves[0]->type;
  sum->operands[side] = tv_g_binary(
      graph, TV_OP_OR, tv_g_binary(graph, TV_OP_AND, halves[0], tv_g_splat(graph, type, UINT16_MAX)),
      tv_g_binary(graph, TV_OP_MULTIPLY, halves[1], tv_g_splat(graph, type, UINT16_MAX + 1)));
  sum->offsets[side] -= sum->offsets[side] / (2 * stride) * stride;
  for (int i = 0; i < sum->axes.count; i++)
    if (sum->axes.items[i].strides[side] % (2 * stride) == 0)
      sum->axes.items[i].strides[side] /= 2;
}

void tv_pair_terms(tv_graph_builder *graph, tv_contraction *sum) {
  for (int side = TV_LHS; side <= TV_RHS; side++)
    if (!fits_half(sum->operands[side]->type->element) ||
        tv_size_of_role(sum, (tv_axis_role)side) < TV_MIN_PAIRED_SIDE)
      return;
  for (int i = sum->axes.count - 1; i >= 0; i--) {
    tv_contraction_axis *axis = &sum->axes.items[i];
    if (axis->role != TV_ROLE_SUMMED || axis->size < TV_MIN_PAIRED_SIDE || axis->size % 2 ||
        !can_pair(sum, TV_LHS, axis) || !can_pair(sum, TV_RHS, axis))
      continue;
    for (int side = TV_LHS; side <= TV_RHS; side++)
      pair(graph, sum, side, axis->strides[side]);
    axis->size /= 2;
    sum->has_pairs = true;
    return;
  }
}
