// The figures are those that the makers publish. None was read from a device.
#include "opencl/profiles.h"

static const struct {
  tv_gpu_maker maker;
  int compute_units, subgroup_size, local_memory_kib;
  bool has_f64;
  unsigned matrix_engines;
} known[TV_OPENCL_SCHEDULE_COUNT] = {
    [TV_OPENCL_SCHEDULE_H100] = {TV_NVIDIA, 132, 32, 48, true, TV_AMPERE_ENGINES},
    [TV_OPENCL_SCHEDULE_RADEON] = {TV_AMD, 48, 32, 64, true, TV_GFX11_ENGINES},     // RX 7900 XTX, gfx1100
    [TV_OPENCL_SCHEDULE_INSTINCT] = {TV_AMD, 104, 64, 64, true, TV_GFX90A_ENGINES}, // MI210, gfx90a
    [TV_OPENCL_SCHEDULE_ARC] = {TV_INTEL, 32, 8, 64, false, TV_DPAS8_ENGINES},      // A770
    [TV_OPENCL_SCHEDULE_IRIS_XE] = {TV_INTEL, 6, 8, 64, false, 0}};                 // Tiger Lake's

tv_gpu_profile tv_known_gpu_profile(tv_opencl_schedule schedule) {
  // The last two are the least that any of these offers, and no less than Trivet uses.
  return (tv_gpu_profile){.maker = known[schedule].maker,
                          .compute_units = known[schedule].compute_units,
                          .subgroup_size = known[schedule].subgroup_size,
                          .matrix_engines = known[schedule].matrix_engines,
                          .local_memory_bytes = known[schedule].local_memory_kib << 10,
                          .has_f64 = known[schedule].has_f64,
                          .rounds_correctly = true,
                          .takes_nvidia_options = known[schedule].maker == TV_NVIDIA,
                          .max_parameter_bytes = 1024,
                          .max_group_size = 256};
}

// Without -w, some drivers print a count of warnings. NVIDIA's compiler takes as many registers as one
// work-group may have, unless it gets a cap; but it also raises small kernels towards the cap.
const char *tv_build_options(tv_arena *arena, const tv_gpu_profile *profile, bool has_register_tiles) {
  const char *options =
      tv_arena_printf(arena, "-cl-std=CL1.2 -w -cl-denorms-are-zero%s",
                      profile->rounds_correctly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
  if (!has_register_tiles || !profile->takes_nvidia_options)
    return options;
  return tv_arena_printf(arena, "%s -cl-nv-maxrregcount=%d", options, TV_REGISTERS_PER_ITEM);
}
