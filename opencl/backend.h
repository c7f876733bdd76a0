// The OpenCL back end: kernels become OpenCL C, which the device's driver builds and runs.
// Any thread may call these functions.
#ifndef TRIVET_OPENCL_BACKEND_H
#define TRIVET_OPENCL_BACKEND_H

#include "base/opencl_schedule.h"
#include "base/tuning.h"
#include "device/device.h"

// The loader, and every device of every platform.
typedef struct tv_opencl_context tv_opencl_context;

typedef struct {
  const char *name;
  const char *platform;
  const char *driver_version;
  bool is_gpu;
  bool is_discrete;  // a GPU with memory of its own
  int compute_units; // on a GPU, those that have a local memory each
  int clock_megahertz;
  int64_t memory_bytes;
} tv_opencl_device_info;

// Opens the loader and starts the drivers, so call it only when OpenCL is asked for. It fails if there is
// no device. Built programs and tuning files are kept under `cache_directory`, which is copied; NULL or ""
// keeps none. The context must outlive its devices.
TV_MUST_USE tv_status *tv_opencl_context_create(const char *cache_directory, tv_opencl_context **out_context);
void tv_opencl_context_destroy(tv_opencl_context *context);

// At least 1.
int tv_opencl_device_count(const tv_opencl_context *context);
// Lives as long as the context.
const tv_opencl_device_info *tv_opencl_device_info_at(const tv_opencl_context *context, int index);
// A sentence for each device that cannot be used, or "". Lives as long as the context.
const char *tv_opencl_left_out(const tv_opencl_context *context);

// Devices made with one `index` share the hardware and its built kernels, and each has its own order of
// commands. The caller ends the device with its `destroy` function.
TV_MUST_USE tv_status *tv_opencl_device_create(tv_opencl_context *context, int index,
                                               tv_opencl_schedule schedule, tv_device **out_device);
// For a device that is not in use yet. What `wanted` leaves as tuned comes from the device's file.
TV_MUST_USE tv_status *tv_opencl_device_apply_tuning(tv_device *device, tv_tuning wanted);

#endif
