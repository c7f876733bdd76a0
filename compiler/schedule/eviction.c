// Each slot is a tenant, with a copy on the device, a home on the host, or both. When a step needs room, the
// tenant whose next use is furthest off leaves. A loop must find its tenants in the same place on every trip,
// so before a loop or a branch each one from outside is either held on the device throughout, or sent home,
// from where the bodies fetch it and to which they return it.
#include "compiler/schedule/eviction.h"

#include "compiler/cost/memory.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
  const tv_slot *slot;
  const tv_uses *uses;
  int past_uses;
  tv_slot *copy, *home; // in the new draft
  bool has_contents;
  bool is_home_stale;
  const tv_step *holder; // the step that keeps it on the device, if any
} tenant;

typedef TV_LIST(tenant *) tenants;

typedef struct {
  tv_arena *arena;
  const tv_plan_builder *from;
  tv_plan_builder *to;
  tenant *by_slot;
  tenants residents; // those with a copy that counts against the budget
  int64_t room;
} evictor;

// The steps being made, and the old one that they serve.
typedef struct {
  tv_steps *out;
  const tv_step *step;
} cursor;

static tenant *tenant_at(const evictor *state, const tv_step *step, int place) {
  return &state->by_slot[tv_step_slot(state->from, step, place)->id];
}

// The device's parameters, results and constants are always there, and outside the budget.
static bool is_permanent(const tv_slot *slot) {
  return slot->place.space != TV_SPACE_ARENA && !slot->is_on_host;
}

static bool can_move(const tenant *who) {
  return !who->holder && (who->slot->is_on_host || who->slot->bytes >= TV_MIN_SPILLED_BYTES);
}

static bool prefers_host(const evictor *state, const tenant *who) {
  return who->slot->is_on_host || who->slot->bytes > state->from->target->hardware.max_allocation_bytes;
}

static tv_slot *new_slot(const evictor *state, const tv_slot *old, tv_place place, bool is_on_host) {
  tv_slot *slot = tv_add_slot(state->to, old->bytes, place, NULL);
  slot->is_on_host = is_on_host;
  slot->value = old->value;
  return slot;
}

static tv_slot *home_of(const evictor *state, tenant *who) {
  if (!who->home)
    who->home = new_slot(state, who->slot, who->slot->place, true);
  return who->home;
}

static void add_transfer(const evictor *state, cursor at, const tv_slot *from, const tv_slot *to) {
  tv_step transfer = {.kind = TV_STEP_TRANSFER, .position = at.step->position, .bytes = from->bytes};
  TV_PUSH(state->arena, &transfer.places, (tv_place){.index = from->id});
  TV_PUSH(state->arena, &transfer.places, (tv_place){.index = to->id});
  TV_PUSH(state->arena, at.out, transfer);
}

static void drop_copy(evictor *state, tenant *who) {
  tenants *residents = &state->residents;
  int place = residents->count - 1;
  while (residents->items[place] != who)
    place--;
  residents->items[place] = residents->items[--residents->count];
  state->room += who->slot->bytes;
  who->copy = NULL;
  who->is_home_stale = false;
}

static void evict(evictor *state, cursor at, tenant *who) {
  if (who->is_home_stale)
    add_transfer(state, at, who->copy, home_of(state, who));
  drop_copy(state, who);
}

static void fetch(evictor *state, cursor at, tenant *who) {
  who->copy = new_slot(state, who->slot, (tv_place){.space = TV_SPACE_ARENA}, false);
  state->room -= who->slot->bytes;
  TV_PUSH(state->arena, &state->residents, who);
  if (who->has_contents)
    add_transfer(state, at, home_of(state, who), who->copy);
}

// After its last use, only a result is worth bringing home.
static void retire_if_dead(evictor *state, cursor at, tenant *who) {
  if (!who->copy || who->holder || is_permanent(who->slot) || who->slot->last > at.step->last)
    return;
  who->is_home_stale &= who->slot->place.space == TV_SPACE_RESULT;
  evict(state, at, who);
}

// `now` never goes back.
static int next_use(tenant *who, int now) {
  while (who->past_uses < who->uses->count && who->uses->items[who->past_uses].moment < now)
    who->past_uses++;
  return who->past_uses < who->uses->count ? who->uses->items[who->past_uses].moment : INT_MAX;
}

// Gives up when all that are left are held.
static void make_room(evictor *state, cursor at, int64_t bytes) {
  int now = at.step->first;
  while (state->room < bytes) {
    tenant *furthest = NULL;
    for (int i = 0; i < state->residents.count; i++) {
      tenant *who = state->residents.items[i];
      if (can_move(who) && (!furthest || next_use(who, now) > next_use(furthest, now)))
        furthest = who;
    }
    if (!furthest)
      return;
    evict(state, at, furthest);
  }
}

static void hold(tenant *who, const tv_step *step) {
  if (!who->holder)
    who->holder = step;
}

static void let_go(tenant *who, const tv_step *step) {
  if (who->holder == step)
    who->holder = NULL;
}

// A call may work in place, so it counts as writing all its arrays.
static bool may_write(const evictor *state, const tv_step *step, int place) {
  return step->call ? tenant_at(state, step, place)->slot->place.space != TV_SPACE_PARAMETER
                    : tv_step_writes(state->from, step, place);
}

// A copy puts a new array on the device, where a kernel is likely to want it next.
static bool wants_device(const evictor *state, const tv_step *step, int place) {
  const tenant *who = tenant_at(state, step, place);
  if (tv_needs_device(step, place) || !can_move(who))
    return true;
  bool is_whole = step->bytes == who->slot->bytes;
  bool goes_to_kernel = who->uses->count > 1 && who->uses->items[1].needs_device;
  return !who->has_contents && !prefers_host(state, who) &&
         (who->slot->bytes <= state->room || (is_whole && goes_to_kernel));
}

static void gather_operands(evictor *state, cursor at) {
  const tv_step *step = at.step;
  tenants missing = {0};
  int64_t missing_bytes = 0;
  for (int i = 0; i < step->places.count; i++) {
    tenant *who = tenant_at(state, step, i);
    if (who->holder == step || !wants_device(state, step, i))
      continue;
    hold(who, step);
    if (!who->copy) {
      TV_PUSH(state->arena, &missing, who);
      missing_bytes += who->slot->bytes;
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
    tenant *who = tenant_at(state, step, i);
    moved.places.items[i].index = (who->copy ? who->copy : home_of(state, who))->id;
    if (!who->copy)
      moved.kind = TV_STEP_TRANSFER;
  }
  return moved;
}

static void place_simple_step(evictor *state, cursor at) {
  const tv_step *step = at.step;
  gather_operands(state, at);
  TV_PUSH(state->arena, at.out, with_new_places(state, step));
  for (int i = 0; i < step->places.count; i++) {
    tenant *who = tenant_at(state, step, i);
    who->has_contents |= may_write(state, step, i);
    who->is_home_stale |= who->copy && may_write(state, step, i);
    let_go(who, step);
  }
  for (int i = 0; i < step->places.count; i++)
    retire_if_dead(state, at, tenant_at(state, step, i));
}

// A tenant from outside a loop or a branch, by how little it costs to leave it at home meanwhile.
typedef struct {
  tenant *who;
  enum { IDLE, STREAMED, NEEDED } need;
  int64_t urgency; // within a need, the lowest leaves first
  bool stays;
} visitor;

typedef struct {
  const tv_step *step;
  TV_LIST(visitor) visitors;
  tv_map seen;   // by slot id
  int64_t *load; // by moment from the step's first: the bytes that its bodies need, beside those that stay
} visit;

static bool is_within(const tv_step *step, int moment) {
  return moment >= step->first && moment <= step->last;
}

static void add_visitor(const evictor *state, visit *guests, tenant *who) {
  visitor guest = {who, IDLE, -(int64_t)next_use(who, guests->step->first), who->copy != NULL};
  for (int i = who->past_uses; i < who->uses->count && is_within(guests->step, who->uses->items[i].moment);
       i++) {
    guest.need = guest.need == NEEDED || who->uses->items[i].needs_device ? NEEDED : STREAMED;
    guest.urgency = -who->slot->bytes;
  }
  if (guest.need == STREAMED)
    guest.stays = !prefers_host(state, who) && (who->copy || !who->has_contents);
  guest.stays |= guest.need == NEEDED || !can_move(who);
  TV_PUSH(state->arena, &guests->visitors, guest);
}

// The load is still in differences here.
static void meet(const evictor *state, visit *guests, tenant *who) {
  const tv_slot *slot = who->slot;
  void **seen = tv_map_place(state->arena, &guests->seen, &slot->id, sizeof slot->id);
  if (*seen || is_permanent(slot))
    return;
  *seen = who;
  if (slot->first <= guests->step->first || slot->place.space != TV_SPACE_ARENA) {
    add_visitor(state, guests, who);
  } else if (!prefers_host(state, who)) {
    guests->load[slot->first - guests->step->first] += slot->bytes;
    guests->load[slot->last + 1 - guests->step->first] -= slot->bytes;
  }
}

static void meet_users(const evictor *state, visit *guests, const tv_step *step) {
  for (int i = 0; i < step->places.count; i++)
    meet(state, guests, tenant_at(state, step, i));
  for (int body = 0; body < step->bodies.count; body++)
    for (int i = 0; i < step->bodies.items[body].count; i++)
      meet_users(state, guests, &step->bodies.items[body].items[i]);
}

static int compare_visitors(const void *a, const void *b) {
  const visitor *first = a, *second = b;
  if (first->need != second->need)
    return (int)first->need - (int)second->need;
  if (first->urgency != second->urgency)
    return first->urgency < second->urgency ? -1 : 1;
  return first->who->slot->id - second->who->slot->id;
}

// Gives the highest load that the visitor's fetches raise.
static int64_t leave_at_home(visit *guests, visitor *guest) {
  const tenant *who = guest->who;
  int64_t peak = 0;
  guest->stays = false;
  for (int i = who->past_uses; i < who->uses->count && is_within(guests->step, who->uses->items[i].moment);
       i++)
    if (who->uses->items[i].needs_device)
      peak = tv_max(peak, guests->load[who->uses->items[i].moment - guests->step->first] += who->slot->bytes);
  return peak;
}

static void choose_who_stays(const evictor *state, visit *guests) {
  int64_t room = state->room, peak = 0;
  for (int i = 1; i <= guests->step->last - guests->step->first; i++)
    peak = tv_max(peak, guests->load[i] += guests->load[i - 1]);
  for (int i = 0; i < guests->visitors.count; i++) {
    const visitor *guest = &guests->visitors.items[i];
    room += ((guest->who->copy != NULL) - guest->stays) * guest->who->slot->bytes;
  }
  if (guests->visitors.count)
    qsort(guests->visitors.items, (size_t)guests->visitors.count, sizeof(visitor), compare_visitors);
  for (int i = 0; i < guests->visitors.count && room < peak; i++) {
    visitor *guest = &guests->visitors.items[i];
    if (guest->stays && can_move(guest->who)) {
      room += guest->who->slot->bytes;
      peak = tv_max(peak, leave_at_home(guests, guest));
    }
  }
}

static visit plan_visit(const evictor *state, const tv_step *step) {
  visit guests = {.step = step, .load = TV_NEW_ARRAY(state->arena, int64_t, step->last - step->first + 2)};
  for (int i = 0; i < step->places.count; i++)
    hold(tenant_at(state, step, i), step);
  meet_users(state, &guests, step);
  for (int i = 0; i < state->residents.count; i++)
    meet(state, &guests, state->residents.items[i]);
  choose_who_stays(state, &guests);
  return guests;
}

static void send_home(evictor *state, cursor at, const visit *guests) {
  for (int i = 0; i < guests->visitors.count; i++)
    if (!guests->visitors.items[i].stays && guests->visitors.items[i].who->copy)
      evict(state, at, guests->visitors.items[i].who);
}

static void settle_in(evictor *state, cursor at, const visit *guests) {
  send_home(state, at, guests);
  for (int i = 0; i < guests->visitors.count; i++) {
    const visitor *guest = &guests->visitors.items[i];
    if (guest->stays && !guest->who->copy)
      fetch(state, at, guest->who);
    if (guest->stays)
      hold(guest->who, at.step);
    guest->who->has_contents |= guest->need != IDLE; // from an earlier trip
  }
}

static tv_steps place_steps(evictor *state, const tv_steps *steps);

static void place_control_step(evictor *state, cursor at) {
  const tv_step *step = at.step;
  visit guests = plan_visit(state, step);
  settle_in(state, at, &guests);
  tv_step placed = with_new_places(state, step);
  placed.bodies.items = TV_NEW_ARRAY(state->arena, tv_steps, step->bodies.count);
  placed.bodies.capacity = step->bodies.count;
  for (int i = 0; i < step->bodies.count; i++) {
    placed.bodies.items[i] = place_steps(state, &step->bodies.items[i]);
    send_home(state, (cursor){&placed.bodies.items[i], step}, &guests);
  }
  TV_PUSH(state->arena, at.out, placed);
  for (int i = 0; i < guests.visitors.count; i++) {
    let_go(guests.visitors.items[i].who, step);
    retire_if_dead(state, at, guests.visitors.items[i].who);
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
                   .by_slot = TV_NEW_ARRAY(from->arena, tenant, from->slots.count),
                   .room = budget};
  for (int id = 0; id < from->slots.count; id++) {
    const tv_slot *slot = from->slots.items[id];
    state.by_slot[id] =
        (tenant){.slot = slot,
                 .uses = &uses[id],
                 .copy = is_permanent(slot) ? new_slot(&state, slot, slot->place, false) : NULL,
                 .has_contents = starts_with_contents(from->plan, slot->place)};
  }
  return place_steps(&state, steps);
}
