// The entries that make a client and list its devices.
#include "base/os/build_id.h"
#include "plugin/plugin.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
  const PJRT_Client_Create_Args *args;
  tv_bytes devices;
  tv_arena *arena;
  tv_client *client;
} creation;

// With no decimal point, which printf would take from the host's locale.
static const char *text_of_float(tv_arena *arena, double number) {
  return number == floor(number) ? tv_arena_printf(arena, "%.0f", number)
                                 : tv_arena_printf(arena, "%.0fe-6", number * 1e6);
}

// NULL for a type that no option has.
static const char *text_of(tv_arena *arena, const PJRT_NamedValue *value) {
  switch (value->type) {
  case PJRT_NamedValue_kString:
    return value->string_value ? tv_arena_string(arena, value->string_value, value->value_size) : "";
  case PJRT_NamedValue_kInt64:
    return tv_arena_printf(arena, "%" PRId64, value->int64_value);
  case PJRT_NamedValue_kFloat:
    return text_of_float(arena, value->float_value);
  case PJRT_NamedValue_kBool:
    return value->bool_value ? "true" : "false";
  default:
    return NULL;
  }
}

static tv_status *create_runtime(void *context) {
  creation *job = context;
  const PJRT_NamedValue *options = job->args->create_options;
  size_t count = job->args->num_options;
  if (count >= INT_MAX || (count > 0 && !options))
    return tv_error(TV_INVALID_ARGUMENT, "create_options does not hold the %zu options of num_options",
                    count);

  tv_option_setting *settings = TV_NEW_ARRAY(job->arena, tv_option_setting, count + 1);
  for (size_t i = 0; i < count; i++) {
    settings[i].name =
        options[i].name ? tv_arena_string(job->arena, options[i].name, options[i].name_size) : "";
    settings[i].value = text_of(job->arena, &options[i]);
    if (!settings[i].value)
      return tv_error(TV_INVALID_ARGUMENT, "the option %s must be a string or a number", settings[i].name);
  }
  if (job->devices.size > 0)
    settings[count++] = (tv_option_setting){
        "devices", tv_arena_string(job->arena, (const char *)job->devices.data, job->devices.size)};
  tv_host_store store;
  return tv_client_create(settings, (int)count, tv_store_of(job->args, &store), &job->client);
}

// One block: the client, its devices, and the two lists. NULL if there is no memory.
static PJRT_Client *wrap_client(tv_client *runtime) {
  int count = runtime->job ? runtime->job->all_devices.count : runtime->device_count;
  PJRT_Client *client =
      malloc(sizeof *client + (size_t)count * (sizeof(PJRT_Device) + sizeof(PJRT_Device *)) +
             (size_t)runtime->device_count * sizeof client->devices->memory_list);
  if (!client)
    return NULL;
  *client = (PJRT_Client){.runtime = runtime, .device_count = count};
  client->device_list = (PJRT_Device **)(client->devices + count);
  client->memory_list = (PJRT_Memory **)(client->device_list + count);
  for (int id = 0; id < count; id++) {
    PJRT_Device *device = client->device_list[id] = &client->devices[id];
    int place = id - runtime->devices[0].id;
    if (place < 0 || place >= runtime->device_count) {
      tv_describe_remote_device(device, client, id);
      continue;
    }
    tv_describe_device(device, client, &runtime->devices[place]);
    for (int kind = 0; kind < TV_MEMORY_KIND_COUNT; kind++)
      client->memory_list[place * TV_MEMORY_KIND_COUNT + kind] = device->memory_list[kind];
  }
  return client;
}

tv_status *tv_create_client(const PJRT_Client_Create_Args *args, tv_bytes devices, PJRT_Client **out_client) {
  tv_arena arena = {0};
  creation job = {.args = args, .devices = devices, .arena = &arena};
  tv_status *status = tv_arena_run(&arena, create_runtime, &job);
  tv_arena_clear(&arena);
  TV_TRY(status);
  PJRT_Client *client = wrap_client(job.client);
  if (!client) {
    tv_client_close(job.client);
    return tv_out_of_memory();
  }
  status = tv_describe_topology(client);
  if (status)
    tv_destroy_client(client);
  else
    *out_client = client;
  return status;
}

void tv_destroy_client(PJRT_Client *client) {
  if (!client)
    return;
  tv_client_close(client->runtime);
  tv_destroy_topology(client->topology);
  free(client);
}

tv_status *tv_PJRT_Client_Create(PJRT_Client_Create_Args *args) {
  return tv_create_client(args, (tv_bytes){0}, &args->client);
}

tv_status *tv_PJRT_Client_Destroy(PJRT_Client_Destroy_Args *args) {
  tv_destroy_client(args->client);
  return NULL;
}

const char *tv_platform_name(const PJRT_Client *client) {
  return client && client->runtime->options.platform_name ? "cpu" : "trivet";
}

tv_status *tv_PJRT_Client_PlatformName(PJRT_Client_PlatformName_Args *args) {
  return tv_give_text(tv_platform_name(args->client), &args->platform_name, &args->platform_name_size);
}

tv_status *tv_PJRT_Client_PlatformVersion(PJRT_Client_PlatformVersion_Args *args) {
  return tv_give_text(tv_platform_version(), &args->platform_version, &args->platform_version_size);
}

tv_status *tv_PJRT_Client_ProcessIndex(PJRT_Client_ProcessIndex_Args *args) {
  args->process_index = args->client->runtime->devices[0].host_handle->description.process;
  return NULL;
}

// Trivet watches its peers itself; but JAX aborts if this fails.
tv_status *tv_PJRT_Client_UpdateGlobalProcessInfo(PJRT_Client_UpdateGlobalProcessInfo_Args *args) {
  (void)args;
  return NULL;
}

tv_status *tv_PJRT_Client_Devices(PJRT_Client_Devices_Args *args) {
  args->devices = args->client->device_list;
  args->num_devices = (size_t)args->client->device_count;
  return NULL;
}

tv_status *tv_PJRT_Client_AddressableDevices(PJRT_Client_AddressableDevices_Args *args) {
  args->addressable_devices = args->client->device_list + args->client->runtime->devices[0].id;
  args->num_addressable_devices = (size_t)args->client->runtime->device_count;
  return NULL;
}

tv_status *tv_PJRT_Client_AddressableMemories(PJRT_Client_AddressableMemories_Args *args) {
  args->addressable_memories = args->client->memory_list;
  args->num_addressable_memories = (size_t)args->client->runtime->device_count * TV_MEMORY_KIND_COUNT;
  return NULL;
}

static tv_status *no_such_device(int64_t id, int count) {
  return tv_error(TV_INVALID_ARGUMENT,
                  "there is no device %" PRId64
                  "; this client's last is %d, and the option devices adds more",
                  id, count - 1);
}

tv_status *tv_find_device(PJRT_Client *client, int64_t id, PJRT_Device **out_device) {
  if (id < 0 || id >= client->device_count)
    return no_such_device(id, client->device_count);
  *out_device = &client->devices[id];
  return NULL;
}

tv_status *tv_PJRT_Client_LookupDevice(PJRT_Client_LookupDevice_Args *args) {
  return tv_find_device(args->client, args->id, &args->device);
}

tv_status *tv_PJRT_Client_LookupAddressableDevice(PJRT_Client_LookupAddressableDevice_Args *args) {
  const tv_client *runtime = args->client->runtime;
  if (args->local_hardware_id < 0 || args->local_hardware_id >= runtime->device_count)
    return no_such_device(args->local_hardware_id, runtime->device_count);
  args->addressable_device = runtime->devices[args->local_hardware_id].host_handle;
  return NULL;
}

tv_status *tv_PJRT_Client_DefaultDeviceAssignment(PJRT_Client_DefaultDeviceAssignment_Args *args) {
  int available = args->client->device_count;
  int64_t count = (int64_t)args->num_replicas * args->num_partitions;
  if (args->num_replicas < 1 || args->num_partitions < 1 || count > available)
    return tv_error(TV_INVALID_ARGUMENT,
                    "cannot assign %d replicas of %d partitions to this client's %d devices",
                    args->num_replicas, args->num_partitions, available);
  if (!args->default_assignment || args->default_assignment_size < (size_t)count)
    return tv_error(TV_INVALID_ARGUMENT, "default_assignment needs room for %" PRId64 " ids", count);
  for (int id = 0; id < count; id++)
    args->default_assignment[id] = id;
  return NULL;
}
