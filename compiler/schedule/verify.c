// Derives each slot's live interval from the final steps, independently of buffer assignment. A slot lives
// from its first use to its last; through every loop that it enters, leaves or is carried around; until the
// concurrent launches or overlapped collectives that use it have ended; and as long as any slot with which it
// swaps memory. A sweep by interval start then finds overlaps.
#include "compiler/schedule/verify.h"

#include "base/map.h"
#include "compiler/schedule/plan_builder.h"
#include "program/kernel/verify.h"

#include <stdlib.h>

typedef struct loop {
  const struct loop *outer;
  int first, last;
} loop;

typedef struct live_range {
  const tv_slot *slot;
  tv_place place;
  int first, last;
  const loop *first_loop, *last_loop; // the innermost around those uses
  bool starts_with_read;
  int readers, writers;            // among the steps in flight
  struct live_range *swapped_with; // union-find
} live_range;

typedef TV_LIST(live_range *) live_ranges;

// The slots that steps in flight read and write.
typedef struct {
  live_ranges read, written;
} in_flight;

typedef struct {
  tv_arena *arena;
  const tv_plan *plan;
  tv_map by_slot;
  live_ranges ranges;
  int now;
} verifier;

// -1 if there is no such allocation.
static int64_t allocation_bytes(const tv_plan *plan, tv_place place) {
  int i = place.index;
  if (i < 0)
    return -1;
  if (place.space == TV_SPACE_PARAMETER)
    return i < plan->parameters.count ? plan->parameters.items[i].bytes : -1;
  if (place.space == TV_SPACE_RESULT)
    return i < plan->results.count ? plan->results.items[i].bytes : -1;
  if (place.space == TV_SPACE_CONSTANTS)
    return i < plan->constants.count ? plan->constants.items[i].bytes : -1;
  return place.space == TV_SPACE_ARENA && i < plan->arena_bytes.count ? plan->arena_bytes.items[i] : -1;
}

// An entry counts as its whole table.
static tv_place start_of_slot(const tv_plan *plan, tv_place place) {
  return place.space == TV_SPACE_CURSOR ? plan->cursors.items[place.index] : tv_initial_place(plan, place);
}

static live_range *range_of(verifier *check, const tv_step *step, int place) {
  const tv_slot *table = step->slots[place]->table, *slot = table ? table : step->slots[place];
  void **found = tv_map_place(check->arena, &check->by_slot, &slot->id, sizeof slot->id);
  if (!*found) {
    live_range *range = *found = TV_NEW(check->arena, live_range);
    *range = (live_range){.slot = slot, .place = start_of_slot(check->plan, step->places.items[place])};
    TV_PUSH(check->arena, &check->ranges, range);
  }
  return *found;
}

static live_range *swap_root(live_range *range) {
  while (range->swapped_with)
    range = range->swapped_with;
  return range;
}

// Each of these gives the rule that a step breaks, or NULL.

static const char *check_copy(const tv_step *step) {
  int count = step->places.count;
  if (count != 2 && (count != 3 || step->kind != TV_STEP_TRANSFER))
    return "it has the wrong number of places";
  for (int side = 0; side < 2; side++) {
    int64_t offset = count == 2 && side == step->offsets_destination ? step->offset : 0;
    if (offset < 0 || step->bytes > step->slots[side]->bytes - offset)
      return "it moves more bytes than a slot has";
  }
  return step->slots[0] == step->slots[1] ? "its source is its destination" : NULL;
}

static const char *check_loop(const tv_step *step) {
  int count = step->places.count, tests = step->tests_per_wait;
  if (step->bodies.count != 2 || (step->trip_count < 0 && count != 1 + (tests > 0)))
    return "it lacks a body or a condition";
  if (tests && (step->trip_count >= 0 || tests > TV_MOST_TESTS_PER_WAIT ||
                step->slots[1]->bytes < (tests + 1LL) * TV_TABLE_ENTRY_BYTES))
    return "it lacks flags for its tests";
  for (int i = 0; i < (step->trip_count < 0 ? tests > 0 : count); i++) {
    const tv_slot *table = step->slots[i]->table;
    if (!table || table->bytes / TV_TABLE_ENTRY_BYTES < (tests ? tests + 1 : tv_table_length(step)))
      return "it moves a cursor beyond its table";
  }
  return NULL;
}

static const char *check_operands(const tv_plan *plan, const tv_step *step) {
  const tv_place *places = step->places.items;
  int count = step->places.count;
  switch (step->kind) {
  case TV_STEP_LAUNCH:
    return step->kernel >= 0 && step->kernel < plan->kernels.count &&
                   count == plan->kernels.items[step->kernel]->arguments.count
               ? NULL
               : "its places do not match the arguments of a kernel";
  case TV_STEP_COPY:
  case TV_STEP_TRANSFER:
    return check_copy(step);
  case TV_STEP_SWAP:
    return count == 2 && places[0].space == TV_SPACE_DOUBLE_BUFFERED &&
                   places[1].space == TV_SPACE_DOUBLE_BUFFERED &&
                   step->slots[0]->bytes == step->slots[1]->bytes
               ? NULL
               : "it needs two double buffers of one size";
  case TV_STEP_RESTORE:
    return count == 1 && places[0].space == TV_SPACE_DOUBLE_BUFFERED ? NULL : "it needs a double buffer";
  case TV_STEP_WHILE:
    return check_loop(step);
  case TV_STEP_CASE:
    return step->bodies.count > 0 && count == 1 ? NULL : "it lacks a branch or an index";
  default:
    return NULL;
  }
}

static const char *check_use(verifier *check, const tv_step *step, int place, const loop *around) {
  const tv_plan *plan = check->plan;
  tv_place at = step->places.items[place];
  if (at.space == TV_SPACE_DOUBLE_BUFFERED && (at.index < 0 || at.index >= plan->double_buffers.count))
    return "a place lies outside its allocation";
  if (at.space == TV_SPACE_CURSOR && (at.index < 0 || at.index >= plan->cursors.count || at.offset < 0 ||
                                      at.offset > (TV_CURRENT_ENTRY + 1LL) * TV_TABLE_ENTRY_BYTES))
    return "a place lies outside its allocation";
  at = start_of_slot(plan, at);
  live_range *range = range_of(check, step, place);
  bool writes = tv_plan_step_writes(plan, step, place);
  if (at.offset < 0 || at.offset > allocation_bytes(plan, at) - range->slot->bytes)
    return "a place lies outside its allocation";
  if (at.space != range->place.space || at.index != range->place.index || at.offset != range->place.offset)
    return "a slot has two places";
  if (writes && (at.space == TV_SPACE_PARAMETER || at.space == TV_SPACE_CONSTANTS))
    return "it writes to a parameter or a constant";
  if (step->kind != TV_STEP_TRANSFER && tv_is_on_host(plan, at))
    return "only transfers may touch host memory";
  if (range->writers || (writes && range->readers))
    return "it races with a step that is still in flight";
  if (!range->first) {
    range->first = check->now;
    range->first_loop = around;
    range->starts_with_read = !writes;
  }
  range->last = check->now;
  range->last_loop = around;
  return NULL;
}

static tv_status *verify_uses(verifier *check, const tv_step *step, const loop *around) {
  const char *broken = check_operands(check->plan, step);
  check->now++;
  for (int i = 0; !broken && i < step->places.count; i++)
    broken = check_use(check, step, i, around);
  return broken ? tv_error(TV_INTERNAL, "step %d: %s", check->now, broken) : NULL;
}

static void start_flight(verifier *check, in_flight *flight, const tv_step *step) {
  for (int i = 0; i < step->places.count; i++) {
    live_range *range = range_of(check, step, i);
    bool writes = tv_plan_step_writes(check->plan, step, i);
    ++*(writes ? &range->writers : &range->readers);
    TV_PUSH(check->arena, writes ? &flight->written : &flight->read, range);
  }
}

static void end_flight(const verifier *check, in_flight *flight) {
  for (int writes = 0; writes < 2; writes++) {
    live_ranges *ranges = writes ? &flight->written : &flight->read;
    while (ranges->count) {
      live_range *range = ranges->items[--ranges->count];
      --*(writes ? &range->writers : &range->readers);
      range->last = check->now;
    }
  }
}

static tv_status *verify_steps(verifier *check, const tv_steps *steps, const loop *around);

static tv_status *verify_step(verifier *check, const tv_step *step, const loop *around) {
  if (step->kind == TV_STEP_WHILE && step->bodies.count == 2) {
    loop *own = TV_NEW(check->arena, loop);
    *own = (loop){.outer = around, .first = ++check->now};
    TV_TRY(verify_steps(check, &step->bodies.items[0], own));
    TV_TRY(verify_uses(check, step, own));
    TV_TRY(verify_steps(check, &step->bodies.items[1], own));
    own->last = check->now;
    return NULL;
  }
  TV_TRY(verify_uses(check, step, around));
  for (int i = 0; i < step->bodies.count; i++)
    TV_TRY(verify_steps(check, &step->bodies.items[i], around));
  if (step->kind == TV_STEP_SWAP) {
    live_range *a = swap_root(range_of(check, step, 0)), *b = swap_root(range_of(check, step, 1));
    if (a != b)
      a->swapped_with = b;
  }
  return NULL;
}

static tv_status *verify_steps(verifier *check, const tv_steps *steps, const loop *around) {
  in_flight launches = {0}, collectives = {0};
  for (int i = 0, last_concurrent = -1; i < steps->count; i++) {
    const tv_step *step = &steps->items[i];
    TV_TRY(verify_step(check, step, around));
    if (step->concurrent_count)
      last_concurrent = i + step->concurrent_count;
    if (i <= last_concurrent && (step->kind != TV_STEP_LAUNCH || last_concurrent >= steps->count))
      return tv_error(TV_INTERNAL, "step %d: only launches of one block may be concurrent", check->now);
    if (i < last_concurrent)
      start_flight(check, &launches, step);
    else
      end_flight(check, &launches);
    if (step->is_overlapped)
      start_flight(check, &collectives, step);
    else if (step->kind == TV_STEP_WAIT || step->kind == TV_STEP_COLLECTIVE)
      end_flight(check, &collectives);
  }
  if (collectives.read.count || collectives.written.count)
    return tv_error(TV_INTERNAL, "step %d: nothing waits for an overlapped collective", check->now);
  return NULL;
}

static void extend(live_range *range, int first, int last) {
  range->first = (int)tv_min(range->first, first);
  range->last = (int)tv_max(range->last, last);
}

static void extend_over_loops(live_range *range) {
  int first = range->first, last = range->last;
  if (range->starts_with_read && range->first_loop)
    extend(range, range->first_loop->first, range->first_loop->last);
  for (const loop *left = range->first_loop; left && left->last < last; left = left->outer)
    extend(range, left->first, last);
  for (const loop *entered = range->last_loop; entered && entered->first > first; entered = entered->outer)
    extend(range, first, entered->last);
}

static void extend_over_swaps(const live_ranges *ranges) {
  for (int i = 0; i < ranges->count; i++)
    extend(swap_root(ranges->items[i]), ranges->items[i]->first, ranges->items[i]->last);
  for (int i = 0; i < ranges->count; i++)
    extend(ranges->items[i], swap_root(ranges->items[i])->first, swap_root(ranges->items[i])->last);
}

static int compare_starts(const void *a, const void *b) {
  return (*(live_range *const *)a)->first - (*(live_range *const *)b)->first;
}

static bool lies_before(const live_range *a, const live_range *b) {
  return a->place.index != b->place.index ? a->place.index < b->place.index
                                          : a->place.offset + a->slot->bytes <= b->place.offset;
}

// `placed` has the latest slots of each part of the arenas, by address. A new slot replaces those that it
// overlaps, which must be dead.
static tv_status *verify_no_overlap(const live_ranges *by_start, live_range **placed) {
  for (int i = 0, count = 0; i < by_start->count; i++) {
    live_range *range = by_start->items[i];
    if (range->place.space != TV_SPACE_ARENA)
      continue;
    int begin = 0, end = count;
    while (begin < end) {
      int middle = (begin + end) / 2;
      if (lies_before(placed[middle], range))
        begin = middle + 1;
      else
        end = middle;
    }
    for (; end < count && !lies_before(range, placed[end]); end++)
      if (placed[end]->last >= range->first)
        return tv_error(TV_INTERNAL, "slots %d and %d overlap in arena %d, and both are live at step %d",
                        placed[end]->slot->id, range->slot->id, range->place.index, range->first);
    memmove(&placed[begin + 1], &placed[end], (size_t)(count - end) * sizeof(live_range *));
    placed[begin] = range;
    count += 1 - (end - begin);
  }
  return NULL;
}

tv_status *tv_verify_plan(tv_arena *arena, const tv_plan *plan) {
  for (int i = 0; i < plan->kernels.count; i++)
    TV_TRY(tv_verify_kernel(arena, plan->kernels.items[i]));
  verifier check = {.arena = arena, .plan = plan};
  TV_TRY(verify_steps(&check, &plan->steps, NULL));
  if (!check.ranges.count)
    return NULL;
  for (int i = 0; i < check.ranges.count; i++)
    extend_over_loops(check.ranges.items[i]);
  extend_over_swaps(&check.ranges);
  qsort(check.ranges.items, (size_t)check.ranges.count, sizeof(live_range *), compare_starts);
  return verify_no_overlap(&check.ranges, TV_NEW_ARRAY(arena, live_range *, check.ranges.count));
}
