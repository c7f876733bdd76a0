#include "opencl/subgroups.h"

#include "opencl/program.h"
#include "opencl/source.h"
#include "program/kernel/builder.h"

#include <stdio.h>
#include <string.h>

enum {
  TRIAL_WORK_ITEMS = 64,
  MIN_SIZE = 4,
  CPU_SIZE = 16,
  WARP_SIZE = 32,
  // Queries of the extensions, which older headers lack.
  WAVEFRONT_WIDTH_AMD = 0x4043,
  SUB_GROUP_SIZES_INTEL = 0x4108,
  MAX_SUB_GROUP_SIZE_FOR_NDRANGE = 0x2033,
};

// On Intel's GPUs a hardware thread runs one sub-group, so the narrowest gives each work-item the most
// registers. It is also the size that their matrix instructions take.
static int narrowest_intel_size(const tv_opencl_hardware *hardware, int otherwise) {
  size_t sizes[8] = {0};
  hardware->cl->GetDeviceInfo(hardware->id, SUB_GROUP_SIZES_INTEL, sizeof sizes, sizes, NULL);
  size_t narrowest = 0;
  for (int i = 0; i < TV_COUNT_OF(sizes); i++)
    if (sizes[i] >= MIN_SIZE && sizes[i] <= TRIAL_WORK_ITEMS && (!narrowest || sizes[i] < narrowest))
      narrowest = sizes[i];
  return narrowest ? (int)narrowest : otherwise;
}

static int wavefront_size(const tv_opencl_hardware *hardware) {
  cl_uint width = 0;
  hardware->cl->GetDeviceInfo(hardware->id, WAVEFRONT_WIDTH_AMD, sizeof width, &width, NULL);
  return width == 64 ? 64 : 32;
}

int tv_opencl_examine_subgroups(tv_opencl_hardware *hardware, const char *extensions) {
  if (strstr(extensions, "cl_intel_subgroups") && strstr(extensions, "cl_intel_required_subgroup_size"))
    return hardware->is_cpu ? CPU_SIZE : narrowest_intel_size(hardware, CPU_SIZE);
  if (strstr(extensions, "cl_nv_device_attribute_query"))
    return WARP_SIZE;
  if (strstr(extensions, "cl_amd_device_attribute_query") && hardware->info.is_gpu)
    return wavefront_size(hardware);
  hardware->subgroups_may_vary =
      strstr(extensions, "cl_khr_subgroup_shuffle") && hardware->cl->GetKernelSubGroupInfo;
  return hardware->subgroups_may_vary ? narrowest_intel_size(hardware, WARP_SIZE) : 0;
}

bool tv_opencl_has_subgroups_of(const tv_opencl_hardware *hardware, cl_kernel kernel, size_t group_size,
                                int size) {
  size_t actual = 0;
  return !hardware->subgroups_may_vary ||
         (!hardware->cl->GetKernelSubGroupInfo(kernel, hardware->id, MAX_SUB_GROUP_SIZE_FOR_NDRANGE,
                                               sizeof group_size, &group_size, sizeof actual, &actual,
                                               NULL) &&
          actual && actual % (size_t)size == 0);
}

typedef struct {
  tv_opencl_hardware *hardware;
  const tv_target *target;
  tv_arena arena;
  cl_program program;
  cl_kernel kernel;
  cl_command_queue queue;
  cl_mem memory;
  uint32_t answers[TRIAL_WORK_ITEMS];
} trial;

// Each work-item's id is shuffled with every XOR mask, and so ends at the other end of its sub-group.
static const tv_kernel *trial_kernel(trial *run) {
  tv_kernel_builder builder;
  tv_kernel_begin(&builder, &run->arena, "trial");
  builder.kernel->group_size = TRIAL_WORK_ITEMS;
  tv_kernel_buffer *answers = tv_k_argument(&builder, TV_U32, true);
  tv_inst *number = tv_k_convert(&builder, tv_k_work_item(&builder), TV_U32);
  for (int mask = 1; mask < run->target->hardware.subgroup_size; mask *= 2)
    number = tv_k_shuffle_xor(&builder, number, mask);
  tv_k_store(&builder, answers, tv_k_work_item(&builder), number);
  return tv_kernel_finish(&builder);
}

static cl_int launch(trial *run) {
  const tv_opencl_hardware *hardware = run->hardware;
  const tv_opencl_api *cl = hardware->cl;
  cl_int error;
  run->kernel = cl->CreateKernel(run->program, TV_OPENCL_ENTRY_PREFIX "0", &error);
  if (!error)
    run->queue = cl->CreateCommandQueue(hardware->context, hardware->id, 0, &error);
  if (!error)
    run->memory = cl->CreateBuffer(hardware->context, CL_MEM_READ_WRITE, sizeof run->answers, NULL, &error);
  if (error)
    return error;
  // A launch with an argument missing is refused.
  cl->SetKernelArg(run->kernel, TV_OPENCL_CHOICE, sizeof(cl_uint), &(cl_uint){0});
  cl->SetKernelArg(run->kernel, TV_OPENCL_TASK_COUNT, sizeof(cl_ulong), &(cl_ulong){1});
  cl->SetKernelArg(run->kernel, TV_OPENCL_FIRST_ARGUMENT, sizeof(cl_mem), &run->memory);
  cl->SetKernelArg(run->kernel, TV_OPENCL_FIRST_ARGUMENT + 1, sizeof(cl_ulong), &(cl_ulong){0});
  const size_t work_items = TRIAL_WORK_ITEMS;
  if (!tv_opencl_has_subgroups_of(hardware, run->kernel, work_items, run->target->hardware.subgroup_size))
    return CL_SUCCESS; // with no answers
  error = cl->EnqueueNDRangeKernel(run->queue, run->kernel, 1, NULL, &work_items, &work_items, 0, NULL, NULL);
  return error ? error
               : cl->EnqueueReadBuffer(run->queue, run->memory, CL_TRUE, 0, sizeof run->answers, run->answers,
                                       0, NULL, NULL);
}

static tv_status *build_and_launch(void *context) {
  trial *run = context;
  const tv_kernel *kernel = trial_kernel(run);
  tv_text source = {.arena = &run->arena};
  TV_TRY(tv_opencl_print_program(&source, run->target, &kernel, 1, &(tv_opencl_entry){0}));
  TV_TRY(tv_opencl_build_program(run->hardware, &run->arena, tv_text_string(&source), false, &run->program));
  return tv_opencl_status(launch(run), run->hardware->info.name, "try its sub-groups");
}

typedef enum { PASSED, WRONG_ANSWERS, NOT_RUN } outcome;

static outcome run_trial(tv_opencl_hardware *hardware, const tv_target *target) {
  trial run = {.hardware = hardware, .target = target};
  tv_status *status = tv_arena_run(&run.arena, build_and_launch, &run);
  bool works = !status;
  for (int work_item = 0; work_item < TRIAL_WORK_ITEMS; work_item++)
    works &= run.answers[work_item] == (uint32_t)(work_item ^ (target->hardware.subgroup_size - 1));
  const tv_opencl_api *cl = hardware->cl;
  if (run.memory)
    cl->ReleaseMemObject(run.memory);
  if (run.queue)
    cl->ReleaseCommandQueue(run.queue);
  if (run.kernel)
    cl->ReleaseKernel(run.kernel);
  if (run.program)
    cl->ReleaseProgram(run.program);
  outcome result = status ? NOT_RUN : works ? PASSED : WRONG_ANSWERS;
  tv_status_free(status);
  tv_arena_clear(&run.arena);
  return result;
}

bool tv_opencl_subgroups_work(tv_opencl_hardware *hardware, const tv_target *target) {
  return run_trial(hardware, target) == PASSED;
}

// Gives the reason if no size passes.
static const char *find_working_size(tv_opencl_hardware *hardware, tv_target *target) {
  int *size = &target->hardware.subgroup_size;
  if (!*size)
    return "the driver has no extension for shuffles";
  outcome result = WRONG_ANSWERS;
  while (*size >= MIN_SIZE && (result = run_trial(hardware, target)) == WRONG_ANSWERS)
    *size /= 2;
  if (result != PASSED)
    *size = 0;
  return result == NOT_RUN ? "the driver did not build or run a test of shuffles"
                           : "a test of shuffles gave wrong answers";
}

void tv_opencl_settle_subgroups(tv_opencl_compiler *compiler, tv_opencl_schedule schedule) {
  const char *reason = schedule == TV_OPENCL_SCHEDULE_GPU
                           ? find_working_size(compiler->hardware, &compiler->target)
                           : "this schedule does not use them";
  int size = compiler->target.hardware.subgroup_size;
  if (size)
    snprintf(compiler->subgroups, sizeof compiler->subgroups, "%d", size);
  else
    snprintf(compiler->subgroups, sizeof compiler->subgroups, "none, since %s", reason);
}
