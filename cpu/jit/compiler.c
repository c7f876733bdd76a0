// Tiered compilation: a kernel starts in the baseline JIT, unless a single run of its program would repay
// LLVM's time. Each LLVM module has a fixed cost, so its kernels are compiled in batches: few, and of about
// equal size, so that the threads finish together.
#include "cpu/jit/compiler.h"

#include "base/integers.h"
#include "base/os/clock.h"
#include "cpu/x86/baseline_jit.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum {
  // Below this many cycles, better code would not repay the time to generate it.
  MIN_OPTIMISED_WORK = 300,
  // How much slower baseline code is than LLVM's: for AVX2, and where kernels are tiled for wider registers.
  BASELINE_LOSS_PERCENT = 40,
  WIDE_BASELINE_LOSS_PERCENT = 300,
  BASELINE_VECTOR_BYTES = 32,
  MODULE_NANOSECONDS = 2 * 1000 * 1000,
  MIN_BATCH_NANOSECONDS = 3 * 1000 * 1000,
  MAX_BATCH_NANOSECONDS = 600 * 1000 * 1000,
  BATCHES_PER_THREAD = 2,
  LEAST_IMAGE_COST = 16 << 10, // in bytes; it also takes a mapping, of which a process has only so many
};

typedef enum { QUICK_LLVM = TV_CODEGEN_QUICK, OPTIMISED_LLVM = TV_CODEGEN_OPTIMISED, BASELINE } generator;

typedef struct {
  const tv_kernel *kernel;
  tv_kernel_code **code;
  generator by;
  int64_t cost;
} job;

// A run of the sorted jobs.
typedef struct {
  int first, count;
  tv_status *status;
} batch;

typedef struct {
  const tv_cpu_compiler *compiler;
  const tv_kernel *const *kernels;
  int count;
  tv_kernel_code **codes;

  tv_arena arena;
  job *jobs;
  const tv_kernel **sorted_kernels;
  tv_image_function *functions;
  TV_LIST(batch) batches;
  atomic_int next_batch;
} compilation;

tv_codegen_level tv_cpu_level_for(const tv_cpu_compiler *compiler, const tv_kernel *kernel) {
  bool is_slight = (double)kernel->work * fmax(kernel->launch_count, 1) < MIN_OPTIMISED_WORK;
  return is_slight && compiler->choice == TV_CPU_COMPILER_LLVM ? TV_CODEGEN_QUICK : TV_CODEGEN_OPTIMISED;
}

// Code cannot be replaced in the middle of a task, so a loop of unknown length never starts as baseline code.
static bool repays_llvm_at_once(const tv_cpu_compiler *compiler, const tv_kernel *kernel) {
  int64_t threads = tv_min(kernel->task_count, tv_thread_pool_size(compiler->pool));
  double cycles = (double)kernel->work * fmax(kernel->launch_count, 1) / (double)threads;
  bool is_wide = compiler->set.math->vector_bytes > BASELINE_VECTOR_BYTES;
  double loss = cycles / TV_CYCLES_PER_NANOSECOND *
                (is_wide ? WIDE_BASELINE_LOSS_PERCENT : BASELINE_LOSS_PERCENT) / 100;
  return loss > (double)(MODULE_NANOSECONDS + tv_codegen_nanoseconds(kernel, TV_CODEGEN_OPTIMISED));
}

static generator generator_for(const tv_cpu_compiler *compiler, const tv_kernel *kernel) {
  bool is_baseline = compiler->choice == TV_CPU_COMPILER_BASELINE ||
                     (compiler->choice == TV_CPU_COMPILER_AUTO && !repays_llvm_at_once(compiler, kernel));
  return is_baseline ? BASELINE : (generator)tv_cpu_level_for(compiler, kernel);
}

static uint8_t variant_of(void *context, const tv_kernel *kernel) {
  return (uint8_t)generator_for(context, kernel);
}

static void destroy_code(tv_kernel_code *code) {
  tv_cpu_code_release((tv_cpu_code *)code);
}

// One batch on its way to an image.
typedef struct {
  const compilation *work;
  int first, count;
  tv_shared_image *shared;
  tv_arena arena;
} batch_run;

// Leaves out the kernels that the baseline JIT declines.
static tv_status *generate_baseline(void *context) {
  batch_run *run = context;
  tv_image_function *functions = &run->work->functions[run->first];
  int64_t *offsets = TV_NEW_ARRAY(&run->arena, int64_t, run->count);
  tv_text code = {.arena = &run->arena};
  for (int i = 0; i < run->count; i++) {
    size_t start = code.length;
    offsets[i] = tv_x86_compile(run->work->sorted_kernels[run->first + i], &code);
    functions[i].bytes = (int64_t)(code.length - start);
  }
  TV_TRY(tv_image_from_code(code.data, code.length, &run->shared->image));
  for (int i = 0; i < run->count; i++)
    functions[i].address = offsets[i] < 0 ? NULL : run->shared->image.memory + offsets[i];
  return NULL;
}

static tv_status *keep_sources(void *context) {
  const batch_run *run = context;
  tv_arena *arena = &run->shared->arena;
  for (int i = run->first; i < run->first + run->count; i++) {
    tv_cpu_code *code = (tv_cpu_code *)*run->work->jobs[i].code;
    if (!code || code->image != run->shared)
      continue;
    code->source = tv_kernel_clone(arena, run->work->jobs[i].kernel);
    code->awaits_optimiser = true;
  }
  return NULL;
}

// An image takes whole pages and an arena whole chunks, which for a small program is most of what it costs.
static void share_overhead(const batch_run *run) {
  int64_t bytes = tv_max((int64_t)(run->shared->image.bytes + run->shared->arena.total_size) + getpagesize(),
                         LEAST_IMAGE_COST);
  for (int i = run->first; i < run->first + run->count; i++) {
    tv_cpu_code *code = (tv_cpu_code *)*run->work->jobs[i].code;
    if (code->image == run->shared)
      code->base.overhead_bytes = bytes / run->count - code->base.bytes;
  }
}

static tv_status *compile_batch(const compilation *work, int first, int count, generator by) {
  batch_run run = {work, first, count, tv_shared_image_create(), {0}};
  if (!run.shared)
    return tv_out_of_memory();
  tv_status *status = by == BASELINE ? tv_arena_run(&run.arena, generate_baseline, &run)
                                     : tv_codegen_compile(work->compiler->codegen, (tv_codegen_level)by,
                                                          &work->sorted_kernels[first], count,
                                                          &run.shared->image, &work->functions[first]);
  tv_arena_clear(&run.arena);
  for (int i = first; !status && i < first + count; i++) {
    if (!work->functions[i].address)
      status = compile_batch(work, i, 1, OPTIMISED_LLVM);
    else if (!(*work->jobs[i].code = (tv_kernel_code *)tv_cpu_code_create(run.shared, work->functions[i])))
      status = tv_out_of_memory();
  }
  if (!status && by == BASELINE && work->compiler->choice == TV_CPU_COMPILER_AUTO)
    status = tv_arena_run(&run.shared->arena, keep_sources, &run);
  if (!status)
    share_overhead(&run);
  tv_shared_image_release(run.shared);
  return status;
}

// Batches are taken in their own order, whichever range a thread is given, so that the largest start first.
static void compile_batches(void *context, int64_t begin, int64_t end) {
  compilation *work = context;
  (void)begin, (void)end;
  for (int next; (next = atomic_fetch_add(&work->next_batch, 1)) < work->batches.count;) {
    batch *taken = &work->batches.items[next];
    taken->status = compile_batch(work, taken->first, taken->count, work->jobs[taken->first].by);
  }
}

static int costliest_first(const void *left, const void *right) {
  static const int ranks[] = {[OPTIMISED_LLVM] = 0, [QUICK_LLVM] = 1, [BASELINE] = 2};
  const job *a = left;
  const job *b = right;
  if (a->by != b->by)
    return ranks[a->by] - ranks[b->by];
  return (a->cost < b->cost) - (a->cost > b->cost);
}

static void form_batches(compilation *work) {
  int64_t total_cost = 0;
  for (int i = 0; i < work->count; i++) {
    const tv_kernel *kernel = work->kernels[i];
    generator by = generator_for(work->compiler, kernel);
    int64_t cost = by == BASELINE ? (int64_t)TV_X86_NANOSECONDS_PER_INST * kernel->inst_count
                                  : tv_codegen_nanoseconds(kernel, (tv_codegen_level)by);
    work->jobs[i] = (job){kernel, &work->codes[i], by, cost};
    total_cost += cost;
  }
  qsort(work->jobs, (size_t)work->count, sizeof(job), costliest_first);

  int64_t share = total_cost / ((int64_t)BATCHES_PER_THREAD * tv_thread_pool_size(work->compiler->pool));
  int64_t batch_cost = tv_min(tv_max(share, MIN_BATCH_NANOSECONDS), MAX_BATCH_NANOSECONDS);
  for (int next = 0; next < work->count;) {
    int first = next;
    for (int64_t cost = 0;
         next < work->count && cost < batch_cost && work->jobs[next].by == work->jobs[first].by; next++) {
      cost += work->jobs[next].cost;
      work->sorted_kernels[next] = work->jobs[next].kernel;
    }
    TV_PUSH(&work->arena, &work->batches, (batch){.first = first, .count = next - first});
  }
}

static tv_status *compile_all(void *context) {
  compilation *work = context;
  work->jobs = TV_NEW_ARRAY(&work->arena, job, work->count);
  work->sorted_kernels = TV_NEW_ARRAY(&work->arena, const tv_kernel *, work->count);
  work->functions = TV_NEW_ARRAY(&work->arena, tv_image_function, work->count);
  form_batches(work);
  tv_parallel_for(work->compiler->pool, work->batches.count, 1, compile_batches, work);

  tv_status *status = NULL;
  for (int i = 0; i < work->batches.count; i++)
    status = tv_status_first(status, work->batches.items[i].status);
  return status;
}

static tv_status *compile(void *context, const tv_kernel *const *kernels, int count,
                          tv_kernel_code **out_codes) {
  compilation work = {.compiler = context, .kernels = kernels, .count = count, .codes = out_codes};
  tv_status *status = tv_arena_run(&work.arena, compile_all, &work);
  tv_arena_clear(&work.arena);
  return status;
}

tv_kernel_compiler tv_cpu_kernel_compiler(tv_cpu_compiler *compiler) {
  return (tv_kernel_compiler){compile, destroy_code, variant_of, compiler};
}
