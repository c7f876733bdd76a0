// Inlines the steps' kernels in order, each inside a loop over its tasks. On one thread, a small slot that is
// only accessed at constant places is promoted to variables. Slots that nothing else uses move to scratch
// while it has room, and a work-group caches a loop's small state there too.
#include "compiler/schedule/fused_kernel.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"
#include "compiler/schedule/report/fused_ops.h"
#include "compiler/schedule/split_variable.h"
#include "program/kernel/inlining.h"

#include <stdlib.h>

enum { MOST_VARIABLE_LANES = 16 };

// How the steps use one slot.
typedef struct {
  tv_slot *slot;
  bool has_element;
  tv_element element;
  bool is_read, is_written, is_copied;
  bool has_variable_place;
  uint64_t cuts;              // a bit for each element at which a store starts or ends
  tv_kernel_buffer *argument; // NULL if only these steps use it, and it is in a variable or scratch
  tv_kernel_buffer *buffer;   // where they work on it, unless that is `variable`
  tv_split_variable *variable;
  int read_in, written_in; // the last epochs (intervals between barriers) that did so
} usage;

struct tv_fused_kernel {
  tv_plan_builder *plan_builder;
  tv_launch_fusion_request request;
  tv_kernel_builder builder;
  TV_LIST(usage *) usages;
  tv_map usage_of_slot;
  tv_inst *guard; // whether the branches that are being emitted are taken
  bool is_refused;
  int work_items;        // in the steps' own work-groups, or 0
  int64_t most_tasks;    // of one step
  int64_t steps_scratch; // bytes that their kernels need
  bool ran_forwards;     // the last step with several tasks
  bool writes_arguments; // between barriers
  int epoch, scratch_in; // the current epoch, and the last in which a step's kernel used its scratch
};

static usage *usage_at(tv_fused_kernel *fuser, const tv_step *step, int place) {
  tv_slot *slot = tv_step_slot(fuser->plan_builder, step, place);
  void **found = tv_map_place(fuser->plan_builder->arena, &fuser->usage_of_slot, &slot->id, sizeof slot->id);
  if (!*found) {
    usage *use = *found = TV_NEW(fuser->plan_builder->arena, usage);
    *use = (usage){.slot = slot, .element = TV_U8};
    TV_PUSH(fuser->plan_builder->arena, &fuser->usages, use);
  }
  return *found;
}

static int64_t element_count(const usage *use) {
  return use->slot->bytes / tv_elements[use->element].bytes;
}

static void note_element(tv_fused_kernel *fuser, usage *use, tv_element element) {
  fuser->is_refused |= use->has_element && use->element != element;
  use->has_element = true;
  use->element = element;
}

static void note_place(usage *use, const tv_inst *access) {
  uint64_t count = (uint64_t)element_count(use), lanes = (uint64_t)access->type.lanes;
  const tv_inst *index = access->operands[0];
  if (access->op == TV_K_PREFETCH || count > MOST_VARIABLE_LANES || lanes > count ||
      (lanes < count && (index->op != TV_K_CONSTANT || index->immediate > count - lanes)))
    use->has_variable_place = true;
  else if (access->op == TV_K_STORE && lanes < count)
    use->cuts |= (1 | UINT64_C(1) << lanes) << index->immediate;
}

// An access of the whole slot starts at 0, however its index is computed.
static int place_in_variable(const usage *use, const tv_inst *index, int lanes) {
  return lanes < element_count(use) ? (int)index->immediate : 0;
}

static void analyze_accesses(tv_fused_kernel *fuser, const tv_step *launch, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    if (inst->body)
      analyze_accesses(fuser, launch, inst->body);
    if (!inst->buffer || inst->buffer->is_scratch)
      continue;
    usage *use = usage_at(fuser, launch, inst->buffer->argument);
    note_element(fuser, use, inst->buffer->element);
    use->is_read |= inst->op == TV_K_LOAD;
    use->is_written |= inst->op == TV_K_STORE;
    note_place(use, inst);
  }
}

static void analyze_launch(tv_fused_kernel *fuser, const tv_step *step) {
  const tv_kernel *kernel = fuser->plan_builder->kernels.items[step->kernel];
  fuser->is_refused |= kernel->group_size && fuser->work_items && kernel->group_size != fuser->work_items;
  fuser->work_items = (int)tv_max(fuser->work_items, kernel->group_size);
  fuser->most_tasks = tv_max(fuser->most_tasks, kernel->task_count);
  // With barriers between them, a work-group's steps can reuse the same local memory.
  fuser->steps_scratch = tv_has_work_groups(fuser->plan_builder->target)
                             ? tv_max(fuser->steps_scratch, kernel->scratch_bytes)
                             : fuser->steps_scratch + kernel->scratch_bytes;
  for (int i = 0; i < step->places.count; i++)
    usage_at(fuser, step, i);
  analyze_accesses(fuser, step, kernel->body);
}

static void analyze_step(tv_fused_kernel *fuser, const tv_step *step) {
  if (step->kind == TV_STEP_LAUNCH) {
    analyze_launch(fuser, step);
  } else if (step->kind == TV_STEP_COPY) {
    fuser->most_tasks = tv_max(fuser->most_tasks, step->bytes / 16);
    usage_at(fuser, step, 0)->is_read = true;
    usage_at(fuser, step, 1)->is_written = true;
    usage_at(fuser, step, 0)->is_copied = usage_at(fuser, step, 1)->is_copied = true;
  } else if (step->places.count) {
    usage_at(fuser, step, 0)->is_read = true;
    note_element(fuser, usage_at(fuser, step, 0), step->kind == TV_STEP_CASE ? TV_I32 : TV_U8);
  }
  for (int b = 0; b < step->bodies.count; b++)
    for (int i = 0; i < step->bodies.items[b].count; i++)
      analyze_step(fuser, &step->bodies.items[b].items[i]);
}

// The two ends of a copy must have the same element type. Returns whether anything changed.
static bool propagate_elements(tv_fused_kernel *fuser, const tv_step *step) {
  bool has_changed = false;
  if (step->kind == TV_STEP_COPY) {
    usage *ends[2] = {usage_at(fuser, step, 0), usage_at(fuser, step, 1)};
    has_changed = ends[0]->has_element != ends[1]->has_element;
    for (int end = 0; end < 2; end++)
      if (ends[end]->has_element)
        note_element(fuser, ends[1 - end], ends[end]->element);
  }
  for (int b = 0; b < step->bodies.count; b++)
    for (int i = 0; i < step->bodies.items[b].count; i++)
      has_changed |= propagate_elements(fuser, &step->bodies.items[b].items[i]);
  return has_changed;
}

static int most_lanes(const tv_fused_kernel *fuser) {
  return (int)tv_min(MOST_VARIABLE_LANES, fuser->plan_builder->target->hardware.max_lanes);
}

static bool is_shared(const tv_fused_kernel *fuser) {
  return fuser->builder.kernel->group_size > 1;
}

static int first_point(const tv_fused_kernel *fuser) {
  return fuser->request.steps[0].first;
}

static int last_point(const tv_fused_kernel *fuser) {
  return fuser->request.steps[fuser->request.count - 1].last;
}

static bool is_internal(const tv_fused_kernel *fuser, const tv_slot *slot) {
  bool is_condition =
      fuser->request.max_iterations && slot == tv_step_slot(fuser->plan_builder, fuser->request.steps, 0);
  return slot->place.space == TV_SPACE_ARENA && slot->first >= first_point(fuser) &&
         slot->last <= last_point(fuser) && !is_condition;
}

static int64_t scratch_left(const tv_fused_kernel *fuser) {
  int64_t wanted = fuser->request.is_parallel ? TV_MAX_PARALLEL_SCRATCH_BYTES : TV_MAX_FUSED_SCRATCH_BYTES;
  return tv_min(wanted, fuser->plan_builder->target->hardware.max_scratch_bytes) - fuser->steps_scratch -
         fuser->builder.kernel->scratch_bytes;
}

static void assign_memory(tv_fused_kernel *fuser, usage *use) {
  tv_kernel_builder *builder = &fuser->builder;
  int64_t count = element_count(use);
  bool is_own = is_internal(fuser, use->slot);
  bool is_variable =
      !is_shared(fuser) && use->is_written && !use->has_variable_place && count <= most_lanes(fuser);
  bool is_cached = builder->kernel->group_size && fuser->request.steps->kind == TV_STEP_WHILE &&
                   use->is_written && use->slot->bytes <= TV_MAX_FUSED_CACHED_BYTES;
  bool is_in_scratch =
      !is_variable && (is_own || is_cached) && tv_round_up(use->slot->bytes, 64) <= scratch_left(fuser);
  if (!is_own || !(is_variable || is_in_scratch))
    use->argument = tv_k_argument(builder, use->element, use->is_written);
  use->buffer = is_in_scratch ? tv_k_scratch(builder, use->element, count) : use->argument;
  fuser->writes_arguments |= use->is_written && !is_in_scratch;
  if (is_variable)
    use->variable = tv_k_split_variable(builder, use->element, (int)count, use->cuts);
}

static int compare_sizes(const void *a, const void *b) {
  const tv_slot *first = (*(const usage *const *)a)->slot;
  const tv_slot *second = (*(const usage *const *)b)->slot;
  if (first->bytes != second->bytes)
    return first->bytes < second->bytes ? -1 : 1;
  return first->id - second->id;
}

static tv_inst *read_slot(tv_fused_kernel *fuser, const usage *use, tv_inst *index, int lanes) {
  if (use->variable)
    return tv_k_get_lanes(&fuser->builder, use->variable, place_in_variable(use, index, lanes), lanes);
  return tv_k_load(&fuser->builder, use->buffer, index, lanes);
}

static void write_slot(tv_fused_kernel *fuser, const usage *use, tv_inst *index, tv_inst *value) {
  if (use->variable)
    tv_k_set_lanes(&fuser->builder, use->variable, place_in_variable(use, index, value->type.lanes), value);
  else
    tv_k_store(&fuser->builder, use->buffer, index, value);
}

static bool is_guarded(const tv_fused_kernel *fuser) {
  return fuser->guard->op != TV_K_CONSTANT || !fuser->guard->immediate;
}

static bool has_work_items(const tv_fused_kernel *fuser, const tv_step *step) {
  return step->kind == TV_STEP_LAUNCH && fuser->plan_builder->kernels.items[step->kernel]->group_size;
}

// A launch that is being inlined.
typedef struct {
  tv_fused_kernel *fuser;
  const tv_step *step;
} inlined_launch;

static tv_inst *access_slot(void *context, const tv_inst *access, tv_inst **operands) {
  const inlined_launch *launch = context;
  const usage *use = usage_at(launch->fuser, launch->step, access->buffer->argument);
  if (access->op == TV_K_LOAD)
    return read_slot(launch->fuser, use, operands[0], access->type.lanes);
  tv_kernel_builder *builder = &launch->fuser->builder;
  bool needs_guard = is_guarded(launch->fuser) && has_work_items(launch->fuser, launch->step);
  if (needs_guard)
    tv_k_if(builder, launch->fuser->guard);
  if (access->op == TV_K_STORE)
    write_slot(launch->fuser, use, operands[0], operands[1]);
  else
    tv_k_prefetch(builder, use->buffer, operands[0]);
  if (needs_guard)
    tv_k_end(builder);
  return NULL;
}

static tv_inst *open_count(tv_kernel_builder *builder, int64_t count) {
  return tv_k_for(builder, tv_k_index(builder, 0), tv_k_index(builder, count));
}

static void emit_barrier(tv_fused_kernel *fuser) {
  if (is_shared(fuser))
    (fuser->writes_arguments ? tv_k_full_barrier : tv_k_barrier)(&fuser->builder);
  fuser->epoch++;
}

// A step needs a barrier only if it conflicts with an access since the last one.
static void emit_barrier_if_needed(tv_fused_kernel *fuser, const tv_step *step) {
  bool has_scratch =
      step->kind == TV_STEP_LAUNCH && fuser->plan_builder->kernels.items[step->kernel]->scratch_bytes;
  bool must_wait = has_scratch && fuser->scratch_in == fuser->epoch;
  for (int i = 0; i < step->places.count; i++) {
    const usage *use = usage_at(fuser, step, i);
    must_wait |= use->written_in == fuser->epoch ||
                 (tv_step_writes(fuser->plan_builder, step, i) && use->read_in == fuser->epoch);
  }
  if (must_wait)
    emit_barrier(fuser);
  for (int i = 0; i < step->places.count; i++) {
    usage *use = usage_at(fuser, step, i);
    *(tv_step_writes(fuser->plan_builder, step, i) ? &use->written_in : &use->read_in) = fuser->epoch;
  }
  if (has_scratch)
    fuser->scratch_in = fuser->epoch;
}

static void emit_launch(tv_fused_kernel *fuser, const tv_step *step) {
  tv_kernel *kernel = fuser->builder.kernel;
  int64_t scratch_before = kernel->scratch_bytes;
  const tv_kernel *inlined = fuser->plan_builder->kernels.items[step->kernel];
  // Steps take their tasks in alternate orders, so that each starts on the data that is still in the cache.
  bool has_order = !kernel->group_size && inlined->task_count > 1;
  fuser->ran_forwards ^= has_order;
  tv_inline_kernel(&fuser->builder, inlined, has_order && !fuser->ran_forwards, access_slot,
                   &(inlined_launch){fuser, step});
  if (kernel->group_size)
    kernel->scratch_bytes = scratch_before;
}

static void copy_cooperatively(tv_fused_kernel *fuser, const usage *from, const usage *to) {
  tv_kernel_builder *builder = &fuser->builder;
  int work_items = builder->kernel->group_size;
  tv_inst *iteration = open_count(builder, tv_ceil_divide(element_count(from), work_items));
  tv_inst *index = tv_k_binary(builder, TV_K_ADD,
                               tv_k_binary(builder, TV_K_MUL, iteration, tv_k_index(builder, work_items)),
                               tv_k_work_item(builder));
  tv_k_if(builder, tv_k_binary(builder, TV_K_LT, index, tv_k_index(builder, element_count(from))));
  write_slot(fuser, to, index, read_slot(fuser, from, index, 1));
  tv_k_end(builder);
  tv_k_end(builder);
}

static void emit_copy(tv_fused_kernel *fuser, const usage *from, const usage *to) {
  if (is_shared(fuser)) {
    copy_cooperatively(fuser, from, to);
    return;
  }
  tv_kernel_builder *builder = &fuser->builder;
  int lanes = most_lanes(fuser);
  int64_t vectors = (element_count(from) - 1) / lanes;
  if (vectors) {
    tv_inst *index = tv_k_binary(builder, TV_K_MUL, open_count(builder, vectors), tv_k_index(builder, lanes));
    write_slot(fuser, to, index, read_slot(fuser, from, index, lanes));
    tv_k_end(builder);
  }
  tv_inst *last = tv_k_index(builder, vectors * lanes);
  write_slot(fuser, to, last, read_slot(fuser, from, last, (int)(element_count(from) - vectors * lanes)));
}

static void emit_step(tv_fused_kernel *fuser, const tv_step *step);

static void emit_steps(tv_fused_kernel *fuser, const tv_steps *steps) {
  for (int i = 0; i < steps->count; i++)
    emit_step(fuser, &steps->items[i]);
}

static tv_inst *read_condition(tv_fused_kernel *fuser, const tv_step *step) {
  emit_barrier_if_needed(fuser, step);
  return read_slot(fuser, usage_at(fuser, step, 0), tv_k_index(&fuser->builder, 0), 1);
}

// Drivers miscompile barriers under a condition, PoCL among them. So a work-group runs every branch, with its
// stores predicated.
static void emit_branch(tv_fused_kernel *fuser, tv_inst *is_taken, const tv_steps *steps) {
  tv_inst *outer = fuser->guard;
  if (is_shared(fuser))
    fuser->guard = tv_k_binary(&fuser->builder, TV_K_AND, outer, is_taken);
  else
    tv_k_if(&fuser->builder, is_taken);
  emit_steps(fuser, steps);
  if (!is_shared(fuser))
    tv_k_end(&fuser->builder);
  fuser->guard = outer;
}

static void emit_uncounted_iteration(tv_fused_kernel *fuser, const tv_step *step, tv_inst *iterations_left) {
  tv_kernel_builder *builder = &fuser->builder;
  emit_steps(fuser, &step->bodies.items[0]);
  tv_inst *goes_on = tv_k_convert(builder, read_condition(fuser, step), TV_BOOL);
  if (iterations_left) {
    tv_inst *left = tv_k_get(builder, iterations_left);
    goes_on = tv_k_binary(builder, TV_K_AND, goes_on, tv_k_convert(builder, left, TV_BOOL));
    tv_k_set(builder, iterations_left, tv_k_binary(builder, TV_K_SUB, left, tv_k_index(builder, 1)));
  }
  if (is_shared(fuser)) {
    emit_branch(fuser, goes_on, &step->bodies.items[1]);
    emit_barrier(fuser);
    tv_k_break_unless(builder, goes_on);
  } else {
    tv_k_break_unless(builder, goes_on);
    emit_steps(fuser, &step->bodies.items[1]);
  }
}

static void emit_while(tv_fused_kernel *fuser, const tv_step *step) {
  tv_kernel_builder *builder = &fuser->builder;
  if (step->trip_count == 0)
    return;
  emit_barrier(fuser);
  if (step->trip_count > 0) {
    open_count(builder, step->trip_count);
    emit_steps(fuser, &step->bodies.items[1]);
    emit_barrier(fuser);
  } else {
    int64_t max_iterations = step == fuser->request.steps ? fuser->request.max_iterations : 0;
    tv_inst *iterations_left =
        max_iterations ? tv_k_variable(builder, tv_k_index(builder, max_iterations)) : NULL;
    tv_k_loop(builder);
    emit_uncounted_iteration(fuser, step, iterations_left);
  }
  tv_k_end(builder);
}

static void emit_case(tv_fused_kernel *fuser, const tv_step *step) {
  tv_kernel_builder *builder = &fuser->builder;
  tv_inst *last = tv_k_integer(builder, TV_U32, step->bodies.count - 1);
  tv_inst *branch =
      tv_k_binary(builder, TV_K_MIN, tv_k_bitcast(builder, read_condition(fuser, step), TV_U32), last);
  for (int i = 0; i < step->bodies.count; i++)
    emit_branch(fuser, tv_k_binary(builder, TV_K_EQ, branch, tv_k_integer(builder, TV_U32, i)),
                &step->bodies.items[i]);
}

static void emit_step(tv_fused_kernel *fuser, const tv_step *step) {
  if (step->kind == TV_STEP_WHILE) {
    emit_while(fuser, step);
    return;
  }
  if (step->kind == TV_STEP_CASE) {
    emit_case(fuser, step);
    return;
  }
  emit_barrier_if_needed(fuser, step);
  bool is_skipped_whole = is_guarded(fuser) && !has_work_items(fuser, step);
  if (is_skipped_whole)
    tv_k_if(&fuser->builder, fuser->guard);
  if (step->kind == TV_STEP_LAUNCH)
    emit_launch(fuser, step);
  else
    emit_copy(fuser, usage_at(fuser, step, 0), usage_at(fuser, step, 1));
  if (is_skipped_whole)
    tv_k_end(&fuser->builder);
}

// Copies between the arguments and the variables or scratch that cache them.
static void move_cached(tv_fused_kernel *fuser, bool is_inwards) {
  for (int i = 0; i < fuser->usages.count; i++) {
    const usage *use = fuser->usages.items[i];
    const usage outside = {.slot = use->slot, .element = use->element, .buffer = use->argument};
    if (use->argument && (use->variable || use->buffer != use->argument))
      emit_copy(fuser, is_inwards ? &outside : use, is_inwards ? use : &outside);
  }
}

// Tasks may share only what they never write, and the loop's state if they update it in place.
static bool emit_iteration_as_task(tv_fused_kernel *fuser) {
  tv_kernel_builder *builder = &fuser->builder;
  const tv_step *loop = fuser->request.steps;
  for (int i = 0; i < fuser->usages.count; i++) {
    const usage *use = fuser->usages.items[i];
    bool is_counter = use->slot == tv_current_slot(loop->parallel_counter);
    if (is_counter && use->variable)
      tv_k_set_lanes(builder, use->variable, 0, tv_k_convert(builder, tv_k_task(builder), use->element));
    else if (use->argument && use->is_written &&
             (is_counter || is_internal(fuser, use->slot) || use->is_copied || use->variable))
      return false;
  }
  builder->kernel->task_count = loop->trip_count;
  emit_steps(fuser, &loop->bodies.items[1]);
  return true;
}

static int choose_group_size(const tv_fused_kernel *fuser) {
  const tv_target *target = fuser->plan_builder->target;
  if (!tv_has_work_groups(target) || fuser->work_items)
    return fuser->work_items;
  int64_t wanted = fuser->most_tasks > 1
                       ? tv_round_up_to_power_of_two(tv_max(fuser->most_tasks, TV_MIN_FUSED_WORK_ITEMS))
                       : 1;
  return (int)tv_min(wanted, target->hardware.max_group_size);
}

tv_fused_kernel *tv_build_fused_kernel(tv_plan_builder *plan_builder, tv_launch_fusion_request request) {
  tv_fused_kernel *fuser = TV_NEW(plan_builder->arena, tv_fused_kernel);
  *fuser = (tv_fused_kernel){.plan_builder = plan_builder, .request = request, .epoch = 1};
  for (int i = 0; i < request.count; i++)
    analyze_step(fuser, &request.steps[i]);
  for (bool has_changed = true; has_changed && !fuser->is_refused;) {
    has_changed = false;
    for (int i = 0; i < request.count; i++)
      has_changed |= propagate_elements(fuser, &request.steps[i]);
  }
  tv_kernel_builder *builder = &fuser->builder;
  tv_kernel_begin(builder, plan_builder->arena, request.steps->kind == TV_STEP_WHILE ? "loop" : "steps");
  builder->kernel->group_size = choose_group_size(fuser);
  if (fuser->is_refused || !fuser->usages.count || scratch_left(fuser) < 0)
    return NULL;
  qsort(fuser->usages.items, (size_t)fuser->usages.count, sizeof(usage *), compare_sizes);
  for (int i = 0; i < fuser->usages.count; i++)
    assign_memory(fuser, fuser->usages.items[i]);
  if (builder->kernel->arguments.count > plan_builder->target->hardware.max_kernel_buffers)
    return NULL;

  fuser->guard = tv_k_bits(builder, TV_BOOL, true);
  if (request.is_parallel)
    return emit_iteration_as_task(fuser) ? fuser : NULL;
  move_cached(fuser, true);
  for (int i = 0; i < request.count; i++)
    emit_step(fuser, &request.steps[i]);
  move_cached(fuser, false);
  if (builder->kernel->group_size)
    builder->kernel->scratch_bytes += fuser->steps_scratch;
  return fuser;
}

tv_step tv_commit_fused_kernel(tv_fused_kernel *fuser) {
  tv_plan_builder *plan_builder = fuser->plan_builder;
  tv_step launch = {.kind = TV_STEP_LAUNCH,
                    .position = fuser->request.steps->position,
                    .kernel = plan_builder->kernels.count,
                    .first = first_point(fuser),
                    .last = last_point(fuser)};
  tv_inherit_fused_ops(plan_builder, &launch, fuser->request.steps, fuser->request.count);
  tv_kernel *kernel = tv_kernel_finish(&fuser->builder);
  TV_PUSH(plan_builder->arena, &plan_builder->kernels, kernel);
  kernel->work = tv_work_of_steps(plan_builder, fuser->request.steps, fuser->request.count);
  for (int i = 0; i < fuser->usages.count; i++) {
    const usage *use = fuser->usages.items[i];
    if (use->argument)
      TV_PUSH(plan_builder->arena, &launch.places, (tv_place){.index = use->slot->id});
    else
      use->slot->last = 0;
  }
  // The accesses no longer keep the order of the steps.
  tv_keep_slots_live(plan_builder, &launch, launch.first, launch.last);
  return launch;
}
