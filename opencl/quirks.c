#include "opencl/quirks.h"

#include <stdlib.h>
#include <string.h>

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

static tv_opencl_quirks pocl_quirks(void) {
  const char *cache = getenv("POCL_KERNEL_CACHE");
  return (tv_opencl_quirks){
      .builds_serially = true,
      // It also compiles every kernel a second time when it is asked for a binary.
      .caches_binaries = !cache || strcmp(cache, "0") != 0,
      // 3.1 drops stores, or runs them on the wrong work-items, near a barrier under a condition.
      .forbids_guarded_barriers = true};
}

static tv_opencl_quirks rusticl_quirks(const tv_opencl_device_info *info) {
  // 22.3 has this limit and 25.0 does not; those between have not been tried.
  bool limits_loops = starts_with(info->name, "llvmpipe") && strverscmp(info->driver_version, "25.0") < 0;
  return (tv_opencl_quirks){
      .refusal = limits_loops ? "gives wrong answers, as old versions of Rusticl end its loops after 65,535 "
                                "iterations; install Mesa 25 or later, or pocl-opencl-icd"
                              : NULL,
      .needs_gpu_schedule = true}; // a sort of the cpu schedule crashes 22.3
}

tv_opencl_quirks tv_opencl_quirks_of(const tv_opencl_device_info *info) {
  if (strcmp(info->platform, "Portable Computing Language") == 0)
    return pocl_quirks();
  if (strcmp(info->platform, "rusticl") == 0)
    return rusticl_quirks(info);
  if (strcmp(info->platform, "Oclgrind") == 0)
    return (tv_opencl_quirks){.builds_serially = true}; // it may crash on two
  // Drivers too old for cl_intel_device_attribute_query mostly serve Gen9, whose sub-slices have eight.
  if (info->is_gpu && starts_with(info->platform, "Intel(R) OpenCL"))
    return (tv_opencl_quirks){.engines_per_unit = 8};
  return (tv_opencl_quirks){.has_unreported_fma = starts_with(info->platform, "Intel(R) OpenCL")};
}
