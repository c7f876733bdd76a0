// Prologue fusion by redundant computation. Work-groups cannot wait for each other, so each of the consumer's
// repeats a small producer, such as the norm before a vector-matrix product, into its own local memory:
//
//   kernel0: x -> a r; kernel1: a w -> y   =>   kernel: x w -> r y { a, r = kernel0(x); barrier; kernel1(a,
//   w) }
//
// The first work-group also stores those of the producer's results that later steps need.
#include "compiler/schedule/prologue_fusion.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/model.h"
#include "compiler/schedule/report/fused_ops.h"
#include "program/kernel/editing.h"
#include "program/kernel/inlining.h"

// Where the fused kernel finds a place of one of the two steps. A result of the producer may have both.
typedef struct {
  tv_kernel_buffer *argument, *scratch;
} binding;

typedef struct {
  tv_plan_builder *plan_builder;
  const tv_step *steps; // the producer, then the consumer
  const tv_kernel *kernels[2];
  int last_own_point; // a slot that is live no longer is not needed after the two
  tv_kernel_builder builder;
  tv_step fused;
  binding *bindings[2];
  int side;        // the step that is being inlined
  bool is_refused; // an instruction cannot work on scratch
} fuser;

static tv_slot *slot_at(const fuser *state, int side, int place) {
  return tv_step_slot(state->plan_builder, &state->steps[side], place);
}

static bool writes_slot(const fuser *state, int side, const tv_slot *slot) {
  for (int i = 0; i < state->steps[side].places.count; i++)
    if (slot_at(state, side, i) == slot && state->kernels[side]->arguments.items[i]->is_written)
      return true;
  return false;
}

static bool is_loaded(const fuser *state, const tv_slot *slot) {
  for (int i = 0; i < state->steps[0].places.count; i++)
    if (slot_at(state, 0, i) == slot && tv_kernel_accesses(state->kernels[0], TV_K_LOAD, i))
      return true;
  return tv_step_uses(state->plan_builder, &state->steps[1], slot);
}

static tv_kernel_buffer *add_argument(fuser *state, int side, int place) {
  const tv_kernel_buffer *own = state->kernels[side]->arguments.items[place];
  TV_PUSH(state->builder.arena, &state->fused.places, state->steps[side].places.items[place]);
  return tv_k_argument(&state->builder, own->element, own->is_written);
}

// False if one work-group could write what another reads.
static bool bind_producer(fuser *state, int place) {
  const tv_slot *slot = slot_at(state, 0, place);
  binding *bound = &state->bindings[0][place];
  if (writes_slot(state, 1, slot))
    return false;
  if (!writes_slot(state, 0, slot) || !is_loaded(state, slot)) {
    bound->argument = add_argument(state, 0, place);
    return true;
  }
  bool is_new = slot->place.space == TV_SPACE_ARENA && slot->first >= state->steps[0].first;
  for (int i = 0; i < place; i++)
    is_new &= slot_at(state, 0, i) != slot;
  if (!is_new || slot->bytes > TV_MAX_PROLOGUE_RESULT_BYTES)
    return false;
  tv_element element = state->kernels[0]->arguments.items[place]->element;
  bound->scratch = tv_k_scratch(&state->builder, element, slot->bytes / tv_elements[element].bytes);
  if (slot->last > state->last_own_point)
    bound->argument = add_argument(state, 0, place);
  return true;
}

static bool bind_consumer(fuser *state, int place) {
  binding *bound = &state->bindings[1][place];
  for (int i = 0; i < state->steps[0].places.count; i++)
    if (slot_at(state, 0, i) == slot_at(state, 1, place))
      bound->scratch = state->bindings[0][i].scratch;
  if (!bound->scratch)
    bound->argument = add_argument(state, 1, place);
  return !bound->scratch || bound->scratch->element == state->kernels[1]->arguments.items[place]->element;
}

static tv_inst *access_place(void *context, const tv_inst *access, tv_inst **operands) {
  fuser *state = context;
  tv_kernel_builder *builder = &state->builder;
  const binding *bound = &state->bindings[state->side][access->buffer->argument];
  if (state->side == 0 && access->op == TV_K_STORE) {
    if (bound->scratch)
      tv_k_copy(builder, access, operands, bound->scratch);
    if (bound->argument) {
      tv_k_if(builder, tv_k_binary(builder, TV_K_EQ, tv_k_task(builder), tv_k_index(builder, 0)));
      tv_k_copy(builder, access, operands, bound->argument);
      tv_k_end(builder);
    }
    return NULL;
  }
  if (bound->scratch && access->op == TV_K_PREFETCH)
    return NULL;
  state->is_refused |= bound->scratch && access->op != TV_K_LOAD;
  return tv_k_copy(builder, access, operands, bound->scratch ? bound->scratch : bound->argument);
}

// The two use the same local memory in turn, beside the results that pass between them.
static void emit_both(fuser *state) {
  tv_kernel_builder *builder = &state->builder;
  tv_kernel *kernel = builder->kernel;
  const tv_kernel *consumer = state->kernels[1];
  int64_t result_bytes = kernel->scratch_bytes;
  tv_inline_kernel(builder, state->kernels[0], false, access_place, state);
  tv_k_barrier(builder);
  int64_t producer_bytes = kernel->scratch_bytes;
  kernel->scratch_bytes = result_bytes;
  state->side = 1;
  tv_inst *task = tv_k_task(builder);
  if (!consumer->group_size) {
    task = tv_k_binary(builder, TV_K_MUL, task, tv_k_index(builder, kernel->group_size));
    task = tv_k_binary(builder, TV_K_ADD, task, tv_k_work_item(builder));
    tv_k_if(builder, tv_k_binary(builder, TV_K_LT, task, tv_k_index(builder, consumer->task_count)));
  }
  tv_inline_task(builder, consumer, task, access_place, state);
  kernel->scratch_bytes = tv_max(kernel->scratch_bytes, producer_bytes);
}

// Gives the fused kernel its work-groups. False if the repeats would cost over half of the launch that they
// save.
static bool choose_groups(const fuser *state, tv_kernel *kernel) {
  const tv_target *target = state->plan_builder->target;
  const tv_kernel *producer = state->kernels[0], *consumer = state->kernels[1];
  int wanted = (int)tv_max(producer->group_size, consumer->group_size);
  kernel->group_size = wanted ? wanted : target->hardware.max_group_size;
  kernel->task_count = tv_ceil_divide(consumer->task_count, consumer->group_size ? 1 : kernel->group_size);
  kernel->work = tv_work_of((double)producer->work * (double)kernel->task_count + (double)consumer->work);
  if (kernel->group_size < TV_MIN_FUSED_WORK_ITEMS ||
      (producer->group_size && producer->group_size != wanted) ||
      (consumer->group_size && consumer->group_size != wanted) || producer->has_register_tile ||
      producer->inst_count > TV_MAX_PROLOGUE_INSTS)
    return false;
  tv_kernel in_one_group = *producer;
  if (!producer->group_size && producer->task_count > kernel->group_size) {
    in_one_group.task_count = 1;
    in_one_group.group_size = kernel->group_size;
  }
  double cycles = tv_model_of(target)->fused_launch_cost(target, &in_one_group, producer->work).cycles;
  int64_t per_unit =
      tv_ceil_divide(kernel->task_count, tv_max(target->hardware.worker_count / TV_THREADS_PER_UNIT, 1));
  return 2 * cycles * (double)per_unit <= (double)target->hardware.launch_cycles;
}

static bool build(fuser *state) {
  tv_kernel_builder *builder = &state->builder;
  const tv_hardware *hardware = &state->plan_builder->target->hardware;
  tv_kernel_begin(builder, state->plan_builder->arena, state->kernels[1]->name);
  if (!choose_groups(state, builder->kernel))
    return false;
  for (int side = 0; side < 2; side++) {
    state->bindings[side] = TV_NEW_ARRAY(builder->arena, binding, state->steps[side].places.count);
    for (int i = 0; i < state->steps[side].places.count; i++)
      if (!(side ? bind_consumer : bind_producer)(state, i))
        return false;
  }
  if (builder->kernel->scratch_bytes > TV_MAX_PROLOGUE_RESULT_BYTES ||
      state->fused.places.count > hardware->max_kernel_buffers)
    return false;
  emit_both(state);
  return !state->is_refused && builder->kernel->scratch_bytes <= hardware->max_scratch_bytes;
}

static tv_step commit(fuser *state) {
  tv_step *fused = &state->fused;
  fused->kernel = tv_add_kernel(state->plan_builder, tv_kernel_finish(&state->builder));
  tv_inherit_fused_ops(state->plan_builder, fused, state->steps, 2);
  for (int i = 0; i < state->steps[0].places.count; i++)
    if (!state->bindings[0][i].argument)
      slot_at(state, 0, i)->last = 0;
  tv_keep_slots_live(state->plan_builder, fused, fused->first, fused->last);
  return *fused;
}

void tv_fuse_prologues(tv_plan_builder *builder, tv_steps *steps) {
  int kept = 0;
  for (int s = 0; s < steps->count; s++) {
    const tv_step *pair = &steps->items[s];
    tv_step step = *pair;
    // The kernels of one fusion share a program point, so their slots' intervals do not tell them apart.
    if (s + 1 < steps->count && pair[0].kind == TV_STEP_LAUNCH && pair[1].kind == TV_STEP_LAUNCH &&
        pair[0].last < pair[1].first && (kept == 0 || steps->items[kept - 1].last < pair[0].first)) {
      bool has_more_kernels = s + 2 < steps->count && pair[2].first == pair[1].last;
      fuser state = {
          .plan_builder = builder,
          .steps = pair,
          .kernels = {builder->kernels.items[pair[0].kernel], builder->kernels.items[pair[1].kernel]},
          .last_own_point = pair[1].last - has_more_kernels,
          .fused = {.kind = TV_STEP_LAUNCH,
                    .position = pair[1].position,
                    .first = pair[0].first,
                    .last = pair[1].last}};
      if (build(&state)) {
        step = commit(&state);
        s++;
      }
    }
    steps->items[kept++] = step;
  }
  steps->count = kept;
}
