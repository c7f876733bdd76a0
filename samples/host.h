// What the C samples share: loading a PJRT plugin, and calls that end the program on an error.
#ifndef TRIVET_SAMPLES_HOST_H
#define TRIVET_SAMPLES_HOST_H

#include "pjrt_c_api/trivet_extension.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const PJRT_Api *api;

static inline _Noreturn void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(EXIT_FAILURE);
}

// Zeroed.
static inline void *allocate(size_t size) {
  void *memory = calloc(size, 1);
  if (!memory)
    fail("There is no memory.");
  return memory;
}

static inline void check(PJRT_Error *error) {
  if (!error)
    return;
  PJRT_Error_Message_Args text = {.struct_size = sizeof text, .error = error};
  api->PJRT_Error_Message(&text);
  fprintf(stderr, "%.*s\n", (int)text.message_size, text.message);
  exit(EXIT_FAILURE);
}

// Declares `name` as the arguments of PJRT_<function> and makes the call. The results are then in `name`.
#define CALL(name, function, ...)                                                                            \
  PJRT_##function##_Args name = {.struct_size = sizeof(name), __VA_ARGS__};                                  \
  check(api->PJRT_##function(&(name)))

static inline void load_plugin(void) {
  const char *path = getenv("PJRT_LIBRARY_PATH");
  if (!path)
    fail("Set PJRT_LIBRARY_PATH to the path of libtrivet.so.");
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void *entry = library ? dlsym(library, "GetPjrtApi") : NULL;
  if (!entry)
    fail(dlerror());
  api = ((const PJRT_Api *(*)(void))entry)();
  CALL(initialize, Plugin_Initialize, .extension_start = NULL);
}

static inline const PJRT_Trivet_Extension *find_trivet_extension(void) {
  const PJRT_Extension_Base *found = PJRT_FindExtension(api->extension_start, PJRT_Extension_Type_Trivet);
  if (!found)
    fail("This plugin is not Trivet. Set PJRT_LIBRARY_PATH to the path of libtrivet.so.");
  return (const PJRT_Trivet_Extension *)found;
}

static inline PJRT_Client *create_client(const char *devices) {
  PJRT_NamedValue option = {.struct_size = sizeof option,
                            .name = "devices",
                            .name_size = strlen("devices"),
                            .type = PJRT_NamedValue_kString,
                            .string_value = devices,
                            .value_size = strlen(devices)};
  CALL(create, Client_Create, .create_options = &option, .num_options = 1);
  return create.client;
}

static inline PJRT_Program mlir_program(char *text) {
  return (PJRT_Program){.struct_size = sizeof(PJRT_Program),
                        .code = text,
                        .code_size = strlen(text),
                        .format = "mlir",
                        .format_size = strlen("mlir")};
}

// Waits for an event, and destroys it.
static inline void await(PJRT_Event *event) {
  CALL(wait, Event_Await, .event = event);
  CALL(destroy, Event_Destroy, .event = event);
}

#endif
