// Double buffering. Loop state that cannot be updated in place is computed in a second slot, and the copy
// back becomes a pointer swap:
//
//   loop { kernel: a -> b; copy: b -> a }   =>   loop { kernel: a -> b; swap: b, a }
//
// Slots that swap, directly or through others, form a set (union-find). Any of them may hold any of the set's
// memory, so all share one live interval. At most one is a result: when the program ends, the others are
// dead, so that one can safely be copied back to its own memory.
#include "compiler/schedule/memory/double_buffering.h"

#include "base/integers.h"

#include <limits.h>

typedef struct swap_set {
  struct swap_set *parent;
  int first, last;
  bool has_result;
} swap_set;

typedef struct {
  tv_plan_builder *builder;
  swap_set **sets; // by slot id
} swapper;

static swap_set *find_root(swap_set *set) {
  while (set && set->parent)
    set = set->parent;
  return set;
}

static swap_set *set_of(const swapper *state, const tv_slot *slot) {
  if (!state->sets[slot->id]) {
    state->sets[slot->id] = TV_NEW(state->builder->arena, swap_set);
    *state->sets[slot->id] = (swap_set){
        .first = slot->first, .last = slot->last, .has_result = slot->place.space == TV_SPACE_RESULT};
  }
  return find_root(state->sets[slot->id]);
}

static bool try_to_unite(const swapper *state, tv_slot *from, tv_slot *to) {
  swap_set *a = set_of(state, from);
  swap_set *b = set_of(state, to);
  if (a != b) {
    if (a->has_result && b->has_result)
      return false;
    *b = (swap_set){NULL, (int)tv_min(a->first, b->first), (int)tv_max(a->last, b->last),
                    a->has_result || b->has_result};
    a->parent = b;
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
        try_to_unite(state, tv_step_slot(state->builder, step, 0), tv_step_slot(state->builder, step, 1)))
      step->kind = TV_STEP_SWAP;
  }
}

void tv_double_buffer_loop_state(tv_plan_builder *builder, tv_steps *steps) {
  swapper state = {builder, TV_NEW_ARRAY(builder->arena, swap_set *, builder->slots.count)};
  find_swaps(&state, steps);
  for (int i = 0; i < builder->slots.count; i++) {
    tv_slot *slot = builder->slots.items[i];
    if (!slot->is_swapped)
      continue;
    const swap_set *own = set_of(&state, slot);
    slot->first = own->first;
    slot->last = own->has_result ? INT_MAX : own->last;
    if (slot->place.space != TV_SPACE_RESULT)
      continue;
    tv_step restore = {.kind = TV_STEP_RESTORE, .bytes = slot->bytes};
    TV_PUSH(builder->arena, &restore.places, (tv_place){.index = slot->id});
    TV_PUSH(builder->arena, steps, restore);
  }
}
