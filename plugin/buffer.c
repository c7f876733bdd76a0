// The entries that read, copy, lock and describe buffers.
#include "base/limits.h"
#include "plugin/plugin.h"
#include "runtime/buffer/download.h"
#include "runtime/buffer/lock.h"
#include "runtime/buffer/transfer.h"

#include <inttypes.h>

tv_status *tv_PJRT_Buffer_ToHostBuffer(PJRT_Buffer_ToHostBuffer_Args *args) {
  tv_buffer *buffer = tv_buffer_of(args->src);
  const tv_shape *shape = &buffer->shape;
  int64_t strides[TV_MAX_INPUT_RANK], span = tv_host_bytes(shape);
  bool has_layout = args->host_layout && shape->bytes > 0;
  if (has_layout)
    TV_TRY(tv_layout_strides(args->host_layout, shape, strides, &span));

  // A host may well have no memory for an empty array, and then still awaits an event.
  if (!args->dst) {
    args->dst_size = (size_t)span;
    args->event = span == 0 ? (PJRT_Event *)tv_event_retain(buffer->ready) : NULL;
    return NULL;
  }
  if (args->dst_size < (size_t)span)
    return tv_error(TV_INVALID_ARGUMENT, "reading %s takes %" PRId64 " bytes, but dst_size is %zu",
                    tv_name_shape(shape).text, span, args->dst_size);
  tv_event *done;
  TV_TRY(tv_download(buffer, args->dst, has_layout ? strides : NULL, &done));
  args->event = (PJRT_Event *)done;
  return NULL;
}

tv_status *tv_PJRT_Buffer_CopyRawToHost(PJRT_Buffer_CopyRawToHost_Args *args) {
  tv_event *done;
  TV_TRY(tv_download_bytes(tv_buffer_of(args->buffer), args->dst, args->offset, args->transfer_size, &done));
  args->event = (PJRT_Event *)done;
  return NULL;
}

static void set_download_destination(PJRT_Buffer_CopyRawToHostFuture_Callback_Args *args) {
  tv_set_download_destination(
      args->callback_data, args->dst,
      tv_host_status(args->error_code, args->error_message, args->error_message_size));
}

tv_status *tv_PJRT_Buffer_CopyRawToHostFuture(PJRT_Buffer_CopyRawToHostFuture_Args *args) {
  tv_pending_download *pending;
  tv_event *done;
  TV_TRY(tv_download_later(tv_buffer_of(args->buffer), args->offset, args->transfer_size, &pending, &done));
  args->event = (PJRT_Event *)done;
  args->callback_data = pending;
  args->future_ready_callback = set_download_destination;
  return NULL;
}

static tv_status *copy_to(PJRT_Buffer *buffer, PJRT_Memory *memory, PJRT_Buffer **out_copy) {
  if (!memory)
    return tv_error(TV_INVALID_ARGUMENT, "a copy needs a destination in this process");
  tv_buffer *copy;
  TV_TRY(tv_copy_to_memory(tv_buffer_of(buffer), tv_memory_of(memory), &copy));
  *out_copy = (PJRT_Buffer *)copy;
  return NULL;
}

tv_status *tv_PJRT_Buffer_CopyToDevice(PJRT_Buffer_CopyToDevice_Args *args) {
  return copy_to(args->buffer, args->dst_device ? args->dst_device->memory_list[TV_MEMORY_DEVICE] : NULL,
                 &args->dst_buffer);
}

tv_status *tv_PJRT_Buffer_CopyToMemory(PJRT_Buffer_CopyToMemory_Args *args) {
  return copy_to(args->buffer, args->dst_memory, &args->dst_buffer);
}

tv_status *tv_PJRT_Trivet_Buffer_Lock(PJRT_Trivet_Buffer_Lock_Args *args) {
  if (args->mode != PJRT_Trivet_LockMode_Read && args->mode != PJRT_Trivet_LockMode_Write)
    return tv_error(TV_INVALID_ARGUMENT, "%d is not a lock's mode; use a PJRT_Trivet_LockMode",
                    (int)args->mode);
  tv_buffer *buffer = tv_buffer_of(args->buffer);
  args->size = (size_t)buffer->shape.bytes;
  return tv_buffer_lock(buffer, args->mode == PJRT_Trivet_LockMode_Write, &args->data);
}

tv_status *tv_PJRT_Trivet_Buffer_Unlock(PJRT_Trivet_Buffer_Unlock_Args *args) {
  return tv_buffer_unlock(tv_buffer_of(args->buffer));
}

tv_status *tv_PJRT_Buffer_Destroy(PJRT_Buffer_Destroy_Args *args) {
  tv_buffer_destroy(tv_buffer_of(args->buffer));
  return NULL;
}

tv_status *tv_PJRT_Buffer_Delete(PJRT_Buffer_Delete_Args *args) {
  tv_buffer_delete(tv_buffer_of(args->buffer));
  return NULL;
}

tv_status *tv_PJRT_Buffer_IsDeleted(PJRT_Buffer_IsDeleted_Args *args) {
  args->is_deleted = tv_buffer_is_deleted(tv_buffer_of(args->buffer));
  return NULL;
}

tv_status *tv_PJRT_Buffer_ElementType(PJRT_Buffer_ElementType_Args *args) {
  args->type = tv_buffer_type_of(tv_buffer_of(args->buffer)->shape.element);
  return NULL;
}

tv_status *tv_PJRT_Buffer_Dimensions(PJRT_Buffer_Dimensions_Args *args) {
  const tv_shape *shape = &tv_buffer_of(args->buffer)->shape;
  args->dims = shape->dims;
  args->num_dims = (size_t)shape->rank;
  return NULL;
}

tv_status *tv_PJRT_Buffer_UnpaddedDimensions(PJRT_Buffer_UnpaddedDimensions_Args *args) {
  const tv_shape *shape = &tv_buffer_of(args->buffer)->shape;
  args->unpadded_dims = shape->dims;
  args->num_dims = (size_t)shape->rank;
  return NULL;
}

tv_status *tv_PJRT_Buffer_DynamicDimensionIndices(PJRT_Buffer_DynamicDimensionIndices_Args *args) {
  args->dynamic_dim_indices = NULL;
  args->num_dynamic_dims = 0;
  return NULL;
}

tv_status *tv_PJRT_Buffer_OnDeviceSizeInBytes(PJRT_Buffer_OnDeviceSizeInBytes_Args *args) {
  args->on_device_size_in_bytes = (size_t)tv_buffer_of(args->buffer)->shape.bytes;
  return NULL;
}

tv_status *tv_PJRT_Buffer_Device(PJRT_Buffer_Device_Args *args) {
  args->device = tv_buffer_of(args->buffer)->device->host_handle;
  return NULL;
}

tv_status *tv_PJRT_Buffer_Memory(PJRT_Buffer_Memory_Args *args) {
  args->memory = tv_buffer_of(args->buffer)->memory->host_handle;
  return NULL;
}

tv_status *tv_PJRT_Buffer_IsOnCpu(PJRT_Buffer_IsOnCpu_Args *args) {
  args->is_on_cpu = tv_buffer_of(args->buffer)->memory->backend->is_host_memory;
  return NULL;
}

// JAX aborts if this fails, so a deleted buffer's error goes on the event.
tv_status *tv_PJRT_Buffer_ReadyEvent(PJRT_Buffer_ReadyEvent_Args *args) {
  tv_buffer *buffer = tv_buffer_of(args->buffer);
  tv_event *event;
  if (tv_buffer_is_deleted(buffer)) {
    TV_TRY(tv_event_create(&event));
    tv_event_complete(event, tv_buffer_deleted_error());
  } else {
    event = tv_event_retain(buffer->ready);
  }
  args->event = (PJRT_Event *)event;
  return NULL;
}

tv_status *tv_PJRT_Buffer_UnsafePointer(PJRT_Buffer_UnsafePointer_Args *args) {
  void *handle;
  TV_TRY(tv_buffer_wait_for_handle(tv_buffer_of(args->buffer), false, &handle));
  args->buffer_pointer = (uintptr_t)handle;
  return NULL;
}

static atomic_bool are_waits_interruptible;

tv_status *tv_PJRT_Trivet_Interrupt_Waits(PJRT_Trivet_Interrupt_Waits_Args *args) {
  (void)args;
  are_waits_interruptible = true;
  return NULL;
}

tv_status *
tv_PJRT_Buffer_OpaqueDeviceMemoryDataPointer(PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args *args) {
  return tv_buffer_wait_for_handle(tv_buffer_of(args->buffer), are_waits_interruptible,
                                   &args->device_memory_ptr);
}

tv_status *
tv_PJRT_Buffer_IncreaseExternalReferenceCount(PJRT_Buffer_IncreaseExternalReferenceCount_Args *args) {
  return tv_buffer_add_external_reference(tv_buffer_of(args->buffer));
}

tv_status *
tv_PJRT_Buffer_DecreaseExternalReferenceCount(PJRT_Buffer_DecreaseExternalReferenceCount_Args *args) {
  return tv_buffer_drop_external_reference(tv_buffer_of(args->buffer));
}
