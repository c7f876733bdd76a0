// Spills slots to host memory with Belady's rule: when device memory runs out, evict the slot whose next use
// is latest. Each slot has a device copy, a host copy or both, and only a stale host copy is written back:
//
//   kernel0 -> a; kernel1 -> b; kernel2: a   =>   kernel0 -> a; evict a; kernel1 -> b; fetch a; kernel2: a
//
// Residency must be the same at the start of every iteration. So before a loop or a branch, each outer slot
// is either pinned on the device throughout, or evicted, in which case the bodies fetch it and evict it
// again.
#include "compiler/schedule/memory/eviction.h"

#include "compiler/cost/memory.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
  const tv_slot *slot;
  const tv_uses *uses;
  int past_uses;
  tv_slot *device_copy, *host_copy; // in the new plan builder
  bool has_contents;
  bool is_host_stale;
  const tv_step *pinned_by; // the step that pins it on the device, if any
} residency;

typedef TV_LIST(residency *) residency_list;

typedef struct {
  tv_arena *arena;
  const tv_plan_builder *from;
  tv_plan_builder *to;
  residency *by_slot;
  residency_list residents; // those whose device copy counts against the budget
  int64_t free_bytes;
} evictor;

// The new steps, and the old step that is being placed.
typedef struct {
  tv_steps *out;
  const tv_step *step;
} cursor;

static residency *residency_at(const evictor *state, const tv_step *step, int place) {
  return &state->by_slot[tv_step_slot(state->from, step, place)->id];
}

// The device's parameters, results and constants are always there, and outside the budget.
static bool is_permanent(const tv_slot *slot) {
  return slot->place.space != TV_SPACE_ARENA && !slot->is_on_host;
}

static bool can_move(const residency *entry) {
  return !entry->pinned_by && (entry->slot->is_on_host || entry->slot->bytes >= TV_MIN_SPILLED_BYTES);
}

static bool prefers_host(const evictor *state, const residency *entry) {
  return entry->slot->is_on_host || entry->slot->bytes > state->from->target->hardware.max_allocation_bytes;
}

static tv_slot *new_slot(const evictor *state, const tv_slot *old, tv_place place, bool is_on_host) {
  tv_slot *slot = tv_add_slot(state->to, old->bytes, place, NULL);
  slot->is_on_host = is_on_host;
  slot->value = old->value;
  return slot;
}

static tv_slot *host_copy_of(const evictor *state, residency *entry) {
  if (!entry->host_copy)
    entry->host_copy = new_slot(state, entry->slot, entry->slot->place, true);
  return entry->host_copy;
}

static void add_transfer(const evictor *state, cursor at, const tv_slot *from, const tv_slot *to) {
  tv_step transfer = {.kind = TV_STEP_TRANSFER, .position = at.step->position, .bytes = from->bytes};
  TV_PUSH(state->arena, &transfer.places, (tv_place){.index = from->id});
  TV_PUSH(state->arena, &transfer.places, (tv_place){.index = to->id});
  TV_PUSH(state->arena, at.out, transfer);
}

static void drop_device_copy(evictor *state, residency *entry) {
  residency_list *residents = &state->residents;
  int place = residents->count - 1;
  while (residents->items[place] != entry)
    place--;
  residents->items[place] = residents->items[--residents->count];
  state->free_bytes += entry->slot->bytes;
  entry->device_copy = NULL;
  entry->is_host_stale = false;
}

static void evict(evictor *state, cursor at, residency *entry) {
  if (entry->is_host_stale)
    add_transfer(state, at, entry->device_copy, host_copy_of(state, entry));
  drop_device_copy(state, entry);
}

static void fetch(evictor *state, cursor at, residency *entry) {
  entry->device_copy = new_slot(state, entry->slot, (tv_place){.space = TV_SPACE_ARENA}, false);
  state->free_bytes -= entry->slot->bytes;
  TV_PUSH(state->arena, &state->residents, entry);
  if (entry->has_contents)
    add_transfer(state, at, host_copy_of(state, entry), entry->device_copy);
}

// After its last use, only a result needs writing back.
static void free_if_dead(evictor *state, cursor at, residency *entry) {
  if (!entry->device_copy || entry->pinned_by || is_permanent(entry->slot) ||
      entry->slot->last > at.step->last)
    return;
  entry->is_host_stale &= entry->slot->place.space == TV_SPACE_RESULT;
  evict(state, at, entry);
}

// `now` never decreases.
static int next_use(residency *entry, int now) {
  while (entry->past_uses < entry->uses->count && entry->uses->items[entry->past_uses].point < now)
    entry->past_uses++;
  return entry->past_uses < entry->uses->count ? entry->uses->items[entry->past_uses].point : INT_MAX;
}

// Gives up when all remaining slots are pinned.
static void make_room(evictor *state, cursor at, int64_t bytes) {
  int now = at.step->first;
  while (state->free_bytes < bytes) {
    residency *furthest = NULL;
    for (int i = 0; i < state->residents.count; i++) {
      residency *entry = state->residents.items[i];
      if (can_move(entry) && (!furthest || next_use(entry, now) > next_use(furthest, now)))
        furthest = entry;
    }
    if (!furthest)
      return;
    evict(state, at, furthest);
  }
}

static void pin(residency *entry, const tv_step *step) {
  if (!entry->pinned_by)
    entry->pinned_by = step;
}

static void unpin(residency *entry, const tv_step *step) {
  if (entry->pinned_by == step)
    entry->pinned_by = NULL;
}

// A call may work in place, so it counts as writing all its arrays.
static bool may_write(const evictor *state, const tv_step *step, int place) {
  return step->call ? residency_at(state, step, place)->slot->place.space != TV_SPACE_PARAMETER
                    : tv_step_writes(state->from, step, place);
}

// A copy puts a new array on the device, where a kernel is likely to want it next.
static bool wants_device(const evictor *state, const tv_step *step, int place) {
  const residency *entry = residency_at(state, step, place);
  if (tv_needs_device(step, place) || !can_move(entry))
    return true;
  bool is_whole = step->bytes == entry->slot->bytes;
  bool goes_to_kernel = entry->uses->count > 1 && entry->uses->items[1].needs_device;
  return !entry->has_contents && !prefers_host(state, entry) &&
         (entry->slot->bytes <= state->free_bytes || (is_whole && goes_to_kernel));
}

static void gather_operands(evictor *state, cursor at) {
  const tv_step *step = at.step;
  residency_list missing = {0};
  int64_t missing_bytes = 0;
  for (int i = 0; i < step->places.count; i++) {
    residency *entry = residency_at(state, step, i);
    if (entry->pinned_by == step || !wants_device(state, step, i))
      continue;
    pin(entry, step);
    if (!entry->device_copy) {
      TV_PUSH(state->arena, &missing, entry);
      missing_bytes += entry->slot->bytes;
    }
  }
  make_room(state, at, missing_bytes);
  for (int i = 0; i < missing.count; i++)
    fetch(state, at, missing.items[i]);
}

static tv_step with_new_places(const evictor *state, const tv_step *step) {
  tv_step moved = *step;
  moved.places.items = TV_NEW_ARRAY(state->arena, tv_place, step->places.count);
  moved.places.capacity = step->places.count;
  for (int i = 0; i < step->places.count; i++) {
    residency *entry = residency_at(state, step, i);
    moved.places.items[i].index = (entry->device_copy ? entry->device_copy : host_copy_of(state, entry))->id;
    if (!entry->device_copy)
      moved.kind = TV_STEP_TRANSFER;
  }
  return moved;
}

static void place_simple_step(evictor *state, cursor at) {
  const tv_step *step = at.step;
  gather_operands(state, at);
  TV_PUSH(state->arena, at.out, with_new_places(state, step));
  for (int i = 0; i < step->places.count; i++) {
    residency *entry = residency_at(state, step, i);
    entry->has_contents |= may_write(state, step, i);
    entry->is_host_stale |= entry->device_copy && may_write(state, step, i);
    unpin(entry, step);
  }
  for (int i = 0; i < step->places.count; i++)
    free_if_dead(state, at, residency_at(state, step, i));
}

// A slot from outside a loop or a branch, ranked by how little it costs to leave it on the host meanwhile.
typedef struct {
  residency *entry;
  enum { IDLE, STREAMED, NEEDED } need;
  int64_t priority; // within a need, the lowest is evicted first
  bool stays;
} outer_slot;

typedef struct {
  const tv_step *step;
  TV_LIST(outer_slot) outer_slots;
  tv_map seen;       // by slot id
  int64_t *pressure; // by program point from the step's first: the bytes that its bodies need, beside those
                     // that stay
} region_residency;

static bool is_within(const tv_step *step, int point) {
  return point >= step->first && point <= step->last;
}

static void add_outer_slot(const evictor *state, region_residency *region, residency *entry) {
  outer_slot outer = {entry, IDLE, -(int64_t)next_use(entry, region->step->first),
                      entry->device_copy != NULL};
  for (int i = entry->past_uses;
       i < entry->uses->count && is_within(region->step, entry->uses->items[i].point); i++) {
    outer.need = outer.need == NEEDED || entry->uses->items[i].needs_device ? NEEDED : STREAMED;
    outer.priority = -entry->slot->bytes;
  }
  if (outer.need == STREAMED)
    outer.stays = !prefers_host(state, entry) && (entry->device_copy || !entry->has_contents);
  outer.stays |= outer.need == NEEDED || !can_move(entry);
  TV_PUSH(state->arena, &region->outer_slots, outer);
}

// `pressure` is still a difference array here.
static void note_slot(const evictor *state, region_residency *region, residency *entry) {
  const tv_slot *slot = entry->slot;
  void **seen = tv_map_place(state->arena, &region->seen, &slot->id, sizeof slot->id);
  if (*seen || is_permanent(slot))
    return;
  *seen = entry;
  if (slot->first <= region->step->first || slot->place.space != TV_SPACE_ARENA) {
    add_outer_slot(state, region, entry);
  } else if (!prefers_host(state, entry)) {
    region->pressure[slot->first - region->step->first] += slot->bytes;
    region->pressure[slot->last + 1 - region->step->first] -= slot->bytes;
  }
}

static void note_used_slots(const evictor *state, region_residency *region, const tv_step *step) {
  for (int i = 0; i < step->places.count; i++)
    note_slot(state, region, residency_at(state, step, i));
  for (int body = 0; body < step->bodies.count; body++)
    for (int i = 0; i < step->bodies.items[body].count; i++)
      note_used_slots(state, region, &step->bodies.items[body].items[i]);
}

static int compare_outer_slots(const void *a, const void *b) {
  const outer_slot *first = a, *second = b;
  if (first->need != second->need)
    return (int)first->need - (int)second->need;
  if (first->priority != second->priority)
    return first->priority < second->priority ? -1 : 1;
  return first->entry->slot->id - second->entry->slot->id;
}

// Gives the highest memory pressure at the points where the slot is fetched.
static int64_t leave_on_host(region_residency *region, outer_slot *outer) {
  const residency *entry = outer->entry;
  int64_t peak = 0;
  outer->stays = false;
  for (int i = entry->past_uses;
       i < entry->uses->count && is_within(region->step, entry->uses->items[i].point); i++)
    if (entry->uses->items[i].needs_device)
      peak = tv_max(peak, region->pressure[entry->uses->items[i].point - region->step->first] +=
                          entry->slot->bytes);
  return peak;
}

static void choose_pinned_slots(const evictor *state, region_residency *region) {
  int64_t free_bytes = state->free_bytes, peak = 0;
  for (int i = 1; i <= region->step->last - region->step->first; i++)
    peak = tv_max(peak, region->pressure[i] += region->pressure[i - 1]);
  for (int i = 0; i < region->outer_slots.count; i++) {
    const outer_slot *outer = &region->outer_slots.items[i];
    free_bytes += ((outer->entry->device_copy != NULL) - outer->stays) * outer->entry->slot->bytes;
  }
  if (region->outer_slots.count)
    qsort(region->outer_slots.items, (size_t)region->outer_slots.count, sizeof(outer_slot),
          compare_outer_slots);
  for (int i = 0; i < region->outer_slots.count && free_bytes < peak; i++) {
    outer_slot *outer = &region->outer_slots.items[i];
    if (outer->stays && can_move(outer->entry)) {
      free_bytes += outer->entry->slot->bytes;
      peak = tv_max(peak, leave_on_host(region, outer));
    }
  }
}

static region_residency plan_region(const evictor *state, const tv_step *step) {
  region_residency region = {.step = step,
                             .pressure = TV_NEW_ARRAY(state->arena, int64_t, step->last - step->first + 2)};
  for (int i = 0; i < step->places.count; i++)
    pin(residency_at(state, step, i), step);
  note_used_slots(state, &region, step);
  for (int i = 0; i < state->residents.count; i++)
    note_slot(state, &region, state->residents.items[i]);
  choose_pinned_slots(state, &region);
  return region;
}

static void evict_unpinned(evictor *state, cursor at, const region_residency *region) {
  for (int i = 0; i < region->outer_slots.count; i++)
    if (!region->outer_slots.items[i].stays && region->outer_slots.items[i].entry->device_copy)
      evict(state, at, region->outer_slots.items[i].entry);
}

static void enter_region(evictor *state, cursor at, const region_residency *region) {
  evict_unpinned(state, at, region);
  for (int i = 0; i < region->outer_slots.count; i++) {
    const outer_slot *outer = &region->outer_slots.items[i];
    if (outer->stays && !outer->entry->device_copy)
      fetch(state, at, outer->entry);
    if (outer->stays)
      pin(outer->entry, at.step);
    outer->entry->has_contents |= outer->need != IDLE; // from an earlier iteration
  }
}

static tv_steps place_steps(evictor *state, const tv_steps *steps);

static void place_control_step(evictor *state, cursor at) {
  const tv_step *step = at.step;
  region_residency region = plan_region(state, step);
  enter_region(state, at, &region);
  tv_step placed = with_new_places(state, step);
  placed.bodies.items = TV_NEW_ARRAY(state->arena, tv_steps, step->bodies.count);
  placed.bodies.capacity = step->bodies.count;
  for (int i = 0; i < step->bodies.count; i++) {
    placed.bodies.items[i] = place_steps(state, &step->bodies.items[i]);
    evict_unpinned(state, (cursor){&placed.bodies.items[i], step}, &region);
  }
  TV_PUSH(state->arena, at.out, placed);
  for (int i = 0; i < region.outer_slots.count; i++) {
    unpin(region.outer_slots.items[i].entry, step);
    free_if_dead(state, at, region.outer_slots.items[i].entry);
  }
}

static tv_steps place_steps(evictor *state, const tv_steps *steps) {
  tv_steps placed = {0};
  for (int i = 0; i < steps->count; i++)
    (steps->items[i].bodies.count ? place_control_step
                                  : place_simple_step)(state, (cursor){&placed, &steps->items[i]});
  return placed;
}

static bool starts_with_contents(const tv_plan *plan, tv_place place) {
  return place.space == TV_SPACE_RESULT ? plan->results.items[place.index].donor >= 0
                                        : place.space != TV_SPACE_ARENA;
}

tv_steps tv_evict_within(int64_t budget, const tv_plan_builder *from, const tv_steps *steps,
                         const tv_uses *uses, tv_plan_builder *to) {
  evictor state = {.arena = from->arena,
                   .from = from,
                   .to = to,
                   .by_slot = TV_NEW_ARRAY(from->arena, residency, from->slots.count),
                   .free_bytes = budget};
  for (int id = 0; id < from->slots.count; id++) {
    const tv_slot *slot = from->slots.items[id];
    state.by_slot[id] =
        (residency){.slot = slot,
                    .uses = &uses[id],
                    .device_copy = is_permanent(slot) ? new_slot(&state, slot, slot->place, false) : NULL,
                    .has_contents = starts_with_contents(from->plan, slot->place)};
  }
  return place_steps(&state, steps);
}
