// Only a layout shows what its gaps cost, so the budget shrinks until the layout fits.
#include "compiler/schedule/spill.h"

#include "compiler/schedule/eviction.h"
#include "program/plan/memory_use.h"

enum { MOST_ATTEMPTS = 8 };

static const int64_t no_bound = INT64_MAX / 4;

typedef struct {
  tv_plan_builder draft;
  tv_steps steps;
  int64_t device_bytes;
} attempt;

bool tv_needs_spilling(const tv_plan_builder *draft) {
  for (int i = 0; i < draft->slots.count; i++)
    if (draft->slots.items[i]->is_on_host)
      return true;
  return draft->target->options.saves_memory;
}

static attempt try_budget(const tv_plan_builder *draft, const tv_steps *steps, const tv_uses *uses,
                          int64_t budget) {
  attempt made = {.draft = *draft};
  made.draft.slots = (tv_slots){0};
  made.steps = tv_evict_within(budget, draft, steps, uses, &made.draft);
  tv_find_uses(&made.draft, &made.steps);
  tv_plan laid_out = {0};
  tv_assign_buffers(draft->arena, &made.draft.slots, draft->target, &laid_out);
  made.device_bytes = tv_plan_memory_use(&laid_out).device.temporaries;
  return made;
}

static attempt try_to_fit(const tv_plan_builder *draft, const tv_steps *steps, const tv_uses *uses) {
  int64_t aim = tv_room_for_temporaries(draft->plan, draft->target), budget = aim;
  attempt best = try_budget(draft, steps, uses, budget);
  for (int left = MOST_ATTEMPTS - 1; left > 0 && budget > 0 && best.device_bytes > aim; left--) {
    budget = left > 1 ? budget - aim / MOST_ATTEMPTS : 0;
    attempt tighter = try_budget(draft, steps, uses, budget);
    if (tighter.device_bytes < best.device_bytes)
      best = tighter;
  }
  return best;
}

tv_steps tv_spill(tv_plan_builder *draft, const tv_steps *steps) {
  for (int i = 0; i < draft->slots.count; i++) {
    tv_slot *slot = draft->slots.items[i], *current = tv_current_slot(slot);
    current->is_on_host |= slot->is_on_host && current->place.space == TV_SPACE_ARENA;
  }
  tv_flush_shared_constants(draft);
  const tv_uses *uses = tv_find_uses(draft, steps);
  attempt chosen = draft->target->options.saves_memory ? try_to_fit(draft, steps, uses)
                                                       : try_budget(draft, steps, uses, no_bound);
  *draft = chosen.draft;
  return chosen.steps;
}
