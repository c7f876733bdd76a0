#include "program/kernel/inlining.h"

#include "base/integers.h"

typedef struct {
  tv_kernel_builder *builder;
  const tv_kernel *kernel;
  tv_inst *task;
  tv_argument_access *access;
  void *context;
  tv_inst **copies;           // by the old instruction's id
  tv_kernel_buffer **scratch; // as the kernel lists it
} inliner;

static tv_inst *copy_inst(const inliner *from, const tv_inst *inst) {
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

static void copy_block(const inliner *from, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    from->copies[inst->id] = copy_inst(from, inst);
    if (inst->body) {
      copy_block(from, inst->body);
      tv_k_end(from->builder);
    }
  }
}

void tv_inline_task(tv_kernel_builder *builder, const tv_kernel *kernel, tv_inst *task,
                    tv_argument_access *access, void *context) {
  inliner from = {.builder = builder,
                  .kernel = kernel,
                  .task = task,
                  .access = access,
                  .context = context,
                  .copies = TV_NEW_ARRAY(builder->arena, tv_inst *, kernel->inst_count),
                  .scratch = TV_NEW_ARRAY(builder->arena, tv_kernel_buffer *, kernel->scratch.count)};
  // The buffers keep their relative offsets, and so any overlaps.
  int64_t start = builder->kernel->scratch_bytes;
  for (int i = 0; i < kernel->scratch.count; i++) {
    from.scratch[i] = tv_k_scratch(builder, kernel->scratch.items[i]->element, 0);
    from.scratch[i]->scratch_offset = start + kernel->scratch.items[i]->scratch_offset;
  }
  builder->kernel->scratch_bytes = start + kernel->scratch_bytes;
  builder->kernel->has_register_tile |= kernel->has_register_tile;
  copy_block(&from, kernel->body);
}

void tv_inline_kernel(tv_kernel_builder *builder, const tv_kernel *kernel, bool is_reversed,
                      tv_argument_access *access, void *context) {
  int group_size = builder->kernel->group_size;
  TV_CHECK(builder->arena, !kernel->group_size || kernel->group_size == group_size);
  int64_t tasks_per_iteration = group_size && !kernel->group_size ? group_size : 1;
  int64_t iterations = tv_ceil_divide(kernel->task_count, tasks_per_iteration);
  tv_inst *task = tv_k_index(builder, 0);
  if (iterations > 1)
    task = tv_k_for(builder, task, tv_k_index(builder, iterations));
  if (is_reversed)
    task = tv_k_binary(builder, TV_K_SUB, tv_k_index(builder, iterations - 1), task);
  if (tasks_per_iteration > 1)
    task = tv_k_binary(builder, TV_K_ADD,
                       tv_k_binary(builder, TV_K_MUL, task, tv_k_index(builder, tasks_per_iteration)),
                       tv_k_work_item(builder));
  bool is_ragged = kernel->task_count % tasks_per_iteration;
  if (is_ragged)
    tv_k_if(builder, tv_k_binary(builder, TV_K_LT, task, tv_k_index(builder, kernel->task_count)));
  tv_inline_task(builder, kernel, task, access, context);
  if (is_ragged)
    tv_k_end(builder);
  // The next iteration reuses the scratch.
  if (iterations > 1 && kernel->group_size)
    tv_k_barrier(builder);
  if (iterations > 1)
    tv_k_end(builder);
}

void tv_inline_as_further_tasks(tv_kernel_builder *builder, const tv_kernel *inner,
                                tv_argument_access *access, void *context) {
  tv_kernel *kernel = builder->kernel;
  int64_t at_once = inner->group_size ? 1 : tv_max(kernel->group_size, 1);
  tv_inst *task = tv_k_binary(builder, TV_K_SUB, tv_k_task(builder), tv_k_index(builder, kernel->task_count));
  if (at_once > 1)
    task = tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_MUL, task, tv_k_index(builder, at_once)),
                       tv_k_work_item(builder));
  tv_k_if(builder, tv_k_binary(builder, TV_K_AND, tv_k_binary(builder, TV_K_LE, tv_k_index(builder, 0), task),
                               tv_k_binary(builder, TV_K_LT, task, tv_k_index(builder, inner->task_count))));
  // The variable stops code that depends on the task number from being hoisted out of the `if`.
  task = tv_k_get(builder, tv_k_variable(builder, task));
  int64_t scratch_bytes = kernel->scratch_bytes;
  kernel->scratch_bytes = 0;
  tv_inline_task(builder, inner, task, access, context);
  tv_k_end(builder);
  kernel->scratch_bytes = tv_max(kernel->scratch_bytes, scratch_bytes);
  kernel->task_count += tv_ceil_divide(inner->task_count, at_once);
  kernel->work += inner->work;
}
