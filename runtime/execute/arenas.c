#include "runtime/execute/arenas.h"

#include <stdlib.h>

void tv_release_arenas(const tv_plan *plan, tv_allocation **arenas) {
  for (int i = 0; i < plan->arena_bytes.count; i++) {
    tv_allocation_release(arenas[i]);
    arenas[i] = NULL;
  }
}

tv_status *tv_allocate_arenas(const tv_client_device *device, const tv_plan *plan, tv_first_use first_use,
                              tv_allocation **arenas, void **out_handles) {
  tv_status *status = NULL;
  for (int i = 0; i < plan->arena_bytes.count && !status; i++) {
    bool is_on_host = tv_is_on_host(plan, (tv_place){TV_SPACE_ARENA, i, 0});
    const tv_memory *memory = &device->memories[is_on_host ? TV_MEMORY_PINNED_HOST : TV_MEMORY_DEVICE];
    status =
        tv_allocate(memory->allocator, plan->arena_bytes.items[i], TV_LIFETIME_BRIEF, first_use, &arenas[i]);
    out_handles[i] = tv_allocation_handle(arenas[i]);
  }
  if (!status)
    return NULL;
  tv_release_arenas(plan, arenas);
  return plan->largest_temporaries
             ? tv_status_annotate(status, "allocating temporaries, of which the largest are %s",
                                  plan->largest_temporaries)
             : tv_status_annotate(status, "allocating temporaries");
}

tv_status *tv_run_in_own_arenas(const tv_loaded_plan *loaded, tv_frame frame) {
  const tv_plan *plan = loaded->plan;
  size_t arena_count = (size_t)plan->arena_bytes.count;
  size_t address_count = (size_t)loaded->max_place_count + (size_t)tv_moving_place_count(plan);
  tv_address *addresses = calloc(1, address_count * sizeof *addresses + 2 * arena_count * sizeof(void *) + 1);
  if (!addresses)
    return tv_out_of_memory();
  void **handles = (void **)(addresses + address_count);
  tv_allocation **arenas = (tv_allocation **)(handles + arena_count);
  tv_use_plan(&frame, loaded, handles, addresses);
  tv_status *status = tv_allocate_arenas(loaded->device, plan, TV_USE_ANYWHERE, arenas, handles);
  if (!status)
    status = tv_run_plan(&frame);
  status = tv_finish_run(&frame, status);
  tv_release_arenas(plan, arenas);
  free(addresses);
  return status;
}
