// Loads the library as any other PJRT host would, and moves arrays to and from its devices.
#include "tools/host.h"

#include "base/buffer_type.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

tv_status *tv_host_status(const tv_host *host, PJRT_Error *error) {
  if (!error)
    return NULL;
  PJRT_Error_GetCode_Args code = {
      .struct_size = sizeof code, .error = error, .code = PJRT_Error_Code_UNKNOWN};
  tv_status_free(tv_host_status(host, host->api->PJRT_Error_GetCode(&code)));
  PJRT_Error_Message_Args message = {.struct_size = sizeof message, .error = error};
  host->api->PJRT_Error_Message(&message);
  tv_status *status = tv_error((tv_code)code.code, "%.*s", (int)message.message_size, message.message);
  PJRT_Error_Destroy_Args destroy = {.struct_size = sizeof destroy, .error = error};
  host->api->PJRT_Error_Destroy(&destroy);
  return status;
}

// The command is in bin/, and the library is beside that folder.
static tv_status *find_own_library(tv_arena *arena, const char **library) {
  char command[PATH_MAX];
  if (!realpath((const char *)getauxval(AT_EXECFN), command))
    return tv_error(TV_NOT_FOUND,
                    "cannot find the command's own folder (%s); name libtrivet.so with --library",
                    strerror(errno));
  int folder_length = (int)(strrchr(command, '/') - command);
  *library = tv_arena_printf(arena, "%.*s/../libtrivet.so", folder_length, command);
  return NULL;
}

static tv_status *load_library(tv_host *host, const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return tv_error(TV_NOT_FOUND, "%s; give the path of libtrivet.so with --library", dlerror());
  const PJRT_Api *(*get_api)(void) = (const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi");
  if (!get_api)
    return tv_error(TV_INVALID_ARGUMENT, "%s is not a PJRT plugin: it has no GetPjrtApi", path);
  host->api = get_api();
  if (host->api->pjrt_api_version.major_version != PJRT_API_MAJOR)
    return tv_error(TV_FAILED_PRECONDITION, "%s speaks version %d of PJRT, and this command version %d", path,
                    host->api->pjrt_api_version.major_version, PJRT_API_MAJOR);
  PJRT_Plugin_Initialize_Args initialize = {0};
  return TV_HOST_CALL(host, Plugin_Initialize, &initialize);
}

tv_status *tv_host_open(tv_host *host, tv_arena *arena, const char *library, const PJRT_NamedValue *options,
                        int option_count) {
  *host = (tv_host){0};
  if (!library)
    TV_TRY(find_own_library(arena, &library));
  else if (!strchr(library, '/')) // dlopen would search the system's folders for it
    library = tv_arena_printf(arena, "./%s", library);
  TV_TRY(load_library(host, library));

  PJRT_Client_Create_Args create = {.create_options = options, .num_options = (size_t)option_count};
  TV_TRY(TV_HOST_CALL(host, Client_Create, &create));
  host->client = create.client;
  PJRT_Client_AddressableDevices_Args devices = {.client = host->client};
  TV_TRY(TV_HOST_CALL(host, Client_AddressableDevices, &devices));
  host->devices = devices.addressable_devices;
  host->device_count = devices.num_addressable_devices;
  return host->device_count ? NULL : tv_error(TV_NOT_FOUND, "%s offers no device", library);
}

void tv_host_close(tv_host *host) {
  PJRT_Client_Destroy_Args destroy = {.client = host->client};
  if (host->client)
    tv_status_free(TV_HOST_CALL(host, Client_Destroy, &destroy));
  *host = (tv_host){0};
}

PJRT_NamedValue tv_text_option(const char *name, const char *value) {
  return (PJRT_NamedValue){.struct_size = sizeof(PJRT_NamedValue),
                           .name = name,
                           .name_size = strlen(name),
                           .type = PJRT_NamedValue_kString,
                           .string_value = value,
                           .value_size = strlen(value)};
}

static PJRT_DeviceDescription *first_description(const tv_host *host) {
  PJRT_Device_GetDescription_Args get = {.device = host->devices[0]};
  tv_status_free(TV_HOST_CALL(host, Device_GetDescription, &get));
  return get.device_description;
}

const char *tv_host_device_name(const tv_host *host, tv_arena *arena) {
  PJRT_DeviceDescription_Kind_Args kind = {.device_description = first_description(host), .device_kind = ""};
  tv_status_free(TV_HOST_CALL(host, DeviceDescription_Kind, &kind));
  return tv_arena_string(arena, kind.device_kind, kind.device_kind_size);
}

const char *tv_host_device_fact(const tv_host *host, tv_arena *arena, const char *name) {
  PJRT_DeviceDescription_Attributes_Args list = {.device_description = first_description(host)};
  tv_status_free(TV_HOST_CALL(host, DeviceDescription_Attributes, &list));
  for (size_t index = 0; index < list.num_attributes; index++) {
    const PJRT_NamedValue *fact = &list.attributes[index];
    if (fact->type == PJRT_NamedValue_kString && fact->name_size == strlen(name) &&
        memcmp(fact->name, name, fact->name_size) == 0)
      return tv_arena_string(arena, fact->string_value, fact->value_size);
  }
  return "";
}

tv_status *tv_host_await(const tv_host *host, PJRT_Event *event) {
  PJRT_Event_Await_Args await = {.event = event};
  tv_status *status = TV_HOST_CALL(host, Event_Await, &await);
  PJRT_Event_Destroy_Args destroy = {.event = event};
  tv_status_free(TV_HOST_CALL(host, Event_Destroy, &destroy));
  return status;
}

tv_status *tv_host_upload(const tv_host *host, int device, const tv_array *array, PJRT_Buffer **buffer) {
  if (tv_buffer_type_of(array->element) == PJRT_Buffer_Type_INVALID)
    return tv_error(TV_INVALID_ARGUMENT, "PJRT has no buffers of %s", tv_elements[array->element].name);
  PJRT_Client_BufferFromHostBuffer_Args upload = {
      .client = host->client,
      .data = array->bytes,
      .type = tv_buffer_type_of(array->element),
      .dims = array->dimensions,
      .num_dims = (size_t)array->rank,
      .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
      .device = host->devices[device],
  };
  TV_TRY(TV_HOST_CALL(host, Client_BufferFromHostBuffer, &upload));
  *buffer = upload.buffer;
  return tv_host_await(host, upload.done_with_host_buffer);
}

static tv_status *read_type(const tv_host *host, PJRT_Buffer *buffer, tv_array *array) {
  PJRT_Buffer_ElementType_Args type = {.buffer = buffer};
  TV_TRY(TV_HOST_CALL(host, Buffer_ElementType, &type));
  PJRT_Buffer_Dimensions_Args shape = {.buffer = buffer};
  TV_TRY(TV_HOST_CALL(host, Buffer_Dimensions, &shape));
  if (shape.num_dims > TV_ARRAY_MAX_RANK)
    return tv_error(TV_UNIMPLEMENTED, "a result has %zu dimensions, and the command takes at most %d",
                    shape.num_dims, TV_ARRAY_MAX_RANK);
  *array = (tv_array){.rank = (int)shape.num_dims};
  TV_TRY(tv_element_of(type.type, &array->element));
  for (int axis = 0; axis < array->rank; axis++)
    array->dimensions[axis] = shape.dims[axis];
  return NULL;
}

tv_status *tv_host_download(const tv_host *host, tv_arena *arena, PJRT_Buffer *buffer, tv_array *array) {
  TV_TRY(read_type(host, buffer, array));
  TV_TRY(tv_array_allocate(arena, array));
  PJRT_Buffer_ToHostBuffer_Args download = {.src = buffer, .dst = array->bytes, .dst_size = array->size};
  TV_TRY(TV_HOST_CALL(host, Buffer_ToHostBuffer, &download));
  return tv_host_await(host, download.event);
}
