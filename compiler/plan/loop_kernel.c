// The steps' kernels are copied into one, in order, each around a loop over its tasks. A slot that is only
// ever read and written whole becomes a variable; the loop's other temporaries move to scratch.
#include "compiler/plan/loop_kernel.h"

#include "base/integers.h"
#include "compiler/kernel/transplant.h"

enum { MOST_STEP_WORK = 20000, MOST_INSTS = 6000, MOST_SCRATCH_BYTES = 128 << 10, MOST_VARIABLE_LANES = 16 };

// How the loop uses one slot.
typedef struct {
  tv_slot *slot;
  bool has_element;
  tv_element element;
  bool is_written;
  bool is_in_pieces;
  bool is_inner;
  tv_kernel_buffer *buffer;
  tv_inst *variable;
} usage;

typedef struct {
  tv_draft *draft;
  tv_kernel_builder builder;
  TV_LIST(usage *) usages;
  tv_map usage_of_slot;
  int inst_count;
  bool is_refused;
} merger;

static usage *usage_at(merger *merge, const tv_step *step, int place) {
  tv_slot *slot = tv_step_slot(merge->draft, step, place);
  void **found = tv_map_place(merge->draft->arena, &merge->usage_of_slot, &slot->id, sizeof slot->id);
  if (!*found) {
    usage *use = *found = TV_NEW(merge->draft->arena, usage);
    *use = (usage){.slot = slot, .element = TV_U8};
    TV_PUSH(merge->draft->arena, &merge->usages, use);
  }
  return *found;
}

static int64_t element_count(const usage *use) {
  return use->slot->bytes / tv_elements[use->element].bytes;
}

static void note_element(merger *merge, usage *use, tv_element element) {
  merge->is_refused |= use->has_element && use->element != element;
  use->has_element = true;
  use->element = element;
}

static void survey_accesses(merger *merge, const tv_step *launch, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    if (inst->body)
      survey_accesses(merge, launch, inst->body);
    if (!inst->buffer || inst->buffer->is_scratch)
      continue;
    usage *use = usage_at(merge, launch, inst->buffer->argument);
    note_element(merge, use, inst->buffer->element);
    use->is_written |= inst->op == TV_K_STORE;
    use->is_in_pieces |= inst->op == TV_K_PREFETCH || inst->type.lanes != element_count(use);
  }
}

static void survey(merger *merge, const tv_step *step) {
  if (step->kind == TV_STEP_LAUNCH) {
    const tv_kernel *kernel = merge->draft->kernels.items[step->kernel];
    merge->inst_count += kernel->inst_count;
    merge->is_refused |=
        (kernel->task_count > 1 && kernel->work > MOST_STEP_WORK) || merge->inst_count > MOST_INSTS;
    if (!merge->is_refused)
      survey_accesses(merge, step, kernel->body);
  } else if (step->kind == TV_STEP_COPY) {
    merge->is_refused |= tv_step_work(merge->draft, step) > MOST_STEP_WORK;
    usage_at(merge, step, 0);
    usage_at(merge, step, 1)->is_written = true;
  } else if (step->kind == TV_STEP_CALL) {
    merge->is_refused = true;
  } else if (step->places.count) {
    note_element(merge, usage_at(merge, step, 0), step->kind == TV_STEP_CASE ? TV_I32 : TV_U8);
  }
  for (int b = 0; b < step->bodies.count; b++)
    for (int i = 0; i < step->bodies.items[b].count && !merge->is_refused; i++)
      survey(merge, &step->bodies.items[b].items[i]);
}

// The two ends of a copy must agree on the element. Returns whether that told anything new.
static bool share_elements(merger *merge, const tv_step *step) {
  bool has_learnt = false;
  if (step->kind == TV_STEP_COPY) {
    usage *ends[2] = {usage_at(merge, step, 0), usage_at(merge, step, 1)};
    has_learnt = ends[0]->has_element != ends[1]->has_element;
    for (int end = 0; end < 2; end++)
      if (ends[end]->has_element)
        note_element(merge, ends[1 - end], ends[end]->element);
  }
  for (int b = 0; b < step->bodies.count; b++)
    for (int i = 0; i < step->bodies.items[b].count; i++)
      has_learnt |= share_elements(merge, &step->bodies.items[b].items[i]);
  return has_learnt;
}

static int most_lanes(const merger *merge) {
  return (int)tv_min(MOST_VARIABLE_LANES, merge->draft->target->max_lanes);
}

static void give_home(merger *merge, usage *use, tv_step *launch) {
  tv_kernel_builder *builder = &merge->builder;
  int64_t count = element_count(use);
  bool is_variable = use->is_written && !use->is_in_pieces && count <= most_lanes(merge);
  if (!use->is_inner) {
    use->buffer = tv_k_argument(builder, use->element, use->is_written);
    TV_PUSH(builder->arena, &launch->places, (tv_place){.index = use->slot->id});
  } else if (!is_variable) {
    use->buffer = tv_k_scratch(builder, use->element, count);
  }
  if (is_variable)
    use->variable = tv_k_variable(
        builder, use->buffer ? tv_k_load(builder, use->buffer, tv_k_index(builder, 0), (int)count)
                             : tv_k_splat(builder, tv_k_bits(builder, use->element, 0), (int)count));
}

static tv_inst *read_slot(merger *merge, const usage *use, tv_inst *index, int lanes) {
  if (use->variable)
    return tv_k_get(&merge->builder, use->variable);
  return tv_k_load(&merge->builder, use->buffer, index, lanes);
}

static void write_slot(merger *merge, const usage *use, tv_inst *index, tv_inst *value) {
  if (use->variable)
    tv_k_set(&merge->builder, use->variable, value);
  else
    tv_k_store(&merge->builder, use->buffer, index, value);
}

// One launch on its way into the merged kernel.
typedef struct {
  merger *merge;
  const tv_step *step;
} merged_launch;

static tv_inst *access_slot(void *context, const tv_inst *access, tv_inst **operands) {
  const merged_launch *launch = context;
  const usage *use = usage_at(launch->merge, launch->step, access->buffer->argument);
  if (access->op == TV_K_LOAD)
    return read_slot(launch->merge, use, operands[0], access->type.lanes);
  if (access->op == TV_K_STORE)
    write_slot(launch->merge, use, operands[0], operands[1]);
  else
    tv_k_prefetch(&launch->merge->builder, use->buffer, operands[0]);
  return NULL;
}

static tv_inst *open_count(tv_kernel_builder *builder, int64_t count) {
  return tv_k_for(builder, tv_k_index(builder, 0), tv_k_index(builder, count));
}

static void emit_launch(merger *merge, const tv_step *step) {
  tv_transplant_kernel(&merge->builder, merge->draft->kernels.items[step->kernel], access_slot,
                       &(merged_launch){merge, step});
}

static void emit_copy(merger *merge, const tv_step *step) {
  tv_kernel_builder *builder = &merge->builder;
  const usage *from = usage_at(merge, step, 0);
  const usage *to = usage_at(merge, step, 1);
  int lanes = most_lanes(merge);
  int64_t vectors = (element_count(from) - 1) / lanes;
  if (vectors) {
    tv_inst *index = tv_k_binary(builder, TV_K_MUL, open_count(builder, vectors), tv_k_index(builder, lanes));
    write_slot(merge, to, index, read_slot(merge, from, index, lanes));
    tv_k_end(builder);
  }
  tv_inst *last = tv_k_index(builder, vectors * lanes);
  write_slot(merge, to, last, read_slot(merge, from, last, (int)(element_count(from) - vectors * lanes)));
}

static void emit_step(merger *merge, const tv_step *step);

static void emit_steps(merger *merge, const tv_steps *steps) {
  for (int i = 0; i < steps->count; i++)
    emit_step(merge, &steps->items[i]);
}

static tv_inst *read_condition(merger *merge, const tv_step *step) {
  return read_slot(merge, usage_at(merge, step, 0), tv_k_index(&merge->builder, 0), 1);
}

static void emit_while(merger *merge, const tv_step *step) {
  tv_kernel_builder *builder = &merge->builder;
  if (step->trip_count == 0)
    return;
  if (step->trip_count > 0) {
    open_count(builder, step->trip_count);
  } else {
    tv_k_loop(builder);
    emit_steps(merge, &step->bodies.items[0]);
    tv_k_break_unless(builder, tv_k_convert(builder, read_condition(merge, step), TV_BOOL));
  }
  emit_steps(merge, &step->bodies.items[1]);
  tv_k_end(builder);
}

static void emit_case(merger *merge, const tv_step *step) {
  tv_kernel_builder *builder = &merge->builder;
  tv_inst *last = tv_k_integer(builder, TV_U32, step->bodies.count - 1);
  tv_inst *branch =
      tv_k_binary(builder, TV_K_MIN, tv_k_bitcast(builder, read_condition(merge, step), TV_U32), last);
  for (int i = 0; i < step->bodies.count; i++) {
    tv_k_if(builder, tv_k_binary(builder, TV_K_EQ, branch, tv_k_integer(builder, TV_U32, i)));
    emit_steps(merge, &step->bodies.items[i]);
    tv_k_end(builder);
  }
}

static void emit_step(merger *merge, const tv_step *step) {
  if (step->kind == TV_STEP_LAUNCH)
    emit_launch(merge, step);
  else if (step->kind == TV_STEP_COPY)
    emit_copy(merge, step);
  else if (step->kind == TV_STEP_WHILE)
    emit_while(merge, step);
  else
    emit_case(merge, step);
}

tv_step tv_try_loop_as_kernel(tv_draft *draft, tv_step loop, int first_inner_slot) {
  const tv_target *target = draft->target;
  // One thread of a GPU is slow, and a long kernel would meet the display's watchdog.
  if (target->has_many_threads)
    return loop;
  merger merge = {.draft = draft};
  survey(&merge, &loop);
  while (!merge.is_refused && share_elements(&merge, &loop))
    continue;
  if (merge.is_refused)
    return loop;

  tv_kernel_builder *builder = &merge.builder;
  tv_kernel_begin(builder, draft->arena, "loop");
  tv_step launch = {.kind = TV_STEP_LAUNCH, .position = loop.position, .kernel = draft->kernels.count};
  for (int i = 0; i < merge.usages.count; i++) {
    usage *use = merge.usages.items[i];
    use->is_inner = use->slot->id >= first_inner_slot && use->slot->place.space == TV_SPACE_ARENA;
    give_home(&merge, use, &launch);
  }
  emit_step(&merge, &loop);
  for (int i = 0; i < merge.usages.count; i++) {
    const usage *use = merge.usages.items[i];
    if (use->variable && use->buffer)
      tv_k_store(builder, use->buffer, tv_k_index(builder, 0), tv_k_get(builder, use->variable));
  }
  tv_kernel *kernel = tv_kernel_finish(builder);
  if (kernel->arguments.count > target->max_kernel_buffers ||
      kernel->scratch_bytes > tv_min(MOST_SCRATCH_BYTES, target->max_scratch_bytes))
    return loop;

  for (int i = 0; i < merge.usages.count; i++)
    if (merge.usages.items[i]->is_inner)
      merge.usages.items[i]->slot->last = 0;
  kernel->work = tv_step_work(draft, &loop);
  TV_PUSH(draft->arena, &draft->kernels, kernel);
  return launch;
}
