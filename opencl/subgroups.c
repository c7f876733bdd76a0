#include "opencl/subgroups.h"

#include "opencl/trial.h"

#include <stdio.h>
#include <string.h>

enum {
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
    if (sizes[i] >= MIN_SIZE && sizes[i] <= TV_TRIAL_WORK_ITEMS && (!narrowest || sizes[i] < narrowest))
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

// Each work-item's id is shuffled with every XOR mask, and so ends at the other end of its sub-group.
static void emit_trial(tv_kernel_builder *builder, tv_kernel_buffer *answers, const tv_target *target) {
  tv_inst *number = tv_k_convert(builder, tv_k_work_item(builder), TV_U32);
  for (int mask = 1; mask < target->hardware.subgroup_size; mask *= 2)
    number = tv_k_shuffle_xor(builder, number, mask);
  tv_k_store(builder, answers, tv_k_work_item(builder), number);
}

typedef enum { PASSED, WRONG_ANSWERS, NOT_RUN } outcome;

static outcome run_trial(tv_opencl_hardware *hardware, const tv_target *target) {
  uint32_t answers[TV_TRIAL_WORK_ITEMS] = {0};
  if (!tv_opencl_run_trial(hardware, target, &(tv_opencl_trial){"", emit_trial, answers, sizeof answers}))
    return NOT_RUN;
  for (int work_item = 0; work_item < TV_TRIAL_WORK_ITEMS; work_item++)
    if (answers[work_item] != (uint32_t)(work_item ^ (target->hardware.subgroup_size - 1)))
      return WRONG_ANSWERS;
  return PASSED;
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
