// The host knows which iteration it is launching, so a counter need not be kept on the device. Its values
// become a constant table, and kernels get a cursor into that in place of the counter's slot:
//
//   kernel0: -> i; repeat 9 { kernel1: i x -> y; kernel2: i -> i }   =>   repeat 9 { kernel1: cursor x -> y }
//
// A cursor is only an argument's offset, so kernels that read a counter stay as they are.
#include "compiler/schedule/loop_counters.h"

#include "compiler/cost/launches.h"
#include "compiler/schedule/memory/spill.h"
#include "program/kernel/editing.h"

#include <string.h>

typedef struct {
  tv_plan_builder *builder;
  tv_slot *slot, *next_slot;
  int increment_point;     // of the fusion that computes the next value
  tv_slot *current, *next; // at the cursor
} tabulator;

static bool is_copy_back(const tabulator *state, const tv_step *step) {
  return step->kind == TV_STEP_COPY && tv_step_slot(state->builder, step, 0) == state->next_slot &&
         tv_step_slot(state->builder, step, 1) == state->slot;
}

// Finds the increment. False if anything else writes the slots, as an inner loop does that takes one over.
static bool find_increment(tabulator *state, const tv_steps *steps, bool is_outermost) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    for (int i = 0; i < step->places.count && !(is_outermost && is_copy_back(state, step)); i++) {
      const tv_slot *slot = tv_step_slot(state->builder, step, i);
      if ((slot != state->slot && slot != state->next_slot) || !tv_step_writes(state->builder, step, i))
        continue;
      if (!is_outermost || step->kind != TV_STEP_LAUNCH || slot != state->next_slot ||
          (state->increment_point && state->increment_point != step->first))
        return false;
      state->increment_point = step->first;
    }
    for (int b = 0; b < step->bodies.count; b++)
      if (!find_increment(state, &step->bodies.items[b], false))
        return false;
  }
  return true;
}

static void remove_stores(tv_plan_builder *builder, tv_step *launch, int place) {
  tv_kernel *kernel = tv_kernel_without_stores(builder->arena, builder->kernels.items[launch->kernel], place);
  launch->kernel = tv_add_kernel(builder, kernel);
  if (kernel->arguments.count < launch->places.count)
    memmove(&launch->places.items[place], &launch->places.items[place + 1],
            (size_t)(--launch->places.count - place) * sizeof(tv_place));
}

static bool is_idle(const tv_plan_builder *builder, const tv_step *step) {
  return step->kind == TV_STEP_LAUNCH &&
         !tv_kernel_accesses(builder->kernels.items[step->kernel], TV_K_STORE, -1);
}

// Gives false if that leaves the step with nothing to do.
static bool read_from_table(const tabulator *state, tv_step *step) {
  bool has_lost_stores = false;
  for (int i = step->places.count - 1; i >= 0; i--) {
    const tv_slot *slot = tv_step_slot(state->builder, step, i);
    if (slot != state->slot && slot != state->next_slot)
      continue;
    bool writes = tv_step_writes(state->builder, step, i);
    bool is_next = slot == state->next_slot && (writes || step->first > state->increment_point);
    step->places.items[i].index = (is_next ? state->next : state->current)->id;
    step->may_swap = false;
    if (writes)
      remove_stores(state->builder, step, i);
    has_lost_stores |= writes;
  }
  return !has_lost_stores || !is_idle(state->builder, step);
}

static void rewrite_steps(const tabulator *state, tv_steps *steps) {
  int kept = 0;
  for (int s = 0; s < steps->count; s++) {
    tv_step *step = &steps->items[s];
    for (int b = 0; b < step->bodies.count; b++)
      rewrite_steps(state, &step->bodies.items[b]);
    if (!is_copy_back(state, step) && read_from_table(state, step))
      steps->items[kept++] = *step;
  }
  steps->count = kept;
}

// -1 if no step uses it.
static int find_last_user(const tv_plan_builder *builder, const tv_steps *steps, const tv_slot *slot) {
  for (int s = steps->count - 1; s >= 0 && steps->items[s].last >= slot->first; s--)
    if (tv_step_uses(builder, &steps->items[s], slot))
      return s;
  return -1;
}

// Dead store elimination, for the last step before the loop that uses the counter's slot.
static void remove_initializer(tv_plan_builder *builder, const tv_slot *slot, tv_steps *earlier) {
  int s = find_last_user(builder, earlier, slot);
  if (s < 0)
    return;
  tv_step *step = &earlier->items[s];
  for (int i = step->places.count - 1; step->kind == TV_STEP_LAUNCH && i >= 0; i--)
    if (tv_step_slot(builder, step, i) == slot && tv_step_writes(builder, step, i) &&
        !tv_kernel_accesses(builder->kernels.items[step->kernel], TV_K_LOAD, i))
      remove_stores(builder, step, i);
  if (is_idle(builder, step) || (step->kind == TV_STEP_COPY && tv_step_slot(builder, step, 1) == slot))
    memmove(step, step + 1, (size_t)(--earlier->count - s) * sizeof *step);
}

static void tabulate(tv_plan_builder *builder, tv_step *loop, const tv_loop_counter *counter,
                     tv_steps *earlier) {
  tabulator state = {.builder = builder,
                     .slot = tv_current_slot(counter->slot),
                     .next_slot = tv_current_slot(counter->next_slot)};
  tv_steps *body = &loop->bodies.items[1];
  bool is_other_state = state.next_slot != state.slot && state.next_slot->first < loop->first;
  if (is_other_state || !find_increment(&state, body, true) || !state.increment_point)
    return;
  uint64_t *entries = TV_NEW_ARRAY(builder->arena, uint64_t, tv_table_length(loop));
  for (int64_t i = 0; i < tv_table_length(loop); i++)
    entries[i] = counter->values.first + (uint64_t)(i - TV_CURRENT_ENTRY) * counter->values.increment;
  state.current = tv_add_loop_table(builder, loop, entries, state.slot->bytes);
  state.next = tv_add_entry_slot(builder, state.current, 1);
  rewrite_steps(&state, body);
  remove_initializer(builder, state.slot, earlier);
  if (state.next_slot != state.slot)
    state.next_slot->last = 0;
  if (find_last_user(builder, earlier, state.slot) < 0)
    state.slot->last = 0;
}

bool tv_can_have_tables(const tv_plan_builder *builder, const tv_step *loop) {
  return builder->target->hardware.launch_cycles && loop->kind == TV_STEP_WHILE && loop->trip_count > 0 &&
         loop->trip_count <= TV_MAX_TABULATED_ITERATIONS && !tv_needs_spilling(builder);
}

void tv_tabulate_counters(tv_plan_builder *builder, tv_step *loop, tv_steps *earlier) {
  if (!tv_can_have_tables(builder, loop))
    return;
  for (const tv_loop_counter *counter = loop->counters; counter; counter = counter->another)
    tabulate(builder, loop, counter, earlier);
}
