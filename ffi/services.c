// The table of functions that handlers call. They are code in the host's process, so their arguments are
// trusted.
#include "ffi/services.h"

#include "ffi/workers.h"

#include <inttypes.h>
#include <stdlib.h>

static XLA_FFI_Error *create_error(XLA_FFI_Error_Create_Args *args) {
  bool is_known = args->code >= TV_CANCELLED && args->code <= TV_DATA_LOSS;
  return tv_error(is_known ? (tv_code)args->code : TV_UNKNOWN, "%s", args->message ? args->message : "");
}

static void describe_error(XLA_FFI_Error_Args *args) {
  args->message = tv_status_message(args->error);
  if (args->struct_size > offsetof(XLA_FFI_Error_Args, code))
    args->code = (int)tv_status_code(args->error);
}

static void destroy_error(XLA_FFI_Error_Args *args) {
  tv_status_free(args->error);
}

static XLA_FFI_Error *register_handler(XLA_FFI_Handler_Register_Args *args) {
  tv_ffi_handlers handlers;
  for (int stage = 0; stage < XLA_FFI_Stage_COUNT; stage++)
    handlers.stages[stage] = args->stages[stage];
  return tv_ffi_register_target(args->name, handlers);
}

static XLA_FFI_Error *register_type(XLA_FFI_Type_Register_Args *args) {
  return tv_ffi_register_type(args->name, args->type_id, args->type_info ? args->type_info->deleter : NULL);
}

static XLA_FFI_Error *get_stream(XLA_FFI_Question_Args *args) {
  (void)args;
  return tv_error(TV_UNIMPLEMENTED, "the CPU has no stream; register a handler that was written for the CPU");
}

static tv_status *adopt(int64_t type_id, void *data, tv_ffi_object *out_object) {
  tv_ffi_deleter *deleter;
  if (!tv_ffi_find_type(type_id, &deleter))
    return tv_error(TV_FAILED_PRECONDITION,
                    "no FFI type has the id %" PRId64
                    "; register the type first, with jax.ffi.register_ffi_type",
                    type_id);
  *out_object = (tv_ffi_object){type_id, data, deleter};
  return NULL;
}

void tv_ffi_object_delete(const tv_ffi_object *object) {
  if (object->deleter)
    object->deleter(object->data);
}

static const tv_ffi_object *find_user_data(const tv_ffi_user_data *user_data, int64_t type_id) {
  for (int i = 0; user_data && i < user_data->count; i++)
    if (user_data->items[i].type_id == type_id)
      return &user_data->items[i];
  return NULL;
}

// Data of an unregistered type stays the host's. JAX passes such data, its callbacks, to any platform named
// cpu.
tv_status *tv_ffi_user_data_add(tv_ffi_user_data *user_data, int64_t type_id, void *data) {
  tv_ffi_deleter *deleter;
  tv_ffi_object object = {type_id, data, tv_ffi_find_type(type_id, &deleter) ? deleter : NULL};
  if (find_user_data(user_data, type_id))
    return tv_error(TV_ALREADY_EXISTS, "the context has user data of the type %" PRId64 " already", type_id);
  tv_ffi_object *items = realloc(user_data->items, ((size_t)user_data->count + 1) * sizeof object);
  if (!items)
    return tv_out_of_memory();
  user_data->items = items;
  items[user_data->count++] = object;
  return NULL;
}

tv_status *tv_ffi_user_data_create(tv_ffi_user_data **out_user_data) {
  *out_user_data = calloc(1, sizeof **out_user_data);
  return tv_ffi_user_data_retain(*out_user_data) ? NULL : tv_out_of_memory();
}

tv_ffi_user_data *tv_ffi_user_data_retain(tv_ffi_user_data *user_data) {
  if (user_data)
    atomic_fetch_add(&user_data->references, 1);
  return user_data;
}

void tv_ffi_user_data_release(tv_ffi_user_data *user_data) {
  if (!user_data || atomic_fetch_sub(&user_data->references, 1) > 1)
    return;
  for (int i = 0; i < user_data->count; i++)
    tv_ffi_object_delete(&user_data->items[i]);
  free(user_data->items);
  free(user_data);
}

static XLA_FFI_Error *get_user_data(XLA_FFI_UserData_Args *args) {
  const tv_ffi_object *found = find_user_data(args->ctx->run.user_data, *args->type_id);
  if (!found)
    return tv_error(TV_NOT_FOUND, "the execution has no user data of the type %" PRId64, *args->type_id);
  args->data = found->data;
  return NULL;
}

static XLA_FFI_Error *set_state(XLA_FFI_State_Args *args) {
  XLA_FFI_Context *context = args->ctx;
  if (args->stage != context->stage || context->states[context->stage].type_id)
    return tv_error(TV_FAILED_PRECONDITION, "a stage sets only its own state, and only once");
  return adopt(*args->type_id, args->state, &context->states[context->stage]);
}

static XLA_FFI_Error *get_state(XLA_FFI_State_Args *args) {
  const tv_ffi_object *state =
      (unsigned)args->stage < XLA_FFI_Stage_COUNT ? &args->ctx->states[args->stage] : NULL;
  if (!state || !state->type_id || state->type_id != *args->type_id)
    return tv_error(TV_NOT_FOUND,
                    "no state of this type is set; register a handler for the stage that makes it");
  args->state = state->data;
  return NULL;
}

static XLA_FFI_Error *allocate(XLA_FFI_Allocate_Args *args) {
  size_t alignment = args->alignment > sizeof(max_align_t) ? args->alignment : sizeof(max_align_t);
  if (posix_memalign(&args->data, alignment, args->size) != 0)
    return tv_error(TV_RESOURCE_EXHAUSTED, "cannot allocate %zu bytes on a multiple of %zu", args->size,
                    alignment);
  return NULL;
}

static XLA_FFI_Error *release(XLA_FFI_Free_Args *args) {
  free(args->data);
  return NULL;
}

static XLA_FFI_Error *schedule(XLA_FFI_Schedule_Args *args) {
  return tv_ffi_schedule(args->task, args->data, args->ctx->run.thread_count);
}

static XLA_FFI_Error *count_threads(XLA_FFI_Question_Args *args) {
  *args->thread_count = args->ctx->run.thread_count;
  return NULL;
}

// One reference is for whoever completes it, and one for the caller of the handler.
static XLA_FFI_Error *create_future(XLA_FFI_Future_Args *args) {
  TV_TRY(tv_event_create(&args->future));
  tv_event_retain(args->future);
  return NULL;
}

static XLA_FFI_Error *complete(XLA_FFI_Future *future, XLA_FFI_Error *error) {
  tv_event_complete(future, error);
  tv_event_release(future);
  return NULL;
}

static XLA_FFI_Error *set_available(XLA_FFI_Future_Args *args) {
  return complete(args->future, NULL);
}

static XLA_FFI_Error *set_error(XLA_FFI_Future_Args *args) {
  return complete(args->future, args->error);
}

static XLA_FFI_Error *get_run_id(XLA_FFI_Question_Args *args) {
  args->run_id = args->ctx->run.run_id;
  return NULL;
}

static XLA_FFI_Error *get_device_ordinal(XLA_FFI_Question_Args *args) {
  args->device_ordinal = args->ctx->run.device_ordinal;
  return NULL;
}

static XLA_FFI_Error *find_extension(XLA_FFI_FindExtension_Args *args) {
  args->extension = NULL;
  return NULL;
}

static XLA_FFI_Error *get_custom_options(XLA_FFI_Question_Args *args) {
  static const XLA_FFI_Attrs none = {.struct_size = sizeof none};
  args->options = &none;
  return NULL;
}

static XLA_FFI_Error *get_logical_device(XLA_FFI_LogicalDeviceInfo_Args *args) {
  if (!args->ctx || args->struct_size < sizeof *args)
    return tv_error(TV_INVALID_ARGUMENT, "LogicalDeviceInfo_Get needs a context, and arguments of full size");
  const tv_ffi_run *run = &args->ctx->run;
  if (!run->partition_count)
    return tv_error(TV_FAILED_PRECONDITION, "a handler has no logical device until it executes");
  args->replica_id = run->participant_id / run->partition_count;
  args->partition_id = run->participant_id % run->partition_count;
  args->replica_count = run->replica_count;
  args->partition_count = run->partition_count;
  return NULL;
}

const XLA_FFI_Api tv_ffi_api = {
    .struct_size = sizeof(XLA_FFI_Api),
    .api_version = {sizeof(XLA_FFI_Api_Version), NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR},
    .Error_Create = create_error,
    .Error_GetDetails = describe_error,
    .Error_Destroy = destroy_error,
    .Handler_Register = register_handler,
    .Stream_Get = get_stream,
    .Type_Register = register_type,
    .UserData_Get = get_user_data,
    .State_Set = set_state,
    .State_Get = get_state,
    .DeviceMemory_Allocate = allocate,
    .DeviceMemory_Free = release,
    .ThreadPool_Schedule = schedule,
    .ThreadPool_NumThreads = count_threads,
    .Future_Create = create_future,
    .Future_SetAvailable = set_available,
    .Future_SetError = set_error,
    .RunId_Get = get_run_id,
    .DeviceOrdinal_Get = get_device_ordinal,
    .FindExtension = find_extension,
    .CustomOptions_Get = get_custom_options,
    .LogicalDeviceInfo_Get = get_logical_device,
};
