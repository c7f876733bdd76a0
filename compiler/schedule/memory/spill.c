// Spilling. Inserts transfers so that kernels see only device memory, and the temporaries fit in it:
//
//   kernel: x (on the host) -> y (on the host)   =>   fetch: x -> a; kernel: a -> b; evict: b -> y
//
// Only buffer assignment shows what fragmentation costs, so eviction is retried with smaller budgets until
// the result fits.
#include "compiler/schedule/memory/spill.h"

#include "compiler/schedule/memory/eviction.h"
#include "program/plan/memory_use.h"

enum { MOST_ATTEMPTS = 8 };

static const int64_t no_bound = INT64_MAX / 4;

typedef struct {
  tv_plan_builder builder;
  tv_steps steps;
  int64_t device_bytes;
} attempt;

bool tv_needs_spilling(const tv_plan_builder *builder) {
  for (int i = 0; i < builder->slots.count; i++)
    if (builder->slots.items[i]->is_on_host)
      return true;
  return builder->target->options.saves_memory;
}

static attempt try_budget(const tv_plan_builder *builder, const tv_steps *steps, const tv_uses *uses,
                          int64_t budget) {
  attempt made = {.builder = *builder};
  made.builder.slots = (tv_slots){0};
  made.steps = tv_evict_within(budget, builder, steps, uses, &made.builder);
  tv_find_uses(&made.builder, &made.steps);
  tv_plan laid_out = {0};
  tv_assign_buffers(builder->arena, &made.builder.slots, builder->target, &laid_out);
  made.device_bytes = tv_plan_memory_use(&laid_out).device.temporaries;
  return made;
}

static attempt try_to_fit(const tv_plan_builder *builder, const tv_steps *steps, const tv_uses *uses) {
  int64_t limit = tv_room_for_temporaries(builder->plan, builder->target), budget = limit;
  attempt best = try_budget(builder, steps, uses, budget);
  for (int left = MOST_ATTEMPTS - 1; left > 0 && budget > 0 && best.device_bytes > limit; left--) {
    budget = left > 1 ? budget - limit / MOST_ATTEMPTS : 0;
    attempt tighter = try_budget(builder, steps, uses, budget);
    if (tighter.device_bytes < best.device_bytes)
      best = tighter;
  }
  return best;
}

tv_steps tv_spill(tv_plan_builder *builder, const tv_steps *steps) {
  for (int i = 0; i < builder->slots.count; i++) {
    tv_slot *slot = builder->slots.items[i], *current = tv_current_slot(slot);
    current->is_on_host |= slot->is_on_host && current->place.space == TV_SPACE_ARENA;
  }
  tv_flush_shared_constants(builder);
  const tv_uses *uses = tv_find_uses(builder, steps);
  attempt chosen = builder->target->options.saves_memory ? try_to_fit(builder, steps, uses)
                                                         : try_budget(builder, steps, uses, no_bound);
  *builder = chosen.builder;
  return chosen.steps;
}
