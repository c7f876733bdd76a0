// Detects sub-group shuffles, by which work-items read each other's registers. OpenCL C 1.2 has none, so each
// vendor's extension is used, and only after it passes a self-test.
#ifndef TRIVET_OPENCL_SUBGROUPS_H
#define TRIVET_OPENCL_SUBGROUPS_H

#include "opencl/hardware.h"

// The size that a device with these extensions should have, or 0.
int tv_opencl_expected_subgroup_size(const char *extensions);
// Builds and runs a kernel that uses the sub-groups of `target`. Any failure counts as a no.
bool tv_opencl_subgroups_work(tv_opencl_hardware *hardware, const tv_target *target);

#endif
