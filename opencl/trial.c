#include "opencl/trial.h"

#include "opencl/program.h"
#include "opencl/source.h"
#include "opencl/subgroups.h"

typedef struct {
  tv_opencl_hardware *hardware;
  const tv_target *target;
  const tv_opencl_trial *wanted;
  tv_arena arena;
  cl_program program;
  cl_kernel kernel;
  cl_command_queue queue;
  cl_mem memory;
} trial_run;

static cl_int launch(trial_run *run) {
  const tv_opencl_hardware *hardware = run->hardware;
  const tv_opencl_api *cl = hardware->cl;
  cl_int error;
  run->kernel = cl->CreateKernel(run->program, TV_OPENCL_ENTRY_PREFIX "0", &error);
  if (!error)
    run->queue = cl->CreateCommandQueue(hardware->context, hardware->id, 0, &error);
  if (!error)
    run->memory = cl->CreateBuffer(hardware->context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                                   run->wanted->bytes, run->wanted->words, &error);
  if (error)
    return error;
  // A launch with an argument missing is refused.
  cl->SetKernelArg(run->kernel, TV_OPENCL_CHOICE, sizeof(cl_uint), &(cl_uint){0});
  cl->SetKernelArg(run->kernel, TV_OPENCL_TASK_COUNT, sizeof(cl_ulong), &(cl_ulong){1});
  cl->SetKernelArg(run->kernel, TV_OPENCL_FIRST_ARGUMENT, sizeof(cl_mem), &run->memory);
  cl->SetKernelArg(run->kernel, TV_OPENCL_FIRST_ARGUMENT + 1, sizeof(cl_ulong), &(cl_ulong){0});
  const size_t work_items = TV_TRIAL_WORK_ITEMS;
  if (!tv_opencl_has_subgroups_of(hardware, run->kernel, work_items, run->target->hardware.subgroup_size))
    return CL_SUCCESS; // with no answers
  error = cl->EnqueueNDRangeKernel(run->queue, run->kernel, 1, NULL, &work_items, &work_items, 0, NULL, NULL);
  return error ? error
               : cl->EnqueueReadBuffer(run->queue, run->memory, CL_TRUE, 0, run->wanted->bytes,
                                       run->wanted->words, 0, NULL, NULL);
}

static tv_status *build_and_launch(void *context) {
  trial_run *run = context;
  tv_kernel_builder builder;
  tv_kernel_begin(&builder, &run->arena, "trial");
  builder.kernel->group_size = TV_TRIAL_WORK_ITEMS;
  run->wanted->emit(&builder, tv_k_argument(&builder, TV_U32, true), run->target);
  const tv_kernel *kernel = tv_kernel_finish(&builder);
  tv_text source = {.arena = &run->arena};
  tv_text_printf(&source, "%s", run->wanted->preamble);
  TV_TRY(tv_opencl_print_program(&source, run->target, &kernel, 1, &(tv_opencl_entry){0}));
  TV_TRY(tv_opencl_build_program(run->hardware, &run->arena, tv_text_string(&source), false, &run->program));
  return tv_opencl_status(launch(run), run->hardware->info.name, "run a trial");
}

bool tv_opencl_run_trial(tv_opencl_hardware *hardware, const tv_target *target,
                         const tv_opencl_trial *trial) {
  trial_run run = {.hardware = hardware, .target = target, .wanted = trial};
  tv_status *status = tv_arena_run(&run.arena, build_and_launch, &run);
  const tv_opencl_api *cl = hardware->cl;
  if (run.memory)
    cl->ReleaseMemObject(run.memory);
  if (run.queue)
    cl->ReleaseCommandQueue(run.queue);
  if (run.kernel)
    cl->ReleaseKernel(run.kernel);
  if (run.program)
    cl->ReleaseProgram(run.program);
  bool has_run = !status;
  tv_status_free(status);
  tv_arena_clear(&run.arena);
  return has_run;
}
