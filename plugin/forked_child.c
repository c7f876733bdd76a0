// Replacements for entries in a forked child. Those that would need the parent's threads or locks fail, or
// answer without them; those that release resources do nothing. Entries that only describe work unchanged. So
// an array that was ready in host memory can still be read.
#include "base/os/fork.h"
#include "plugin/plugin.h"

static tv_status *refuse(void *args) {
  (void)args;
  return tv_forked_child_error();
}

static tv_status *ignore(void *args) {
  (void)args;
  return NULL;
}

// An event that was pending at the fork counts as failed, since nothing will complete it.
static tv_status *outcome_of(tv_event *event) {
  return tv_event_is_complete(event) ? tv_status_clone(tv_event_wait(event)) : tv_forked_child_error();
}

static tv_status *event_is_ready(void *args) {
  ((PJRT_Event_IsReady_Args *)args)->is_ready = true;
  return NULL;
}

static tv_status *event_error(void *args) {
  return outcome_of(tv_event_of(((PJRT_Event_Error_Args *)args)->event));
}

static tv_status *await_event(void *args) {
  return outcome_of(tv_event_of(((PJRT_Event_Await_Args *)args)->event));
}

static tv_status *on_ready(void *context) {
  PJRT_Event_OnReady_Args *args = context;
  if (!args->callback)
    return tv_PJRT_Event_OnReady(args);
  args->callback(tv_wrap_status(outcome_of(tv_event_of(args->event))), args->user_arg);
  return NULL;
}

static tv_status *is_deleted(void *context) {
  PJRT_Buffer_IsDeleted_Args *args = context;
  args->is_deleted = tv_buffer_of(args->buffer)->is_deleted;
  return NULL;
}

static tv_status *ready_event(void *context) {
  PJRT_Buffer_ReadyEvent_Args *args = context;
  args->event = (PJRT_Event *)tv_event_retain(tv_buffer_of(args->buffer)->ready);
  return NULL;
}

static tv_status *data_pointer(void *context) {
  PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args *args = context;
  const tv_buffer *buffer = tv_buffer_of(args->buffer);
  TV_TRY(outcome_of(buffer->ready));
  if (buffer->is_deleted)
    return tv_buffer_deleted_error();
  // Drivers may keep pinned memory from a child.
  if (!buffer->memory->backend->is_host_memory ||
      (buffer->memory->kind == TV_MEMORY_PINNED_HOST && buffer->device->backend->functions->pin))
    return tv_forked_child_error();
  args->device_memory_ptr = tv_allocation_handle(buffer->allocation);
  return NULL;
}

// The size is there so that the compiler checks the name.
#define ENTRY(name, replacement)                                                                             \
  { "PJRT_" #name, sizeof(PJRT_##name##_Args), replacement }

static const struct {
  const char *name;
  size_t size;
  tv_status *(*replacement)(void *args);
} entries[] = {
    ENTRY(Event_IsReady, event_is_ready),
    ENTRY(Event_Error, event_error),
    ENTRY(Event_Await, await_event),
    ENTRY(Event_OnReady, on_ready),
    ENTRY(Buffer_IsDeleted, is_deleted),
    ENTRY(Buffer_ReadyEvent, ready_event),
    ENTRY(Buffer_OpaqueDeviceMemoryDataPointer, data_pointer),

    ENTRY(Client_Destroy, ignore),
    ENTRY(Trivet_Stop_Callbacks, ignore),
    ENTRY(Buffer_Destroy, ignore),
    ENTRY(Buffer_Delete, ignore),
    ENTRY(Buffer_IncreaseExternalReferenceCount, ignore),
    ENTRY(Buffer_DecreaseExternalReferenceCount, ignore),
    ENTRY(LoadedExecutable_Destroy, ignore),
    ENTRY(LoadedExecutable_Delete, ignore),
    ENTRY(TopologyDescription_Destroy, ignore),
    ENTRY(AsyncHostToDeviceTransferManager_Destroy, ignore),

    ENTRY(Compile, refuse),
    ENTRY(Client_Compile, refuse),
    ENTRY(Client_Load, refuse),
    ENTRY(Client_BufferFromHostBuffer, refuse),
    ENTRY(Client_CreateViewOfDeviceBuffer, refuse),
    ENTRY(Client_CreateUninitializedBuffer, refuse),
    ENTRY(Client_CreateErrorBuffer, refuse),
    ENTRY(Client_CreateAliasBuffer, refuse),
    ENTRY(Client_FulfillAliasBuffer, refuse),
    ENTRY(Client_CreateBuffersForAsyncHostToDevice, refuse),
    ENTRY(Device_MemoryStats, refuse),
    ENTRY(Device_ClearMemoryStats, refuse),
    ENTRY(Device_PoisonExecution, refuse),
    ENTRY(Buffer_ToHostBuffer, refuse),
    ENTRY(Buffer_CopyRawToHost, refuse),
    ENTRY(Buffer_CopyRawToHostFuture, refuse),
    ENTRY(Buffer_Bitcast, refuse),
    ENTRY(Buffer_DonateWithControlDependency, refuse),
    ENTRY(Buffer_CopyToDevice, refuse),
    ENTRY(Buffer_CopyToMemory, refuse),
    ENTRY(Buffer_UnsafePointer, refuse),
    ENTRY(AsyncHostToDeviceTransferManager_TransferData, refuse),
    ENTRY(AsyncHostToDeviceTransferManager_TransferLiteral, refuse),
    ENTRY(AsyncHostToDeviceTransferManager_SetBufferError, refuse),
    ENTRY(Executable_DeserializeAndLoad, refuse),
    ENTRY(LoadedExecutable_Execute, refuse),
    ENTRY(Trivet_Buffer_Lock, refuse),
    ENTRY(Trivet_Buffer_Unlock, refuse),
    ENTRY(Trivet_Explain, refuse),
    ENTRY(Trivet_Device_OpenCL, refuse),
    ENTRY(Trivet_Job_Check, refuse),
    ENTRY(Trivet_Job_Barrier, refuse),
};

bool tv_answer_in_forked_child(const char *name, void *args, tv_status **out_status) {
  for (int i = 0; tv_is_forked_child() && i < TV_COUNT_OF(entries); i++) {
    if (strcmp(name, entries[i].name) == 0) {
      *out_status = entries[i].replacement(args);
      return true;
    }
  }
  return false;
}
