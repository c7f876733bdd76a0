// The table is loaded once, outside the loops. Each 8 entries take one permute, and selects choose among
// those.
#include "compiler/codegen/common/table_lookup.h"

#include "compiler/codegen/math/elementwise.h"
#include "compiler/cost/stored_operand.h"

static bool has_lanes_from_data(const tv_index *index) {
  for (const tv_term *term = index->terms; term < index->terms + index->term_count; term++)
    if (term->atom->lanes > 1 && term->atom->kind == TV_ATOM_VALUE)
      return true;
  return false;
}

// The last entry fills the last vector.
static tv_inst *load_entries(tv_kernel_builder *builder, tv_kernel_buffer *buffer, int64_t first,
                             int64_t count) {
  int lanes = (int)tv_min(count - first, TV_PERMUTED_LANES);
  tv_inst *entries = tv_k_load(builder, buffer, tv_k_index(builder, first), lanes);
  uint8_t picks[TV_PERMUTED_LANES];
  for (int lane = 0; lane < TV_PERMUTED_LANES; lane++)
    picks[lane] = (uint8_t)tv_min(lane, lanes - 1);
  entries = tv_k_shuffle(builder, entries, NULL, picks, TV_PERMUTED_LANES);
  if (tv_elements[buffer->element].bytes < 4)
    entries = tv_k_convert(builder, entries, TV_I32);
  return tv_k_bitcast(builder, entries, TV_F32);
}

static tv_inst *look_up(tv_kernel_builder *builder, tv_kernel_buffer *buffer, int64_t count,
                        tv_inst *indices) {
  int lanes = indices->type.lanes;
  if (lanes > TV_PERMUTED_LANES) {
    tv_inst *low = look_up(builder, buffer, count, tv_k_lanes(builder, indices, 0, lanes / 2));
    tv_inst *high = look_up(builder, buffer, count, tv_k_lanes(builder, indices, lanes / 2, lanes / 2));
    uint8_t picks[TV_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++)
      picks[lane] = (uint8_t)lane;
    return tv_k_shuffle(builder, low, high, picks, lanes);
  }
  tv_inst *found = tv_k_permute(builder, load_entries(builder, buffer, 0, count), indices);
  for (int64_t first = TV_PERMUTED_LANES; first < count; first += TV_PERMUTED_LANES) {
    tv_inst *later = tv_k_permute(builder, load_entries(builder, buffer, first, count), indices);
    tv_inst *is_later = tv_k_binary(builder, TV_K_LT, tv_k_integer(builder, TV_I32, first - 1), indices);
    found = tv_k_select(builder, is_later, later, found);
  }
  return found;
}

tv_inst *tv_emit_table_lookup(tv_emitter *emitter, const tv_value *table, tv_kernel_buffer *buffer,
                              const tv_index *index) {
  int bytes = tv_elements[buffer->element].bytes;
  bool fills_registers =
      index->lanes >= TV_PERMUTED_LANES && index->lanes == tv_round_up_to_power_of_two(index->lanes);
  if (!emitter->target->hardware.permutes_lanes || table->type->count > TV_MAX_CODEBOOK_ENTRIES ||
      bytes > 4 || buffer->is_written || !fills_registers || !has_lanes_from_data(index))
    return NULL;
  tv_kernel_builder *builder = &emitter->builder;
  tv_inst *indices = tv_k_convert(builder, tv_index_emit(&emitter->indexer, index), TV_I32);
  tv_inst *found = look_up(builder, buffer, table->type->count, indices);
  found = tv_k_bitcast(builder, found, bytes < 4 ? TV_I32 : buffer->element);
  return tv_emit_from_stored(emitter, tv_k_convert(builder, found, buffer->element), table->type->element);
}
