#include "compiler/codegen/horizontal_fusion.h"

#include "base/integers.h"
#include "compiler/codegen/common/emitter.h"
#include "program/kernel/inlining.h"

// One of the nests.
typedef struct {
  tv_kernel_builder *builder;
  tv_kernels stages;
  int next_stage;
  TV_LIST(tv_kernel_buffer *) arguments;
} strand;

static strand lower_strand(tv_emitter *emitter, const tv_fusion *fusion) {
  tv_arena *arena = emitter->arena;
  tv_lowered_fusion lowered = tv_lower_fusion(arena, fusion, emitter->target);
  strand made = {.builder = &emitter->builder, .stages = lowered.kernels};
  for (int i = 0; i < fusion->inputs.count; i++)
    TV_PUSH(arena, &made.arguments, tv_map_find(&emitter->inputs, &fusion->inputs.items[i]->id, sizeof(int)));
  for (int i = 0; i < tv_output_count(fusion); i++)
    TV_PUSH(arena, &made.arguments, tv_map_find(&emitter->outputs, &tv_output(fusion, i)->id, sizeof(int)));
  for (int i = 0; i < lowered.workspace_bytes.count; i++) {
    tv_element element = tv_workspace_element(&lowered, i);
    TV_PUSH(
        arena, &made.arguments,
        tv_emit_workspace(emitter, element, lowered.workspace_bytes.items[i] / tv_elements[element].bytes));
  }
  return made;
}

static const tv_kernel *next_stage(const strand *own) {
  return own->next_stage < own->stages.count ? own->stages.items[own->next_stage] : NULL;
}

static tv_inst *access_argument(void *context, const tv_inst *access, tv_inst **operands) {
  const strand *own = context;
  return tv_k_copy(own->builder, access, operands, own->arguments.items[access->buffer->argument]);
}

// The stage takes the kernel's next tasks. In work-groups, plain tasks go to the members.
static void append_stage(strand *own, const tv_kernel *stage) {
  tv_kernel_builder *builder = own->builder;
  tv_kernel *kernel = builder->kernel;
  int64_t at_once = stage->group_size ? 1 : tv_max(kernel->group_size, 1);
  tv_inst *task = tv_k_binary(builder, TV_K_SUB, tv_k_task(builder), tv_k_index(builder, kernel->task_count));
  if (at_once > 1)
    task = tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_MUL, task, tv_k_index(builder, at_once)),
                       tv_k_work_item(builder));
  tv_k_if(builder, tv_k_binary(builder, TV_K_AND, tv_k_binary(builder, TV_K_LE, tv_k_index(builder, 0), task),
                               tv_k_binary(builder, TV_K_LT, task, tv_k_index(builder, stage->task_count))));
  // A variable keeps what follows from the task's number from being hoisted to where all tasks compute it.
  task = tv_k_get(builder, tv_k_variable(builder, task));
  int64_t scratch_bytes = kernel->scratch_bytes;
  kernel->scratch_bytes = 0;
  tv_inline_task(builder, stage, task, access_argument, own);
  tv_k_end(builder);
  kernel->scratch_bytes = tv_max(kernel->scratch_bytes, scratch_bytes);
  kernel->task_count += tv_ceil_divide(stage->task_count, at_once);
  kernel->work += stage->work;
  own->next_stage++;
}

static void emit_alone(strand *own, const tv_kernel *stage) {
  tv_kernel *kernel = own->builder->kernel;
  kernel->task_count = stage->task_count;
  kernel->group_size = stage->group_size;
  kernel->work = stage->work;
  tv_inline_task(own->builder, stage, tv_k_task(own->builder), access_argument, own);
  own->next_stage++;
}

// Takes the next stage of every strand that agrees on the size of work-groups. False if none was left.
static bool emit_round(tv_emitter *emitter, strand *strands, int count) {
  tv_kernel *kernel = emitter->builder.kernel;
  kernel->task_count = 0;
  for (int i = 0; i < count && !kernel->group_size; i++) {
    const tv_kernel *stage = next_stage(&strands[i]);
    if (stage && stage->group_size && emitter->target->hardware.forbids_guarded_barriers) {
      emit_alone(&strands[i], stage);
      return true;
    }
    kernel->group_size = stage ? stage->group_size : 0;
  }
  for (int i = 0; i < count; i++) {
    const tv_kernel *stage = next_stage(&strands[i]);
    if (stage && (!stage->group_size || stage->group_size == kernel->group_size))
      append_stage(&strands[i], stage);
  }
  return kernel->task_count > 0;
}

tv_lowered_fusion tv_lower_horizontal_fusion(tv_arena *arena, const tv_fusion *fusion,
                                             const tv_target *target) {
  tv_emitter *emitter = tv_emitter_create(arena, fusion, target);
  strand *strands = TV_NEW_ARRAY(arena, strand, fusion->horizontal.count);
  for (int i = 0; i < fusion->horizontal.count; i++)
    strands[i] = lower_strand(emitter, fusion->horizontal.items[i]);
  while (emit_round(emitter, strands, fusion->horizontal.count))
    tv_emit_next_kernel(emitter);
  return (tv_lowered_fusion){emitter->kernels,
                             {emitter->workspace_bytes.items, emitter->workspace_bytes.count}};
}
