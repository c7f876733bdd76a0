// The entries for memory spaces, and for a device's allocation statistics.
#include "plugin/plugin.h"

#include <stdio.h>

void tv_describe_memory(tv_memory_handle *memory, tv_memory *runtime) {
  *memory = (tv_memory_handle){.runtime = runtime};
  runtime->host_handle = &memory->base;
  snprintf(memory->text, sizeof memory->text, "TrivetMemory(id=%d, kind=%s)", runtime->device->id,
           tv_memory_kind_name(runtime->kind));
}

tv_status *tv_choose_memory(const PJRT_Client *client, const PJRT_Device *device, PJRT_Memory *memory,
                            tv_memory **out_memory) {
  *out_memory = memory                      ? tv_memory_of(memory)
                : device && device->runtime ? &device->runtime->memories[TV_MEMORY_DEVICE]
                                            : NULL;
  if (*out_memory && (*out_memory)->device->client == client->runtime)
    return NULL;
  return tv_error(TV_INVALID_ARGUMENT,
                  "a buffer needs a place; set `device` or `memory` to one of this client's");
}

tv_status *tv_PJRT_Memory_Id(PJRT_Memory_Id_Args *args) {
  const tv_memory *memory = tv_memory_of(args->memory);
  args->id = memory->device->id * TV_MEMORY_KIND_COUNT + (int)memory->kind;
  return NULL;
}

tv_status *tv_PJRT_Memory_Kind(PJRT_Memory_Kind_Args *args) {
  return tv_give_text(tv_memory_kind_name(tv_memory_of(args->memory)->kind), &args->kind, &args->kind_size);
}

tv_status *tv_PJRT_Memory_Kind_Id(PJRT_Memory_Kind_Id_Args *args) {
  args->kind_id = (int)tv_memory_of(args->memory)->kind;
  return NULL;
}

tv_status *tv_PJRT_Memory_DebugString(PJRT_Memory_DebugString_Args *args) {
  return tv_give_text(((tv_memory_handle *)args->memory)->text, &args->debug_string,
                      &args->debug_string_size);
}

tv_status *tv_PJRT_Memory_ToString(PJRT_Memory_ToString_Args *args) {
  return tv_give_text(((tv_memory_handle *)args->memory)->text, &args->to_string, &args->to_string_size);
}

tv_status *tv_PJRT_Memory_AddressableByDevices(PJRT_Memory_AddressableByDevices_Args *args) {
  args->devices = &tv_memory_of(args->memory)->device->host_handle;
  args->num_devices = 1;
  return NULL;
}

tv_status *tv_PJRT_Device_MemoryStats(PJRT_Device_MemoryStats_Args *args) {
  TV_TRY(tv_check_addressable(args->device));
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
      .largest_free_block_bytes =
          tv_min(statistics.room_bytes, args->device->runtime->backend->target.hardware.max_allocation_bytes),
      .largest_free_block_bytes_is_set = true,
      .pool_bytes = statistics.pool_bytes,
      .pool_bytes_is_set = true,
      .peak_pool_bytes = statistics.peak_pool_bytes,
      .peak_pool_bytes_is_set = true,
  };
  return NULL;
}

tv_status *tv_PJRT_Device_ClearMemoryStats(PJRT_Device_ClearMemoryStats_Args *args) {
  TV_TRY(tv_check_addressable(args->device));
  tv_allocator_reset_peaks(args->device->runtime->allocator);
  return NULL;
}
