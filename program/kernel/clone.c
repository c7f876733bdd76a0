// Copies a finished kernel into another arena.
#include "program/kernel/kernel.h"

#include <string.h>

typedef struct {
  tv_arena *arena;
  const tv_kernel *original;
  tv_kernel *copy;
  tv_inst *insts; // by id
} cloning;

static tv_kernel_buffer **clone_buffers(tv_arena *arena, tv_kernel_buffer *const *buffers, int count) {
  tv_kernel_buffer **copies = TV_NEW_ARRAY(arena, tv_kernel_buffer *, count);
  for (int i = 0; i < count; i++)
    copies[i] = TV_COPY_ARRAY(arena, tv_kernel_buffer, buffers[i], 1);
  return copies;
}

static tv_kernel_buffer *cloned_buffer(const cloning *work, const tv_kernel_buffer *buffer) {
  if (!buffer->is_scratch)
    return work->copy->arguments.items[buffer->argument];
  int place = 0;
  while (work->original->scratch.items[place] != buffer)
    place++;
  return work->copy->scratch.items[place];
}

static tv_inst_block *clone_block(const cloning *work, const tv_inst_block *original, tv_inst *owner) {
  tv_inst_block *block = TV_NEW(work->arena, tv_inst_block);
  *block = (tv_inst_block){.parent = owner ? owner->block : NULL, .owner = owner, .depth = original->depth};
  block->insts.count = block->insts.capacity = original->insts.count;
  block->insts.items = TV_NEW_ARRAY(work->arena, tv_inst *, block->insts.count);
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *from = original->insts.items[i];
    tv_inst *inst = block->insts.items[i] = &work->insts[from->id];
    *inst = *from;
    inst->block = block;
    inst->operands = TV_NEW_ARRAY(work->arena, tv_inst *, from->operand_count);
    for (int operand = 0; operand < from->operand_count; operand++)
      inst->operands[operand] = &work->insts[from->operands[operand]->id];
    if (from->picks)
      inst->picks = TV_COPY_ARRAY(work->arena, uint8_t, from->picks, from->type.lanes);
    if (from->buffer)
      inst->buffer = cloned_buffer(work, from->buffer);
    if (from->body)
      inst->body = clone_block(work, from->body, inst);
  }
  return block;
}

tv_kernel *tv_kernel_clone(tv_arena *arena, const tv_kernel *kernel) {
  tv_kernel *copy = TV_COPY_ARRAY(arena, tv_kernel, kernel, 1);
  copy->name = tv_arena_string(arena, kernel->name, strlen(kernel->name));
  copy->arguments.items = clone_buffers(arena, kernel->arguments.items, kernel->arguments.count);
  copy->scratch.items = clone_buffers(arena, kernel->scratch.items, kernel->scratch.count);
  copy->arguments.capacity = kernel->arguments.count;
  copy->scratch.capacity = kernel->scratch.count;
  cloning work = {arena, kernel, copy, TV_NEW_ARRAY(arena, tv_inst, kernel->inst_count)};
  copy->body = clone_block(&work, kernel->body, NULL);
  return copy;
}
