// Detects sub-group shuffles, by which work-items read each other's registers. OpenCL C 1.2 has none, so each
// vendor's extension is used, and only after it passes a self-test.
#ifndef TRIVET_OPENCL_SUBGROUPS_H
#define TRIVET_OPENCL_SUBGROUPS_H

#include "opencl/hardware.h"

// The size to try on a device with these extensions, or 0. Sets the hardware's `subgroups_may_vary`.
int tv_opencl_examine_subgroups(tv_opencl_hardware *hardware, const char *extensions);
// Under the schedule `gpu`, halves the target's size until it passes the self-test. Describes the outcome.
void tv_opencl_settle_subgroups(tv_opencl_compiler *compiler, tv_opencl_schedule schedule);
// Whether a built kernel's sub-groups have at least `size` work-items.
bool tv_opencl_has_subgroups_of(const tv_opencl_hardware *hardware, cl_kernel kernel, size_t group_size,
                                int size);
// Builds and runs a kernel that uses the sub-groups of `target`. Any failure counts as a no.
bool tv_opencl_subgroups_work(tv_opencl_hardware *hardware, const tv_target *target);

#endif
