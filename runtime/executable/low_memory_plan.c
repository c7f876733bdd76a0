// The leaner plans hang from the first in a chain, which lasts as long as that. Their budgets are steps of a
// ladder, so that a device whose room changes a little from run to run does not compile each time.
#include "runtime/executable/low_memory_plan.h"

#include "program/plan/memory_use.h"
#include "runtime/execute/arenas.h"

#include <stdlib.h>

static int64_t temporaries_of(const tv_loaded_plan *loaded) {
  return tv_plan_memory_use(loaded->plan).device.temporaries;
}

// The highest of 4, 5, 6 or 7 times a power of two that is no more than `bytes`.
static int64_t rung_below(int64_t bytes) {
  int64_t unit = 1;
  while (bytes / unit >= 8)
    unit *= 2;
  return bytes / unit * unit;
}

// Gives NULL if no plan is so small.
static tv_status *compile_within(const tv_loaded_plan *first, const tv_recipe *recipe, int64_t budget,
                                 tv_loaded_plan **out_leaner) {
  tv_target target = first->device->backend->target;
  target.memory_bytes = tv_persistent_bytes(tv_plan_memory_use(first->plan).device) + budget;
  TV_TRY(tv_loaded_plans_create(&first->device, 1, target, recipe->source, out_leaner));
  if (temporaries_of(*out_leaner) > budget) {
    tv_loaded_plan_destroy(*out_leaner);
    *out_leaner = NULL;
  }
  return NULL;
}

static void append(tv_loaded_plan *chain, tv_loaded_plan *leaner) {
  for (tv_loaded_plan *next = NULL; !atomic_compare_exchange_strong(&chain->leaner, &next, leaner);
       next = NULL)
    chain = next;
}

// Gives NULL if there is none.
static tv_status *plan_within(tv_loaded_plan *first, const tv_recipe *recipe, int64_t room,
                              tv_loaded_plan **out_leaner) {
  for (*out_leaner = first; (*out_leaner = atomic_load(&(*out_leaner)->leaner));)
    if (temporaries_of(*out_leaner) <= room)
      return NULL;
  room -= tv_plan_memory_use(first->plan).device.constants; // a new plan has its own
  if (room <= atomic_load(&first->hopeless_room))
    return NULL;
  TV_TRY(compile_within(first, recipe, rung_below(room), out_leaner));
  if (!*out_leaner)
    TV_TRY(compile_within(first, recipe, room, out_leaner));
  if (*out_leaner)
    append(first, *out_leaner);
  else
    atomic_store(&first->hopeless_room, room);
  return NULL;
}

static tv_status *run_instead(const tv_loaded_plan *leaner, tv_frame frame) {
  const tv_plan *plan = leaner->plan;
  size_t arena_count = (size_t)plan->arena_bytes.count;
  size_t address_count = (size_t)leaner->max_place_count + (size_t)plan->double_buffers.count;
  tv_address *addresses = calloc(1, address_count * sizeof *addresses + 2 * arena_count * sizeof(void *) + 1);
  if (!addresses)
    return tv_out_of_memory();
  void **handles = (void **)(addresses + address_count);
  tv_allocation **arenas = (tv_allocation **)(handles + arena_count);
  tv_use_plan(&frame, leaner, handles, addresses);
  tv_status *status = tv_allocate_arenas(leaner->device, plan, arenas, handles);
  if (!status)
    status = tv_run_plan(&frame);
  status = tv_finish_run(&frame, status);
  tv_release_arenas(plan, arenas);
  free(addresses);
  return status;
}

tv_status *tv_run_in_less_memory(tv_loaded_plan *loaded, const tv_recipe *recipe, const tv_frame *frame,
                                 tv_status *shortage) {
  const tv_client_device *device = loaded->device;
  int64_t room = tv_allocator_read_statistics(device->allocator).room_bytes;
  if (!device->backend->target.memory_bytes || room >= temporaries_of(loaded))
    return shortage;
  tv_loaded_plan *leaner;
  tv_status *status = plan_within(loaded, recipe, room, &leaner);
  if (status || !leaner)
    return tv_status_first(shortage, status);
  tv_status_free(shortage);
  return run_instead(leaner, *frame);
}
