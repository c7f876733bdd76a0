// Creates a client from its options, and destroys it when its last reference is released.
#include "runtime/client.h"

#include "base/os/clock.h"
#include "base/os/fork.h"
#include "device/host_memory.h"
#include "runtime/collective/rendezvous.h"
#include "runtime/device_list.h"
#include "runtime/environment.h"
#include "runtime/execute/exit_delay.h"
#include "runtime/execute/host_channels.h"
#include "runtime/execute/operation.h"

#include <stdlib.h>

static tv_status *add_host_memory(tv_client_device *device, tv_memory_kind kind) {
  tv_memory *memory = &device->memories[kind];
  *memory = (tv_memory){.device = device, .kind = kind};
  TV_TRY(tv_host_memory_create(device->backend, kind, &memory->backend));
  return tv_allocator_create(memory->backend, memory->backend->memory_bytes, &memory->allocator);
}

// A GPU's driver and display need some of its memory.
static int64_t default_memory_limit(const tv_device *backend) {
  enum { RESERVED_SHARE = 16, MAX_RESERVED_BYTES = 1 << 30 };
  int64_t reserved = tv_min(backend->memory_bytes / RESERVED_SHARE, MAX_RESERVED_BYTES);
  return backend->memory_bytes - (backend->shares_host_memory ? 0 : reserved);
}

static tv_status *set_up_device(tv_client_device *device) {
  int64_t asked = device->client->options.memory_limit;
  int64_t limit = asked ? asked : default_memory_limit(device->backend);
  device->backend->target.options.isolates_arrays = device->client->options.isolate_arrays;
  device->backend->target.options.verifies_passes = device->client->options.verify_passes;
  device->backend->target.options.allows_winograd = device->client->options.winograd;
  if (asked || !device->backend->is_host_memory)
    device->backend->target.options.memory_bytes = tv_min(limit, device->backend->memory_bytes);
  TV_TRY(tv_allocator_create(device->backend, limit, &device->allocator));
  device->memories[TV_MEMORY_DEVICE] =
      (tv_memory){.device = device, .backend = device->backend, .allocator = device->allocator};
  TV_TRY(add_host_memory(device, TV_MEMORY_PINNED_HOST));
  TV_TRY(add_host_memory(device, TV_MEMORY_UNPINNED_HOST));
  TV_TRY(tv_queue_create(&device->queue));
  if (device->backend->cores)
    tv_queue_bind(device->queue, device->backend->cores);
  return NULL;
}

// Takes over the options, the devices and the job, unless it returns NULL.
static tv_client *assemble(const tv_options *options, const tv_device_list *list, tv_job *job) {
  tv_client *client = calloc(1, sizeof *client + (size_t)list->count * sizeof client->devices[0]);
  if (!client)
    return NULL;
  atomic_init(&client->references, 1);
  client->options = *options;
  pthread_mutex_init(&client->mutex, NULL);
  pthread_cond_init(&client->progress, NULL);
  client->job = job;
  client->device_count = list->count;
  for (int id = 0; id < list->count; id++)
    client->devices[id] = (tv_client_device){
        .client = client, .id = (job ? job->first_device : 0) + id, .backend = list->devices[id]};
  return client;
}

static tv_status *find_devices(const tv_options *options, const tv_store *store, tv_device_list *out_list,
                               tv_job **out_job) {
  tv_status *status = tv_device_list_create(options, out_list);
  if (options->num_nodes <= 1)
    return status;
  tv_join_request application = {options, store, out_list->devices, out_list->count, status};
  return tv_status_first(status, tv_job_join(&application, out_job));
}

tv_status *tv_client_create(const tv_option_setting *settings, int setting_count, const tv_store *store,
                            tv_client **out_client) {
  *out_client = NULL;
  TV_TRY(tv_watch_for_forks());
  tv_prepare_exit_delay();
  tv_options options;
  tv_device_list list = {0};
  tv_status *status = tv_environment_read_options(settings, setting_count, &options);
  tv_job *job = NULL;
  if (!status)
    status = find_devices(&options, store, &list, &job);
  tv_client *client = status ? NULL : assemble(&options, &list, job);
  if (!client) {
    for (int i = 0; i < list.count; i++)
      list.devices[i]->functions->destroy(list.devices[i]);
    tv_job_destroy(job);
    tv_options_clear(&options);
    return status ? status : tv_out_of_memory();
  }

  client->serves_framework = store != NULL;
  for (int id = 0; id < client->device_count && !status; id++)
    status = set_up_device(&client->devices[id]);
  if (status)
    tv_client_release(client);
  else
    *out_client = client;
  return status;
}

// The caller holds the client's mutex.
static bool may_abandon(const tv_client *client) {
  for (int id = 0; id < client->device_count; id++)
    for (const tv_operation *each = LIST_FIRST(&client->devices[id].unfinished); each;
         each = LIST_NEXT(each, among_unfinished))
      if (each->calls_back)
        return false;
  return client->long_loop_count > 0 && !client->job;
}

// A loop within one kernel cannot be cancelled, so after a second timeout it is left to run.
static void wait_until_idle(tv_client *client) {
  enum { GRACE_NANOSECONDS = 1000 * 1000 * 1000 };
  bool gives_up = false;
  pthread_mutex_lock(&client->mutex);
  while (client->active_count > 0 && !gives_up) {
    struct timespec deadline = tv_deadline_after(GRACE_NANOSECONDS);
    if (pthread_cond_timedwait(&client->progress, &client->mutex, &deadline) != 0 && may_abandon(client))
      gives_up = atomic_exchange(&client->is_abandoned, true);
  }
  pthread_mutex_unlock(&client->mutex);
  if (gives_up)
    return;
  // The last operations may still be calling the host back.
  for (int id = 0; id < client->device_count; id++) {
    tv_queue_drain(client->devices[id].queue);
    for (int i = 0; i < TV_MAX_SPARE_QUEUES && client->devices[id].spare_queues[i]; i++)
      tv_queue_drain(client->devices[id].spare_queues[i]);
    tv_queue_drain(client->devices[id].callback_queue);
    tv_queue_drain(client->devices[id].completion_queue);
    tv_queue_drain(client->devices[id].transfer_queue);
  }
}

void tv_client_close(tv_client *client) {
  if (!tv_on_queue_thread() && !tv_thread_is_in_callback())
    wait_until_idle(client);
  tv_client_release(client);
}

void tv_client_retain(tv_client *client) {
  atomic_fetch_add_explicit(&client->references, 1, memory_order_relaxed);
}

static void remove_host_memory(tv_memory *memory) {
  tv_allocator_destroy(memory->allocator);
  if (memory->backend)
    memory->backend->functions->destroy(memory->backend);
}

void tv_client_release(tv_client *client) {
  if (atomic_fetch_sub(&client->references, 1) > 1)
    return;
  tv_forget_incomplete_runs(client);
  for (int id = 0; id < client->device_count; id++) {
    tv_client_device *device = &client->devices[id];
    tv_queue_destroy(device->queue);
    for (int i = 0; i < TV_MAX_SPARE_QUEUES; i++)
      tv_queue_destroy(device->spare_queues[i]);
    tv_queue_destroy(device->callback_queue);
    tv_queue_destroy(device->completion_queue);
    tv_queue_destroy(device->transfer_queue);
    remove_host_memory(&device->memories[TV_MEMORY_PINNED_HOST]);
    remove_host_memory(&device->memories[TV_MEMORY_UNPINNED_HOST]);
    tv_allocator_destroy(device->allocator);
    device->backend->functions->destroy(device->backend);
  }
  pthread_cond_destroy(&client->progress);
  pthread_mutex_destroy(&client->mutex);
  tv_job_destroy(client->job);
  tv_options_clear(&client->options);
  free(client);
}
