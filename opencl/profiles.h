// The facts about a GPU that shape its kernels, and those of known GPUs. With a profile, any OpenCL device
// compiles as that GPU would, so that its kernels can be examined and tested without it.
#ifndef TRIVET_OPENCL_PROFILES_H
#define TRIVET_OPENCL_PROFILES_H

#include "base/arena.h"
#include "base/opencl_schedule.h"
#include "base/target.h"

typedef struct {
  tv_gpu_maker maker;
  int compute_units; // as NVIDIA and AMD count them: each has its own local memory
  int subgroup_size; // 0 for none
  unsigned matrix_engines;
  int64_t local_memory_bytes;
  int64_t max_parameter_bytes;
  int64_t max_group_size;
  bool has_f64;
  bool rounds_correctly; // f32 quotients and square roots, on request
  bool emulates_fma;
  bool takes_nvidia_options;
} tv_gpu_profile;

// For the schedules from TV_OPENCL_FIRST_PROFILE on.
tv_gpu_profile tv_known_gpu_profile(tv_opencl_schedule schedule);

// What its driver is given with a program. Either all of its kernels have register tiles, or none has.
const char *tv_build_options(tv_arena *arena, const tv_gpu_profile *profile, bool has_register_tiles);

#endif
