// Hands a compiled program's kernels and constants to the device, and keeps only the plan.
#include "runtime/executable/loaded_plan.h"

#include "base/integers.h"
#include "program/plan/traffic.h"
#include "runtime/execute/foreign_calls.h"

#include <stdlib.h>

enum { LONG_LOOP_TRIP_COUNT = 1 << 20 };

static const int64_t long_loop_work = INT64_C(1) << 32; // in cycles, which a loop with no known end exceeds

static void scan_steps(tv_loaded_plan *loaded, const tv_steps *steps) {
  for (int i = 0; i < steps->count; i++) {
    const tv_step *step = &steps->items[i];
    int place_count = 0;
    for (int together = 0; together <= step->concurrent_count; together++)
      place_count += step[together].places.count;
    loaded->max_place_count = (int)tv_max(loaded->max_place_count, place_count);
    loaded->has_collectives |= step->kind == TV_STEP_COLLECTIVE;
    loaded->calls_host |= step->kind == TV_STEP_HOST_CALL;
    loaded->has_long_loop |= step->kind == TV_STEP_WHILE && (loaded->plan->work >= long_loop_work ||
                                                             step->trip_count >= LONG_LOOP_TRIP_COUNT);
    for (int body = 0; body < step->bodies.count; body++)
      scan_steps(loaded, &step->bodies.items[body]);
  }
}

static bool has_arrays_on_host(const tv_plan *plan) {
  bool found = plan->host_arena_count > 0;
  for (int i = 0; i < plan->parameters.count; i++)
    found |= tv_is_on_host(plan, (tv_place){TV_SPACE_PARAMETER, i, 0});
  for (int i = 0; i < plan->results.count; i++)
    found |= tv_is_on_host(plan, (tv_place){TV_SPACE_RESULT, i, 0});
  return found;
}

static tv_status *upload_constants(void *context) {
  tv_loaded_plan *loaded = context;
  tv_device *device = tv_transfer_device(loaded->device->backend);
  int count = loaded->plan->constants.count;
  loaded->constants = TV_NEW_ARRAY(&loaded->arena, tv_allocation *, count);
  loaded->constant_handles = TV_NEW_ARRAY(&loaded->arena, void *, count);
  loaded->constant_count = count;
  for (int i = 0; i < count; i++) {
    const tv_plan_constants *block = &loaded->plan->constants.items[i];
    TV_TRY(tv_allocate(loaded->device->allocator, block->bytes, TV_LIFETIME_OPEN, TV_USE_ANYWHERE,
                       &loaded->constants[i]));
    void *handle = loaded->constant_handles[i] = tv_allocation_handle(loaded->constants[i]);
    if (block->bytes > 0 && !block->is_precomputed)
      TV_TRY(device->functions->write(device, (tv_address){handle, 0}, block->data, block->bytes));
  }
  return NULL;
}

static tv_status *load(tv_client_device *owner, const tv_plan *plan, bool borrows_plan,
                       tv_loaded_plan **out_loaded) {
  tv_device *device = owner->backend;
  tv_loaded_plan *loaded = *out_loaded = calloc(1, sizeof *loaded);
  if (!loaded)
    return tv_out_of_memory();
  pthread_mutex_init(&loaded->setup_mutex, NULL);
  loaded->device = owner;
  loaded->plan = plan;
  loaded->borrows_plan = borrows_plan;
  loaded->memory = tv_plan_memory_use(plan).device;
  scan_steps(loaded, &plan->steps);
  loaded->stays_on_device = !loaded->calls_host && !loaded->has_collectives && !has_arrays_on_host(plan);
  for (int i = 0; i < plan->kernels.count; i++)
    loaded->has_long_loop |= plan->kernels.items[i]->work >= long_loop_work;
  atomic_init(&loaded->expected_work, tv_max(plan->work, plan->setup ? plan->setup->work : 0));
  atomic_init(&loaded->awaits_setup, plan->setup != NULL);
  if (!borrows_plan)
    TV_TRY(tv_link_foreign_calls(plan, loaded->device));
  TV_TRY(tv_arena_run(&loaded->arena, upload_constants, loaded));
  if (plan->setup) {
    TV_TRY(load(owner, plan->setup, true, &loaded->setup));
    loaded->has_long_setup = loaded->setup->has_long_loop;
  }
  if (plan->kernels.count == 0)
    return NULL;
  return device->functions->load(device, plan->kernels.items, plan->kernels.count, &loaded->program);
}

static int largest_group_size(const tv_plan *plan) {
  int largest = plan->setup ? largest_group_size(plan->setup) : 0;
  for (int i = 0; i < plan->kernels.count; i++)
    largest = (int)tv_max(largest, plan->kernels.items[i]->group_size);
  return largest;
}

// Only a built kernel tells how large its work-groups may be. If the device refuses them, this gives
// neither a plan nor an error, and shrinks the target's.
static tv_status *try_target(tv_client_device *const *devices, int count, tv_target *target, tv_source source,
                             tv_loaded_plan **out_loaded) {
  tv_compilation compilation;
  tv_status *status = tv_compile_for(devices[0], target, source, &compilation);
  int group_size =
      status ? 0 : (int)tv_min(largest_group_size(compilation.plan), target->hardware.max_group_size);
  for (int i = 0; i < count && !status; i++)
    status = load(devices[i], compilation.plan, i > 0, &out_loaded[i]);
  if (out_loaded[0]) {
    out_loaded[0]->plan_arena = compilation.plan_arena;
    compilation.plan_arena = (tv_arena){0};
  }
  tv_compilation_clear(&compilation);
  if (!status)
    return NULL;
  for (int i = 0; i < count; i++) {
    tv_loaded_plan_destroy(out_loaded[i]);
    out_loaded[i] = NULL;
  }
  if (tv_status_code(status) != TV_OUT_OF_RANGE || group_size <= 1)
    return status;
  tv_status_free(status);
  target->hardware.max_group_size = (int)tv_round_up_to_power_of_two(group_size) / 2;
  return NULL;
}

tv_status *tv_loaded_plans_create(tv_client_device *const *devices, int count, tv_target target,
                                  tv_source source, tv_loaded_plan **out_loaded) {
  for (int i = 0; i < count; i++)
    out_loaded[i] = NULL;
  while (!*out_loaded)
    TV_TRY(try_target(devices, count, &target, source, out_loaded));
  return NULL;
}

void tv_loaded_plan_destroy(tv_loaded_plan *loaded) {
  if (!loaded)
    return;
  tv_device *device = loaded->device->backend;
  tv_loaded_plan_destroy(atomic_load(&loaded->low_memory));
  tv_loaded_plan_destroy(loaded->setup);
  pthread_mutex_destroy(&loaded->setup_mutex);
  if (!loaded->borrows_plan)
    tv_unlink_foreign_calls(loaded->plan);
  if (loaded->program)
    device->functions->unload(device, loaded->program);
  for (int i = 0; i < loaded->constant_count; i++)
    tv_allocation_release(loaded->constants[i]);
  tv_arena_clear(&loaded->arena);
  tv_arena_clear(&loaded->plan_arena);
  free(loaded);
}
