// The steps' kernels are copied in order, each around a loop over its tasks. On one thread, a slot that is
// only ever read and written whole becomes a variable. Slots that nothing else uses move to scratch as far as
// it goes, and a work-group keeps a loop's small state there too.
#include "compiler/schedule/merged_kernel.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"
#include "compiler/schedule/fused_ops.h"
#include "program/kernel/inlining.h"

#include <stdlib.h>

enum { MOST_VARIABLE_LANES = 16 };

// How the steps use one slot.
typedef struct {
  tv_slot *slot;
  bool has_element;
  tv_element element;
  bool is_written;
  bool is_in_pieces;
  tv_kernel_buffer *argument; // NULL if only these steps need it, and it found another home
  tv_kernel_buffer *buffer;   // where they work on it, unless that is `variable`
  tv_inst *variable;
  int read_in, written_in; // the last stretches between barriers that did so
} usage;

struct tv_merger {
  tv_plan_builder *draft;
  tv_merge_request request;
  tv_kernel_builder builder;
  TV_LIST(usage *) usages;
  tv_map usage_of_slot;
  tv_inst *guard; // whether the branches that are being emitted are taken
  bool is_refused;
  int members;             // that the steps' own work-groups have, or 0
  int64_t most_tasks;      // of one step
  int64_t steps_scratch;   // bytes that their kernels need
  bool writes_arguments;   // between barriers
  int stretch, scratch_in; // the present one, and the last in which a step's kernel used its scratch
};

static usage *usage_at(tv_merger *merge, const tv_step *step, int place) {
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

static void note_element(tv_merger *merge, usage *use, tv_element element) {
  merge->is_refused |= use->has_element && use->element != element;
  use->has_element = true;
  use->element = element;
}

static void survey_accesses(tv_merger *merge, const tv_step *launch, const tv_inst_block *block) {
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

static void survey_launch(tv_merger *merge, const tv_step *step) {
  const tv_kernel *kernel = merge->draft->kernels.items[step->kernel];
  merge->is_refused |= kernel->group_size && merge->members && kernel->group_size != merge->members;
  merge->members = (int)tv_max(merge->members, kernel->group_size);
  merge->most_tasks = tv_max(merge->most_tasks, kernel->task_count);
  // Barriers let a work-group's steps take turns with the same scratch.
  merge->steps_scratch = tv_has_work_groups(merge->draft->target)
                             ? tv_max(merge->steps_scratch, kernel->scratch_bytes)
                             : merge->steps_scratch + kernel->scratch_bytes;
  for (int i = 0; i < step->places.count; i++)
    usage_at(merge, step, i);
  survey_accesses(merge, step, kernel->body);
}

static void survey(tv_merger *merge, const tv_step *step) {
  if (step->kind == TV_STEP_LAUNCH) {
    survey_launch(merge, step);
  } else if (step->kind == TV_STEP_COPY) {
    merge->most_tasks = tv_max(merge->most_tasks, step->bytes / 16);
    usage_at(merge, step, 0);
    usage_at(merge, step, 1)->is_written = true;
  } else if (step->places.count) {
    note_element(merge, usage_at(merge, step, 0), step->kind == TV_STEP_CASE ? TV_I32 : TV_U8);
  }
  for (int b = 0; b < step->bodies.count; b++)
    for (int i = 0; i < step->bodies.items[b].count; i++)
      survey(merge, &step->bodies.items[b].items[i]);
}

// The two ends of a copy must agree on the element. Returns whether that told anything new.
static bool share_elements(tv_merger *merge, const tv_step *step) {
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

static int most_lanes(const tv_merger *merge) {
  return (int)tv_min(MOST_VARIABLE_LANES, merge->draft->target->hardware.max_lanes);
}

static bool is_shared(const tv_merger *merge) {
  return merge->builder.kernel->group_size > 1;
}

static int first_moment(const tv_merger *merge) {
  return merge->request.steps[0].first;
}

static int last_moment(const tv_merger *merge) {
  return merge->request.steps[merge->request.count - 1].last;
}

static bool is_inner(const tv_merger *merge, const tv_slot *slot) {
  bool is_condition =
      merge->request.most_trips && slot == tv_step_slot(merge->draft, merge->request.steps, 0);
  return slot->place.space == TV_SPACE_ARENA && slot->first >= first_moment(merge) &&
         slot->last <= last_moment(merge) && !is_condition;
}

static int64_t scratch_left(const tv_merger *merge) {
  return tv_min(TV_MAX_FUSED_SCRATCH_BYTES, merge->draft->target->hardware.max_scratch_bytes) -
         merge->steps_scratch - merge->builder.kernel->scratch_bytes;
}

static void give_home(tv_merger *merge, usage *use) {
  tv_kernel_builder *builder = &merge->builder;
  int64_t count = element_count(use);
  bool is_own = is_inner(merge, use->slot);
  bool is_variable = !is_shared(merge) && use->is_written && !use->is_in_pieces && count <= most_lanes(merge);
  bool is_cached = builder->kernel->group_size && merge->request.steps->kind == TV_STEP_WHILE &&
                   use->is_written && use->slot->bytes <= TV_MAX_FUSED_CACHED_BYTES;
  bool is_in_scratch =
      !is_variable && (is_own || is_cached) && tv_round_up(use->slot->bytes, 64) <= scratch_left(merge);
  if (!is_own || !(is_variable || is_in_scratch))
    use->argument = tv_k_argument(builder, use->element, use->is_written);
  use->buffer = is_in_scratch ? tv_k_scratch(builder, use->element, count) : use->argument;
  merge->writes_arguments |= use->is_written && !is_in_scratch;
  if (is_variable)
    use->variable =
        tv_k_variable(builder, tv_k_splat(builder, tv_k_bits(builder, use->element, 0), (int)count));
}

static int compare_sizes(const void *a, const void *b) {
  const tv_slot *first = (*(const usage *const *)a)->slot;
  const tv_slot *second = (*(const usage *const *)b)->slot;
  if (first->bytes != second->bytes)
    return first->bytes < second->bytes ? -1 : 1;
  return first->id - second->id;
}

static tv_inst *read_slot(tv_merger *merge, const usage *use, tv_inst *index, int lanes) {
  if (use->variable)
    return tv_k_get(&merge->builder, use->variable);
  return tv_k_load(&merge->builder, use->buffer, index, lanes);
}

static void write_slot(tv_merger *merge, const usage *use, tv_inst *index, tv_inst *value) {
  if (use->variable)
    tv_k_set(&merge->builder, use->variable, value);
  else
    tv_k_store(&merge->builder, use->buffer, index, value);
}

static bool is_guarded(const tv_merger *merge) {
  return merge->guard->op != TV_K_CONSTANT || !merge->guard->immediate;
}

static bool has_members(const tv_merger *merge, const tv_step *step) {
  return step->kind == TV_STEP_LAUNCH && merge->draft->kernels.items[step->kernel]->group_size;
}

// One launch on its way into the merged kernel.
typedef struct {
  tv_merger *merge;
  const tv_step *step;
} merged_launch;

static tv_inst *access_slot(void *context, const tv_inst *access, tv_inst **operands) {
  const merged_launch *launch = context;
  const usage *use = usage_at(launch->merge, launch->step, access->buffer->argument);
  if (access->op == TV_K_LOAD)
    return read_slot(launch->merge, use, operands[0], access->type.lanes);
  tv_kernel_builder *builder = &launch->merge->builder;
  bool needs_guard = is_guarded(launch->merge) && has_members(launch->merge, launch->step);
  if (needs_guard)
    tv_k_if(builder, launch->merge->guard);
  if (access->op == TV_K_STORE)
    write_slot(launch->merge, use, operands[0], operands[1]);
  else
    tv_k_prefetch(builder, use->buffer, operands[0]);
  if (needs_guard)
    tv_k_end(builder);
  return NULL;
}

static tv_inst *open_count(tv_kernel_builder *builder, int64_t count) {
  return tv_k_for(builder, tv_k_index(builder, 0), tv_k_index(builder, count));
}

static void emit_barrier(tv_merger *merge) {
  if (is_shared(merge))
    (merge->writes_arguments ? tv_k_full_barrier : tv_k_barrier)(&merge->builder);
  merge->stretch++;
}

// A step waits only if it meets something that was done since the last barrier.
static void order_step(tv_merger *merge, const tv_step *step) {
  bool has_scratch = step->kind == TV_STEP_LAUNCH && merge->draft->kernels.items[step->kernel]->scratch_bytes;
  bool must_wait = has_scratch && merge->scratch_in == merge->stretch;
  for (int i = 0; i < step->places.count; i++) {
    const usage *use = usage_at(merge, step, i);
    must_wait |= use->written_in == merge->stretch ||
                 (tv_step_writes(merge->draft, step, i) && use->read_in == merge->stretch);
  }
  if (must_wait)
    emit_barrier(merge);
  for (int i = 0; i < step->places.count; i++) {
    usage *use = usage_at(merge, step, i);
    *(tv_step_writes(merge->draft, step, i) ? &use->written_in : &use->read_in) = merge->stretch;
  }
  if (has_scratch)
    merge->scratch_in = merge->stretch;
}

static void emit_launch(tv_merger *merge, const tv_step *step) {
  tv_kernel *merged = merge->builder.kernel;
  int64_t scratch_before = merged->scratch_bytes;
  tv_inline_kernel(&merge->builder, merge->draft->kernels.items[step->kernel], access_slot,
                   &(merged_launch){merge, step});
  if (merged->group_size)
    merged->scratch_bytes = scratch_before;
}

static void copy_among_members(tv_merger *merge, const usage *from, const usage *to) {
  tv_kernel_builder *builder = &merge->builder;
  int members = builder->kernel->group_size;
  tv_inst *turn = open_count(builder, tv_ceil_divide(element_count(from), members));
  tv_inst *index =
      tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_MUL, turn, tv_k_index(builder, members)),
                  tv_k_work_item(builder));
  tv_k_if(builder, tv_k_binary(builder, TV_K_LT, index, tv_k_index(builder, element_count(from))));
  write_slot(merge, to, index, read_slot(merge, from, index, 1));
  tv_k_end(builder);
  tv_k_end(builder);
}

static void emit_copy(tv_merger *merge, const usage *from, const usage *to) {
  if (is_shared(merge)) {
    copy_among_members(merge, from, to);
    return;
  }
  tv_kernel_builder *builder = &merge->builder;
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

static void emit_step(tv_merger *merge, const tv_step *step);

static void emit_steps(tv_merger *merge, const tv_steps *steps) {
  for (int i = 0; i < steps->count; i++)
    emit_step(merge, &steps->items[i]);
}

static tv_inst *read_condition(tv_merger *merge, const tv_step *step) {
  order_step(merge, step);
  return read_slot(merge, usage_at(merge, step, 0), tv_k_index(&merge->builder, 0), 1);
}

// Drivers miscompile barriers under a condition, PoCL among them. So a work-group goes through every branch,
// and in those that are not taken it stores nothing.
static void emit_branch(tv_merger *merge, tv_inst *is_taken, const tv_steps *steps) {
  tv_inst *outer = merge->guard;
  if (is_shared(merge))
    merge->guard = tv_k_binary(&merge->builder, TV_K_AND, outer, is_taken);
  else
    tv_k_if(&merge->builder, is_taken);
  emit_steps(merge, steps);
  if (!is_shared(merge))
    tv_k_end(&merge->builder);
  merge->guard = outer;
}

static void emit_open_trip(tv_merger *merge, const tv_step *step, tv_inst *trips_left) {
  tv_kernel_builder *builder = &merge->builder;
  emit_steps(merge, &step->bodies.items[0]);
  tv_inst *goes_on = tv_k_convert(builder, read_condition(merge, step), TV_BOOL);
  if (trips_left) {
    tv_inst *left = tv_k_get(builder, trips_left);
    goes_on = tv_k_binary(builder, TV_K_AND, goes_on, tv_k_convert(builder, left, TV_BOOL));
    tv_k_set(builder, trips_left, tv_k_binary(builder, TV_K_SUB, left, tv_k_index(builder, 1)));
  }
  if (is_shared(merge)) {
    emit_branch(merge, goes_on, &step->bodies.items[1]);
    emit_barrier(merge);
    tv_k_break_unless(builder, goes_on);
  } else {
    tv_k_break_unless(builder, goes_on);
    emit_steps(merge, &step->bodies.items[1]);
  }
}

static void emit_while(tv_merger *merge, const tv_step *step) {
  tv_kernel_builder *builder = &merge->builder;
  if (step->trip_count == 0)
    return;
  emit_barrier(merge);
  if (step->trip_count > 0) {
    open_count(builder, step->trip_count);
    emit_steps(merge, &step->bodies.items[1]);
    emit_barrier(merge);
  } else {
    int64_t most_trips = step == merge->request.steps ? merge->request.most_trips : 0;
    tv_inst *trips_left = most_trips ? tv_k_variable(builder, tv_k_index(builder, most_trips)) : NULL;
    tv_k_loop(builder);
    emit_open_trip(merge, step, trips_left);
  }
  tv_k_end(builder);
}

static void emit_case(tv_merger *merge, const tv_step *step) {
  tv_kernel_builder *builder = &merge->builder;
  tv_inst *last = tv_k_integer(builder, TV_U32, step->bodies.count - 1);
  tv_inst *branch =
      tv_k_binary(builder, TV_K_MIN, tv_k_bitcast(builder, read_condition(merge, step), TV_U32), last);
  for (int i = 0; i < step->bodies.count; i++)
    emit_branch(merge, tv_k_binary(builder, TV_K_EQ, branch, tv_k_integer(builder, TV_U32, i)),
                &step->bodies.items[i]);
}

static void emit_step(tv_merger *merge, const tv_step *step) {
  if (step->kind == TV_STEP_WHILE) {
    emit_while(merge, step);
    return;
  }
  if (step->kind == TV_STEP_CASE) {
    emit_case(merge, step);
    return;
  }
  order_step(merge, step);
  bool is_skipped_whole = is_guarded(merge) && !has_members(merge, step);
  if (is_skipped_whole)
    tv_k_if(&merge->builder, merge->guard);
  if (step->kind == TV_STEP_LAUNCH)
    emit_launch(merge, step);
  else
    emit_copy(merge, usage_at(merge, step, 0), usage_at(merge, step, 1));
  if (is_skipped_whole)
    tv_k_end(&merge->builder);
}

// Between the arguments and the variables or scratch that stand for them.
static void move_cached(tv_merger *merge, bool is_inwards) {
  for (int i = 0; i < merge->usages.count; i++) {
    const usage *use = merge->usages.items[i];
    const usage outside = {.slot = use->slot, .element = use->element, .buffer = use->argument};
    if (use->argument && (use->variable || use->buffer != use->argument))
      emit_copy(merge, is_inwards ? &outside : use, is_inwards ? use : &outside);
  }
}

static int choose_members(const tv_merger *merge) {
  const tv_target *target = merge->draft->target;
  if (!tv_has_work_groups(target) || merge->members)
    return merge->members;
  int64_t wanted = merge->most_tasks > 1
                       ? tv_round_up_to_power_of_two(tv_max(merge->most_tasks, TV_MIN_FUSED_WORK_ITEMS))
                       : 1;
  return (int)tv_min(wanted, target->hardware.max_group_size);
}

tv_merger *tv_merge_steps(tv_plan_builder *draft, tv_merge_request request) {
  tv_merger *merge = TV_NEW(draft->arena, tv_merger);
  *merge = (tv_merger){.draft = draft, .request = request, .stretch = 1};
  for (int i = 0; i < request.count; i++)
    survey(merge, &request.steps[i]);
  for (bool has_learnt = true; has_learnt && !merge->is_refused;) {
    has_learnt = false;
    for (int i = 0; i < request.count; i++)
      has_learnt |= share_elements(merge, &request.steps[i]);
  }
  tv_kernel_builder *builder = &merge->builder;
  tv_kernel_begin(builder, draft->arena, request.steps->kind == TV_STEP_WHILE ? "loop" : "steps");
  builder->kernel->group_size = choose_members(merge);
  if (merge->is_refused || !merge->usages.count || scratch_left(merge) < 0)
    return NULL;
  qsort(merge->usages.items, (size_t)merge->usages.count, sizeof(usage *), compare_sizes);
  for (int i = 0; i < merge->usages.count; i++)
    give_home(merge, merge->usages.items[i]);
  if (builder->kernel->arguments.count > draft->target->hardware.max_kernel_buffers)
    return NULL;

  merge->guard = tv_k_bits(builder, TV_BOOL, true);
  move_cached(merge, true);
  for (int i = 0; i < request.count; i++)
    emit_step(merge, &request.steps[i]);
  move_cached(merge, false);
  if (builder->kernel->group_size)
    builder->kernel->scratch_bytes += merge->steps_scratch;
  return merge;
}

tv_step tv_commit_merge(tv_merger *merge) {
  tv_plan_builder *draft = merge->draft;
  tv_step launch = {.kind = TV_STEP_LAUNCH,
                    .position = merge->request.steps->position,
                    .kernel = draft->kernels.count,
                    .first = first_moment(merge),
                    .last = last_moment(merge)};
  tv_inherit_op_names(draft->arena, &launch, merge->request.steps, merge->request.count);
  tv_kernel *kernel = tv_kernel_finish(&merge->builder);
  TV_PUSH(draft->arena, &draft->kernels, kernel);
  kernel->work = tv_work_of_steps(draft, merge->request.steps, merge->request.count);
  for (int i = 0; i < merge->usages.count; i++) {
    const usage *use = merge->usages.items[i];
    if (!use->argument) {
      use->slot->last = 0;
      continue;
    }
    // Its accesses no longer keep the order of the steps, so it may share memory with none of the others.
    use->slot->first = (int)tv_min(use->slot->first, first_moment(merge));
    use->slot->last = (int)tv_max(use->slot->last, last_moment(merge));
    TV_PUSH(draft->arena, &launch.places, (tv_place){.index = use->slot->id});
  }
  return launch;
}
