// Each build has a large fixed cost, so the kernels that are missing go into a few programs of about equal
// size, which are built side by side.
#include "opencl/compiler.h"

#include "base/integers.h"
#include "opencl/program.h"
#include "opencl/source.h"
#include "opencl/subgroups.h"

#include <stdlib.h>

enum {
  PREFERRED_GROUP_SIZE = 128,
  // What a kernel costs to build, in instructions, beyond its own; and the least that is worth a program.
  COST_OF_KERNEL = 100,
  MIN_PROGRAM_COST = 400,
  // Drivers do not say how much memory a kernel takes.
  GUESSED_BYTES_PER_KERNEL = 32 << 10,
  GUESSED_BYTES_PER_INST = 64,
};

// Consecutive kernels that share a program.
typedef struct {
  const tv_opencl_compiler *compiler;
  const tv_kernel *const *kernels;
  int count;
  tv_kernel_code **codes;
  tv_arena arena;
  cl_program program;
  pthread_t thread;
  bool has_thread;
  tv_status *status;
} batch;

static int preferred_group_size(const tv_target *target, const tv_kernel *kernel) {
  if (target->hardware.execution_model == TV_SIMD_CORES)
    return 1;
  return kernel->group_size ? kernel->group_size : PREFERRED_GROUP_SIZE;
}

tv_status *tv_opencl_print_kernel(tv_text *text, const tv_opencl_compiler *compiler,
                                  const tv_kernel *kernel) {
  tv_text_printf(text, "// Work-groups of %d, built with %s\n",
                 preferred_group_size(&compiler->target, kernel),
                 tv_build_options(text->arena, &compiler->profile, kernel->has_register_tile));
  return tv_opencl_print_program(text, &compiler->target, &kernel, 1, &(tv_opencl_entry){0});
}

// A kernel keeps one size for all launches, since some drivers compile it again for each.
static tv_status *choose_group_size(const tv_opencl_compiler *compiler, const tv_kernel *kernel,
                                    tv_opencl_code *code) {
  const tv_opencl_hardware *hardware = compiler->hardware;
  code->group_size = (size_t)preferred_group_size(&compiler->target, kernel);
  if (compiler->target.hardware.execution_model == TV_SIMD_CORES)
    return NULL;
  size_t allowed;
  cl_int error = hardware->cl->GetKernelWorkGroupInfo(code->kernel, hardware->id, CL_KERNEL_WORK_GROUP_SIZE,
                                                      sizeof allowed, &allowed, NULL);
  TV_TRY(tv_opencl_status(error, hardware->info.name, "find a kernel's work-group size"));
  if ((size_t)kernel->group_size > allowed)
    return tv_error(TV_OUT_OF_RANGE, "the kernel %s needs work-groups of %d, and %s allows it only %zu",
                    kernel->name, kernel->group_size, hardware->info.name, allowed);
  while (code->group_size > 1 && (code->group_size > allowed || code->group_size > hardware->max_group_size))
    code->group_size /= 2;
  return NULL;
}

static cl_int set_buffer(const tv_opencl_code *code, int index, cl_mem buffer) {
  return code->cl->SetKernelArg(code->kernel, TV_OPENCL_FIRST_ARGUMENT + 2 * (cl_uint)index, sizeof(cl_mem),
                                &buffer);
}

static cl_int set_offset(const tv_opencl_code *code, int index, cl_ulong offset) {
  return code->cl->SetKernelArg(code->kernel, TV_OPENCL_FIRST_ARGUMENT + 2 * (cl_uint)index + 1,
                                sizeof offset, &offset);
}

cl_int tv_opencl_bind(tv_opencl_code *code, cl_ulong task_count, const tv_address *arguments,
                      uint64_t epoch) {
  bool is_known = code->epoch == epoch;
  cl_int error = CL_SUCCESS;
  if (!is_known || code->task_count != task_count)
    error = code->cl->SetKernelArg(code->kernel, TV_OPENCL_TASK_COUNT, sizeof task_count, &task_count);
  code->task_count = task_count;
  for (int i = 0; !error && i < code->argument_count; i++) {
    if (!is_known || code->arguments[i].handle != arguments[i].handle)
      error = set_buffer(code, i, arguments[i].handle);
    if (!error && (!is_known || code->arguments[i].offset != arguments[i].offset))
      error = set_offset(code, i, (cl_ulong)arguments[i].offset);
    code->arguments[i] = arguments[i];
  }
  code->epoch = error ? 0 : epoch;
  return error;
}

cl_int tv_opencl_bind_first_group(tv_opencl_code *code, cl_uint first_group) {
  if (code->first_group == first_group)
    return CL_SUCCESS;
  cl_int error = code->cl->SetKernelArg(code->kernel, TV_OPENCL_CHOICE, sizeof first_group, &first_group);
  code->first_group = error ? CL_UINT_MAX : first_group;
  return error;
}

// Each kernel has a cl_kernel of its own, so what no launch changes is set once.
static cl_int set_constant_parameters(const tv_opencl_code *code, cl_uint choice, tv_opencl_entry entry) {
  cl_int error = code->cl->SetKernelArg(code->kernel, TV_OPENCL_CHOICE, sizeof choice, &choice);
  for (int i = code->argument_count; !error && i < entry.argument_count; i++) {
    error = set_buffer(code, i, NULL);
    error = error ? error : set_offset(code, i, 0);
  }
  return error;
}

static tv_status *create_code(batch *work, int index, tv_opencl_entry entry) {
  const tv_opencl_hardware *hardware = work->compiler->hardware;
  const tv_kernel *kernel = work->kernels[index];
  const char *name = tv_arena_printf(&work->arena, TV_OPENCL_ENTRY_PREFIX "%d", entry.number);
  tv_opencl_code *code = malloc(sizeof *code + (size_t)kernel->arguments.count * sizeof code->arguments[0]);
  if (!code)
    return tv_out_of_memory();
  *code = (tv_opencl_code){.base.bytes = GUESSED_BYTES_PER_KERNEL +
                                         (int64_t)GUESSED_BYTES_PER_INST * kernel->inst_count,
                           .cl = hardware->cl,
                           .mutex = PTHREAD_MUTEX_INITIALIZER,
                           .argument_count = kernel->arguments.count};
  work->codes[index] = &code->base;
  cl_int error;
  code->kernel = code->cl->CreateKernel(work->program, name, &error);
  bool shares_entries = work->compiler->target.hardware.execution_model == TV_SIMD_CORES;
  if (!error)
    error = set_constant_parameters(code, shares_entries ? (cl_uint)index : 0, entry);
  TV_TRY(tv_opencl_status(error, hardware->info.name, "create a kernel"));
  int subgroup_size = work->compiler->target.hardware.subgroup_size;
  // The program is then compiled for smaller work-groups, and those below a sub-group's size never shuffle.
  if (entry.uses_subgroups &&
      !tv_opencl_has_subgroups_of(hardware, code->kernel, (size_t)kernel->group_size, subgroup_size))
    return tv_error(TV_OUT_OF_RANGE, "the kernel %s needs sub-groups of %d, and %s gives it smaller ones",
                    kernel->name, subgroup_size, hardware->info.name);
  return choose_group_size(work->compiler, kernel, code);
}

static void destroy_code(tv_kernel_code *base) {
  tv_opencl_code *code = (tv_opencl_code *)base;
  if (code->kernel)
    code->cl->ReleaseKernel(code->kernel);
  free(code);
}

static tv_status *build_batch(void *context) {
  batch *work = context;
  tv_text source = {.arena = &work->arena};
  tv_opencl_entry *entries = TV_NEW_ARRAY(&work->arena, tv_opencl_entry, work->count);
  tv_text_printf(&source, "%s", work->compiler->preamble);
  TV_TRY(tv_opencl_print_program(&source, &work->compiler->target, work->kernels, work->count, entries));
  TV_TRY(tv_opencl_build_program(work->compiler->hardware, &work->arena, tv_text_string(&source),
                                 work->kernels[0]->has_register_tile, &work->program));
  for (int i = 0; i < work->count; i++)
    TV_TRY(create_code(work, i, entries[i]));
  return NULL;
}

static void *run_batch(void *context) {
  batch *work = context;
  work->status = tv_arena_run(&work->arena, build_batch, work);
  if (work->program) // its kernels keep it alive
    work->compiler->hardware->cl->ReleaseProgram(work->program);
  tv_arena_clear(&work->arena);
  return NULL;
}

static int64_t build_cost(const tv_kernel *kernel) {
  return COST_OF_KERNEL + kernel->inst_count;
}

// All batches but the last reach a share of the cost, so there are no more of them than threads.
static int divide(batch whole, batch *out_batches) {
  int64_t total = 0;
  for (int i = 0; i < whole.count; i++)
    total += build_cost(whole.kernels[i]);
  int64_t share =
      tv_max(tv_ceil_divide(total, whole.compiler->hardware->build_thread_count), MIN_PROGRAM_COST);
  int count = 0;
  for (int first = 0, end = 0; first < whole.count; first = end) {
    for (int64_t cost = 0; end < whole.count && cost < share; end++)
      cost += build_cost(whole.kernels[end]);
    out_batches[count++] = (batch){.compiler = whole.compiler,
                                   .kernels = whole.kernels + first,
                                   .count = end - first,
                                   .codes = whole.codes + first};
  }
  return count;
}

// The threads are not the pool's, which a client without a CPU device lacks and which must never wait.
static tv_status *compile_alike(void *context, const tv_kernel *const *kernels, int count,
                                tv_kernel_code **out_codes) {
  batch batches[TV_OPENCL_MAX_BUILD_THREADS];
  int batch_count =
      divide((batch){.compiler = context, .kernels = kernels, .count = count, .codes = out_codes}, batches);
  for (int i = 1; i < batch_count; i++)
    batches[i].has_thread = pthread_create(&batches[i].thread, NULL, run_batch, &batches[i]) == 0;
  tv_status *status = NULL;
  for (int i = 0; i < batch_count; i++) {
    if (batches[i].has_thread)
      pthread_join(batches[i].thread, NULL);
    else
      run_batch(&batches[i]);
    status = tv_status_first(status, batches[i].status);
  }
  return status;
}

// Options apply to a whole program, so kernels that need other ones are built apart.
static tv_status *compile(void *context, const tv_kernel *const *kernels, int count,
                          tv_kernel_code **out_codes) {
  const tv_opencl_compiler *compiler = context;
  if (!compiler->profile.takes_nvidia_options)
    return compile_alike(context, kernels, count, out_codes);
  const tv_kernel **chosen = calloc((size_t)count, sizeof(tv_kernel *));
  tv_kernel_code **codes = calloc((size_t)count, sizeof(tv_kernel_code *));
  tv_status *status = chosen && codes ? NULL : tv_out_of_memory();
  for (int has_tile = 0, first = 0, end = 0; chosen && codes && !status && has_tile < 2;
       has_tile++, first = end) {
    for (int i = 0; i < count; i++)
      if (kernels[i]->has_register_tile == has_tile)
        chosen[end++] = kernels[i];
    status = compile_alike(context, chosen + first, end - first, codes + first);
    for (int i = 0; i < count; i++)
      if (kernels[i]->has_register_tile == has_tile)
        out_codes[i] = codes[first++];
  }
  free(codes);
  free(chosen);
  return status;
}

tv_kernel_compiler tv_opencl_kernel_compiler(tv_opencl_compiler *compiler) {
  return (tv_kernel_compiler){.compile = compile, .destroy = destroy_code, .context = compiler};
}
