// A program with direct code is on trial: its launches are timed until they have taken a good part of what
// LLVM would need. Then its kernels go to the optimiser, the busiest first.
#include "cpu/program.h"

#include "base/clock.h"
#include "base/integers.h"
#include "cpu/float_mode.h"
#include "cpu/memory.h"

#include <stdlib.h>

enum {
  // In cycles: the least that repays calling the workers, and the least that one of them takes at a time.
  MIN_PARALLEL_WORK = 16000,
  GRAIN_WORK = 2000,
  TRIAL_PERCENT = 50,
};

typedef struct {
  tv_cpu_code *code;
  int64_t task_count;
  int64_t grain; // all the tasks, if the kernel is too short to share
  int64_t scratch_bytes;
  _Atomic int64_t trial_nanoseconds;
} loaded_kernel;

typedef struct {
  const tv_cpu_services *services;
  _Atomic int64_t trial_left; // in nanoseconds
  int count;
  tv_kernel_code **codes;
  loaded_kernel kernels[];
} cpu_program;

static int64_t grain_for(const tv_kernel *kernel) {
  if (kernel->work < MIN_PARALLEL_WORK)
    return kernel->task_count;
  return tv_ceil_divide(kernel->task_count, kernel->work / GRAIN_WORK);
}

tv_status *tv_cpu_program_create(const tv_cpu_services *services, const tv_kernel *const *kernels, int count,
                                 tv_program **out_program) {
  *out_program = NULL;
  cpu_program *program =
      malloc(sizeof *program + (size_t)count * (sizeof(loaded_kernel) + sizeof(tv_kernel_code *)));
  if (!program)
    return tv_out_of_memory();
  *program = (cpu_program){.services = services, .count = count};
  program->codes = (tv_kernel_code **)&program->kernels[count];
  tv_status *status = tv_code_cache_acquire(services->cache, kernels, count, program->codes);
  if (status) {
    free(program);
    return status;
  }
  for (int i = 0; i < count; i++) {
    tv_cpu_code *code = (tv_cpu_code *)program->codes[i];
    program->kernels[i] =
        (loaded_kernel){code, kernels[i]->task_count, grain_for(kernels[i]), kernels[i]->scratch_bytes, 0};
    if (atomic_load(&code->awaits_optimiser))
      program->trial_left += tv_codegen_nanoseconds(kernels[i], TV_CODEGEN_OPTIMISED) * TRIAL_PERCENT / 100;
  }
  *out_program = (tv_program *)program;
  return NULL;
}

void tv_cpu_program_destroy(tv_program *handle) {
  cpu_program *program = (cpu_program *)handle;
  if (program)
    tv_code_cache_release(program->services->cache, program->codes, program->count);
  free(program);
}

int64_t tv_cpu_program_code_bytes(const tv_program *handle) {
  const cpu_program *program = (const cpu_program *)handle;
  return tv_total_code_bytes(program->codes, program->count);
}

typedef struct {
  int64_t nanoseconds;
  tv_cpu_code *code;
} trial_result;

static int busiest_first(const void *left, const void *right) {
  const trial_result *a = left;
  const trial_result *b = right;
  return (a->nanoseconds < b->nanoseconds) - (a->nanoseconds > b->nanoseconds);
}

static void end_trial(const cpu_program *program) {
  size_t count = (size_t)program->count;
  trial_result *results = malloc(count * sizeof *results);
  tv_cpu_code **codes = malloc(count * sizeof(tv_cpu_code *));
  if (results && codes) {
    for (size_t i = 0; i < count; i++)
      results[i] = (trial_result){program->kernels[i].trial_nanoseconds, program->kernels[i].code};
    qsort(results, count, sizeof *results, busiest_first);
    for (size_t i = 0; i < count; i++)
      codes[i] = results[i].code;
    tv_optimise_later(program->services->optimiser, codes, program->count);
  }
  free(results);
  free(codes);
}

typedef struct {
  tv_task_function *function;
  int64_t scratch_bytes;
  const tv_address *arguments;
  atomic_bool lacks_scratch;
} running_kernel;

static void run_tasks(void *context, int64_t begin, int64_t end) {
  running_kernel *run = context;
  void *scratch = NULL;
  if (run->scratch_bytes && !(scratch = tv_cpu_thread_scratch(run->scratch_bytes))) {
    atomic_store(&run->lacks_scratch, true);
    return;
  }
  uint64_t host_mode = tv_float_mode();
  tv_set_float_mode(TV_KERNEL_FLOAT_MODE);
  for (int64_t task = begin; task < end; task++)
    run->function(run->arguments, scratch, task);
  tv_set_float_mode(host_mode);
}

static tv_status *run_kernel(tv_thread_pool *pool, const loaded_kernel *kernel, const tv_address *arguments) {
  running_kernel run = {atomic_load(&kernel->code->function), kernel->scratch_bytes, arguments, false};
  if (kernel->grain == kernel->task_count)
    run_tasks(&run, 0, kernel->task_count);
  else
    tv_parallel_for(pool, kernel->task_count, kernel->grain, run_tasks, &run);
  return atomic_load(&run.lacks_scratch) ? tv_out_of_memory() : NULL;
}

tv_status *tv_cpu_program_launch(tv_program *handle, int index, const tv_address *arguments) {
  cpu_program *program = (cpu_program *)handle;
  loaded_kernel *kernel = &program->kernels[index];
  if (atomic_load_explicit(&program->trial_left, memory_order_relaxed) <= 0)
    return run_kernel(program->services->pool, kernel, arguments);
  int64_t start = tv_nanoseconds();
  tv_status *status = run_kernel(program->services->pool, kernel, arguments);
  int64_t taken = tv_nanoseconds() - start;
  kernel->trial_nanoseconds += taken;
  int64_t was_left = atomic_fetch_sub(&program->trial_left, taken);
  if (was_left > 0 && was_left <= taken)
    end_trial(program);
  return status;
}
