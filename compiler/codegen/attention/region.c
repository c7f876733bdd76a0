#include "compiler/codegen/attention/region.h"

#include "compiler/codegen/math/formula.h"

#include <float.h>

void tv_enter_attention_region(tv_emitter *emitter, const tv_attention *op, const tv_index *index,
                               tv_inst *const *dots, tv_inst *exponential) {
  tv_value *const *parameters = op->region->parameters.items;
  tv_emit_forget(emitter);
  for (int i = 0; i < op->dot_count; i++)
    tv_emit_bind(emitter, *parameters++, index, dots[i]);
  for (int i = 0; i < op->side_count; i++)
    tv_emit_bind(emitter, *parameters++, index,
                 tv_emit(emitter, tv_operand(op->node, op->first_side + i), index));
  if (exponential)
    tv_emit_bind(emitter, *parameters, index, exponential);
}

tv_inst *tv_emit_region_result(tv_emitter *emitter, const tv_value *result, int lanes) {
  return tv_k_splat(&emitter->builder, tv_emit(emitter, result, tv_index_constant(&emitter->indexer, 0)),
                    lanes);
}

bool tv_weights_read_dots(tv_arena *arena, const tv_attention *op) {
  tv_map seen = {0};
  tv_values pending = {0};
  for (int i = 0; i < op->sum_count; i++)
    TV_PUSH(arena, &pending, op->sums[i].weight);
  while (pending.count) {
    tv_value *value = pending.items[--pending.count];
    void **place = tv_map_place(arena, &seen, &value->id, sizeof value->id);
    if (!value->node && value->index < op->dot_count)
      return true;
    if (value->node && !*place)
      tv_append_values(arena, &pending, &value->node->operands);
    *place = value;
  }
  return false;
}

tv_inst *tv_emit_true_maximum(tv_kernel_builder *builder, tv_inst *maximum, tv_inst *exponentials) {
  return tv_k_select(builder, is_nan(builder, exponentials), exponentials, maximum);
}

tv_inst *tv_emit_if_equal(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, tv_inst *value) {
  return tv_k_select(builder, tv_k_binary(builder, TV_K_EQ, a, b), value, real_like(builder, value, 0));
}

tv_inst *tv_emit_finite_maximum(tv_kernel_builder *builder, tv_inst *maximum) {
  double largest = maximum->type.element == TV_F32 ? FLT_MAX : DBL_MAX;
  return at_most(builder, at_least(builder, maximum, -largest), largest);
}
