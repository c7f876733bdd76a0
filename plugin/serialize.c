// The entries that save an executable and load it again.
#include "plugin/plugin.h"
#include "runtime/executable/serialized.h"

#include <stdlib.h>

static void free_file(PJRT_SerializedExecutable *file) {
  free(file);
}

tv_status *tv_PJRT_Executable_Serialize(PJRT_Executable_Serialize_Args *args) {
  char *file;
  TV_TRY(tv_executable_source_serialize(args->executable->source, &file, &args->serialized_bytes_size));
  args->serialized_bytes = file;
  args->serialized_executable = (PJRT_SerializedExecutable *)file;
  args->serialized_executable_deleter = free_file;
  return NULL;
}

tv_status *tv_PJRT_Executable_DeserializeAndLoad(PJRT_Executable_DeserializeAndLoad_Args *args) {
  tv_serialized parts;
  TV_TRY(tv_serialized_read(
      (tv_bytes){(const uint8_t *)args->serialized_executable, args->serialized_executable_size}, &parts));
  if (args->overridden_serialized_compile_options && args->overridden_serialized_compile_options_size > 0)
    parts.options = (tv_bytes){(const uint8_t *)args->overridden_serialized_compile_options,
                               args->overridden_serialized_compile_options_size};
  tv_source source = {.bytes = parts.program.data,
                      .size = parts.program.size,
                      .options = parts.options,
                      .stored_plan = parts.plan};
  return tv_compile_and_load(args->client, source, &args->loaded_executable);
}

static void release_options(PJRT_SerializedCompileOptions *source) {
  tv_executable_source_release((tv_executable_source *)source);
}

tv_status *tv_PJRT_Executable_GetCompileOptions(PJRT_Executable_GetCompileOptions_Args *args) {
  tv_executable_source *source = tv_executable_source_retain(args->executable->source);
  args->serialized_bytes = (const char *)source->input.options.data;
  args->serialized_bytes_size = source->input.options.size;
  args->serialized_compile_options = (PJRT_SerializedCompileOptions *)source;
  args->serialized_compile_options_deleter = release_options;
  return NULL;
}
