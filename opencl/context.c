// Lists the devices of every platform, and owns them.
#include "opencl/hardware.h"

#include <stdlib.h>

struct tv_opencl_context {
  tv_arena arena;
  tv_opencl_api cl;
  const char *cache_directory;
  TV_LIST(tv_opencl_hardware *) devices;
  const char *left_out;
  pthread_mutex_t start_mutex;
};

static void add_device(tv_opencl_context *context, cl_platform_id platform, cl_device_id id) {
  tv_arena *arena = &context->arena;
  tv_opencl_hardware *hardware = TV_NEW(arena, tv_opencl_hardware);
  *hardware = (tv_opencl_hardware){.cl = &context->cl, .platform = platform, .id = id};
  const char *reason = tv_opencl_describe(arena, hardware, context->cache_directory);
  if (reason)
    context->left_out =
        tv_arena_printf(arena, "%s%s%s (%s) is left out: it %s", context->left_out,
                        *context->left_out ? ". " : "", hardware->info.name, hardware->driver, reason);
  else
    TV_PUSH(arena, &context->devices, hardware);
}

// A platform that fails or has no device must not hide the others.
static void add_platform(tv_opencl_context *context, cl_platform_id platform) {
  cl_uint count = 0;
  if (context->cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, NULL, &count))
    return;
  cl_device_id *ids = TV_NEW_ARRAY(&context->arena, cl_device_id, count);
  if (context->cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, ids, NULL))
    return;
  for (cl_uint i = 0; i < count; i++)
    add_device(context, platform, ids[i]);
}

static tv_status *list_devices(void *argument) {
  tv_opencl_context *context = argument;
  if (context->cache_directory)
    context->cache_directory = tv_arena_printf(&context->arena, "%s", context->cache_directory);
  TV_TRY(tv_opencl_open_loader("libOpenCL.so.1", &context->cl));
  cl_uint count = 0;
  if (context->cl.GetPlatformIDs(0, NULL, &count) || count == 0)
    return tv_error(TV_UNAVAILABLE, "no OpenCL driver is registered, or none loads; install your GPU's, or "
                                    "pocl-opencl-icd for the CPU, or set "
                                    "TRIVET_DEVICES=cpu. `trivet doctor` says what this machine lacks");
  cl_platform_id *platforms = TV_NEW_ARRAY(&context->arena, cl_platform_id, count);
  TV_TRY(tv_opencl_status(context->cl.GetPlatformIDs(count, platforms, NULL), "this machine",
                          "list OpenCL drivers"));
  for (cl_uint i = 0; i < count; i++)
    add_platform(context, platforms[i]);
  if (!context->devices.count && *context->left_out)
    return tv_error(TV_UNAVAILABLE, "OpenCL has no usable device, so set TRIVET_DEVICES=cpu. %s",
                    context->left_out);
  tv_opencl_hardware first = {.cl = &context->cl, .platform = platforms[0]};
  if (!context->devices.count)
    return tv_error(TV_UNAVAILABLE,
                    "no OpenCL driver has a usable device (%s lists none); check with clinfo that the driver "
                    "is new enough and that this user may open the GPU, or set TRIVET_DEVICES=cpu",
                    tv_opencl_platform_name(&context->arena, &first));
  return NULL;
}

tv_status *tv_opencl_context_create(const char *cache_directory, tv_opencl_context **out_context) {
  *out_context = NULL;
  tv_opencl_context *context = calloc(1, sizeof *context);
  if (!context)
    return tv_out_of_memory();
  pthread_mutex_init(&context->start_mutex, NULL);
  context->left_out = "";
  context->cache_directory = cache_directory && *cache_directory ? cache_directory : NULL;
  tv_status *status = tv_arena_run(&context->arena, list_devices, context);
  if (status)
    tv_opencl_context_destroy(context);
  else
    *out_context = context;
  return status;
}

void tv_opencl_context_destroy(tv_opencl_context *context) {
  if (!context)
    return;
  for (int i = 0; i < context->devices.count; i++) {
    tv_opencl_hardware *hardware = context->devices.items[i];
    for (int schedule = 0; schedule < TV_OPENCL_SCHEDULE_COUNT; schedule++)
      tv_code_cache_destroy(hardware->compilers[schedule].cache);
    if (hardware->context)
      context->cl.ReleaseContext(hardware->context);
    tv_status_free(atomic_load(&hardware->failure));
  }
  pthread_mutex_destroy(&context->start_mutex);
  tv_arena_clear(&context->arena);
  free(context);
}

int tv_opencl_device_count(const tv_opencl_context *context) {
  return context->devices.count;
}

const tv_opencl_device_info *tv_opencl_device_info_at(const tv_opencl_context *context, int index) {
  return &context->devices.items[index]->info;
}

const char *tv_opencl_left_out(const tv_opencl_context *context) {
  return context->left_out;
}

tv_status *tv_opencl_start(tv_opencl_context *context, int index, tv_opencl_schedule schedule,
                           const tv_opencl_compiler **out_compiler) {
  if (index < 0 || index >= context->devices.count)
    return tv_error(TV_INVALID_ARGUMENT, "there is no OpenCL device %d; choose one from 0 to %d", index,
                    context->devices.count - 1);
  tv_opencl_hardware *hardware = context->devices.items[index];
  if (schedule == TV_OPENCL_SCHEDULE_AUTO)
    schedule = hardware->is_cpu && !hardware->quirks.needs_gpu_schedule ? TV_OPENCL_SCHEDULE_CPU
                                                                        : TV_OPENCL_SCHEDULE_GPU;
  *out_compiler = &hardware->compilers[schedule];
  pthread_mutex_lock(&context->start_mutex);
  tv_status *status = tv_opencl_start_hardware(hardware, schedule);
  pthread_mutex_unlock(&context->start_mutex);
  return status;
}
