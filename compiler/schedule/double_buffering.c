// Slots that trade memory, directly or through others, form a ring. Any of them may hold any of the ring's
// memory, so all live as long as the ring. At most one is a result: when the program ends, the others are
// dead, so that one can safely be copied to its own memory.
#include "compiler/schedule/double_buffering.h"

#include "base/integers.h"

#include <limits.h>

typedef struct ring {
  struct ring *joined_into;
  int first, last;
  bool has_result;
} ring;

typedef struct {
  tv_plan_builder *draft;
  ring **rings; // by slot id
} swapper;

static ring *current(ring *joined) {
  while (joined && joined->joined_into)
    joined = joined->joined_into;
  return joined;
}

static ring *ring_of(const swapper *state, const tv_slot *slot) {
  if (!state->rings[slot->id]) {
    state->rings[slot->id] = TV_NEW(state->draft->arena, ring);
    *state->rings[slot->id] =
        (ring){.first = slot->first, .last = slot->last, .has_result = slot->place.space == TV_SPACE_RESULT};
  }
  return current(state->rings[slot->id]);
}

static bool try_to_join(const swapper *state, tv_slot *from, tv_slot *to) {
  ring *a = ring_of(state, from);
  ring *b = ring_of(state, to);
  if (a != b) {
    if (a->has_result && b->has_result)
      return false;
    *b = (ring){NULL, (int)tv_min(a->first, b->first), (int)tv_max(a->last, b->last),
                a->has_result || b->has_result};
    a->joined_into = b;
  }
  from->is_swapped = to->is_swapped = true;
  return true;
}

static void find_swaps(const swapper *state, const tv_steps *steps) {
  for (int i = 0; i < steps->count; i++) {
    tv_step *step = &steps->items[i];
    for (int body = 0; body < step->bodies.count; body++)
      find_swaps(state, &step->bodies.items[body]);
    if (step->kind == TV_STEP_COPY && step->may_swap &&
        try_to_join(state, tv_step_slot(state->draft, step, 0), tv_step_slot(state->draft, step, 1)))
      step->kind = TV_STEP_SWAP;
  }
}

void tv_double_buffer_loop_state(tv_plan_builder *draft, tv_steps *steps) {
  swapper state = {draft, TV_NEW_ARRAY(draft->arena, ring *, draft->slots.count)};
  find_swaps(&state, steps);
  for (int i = 0; i < draft->slots.count; i++) {
    tv_slot *slot = draft->slots.items[i];
    if (!slot->is_swapped)
      continue;
    const ring *own = ring_of(&state, slot);
    slot->first = own->first;
    slot->last = own->has_result ? INT_MAX : own->last;
    if (slot->place.space != TV_SPACE_RESULT)
      continue;
    tv_step homecoming = {.kind = TV_STEP_RESTORE, .bytes = slot->bytes};
    TV_PUSH(draft->arena, &homecoming.places, (tv_place){.index = slot->id});
    TV_PUSH(draft->arena, steps, homecoming);
  }
}
