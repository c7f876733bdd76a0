#include "program/kernel/transplant.h"

#include "base/integers.h"

typedef struct {
  tv_kernel_builder *builder;
  const tv_kernel *kernel;
  tv_inst *task;
  tv_argument_access *access;
  void *context;
  tv_inst **copies;           // by the old instruction's id
  tv_kernel_buffer **scratch; // as the kernel lists it
} transplant;

static tv_inst *copy_inst(const transplant *from, const tv_inst *inst) {
  if (inst->op == TV_K_TASK)
    return from->task;
  tv_inst *operands[TV_MAX_LANES] = {0};
  for (int i = 0; i < inst->operand_count; i++)
    operands[i] = from->copies[inst->operands[i]->id];
  if (inst->buffer && !inst->buffer->is_scratch)
    return from->access(from->context, inst, operands);
  tv_kernel_buffer *buffer = NULL;
  for (int i = 0; i < from->kernel->scratch.count; i++)
    if (inst->buffer == from->kernel->scratch.items[i])
      buffer = from->scratch[i];
  return tv_k_copy(from->builder, inst, operands, buffer);
}

static void copy_block(const transplant *from, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    from->copies[inst->id] = copy_inst(from, inst);
    if (inst->body) {
      copy_block(from, inst->body);
      tv_k_end(from->builder);
    }
  }
}

void tv_transplant_task(tv_kernel_builder *builder, const tv_kernel *kernel, tv_inst *task,
                        tv_argument_access *access, void *context) {
  transplant from = {.builder = builder,
                     .kernel = kernel,
                     .task = task,
                     .access = access,
                     .context = context,
                     .copies = TV_NEW_ARRAY(builder->arena, tv_inst *, kernel->inst_count),
                     .scratch = TV_NEW_ARRAY(builder->arena, tv_kernel_buffer *, kernel->scratch.count)};
  // The buffers keep their places, and so any overlaps.
  int64_t start = builder->kernel->scratch_bytes;
  for (int i = 0; i < kernel->scratch.count; i++) {
    from.scratch[i] = tv_k_scratch(builder, kernel->scratch.items[i]->element, 0);
    from.scratch[i]->scratch_offset = start + kernel->scratch.items[i]->scratch_offset;
  }
  builder->kernel->scratch_bytes = start + kernel->scratch_bytes;
  copy_block(&from, kernel->body);
}

void tv_transplant_kernel(tv_kernel_builder *builder, const tv_kernel *kernel, tv_argument_access *access,
                          void *context) {
  int members = builder->kernel->group_size;
  TV_CHECK(builder->arena, !kernel->group_size || kernel->group_size == members);
  int64_t at_once = members && !kernel->group_size ? members : 1;
  int64_t turns = tv_ceil_divide(kernel->task_count, at_once);
  tv_inst *task = tv_k_index(builder, 0);
  if (turns > 1)
    task = tv_k_for(builder, task, tv_k_index(builder, turns));
  if (at_once > 1)
    task = tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_MUL, task, tv_k_index(builder, at_once)),
                       tv_k_work_item(builder));
  bool is_ragged = kernel->task_count % at_once;
  if (is_ragged)
    tv_k_if(builder, tv_k_binary(builder, TV_K_LT, task, tv_k_index(builder, kernel->task_count)));
  tv_transplant_task(builder, kernel, task, access, context);
  if (is_ragged)
    tv_k_end(builder);
  // The next turn uses the same scratch.
  if (turns > 1 && kernel->group_size)
    tv_k_barrier(builder);
  if (turns > 1)
    tv_k_end(builder);
}
