// The device interface on the CPU. A command runs on its caller's thread, with the pool's help if it is long.
#include "cpu/backend.h"

#include "base/os/parallel_copy.h"
#include "base/os/topology_parts.h"
#include "cpu/jit/compiler.h"
#include "cpu/jit/program.h"
#include "cpu/x86/baseline_jit.h"
#include "device/host_memory.h"
#include "device/host_pages.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
  MAX_UNUSED_CODE_BYTES = 32 << 20,
  MAX_KERNEL_BUFFERS = 1024,
  MAX_SCRATCH_BYTES = 64 << 20,
};

struct tv_cpu_context {
  const tv_topology *topology;
  tv_cpu_compiler compiler;
  tv_cpu_services services;
};

typedef struct {
  tv_device base;
  tv_cpu_context *context;
  tv_cpu_services services;
  tv_topology *part;        // of the machine, or NULL
  tv_thread_pool *own_pool; // NULL if it uses the context's
} cpu_device;

static tv_cpu_context *context_of(tv_device *device) {
  return ((cpu_device *)device)->context;
}

static void destroy(tv_device *base) {
  cpu_device *device = (cpu_device *)base;
  tv_thread_pool_destroy(device->own_pool);
  tv_topology_destroy(device->part);
  free(device);
}

static tv_status *allocate(tv_device *device, int64_t bytes, void **out_handle) {
  *out_handle = tv_host_allocate(bytes);
  if (!*out_handle)
    return tv_error(TV_RESOURCE_EXHAUSTED, "out of host memory while allocating %" PRId64 " bytes", bytes);
  if (device->cores)
    tv_host_prefer_node(*out_handle, bytes, tv_topology_memory_node(device->cores));
  return NULL;
}

static void release(tv_device *device, void *handle, int64_t bytes) {
  (void)device;
  tv_host_release(handle, bytes);
}

static tv_status *load(tv_device *device, const tv_kernel *const *kernels, int count,
                       tv_program **out_program) {
  *out_program = NULL;
  const tv_cpu_context *context = context_of(device);
  if (!context->compiler.set.runs_here)
    return tv_error(
        TV_FAILED_PRECONDITION,
        "the option cpu_target is %s, which this processor (%s) cannot run; choose native, or read "
        "the code with `trivet explain --code`",
        context->compiler.set.name, device->name);
  return tv_cpu_program_create(&((cpu_device *)device)->services, kernels, count, out_program);
}

static void unload(tv_device *device, tv_program *program) {
  (void)device;
  tv_cpu_program_destroy(program);
}

static tv_status *print_code(tv_device *device, const tv_kernel *kernel, tv_text *text) {
  const tv_cpu_compiler *compiler = &context_of(device)->compiler;
  return tv_codegen_print(compiler->codegen, tv_cpu_level_for(compiler, kernel), kernel, text);
}

static tv_status *copy_bytes(tv_device *device, void *to, const void *from, int64_t bytes) {
  tv_parallel_copy(device->pool, to, from, bytes);
  return NULL;
}

static tv_status *write_memory(tv_device *device, tv_address to, const void *host, int64_t bytes) {
  return copy_bytes(device, tv_host_pointer(to), host, bytes);
}

static tv_status *read_memory(tv_device *device, void *host, tv_address from, int64_t bytes) {
  return copy_bytes(device, host, tv_host_pointer(from), bytes);
}

static tv_status *copy_memory(tv_device *device, tv_address to, tv_address from, int64_t bytes) {
  return copy_bytes(device, tv_host_pointer(to), tv_host_pointer(from), bytes);
}

static tv_status *launch_together(tv_device *device, tv_program *program, const tv_launch *launches,
                                  int count) {
  (void)device;
  return tv_cpu_program_launch(program, launches, count);
}

static tv_status *launch(tv_device *device, tv_program *program, int index, const tv_address *arguments) {
  return launch_together(device, program, &(tv_launch){index, arguments}, 1);
}

static tv_status *finish(tv_device *device) {
  (void)device;
  return NULL;
}

static const tv_device_functions cpu_functions = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .map = tv_map_address,
    .unmap = tv_unmap_address,
    .borrow = tv_borrow_address,
    .load = load,
    .unload = unload,
    .code_bytes = tv_cpu_program_code_bytes,
    .print_code = print_code,
    .write = write_memory,
    .read = read_memory,
    .start_write = write_memory,
    .start_read = read_memory,
    .copy = copy_memory,
    .launch = launch,
    .launch_together = launch_together,
    .finish = finish,
};

tv_status *tv_cpu_device_create(tv_cpu_context *context, tv_device **out_device) {
  *out_device = NULL;
  cpu_device *device = malloc(sizeof *device);
  if (!device)
    return tv_out_of_memory();
  const tv_topology *topology = context->topology;
  device->context = context;
  device->services = context->services;
  device->part = NULL;
  device->own_pool = NULL;
  device->base =
      (tv_device){.functions = &cpu_functions,
                  .kind = "cpu",
                  .name = topology->name,
                  .is_host_memory = true,
                  .shares_host_memory = true,
                  .pool = context->services.pool,
                  .has_own_cores = true,
                  .memory_bytes = topology->memory_bytes,
                  .target = {.hardware = {.has_f64 = true,
                                          .worker_count = tv_thread_pool_size(context->compiler.pool),
                                          .worker_cycles = TV_CPU_WORKER_CYCLES,
                                          .max_kernel_buffers = MAX_KERNEL_BUFFERS,
                                          .l1_bytes = topology->l1_bytes,
                                          .l2_bytes = topology->l2_bytes,
                                          .max_scratch_bytes = MAX_SCRATCH_BYTES,
                                          .max_allocation_bytes = topology->memory_bytes},
                             .options = {.canonicalizes_floats = true}}};
  tv_describe_instruction_set(&context->compiler.set, &device->base.target);
  *out_device = &device->base;
  return NULL;
}

// All parts have one target, so that a program is compiled once for them.
static tv_status *take_part(cpu_device *device, int index, int count) {
  const tv_topology *whole = device->context->topology;
  int64_t all_threads = tv_thread_pool_size(device->base.pool);
  TV_TRY(tv_topology_create_part(whole, index, count, &device->part));
  device->base.cores = device->part;
  device->base.has_own_cores = count <= tv_min(all_threads, whole->core_count);
  device->base.target.hardware.worker_count = (int)tv_ceil_divide(all_threads, count);
  int64_t threads = all_threads * device->part->core_count / whole->core_count;
  threads = count > whole->core_count ? all_threads / count : threads;
  TV_TRY(tv_thread_pool_create(device->part, (int)tv_max(threads, 1), &device->own_pool));
  device->services.pool = device->base.pool = device->own_pool;
  return NULL;
}

tv_status *tv_cpu_device_create_part(tv_cpu_context *context, int index, int count, tv_device **out_device) {
  TV_TRY(tv_cpu_device_create(context, out_device));
  tv_status *status = *out_device && count > 1 ? take_part((cpu_device *)*out_device, index, count) : NULL;
  if (status) {
    destroy(*out_device);
    *out_device = NULL;
  }
  return status;
}

tv_status *tv_cpu_device_simulate_threads(tv_device *base, int thread_count) {
  cpu_device *device = (cpu_device *)base;
  tv_thread_pool *pool;
  TV_TRY(tv_thread_pool_create_simulated(thread_count, &pool));
  tv_thread_pool_destroy(device->own_pool);
  device->services.pool = base->pool = device->own_pool = pool;
  base->target.hardware.worker_count = thread_count;
  return NULL;
}

static tv_status *set_up_context(tv_cpu_context *context) {
  tv_cpu_compiler *compiler = &context->compiler;
  if (!tv_has_features(compiler->set.features, TV_X86_FEATURES)) {
    if (compiler->choice == TV_CPU_COMPILER_BASELINE)
      return tv_error(TV_FAILED_PRECONDITION,
                      "the option cpu_compiler is direct, which needs AVX2, and the target %s lacks that; "
                      "choose auto",
                      compiler->set.name);
    compiler->choice = TV_CPU_COMPILER_LLVM;
  }
  TV_TRY(tv_codegen_create(&compiler->set, &compiler->codegen));
  if (compiler->choice == TV_CPU_COMPILER_AUTO && compiler->set.runs_here)
    TV_TRY(tv_optimiser_create(compiler->codegen, &context->services.optimiser));
  return tv_code_cache_create(tv_cpu_kernel_compiler(compiler), MAX_UNUSED_CODE_BYTES,
                              &context->services.cache);
}

tv_status *tv_cpu_context_create(const tv_topology *topology, tv_thread_pool *pool, tv_cpu_target target,
                                 tv_cpu_compiler_choice compiler, tv_cpu_context **out_context) {
  *out_context = NULL;
  tv_cpu_context *context = malloc(sizeof *context);
  if (!context)
    return tv_out_of_memory();
  *context =
      (tv_cpu_context){.topology = topology,
                       .compiler = {.set = tv_instruction_set_for(target), .choice = compiler, .pool = pool},
                       .services.pool = pool};
  tv_status *status = set_up_context(context);
  if (status)
    tv_cpu_context_destroy(context);
  else
    *out_context = context;
  return status;
}

void tv_cpu_context_destroy(tv_cpu_context *context) {
  if (!context)
    return;
  tv_optimiser_destroy(context->services.optimiser);
  tv_code_cache_destroy(context->services.cache);
  tv_codegen_destroy(context->compiler.codegen);
  free(context);
}
