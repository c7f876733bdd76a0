// The entries that compile and explain programs, and those that list a loaded executable's devices.
#include "compiler/compile.h"
#include "plugin/compile_options.h"
#include "plugin/plugin.h"

#include <stdlib.h>
#include <string.h>

tv_status *tv_check_program_struct(const PJRT_Program *program) {
  if (!program || !TV_HAS_FIELD(program, format_size))
    return tv_error(TV_INVALID_ARGUMENT, "`program` must point to a PJRT_Program whose struct_size is set");
  return NULL;
}

static tv_status *source_of(const PJRT_Program *program, tv_source *out_source) {
  static const char format[] = "mlir";
  TV_TRY(tv_check_program_struct(program));
  size_t format_size = program->format ? program->format_size : 0;
  if (format_size != sizeof format - 1 || memcmp(program->format, format, format_size) != 0)
    return tv_error(
        TV_INVALID_ARGUMENT,
        "Trivet does not read the format \"%.*s\"; send StableHLO, as bytecode or text, in the format \"%s\"",
        format_size < 64 ? (int)format_size : 64, format_size ? program->format : "", format);
  if (!program->code || program->code_size == 0)
    return tv_error(TV_INVALID_ARGUMENT, "the program is empty; send StableHLO, as bytecode or text");
  TV_TRY(tv_check_program_size(program->code_size));
  *out_source = (tv_source){.bytes = program->code, .size = program->code_size};
  return NULL;
}

static void destroy(PJRT_LoadedExecutable *loaded) {
  tv_executable_release(loaded->runtime);
  tv_release_description(loaded->description);
  pthread_mutex_destroy(&loaded->mutex);
  tv_arena_clear(&loaded->arena);
  free(loaded);
}

typedef struct {
  PJRT_Client *client;
  tv_assignment assignment;
  PJRT_LoadedExecutable *loaded;
} device_search;

static tv_status *list_devices(void *context) {
  const device_search *search = context;
  const tv_assignment *assignment = &search->assignment;
  PJRT_LoadedExecutable *loaded = search->loaded;
  int room = search->client->runtime->device_count;
  loaded->devices = TV_NEW_ARRAY(&loaded->arena, PJRT_Device *, room);
  loaded->logical_ids = TV_NEW_ARRAY(&loaded->arena, PJRT_LogicalDeviceIds, room);
  for (int participant = 0; participant < tv_participant_count(assignment); participant++) {
    PJRT_Device *device;
    tv_status *status = tv_find_device(search->client, assignment->device_ids[participant], &device);
    if (status && tv_participant_count(assignment) > 1)
      status = tv_status_annotate(status, "the program has num_replicas=%d and num_partitions=%d",
                                  assignment->replica_count, assignment->partition_count);
    TV_TRY(status);
    if (!device->runtime)
      continue;
    loaded->logical_ids[loaded->device_count] =
        (PJRT_LogicalDeviceIds){.replica = participant / assignment->partition_count,
                                .partition = participant % assignment->partition_count};
    loaded->devices[loaded->device_count++] = device;
  }
  loaded->assignment.arena = &loaded->arena;
  tv_append_assignment(&loaded->assignment, assignment);
  return NULL;
}

static tv_status *compile_into(PJRT_LoadedExecutable *loaded, PJRT_Client *client, tv_source source,
                               const tv_compile_options *options) {
  device_search search = {client, options->assignment, loaded};
  if (!options->names_devices && tv_participant_count(&options->assignment) == 1)
    search.assignment.device_ids = &client->runtime->devices[0].id;
  source.grid = options->grid;
  TV_TRY(tv_arena_run(&loaded->arena, list_devices, &search));
  TV_TRY(tv_executable_create(client->runtime, &search.assignment, source, &loaded->runtime));
  return tv_describe_executable(tv_executable_primary_plan(loaded->runtime),
                                tv_executable_source_of(loaded->runtime), &loaded->description);
}

tv_status *tv_compile_and_load(PJRT_Client *client, tv_source source, PJRT_LoadedExecutable **out_loaded) {
  PJRT_LoadedExecutable *loaded = calloc(1, sizeof *loaded);
  if (!loaded)
    return tv_out_of_memory();
  pthread_mutex_init(&loaded->mutex, NULL);
  tv_compile_options options;
  tv_status *status = tv_compile_options_read(source.options.data, source.options.size, &options);
  if (!status)
    status = compile_into(loaded, client, source, &options);
  tv_arena_clear(&options.arena);
  if (status)
    destroy(loaded);
  else
    *out_loaded = loaded;
  return status;
}

tv_status *tv_PJRT_Client_Compile(PJRT_Client_Compile_Args *args) {
  tv_source source = {0};
  TV_TRY(source_of(args->program, &source));
  source.options = (tv_bytes){(const uint8_t *)args->compile_options, args->compile_options_size};
  return tv_compile_and_load(args->client, source, &args->executable);
}

static void free_text(const char *text) {
  free((char *)text);
}

tv_status *tv_PJRT_Trivet_Explain(PJRT_Trivet_Explain_Args *args) {
  TV_TRY(tv_check_addressable(args->device));
  tv_source source = {0};
  char *text;
  TV_TRY(source_of(args->program, &source));
  if (args->picture == PJRT_Trivet_Picture_None)
    TV_TRY(tv_explain(args->device->runtime, source, args->with_stages, args->with_code, &text));
  else if (args->picture == PJRT_Trivet_Picture_Graph || args->picture == PJRT_Trivet_Picture_Memory)
    TV_TRY(tv_draw(args->device->runtime, source,
                   args->picture == PJRT_Trivet_Picture_Graph ? TV_PICTURE_GRAPH : TV_PICTURE_MEMORY, &text));
  else
    return tv_error(TV_INVALID_ARGUMENT, "%d is no PJRT_Trivet_Picture", (int)args->picture);
  args->text = text;
  args->text_size = strlen(text);
  args->text_deleter = free_text;
  return NULL;
}

tv_status *tv_PJRT_Trivet_Run_Passes(PJRT_Trivet_Run_Passes_Args *args) {
  TV_TRY(tv_check_addressable(args->device));
  tv_source source = {0};
  char *text;
  if (args->program)
    TV_TRY(source_of(args->program, &source));
  TV_TRY(tv_dump_after_passes(args->device->runtime, source, args->passes ? args->passes : "", &text));
  args->text = text;
  args->text_size = strlen(text);
  args->text_deleter = free_text;
  return NULL;
}

static tv_status *query_shardings(tv_source source, tv_compile_options *options, char **out_text) {
  tv_text text = {.arena = &options->arena};
  tv_compile_request request = {.program = source.bytes, .program_size = source.size, .grid = options->grid};
  TV_TRY(tv_query_shardings(&request, &text));
  return (*out_text = strdup(tv_text_string(&text))) ? NULL : tv_out_of_memory();
}

tv_status *tv_PJRT_Trivet_Query_Shardings(PJRT_Trivet_Query_Shardings_Args *args) {
  tv_source source = {0};
  char *text = NULL;
  TV_TRY(source_of(args->program, &source));
  tv_compile_options options;
  tv_status *status = tv_compile_options_read(args->compile_options, args->compile_options_size, &options);
  if (!status)
    status = query_shardings(source, &options, &text);
  tv_arena_clear(&options.arena);
  TV_TRY(status);
  args->text = text;
  args->text_size = strlen(text);
  args->text_deleter = free_text;
  return NULL;
}

tv_status *tv_PJRT_Trivet_Program_Devices(PJRT_Trivet_Program_Devices_Args *args) {
  tv_source source = {0};
  TV_TRY(source_of(args->program, &source));
  TV_TRY(tv_read_declared_grid(source.bytes, source.size, &source.grid));
  args->num_replicas = source.grid.replica_count;
  args->num_partitions = source.grid.partition_count;
  return NULL;
}

tv_executable *tv_retain_runtime(PJRT_LoadedExecutable *loaded) {
  pthread_mutex_lock(&loaded->mutex);
  tv_executable *runtime = loaded->runtime ? tv_executable_retain(loaded->runtime) : NULL;
  pthread_mutex_unlock(&loaded->mutex);
  return runtime;
}

tv_status *tv_PJRT_LoadedExecutable_Destroy(PJRT_LoadedExecutable_Destroy_Args *args) {
  if (args->executable)
    destroy(args->executable);
  return NULL;
}

tv_status *tv_PJRT_LoadedExecutable_Delete(PJRT_LoadedExecutable_Delete_Args *args) {
  PJRT_LoadedExecutable *loaded = args->executable;
  pthread_mutex_lock(&loaded->mutex);
  tv_executable *runtime = loaded->runtime;
  loaded->runtime = NULL;
  pthread_mutex_unlock(&loaded->mutex);
  tv_executable_release(runtime);
  return NULL;
}

tv_status *tv_PJRT_LoadedExecutable_IsDeleted(PJRT_LoadedExecutable_IsDeleted_Args *args) {
  pthread_mutex_lock(&args->executable->mutex);
  args->is_deleted = !args->executable->runtime;
  pthread_mutex_unlock(&args->executable->mutex);
  return NULL;
}

tv_status *tv_PJRT_LoadedExecutable_GetExecutable(PJRT_LoadedExecutable_GetExecutable_Args *args) {
  args->executable = tv_retain_description(args->loaded_executable->description);
  return NULL;
}

tv_status *tv_PJRT_LoadedExecutable_Fingerprint(PJRT_LoadedExecutable_Fingerprint_Args *args) {
  return tv_give_text(args->executable->description->fingerprint, &args->executable_fingerprint,
                      &args->executable_fingerprint_size);
}

tv_status *tv_PJRT_LoadedExecutable_AddressableDevices(PJRT_LoadedExecutable_AddressableDevices_Args *args) {
  args->addressable_devices = args->executable->devices;
  args->num_addressable_devices = args->executable->device_count;
  return NULL;
}

tv_status *tv_PJRT_LoadedExecutable_AddressableDeviceLogicalIds(
    PJRT_LoadedExecutable_AddressableDeviceLogicalIds_Args *args) {
  args->addressable_device_logical_ids = args->executable->logical_ids;
  args->num_addressable_device_logical_ids = args->executable->device_count;
  return NULL;
}

static void free_assignment(PJRT_DeviceAssignmentSerialized *assignment) {
  free(assignment);
}

// The host may keep the bytes for longer than the executable.
tv_status *
tv_PJRT_LoadedExecutable_GetDeviceAssignment(PJRT_LoadedExecutable_GetDeviceAssignment_Args *args) {
  char *assignment;
  TV_TRY(tv_copy_for_host(&args->executable->assignment, &assignment, &args->serialized_bytes_size));
  args->serialized_bytes = assignment;
  args->serialized_device_assignment = (PJRT_DeviceAssignmentSerialized *)assignment;
  args->serialized_device_assignment_deleter = free_assignment;
  return NULL;
}
