// Overlaps collectives with computation. A collective is hoisted above independent steps, and opens a window.
// Later independent steps run at once, while kernels and copies that depend on the window are deferred until
// it closes, with one wait for all its collectives:
//
//   all_reduce: a -> b; kernel0: b -> c; kernel1: d -> e
//     =>   start all_reduce: a -> b; kernel1: d -> e; wait; kernel0: b -> c
//
// The slots of those steps stay live until then, so a window's memory is bounded.
#include "compiler/schedule/overlap_collectives.h"

#include "base/integers.h"
#include "compiler/cost/collectives.h"
#include "program/plan/traffic.h"

typedef enum { UNUSED, READ, WRITTEN } slot_use;

typedef struct {
  const tv_plan_builder *builder;
  slot_use *uses; // by slot id: how the window's collectives and deferred steps use it
  tv_slots held;  // those that have a use
  int64_t held_bytes, most_held_bytes;
  tv_steps order, deferred;
  int now; // the latest program point of the steps in `order`
} window;

static bool is_collective(const tv_step *step) {
  return step->kind == TV_STEP_COLLECTIVE;
}

static slot_use use_of(const window *open, const tv_step *step, int place) {
  if (is_collective(step))
    return place < step->call->operand_count ? READ : WRITTEN;
  bool may_write = step->call || step->may_swap || tv_step_writes(open->builder, step, place);
  return may_write ? WRITTEN : READ;
}

static bool depends(const window *open, const tv_step *step) {
  for (int i = 0; i < step->places.count; i++) {
    slot_use earlier = open->uses[tv_step_slot(open->builder, step, i)->id];
    if (earlier == WRITTEN || (earlier == READ && use_of(open, step, i) == WRITTEN))
      return true;
  }
  for (int body = 0; body < step->bodies.count; body++)
    for (int i = 0; i < step->bodies.items[body].count; i++)
      if (depends(open, &step->bodies.items[body].items[i]))
        return true;
  return false;
}

static void hold_slots(window *open, const tv_step *step) {
  for (int i = 0; i < step->places.count; i++) {
    tv_slot *slot = tv_step_slot(open->builder, step, i);
    if (open->uses[slot->id] == UNUSED) {
      TV_PUSH(open->builder->arena, &open->held, slot);
      open->held_bytes += slot->place.space == TV_SPACE_ARENA ? tv_min(slot->bytes, INT64_MAX >> 16) : 0;
    }
    if (open->uses[slot->id] != WRITTEN)
      open->uses[slot->id] = use_of(open, step, i);
  }
}

static void close_window(window *open) {
  tv_arena *arena = open->builder->arena;
  if (!open->held.count)
    return;
  tv_step *latest = &open->order.items[open->order.count - 1];
  int now = open->now;
  if (is_collective(latest))
    latest->is_overlapped = false;
  else
    TV_PUSH(arena, &open->order, (tv_step){TV_STEP_WAIT, latest->position, .first = now, .last = now});
  for (int i = 0; i < open->held.count; i++) {
    open->held.items[i]->last = (int)tv_max(open->held.items[i]->last, now);
    open->uses[open->held.items[i]->id] = UNUSED;
  }
  for (int i = 0; i < open->deferred.count; i++) {
    open->deferred.items[i].last = (int)tv_max(open->deferred.items[i].last, now);
    TV_PUSH(arena, &open->order, open->deferred.items[i]);
  }
  open->held_bytes = open->held.count = open->deferred.count = 0;
}

static bool must_precede(const window *open, const tv_step *step, const tv_step *collective) {
  if (step->call || step->kind == TV_STEP_WAIT)
    return true;
  for (int i = 0; i < step->places.count; i++)
    for (int j = 0; j < collective->places.count; j++)
      if (tv_step_slot(open->builder, step, i) == tv_step_slot(open->builder, collective, j) &&
          (use_of(open, step, i) == WRITTEN || use_of(open, collective, j) == WRITTEN))
        return true;
  for (int body = 0; body < step->bodies.count; body++)
    for (int i = 0; i < step->bodies.items[body].count; i++)
      if (must_precede(open, &step->bodies.items[body].items[i], collective))
        return true;
  return false;
}

static void hoist_latest(window *open) {
  tv_step *place = &open->order.items[open->order.count - 1], collective = *place;
  int first = collective.first;
  for (int64_t left = tv_min(open->order.count - 1, TV_OVERLAP_LOOKBACK_STEPS);
       left > 0 && !must_precede(open, place - 1, &collective); left--, place--) {
    *place = place[-1];
    first = (int)tv_min(first, place->first);
  }
  *place = collective;
  for (int i = 0; i < collective.places.count; i++) {
    tv_slot *slot = tv_step_slot(open->builder, &collective, i);
    slot->first = (int)tv_min(slot->first, first);
  }
}

static void place_step(window *open, tv_step step) {
  bool is_full =
      open->held_bytes > open->most_held_bytes || open->deferred.count == TV_MAX_OVERLAP_DEFERRED_STEPS;
  bool is_dependent = open->held.count && depends(open, &step);
  if (is_dependent && !is_full && (step.kind == TV_STEP_LAUNCH || step.kind == TV_STEP_COPY)) {
    hold_slots(open, &step);
    TV_PUSH(open->builder->arena, &open->deferred, step);
    return;
  }
  if (is_dependent || (is_full && is_collective(&step)))
    close_window(open);
  open->now = step.last;
  step.is_overlapped = is_collective(&step);
  TV_PUSH(open->builder->arena, &open->order, step);
  if (!step.is_overlapped)
    return;
  bool is_first = !open->held.count;
  hold_slots(open, &step);
  if (is_first)
    open->most_held_bytes =
        tv_max(TV_OVERLAP_HELD_BYTES, TV_OVERLAP_HELD_BYTES_PER_BYTE_SENT * open->held_bytes);
  hoist_latest(open);
}

static void overlap_in(const tv_plan_builder *builder, slot_use *uses, tv_steps *steps) {
  for (int i = 0; i < steps->count; i++)
    for (int body = 0; body < steps->items[i].bodies.count; body++)
      overlap_in(builder, uses, &steps->items[i].bodies.items[body]);
  window open = {.builder = builder, .uses = uses};
  for (int i = 0; i < steps->count; i++)
    place_step(&open, steps->items[i]);
  close_window(&open);
  *steps = open.order;
}

void tv_overlap_collectives(const tv_plan_builder *builder, tv_steps *steps) {
  overlap_in(builder, TV_NEW_ARRAY(builder->arena, slot_use, builder->slots.count), steps);
}
