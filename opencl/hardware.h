// One physical OpenCL device, and what all the tv_devices on it share.
#ifndef TRIVET_OPENCL_HARDWARE_H
#define TRIVET_OPENCL_HARDWARE_H

#include "device/code_cache.h"
#include "opencl/backend.h"
#include "opencl/loader.h"
#include "opencl/profiles.h"
#include "opencl/quirks.h"

#include <pthread.h>
#include <stdatomic.h>

enum { TV_OPENCL_MAX_BUILD_THREADS = 16 };

typedef struct tv_opencl_hardware tv_opencl_hardware;

// The hardware under one schedule.
typedef struct {
  tv_opencl_hardware *hardware;
  tv_target target;
  const char *schedule;    // its name
  tv_gpu_profile profile;  // the device's own, unless the schedule is a profile
  const char *tuning_path; // NULL without a cache directory
  tv_code_cache *cache;    // NULL until it is started
  bool can_run;            // false under a profile that asks for more than the driver has
  char subgroups[80];      // for people: their size, or why there are none
  char matrix_engines[80]; // likewise, those in use
  const char *preamble;    // of every program that is built
} tv_opencl_compiler;

struct tv_opencl_hardware {
  const tv_opencl_api *cl;
  cl_platform_id platform;
  cl_device_id id;
  tv_opencl_device_info info;
  const char *driver; // its platform and version
  tv_opencl_quirks quirks;
  bool is_cpu;
  bool has_failed_query; // so its description cannot be trusted
  bool shares_host_memory;
  bool may_have_watchdog;
  size_t max_group_size;
  bool subgroups_may_vary; // from kernel to kernel, since the source cannot fix their size
  int build_thread_count;
  const char *cache_directory; // of binaries; NULL for none
  atomic_uint saved_count;     // of binaries

  // Made by tv_opencl_start.
  cl_context context;
  tv_opencl_compiler compilers[TV_OPENCL_SCHEDULE_COUNT];

  // Drivers allocate lazily, and some abort when they run out, so the count is ours.
  _Atomic int64_t allocated_bytes;
  // From 1. It is incremented whenever memory is released, since new memory may then get the same handle.
  _Atomic uint64_t memory_epoch;
  // After a command fails, OpenCL promises nothing about its context, so all later ones fail with this error.
  _Atomic(tv_status *) failure;
};

// These two need only the hardware's first three fields, and run under the arena's tv_arena_run.
const char *tv_opencl_platform_name(tv_arena *arena, tv_opencl_hardware *hardware);
// Gives NULL, or what keeps the device from running our kernels, as words that follow its name.
const char *tv_opencl_describe(tv_arena *arena, tv_opencl_hardware *hardware, const char *cache_directory);

// For tv_opencl_start, which lets in one thread at a time.
TV_MUST_USE tv_status *tv_opencl_start_hardware(tv_opencl_hardware *hardware, tv_opencl_schedule schedule);

// Readies a device for use under a schedule, if that has not been done. It lives as long as the context.
TV_MUST_USE tv_status *tv_opencl_start(tv_opencl_context *context, int index, tv_opencl_schedule schedule,
                                       const tv_opencl_compiler **out_compiler);

#endif
