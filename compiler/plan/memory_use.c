#include "compiler/plan/memory_use.h"

#include <inttypes.h>

enum { MOST_NAMED = 4, FEWEST_NAMED_BYTES = 4096 };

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
    use.device.constants += plan->constants.items[i].bytes;
  return use;
}

int64_t tv_lasting_bytes(tv_memory_bytes use) {
  return sum(sum(use.parameters, use.results - use.aliases), use.constants);
}

int64_t tv_total_bytes(tv_memory_bytes use) {
  return sum(tv_lasting_bytes(use), use.temporaries);
}

int64_t tv_room_for_temporaries(const tv_plan *plan, const tv_target *target) {
  enum { RESERVED_SHARE = 16 };
  int64_t room = tv_max(target->memory_bytes - tv_lasting_bytes(tv_plan_memory_use(plan).device), 0);
  return room - room / RESERVED_SHARE;
}

bool tv_plan_fits(const tv_plan *plan, const tv_target *target) {
  if (!target->memory_bytes)
    return true;
  for (int i = 0; i < plan->arena_bytes.count - plan->host_arena_count; i++)
    if (plan->arena_bytes.items[i] > target->max_allocation_bytes)
      return false;
  return tv_total_bytes(tv_plan_memory_use(plan).device) <= target->memory_bytes;
}

static bool is_worth_naming(const tv_slot *slot) {
  return slot->place.space == TV_SPACE_ARENA && !slot->is_on_host && !slot->merged_into && slot->last &&
         slot->value && slot->bytes >= FEWEST_NAMED_BYTES;
}

static void name_slot(tv_text *text, const tv_slot *slot) {
  const tv_type *type = slot->value->type;
  tv_print_shape(text, type->element, type->rank, type->dims);
  tv_text_printf(text, " (%" PRId64 " bytes", slot->bytes);
  const tv_node *maker = slot->value->node;
  if (maker && maker->position.file)
    tv_text_printf(text, ", from %s:%d", maker->position.file, maker->position.line);
  tv_text_printf(text, ")");
}

const char *tv_name_largest_temporaries(tv_arena *arena, const tv_slots *slots) {
  const tv_slot *largest[MOST_NAMED + 1];
  int count = 0;
  for (int i = 0; i < slots->count; i++) {
    if (!is_worth_naming(slots->items[i]))
      continue;
    int place = count;
    for (; place > 0 && largest[place - 1]->bytes < slots->items[i]->bytes; place--)
      largest[place] = largest[place - 1];
    largest[place] = slots->items[i];
    count += count < MOST_NAMED;
  }
  tv_text text = {.arena = arena};
  for (int i = 0; i < count; i++) {
    tv_text_printf(&text, "%s", i ? ", " : "");
    name_slot(&text, largest[i]);
  }
  return count ? tv_text_string(&text) : NULL;
}
