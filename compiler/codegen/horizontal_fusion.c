#include "compiler/codegen/horizontal_fusion.h"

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
    if (inner && (!inner->group_size || inner->group_size == kernel->group_size)) {
      tv_inline_as_further_tasks(&emitter->builder, inner, access_argument, &components[i]);
      components[i].next_kernel++;
    }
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
