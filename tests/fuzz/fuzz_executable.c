// Serialized executables, through loading. The input is a file without its checksum, which is added here.
// What loads is then serialized and loaded again, this time from its stored plan, and must describe itself
// the same.
#include "base/map.h"
#include "tests/fuzz/confined_client.h"

#include <stdlib.h>

typedef struct {
  PJRT_LoadedExecutable *loaded;
  PJRT_Executable *description;
  PJRT_Program outline;
} executable;

static tv_status *load(const char *file, size_t size, executable *made) {
  PJRT_Executable_DeserializeAndLoad_Args args =
      ARGS(Executable_DeserializeAndLoad, .client = lasting_client(), .serialized_executable = file,
           .serialized_executable_size = size);
  TV_TRY(status_of(GetPjrtApi()->PJRT_Executable_DeserializeAndLoad(&args)));
  made->loaded = args.loaded_executable;
  made->description = ASK(LoadedExecutable_GetExecutable, executable, .loaded_executable = made->loaded);
  made->outline.struct_size = sizeof made->outline;
  TV_TRY(status_of(
      CALL(Executable_OptimizedProgram, .executable = made->description, .program = &made->outline)));
  made->outline.code = malloc(made->outline.code_size);
  return status_of(
      CALL(Executable_OptimizedProgram, .executable = made->description, .program = &made->outline));
}

static void unload(executable *made) {
  free(made->outline.code);
  if (!made->loaded)
    return;
  expect_success(CALL(Executable_Destroy, .executable = made->description));
  destroy_executable(made->loaded);
}

static tv_status *load_again(const executable *first, executable *second) {
  PJRT_Executable_Serialize_Args file = ARGS(Executable_Serialize, .executable = first->description);
  TV_TRY(status_of(GetPjrtApi()->PJRT_Executable_Serialize(&file)));
  tv_status *status = load(file.serialized_bytes, file.serialized_bytes_size, second);
  file.serialized_executable_deleter(file.serialized_executable);
  if (status && tv_status_code(status) != TV_RESOURCE_EXHAUSTED)
    abort_on_error(status);
  TV_TRY(status);
  size_t size = first->outline.code_size;
  if (size != second->outline.code_size || memcmp(first->outline.code, second->outline.code, size) != 0)
    return tv_error(TV_INTERNAL, "the stored plan is not the one that was compiled");
  return NULL;
}

tv_status *try_input(const uint8_t *data, size_t size) {
  uint64_t checksum = tv_hash_bytes(data, size);
  char *file = malloc(size + sizeof checksum);
  if (!file)
    return tv_out_of_memory();
  memcpy(file, data, size);
  memcpy(file + size, &checksum, sizeof checksum);
  executable first = {0}, second = {0};
  tv_status *status = load(file, size + sizeof checksum, &first);
  free(file);
  if (!status)
    status = load_again(&first, &second);
  unload(&first);
  unload(&second);
  return status;
}
