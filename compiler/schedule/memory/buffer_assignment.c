// Buffer assignment by linear scan: first fit, in order of the start of each live interval. Memory that was
// freed last tends to be reused next, while it is in cache. Large arrays are padded by a few cache lines, or
// those that a kernel streams together would map to the same sets:
//
//   slot0 live 1 to 2, slot1 live 2 to 3, slot2 live 3 to 4   =>   arena0+0, arena0+1024, arena0+0
#include "compiler/schedule/memory/buffer_assignment.h"

#include "base/integers.h"
#include "compiler/cost/memory.h"

#include <stdlib.h>
#include <string.h>

// Large arrays are set off by a few lines, or those that a kernel streams would share cache sets.
enum { ALIGNMENT = 64 };

static int64_t footprint(const tv_slot *slot) {
  return tv_round_up(slot->bytes, ALIGNMENT) +
         (slot->bytes >= TV_MIN_SKEWED_SLOT_BYTES ? TV_SLOT_SKEW_BYTES : 0);
}

static int compare_starts(const void *a, const void *b) {
  const tv_slot *first = *(const tv_slot *const *)a;
  const tv_slot *second = *(const tv_slot *const *)b;
  return first->first != second->first ? first->first - second->first : first->id - second->id;
}

static int compare_ends(const void *a, const void *b) {
  const tv_slot *first = *(const tv_slot *const *)a;
  const tv_slot *second = *(const tv_slot *const *)b;
  return (first->last > second->last) - (first->last < second->last);
}

typedef struct {
  int64_t start, end;
} gap;

// An arena's free list, by address. No two gaps touch, and the last has no end.
typedef TV_LIST(gap) gap_list;

static void remove_gap(gap_list *gaps, int position) {
  memmove(&gaps->items[position], &gaps->items[position + 1],
          (size_t)(--gaps->count - position) * sizeof(gap));
}

// An empty arena takes a slot of any size.
static bool try_to_place(gap_list *gaps, tv_slot *slot, int64_t limit) {
  int position = 0;
  while (gaps->items[position].end - gaps->items[position].start < footprint(slot))
    position++;
  gap *found = &gaps->items[position];
  if (found->start > 0 && slot->bytes > limit - found->start)
    return false;
  slot->place.offset = found->start;
  found->start += footprint(slot);
  if (found->start == found->end)
    remove_gap(gaps, position);
  return true;
}

static void release(tv_arena *arena, gap_list *gaps, const tv_slot *slot) {
  gap freed = {slot->place.offset, slot->place.offset + footprint(slot)};
  int next = 0;
  while (gaps->items[next].start < freed.end)
    next++;
  if (next > 0 && gaps->items[next - 1].end == freed.start) {
    freed.start = gaps->items[--next].start;
    remove_gap(gaps, next);
  }
  if (gaps->items[next].start == freed.end) {
    gaps->items[next].start = freed.start;
    return;
  }
  TV_PUSH(arena, gaps, freed);
  memmove(&gaps->items[next + 1], &gaps->items[next], (size_t)(gaps->count - 1 - next) * sizeof(gap));
  gaps->items[next] = freed;
}

// Adds arenas to the plan, and gives their number.
static int lay_out(tv_arena *arena, const tv_slots *slots, bool on_host, const tv_target *target,
                   tv_plan *plan) {
  tv_slots by_start = {0};
  for (int i = 0; i < slots->count; i++) {
    tv_slot *slot = slots->items[i];
    if (slot->place.space == TV_SPACE_ARENA && !slot->merged_into && slot->last &&
        slot->is_on_host == on_host)
      TV_PUSH(arena, &by_start, slot);
  }
  if (!by_start.count)
    return 0;
  tv_slot **by_end = TV_COPY_ARRAY(arena, tv_slot *, by_start.items, by_start.count);
  qsort(by_start.items, (size_t)by_start.count, sizeof(tv_slot *), compare_starts);
  qsort(by_end, (size_t)by_start.count, sizeof(tv_slot *), compare_ends);

  TV_LIST(gap_list) arenas = {0};
  int earlier = plan->arena_bytes.count;
  for (int i = 0, dead = 0; i < by_start.count; i++) {
    tv_slot *slot = by_start.items[i];
    TV_CHECK(arena, slot->first <= slot->last);
    if (slot->bytes > INT64_MAX / 4)
      tv_arena_escape(arena,
                      tv_error(TV_RESOURCE_EXHAUSTED, "the program needs an array that fits no memory"));
    for (; dead < i && by_end[dead]->last < slot->first; dead++)
      release(arena, &arenas.items[by_end[dead]->place.index - earlier], by_end[dead]);
    int index = target->options.isolates_arrays ? arenas.count : 0;
    for (;; index++) {
      if (index == arenas.count) {
        TV_PUSH(arena, &arenas, (gap_list){0});
        TV_PUSH(arena, &arenas.items[index], (gap){0, INT64_MAX});
        TV_PUSH(arena, &plan->arena_bytes, 0);
      }
      if (try_to_place(&arenas.items[index], slot,
                       tv_min(target->hardware.max_allocation_bytes, INT64_MAX / 4)))
        break;
    }
    slot->place.index = earlier + index;
    int64_t *bytes = &plan->arena_bytes.items[slot->place.index];
    *bytes = tv_max(*bytes, slot->place.offset + slot->bytes);
  }
  return arenas.count;
}

void tv_assign_buffers(tv_arena *arena, const tv_slots *slots, const tv_target *target, tv_plan *plan) {
  lay_out(arena, slots, false, target, plan);
  plan->host_arena_count = lay_out(arena, slots, true, target, plan);
}
