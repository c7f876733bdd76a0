// The device interface on OpenCL. A device and its transfer device are one in-order queue each, and a
// memory's handle is its cl_mem.
#include "opencl/backend.h"

#include "base/integers.h"
#include "opencl/compiler.h"
#include "opencl/markers.h"
#include "opencl/sharing.h"
#include "opencl/staging.h"
#include "opencl/watchdog.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct opencl_device {
  tv_device base;
  const tv_opencl_api *cl;
  tv_opencl_hardware *hardware;
  const tv_opencl_compiler *compiler;
  tv_opencl_queue queue;
  tv_opencl_staging staging;
  struct opencl_device *owner;     // itself, unless it is a transfer device
  struct opencl_device *transfers; // NULL in a transfer device
  atomic_bool has_shared_queue;    // with the host, whose commands there transfers must follow too
  // PoCL 3.1 tells mappings apart by their address, so an unmap can free the record of a map that is in
  // progress. Only the owner's is used.
  pthread_mutex_t mapping_mutex;
  tv_tuning_text matmul_tile; // for its facts
} opencl_device;

typedef struct {
  int count;
  tv_kernel_code **codes;
  tv_opencl_ranges ranges[];
} opencl_program;

static opencl_device *from_base(tv_device *device) {
  return (opencl_device *)device;
}

static tv_status *finish(tv_device *base) {
  tv_opencl_queue *queue = &from_base(base)->queue;
  TV_TRY(tv_opencl_check_health(queue));
  return tv_opencl_check_drained(queue, queue->cl->Finish(queue->handle), "finish its work");
}

static tv_status *mark(tv_device *base, tv_marker **out_marker) {
  tv_opencl_queue *queue = &from_base(base)->queue;
  atomic_store_explicit(&queue->backlog, 0, memory_order_relaxed); // the caller bounds its markers
  cl_event marker = NULL;
  TV_TRY(tv_opencl_mark(queue, &marker));
  *out_marker = (tv_marker *)marker;
  return NULL;
}

static tv_status *await_marker(tv_device *base, tv_marker *marker) {
  return tv_opencl_await_marker(&from_base(base)->queue, (cl_event)marker);
}

static tv_device *transfer_device(tv_device *base) {
  opencl_device *owner = from_base(base)->owner;
  return owner->has_shared_queue ? &owner->base : &owner->transfers->base;
}

// Follows each command of a transfer device that may still be in progress. Consumes the command's status.
static tv_status *order_owner_after(opencl_device *device, tv_status *status) {
  return device->owner == device
             ? status
             : tv_status_first(status, tv_opencl_order_after(&device->owner->queue, &device->queue));
}

static void destroy(tv_device *base) {
  opencl_device *device = from_base(base);
  if (device->transfers)
    destroy(&device->transfers->base);
  tv_opencl_staging_close(&device->staging);
  tv_opencl_queue_close(&device->queue);
  free(device);
}

static tv_native_handles native_handles(tv_device *base) {
  opencl_device *device = from_base(base);
  device->has_shared_queue = true;
  return (tv_native_handles){device->hardware->context, device->hardware->id, device->queue.handle};
}

// A driver may give a buffer its memory at its first use, when the allocator could no longer recover from a
// shortage. So that use is here.
static tv_status *make_resident(tv_opencl_queue *queue, cl_mem buffer) {
  TV_TRY(tv_opencl_check_health(queue));
  const cl_mem_migration_flags flags = CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
  cl_int error = queue->cl->EnqueueMigrateMemObjects(queue->handle, 1, &buffer, flags, 0, NULL, NULL);
  if (error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_RESOURCES) {
    // Released buffers keep their memory until their commands are done.
    TV_TRY(tv_opencl_check_drained(queue, queue->cl->Finish(queue->handle), "finish its work"));
    error = queue->cl->EnqueueMigrateMemObjects(queue->handle, 1, &buffer, flags, 0, NULL, NULL);
  }
  return tv_opencl_check_queued(queue, error, "allocate memory");
}

static tv_status *create_buffer(opencl_device *device, int64_t bytes, int64_t in_use, void **out_handle) {
  if (bytes > device->base.memory_bytes - in_use)
    return tv_error(TV_RESOURCE_EXHAUSTED,
                    "cannot allocate %" PRId64 " bytes on %s, where %" PRId64 " of %" PRId64
                    " are in use; use fewer or smaller arrays",
                    bytes, device->base.name, in_use, device->base.memory_bytes);
  // Where memory is shared, this flag lets mapping copy nothing.
  cl_mem_flags flags = CL_MEM_READ_WRITE | (device->hardware->shares_host_memory ? CL_MEM_ALLOC_HOST_PTR : 0);
  cl_int error;
  *out_handle = device->cl->CreateBuffer(device->hardware->context, flags, (size_t)bytes, NULL, &error);
  TV_TRY(tv_opencl_status(error, device->base.name, "allocate memory"));
  if (device->hardware->shares_host_memory)
    return NULL;
  // In the queue that both follow, as the migration discards what was written before it.
  opencl_device *first_user = from_base(transfer_device(&device->base));
  tv_status *status = order_owner_after(first_user, make_resident(&first_user->queue, *out_handle));
  if (status) {
    device->cl->ReleaseMemObject(*out_handle);
    *out_handle = NULL;
  }
  return status;
}

static tv_status *allocate(tv_device *base, int64_t bytes, void **out_handle) {
  opencl_device *device = from_base(base);
  *out_handle = NULL;
  if (bytes > base->target.hardware.max_allocation_bytes)
    return tv_error(TV_RESOURCE_EXHAUSTED,
                    "cannot allocate %" PRId64 " bytes on %s, which allows %" PRId64
                    " in one piece; split the array",
                    bytes, base->name, base->target.hardware.max_allocation_bytes);
  int64_t in_use = atomic_fetch_add(&device->hardware->allocated_bytes, bytes);
  tv_status *status = create_buffer(device, bytes, in_use, out_handle);
  if (status)
    atomic_fetch_sub(&device->hardware->allocated_bytes, bytes);
  return status;
}

static void give_back(tv_device *base, void *handle) {
  opencl_device *device = from_base(base);
  atomic_fetch_add(&device->hardware->memory_epoch, 1);
  device->cl->ReleaseMemObject(handle);
}

static void release(tv_device *base, void *handle, int64_t bytes) {
  give_back(base, handle);
  atomic_fetch_sub(&from_base(base)->hardware->allocated_bytes, bytes);
}

static tv_status *borrow(tv_device *base, void *handle, int64_t bytes, void *queue) {
  return tv_opencl_borrow(&from_base(base)->queue, handle, bytes, queue);
}

static tv_status *pin(tv_device *base, int64_t bytes, void **out_handle, void **out_host) {
  cl_mem buffer;
  TV_TRY(tv_opencl_pin(&from_base(base)->transfers->queue, bytes, &buffer, out_host));
  *out_handle = buffer;
  return NULL;
}

static void unpin(tv_device *base, void *handle, void *host) {
  tv_opencl_unpin(&from_base(base)->transfers->queue, handle, host);
}

static tv_status *map(tv_device *base, void *handle, int64_t bytes, bool for_writing, void **out_host) {
  opencl_device *device = from_base(base);
  TV_TRY(tv_opencl_check_health(&device->queue));
  cl_int error;
  pthread_mutex_lock(&device->owner->mapping_mutex);
  *out_host = device->cl->EnqueueMapBuffer(device->queue.handle, handle, CL_TRUE,
                                           CL_MAP_READ | (for_writing ? CL_MAP_WRITE : 0), 0, (size_t)bytes,
                                           0, NULL, NULL, &error);
  pthread_mutex_unlock(&device->owner->mapping_mutex);
  return tv_opencl_check_drained(&device->queue, error, "map memory");
}

static tv_status *unmap(tv_device *base, void *handle, void *host) {
  opencl_device *device = from_base(base);
  TV_TRY(tv_opencl_check_health(&device->queue));
  pthread_mutex_lock(&device->owner->mapping_mutex);
  cl_int error = device->cl->EnqueueUnmapMemObject(device->queue.handle, handle, host, 0, NULL, NULL);
  pthread_mutex_unlock(&device->owner->mapping_mutex);
  return order_owner_after(device, tv_opencl_check_queued(&device->queue, error, "unmap memory"));
}

static tv_status *load(tv_device *base, const tv_kernel *const *kernels, int count,
                       tv_program **out_program) {
  *out_program = NULL;
  const tv_opencl_compiler *compiler = from_base(base)->compiler;
  if (!compiler->can_run)
    return tv_error(TV_UNIMPLEMENTED,
                    "%s cannot run the schedule %s, which needs sub-groups of %d and %d KiB of local memory; "
                    "`trivet explain` shows its kernels, and the schedule gpu runs on any device",
                    base->name, compiler->schedule, compiler->target.hardware.subgroup_size,
                    (int)(compiler->target.hardware.max_scratch_bytes >> 10));
  opencl_program *program =
      malloc(sizeof *program + (size_t)count * (sizeof(tv_opencl_ranges) + sizeof(tv_kernel_code *)));
  if (!program)
    return tv_out_of_memory();
  program->count = count;
  program->codes = (tv_kernel_code **)&program->ranges[count];
  tv_status *status = tv_code_cache_acquire(compiler->cache, kernels, count, program->codes);
  for (int i = 0; !status && i < count; i++)
    program->ranges[i] =
        tv_opencl_ranges_of(compiler, kernels[i], (int64_t)((tv_opencl_code *)program->codes[i])->group_size);
  if (status)
    free(program);
  else
    *out_program = (tv_program *)program;
  return status;
}

static void unload(tv_device *base, tv_program *handle) {
  opencl_program *program = (opencl_program *)handle;
  if (program)
    tv_code_cache_release(from_base(base)->compiler->cache, program->codes, program->count);
  free(program);
}

static int64_t code_bytes(const tv_program *handle) {
  const opencl_program *program = (const opencl_program *)handle;
  return tv_total_code_bytes(program->codes, program->count);
}

static tv_status *print_code(tv_device *base, const tv_kernel *kernel, tv_text *text) {
  return tv_opencl_print_kernel(text, from_base(base)->compiler, kernel);
}

static tv_status *write_memory(tv_device *base, tv_address to, const void *host, int64_t bytes) {
  opencl_device *device = from_base(base);
  return order_owner_after(device, tv_opencl_write(&device->staging, to, host, bytes));
}

static tv_status *read_memory(tv_device *base, void *host, tv_address from, int64_t bytes) {
  return tv_opencl_read(&from_base(base)->staging, host, from, bytes);
}

static tv_status *start_write(tv_device *base, tv_address to, const void *host, int64_t bytes) {
  tv_opencl_queue *queue = &from_base(base)->queue;
  TV_TRY(tv_opencl_check_health(queue));
  cl_int error = queue->cl->EnqueueWriteBuffer(queue->handle, to.handle, CL_FALSE, (size_t)to.offset,
                                               (size_t)bytes, host, 0, NULL, NULL);
  return tv_opencl_check_queued(queue, error, "write memory");
}

static tv_status *start_read(tv_device *base, void *host, tv_address from, int64_t bytes) {
  tv_opencl_queue *queue = &from_base(base)->queue;
  TV_TRY(tv_opencl_check_health(queue));
  cl_int error = queue->cl->EnqueueReadBuffer(queue->handle, from.handle, CL_FALSE, (size_t)from.offset,
                                              (size_t)bytes, host, 0, NULL, NULL);
  return tv_opencl_check_queued(queue, error, "read memory");
}

static tv_status *copy_memory(tv_device *base, tv_address to, tv_address from, int64_t bytes) {
  opencl_device *device = from_base(base);
  TV_TRY(tv_opencl_check_health(&device->queue));
  if (!bytes)
    return NULL;
  cl_int error =
      device->cl->EnqueueCopyBuffer(device->queue.handle, from.handle, to.handle, (size_t)from.offset,
                                    (size_t)to.offset, (size_t)bytes, 0, NULL, NULL);
  return order_owner_after(device, tv_opencl_check_queued(&device->queue, error, "copy memory"));
}

static cl_int enqueue_locked(const opencl_device *device, tv_opencl_code *code,
                             const tv_opencl_ranges *ranges, int64_t first_group,
                             const tv_address *arguments) {
  const tv_opencl_api *cl = device->cl;
  cl_int error =
      tv_opencl_bind(code, ranges->task_count, arguments, atomic_load(&device->hardware->memory_epoch));
  error = error ? error : tv_opencl_bind_first_group(code, (cl_uint)first_group);
  if (error)
    return error;
  size_t global_size =
      (size_t)tv_min(ranges->groups_per_launch, ranges->group_count - first_group) * code->group_size;
  return cl->EnqueueNDRangeKernel(device->queue.handle, code->kernel, 1, NULL, &global_size,
                                  &code->group_size, 0, NULL, NULL);
}

static tv_status *launch(tv_device *base, tv_program *handle, int index, const tv_address *arguments) {
  opencl_device *device = from_base(base);
  const opencl_program *program = (const opencl_program *)handle;
  tv_opencl_code *code = (tv_opencl_code *)program->codes[index];
  const tv_opencl_ranges *ranges = &program->ranges[index];
  for (int64_t first = 0; first < ranges->group_count; first += ranges->groups_per_launch) {
    TV_TRY(tv_opencl_check_health(&device->queue));
    pthread_mutex_lock(&code->mutex);
    cl_int error = enqueue_locked(device, code, ranges, first, arguments);
    pthread_mutex_unlock(&code->mutex);
    TV_TRY(tv_opencl_check_queued(&device->queue, error, "launch a kernel"));
    if (ranges->flushes)
      TV_TRY(tv_opencl_check_call(&device->queue, device->cl->Flush(device->queue.handle), "start its work"));
  }
  return NULL;
}

static const tv_device_functions opencl_functions = {
    .destroy = destroy,
    .native_handles = native_handles,
    .allocate = allocate,
    .release = release,
    .map = map,
    .unmap = unmap,
    .borrow = borrow,
    .give_back = give_back,
    .pin = pin,
    .unpin = unpin,
    .load = load,
    .unload = unload,
    .code_bytes = code_bytes,
    .print_code = print_code,
    .write = write_memory,
    .read = read_memory,
    .start_write = start_write,
    .start_read = start_read,
    .copy = copy_memory,
    .launch = launch,
    .finish = finish,
    .mark = mark,
    .await_marker = await_marker,
    .transfer_device = transfer_device,
};

static tv_status *add_transfer_device(opencl_device *owner) {
  opencl_device *device = malloc(sizeof *device);
  if (!device)
    return tv_out_of_memory();
  *device = (opencl_device){.base = owner->base,
                            .cl = owner->cl,
                            .hardware = owner->hardware,
                            .staging = {.queue = &device->queue, .mutex = PTHREAD_MUTEX_INITIALIZER},
                            .owner = owner};
  tv_status *status = tv_opencl_queue_open(owner->hardware, &device->queue);
  if (status)
    free(device);
  else
    owner->transfers = device;
  return status;
}

static void add_optional_fact(tv_device *device, const char *name, const char *text) {
  tv_device_fact *fact = device->facts;
  while (fact->text)
    fact++;
  if (text && *text)
    *fact = (tv_device_fact){name, text};
}

tv_status *tv_opencl_device_create(tv_opencl_context *context, int index, tv_opencl_schedule schedule,
                                   tv_device **out_device) {
  *out_device = NULL;
  const tv_opencl_compiler *compiler;
  TV_TRY(tv_opencl_start(context, index, schedule, &compiler));
  tv_opencl_hardware *hardware = compiler->hardware;
  opencl_device *device = malloc(sizeof *device);
  if (!device)
    return tv_out_of_memory();
  *device = (opencl_device){.base = {.functions = &opencl_functions,
                                     .kind = "opencl",
                                     .name = hardware->info.name,
                                     .shares_host_memory = hardware->shares_host_memory,
                                     .memory_bytes = hardware->info.memory_bytes,
                                     .target = compiler->target,
                                     .peer_copy_domain = hardware->context,
                                     .facts = {{"type", hardware->info.is_gpu ? "gpu"
                                                        : hardware->is_cpu    ? "cpu"
                                                                              : "accelerator"},
                                               {"driver", hardware->driver},
                                               {"schedule", compiler->schedule},
                                               {"subgroup_size", compiler->subgroups},
                                               {"matrix_engines", compiler->matrix_engines},
                                               {"product_tile", device->matmul_tile.text}}},
                            .cl = hardware->cl,
                            .hardware = hardware,
                            .compiler = compiler,
                            .owner = device,
                            .mapping_mutex = PTHREAD_MUTEX_INITIALIZER,
                            .staging = {.queue = &device->queue, .mutex = PTHREAD_MUTEX_INITIALIZER}};
  add_optional_fact(&device->base, "tuning_file", compiler->tuning_path);
  add_optional_fact(&device->base, "left_out", tv_opencl_left_out(context));
  tv_status *status = tv_opencl_queue_open(hardware, &device->queue);
  if (status)
    free(device);
  else if ((status = add_transfer_device(device)))
    destroy(&device->base);
  else
    *out_device = &device->base;
  return status;
}

tv_status *tv_opencl_device_apply_tuning(tv_device *base, tv_tuning wanted) {
  opencl_device *device = from_base(base);
  tv_tuning tuning = {0};
  if (device->compiler->tuning_path)
    TV_TRY(tv_tuning_read(device->compiler->tuning_path, &tuning));
  if (wanted.matmul_tile.rows != TV_AS_TUNED)
    tuning.matmul_tile = wanted.matmul_tile;
  base->target.tuning = tuning;
  device->matmul_tile = tv_format_matmul_tile(tuning.matmul_tile);
  return NULL;
}
