// Numbers the program points. A simple step has one. A loop or a branch has one before its bodies, where it
// uses its own places, and one after them.
#include "compiler/schedule/memory/slot_uses.h"

#include <limits.h>

typedef struct {
  const tv_plan_builder *builder;
  tv_uses *uses;
  TV_LIST(const tv_step *) around; // by program point: the innermost step in whose bodies it lies, or NULL
} finder;

static int next_point(finder *state, const tv_step *around) {
  TV_PUSH(state->builder->arena, &state->around, around);
  return state->around.count - 1;
}

static void walk(finder *state, const tv_steps *steps, const tv_step *around) {
  for (int s = 0; s < steps->count; s++) {
    tv_step *step = &steps->items[s];
    step->first = step->last = next_point(state, around);
    for (int i = 0; i < step->places.count; i++)
      TV_PUSH(state->builder->arena, &state->uses[tv_step_slot(state->builder, step, i)->id],
              (tv_use){step->first, tv_needs_device(step, i)});
    for (int i = 0; i < step->bodies.count; i++)
      walk(state, &step->bodies.items[i], step);
    if (step->bodies.count)
      step->last = next_point(state, around);
  }
}

static void set_live_interval(const finder *state, tv_slot *slot) {
  const tv_uses *uses = &state->uses[slot->id];
  slot->first = uses->count ? uses->items[0].point : INT_MAX;
  slot->last = uses->count ? uses->items[uses->count - 1].point : 0;
  if (!uses->count)
    return;
  for (const tv_step *outer; (outer = state->around.items[slot->first]) && outer->last < slot->last;)
    slot->first = outer->first;
  for (const tv_step *outer; (outer = state->around.items[slot->last]) && outer->first >= slot->first;)
    slot->last = outer->last;
}

const tv_uses *tv_find_uses(const tv_plan_builder *builder, const tv_steps *steps) {
  finder state = {.builder = builder, .uses = TV_NEW_ARRAY(builder->arena, tv_uses, builder->slots.count)};
  next_point(&state, NULL); // 0 means never
  walk(&state, steps, NULL);
  for (int i = 0; i < builder->slots.count; i++)
    set_live_interval(&state, builder->slots.items[i]);
  return state.uses;
}
