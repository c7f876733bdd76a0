// First fit, in order of birth. Memory that was freed last tends to be used next, while it is in cache.
#include "compiler/plan/slots.h"

#include "base/integers.h"

#include <stdlib.h>
#include <string.h>

// Large arrays are set off by a few lines, or those that a kernel streams would share cache sets.
enum { ALIGNMENT = 64, LARGE_BYTES = 16 << 10, SKEW_BYTES = 320 };

static int64_t footprint(const tv_slot *slot) {
  return tv_round_up(slot->bytes, ALIGNMENT) + (slot->bytes >= LARGE_BYTES ? SKEW_BYTES : 0);
}

static int compare_births(const void *a, const void *b) {
  const tv_slot *first = *(const tv_slot *const *)a;
  const tv_slot *second = *(const tv_slot *const *)b;
  return first->first != second->first ? first->first - second->first : first->id - second->id;
}

// `live` holds an arena's tenants by offset. An empty arena takes a slot of any size.
static bool try_to_place(tv_arena *arena, tv_slots *live, tv_slot *slot, int64_t limit) {
  int kept = 0;
  for (int i = 0; i < live->count; i++)
    if (live->items[i]->last >= slot->first)
      live->items[kept++] = live->items[i];
  live->count = kept;

  int64_t offset = 0;
  int position = 0;
  for (; position < live->count && live->items[position]->place.offset - offset < footprint(slot); position++)
    offset = live->items[position]->place.offset + footprint(live->items[position]);
  if (offset > 0 && slot->bytes > limit - offset)
    return false;
  slot->place.offset = offset;
  TV_PUSH(arena, live, slot);
  memmove(live->items + position + 1, live->items + position,
          (size_t)(live->count - 1 - position) * sizeof(tv_slot *));
  live->items[position] = slot;
  return true;
}

void tv_lay_out_slots(tv_arena *arena, const tv_slots *slots, const tv_target *target, tv_plan *plan) {
  tv_slots temporaries = {0};
  for (int i = 0; i < slots->count; i++) {
    tv_slot *slot = slots->items[i];
    if (slot->place.space == TV_SPACE_ARENA && !slot->merged_into && slot->last)
      TV_PUSH(arena, &temporaries, slot);
  }
  if (temporaries.count)
    qsort(temporaries.items, (size_t)temporaries.count, sizeof(tv_slot *), compare_births);

  TV_LIST(tv_slots) tenants = {0};
  for (int i = 0; i < temporaries.count; i++) {
    tv_slot *slot = temporaries.items[i];
    if (slot->bytes > INT64_MAX / 4)
      tv_arena_escape(arena,
                      tv_error(TV_RESOURCE_EXHAUSTED, "the program needs an array that fits no memory"));
    int index = target->isolates_arrays ? tenants.count : 0;
    for (;; index++) {
      if (index == tenants.count) {
        TV_PUSH(arena, &tenants, (tv_slots){0});
        TV_PUSH(arena, &plan->arena_bytes, 0);
      }
      if (try_to_place(arena, &tenants.items[index], slot,
                       tv_min(target->max_allocation_bytes, INT64_MAX / 4)))
        break;
    }
    slot->place.index = index;
    plan->arena_bytes.items[index] = tv_max(plan->arena_bytes.items[index], slot->place.offset + slot->bytes);
  }
}
