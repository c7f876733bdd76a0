// The entries that fill buffers in chunks. A PJRT_AsyncHostToDeviceTransferManager is a tv_async_transfer.
#include "base/limits.h"
#include "plugin/plugin.h"
#include "runtime/buffer/async_transfer.h"

static tv_async_transfer *transfer_of(PJRT_AsyncHostToDeviceTransferManager *manager) {
  return (tv_async_transfer *)manager;
}

static tv_status *add_buffers(const PJRT_Client_CreateBuffersForAsyncHostToDevice_Args *args,
                              tv_async_transfer *transfer) {
  for (size_t i = 0; i < args->num_shape_specs; i++) {
    const PJRT_ShapeSpec *spec = &args->shape_specs[i];
    tv_shape shape;
    TV_TRY(tv_read_shape(spec->element_type, spec->num_dims, spec->dims,
                         args->num_device_layouts ? args->device_layouts[i] : NULL, &shape));
    TV_TRY(tv_async_transfer_add(transfer, &shape));
  }
  return NULL;
}

tv_status *
tv_PJRT_Client_CreateBuffersForAsyncHostToDevice(PJRT_Client_CreateBuffersForAsyncHostToDevice_Args *args) {
  tv_memory *memory;
  TV_TRY(tv_choose_memory(args->client, NULL, args->memory, &memory));
  if (args->num_shape_specs > 0 && !args->shape_specs)
    return tv_error(TV_INVALID_ARGUMENT, "shape_specs needs %zu shapes, but is NULL", args->num_shape_specs);
  if (args->num_device_layouts > 0 &&
      (args->num_device_layouts != args->num_shape_specs || !args->device_layouts))
    return tv_error(TV_INVALID_ARGUMENT, "device_layouts needs one layout for each shape, or none");
  tv_async_transfer *transfer;
  TV_TRY(tv_async_transfer_create(memory, args->num_shape_specs, &transfer));
  tv_status *status = add_buffers(args, transfer);
  if (status)
    tv_async_transfer_destroy(transfer);
  else
    args->transfer_manager = (PJRT_AsyncHostToDeviceTransferManager *)transfer;
  return status;
}

tv_status *
tv_PJRT_AsyncHostToDeviceTransferManager_Destroy(PJRT_AsyncHostToDeviceTransferManager_Destroy_Args *args) {
  tv_async_transfer_destroy(transfer_of(args->transfer_manager));
  return NULL;
}

tv_status *tv_PJRT_AsyncHostToDeviceTransferManager_TransferData(
    PJRT_AsyncHostToDeviceTransferManager_TransferData_Args *args) {
  args->done_with_h2d_transfer = (PJRT_Event *)tv_event_succeeded();
  return tv_async_transfer_write_bytes(transfer_of(args->transfer_manager), args->buffer_index, args->data,
                                       args->offset, args->transfer_size, args->is_last_transfer);
}

tv_status *tv_PJRT_AsyncHostToDeviceTransferManager_TransferLiteral(
    PJRT_AsyncHostToDeviceTransferManager_TransferLiteral_Args *args) {
  tv_shape shape;
  TV_TRY(tv_read_shape(args->shape_element_type, args->shape_num_dims, args->shape_dims, NULL, &shape));
  int64_t strides[TV_MAX_INPUT_RANK], span;
  if (shape.bytes > 0)
    TV_TRY(tv_layout_strides(args->shape_layout, &shape, strides, &span));
  args->done_with_h2d_transfer = (PJRT_Event *)tv_event_succeeded();
  return tv_async_transfer_write_array(transfer_of(args->transfer_manager), args->buffer_index, &shape,
                                       args->data, shape.bytes > 0 ? strides : NULL);
}

tv_status *tv_PJRT_AsyncHostToDeviceTransferManager_SetBufferError(
    PJRT_AsyncHostToDeviceTransferManager_SetBufferError_Args *args) {
  TV_TRY(tv_check_error_code(args->error_code));
  return tv_async_transfer_fail(
      transfer_of(args->transfer_manager), args->buffer_index,
      tv_host_status(args->error_code, args->error_message, args->error_message_size));
}

tv_status *tv_PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer(
    PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer_Args *args) {
  tv_buffer *buffer;
  TV_TRY(tv_async_transfer_take(transfer_of(args->transfer_manager), args->buffer_index, &buffer));
  args->buffer_out = (PJRT_Buffer *)buffer;
  return NULL;
}

tv_status *
tv_PJRT_AsyncHostToDeviceTransferManager_Device(PJRT_AsyncHostToDeviceTransferManager_Device_Args *args) {
  args->device_out = tv_async_transfer_memory(transfer_of(args->transfer_manager))->device->host_handle;
  return NULL;
}

tv_status *tv_PJRT_AsyncHostToDeviceTransferManager_BufferCount(
    PJRT_AsyncHostToDeviceTransferManager_BufferCount_Args *args) {
  args->buffer_count = (size_t)tv_async_transfer_count(transfer_of(args->transfer_manager));
  return NULL;
}

tv_status *tv_PJRT_AsyncHostToDeviceTransferManager_BufferSize(
    PJRT_AsyncHostToDeviceTransferManager_BufferSize_Args *args) {
  int64_t bytes;
  TV_TRY(tv_async_transfer_bytes(transfer_of(args->transfer_manager), args->buffer_index, &bytes));
  args->buffer_size = (size_t)bytes;
  return NULL;
}

// The metadata is a hint for a plugin's own diagnostics, and ours have no use for it.
tv_status *tv_PJRT_AsyncHostToDeviceTransferManager_AddMetadata(
    PJRT_AsyncHostToDeviceTransferManager_AddMetadata_Args *args) {
  (void)args;
  return NULL;
}
