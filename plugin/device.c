// The entries on devices, their descriptions and their memories.
#include "plugin/plugin.h"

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

void tv_describe_device(PJRT_Device *device, PJRT_Client *client, tv_client_device *runtime) {
  const tv_device *backend = runtime->backend;
  int id = runtime->id;
  *device =
      (PJRT_Device){.client = client, .runtime = runtime, .description = {.id = id, .kind = backend->name}};
  runtime->host_handle = device;
  snprintf(device->memory_text, sizeof device->memory_text, "TrivetMemory(id=%d, kind=%s)", id,
           TV_MEMORY_KIND);

  PJRT_DeviceDescription *description = &device->description;
  snprintf(description->short_text, sizeof description->short_text, "TrivetDevice(id=%d, backend=%s)", id,
           backend->kind);
  snprintf(description->long_text, sizeof description->long_text, "trivet:%d (%s, %s)", id, backend->kind,
           backend->name);
  add_text_attribute(description, (tv_device_fact){"backend", backend->kind});
  PJRT_NamedValue *memory = &description->attributes[description->attribute_count++];
  *memory = named_value("memory_bytes", PJRT_NamedValue_kInt64, 1);
  memory->int64_value = backend->memory_bytes;
  for (int i = 0; i < TV_MAX_DEVICE_FACTS && backend->facts[i].text; i++)
    add_text_attribute(description, backend->facts[i]);
}

static tv_status *give_text(const char *text, const char **out_text, size_t *out_size) {
  *out_text = text;
  *out_size = strlen(text);
  return NULL;
}

tv_status *tv_PJRT_DeviceDescription_Id(PJRT_DeviceDescription_Id_Args *args) {
  args->id = args->device_description->id;
  return NULL;
}

tv_status *tv_PJRT_DeviceDescription_ProcessIndex(PJRT_DeviceDescription_ProcessIndex_Args *args) {
  args->process_index = 0;
  return NULL;
}

tv_status *tv_PJRT_DeviceDescription_Attributes(PJRT_DeviceDescription_Attributes_Args *args) {
  args->attributes = args->device_description->attributes;
  args->num_attributes = args->device_description->attribute_count;
  return NULL;
}

tv_status *tv_PJRT_DeviceDescription_Kind(PJRT_DeviceDescription_Kind_Args *args) {
  return give_text(args->device_description->kind, &args->device_kind, &args->device_kind_size);
}

tv_status *tv_PJRT_DeviceDescription_DebugString(PJRT_DeviceDescription_DebugString_Args *args) {
  return give_text(args->device_description->long_text, &args->debug_string, &args->debug_string_size);
}

tv_status *tv_PJRT_DeviceDescription_ToString(PJRT_DeviceDescription_ToString_Args *args) {
  return give_text(args->device_description->short_text, &args->to_string, &args->to_string_size);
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
  args->is_addressable = true;
  return NULL;
}

tv_status *tv_PJRT_Device_LocalHardwareId(PJRT_Device_LocalHardwareId_Args *args) {
  args->local_hardware_id = args->device->description.id;
  return NULL;
}

tv_status *tv_PJRT_Device_AddressableMemories(PJRT_Device_AddressableMemories_Args *args) {
  args->memories = &args->device->client->memory_list[args->device->description.id];
  args->num_memories = 1;
  return NULL;
}

tv_status *tv_PJRT_Device_DefaultMemory(PJRT_Device_DefaultMemory_Args *args) {
  args->memory = &args->device->memory;
  return NULL;
}

tv_status *tv_PJRT_Device_MemoryStats(PJRT_Device_MemoryStats_Args *args) {
  tv_allocator_statistics statistics = tv_allocator_read_statistics(args->device->runtime->allocator);
  *args = (PJRT_Device_MemoryStats_Args){
      .struct_size = args->struct_size,
      .extension_start = args->extension_start,
      .device = args->device,
      .bytes_in_use = statistics.bytes_in_use,
      .peak_bytes_in_use = statistics.peak_bytes_in_use,
      .peak_bytes_in_use_is_set = true,
      .num_allocs = statistics.allocation_count,
      .num_allocs_is_set = true,
      .largest_alloc_size = statistics.largest_allocation_bytes,
      .largest_alloc_size_is_set = true,
      .bytes_limit = statistics.limit_bytes,
      .bytes_limit_is_set = true,
      .pool_bytes = statistics.pool_bytes,
      .pool_bytes_is_set = true,
      .peak_pool_bytes = statistics.peak_pool_bytes,
      .peak_pool_bytes_is_set = true,
  };
  return NULL;
}

tv_status *tv_PJRT_Memory_Id(PJRT_Memory_Id_Args *args) {
  args->id = tv_device_of_memory(args->memory)->description.id;
  return NULL;
}

tv_status *tv_PJRT_Memory_Kind(PJRT_Memory_Kind_Args *args) {
  return give_text(TV_MEMORY_KIND, &args->kind, &args->kind_size);
}

tv_status *tv_PJRT_Memory_Kind_Id(PJRT_Memory_Kind_Id_Args *args) {
  args->kind_id = 0;
  return NULL;
}

tv_status *tv_PJRT_Memory_DebugString(PJRT_Memory_DebugString_Args *args) {
  return give_text(tv_device_of_memory(args->memory)->memory_text, &args->debug_string,
                   &args->debug_string_size);
}

tv_status *tv_PJRT_Memory_ToString(PJRT_Memory_ToString_Args *args) {
  return give_text(tv_device_of_memory(args->memory)->memory_text, &args->to_string, &args->to_string_size);
}

tv_status *tv_PJRT_Memory_AddressableByDevices(PJRT_Memory_AddressableByDevices_Args *args) {
  const PJRT_Device *device = tv_device_of_memory(args->memory);
  args->devices = &device->client->device_list[device->description.id];
  args->num_devices = 1;
  return NULL;
}
