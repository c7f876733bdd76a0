// Low-memory plans are cached in a linked list that the original plan owns. Budgets are rounded down to a few
// sizes, so that small changes in free memory do not cause a compilation on every run.
#include "runtime/executable/low_memory_plan.h"

#include "program/plan/memory_use.h"
#include "runtime/execute/arenas.h"
#include "runtime/execute/setup.h"

// The highest of 4, 5, 6 or 7 times a power of two that is no more than `bytes`.
static int64_t round_budget_down(int64_t bytes) {
  int64_t unit = 1;
  while (bytes / unit >= 8)
    unit *= 2;
  return bytes / unit * unit;
}

// Returns NULL if no plan is so small.
static tv_status *compile_within(const tv_loaded_plan *first, const tv_executable_source *source,
                                 int64_t budget, tv_loaded_plan **out_low_memory) {
  tv_target target = first->device->backend->target;
  target.options.memory_bytes = tv_persistent_bytes(first->memory) + budget;
  TV_TRY(tv_loaded_plans_create(&first->device, 1, target, source->input, out_low_memory));
  if ((*out_low_memory)->memory.temporaries > budget) {
    tv_loaded_plan_destroy(*out_low_memory);
    *out_low_memory = NULL;
  }
  return NULL;
}

static void append(tv_loaded_plan *chain, tv_loaded_plan *low_memory) {
  for (tv_loaded_plan *next = NULL; !atomic_compare_exchange_strong(&chain->low_memory, &next, low_memory);
       next = NULL)
    chain = next;
}

// Returns NULL if there is none.
static tv_status *plan_within(tv_loaded_plan *first, const tv_executable_source *source, int64_t room,
                              tv_loaded_plan **out_low_memory) {
  for (*out_low_memory = first; (*out_low_memory = atomic_load(&(*out_low_memory)->low_memory));)
    if ((*out_low_memory)->memory.temporaries <= room)
      return NULL;
  room -= first->memory.constants; // a new plan has its own
  if (room <= atomic_load(&first->insufficient_room))
    return NULL;
  TV_TRY(compile_within(first, source, round_budget_down(room), out_low_memory));
  if (!*out_low_memory)
    TV_TRY(compile_within(first, source, room, out_low_memory));
  if (*out_low_memory)
    append(first, *out_low_memory);
  else
    atomic_store(&first->insufficient_room, room);
  return NULL;
}

tv_status *tv_run_in_less_memory(tv_loaded_plan *loaded, const tv_executable_source *source,
                                 const tv_frame *frame, tv_status *shortage) {
  const tv_client_device *device = loaded->device;
  int64_t room = tv_allocator_measure_room(device->allocator, loaded->memory.temporaries);
  if (!device->backend->target.options.memory_bytes || room >= loaded->memory.temporaries)
    return shortage;
  tv_loaded_plan *low_memory;
  tv_status *status = plan_within(loaded, source, room, &low_memory);
  if (status || !low_memory)
    return tv_status_first(shortage, status);
  tv_status_free(shortage);
  TV_TRY(tv_ensure_set_up(low_memory, frame));
  return tv_run_in_own_arenas(low_memory, *frame);
}
