// Whatever goes wrong with a saved binary, the source is built in its place.
#include "opencl/program.h"

#include "opencl/binary_cache.h"

#include <stdlib.h>

enum { MAX_LOG_CHARACTERS = 4000, MAX_CACHE_BYTES = 512 << 20, SAVES_PER_TRIM = 256 };

typedef struct {
  tv_opencl_hardware *hardware;
  tv_arena *arena;
  const char *options;
  cl_program *program;
} build;

static cl_int build_program(const build *work) {
  const tv_opencl_hardware *hardware = work->hardware;
  return hardware->cl->BuildProgram(*work->program, 1, &hardware->id, work->options, NULL, NULL);
}

static void drop_program(build *work) {
  if (*work->program)
    work->hardware->cl->ReleaseProgram(*work->program);
  *work->program = NULL;
}

static bool build_from_cache(build *work, const char *key) {
  const tv_opencl_hardware *hardware = work->hardware;
  size_t bytes;
  unsigned char *binary = tv_binary_cache_read(hardware->cache_directory, key, &bytes);
  if (!binary)
    return false;
  const unsigned char *binaries[] = {binary};
  cl_int error;
  *work->program = hardware->cl->CreateProgramWithBinary(hardware->context, 1, &hardware->id, &bytes,
                                                         binaries, NULL, &error);
  if (error || build_program(work))
    drop_program(work);
  free(binary);
  return *work->program != NULL;
}

static void save_to_cache(const build *work, const char *key) {
  const tv_opencl_api *cl = work->hardware->cl;
  size_t bytes = 0;
  if (cl->GetProgramInfo(*work->program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL) || !bytes)
    return;
  unsigned char *binary = malloc(bytes);
  if (binary && !cl->GetProgramInfo(*work->program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL))
    tv_binary_cache_write(work->hardware->cache_directory, key, binary, bytes);
  free(binary);
  if (atomic_fetch_add(&work->hardware->saved_count, 1) % SAVES_PER_TRIM == 0)
    tv_binary_cache_trim(work->hardware->cache_directory, MAX_CACHE_BYTES);
}

static const char *build_log(build *work) {
  const tv_opencl_hardware *hardware = work->hardware;
  size_t bytes = 0;
  hardware->cl->GetProgramBuildInfo(*work->program, hardware->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
  char *log = TV_NEW_ARRAY(work->arena, char, bytes + 1);
  hardware->cl->GetProgramBuildInfo(*work->program, hardware->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
  return log;
}

static tv_status *build_from_source(build *work, const char *source) {
  const tv_opencl_hardware *hardware = work->hardware;
  cl_int error;
  *work->program = hardware->cl->CreateProgramWithSource(hardware->context, 1, &source, NULL, &error);
  TV_TRY(tv_opencl_status(error, hardware->info.name, "create a program"));
  error = build_program(work);
  if (error != CL_BUILD_PROGRAM_FAILURE)
    return tv_opencl_status(error, hardware->info.name, "build a program");
  return tv_error(TV_INTERNAL,
                  "the driver of %s (version %s) cannot build Trivet's kernels; please report it:\n%.*s",
                  hardware->info.name, hardware->info.driver_version, MAX_LOG_CHARACTERS, build_log(work));
}

tv_status *tv_opencl_build_program(tv_opencl_hardware *hardware, tv_arena *arena, const char *source,
                                   bool has_register_tiles, cl_program *out_program) {
  const tv_gpu_profile *own = &hardware->compilers[TV_OPENCL_SCHEDULE_GPU].profile;
  build work = {hardware, arena, tv_build_options(arena, own, has_register_tiles), out_program};
  if (!hardware->cache_directory)
    return build_from_source(&work, source);
  const char *key =
      tv_arena_printf(arena, "%s\n%s\n%s\n%s", hardware->info.name, hardware->driver, work.options, source);
  if (build_from_cache(&work, key))
    return NULL;
  TV_TRY(build_from_source(&work, source));
  save_to_cache(&work, key);
  return NULL;
}
