#include "compiler/codegen/common/epilogue.h"

void tv_emit_epilogue(tv_emitter *emitter, const tv_index *index, tv_inst *result) {
  tv_emit_bind(emitter, tv_result(emitter->fusion->roots.items[0], 0), index, result);
  tv_emit_outputs(emitter, &emitter->fusion->final_outputs, index);
}

// A trial, as in domain.h, along the result's flat index.
tv_epilogue tv_examine_epilogue(const tv_emitter *emitter) {
  const tv_type *type = tv_result(emitter->fusion->roots.items[0], 0)->type;
  tv_emitter *trial = tv_emitter_create(emitter->arena, emitter->fusion, emitter->target);
  tv_kernel_builder *builder = &trial->builder;
  tv_inst *variable = tv_k_variable(builder, tv_k_bits(builder, type->element, 0));
  const tv_index *index = tv_emit_count(trial, type->count);
  tv_emit_epilogue(trial, index, tv_k_get(builder, variable));
  tv_epilogue epilogue = {.inst_count = builder->block->insts.count};
  for (const tv_note *note = trial->notes.items; note < trial->notes.items + trial->notes.count; note++) {
    if (note->kind != TV_NOTE_LOAD && note->kind != TV_NOTE_STORE)
      continue;
    epilogue.may_overwrite_input |= note->kind == TV_NOTE_LOAD && note->value->type->count == type->count;
    if (note->index == index && tv_type_bytes(note->value->type) > emitter->target->hardware.l2_bytes)
      TV_PUSH(emitter->arena, &epilogue.streams,
              emitter->builder.kernel->arguments.items[note->buffer->argument]);
  }
  return epilogue;
}
