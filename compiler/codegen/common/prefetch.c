#include "compiler/codegen/common/prefetch.h"

void tv_find_insts(tv_inst_search *search, tv_inst *inst) {
  if (!inst || inst->block != search->block)
    return;
  void **seen = tv_map_place(search->arena, &search->seen, &inst->id, sizeof inst->id);
  if (*seen)
    return;
  *seen = inst;
  for (int i = 0; i < inst->operand_count; i++)
    tv_find_insts(search, inst->operands[i]);
  TV_PUSH(search->arena, &search->insts, inst);
}

static bool loads_from(const tv_inst_search *search, const tv_kernel_buffer *buffer) {
  for (int i = 0; i < search->insts.count; i++)
    if (search->insts.items[i]->buffer == buffer)
      return true;
  return false;
}

void tv_prefetch_loads(tv_emitter *emitter, tv_inst *const *values, int count, int ahead_bytes,
                       tv_inst *like) {
  tv_inst_search search = tv_begin_inst_search(emitter), model = search;
  tv_find_insts(&model, like);
  for (int i = 0; i < count; i++)
    tv_find_insts(&search, values[i]);
  tv_kernel_builder *builder = &emitter->builder;
  tv_map lines = {0};
  for (int i = 0; i < search.insts.count; i++) {
    tv_inst *load = search.insts.items[i];
    if (load->op != TV_K_LOAD || (like && !loads_from(&model, load->buffer)))
      continue;
    int bytes = tv_elements[load->buffer->element].bytes;
    const tv_inst *address = load->operands[0];
    bool has_offset = address->op == TV_K_ADD && address->operands[1]->op == TV_K_CONSTANT;
    int64_t offset = has_offset ? (int64_t)address->operands[1]->immediate : 0;
    const int64_t key[] = {load->buffer->argument, (has_offset ? address->operands[0] : address)->id,
                           tv_floor_divide(offset, TV_CACHE_LINE_BYTES / bytes)};
    void **line = tv_map_place(emitter->arena, &lines, key, sizeof key);
    if (!*line)
      tv_k_prefetch(
          builder, load->buffer,
          tv_k_binary(builder, TV_K_ADD, load->operands[0], tv_k_index(builder, ahead_bytes / bytes)));
    *line = load;
  }
}
