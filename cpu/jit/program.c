// Launches kernels on the pool, and decides when to tier up. A program with baseline code is profiled: its
// launches are timed until it runs for a second time, and has taken a good part of what LLVM would need. Then
// its kernels go to the optimiser. A hot kernel goes earlier, once it has taken that part of what LLVM
// would need for it alone.
#include "cpu/jit/program.h"

#include "base/integers.h"
#include "base/os/clock.h"
#include "base/os/float_mode.h"
#include "cpu/instruction_fetch.h"
#include "cpu/memory.h"

#include <math.h>
#include <stdlib.h>

enum {
  GRAIN_WORK = 2000,   // the fewest cycles that a thread takes at a time
  MOST_WORK = 1 << 30, // more than this changes nothing
  PROFILING_PERCENT = 25,
  FIRST_RUN_PERCENT = 250, // for one kernel, by when its baseline code has lost about what LLVM would need
  LEAST_HOT_NANOSECONDS = 1000 * 1000, // a kernel that has taken less does not repay a batch of its own
};

typedef struct {
  tv_cpu_code *code;
  int64_t task_count;
  int64_t work;
  int64_t grain, grain_count; // a grain is so many tasks
  int64_t scratch_bytes;
  int64_t llvm_nanoseconds;
  bool is_in_loop;
  _Atomic int64_t profiled_nanoseconds;
} loaded_kernel;

typedef struct {
  const tv_cpu_services *services;
  atomic_bool is_profiling;
  _Atomic int64_t nanoseconds_left, launches_left, first_launch_time;
  int count;
  tv_kernel_code **codes;
  loaded_kernel kernels[];
} cpu_program;

static void add_kernel(cpu_program *program, int index, const tv_kernel *kernel) {
  tv_cpu_code *code = (tv_cpu_code *)program->codes[index];
  int64_t work = tv_min(kernel->work, MOST_WORK);
  int64_t grain = tv_ceil_divide(kernel->task_count, tv_max(work / GRAIN_WORK, 1));
  program->kernels[index] = (loaded_kernel){.code = code,
                                            .task_count = kernel->task_count,
                                            .work = work,
                                            .grain = grain,
                                            .grain_count = tv_ceil_divide(kernel->task_count, grain),
                                            .scratch_bytes = kernel->scratch_bytes};
  program->launches_left += (int64_t)fmin(kernel->launch_count, INT32_MAX);
  if (atomic_load(&code->awaits_optimiser)) {
    program->is_profiling = true;
    program->kernels[index].is_in_loop = kernel->launch_count > 1;
    program->kernels[index].llvm_nanoseconds = tv_codegen_nanoseconds(kernel, TV_CODEGEN_OPTIMISED);
    program->nanoseconds_left += program->kernels[index].llvm_nanoseconds * PROFILING_PERCENT / 100;
  }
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
  for (int i = 0; i < count; i++)
    add_kernel(program, i, kernels[i]);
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

static void tier_up(const cpu_program *program, int first, int count) {
  double elapsed = (double)(tv_nanoseconds() - program->first_launch_time) + 1;
  for (const loaded_kernel *kernel = &program->kernels[first]; count > 0; count--, kernel++)
    tv_optimise_later(program->services->optimiser, kernel->code,
                      (double)atomic_load(&kernel->profiled_nanoseconds) / elapsed);
  tv_optimiser_wake(program->services->optimiser);
}

// Launches that ran side by side share the time by their estimated work.
static void profile(cpu_program *program, const tv_launch *launches, int count, int64_t nanoseconds) {
  bool is_first_run = atomic_fetch_sub(&program->launches_left, count) >= count;
  program->nanoseconds_left -= nanoseconds;
  double work = 0;
  for (int i = 0; i < count; i++)
    work += (double)program->kernels[launches[i].kernel].work + 1;
  for (int i = 0; i < count; i++) {
    loaded_kernel *kernel = &program->kernels[launches[i].kernel];
    int64_t share = (int64_t)((double)nanoseconds * ((double)kernel->work + 1) / work);
    int64_t taken = atomic_fetch_add(&kernel->profiled_nanoseconds, share) + share;
    int64_t hot = kernel->llvm_nanoseconds * (is_first_run ? FIRST_RUN_PERCENT : PROFILING_PERCENT) / 100;
    if (taken > tv_max(hot, LEAST_HOT_NANOSECONDS) && kernel->code->awaits_optimiser &&
        (!is_first_run || kernel->is_in_loop))
      tier_up(program, launches[i].kernel, 1);
  }
}

// Launches that share one parallel loop, whose items are grains of their tasks.
typedef struct {
  atomic_bool lacks_scratch;
  struct {
    tv_task_function *function;
    const tv_address *arguments;
    const loaded_kernel *kernel;
    int64_t first_grain;
  } launches[2 + TV_MOST_CONCURRENT_LAUNCHES]; // and one that marks the end
} shared_loop;

static void run_grains(void *context, int64_t begin, int64_t end) {
  shared_loop *loop = context;
  uint64_t host_mode = tv_float_mode();
  tv_set_float_mode(TV_KERNEL_FLOAT_MODE);
  tv_synchronise_instruction_fetch();
  for (int i = 0; loop->launches[i].first_grain < end; i++) {
    const loaded_kernel *kernel = loop->launches[i].kernel;
    int64_t task = tv_max(begin - loop->launches[i].first_grain, 0) * kernel->grain;
    int64_t end_task = tv_min((end - loop->launches[i].first_grain) * kernel->grain, kernel->task_count);
    void *scratch = NULL;
    if (task < end_task && kernel->scratch_bytes &&
        !(scratch = tv_cpu_thread_scratch(kernel->scratch_bytes))) {
      atomic_store(&loop->lacks_scratch, true);
      break;
    }
    for (; task < end_task; task++)
      loop->launches[i].function(loop->launches[i].arguments, scratch, task);
  }
  tv_set_float_mode(host_mode);
}

static tv_status *run_launches(const cpu_program *program, const tv_launch *launches, int count) {
  shared_loop loop;
  atomic_init(&loop.lacks_scratch, false);
  int64_t grains = 0, work = 0;
  for (int i = 0; i < count; i++) {
    const loaded_kernel *kernel = loop.launches[i].kernel = &program->kernels[launches[i].kernel];
    loop.launches[i].function = atomic_load(&kernel->code->function);
    loop.launches[i].arguments = launches[i].arguments;
    loop.launches[i].first_grain = grains;
    grains += kernel->grain_count;
    work += kernel->work;
  }
  loop.launches[count].first_grain = grains;
  tv_parallel_for_workers(program->services->pool, tv_threads_for_work(work, TV_CPU_WORKER_CYCLES), grains, 1,
                          run_grains, &loop);
  return atomic_load(&loop.lacks_scratch) ? tv_out_of_memory() : NULL;
}

tv_status *tv_cpu_program_launch(tv_program *handle, const tv_launch *launches, int count) {
  cpu_program *program = (cpu_program *)handle;
  if (!atomic_load_explicit(&program->is_profiling, memory_order_relaxed))
    return run_launches(program, launches, count);
  int64_t start = tv_nanoseconds();
  if (!program->first_launch_time)
    program->first_launch_time = start;
  if (program->launches_left < count && program->nanoseconds_left <= 0 &&
      atomic_exchange(&program->is_profiling, false))
    tier_up(program, 0, program->count);
  tv_status *status = run_launches(program, launches, count);
  profile(program, launches, count, tv_nanoseconds() - start);
  return status;
}
