// Software pipelining of launches. An iteration often ends by storing a scan's outputs, which the next does
// not need. That launch is deferred, and fused horizontally with the next iteration's first:
//
//   repeat n { head(i); ...; tail(i) }   =>   repeat n { head(i) | tail(i - 1) if i > 0; ... }; tail(n - 1)
#include "compiler/schedule/loop_rotation.h"

#include "compiler/cost/launches.h"
#include "compiler/cost/model.h"
#include "compiler/schedule/loop_counters.h"
#include "compiler/schedule/report/fused_ops.h"
#include "program/kernel/inlining.h"

#include <string.h>

// Moves the launch past a copy, after which it reads the destination in place of the source.
static bool pass_copy(const tv_plan_builder *builder, tv_step *launch, const tv_step *copy) {
  if (tv_step_uses(builder, launch, tv_step_slot(builder, copy, 1)))
    return false;
  for (int i = 0; i < launch->places.count; i++) {
    if (tv_step_slot(builder, launch, i) != tv_step_slot(builder, copy, 0))
      continue;
    if (tv_step_writes(builder, launch, i))
      return false;
    launch->places.items[i] = copy->places.items[1];
  }
  return true;
}

// Of the temporaries that would be live throughout the loop.
static int64_t carried_bytes(const tv_plan_builder *builder, const tv_step *loop, const tv_step *tail) {
  int64_t bytes = 0;
  for (int i = 0; i < tail->places.count; i++) {
    const tv_slot *slot = tv_step_slot(builder, tail, i);
    bytes += slot->place.space == TV_SPACE_ARENA && slot->first >= loop->first ? slot->bytes : 0;
  }
  return bytes;
}

static bool can_share_launch(const tv_plan_builder *builder, const tv_step *head, const tv_step *tail) {
  const tv_hardware *hardware = &builder->target->hardware;
  const tv_kernel *first = builder->kernels.items[head->kernel], *last = builder->kernels.items[tail->kernel];
  int group_size = (int)tv_max(first->group_size, last->group_size);
  bool groups_suit =
      !group_size || (!hardware->forbids_guarded_barriers && group_size >= TV_MIN_FUSED_WORK_ITEMS &&
                      (!first->group_size || !last->group_size || first->group_size == last->group_size));
  return groups_suit && !last->has_register_tile && last->inst_count <= TV_MAX_PROLOGUE_INSTS &&
         head->places.count + tail->places.count < hardware->max_kernel_buffers &&
         !tv_steps_conflict(builder, head, tail);
}

static void read_previous_entries(tv_plan_builder *builder, const tv_step *loop, const tv_step *launch) {
  for (int i = 0; i < launch->places.count; i++) {
    const tv_slot *slot = tv_step_slot(builder, launch, i);
    for (int cursor = 0; cursor < loop->places.count; cursor++)
      if (slot->table == tv_step_slot(builder, loop, cursor)->table)
        launch->places.items[i].index = tv_add_entry_slot(builder, slot, -1)->id;
  }
}

typedef struct {
  tv_kernel_builder builder;
  tv_step launch;
  int first_argument; // of the step that is being inlined
} joiner;

static tv_inst *access_argument(void *context, const tv_inst *access, tv_inst **operands) {
  joiner *state = context;
  return tv_k_copy(&state->builder, access, operands,
                   state->builder.kernel->arguments.items[state->first_argument + access->buffer->argument]);
}

static void append_launch(joiner *state, const tv_step *step, const tv_kernel *kernel) {
  state->first_argument = state->launch.places.count;
  for (int i = 0; i < step->places.count; i++) {
    tv_k_argument(&state->builder, kernel->arguments.items[i]->element,
                  kernel->arguments.items[i]->is_written);
    TV_PUSH(state->builder.arena, &state->launch.places, step->places.items[i]);
  }
  tv_inline_as_further_tasks(&state->builder, kernel, access_argument, state);
}

static tv_step join(tv_plan_builder *builder, const tv_step *head, const tv_step *tail,
                    const tv_slot *has_previous) {
  const tv_kernel *first = builder->kernels.items[head->kernel], *last = builder->kernels.items[tail->kernel];
  joiner state = {
      .launch = {
          .kind = TV_STEP_LAUNCH, .position = head->position, .first = head->first, .last = head->last}};
  tv_kernel_builder *k = &state.builder;
  tv_kernel_begin(k, builder->arena, "horizontal_fusion");
  k->kernel->task_count = 0;
  k->kernel->group_size = (int)tv_max(first->group_size, last->group_size);
  append_launch(&state, head, first);
  TV_PUSH(builder->arena, &state.launch.places, (tv_place){.index = has_previous->id});
  tv_k_if(k, tv_k_convert(k, tv_k_load(k, tv_k_argument(k, TV_U8, false), tv_k_index(k, 0), 1), TV_BOOL));
  append_launch(&state, tail, last);
  state.launch.kernel = tv_add_kernel(builder, tv_kernel_finish(k));
  tv_inherit_fused_ops(builder, &state.launch, (tv_step[]){*head, *tail}, 2);
  return state.launch;
}

bool tv_rotate_loop(tv_plan_builder *builder, tv_step *loop, tv_step *out_epilogue) {
  if (!tv_model_of(builder->target)->fuses_horizontally || !tv_can_have_tables(builder, loop) ||
      loop->trip_count < TV_MIN_ROTATED_ITERATIONS)
    return false;
  tv_steps *body = &loop->bodies.items[1];
  int last = body->count - 1;
  while (last > 0 && body->items[last].may_swap)
    last--;
  if (last <= 0 || body->items[0].kind != TV_STEP_LAUNCH || body->items[last].kind != TV_STEP_LAUNCH)
    return false;
  tv_step tail = body->items[last];
  tail.places.capacity = tail.places.count;
  tail.places.items = TV_COPY_ARRAY(builder->arena, tv_place, tail.places.items, tail.places.count);
  for (int s = last + 1; s < body->count; s++)
    if (!pass_copy(builder, &tail, &body->items[s]))
      return false;
  if (!can_share_launch(builder, &body->items[0], &tail) ||
      carried_bytes(builder, loop, &tail) > TV_MAX_ROTATED_BYTES)
    return false;

  read_previous_entries(builder, loop, &tail);
  uint64_t *has_previous = TV_NEW_ARRAY(builder->arena, uint64_t, tv_table_length(loop));
  for (int64_t i = TV_CURRENT_ENTRY + 1; i < tv_table_length(loop); i++)
    has_previous[i] = 1;
  body->items[0] = join(builder, &body->items[0], &tail, tv_add_loop_table(builder, loop, has_previous, 1));
  memmove(&body->items[last], &body->items[last + 1], (size_t)(--body->count - last) * sizeof(tv_step));
  // The point after a loop is the one at which its results appear, and no step has it.
  tail.first = tail.last = loop->last + 1;
  tv_keep_slots_live(builder, &tail, loop->first - 1, tail.last);
  *out_epilogue = tail;
  return true;
}
