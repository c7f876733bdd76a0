// The device interface on the CPU. A command runs on its caller's thread, with the pool's help if it is long.
#include "cpu/backend.h"

#include "base/integers.h"
#include "cpu/compiler.h"
#include "cpu/float_mode.h"
#include "cpu/memory.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
  MAX_UNUSED_CODE_BYTES = 32 << 20,
  MAX_KERNEL_BUFFERS = 1024,
  MAX_SCRATCH_BYTES = 64 << 20,
  // In cycles: the least that repays calling the workers, and the least that one of them takes at a time.
  MIN_PARALLEL_WORK = 16000,
  GRAIN_WORK = 2000,
  MIN_PARALLEL_COPY_BYTES = 256 << 10,
  COPY_GRAIN_BYTES = 64 << 10,
};

struct tv_cpu_context {
  const tv_topology *topology;
  tv_cpu_compiler compiler;
  tv_code_cache *cache;
};

typedef struct {
  tv_device base;
  tv_cpu_context *context;
} cpu_device;

typedef struct {
  tv_task_function *function;
  int64_t task_count;
  int64_t grain; // all the tasks, if the kernel is too short to share
  int64_t scratch_bytes;
} loaded_kernel;

typedef struct {
  int count;
  tv_kernel_code **codes;
  loaded_kernel kernels[];
} cpu_program;

static tv_cpu_context *context_of(tv_device *device) {
  return ((cpu_device *)device)->context;
}

static void destroy(tv_device *device) {
  free(device);
}

static tv_status *allocate(tv_device *device, int64_t bytes, void **out_handle) {
  (void)device;
  *out_handle = tv_cpu_allocate(bytes);
  if (!*out_handle)
    return tv_error(TV_RESOURCE_EXHAUSTED, "out of host memory while allocating %" PRId64 " bytes", bytes);
  return NULL;
}

static void release(tv_device *device, void *handle, int64_t bytes) {
  (void)device;
  tv_cpu_release(handle, bytes);
}

static tv_status *map(tv_device *device, void *handle, int64_t bytes, bool for_writing, void **out_host) {
  (void)device, (void)bytes, (void)for_writing;
  *out_host = handle;
  return NULL;
}

static tv_status *unmap(tv_device *device, void *handle, void *host) {
  (void)device, (void)handle, (void)host;
  return NULL;
}

static int64_t grain_for(const tv_kernel *kernel) {
  if (kernel->work < MIN_PARALLEL_WORK)
    return kernel->task_count;
  return tv_ceil_divide(kernel->task_count, kernel->work / GRAIN_WORK);
}

static tv_status *load(tv_device *device, const tv_kernel *const *kernels, int count,
                       tv_program **out_program) {
  *out_program = NULL;
  cpu_program *program =
      malloc(sizeof *program + (size_t)count * (sizeof(loaded_kernel) + sizeof(tv_kernel_code *)));
  if (!program)
    return tv_out_of_memory();
  program->count = count;
  program->codes = (tv_kernel_code **)&program->kernels[count];
  tv_status *status = tv_code_cache_acquire(context_of(device)->cache, kernels, count, program->codes);
  if (status) {
    free(program);
    return status;
  }
  for (int i = 0; i < count; i++)
    program->kernels[i] =
        (loaded_kernel){((const tv_cpu_code *)program->codes[i])->function, kernels[i]->task_count,
                        grain_for(kernels[i]), kernels[i]->scratch_bytes};
  *out_program = (tv_program *)program;
  return NULL;
}

static void unload(tv_device *device, tv_program *handle) {
  cpu_program *program = (cpu_program *)handle;
  if (program)
    tv_code_cache_release(context_of(device)->cache, program->codes, program->count);
  free(program);
}

static int64_t code_bytes(const tv_program *handle) {
  const cpu_program *program = (const cpu_program *)handle;
  return tv_total_code_bytes(program->codes, program->count);
}

static tv_status *print_code(tv_device *device, const tv_kernel *kernel, tv_text *text) {
  return tv_codegen_print(context_of(device)->compiler.codegen, tv_cpu_level_for(kernel), kernel, text);
}

typedef struct {
  char *to;
  const char *from;
} transfer;

static void copy_range(void *context, int64_t begin, int64_t end) {
  const transfer *work = context;
  memcpy(work->to + begin, work->from + begin, (size_t)(end - begin));
}

static tv_status *copy_bytes(tv_device *device, void *to, const void *from, int64_t bytes) {
  transfer work = {to, from};
  if (bytes >= MIN_PARALLEL_COPY_BYTES)
    tv_parallel_for(context_of(device)->compiler.pool, bytes, COPY_GRAIN_BYTES, copy_range, &work);
  else if (bytes > 0)
    copy_range(&work, 0, bytes);
  return NULL;
}

static char *pointer_to(tv_address address) {
  return (char *)address.handle + address.offset;
}

static tv_status *write_memory(tv_device *device, tv_address to, const void *host, int64_t bytes) {
  return copy_bytes(device, pointer_to(to), host, bytes);
}

static tv_status *read_memory(tv_device *device, void *host, tv_address from, int64_t bytes) {
  return copy_bytes(device, host, pointer_to(from), bytes);
}

static tv_status *copy_memory(tv_device *device, tv_address to, tv_address from, int64_t bytes) {
  return copy_bytes(device, pointer_to(to), pointer_to(from), bytes);
}

typedef struct {
  loaded_kernel kernel;
  const tv_address *arguments;
  atomic_bool lacks_scratch;
} running_kernel;

static void run_tasks(void *context, int64_t begin, int64_t end) {
  running_kernel *run = context;
  void *scratch = NULL;
  if (run->kernel.scratch_bytes && !(scratch = tv_cpu_thread_scratch(run->kernel.scratch_bytes))) {
    atomic_store(&run->lacks_scratch, true);
    return;
  }
  uint64_t host_mode = tv_float_mode();
  tv_set_float_mode(TV_KERNEL_FLOAT_MODE);
  for (int64_t task = begin; task < end; task++)
    run->kernel.function(run->arguments, scratch, task);
  tv_set_float_mode(host_mode);
}

static tv_status *launch(tv_device *device, tv_program *program, int index, const tv_address *arguments) {
  const loaded_kernel *kernel = &((const cpu_program *)program)->kernels[index];
  running_kernel run = {.kernel = *kernel, .arguments = arguments};
  if (kernel->grain == kernel->task_count)
    run_tasks(&run, 0, kernel->task_count);
  else
    tv_parallel_for(context_of(device)->compiler.pool, kernel->task_count, kernel->grain, run_tasks, &run);
  return atomic_load(&run.lacks_scratch) ? tv_out_of_memory() : NULL;
}

static tv_status *finish(tv_device *device) {
  (void)device;
  return NULL;
}

static const tv_device_functions cpu_functions = {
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

tv_status *tv_cpu_device_create(tv_cpu_context *context, tv_device **out_device) {
  *out_device = NULL;
  cpu_device *device = malloc(sizeof *device);
  if (!device)
    return tv_out_of_memory();
  const tv_topology *topology = context->topology;
  device->context = context;
  device->base = (tv_device){.functions = &cpu_functions,
                             .kind = "cpu",
                             .name = topology->name,
                             .is_host_memory = true,
                             .shares_host_memory = true,
                             .memory_bytes = topology->memory_bytes,
                             .target = {.has_f64 = true,
                                        .worker_count = tv_thread_pool_size(context->compiler.pool),
                                        .max_kernel_buffers = MAX_KERNEL_BUFFERS,
                                        .l1_bytes = topology->l1_bytes,
                                        .l2_bytes = topology->l2_bytes,
                                        .max_scratch_bytes = MAX_SCRATCH_BYTES,
                                        .max_allocation_bytes = topology->memory_bytes}};
  tv_codegen_describe(context->compiler.codegen, &device->base.target);
  *out_device = &device->base;
  return NULL;
}

tv_status *tv_cpu_context_create(const tv_topology *topology, tv_thread_pool *pool,
                                 tv_cpu_context **out_context) {
  *out_context = NULL;
  tv_cpu_context *context = calloc(1, sizeof *context);
  if (!context)
    return tv_out_of_memory();
  context->topology = topology;
  context->compiler.pool = pool;
  tv_status *status = tv_codegen_create(&context->compiler.codegen);
  if (!status)
    status = tv_code_cache_create(tv_cpu_kernel_compiler(&context->compiler), MAX_UNUSED_CODE_BYTES,
                                  &context->cache);
  if (status)
    tv_cpu_context_destroy(context);
  else
    *out_context = context;
  return status;
}

void tv_cpu_context_destroy(tv_cpu_context *context) {
  if (!context)
    return;
  tv_code_cache_destroy(context->cache);
  tv_codegen_destroy(context->compiler.codegen);
  free(context);
}
