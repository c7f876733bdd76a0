// Each build has a large fixed cost, so all the kernels that are missing go into one program.
#include "opencl/compiler.h"

#include "base/integers.h"
#include "opencl/binary_cache.h"
#include "opencl/source.h"

#include <stdlib.h>

enum {
  PREFERRED_GROUP_SIZE = 128,
  MAX_LOG_CHARACTERS = 4000,
  // Drivers do not say how much memory a kernel takes.
  GUESSED_BYTES_PER_KERNEL = 32 << 10,
  GUESSED_BYTES_PER_INST = 64,
};

typedef struct {
  const tv_opencl_compiler *compiler;
  const tv_opencl_hardware *hardware;
  const tv_kernel *const *kernels;
  int count;
  tv_kernel_code **codes;
  tv_arena arena;
  cl_program program;
} build;

static cl_int build_program(const build *work) {
  const tv_opencl_hardware *hardware = work->hardware;
  return hardware->cl->BuildProgram(work->program, 1, &hardware->id, hardware->build_options, NULL, NULL);
}

static void drop_program(build *work) {
  if (work->program)
    work->hardware->cl->ReleaseProgram(work->program);
  work->program = NULL;
}

static bool build_from_cache(build *work, const char *key) {
  const tv_opencl_hardware *hardware = work->hardware;
  size_t bytes;
  unsigned char *binary = tv_binary_cache_read(hardware->cache_directory, key, &bytes);
  if (!binary)
    return false;
  const unsigned char *binaries[] = {binary};
  cl_int error;
  work->program = hardware->cl->CreateProgramWithBinary(hardware->context, 1, &hardware->id, &bytes, binaries,
                                                        NULL, &error);
  if (error || build_program(work))
    drop_program(work);
  free(binary);
  return work->program;
}

static void save_to_cache(const build *work, const char *key) {
  const tv_opencl_api *cl = work->hardware->cl;
  size_t bytes = 0;
  if (cl->GetProgramInfo(work->program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL) || !bytes)
    return;
  unsigned char *binary = malloc(bytes);
  if (binary && !cl->GetProgramInfo(work->program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL))
    tv_binary_cache_write(work->hardware->cache_directory, key, binary, bytes);
  free(binary);
}

static const char *build_log(build *work) {
  const tv_opencl_hardware *hardware = work->hardware;
  size_t bytes = 0;
  hardware->cl->GetProgramBuildInfo(work->program, hardware->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
  char *log = TV_NEW_ARRAY(&work->arena, char, bytes + 1);
  hardware->cl->GetProgramBuildInfo(work->program, hardware->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
  return log;
}

static tv_status *build_from_source(build *work, const char *source) {
  const tv_opencl_hardware *hardware = work->hardware;
  cl_int error;
  work->program = hardware->cl->CreateProgramWithSource(hardware->context, 1, &source, NULL, &error);
  TV_TRY(tv_opencl_status(error, hardware->info.name, "create a program"));
  error = build_program(work);
  if (error != CL_BUILD_PROGRAM_FAILURE)
    return tv_opencl_status(error, hardware->info.name, "build a program");
  return tv_error(TV_INTERNAL,
                  "the driver of %s (version %s) cannot build Trivet's kernels; please report it:\n%.*s",
                  hardware->info.name, hardware->info.driver_version, MAX_LOG_CHARACTERS, build_log(work));
}

static tv_status *obtain_program(build *work, const char *source) {
  const tv_opencl_hardware *hardware = work->hardware;
  if (!hardware->cache_directory)
    return build_from_source(work, source);
  const char *key =
      tv_arena_printf(&work->arena, "%s\n%s\n%s\n%s\n%s", hardware->info.platform, hardware->info.name,
                      hardware->info.driver_version, hardware->build_options, source);
  if (build_from_cache(work, key))
    return NULL;
  TV_TRY(build_from_source(work, source));
  save_to_cache(work, key);
  return NULL;
}

// A kernel keeps one size for all launches, since some drivers compile it again for each.
static tv_status *choose_group_size(const build *work, tv_opencl_code *code) {
  const tv_opencl_hardware *hardware = work->hardware;
  code->group_size = 1;
  if (!work->compiler->target.has_many_threads)
    return NULL;
  size_t allowed;
  cl_int error = hardware->cl->GetKernelWorkGroupInfo(code->kernel, hardware->id, CL_KERNEL_WORK_GROUP_SIZE,
                                                      sizeof allowed, &allowed, NULL);
  TV_TRY(tv_opencl_status(error, hardware->info.name, "find a kernel's work-group size"));
  for (code->group_size = PREFERRED_GROUP_SIZE;
       code->group_size > 1 && (code->group_size > allowed || code->group_size > hardware->max_group_size);)
    code->group_size /= 2;
  return NULL;
}

cl_int tv_opencl_set_argument(const tv_opencl_code *code, int index, tv_address address) {
  cl_uint parameter = TV_OPENCL_FIRST_ARGUMENT + 2 * (cl_uint)index;
  cl_int error = code->cl->SetKernelArg(code->kernel, parameter, sizeof(cl_mem), &address.handle);
  return error ? error
               : code->cl->SetKernelArg(code->kernel, parameter + 1, sizeof(cl_ulong), &address.offset);
}

// Each kernel has a cl_kernel of its own, so what no launch changes is set once.
static cl_int set_constant_parameters(const tv_opencl_code *code, cl_uint choice, tv_opencl_entry entry) {
  cl_int error = code->cl->SetKernelArg(code->kernel, TV_OPENCL_CHOICE, sizeof choice, &choice);
  for (int i = code->argument_count; !error && i < entry.argument_count; i++)
    error = tv_opencl_set_argument(code, i, (tv_address){0});
  return error;
}

static tv_status *create_code(build *work, int index, tv_opencl_entry entry) {
  const tv_kernel *kernel = work->kernels[index];
  const char *name = tv_arena_printf(&work->arena, TV_OPENCL_ENTRY_PREFIX "%d", entry.number);
  tv_opencl_code *code = malloc(sizeof *code);
  if (!code)
    return tv_out_of_memory();
  *code = (tv_opencl_code){.base.bytes = GUESSED_BYTES_PER_KERNEL +
                                         (int64_t)GUESSED_BYTES_PER_INST * kernel->inst_count,
                           .cl = work->hardware->cl,
                           .mutex = PTHREAD_MUTEX_INITIALIZER,
                           .argument_count = kernel->arguments.count};
  work->codes[index] = &code->base;
  cl_int error;
  code->kernel = code->cl->CreateKernel(work->program, name, &error);
  if (!error)
    error = set_constant_parameters(code, (cl_uint)index, entry);
  TV_TRY(tv_opencl_status(error, work->hardware->info.name, "create a kernel"));
  code->group_size = (size_t)kernel->group_size;
  return kernel->group_size ? NULL : choose_group_size(work, code);
}

static void destroy_code(tv_kernel_code *base) {
  tv_opencl_code *code = (tv_opencl_code *)base;
  if (code->kernel)
    code->cl->ReleaseKernel(code->kernel);
  free(code);
}

static tv_status *build_all(void *context) {
  build *work = context;
  tv_text source = {.arena = &work->arena};
  tv_opencl_entry *entries = TV_NEW_ARRAY(&work->arena, tv_opencl_entry, work->count);
  TV_TRY(tv_opencl_print_program(&source, &work->compiler->target, work->kernels, work->count, entries));
  TV_TRY(obtain_program(work, tv_text_string(&source)));
  for (int i = 0; i < work->count; i++)
    TV_TRY(create_code(work, i, entries[i]));
  return NULL;
}

static tv_status *compile(void *context, const tv_kernel *const *kernels, int count,
                          tv_kernel_code **out_codes) {
  const tv_opencl_compiler *compiler = context;
  build work = {.compiler = compiler,
                .hardware = compiler->hardware,
                .kernels = kernels,
                .count = count,
                .codes = out_codes};
  tv_status *status = tv_arena_run(&work.arena, build_all, &work);
  drop_program(&work); // its kernels keep it alive
  tv_arena_clear(&work.arena);
  return status;
}

tv_kernel_compiler tv_opencl_kernel_compiler(tv_opencl_compiler *compiler) {
  return (tv_kernel_compiler){.compile = compile, .destroy = destroy_code, .context = compiler};
}
