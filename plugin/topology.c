// The entries for topologies, and for ahead-of-time compilation against one.
#include "base/map.h"
#include "base/os/build_id.h"
#include "plugin/plugin.h"

#include <stdlib.h>

// A topology belongs to a client, or owns a client, or was deserialized and has none.
struct PJRT_TopologyDescription {
  tv_arena arena;
  PJRT_Client *client;
  bool owns_client;
  const char *devices_option;
  TV_LIST(PJRT_DeviceDescription *) devices;
  tv_text serialized;
  uint64_t fingerprint;
};

// The serialized form is a protobuf message, with one more for each device.
enum { SIGNATURE_FIELD = 1, OPTION_FIELD, DEVICE_FIELD };
enum { PROCESS_FIELD = 1, BACKEND_FIELD, NAME_FIELD };
static const char signature[] = "trivet topology 1";

static void serialize(PJRT_TopologyDescription *topology) {
  tv_text *whole = &topology->serialized;
  whole->arena = &topology->arena;
  tv_append_proto_string(whole, SIGNATURE_FIELD, signature);
  tv_append_proto_string(whole, OPTION_FIELD, topology->devices_option);
  size_t first_device = whole->length;
  tv_text message = {.arena = &topology->arena};
  for (int id = 0; id < topology->devices.count; id++) {
    const PJRT_DeviceDescription *device = topology->devices.items[id];
    message.length = 0;
    tv_append_proto_integer(&message, PROCESS_FIELD, device->process);
    tv_append_proto_string(&message, BACKEND_FIELD, device->backend);
    tv_append_proto_string(&message, NAME_FIELD, device->model);
    tv_append_proto_message(whole, DEVICE_FIELD, &message);
  }
  topology->fingerprint = tv_hash_bytes(whole->data + first_device, whole->length - first_device);
}

static tv_status *list_devices(void *context) {
  PJRT_TopologyDescription *topology = context;
  topology->devices_option = topology->client->runtime->options.devices;
  for (int id = 0; id < topology->client->device_count; id++)
    TV_PUSH(&topology->arena, &topology->devices, &topology->client->devices[id].description);
  serialize(topology);
  return NULL;
}

void tv_destroy_topology(PJRT_TopologyDescription *topology) {
  if (topology)
    tv_arena_clear(&topology->arena);
  free(topology);
}

tv_status *tv_describe_topology(PJRT_Client *client) {
  client->topology = calloc(1, sizeof *client->topology);
  if (!client->topology)
    return tv_out_of_memory();
  client->topology->client = client;
  return tv_arena_run(&client->topology->arena, list_devices, client->topology);
}

tv_status *tv_PJRT_Client_TopologyDescription(PJRT_Client_TopologyDescription_Args *args) {
  args->topology = args->client->topology;
  return NULL;
}

tv_status *tv_PJRT_TopologyDescription_Create(PJRT_TopologyDescription_Create_Args *args) {
  tv_bytes name = {(const uint8_t *)args->topology_name, args->topology_name ? args->topology_name_size : 0};
  PJRT_Client *client;
  PJRT_Client_Create_Args options = {.create_options = args->create_options,
                                     .num_options = args->num_options};
  TV_TRY(tv_create_client(&options, name, &client));
  args->topology = client->topology;
  args->topology->owns_client = true;
  return NULL;
}

tv_status *tv_PJRT_TopologyDescription_Destroy(PJRT_TopologyDescription_Destroy_Args *args) {
  PJRT_TopologyDescription *topology = args->topology;
  if (topology && topology->client && !topology->owns_client)
    return tv_error(TV_INVALID_ARGUMENT, "this topology belongs to its client; destroy that instead");
  if (topology && topology->client)
    tv_destroy_client(topology->client);
  else
    tv_destroy_topology(topology);
  return NULL;
}

typedef struct {
  PJRT_TopologyDescription *topology;
  tv_bytes rest;
} reading;

// NULL unless the next field has that number, and holds text.
static const char *take_text(tv_arena *arena, tv_bytes *message, uint64_t number) {
  tv_proto_field field;
  bool is_text = tv_take_proto_field(message, &field) && field.number == number && field.has_bytes;
  return is_text ? tv_arena_string(arena, (const char *)field.bytes.data, field.bytes.size) : NULL;
}

static bool take_device(PJRT_TopologyDescription *topology, tv_bytes *rest) {
  tv_arena *arena = &topology->arena;
  tv_proto_field device, process;
  if (!tv_take_proto_field(rest, &device) || device.number != DEVICE_FIELD || !device.has_bytes ||
      !tv_take_proto_field(&device.bytes, &process) || process.value < 0 || process.value >= TV_MAX_GRID_SIZE)
    return false;
  tv_listed_device listed = {.process = (int)process.value,
                             .backend = take_text(arena, &device.bytes, BACKEND_FIELD)};
  listed.name = take_text(arena, &device.bytes, NAME_FIELD);
  if (!listed.backend || !listed.name || topology->devices.count == TV_MAX_GRID_SIZE)
    return false;
  PJRT_DeviceDescription *description = TV_NEW(arena, PJRT_DeviceDescription);
  tv_name_device(description, topology->devices.count, listed, listed.process > 0);
  TV_PUSH(arena, &topology->devices, description);
  return true;
}

static tv_status *read_topology(void *context) {
  reading *job = context;
  PJRT_TopologyDescription *topology = job->topology;
  const char *found = take_text(&topology->arena, &job->rest, SIGNATURE_FIELD);
  topology->devices_option = take_text(&topology->arena, &job->rest, OPTION_FIELD);
  bool is_valid = found && strcmp(found, signature) == 0 && topology->devices_option && job->rest.size > 0;
  while (is_valid && job->rest.size > 0)
    is_valid = take_device(topology, &job->rest);
  if (!is_valid)
    return tv_error(TV_INVALID_ARGUMENT, "these bytes are no topology of Trivet's; serialize it again");
  serialize(topology);
  return NULL;
}

tv_status *tv_PJRT_TopologyDescription_Deserialize(PJRT_TopologyDescription_Deserialize_Args *args) {
  reading job = {calloc(1, sizeof(PJRT_TopologyDescription)),
                 {(const uint8_t *)args->serialized_topology, args->serialized_topology_size}};
  if (!job.topology)
    return tv_out_of_memory();
  tv_status *status = tv_arena_run(&job.topology->arena, read_topology, &job);
  if (status)
    tv_destroy_topology(job.topology);
  else
    args->topology = job.topology;
  return status;
}

static void free_serialized(PJRT_SerializedTopology *bytes) {
  free(bytes);
}

tv_status *tv_PJRT_TopologyDescription_Serialize(PJRT_TopologyDescription_Serialize_Args *args) {
  char *bytes;
  TV_TRY(tv_copy_for_host(&args->topology->serialized, &bytes, &args->serialized_bytes_size));
  args->serialized_bytes = bytes;
  args->serialized_topology = (PJRT_SerializedTopology *)bytes;
  args->serialized_topology_deleter = free_serialized;
  return NULL;
}

tv_status *tv_PJRT_TopologyDescription_PlatformName(PJRT_TopologyDescription_PlatformName_Args *args) {
  return tv_give_text(tv_platform_name(args->topology->client), &args->platform_name,
                      &args->platform_name_size);
}

tv_status *tv_PJRT_TopologyDescription_PlatformVersion(PJRT_TopologyDescription_PlatformVersion_Args *args) {
  return tv_give_text(tv_platform_version(), &args->platform_version, &args->platform_version_size);
}

tv_status *
tv_PJRT_TopologyDescription_GetDeviceDescriptions(PJRT_TopologyDescription_GetDeviceDescriptions_Args *args) {
  args->descriptions = args->topology->devices.items;
  args->num_descriptions = (size_t)args->topology->devices.count;
  return NULL;
}

// The devices' own attributes say all there is.
tv_status *tv_PJRT_TopologyDescription_Attributes(PJRT_TopologyDescription_Attributes_Args *args) {
  args->attributes = NULL;
  args->num_attributes = 0;
  return NULL;
}

tv_status *tv_PJRT_TopologyDescription_Fingerprint(PJRT_TopologyDescription_Fingerprint_Args *args) {
  args->fingerprint = args->topology->fingerprint;
  return NULL;
}

tv_status *
tv_PJRT_TopologyDescription_GetMemorySpaceKindIds(PJRT_TopologyDescription_GetMemorySpaceKindIds_Args *args) {
  static const int ids[] = {TV_MEMORY_DEVICE, TV_MEMORY_PINNED_HOST, TV_MEMORY_UNPINNED_HOST};
  args->memory_space_kind_ids = ids;
  args->num_memory_space_kind_ids = TV_COUNT_OF(ids);
  return NULL;
}

typedef struct {
  tv_text message;
  tv_shape shape;
  bool is_on_host;
} shape_message;

// XLA's ShapeProto, with a LayoutProto in it.
static tv_status *write_shape(void *context) {
  enum { ELEMENT_TYPE = 2, DIMENSIONS = 3, LAYOUT = 5, MINOR_TO_MAJOR = 1, MEMORY_SPACE = 8, HOST_SPACE = 5 };
  shape_message *job = context;
  const tv_shape *shape = &job->shape;
  tv_text layout = {.arena = job->message.arena};
  tv_append_proto_integer(&job->message, ELEMENT_TYPE, tv_xla_type_of(shape->element));
  for (int i = 0; i < shape->rank; i++) {
    tv_append_proto_integer(&job->message, DIMENSIONS, shape->dims[i]);
    tv_append_proto_integer(&layout, MINOR_TO_MAJOR,
                            shape->minor_to_major ? shape->minor_to_major[i] : shape->rank - 1 - i);
  }
  if (job->is_on_host)
    tv_append_proto_integer(&layout, MEMORY_SPACE, HOST_SPACE);
  tv_append_proto_message(&job->message, LAYOUT, &layout);
  return NULL;
}

static void free_shape(const char *bytes) {
  free((char *)bytes);
}

tv_status *tv_PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace(
    PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace_Args *args) {
  int kind = args->memory_space_kind_id;
  if (kind < 0 || kind >= TV_MEMORY_KIND_COUNT)
    return tv_error(TV_INVALID_ARGUMENT, "%d is no kind of memory; PJRT_Memory_Kind_Id gives those", kind);
  tv_arena arena = {0};
  shape_message job = {.message = {.arena = &arena}, .is_on_host = kind != TV_MEMORY_DEVICE};
  TV_TRY(tv_read_shape(args->element_type, args->num_dims, args->dims, args->layout, &job.shape));
  char *bytes = NULL;
  tv_status *status = tv_arena_run(&arena, write_shape, &job);
  if (!status)
    status = tv_copy_for_host(&job.message, &bytes, &args->serialized_shape_size);
  tv_arena_clear(&arena);
  args->serialized_shape = bytes;
  args->serialized_shape_deleter = free_shape;
  return status;
}

static tv_status *compile_unloaded(PJRT_Client *client, PJRT_Compile_Args *args) {
  if (client->topology->fingerprint != args->topology->fingerprint)
    return tv_error(TV_FAILED_PRECONDITION, "the topology describes devices that this process lacks; pass a "
                                            "client that has them, or compile where they are");
  PJRT_Client_Compile_Args compilation = {.client = client,
                                          .program = args->program,
                                          .compile_options = args->compile_options,
                                          .compile_options_size = args->compile_options_size};
  TV_TRY(tv_PJRT_Client_Compile(&compilation));
  args->executable = tv_retain_description(compilation.executable->description);
  return tv_PJRT_LoadedExecutable_Destroy(
      &(PJRT_LoadedExecutable_Destroy_Args){.executable = compilation.executable});
}

tv_status *tv_PJRT_Compile(PJRT_Compile_Args *args) {
  const PJRT_TopologyDescription *topology = args->topology;
  if (topology->client)
    return compile_unloaded(topology->client, args);
  if (args->client && args->client->topology->fingerprint == topology->fingerprint)
    return compile_unloaded(args->client, args);
  PJRT_Client *client;
  tv_bytes devices = {(const uint8_t *)topology->devices_option, strlen(topology->devices_option)};
  TV_TRY(tv_create_client(&(PJRT_Client_Create_Args){0}, devices, &client));
  tv_status *status = compile_unloaded(client, args);
  tv_destroy_client(client);
  return status;
}

tv_status *tv_PJRT_Client_Load(PJRT_Client_Load_Args *args) {
  if (!args->executable)
    return tv_error(TV_INVALID_ARGUMENT, "PJRT_Client_Load needs `executable`, which is NULL");
  tv_source source = args->executable->source->input;
  if (args->compile_options && args->compile_options_size > 0)
    source.options = (tv_bytes){(const uint8_t *)args->compile_options, args->compile_options_size};
  return tv_compile_and_load(args->client, source, &args->loaded_executable);
}
