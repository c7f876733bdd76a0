#include "program/plan/memory_use.h"

// A program may name sizes that no device has.
static int64_t sum(int64_t a, int64_t b) {
  return a > INT64_MAX - b ? INT64_MAX : a + b;
}

static tv_memory_bytes *side_of(tv_memory_use *use, const tv_plan *plan, tv_space space, int index) {
  return tv_is_on_host(plan, (tv_place){space, index, 0}) ? &use->host : &use->device;
}

tv_memory_use tv_plan_memory_use(const tv_plan *plan) {
  tv_memory_use use = {0};
  for (int i = 0; i < plan->parameters.count; i++) {
    tv_memory_bytes *side = side_of(&use, plan, TV_SPACE_PARAMETER, i);
    side->parameters = sum(side->parameters, plan->parameters.items[i].bytes);
  }
  for (int i = 0; i < plan->results.count; i++) {
    const tv_plan_array *result = &plan->results.items[i];
    tv_memory_bytes *side = side_of(&use, plan, TV_SPACE_RESULT, i);
    side->results = sum(side->results, result->bytes);
    side->aliases = sum(side->aliases, result->donor >= 0 ? result->bytes : 0);
  }
  for (int i = 0; i < plan->arena_bytes.count; i++) {
    tv_memory_bytes *side = side_of(&use, plan, TV_SPACE_ARENA, i);
    side->temporaries = sum(side->temporaries, plan->arena_bytes.items[i]);
  }
  for (int i = 0; i < plan->constants.count; i++)
    use.device.constants += plan->constants.items[i].is_precomputed ? 0 : plan->constants.items[i].bytes;
  if (plan->setup) {
    tv_memory_bytes setup = tv_plan_memory_use(plan->setup).device;
    use.device.precomputed = tv_persistent_bytes(setup);
    use.device.temporaries = tv_max(use.device.temporaries, setup.temporaries);
  }
  return use;
}

int64_t tv_persistent_bytes(tv_memory_bytes use) {
  return sum(sum(use.parameters, use.results - use.aliases), use.constants);
}

int64_t tv_total_bytes(tv_memory_bytes use) {
  return sum(sum(tv_persistent_bytes(use), use.precomputed), use.temporaries);
}

int64_t tv_room_for_temporaries(const tv_plan *plan, const tv_target *target) {
  enum { RESERVED_SHARE = 16 };
  int64_t room =
      tv_max(target->options.memory_bytes - tv_persistent_bytes(tv_plan_memory_use(plan).device), 0);
  return room - room / RESERVED_SHARE;
}

bool tv_plan_fits(const tv_plan *plan, const tv_target *target) {
  if (!target->options.memory_bytes)
    return true;
  for (int i = 0; i < plan->arena_bytes.count - plan->host_arena_count; i++)
    if (plan->arena_bytes.items[i] > target->hardware.max_allocation_bytes)
      return false;
  return (!plan->setup || tv_plan_fits(plan->setup, target)) &&
         tv_total_bytes(tv_plan_memory_use(plan).device) <= target->options.memory_bytes;
}
