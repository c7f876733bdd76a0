// Watchdogs allow a few seconds. A launch gets 50 ms at the device's rough peak, which leaves room for a
// kernel that reaches a twentieth of that, and is thousands of times what a further launch costs.
#include "opencl/watchdog.h"

#include "base/integers.h"
#include "opencl/queue.h"

#include <math.h>

enum {
  LAUNCH_MICROSECONDS = 50000,
  LANES_PER_UNIT = 64, // units have 64 or 128
  MIN_MEGAHERTZ = 500, // some drivers report no clock rate
  F64_SLOWDOWN = 16,   // it is up to 64 on consumer GPUs, but such kernels reach their peak
};

static bool has_f64(const tv_kernel *kernel) {
  for (int i = 0; i < kernel->arguments.count; i++)
    if (kernel->arguments.items[i]->element == TV_F64)
      return true;
  return false;
}

static double peak_microseconds(const tv_opencl_device_info *device, const tv_kernel *kernel) {
  int64_t speed = tv_max(device->clock_megahertz, MIN_MEGAHERTZ) * device->compute_units * LANES_PER_UNIT;
  return (double)kernel->work * (has_f64(kernel) ? F64_SLOWDOWN : 1) / (double)speed;
}

tv_opencl_ranges tv_opencl_ranges_of(const tv_opencl_compiler *compiler, const tv_kernel *kernel,
                                     int64_t group_size) {
  const tv_opencl_hardware *hardware = compiler->hardware;
  int64_t groups = kernel->group_size ? kernel->task_count : tv_ceil_divide(kernel->task_count, group_size);
  if (!hardware->may_have_watchdog || compiler->target.hardware.execution_model != TV_SIMT_GROUPS)
    return (tv_opencl_ranges){(cl_ulong)kernel->task_count, groups, groups, false};
  double microseconds = peak_microseconds(&hardware->info, kernel);
  int64_t launches = (int64_t)ceil(fmax(microseconds / LAUNCH_MICROSECONDS, 1));
  // Whole waves, so that only the last launch leaves units idle. Less than one would take no less time.
  int64_t wave = hardware->info.compute_units * tv_ceil_divide(TV_THREADS_PER_UNIT, group_size);
  return (tv_opencl_ranges){(cl_ulong)kernel->task_count, groups,
                            tv_round_up(tv_ceil_divide(groups, launches), wave),
                            microseconds * TV_OPENCL_LARGEST_BATCH > LAUNCH_MICROSECONDS};
}
