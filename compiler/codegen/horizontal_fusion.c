#include "compiler/codegen/horizontal_fusion.h"

#include "base/integers.h"
#include "compiler/codegen/common/emitter.h"
#include "program/kernel/inlining.h"

// One of the inner fusions.
typedef struct {
  tv_kernel_builder *builder;
  tv_kernels kernels;
  int next_kernel;
  TV_LIST(tv_kernel_buffer *) arguments;
} component;

static component lower_component(tv_emitter *emitter, const tv_fusion *fusion) {
  tv_arena *arena = emitter->arena;
  tv_lowered_fusion lowered = tv_lower_fusion(arena, fusion, emitter->target);
  component made = {.builder = &emitter->builder, .kernels = lowered.kernels};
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

static const tv_kernel *next_kernel(const component *own) {
  return own->next_kernel < own->kernels.count ? own->kernels.items[own->next_kernel] : NULL;
}

static tv_inst *access_argument(void *context, const tv_inst *access, tv_inst **operands) {
  const component *own = context;
  return tv_k_copy(own->builder, access, operands, own->arguments.items[access->buffer->argument]);
}

// Gives `inner` the next range of tasks. If only the outer kernel has work-groups, each task of `inner`
// becomes a work-item.
static void append_kernel(component *own, const tv_kernel *inner) {
  tv_kernel_builder *builder = own->builder;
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
  tv_inline_task(builder, inner, task, access_argument, own);
  tv_k_end(builder);
  kernel->scratch_bytes = tv_max(kernel->scratch_bytes, scratch_bytes);
  kernel->task_count += tv_ceil_divide(inner->task_count, at_once);
  kernel->work += inner->work;
  own->next_kernel++;
}

static void emit_alone(component *own, const tv_kernel *inner) {
  tv_kernel *kernel = own->builder->kernel;
  kernel->task_count = inner->task_count;
  kernel->group_size = inner->group_size;
  kernel->work = inner->work;
  tv_inline_task(own->builder, inner, tv_k_task(own->builder), access_argument, own);
  own->next_kernel++;
}

// Emits one launch, from the next kernel of every component that agrees on the work-group size. False if none
// was left.
static bool emit_round(tv_emitter *emitter, component *components, int count) {
  tv_kernel *kernel = emitter->builder.kernel;
  kernel->task_count = 0;
  for (int i = 0; i < count && !kernel->group_size; i++) {
    const tv_kernel *inner = next_kernel(&components[i]);
    if (inner && inner->group_size && emitter->target->hardware.forbids_guarded_barriers) {
      emit_alone(&components[i], inner);
      return true;
    }
    kernel->group_size = inner ? inner->group_size : 0;
  }
  for (int i = 0; i < count; i++) {
    const tv_kernel *inner = next_kernel(&components[i]);
    if (inner && (!inner->group_size || inner->group_size == kernel->group_size))
      append_kernel(&components[i], inner);
  }
  return kernel->task_count > 0;
}

tv_lowered_fusion tv_lower_horizontal_fusion(tv_arena *arena, const tv_fusion *fusion,
                                             const tv_target *target) {
  tv_emitter *emitter = tv_emitter_create(arena, fusion, target);
  component *components = TV_NEW_ARRAY(arena, component, fusion->horizontal.count);
  for (int i = 0; i < fusion->horizontal.count; i++)
    components[i] = lower_component(emitter, fusion->horizontal.items[i]);
  while (emit_round(emitter, components, fusion->horizontal.count))
    tv_emit_next_kernel(emitter);
  return (tv_lowered_fusion){emitter->kernels,
                             {emitter->workspace_bytes.items, emitter->workspace_bytes.count}};
}
