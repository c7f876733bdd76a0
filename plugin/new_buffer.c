// The entries that create a buffer: by upload, as a view of the host's memory, by donation, or with contents
// that come later.
#include "base/limits.h"
#include "plugin/plugin.h"
#include "runtime/buffer/borrowed_buffer.h"
#include "runtime/buffer/donation.h"
#include "runtime/buffer/transfer.h"

static tv_upload_mode upload_mode(PJRT_HostBufferSemantics semantics) {
  if (semantics == PJRT_HostBufferSemantics_kImmutableZeroCopy)
    return TV_UPLOAD_SHARE;
  return semantics == PJRT_HostBufferSemantics_kMutableZeroCopy ? TV_UPLOAD_SHARE_WRITABLE : TV_UPLOAD_COPY;
}

tv_status *tv_PJRT_Client_BufferFromHostBuffer(PJRT_Client_BufferFromHostBuffer_Args *args) {
  tv_memory *memory;
  tv_shape shape;
  TV_TRY(tv_choose_memory(args->client, args->device, args->memory, &memory));
  TV_TRY(tv_read_shape(args->type, args->num_dims, args->dims, args->device_layout, &shape));
  if (args->num_byte_strides > 0 && (args->num_byte_strides != args->num_dims || !args->byte_strides))
    return tv_error(TV_INVALID_ARGUMENT, "%s needs one stride for each axis, or none",
                    tv_name_shape(&shape).text);
  tv_host_array array = {args->data, args->num_byte_strides ? args->byte_strides : NULL,
                         upload_mode(args->host_buffer_semantics)};
  int64_t row_major[TV_MAX_INPUT_RANK], span;
  if (!array.strides && shape.minor_to_major) {
    TV_TRY(tv_layout_strides(NULL, &shape, row_major, &span));
    array.strides = row_major;
  }
  tv_buffer *buffer;
  tv_event *released;
  TV_TRY(tv_upload(memory, &shape, array, &buffer, &released));
  args->buffer = (PJRT_Buffer *)buffer;
  args->done_with_host_buffer = (PJRT_Event *)released;
  return NULL;
}

tv_status *tv_PJRT_Client_CreateViewOfDeviceBuffer(PJRT_Client_CreateViewOfDeviceBuffer_Args *args) {
  tv_memory *memory;
  tv_shape shape;
  TV_TRY(tv_choose_memory(args->client, args->device, args->memory, &memory));
  TV_TRY(tv_read_shape(args->element_type, args->num_dims, args->dims, args->layout, &shape));
  tv_borrow_options options = {.handle = args->device_buffer_ptr,
                               .queue =
                                   (void *)args->stream, // NOLINT(performance-no-int-to-ptr): PJRT's type
                               .is_writable = true,
                               .on_return = args->on_delete_callback,
                               .context = args->on_delete_callback_arg};
  tv_buffer *buffer;
  TV_TRY(tv_borrow(memory, &shape, options, &buffer));
  args->buffer = (PJRT_Buffer *)buffer;
  return NULL;
}

tv_status *tv_PJRT_Client_CreateUninitializedBuffer(PJRT_Client_CreateUninitializedBuffer_Args *args) {
  tv_memory *memory;
  tv_shape shape;
  TV_TRY(tv_choose_memory(args->client, args->device, args->memory, &memory));
  TV_TRY(tv_read_shape(args->shape_element_type, args->shape_num_dims, args->shape_dims, args->shape_layout,
                       &shape));
  tv_buffer *buffer;
  TV_TRY(tv_create_uninitialized(memory, &shape, &buffer));
  args->buffer = (PJRT_Buffer *)buffer;
  return NULL;
}

tv_status *tv_PJRT_Client_CreateErrorBuffer(PJRT_Client_CreateErrorBuffer_Args *args) {
  tv_memory *memory;
  tv_shape shape;
  tv_promise *promise;
  TV_TRY(tv_check_error_code(args->error_code));
  TV_TRY(tv_choose_memory(args->client, NULL, args->memory, &memory));
  TV_TRY(tv_read_shape(args->shape_element_type, args->shape_num_dims, args->shape_dims, args->shape_layout,
                       &shape));
  TV_TRY(tv_promise_create(memory, &shape, &promise));
  args->buffer = (PJRT_Buffer *)tv_promised_buffer(promise);
  tv_promise_resolve(promise,
                     tv_host_status(args->error_code, args->error_message, args->error_message_size));
  return NULL;
}

tv_status *tv_PJRT_Client_CreateAliasBuffer(PJRT_Client_CreateAliasBuffer_Args *args) {
  tv_memory *memory;
  tv_shape shape;
  tv_promise *promise;
  TV_TRY(tv_choose_memory(args->client, NULL, args->memory, &memory));
  TV_TRY(tv_read_shape(args->shape_element_type, args->shape_num_dims, args->shape_dims, args->shape_layout,
                       &shape));
  TV_TRY(tv_promise_create(memory, &shape, &promise));
  args->alias_buffer = (PJRT_Buffer *)tv_promised_buffer(promise);
  args->fulfill_alias_buffer_cb = (PJRT_FulfillAliasBufferCallback *)promise;
  return NULL;
}

tv_status *tv_PJRT_Client_FulfillAliasBuffer(PJRT_Client_FulfillAliasBuffer_Args *args) {
  tv_promise *promise = (tv_promise *)args->fulfill_alias_buffer_cb;
  tv_status *failure = tv_host_status(args->status_code, args->error_message, args->error_message_size);
  if (failure) {
    tv_promise_resolve(promise, failure);
    return NULL;
  }
  if (!args->buffer)
    return tv_error(TV_INVALID_ARGUMENT, "an alias is fulfilled with a buffer or an error; set one of them");
  return tv_promise_resolve_with_copy(promise, tv_buffer_of(args->buffer));
}

tv_status *tv_PJRT_Buffer_Bitcast(PJRT_Buffer_Bitcast_Args *args) {
  tv_shape shape;
  tv_buffer *successor;
  TV_TRY(tv_read_shape(args->element_type, args->num_dims, args->dims, args->device_layout, &shape));
  TV_TRY(tv_donate(tv_buffer_of(args->buffer), &shape, NULL, &successor));
  args->out_buffer = (PJRT_Buffer *)successor;
  return NULL;
}

static void resolve_dependency(PJRT_Buffer_DonateWithControlDependency_Callback_Args *args) {
  tv_promise_resolve(args->callback_data,
                     tv_host_status(args->error_code, args->error_message, args->error_message_size));
}

tv_status *tv_PJRT_Buffer_DonateWithControlDependency(PJRT_Buffer_DonateWithControlDependency_Args *args) {
  tv_buffer *buffer = tv_buffer_of(args->buffer);
  tv_promise *gate;
  tv_buffer *successor;
  TV_TRY(tv_gate_create(buffer->memory, &gate));
  tv_status *status = tv_donate(buffer, &buffer->shape, gate, &successor);
  if (status) {
    tv_promise_resolve(gate, NULL);
    return status;
  }
  args->callback_data = gate;
  args->dependency_ready_callback = resolve_dependency;
  args->out_buffer = (PJRT_Buffer *)successor;
  return NULL;
}
