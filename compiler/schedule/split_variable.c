#include "compiler/schedule/split_variable.h"

tv_split_variable *tv_k_split_variable(tv_kernel_builder *builder, tv_element element, int count,
                                       uint64_t cuts) {
  tv_split_variable *variable = TV_NEW(builder->arena, tv_split_variable);
  for (int start = 0, end = 1; end <= count; end++) {
    if (end < count && !(cuts >> end & 1))
      continue;
    TV_PUSH(builder->arena, &variable->pieces,
            tv_k_variable(builder, tv_k_splat(builder, tv_k_bits(builder, element, 0), end - start)));
    start = end;
  }
  return variable;
}

tv_inst *tv_k_get_lanes(tv_kernel_builder *builder, const tv_split_variable *variable, int first, int lanes) {
  tv_inst *result = NULL;
  // `start` is that of the piece, counted from `first`.
  for (int i = 0, start = -first; start < lanes; start += variable->pieces.items[i++]->type.lanes) {
    tv_inst *piece = variable->pieces.items[i];
    if (start + piece->type.lanes <= 0)
      continue;
    uint8_t picks[TV_MAX_LANES], blend[TV_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) {
      bool is_own = lane >= start && lane < start + piece->type.lanes;
      picks[lane] = (uint8_t)(is_own ? lane - start : lane % piece->type.lanes);
      blend[lane] = (uint8_t)(is_own ? lanes + lane : lane);
    }
    tv_inst *part = tv_k_shuffle(builder, tv_k_get(builder, piece), NULL, picks, lanes);
    result = result ? tv_k_shuffle(builder, result, part, blend, lanes) : part;
  }
  return result;
}

void tv_k_set_lanes(tv_kernel_builder *builder, const tv_split_variable *variable, int first,
                    tv_inst *value) {
  for (int i = 0, start = -first; start < value->type.lanes; start += variable->pieces.items[i++]->type.lanes)
    if (start >= 0)
      tv_k_set(builder, variable->pieces.items[i],
               tv_k_lanes(builder, value, start, variable->pieces.items[i]->type.lanes));
}
