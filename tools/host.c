// Loads the library as any other PJRT host would, and moves arrays to and from its devices.
#include "tools/host.h"

#include "base/buffer_type.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

// In a wheel and in the build folder, the library is beside the command's bin/. After `cmake --install` it is
// in the prefix's folder for libraries.
static tv_status *find_own_library(tv_arena *arena, const char **library) {
  char command[PATH_MAX];
  if (!realpath((const char *)getauxval(AT_EXECFN), command))
    return tv_error(TV_NOT_FOUND,
                    "cannot find the command's own folder (%s); name libtrivet.so with --library",
                    strerror(errno));
  int folder_length = (int)(strrchr(command, '/') - command);
  *library = tv_arena_printf(arena, "%.*s/../libtrivet.so", folder_length, command);
  const char *installed = tv_arena_printf(arena, "%.*s/" TRIVET_INSTALLED_LIBRARY, folder_length, command);
  if (access(*library, F_OK) != 0 && access(installed, F_OK) == 0)
    *library = installed;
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

  TV_TRY(tv_host_status(host, tv_pjrt_create_client(host->api, options, option_count, &host->client)));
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

tv_status *tv_host_upload(const tv_host *host, int device, const tv_array *array, PJRT_Buffer **buffer) {
  if (tv_buffer_type_of(array->element) == PJRT_Buffer_Type_INVALID)
    return tv_error(TV_INVALID_ARGUMENT, "PJRT has no buffers of %s", tv_elements[array->element].name);
  PJRT_Client_BufferFromHostBuffer_Args upload = {
      .struct_size = sizeof upload,
      .client = host->client,
      .data = array->bytes,
      .type = tv_buffer_type_of(array->element),
      .dims = array->dimensions,
      .num_dims = (size_t)array->rank,
      .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
      .device = host->devices[device],
  };
  return tv_host_status(host, tv_pjrt_upload(host->api, upload, buffer));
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
  return tv_host_status(host, tv_pjrt_download(host->api, buffer, array->bytes, array->size));
}
