// The structs behind PJRT's handles, and the functions that implement its entries. Each gets a full-size
// argument struct whose handle is not NULL, whatever the host's version, and returns a status that api.c
// wraps as a PJRT_Error.
#ifndef TRIVET_PLUGIN_PLUGIN_H
#define TRIVET_PLUGIN_PLUGIN_H

#include "base/buffer_type.h"
#include "ffi/services.h"
#include "pjrt_c_api/trivet_extension.h"
#include "program/plan/memory_use.h"
#include "runtime/buffer/buffer.h"
#include "runtime/executable/executable.h"
#include "runtime/execute/host_channels.h"

#include <stdlib.h>
#include <string.h>

#define TV_FUNCTION(table, name, last_field) TV_MUST_USE tv_status *tv_##name(name##_Args *args);
#define TV_METHOD(table, name, handle, last_field) TV_FUNCTION(table, name, last_field)
#include "plugin/entries.def"
#undef TV_METHOD
#undef TV_FUNCTION

// Whether the host's version of a struct reaches that far.
#define TV_HAS_FIELD(pointer, field)                                                                         \
  ((pointer)->struct_size >= PJRT_STRUCT_SIZE(__typeof__(*(pointer)), field))

const char *tv_platform_name(const PJRT_Client *client); // takes NULL too

typedef struct {
  const char **names;
  size_t *sizes;
} tv_memory_kind_list;

struct PJRT_DeviceDescription {
  int id, process;
  const char *backend, *kind, *model;
  char short_text[80], long_text[256];
  PJRT_NamedValue attributes[2 + TV_MAX_DEVICE_FACTS];
  size_t attribute_count;
};

typedef struct {
  PJRT_Memory base;
  tv_memory *runtime;
  char text[64];
} tv_memory_handle;

struct PJRT_Device {
  PJRT_Client *client;
  tv_client_device *runtime; // NULL for a device of another process, which has no memories either
  PJRT_DeviceDescription description;
  tv_memory_handle memories[TV_MEMORY_KIND_COUNT];
  PJRT_Memory *memory_list[TV_MEMORY_KIND_COUNT];
};

struct PJRT_Client {
  tv_client *runtime;
  int device_count; // of all processes
  PJRT_Device **device_list;
  PJRT_Memory **memory_list;
  PJRT_TopologyDescription *topology;
  PJRT_Device devices[];
};

typedef struct {
  const char **messages;
  size_t *sizes;
} tv_sharding_list;

// Only a description, so that it keeps no device memory alive. It is constant, and counts its references.
struct PJRT_Executable {
  atomic_int references;
  const char *name;
  char fingerprint[17];
  int64_t code_bytes;
  tv_memory_use memory;
  tv_executable_source *source;
  const tv_plan *plan; // a copy, which cannot run
  PJRT_NamedValue costs[3];
  int replica_count, partition_count;
  tv_sharding_list parameter_shardings, output_shardings;
  size_t parameter_count, output_count;
  PJRT_Buffer_Type *output_types;
  int64_t *output_dims;
  size_t *output_ranks;
  tv_memory_kind_list parameter_kinds, output_kinds;
  PJRT_Layouts_MemoryLayout **parameter_layouts, **output_layouts;
  tv_arena arena;
};

struct PJRT_LoadedExecutable {
  PJRT_Executable *description;
  size_t device_count; // of those in this process
  PJRT_Device **devices;
  PJRT_LogicalDeviceIds *logical_ids;
  tv_text assignment; // serialized
  tv_arena arena;
  pthread_mutex_t mutex;
  tv_executable *runtime; // under the mutex; NULL once it is deleted
};

// Buffers, events and contexts need no wrapper.
static inline tv_buffer *tv_buffer_of(PJRT_Buffer *handle) {
  return (tv_buffer *)handle;
}

static inline tv_ffi_user_data *tv_user_data_of(PJRT_ExecuteContext *handle) {
  return (tv_ffi_user_data *)handle;
}

static inline tv_event *tv_event_of(PJRT_Event *handle) {
  return (tv_event *)handle;
}

static inline tv_memory *tv_memory_of(PJRT_Memory *handle) {
  return ((tv_memory_handle *)handle)->runtime;
}

static inline tv_status *tv_give_text(const char *text, const char **out_text, size_t *out_size) {
  *out_text = text;
  *out_size = strlen(text);
  return NULL;
}

// The host frees the copy.
static inline tv_status *tv_copy_for_host(const tv_text *text, char **out_bytes, size_t *out_size) {
  *out_bytes = malloc(text->length);
  if (!*out_bytes)
    return tv_out_of_memory();
  memcpy(*out_bytes, text->data, *out_size = text->length);
  return NULL;
}

// error.c. The first consumes the status; success gives NULL.
PJRT_Error *tv_wrap_status(tv_status *status);
// Consumes an error that tv_wrap_status made, or NULL.
TV_MUST_USE tv_status *tv_unwrap_error(PJRT_Error *error);
// An outcome that the host reports. Its code may be OK, unless it has passed the check.
TV_MUST_USE tv_status *tv_host_status(PJRT_Error_Code code, const char *message, size_t message_size);
TV_MUST_USE tv_status *tv_check_error_code(PJRT_Error_Code code);
void tv_PJRT_Error_Destroy(PJRT_Error_Destroy_Args *args);
void tv_PJRT_Error_Message(PJRT_Error_Message_Args *args);

// callbacks.c. The caller frees the result, which is NULL if there are no callbacks. `options` may be NULL.
TV_MUST_USE tv_status *tv_read_callbacks(const PJRT_ExecuteOptions *options, size_t row,
                                         tv_host_channels **out_channels);

// The `callback_error` that the host's callbacks get.
PJRT_Error *tv_make_callback_error(PJRT_Error_Code code, const char *message, size_t message_size);

// forked_child.c. Returns whether it has answered in place of the entry of that name.
bool tv_answer_in_forked_child(const char *name, void *args, tv_status **out_status);

// store.c. NULL if the host has no store.
typedef struct {
  tv_store base;
  const PJRT_Client_Create_Args *args;
} tv_host_store;
const tv_store *tv_store_of(const PJRT_Client_Create_Args *args, tv_host_store *room);

// client.c. `devices`, unless it is empty, overrides the option of that name.
TV_MUST_USE tv_status *tv_create_client(const PJRT_Client_Create_Args *args, tv_bytes devices,
                                        PJRT_Client **out_client);
void tv_destroy_client(PJRT_Client *client); // takes NULL too
TV_MUST_USE tv_status *tv_find_device(PJRT_Client *client, int64_t id, PJRT_Device **out_device);
// device.c
void tv_name_device(PJRT_DeviceDescription *description, int id, tv_listed_device listed, bool shows_process);
void tv_describe_device(PJRT_Device *device, PJRT_Client *client, tv_client_device *runtime);
void tv_describe_remote_device(PJRT_Device *device, PJRT_Client *client, int id);
TV_MUST_USE tv_status *tv_check_addressable(const PJRT_Device *device);

// memory.c
void tv_describe_memory(tv_memory_handle *memory, tv_memory *runtime);
// `memory` counts if it is not NULL, and otherwise the device's own.
TV_MUST_USE tv_status *tv_choose_memory(const PJRT_Client *client, const PJRT_Device *device,
                                        PJRT_Memory *memory, tv_memory **out_memory);

// executable.c. The caller releases the description.
TV_MUST_USE tv_status *tv_describe_executable(const tv_loaded_plan *loaded, tv_executable_source *source,
                                              PJRT_Executable **out_executable);
PJRT_Executable *tv_retain_description(PJRT_Executable *executable);
void tv_release_description(PJRT_Executable *executable); // takes NULL too

// loaded_executable.c
TV_MUST_USE tv_status *tv_check_program_struct(const PJRT_Program *program);
// Takes the grid from the source's options.
TV_MUST_USE tv_status *tv_compile_and_load(PJRT_Client *client, tv_source source,
                                           PJRT_LoadedExecutable **out_loaded);
// NULL once it is deleted.
tv_executable *tv_retain_runtime(PJRT_LoadedExecutable *loaded);

// profiler.c
extern const PLUGIN_Profiler_Api tv_profiler_api;

// topology.c. The client destroys its topology, after a failure too.
TV_MUST_USE tv_status *tv_describe_topology(PJRT_Client *client);
void tv_destroy_topology(PJRT_TopologyDescription *topology); // takes NULL too

// shardings.c
tv_sharding_list tv_list_shardings(tv_arena *arena, const tv_plan_array *arrays, int count);

// layouts.c
PJRT_Layouts_MemoryLayout *tv_describe_layout(tv_arena *arena, const tv_shape *shape);
// Checks what a host says of an array on a device. `layout` may be NULL. The result points into those.
TV_MUST_USE tv_status *tv_read_shape(PJRT_Buffer_Type type, size_t rank, const int64_t *dims,
                                     const PJRT_Buffer_MemoryLayout *layout, tv_shape *out_shape);
// Strides in bytes, and the number of bytes that they span. No layout means row-major. The shape must not be
// empty.
TV_MUST_USE tv_status *tv_layout_strides(const PJRT_Buffer_MemoryLayout *layout, const tv_shape *shape,
                                         int64_t *out_strides, int64_t *out_span);

#endif
