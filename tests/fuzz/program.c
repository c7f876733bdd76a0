// Takes a program all the way to machine code or OpenCL C. Nothing is run, since a program may loop for ever.
#include "compiler/compile.h"
#include "opencl/source.h"
#include "runtime/placement.h"
#include "tests/fuzz/target.h"

#include <stdlib.h>
#include <string.h>

typedef enum {
  CPU,
  CPU_SHOWING_STAGES,
  CPU_WITH_LLVM,
  OPENCL_CPU,
  GPU,
  SMALL_GPU,
  GPU_OF_4_KIB,
  GPU_OF_1_MIB,
  BACK_END_COUNT
} back_end;

// Made up, so that no driver is needed.
#define OPENCL_TARGET(...)                                                                                   \
  {                                                                                                          \
    .hardware.launch_cycles = 8000, .hardware.l1_bytes = 32 << 10, .hardware.l2_bytes = 256 << 10,           \
    .options.verifies_passes = true, __VA_ARGS__                                                             \
  }
#define GPU_TARGET(...)                                                                                      \
  OPENCL_TARGET(.hardware.execution_model = TV_SIMT_GROUPS, .hardware.vector_bytes = 4,                      \
                .hardware.vector_registers = 64, .hardware.max_lanes = 8, __VA_ARGS__)
#define CRAMPED_TARGET(bytes)                                                                                \
  GPU_TARGET(.hardware.has_f64 = true, .hardware.worker_count = TV_THREADS_PER_UNIT,                         \
             .hardware.max_group_size = 128, .hardware.max_kernel_buffers = 63,                              \
             .hardware.max_scratch_bytes = 31 << 10, .hardware.max_allocation_bytes = (bytes),               \
             .options.memory_bytes = (bytes))
static const tv_target opencl_targets[BACK_END_COUNT] = {
    [OPENCL_CPU] =
        OPENCL_TARGET(.hardware.has_f64 = true, .hardware.vector_bytes = 64, .hardware.vector_registers = 32,
                      .hardware.max_lanes = TV_OPENCL_MAX_LANES, .hardware.worker_count = 8,
                      .hardware.max_kernel_buffers = 63, .hardware.max_scratch_bytes = 1 << 20,
                      .hardware.max_allocation_bytes = INT64_C(1) << 40),
    [GPU] = GPU_TARGET(.hardware.has_f64 = true, .hardware.worker_count = 100 * TV_THREADS_PER_UNIT,
                       .hardware.max_group_size = 256, .hardware.subgroup_size = 32,
                       .hardware.max_kernel_buffers = 126, .hardware.max_scratch_bytes = 47 << 10,
                       .hardware.max_allocation_bytes = INT64_C(1) << 36),
    [SMALL_GPU] = GPU_TARGET(.hardware.forbids_guarded_barriers = true,
                             .hardware.worker_count = 2 * TV_THREADS_PER_UNIT, .hardware.max_group_size = 64,
                             .hardware.max_kernel_buffers = 15, .hardware.max_scratch_bytes = 15 << 10,
                             .hardware.max_allocation_bytes = 128 << 20),
    [GPU_OF_4_KIB] = CRAMPED_TARGET(4 << 10),
    [GPU_OF_1_MIB] = CRAMPED_TARGET(1 << 20)};

// From the low end, the choice has three bits for the back end, three for the counts, one for direct copies
// or several processes, and one that leaves shardings to the compiler.
static tv_grid grid_for(int choice, bool is_opencl) {
  // Counts of 0 are the program's own.
  static const struct {
    int replicas, partitions;
    bool is_whole;
  } grids[8] = {{1, 1, false}, {2, 1, false}, {1, 2, true}, {2, 2, true},
                {0, 0, true},  {1, 4, false}, {1, 4, true}, {1, 8, true}};
  static const bool yes = true;
  bool is_unusual = choice & 0x40;
  tv_flags free = {&yes, choice >> 7};
  int row = choice / 8 % 8;
  return (tv_grid){.replica_count = grids[row].replicas,
                   .partition_count = grids[row].partitions,
                   .is_whole_program = grids[row].is_whole,
                   .free_parameters = free,
                   .free_results = free,
                   .support = tv_support_among(is_unusual && is_opencl, is_unusual && !is_opencl)};
}

static tv_device *cpu_device(bool with_llvm) {
  static tv_client *clients[2];
  const tv_option_setting settings[] = {
      {"devices", "cpu"}, {"threads", "2"}, {"cpu_compiler", with_llvm ? "llvm" : "auto"}};
  if (!clients[with_llvm])
    abort_on_error(tv_client_create(settings, TV_COUNT_OF(settings), NULL, &clients[with_llvm]));
  return clients[with_llvm]->devices[0].backend;
}

typedef struct {
  tv_compile_request request;
  tv_device *cpu; // NULL for OpenCL
  tv_arena plan_arena, kernel_arena;
  tv_plan *plan;
} compilation;

static tv_status *generate_code(void *context) {
  compilation *job = context;
  const tv_kernel *const *kernels = job->plan->kernels.items;
  int count = job->plan->kernels.count;
  if (count == 0)
    return NULL;
  if (!job->cpu)
    return tv_opencl_print_program(&(tv_text){.arena = &job->kernel_arena}, job->request.target, kernels,
                                   count, TV_NEW_ARRAY(&job->kernel_arena, tv_opencl_entry, count));
  tv_program *program;
  TV_TRY(job->cpu->functions->load(job->cpu, kernels, count, &program));
  job->cpu->functions->unload(job->cpu, program);
  return NULL;
}

static void ignore_stage(void *observer, const char *stage, const char *text) {
  (void)observer, (void)stage, (void)text;
}

tv_status *try_program(const uint8_t *data, size_t size) {
  if (size < 2)
    return tv_error(TV_INVALID_ARGUMENT, "the input holds no program");
  int choice = data[--size];
  back_end chosen = (back_end)(choice % BACK_END_COUNT);
  void *program = malloc(size); // of its exact size, for ASan to guard
  if (!program)
    return tv_out_of_memory();
  compilation job = {.request = {.program = memcpy(program, data, size),
                                 .program_size = size,
                                 .grid = grid_for(choice, chosen >= OPENCL_CPU)},
                     .cpu = chosen < OPENCL_CPU ? cpu_device(chosen == CPU_WITH_LLVM) : NULL};
  tv_text picture = {.arena = &job.kernel_arena};
  if (chosen == CPU_SHOWING_STAGES) {
    job.request.observe = ignore_stage;
    job.request.picture_kind = size % 2 ? TV_PICTURE_GRAPH : TV_PICTURE_MEMORY;
    job.request.picture = &picture;
  }
  job.request.target = job.cpu ? &job.cpu->target : &opencl_targets[chosen];
  tv_status *status = tv_compile(&job.request, &job.plan_arena, &job.kernel_arena, &job.plan);
  free(program);
  if (!status)
    status = tv_arena_run(&job.kernel_arena, generate_code, &job);
  tv_arena_clear(&job.plan_arena);
  tv_arena_clear(&job.kernel_arena);
  return status;
}
