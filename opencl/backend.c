// The device interface on OpenCL. Each device is one in-order queue, and a memory's handle is its cl_mem.
#include "opencl/backend.h"

#include "base/integers.h"
#include "opencl/compiler.h"
#include "opencl/source.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
  // A driver may hold commands back until a flush, and keeps every unfinished one in memory.
  COMMANDS_PER_FLUSH = 8,
  COMMANDS_PER_FINISH = 4096,
  FIRST_VENDOR_ERROR = -1000, // and below
};

typedef struct {
  tv_device base;
  const tv_opencl_api *cl;
  tv_opencl_hardware *hardware;
  tv_code_cache *cache;
  cl_command_queue queue;
  atomic_uint command_count;
} opencl_device;

typedef struct {
  int count;
  tv_kernel_code **codes;
  cl_ulong task_counts[];
} opencl_program;

static opencl_device *from_base(tv_device *device) {
  return (opencl_device *)device;
}

static tv_status *earlier_failure(const opencl_device *device) {
  return tv_status_annotate(tv_status_clone(atomic_load(&device->hardware->failure)),
                            "the device failed earlier, and serves again only in a new process");
}

// The codes that drivers give when a command was terminated, as opposed to refused.
static bool is_lasting(cl_int error) {
  return error == CL_OUT_OF_RESOURCES || error == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST ||
         error == CL_INVALID_COMMAND_QUEUE || error == CL_DEVICE_NOT_AVAILABLE || error <= FIRST_VENDOR_ERROR;
}

static tv_status *check_command(const opencl_device *device, cl_int error, const char *action) {
  tv_status *status = tv_opencl_status(error, device->base.name, action);
  if (is_lasting(error)) {
    tv_status *none = NULL;
    tv_status *kept = tv_status_clone(status);
    if (!atomic_compare_exchange_strong(&device->hardware->failure, &none, kept))
      tv_status_free(kept);
  }
  return status;
}

static tv_status *finish(tv_device *base) {
  opencl_device *device = from_base(base);
  TV_TRY(earlier_failure(device));
  return check_command(device, device->cl->Finish(device->queue), "finish its work");
}

static tv_status *check_queued(opencl_device *device, cl_int error, const char *action) {
  TV_TRY(check_command(device, error, action));
  unsigned count = atomic_fetch_add(&device->command_count, 1) + 1;
  if (count % COMMANDS_PER_FINISH == 0)
    return finish(&device->base);
  if (count % COMMANDS_PER_FLUSH == 0)
    return check_command(device, device->cl->Flush(device->queue), "start its work");
  return NULL;
}

static void destroy(tv_device *base) {
  opencl_device *device = from_base(base);
  device->cl->Finish(device->queue);
  device->cl->ReleaseCommandQueue(device->queue);
  free(device);
}

static tv_status *create_buffer(const opencl_device *device, int64_t bytes, int64_t in_use,
                                void **out_handle) {
  if (bytes > device->base.memory_bytes - in_use)
    return tv_error(TV_RESOURCE_EXHAUSTED,
                    "cannot allocate %" PRId64 " bytes on %s, where %" PRId64 " of %" PRId64
                    " are in use; use fewer or smaller arrays",
                    bytes, device->base.name, in_use, device->base.memory_bytes);
  // Where memory is shared, this flag lets mapping copy nothing.
  cl_mem_flags flags = CL_MEM_READ_WRITE | (device->hardware->shares_host_memory ? CL_MEM_ALLOC_HOST_PTR : 0);
  cl_int error;
  *out_handle = device->cl->CreateBuffer(device->hardware->context, flags, (size_t)bytes, NULL, &error);
  return tv_opencl_status(error, device->base.name, "allocate memory");
}

static tv_status *allocate(tv_device *base, int64_t bytes, void **out_handle) {
  opencl_device *device = from_base(base);
  *out_handle = NULL;
  if (bytes > base->target.max_allocation_bytes)
    return tv_error(TV_RESOURCE_EXHAUSTED,
                    "cannot allocate %" PRId64 " bytes on %s, which allows %" PRId64
                    " in one piece; split the array",
                    bytes, base->name, base->target.max_allocation_bytes);
  int64_t in_use = atomic_fetch_add(&device->hardware->allocated_bytes, bytes);
  tv_status *status = create_buffer(device, bytes, in_use, out_handle);
  if (status)
    atomic_fetch_sub(&device->hardware->allocated_bytes, bytes);
  return status;
}

static void release(tv_device *base, void *handle, int64_t bytes) {
  opencl_device *device = from_base(base);
  device->cl->ReleaseMemObject(handle);
  atomic_fetch_sub(&device->hardware->allocated_bytes, bytes);
}

static tv_status *map(tv_device *base, void *handle, int64_t bytes, bool for_writing, void **out_host) {
  opencl_device *device = from_base(base);
  TV_TRY(earlier_failure(device));
  cl_int error;
  *out_host = device->cl->EnqueueMapBuffer(device->queue, handle, CL_TRUE,
                                           CL_MAP_READ | (for_writing ? CL_MAP_WRITE : 0), 0, (size_t)bytes,
                                           0, NULL, NULL, &error);
  return check_command(device, error, "map memory");
}

static tv_status *unmap(tv_device *base, void *handle, void *host) {
  opencl_device *device = from_base(base);
  TV_TRY(earlier_failure(device));
  return check_queued(device, device->cl->EnqueueUnmapMemObject(device->queue, handle, host, 0, NULL, NULL),
                      "unmap memory");
}

static tv_status *load(tv_device *base, const tv_kernel *const *kernels, int count,
                       tv_program **out_program) {
  *out_program = NULL;
  opencl_program *program =
      malloc(sizeof *program + (size_t)count * (sizeof(cl_ulong) + sizeof(tv_kernel_code *)));
  if (!program)
    return tv_out_of_memory();
  program->count = count;
  program->codes = (tv_kernel_code **)&program->task_counts[count];
  for (int i = 0; i < count; i++)
    program->task_counts[i] = (cl_ulong)(kernels[i]->task_count * tv_max(kernels[i]->group_size, 1));
  tv_status *status = tv_code_cache_acquire(from_base(base)->cache, kernels, count, program->codes);
  if (status)
    free(program);
  else
    *out_program = (tv_program *)program;
  return status;
}

static void unload(tv_device *base, tv_program *handle) {
  opencl_program *program = (opencl_program *)handle;
  if (program)
    tv_code_cache_release(from_base(base)->cache, program->codes, program->count);
  free(program);
}

static int64_t code_bytes(const tv_program *handle) {
  const opencl_program *program = (const opencl_program *)handle;
  return tv_total_code_bytes(program->codes, program->count);
}

static tv_status *print_code(tv_device *base, const tv_kernel *kernel, tv_text *text) {
  return tv_opencl_print_program(text, &base->target, &kernel, 1, &(tv_opencl_entry){0});
}

// OpenCL refuses transfers of no bytes.
static tv_status *write_memory(tv_device *base, tv_address to, const void *host, int64_t bytes) {
  opencl_device *device = from_base(base);
  TV_TRY(earlier_failure(device));
  if (!bytes)
    return NULL;
  cl_int error = device->cl->EnqueueWriteBuffer(device->queue, to.handle, CL_TRUE, (size_t)to.offset,
                                                (size_t)bytes, host, 0, NULL, NULL);
  return check_command(device, error, "write memory");
}

static tv_status *read_memory(tv_device *base, void *host, tv_address from, int64_t bytes) {
  opencl_device *device = from_base(base);
  TV_TRY(earlier_failure(device));
  if (!bytes)
    return NULL;
  cl_int error = device->cl->EnqueueReadBuffer(device->queue, from.handle, CL_TRUE, (size_t)from.offset,
                                               (size_t)bytes, host, 0, NULL, NULL);
  return check_command(device, error, "read memory");
}

static tv_status *copy_memory(tv_device *base, tv_address to, tv_address from, int64_t bytes) {
  opencl_device *device = from_base(base);
  TV_TRY(earlier_failure(device));
  if (!bytes)
    return NULL;
  cl_int error = device->cl->EnqueueCopyBuffer(device->queue, from.handle, to.handle, (size_t)from.offset,
                                               (size_t)to.offset, (size_t)bytes, 0, NULL, NULL);
  return check_queued(device, error, "copy memory");
}

static cl_int enqueue_locked(const opencl_device *device, const tv_opencl_code *code, cl_ulong task_count,
                             const tv_address *arguments) {
  const tv_opencl_api *cl = device->cl;
  cl_int error = cl->SetKernelArg(code->kernel, TV_OPENCL_TASK_COUNT, sizeof task_count, &task_count);
  for (int i = 0; !error && i < code->argument_count; i++)
    error = tv_opencl_set_argument(code, i, arguments[i]);
  if (error)
    return error;
  size_t global_size = (size_t)tv_round_up((int64_t)task_count, (int64_t)code->group_size);
  return cl->EnqueueNDRangeKernel(device->queue, code->kernel, 1, NULL, &global_size, &code->group_size, 0,
                                  NULL, NULL);
}

static tv_status *launch(tv_device *base, tv_program *handle, int index, const tv_address *arguments) {
  opencl_device *device = from_base(base);
  const opencl_program *program = (const opencl_program *)handle;
  tv_opencl_code *code = (tv_opencl_code *)program->codes[index];
  TV_TRY(earlier_failure(device));
  pthread_mutex_lock(&code->mutex);
  cl_int error = enqueue_locked(device, code, program->task_counts[index], arguments);
  pthread_mutex_unlock(&code->mutex);
  return check_queued(device, error, "launch a kernel");
}

static const tv_device_functions opencl_functions = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .map = map,
    .unmap = unmap,
    .load = load,
    .unload = unload,
    .code_bytes = code_bytes,
    .print_code = print_code,
    .write = write_memory,
    .read = read_memory,
    .copy = copy_memory,
    .launch = launch,
    .finish = finish,
};

tv_status *tv_opencl_device_create(tv_opencl_context *context, int index, tv_opencl_schedule schedule,
                                   tv_device **out_device) {
  *out_device = NULL;
  tv_opencl_hardware *hardware;
  TV_TRY(tv_opencl_start(context, index, &hardware));
  bool is_for_cpu =
      schedule == TV_OPENCL_SCHEDULE_AUTO ? hardware->is_cpu : schedule == TV_OPENCL_SCHEDULE_CPU;
  const tv_opencl_compiler *compiler = is_for_cpu ? &hardware->for_cpu : &hardware->for_gpu;
  opencl_device *device = malloc(sizeof *device);
  if (!device)
    return tv_out_of_memory();
  cl_int error;
  *device =
      (opencl_device){.base = {.functions = &opencl_functions,
                               .kind = "opencl",
                               .name = hardware->info.name,
                               .memory_bytes = hardware->info.memory_bytes,
                               .target = compiler->target},
                      .cl = hardware->cl,
                      .hardware = hardware,
                      .cache = compiler->cache,
                      .queue = hardware->cl->CreateCommandQueue(hardware->context, hardware->id, 0, &error)};
  if (error)
    free(device);
  else
    *out_device = &device->base;
  return tv_opencl_status(error, hardware->info.name, "create a queue");
}
