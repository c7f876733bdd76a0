// The figures are those that the makers publish. None was read from a device.
#include "opencl/profiles.h"

static const struct {
  tv_gpu_maker maker;
  int compute_units, subgroup_size, local_memory_kib;
  bool has_f64;
} known[TV_OPENCL_SCHEDULE_COUNT] = {
    [TV_OPENCL_SCHEDULE_H100] = {TV_NVIDIA, 132, 32, 48, true},
    [TV_OPENCL_SCHEDULE_RADEON] = {TV_AMD, 48, 32, 64, true},     // RX 7900 XTX, gfx1100
    [TV_OPENCL_SCHEDULE_INSTINCT] = {TV_AMD, 104, 64, 64, true},  // MI210, gfx90a
    [TV_OPENCL_SCHEDULE_ARC] = {TV_INTEL, 32, 16, 64, false},     // A770
    [TV_OPENCL_SCHEDULE_IRIS_XE] = {TV_INTEL, 6, 16, 64, false}}; // Tiger Lake's

tv_gpu_profile tv_known_gpu_profile(tv_opencl_schedule schedule) {
  // The last two are the least that any of these offers, and no less than Trivet uses.
  return (tv_gpu_profile){.maker = known[schedule].maker,
                          .compute_units = known[schedule].compute_units,
                          .subgroup_size = known[schedule].subgroup_size,
                          .local_memory_bytes = known[schedule].local_memory_kib << 10,
                          .has_f64 = known[schedule].has_f64,
                          .rounds_correctly = true,
                          .max_parameter_bytes = 1024,
                          .max_group_size = 256};
}

// Without -w, some drivers print a count of warnings.
#define COMMON_OPTIONS "-cl-std=CL1.2 -w -cl-denorms-are-zero"

const char *tv_build_options(const tv_gpu_profile *profile) {
  return profile->rounds_correctly ? COMMON_OPTIONS " -cl-fp32-correctly-rounded-divide-sqrt"
                                   : COMMON_OPTIONS;
}
