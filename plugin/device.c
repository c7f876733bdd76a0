// The entries for devices and their descriptions.
#include "plugin/plugin.h"
#include "runtime/execute/operation.h"

#include <stdio.h>
#include <string.h>

static PJRT_NamedValue named_value(const char *name, PJRT_NamedValue_Type type, size_t value_size) {
  return (PJRT_NamedValue){.struct_size = sizeof(PJRT_NamedValue),
                           .name = name,
                           .name_size = strlen(name),
                           .type = type,
                           .value_size = value_size};
}

static void add_text_attribute(PJRT_DeviceDescription *description, tv_device_fact fact) {
  PJRT_NamedValue *attribute = &description->attributes[description->attribute_count++];
  *attribute = named_value(fact.name, PJRT_NamedValue_kString, strlen(fact.text));
  attribute->string_value = fact.text;
}

void tv_name_device(PJRT_DeviceDescription *description, int id, tv_listed_device listed,
                    bool shows_process) {
  *description = (PJRT_DeviceDescription){.id = id,
                                          .process = listed.process,
                                          .backend = listed.backend,
                                          .kind = listed.name,
                                          .model = listed.name};
  char process[32] = "";
  if (shows_process)
    snprintf(process, sizeof process, "process_index=%d, ", listed.process);
  snprintf(description->short_text, sizeof description->short_text, "TrivetDevice(id=%d, %sbackend=%s)", id,
           process, listed.backend);
  snprintf(description->long_text, sizeof description->long_text, "trivet:%d (%s, %s)", id, listed.backend,
           listed.name);
  add_text_attribute(description, (tv_device_fact){"backend", listed.backend});
}

// In the place of XLA:CPU, a device has its names. Orbax finds a checkpoint's devices by the long text, and
// JAX allows arrays of strings and colocated Python only on the kind "cpu".
static void take_name_of_cpu_device(PJRT_Device *device) {
  PJRT_DeviceDescription *description = &device->description;
  if (!device->client->runtime->options.platform_name)
    return;
  snprintf(description->long_text, sizeof description->long_text, "cpu:%d", description->id);
  if (strcmp(description->backend, "cpu") == 0)
    description->kind = "cpu";
}

void tv_describe_remote_device(PJRT_Device *device, PJRT_Client *client, int id) {
  *device = (PJRT_Device){.client = client};
  tv_name_device(&device->description, id, client->runtime->job->all_devices.items[id], true);
  take_name_of_cpu_device(device);
}

tv_status *tv_check_addressable(const PJRT_Device *device) {
  return device->runtime ? NULL
                         : tv_error(TV_INVALID_ARGUMENT, "device %d belongs to process %d; ask there",
                                    device->description.id, device->description.process);
}

void tv_describe_device(PJRT_Device *device, PJRT_Client *client, tv_client_device *runtime) {
  const tv_device *backend = runtime->backend;
  int process = client->runtime->job ? (int)client->runtime->options.node_id : 0;
  *device = (PJRT_Device){.client = client, .runtime = runtime};
  tv_name_device(&device->description, runtime->id, (tv_listed_device){process, backend->kind, backend->name},
                 client->runtime->job != NULL);
  take_name_of_cpu_device(device);
  runtime->host_handle = device;
  for (int kind = 0; kind < TV_MEMORY_KIND_COUNT; kind++) {
    tv_describe_memory(&device->memories[kind], &runtime->memories[kind]);
    device->memory_list[kind] = &device->memories[kind].base;
  }

  PJRT_DeviceDescription *description = &device->description;
  PJRT_NamedValue *memory = &description->attributes[description->attribute_count++];
  *memory = named_value("memory_bytes", PJRT_NamedValue_kInt64, 1);
  memory->int64_value = backend->memory_bytes;
  for (int i = 0; i < TV_MAX_DEVICE_FACTS && backend->facts[i].text; i++)
    add_text_attribute(description, backend->facts[i]);
}

tv_status *tv_PJRT_DeviceDescription_Id(PJRT_DeviceDescription_Id_Args *args) {
  args->id = args->device_description->id;
  return NULL;
}

tv_status *tv_PJRT_DeviceDescription_ProcessIndex(PJRT_DeviceDescription_ProcessIndex_Args *args) {
  args->process_index = args->device_description->process;
  return NULL;
}

tv_status *tv_PJRT_DeviceDescription_Attributes(PJRT_DeviceDescription_Attributes_Args *args) {
  args->attributes = args->device_description->attributes;
  args->num_attributes = args->device_description->attribute_count;
  return NULL;
}

tv_status *tv_PJRT_DeviceDescription_Kind(PJRT_DeviceDescription_Kind_Args *args) {
  return tv_give_text(args->device_description->kind, &args->device_kind, &args->device_kind_size);
}

tv_status *tv_PJRT_DeviceDescription_DebugString(PJRT_DeviceDescription_DebugString_Args *args) {
  return tv_give_text(args->device_description->long_text, &args->debug_string, &args->debug_string_size);
}

tv_status *tv_PJRT_DeviceDescription_ToString(PJRT_DeviceDescription_ToString_Args *args) {
  return tv_give_text(args->device_description->short_text, &args->to_string, &args->to_string_size);
}

tv_status *tv_PJRT_Device_GetDescription(PJRT_Device_GetDescription_Args *args) {
  args->device_description = &args->device->description;
  return NULL;
}

// The attributes are the device's, but the host insists on a deleter.
static void keep_attributes(PJRT_Device_Attributes *attributes) {
  (void)attributes;
}

tv_status *tv_PJRT_Device_GetAttributes(PJRT_Device_GetAttributes_Args *args) {
  args->attributes = args->device->description.attributes;
  args->num_attributes = args->device->description.attribute_count;
  args->device_attributes = NULL;
  args->attributes_deleter = keep_attributes;
  return NULL;
}

tv_status *tv_PJRT_Device_IsAddressable(PJRT_Device_IsAddressable_Args *args) {
  args->is_addressable = args->device->runtime != NULL;
  return NULL;
}

tv_status *tv_PJRT_Device_LocalHardwareId(PJRT_Device_LocalHardwareId_Args *args) {
  const tv_client_device *device = args->device->runtime;
  args->local_hardware_id = device ? (int)(device - device->client->devices) : -1;
  return NULL;
}

tv_status *tv_PJRT_Device_AddressableMemories(PJRT_Device_AddressableMemories_Args *args) {
  args->memories = args->device->memory_list;
  args->num_memories = args->device->runtime ? TV_MEMORY_KIND_COUNT : 0;
  return NULL;
}

tv_status *tv_PJRT_Device_DefaultMemory(PJRT_Device_DefaultMemory_Args *args) {
  args->memory = args->device->memory_list[TV_MEMORY_DEVICE];
  return tv_check_addressable(args->device);
}

tv_status *tv_PJRT_Trivet_Device_OpenCL(PJRT_Trivet_Device_OpenCL_Args *args) {
  const tv_client_device *device = args->device->runtime;
  if (!device || !device->backend->functions->native_handles)
    return tv_error(TV_INVALID_ARGUMENT,
                    "%s is not an OpenCL device of this process; the option devices adds those",
                    args->device->description.long_text);
  tv_native_handles handles = device->backend->functions->native_handles(device->backend);
  args->context = handles.context;
  args->device_id = handles.device;
  args->queue = handles.queue;
  return NULL;
}

tv_status *tv_PJRT_Device_PoisonExecution(PJRT_Device_PoisonExecution_Args *args) {
  TV_TRY(tv_check_addressable(args->device));
  TV_TRY(tv_check_error_code(args->error_code));
  tv_status *poison = tv_host_status(args->error_code, args->error_message, args->error_message_size);
  args->poisoned = tv_poison_launches(args->device->runtime, args->launch_id, poison);
  tv_status_free(poison);
  return NULL;
}
