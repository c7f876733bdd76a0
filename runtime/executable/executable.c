// Keeps a loaded plan for each device on which a program has been asked to run.
#include "runtime/executable/executable.h"

#include "base/map.h"
#include "runtime/device_list.h"

#include <stdlib.h>

struct tv_executable {
  atomic_int references;
  tv_client *client;
  tv_placement *placement;
  uint64_t hash;
  tv_loaded_plan *primary;
  tv_executable_source *source;
  pthread_mutex_t mutex;   // guards the `plans` of devices outside the assignment
  tv_loaded_plan *plans[]; // by the device's index in the client
};

static tv_loaded_plan **plan_of(tv_executable *executable, const tv_client_device *device) {
  return &executable->plans[device - executable->client->devices];
}

// For the participant `first`, and all later ones that have its target.
static tv_status *load_alike(tv_executable *executable, int first, tv_source source) {
  const tv_placement *placement = executable->placement;
  tv_client_device *devices[TV_MAX_DEVICES] = {placement->devices[first]};
  tv_loaded_plan *loaded[TV_MAX_DEVICES];
  int count = 1;
  for (int participant = first + 1; participant < tv_participant_count(&placement->assignment);
       participant++) {
    tv_client_device *device = placement->devices[participant];
    if (device && tv_targets_equal(&device->backend->target, &devices[0]->backend->target))
      devices[count++] = device;
  }
  TV_TRY(tv_loaded_plans_create(devices, count, devices[0]->backend->target, source, loaded));
  for (int i = 0; i < count; i++)
    *plan_of(executable, devices[i]) = loaded[i];
  executable->primary = executable->primary ? executable->primary : loaded[0];
  return NULL;
}

static tv_status *load_participants(tv_executable *executable, const tv_assignment *assignment,
                                    tv_source source) {
  tv_client *client = executable->client;
  TV_TRY(tv_placement_create(client, assignment, &executable->placement));
  const tv_placement *placement = executable->placement;
  int count = tv_participant_count(assignment);
  source.grid.support = tv_support_among(placement->copies_directly, tv_spans_processes(placement));
  for (int participant = 0; participant < count; participant++)
    if (placement->devices[participant] && !*plan_of(executable, placement->devices[participant]))
      TV_TRY(load_alike(executable, participant, source));
  // A process that has none of the devices must still describe the program.
  if (!executable->primary) {
    TV_TRY(tv_loaded_plans_create(&(tv_client_device *){client->devices}, 1, client->devices->backend->target,
                                  source, executable->plans));
    executable->primary = executable->plans[0];
  }
  if (tv_spans_processes(placement))
    executable->hash = (client->options.compare_programs ? executable->primary->plan->fingerprint : 0) ^
                       tv_hash_bytes(assignment->device_ids, (size_t)count * sizeof(int));
  return tv_executable_source_create(source, &executable->primary->device->backend->target,
                                     &executable->source);
}

tv_status *tv_executable_create(tv_client *client, const tv_assignment *assignment, tv_source source,
                                tv_executable **out_executable) {
  *out_executable = NULL;
  tv_executable *executable =
      calloc(1, sizeof *executable + (size_t)client->device_count * sizeof(tv_loaded_plan *));
  if (!executable)
    return tv_out_of_memory();
  atomic_init(&executable->references, 1);
  pthread_mutex_init(&executable->mutex, NULL);
  executable->client = client;
  tv_client_retain(client);

  tv_status *status = load_participants(executable, assignment, source);
  if (status)
    tv_executable_release(executable);
  else
    *out_executable = executable;
  return status;
}

tv_executable *tv_executable_retain(tv_executable *executable) {
  atomic_fetch_add_explicit(&executable->references, 1, memory_order_relaxed);
  return executable;
}

void tv_executable_release(tv_executable *executable) {
  if (!executable || atomic_fetch_sub(&executable->references, 1) > 1)
    return;
  for (int id = 0; id < executable->client->device_count; id++)
    tv_loaded_plan_destroy(executable->plans[id]);
  tv_client_release(executable->client);
  pthread_mutex_destroy(&executable->mutex);
  tv_executable_source_release(executable->source);
  free(executable->placement);
  free(executable);
}

const tv_placement *tv_executable_placement(const tv_executable *executable) {
  return executable->placement;
}

tv_executable_source *tv_executable_source_of(const tv_executable *executable) {
  return executable->source;
}

uint64_t tv_executable_hash(const tv_executable *executable) {
  return executable->hash;
}

const tv_loaded_plan *tv_executable_primary_plan(const tv_executable *executable) {
  return executable->primary;
}

tv_status *tv_executable_plan_for(tv_executable *executable, tv_client_device *device,
                                  tv_loaded_plan **out_loaded) {
  if (device->client != executable->client)
    return tv_error(TV_INVALID_ARGUMENT, "the device belongs to another client; compile the program there");

  tv_loaded_plan **plan = plan_of(executable, device);
  if (tv_participant_on(executable->placement, device) >= 0) {
    *out_loaded = *plan;
    return NULL;
  }
  if (tv_participant_count(&executable->placement->assignment) > 1)
    return tv_error(TV_INVALID_ARGUMENT,
                    "device %d is not in the device assignment of %s; choose one that is", device->id,
                    executable->primary->plan->name);
  pthread_mutex_lock(&executable->mutex);
  tv_status *status =
      *plan ? NULL
            : tv_loaded_plans_create(&device, 1, device->backend->target, executable->source->input, plan);
  *out_loaded = *plan;
  pthread_mutex_unlock(&executable->mutex);
  return status;
}
