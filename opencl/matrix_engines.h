// Finds a device's matrix engines, and keeps those that give exact results in a trial.
#ifndef TRIVET_OPENCL_MATRIX_ENGINES_H
#define TRIVET_OPENCL_MATRIX_ENGINES_H

#include "opencl/hardware.h"

// The set to try on a device with these extensions and sub-groups.
unsigned tv_opencl_expected_engines(const tv_opencl_hardware *hardware, const char *extensions,
                                    int subgroup_size);
// Call it once the sub-groups are settled. A profile that cannot run keeps its set. Describes the outcome.
void tv_opencl_settle_engines(tv_opencl_compiler *compiler, tv_opencl_schedule schedule);

#endif
