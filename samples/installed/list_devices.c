// A host that links an installed Trivet instead of loading it, and lists the devices that TRIVET_DEVICES
// names.
//
//   cc list_devices.c $(pkg-config --cflags --libs trivet) -o list_devices
#include <pjrt_c_api/pjrt.h>

#include <stdio.h>
#include <stdlib.h>

static void check(PJRT_Error *error) {
  if (!error)
    return;
  PJRT_Error_Message_Args text = {.struct_size = sizeof text, .error = error};
  GetPjrtApi()->PJRT_Error_Message(&text);
  fprintf(stderr, "%.*s\n", (int)text.message_size, text.message);
  exit(EXIT_FAILURE);
}

// Declares `name` as the arguments of PJRT_<function> and makes the call. The results are then in `name`.
#define CALL(name, function, ...)                                                                            \
  PJRT_##function##_Args name = {.struct_size = sizeof(name), __VA_ARGS__};                                  \
  check(GetPjrtApi()->PJRT_##function(&(name)))

int main(void) {
  CALL(initialize, Plugin_Initialize, .extension_start = NULL);
  CALL(create, Client_Create, .num_options = 0);
  CALL(list, Client_AddressableDevices, .client = create.client);
  for (size_t i = 0; i < list.num_addressable_devices; i++) {
    CALL(get, Device_GetDescription, .device = list.addressable_devices[i]);
    CALL(kind, DeviceDescription_Kind, .device_description = get.device_description);
    printf("device %zu: %.*s\n", i, (int)kind.device_kind_size, kind.device_kind);
  }
  CALL(destroy, Client_Destroy, .client = create.client);
  return EXIT_SUCCESS;
}
