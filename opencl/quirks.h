// What is known of particular drivers, and that no query tells.
#ifndef TRIVET_OPENCL_QUIRKS_H
#define TRIVET_OPENCL_QUIRKS_H

#include "opencl/backend.h"

typedef struct {
  const char *refusal; // NULL, or why its answers cannot be trusted. It follows the device's name.
  bool builds_serially;
  bool caches_binaries; // so that a cache of ours would gain nothing
  bool forbids_guarded_barriers;
  bool has_unreported_fma;
  bool needs_gpu_schedule; // on a CPU too
  int engines_per_unit;    // where it counts those as compute units, and may not say so; or 0
} tv_opencl_quirks;

// Goes by the names and the version.
tv_opencl_quirks tv_opencl_quirks_of(const tv_opencl_device_info *info);

#endif
