#include "opencl/subgroups.h"

#include "opencl/program.h"
#include "opencl/source.h"
#include "program/kernel/builder.h"

#include <string.h>

enum { TRIAL_WORK_ITEMS = 64 };

int tv_opencl_expected_subgroup_size(const char *extensions) {
  if (strstr(extensions, "cl_intel_subgroups") && strstr(extensions, "cl_intel_required_subgroup_size"))
    return 16;
  return strstr(extensions, "cl_nv_device_attribute_query") ? 32 : 0;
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
  TV_TRY(tv_opencl_build_program(run->hardware, &run->arena, tv_text_string(&source), &run->program));
  return tv_opencl_status(launch(run), run->hardware->info.name, "try its sub-groups");
}

bool tv_opencl_subgroups_work(tv_opencl_hardware *hardware, const tv_target *target) {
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
  tv_status_free(status);
  tv_arena_clear(&run.arena);
  return works;
}
