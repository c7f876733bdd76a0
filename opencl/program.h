// Turns OpenCL C into a built program, by way of the cache on disk if there is one.
#ifndef TRIVET_OPENCL_PROGRAM_H
#define TRIVET_OPENCL_PROGRAM_H

#include "opencl/hardware.h"

// Runs under the arena's tv_arena_run. `*out_program` starts out NULL, and the caller releases whatever is
// there afterwards, after a failure too.
TV_MUST_USE tv_status *tv_opencl_build_program(tv_opencl_hardware *hardware, tv_arena *arena,
                                               const char *source, bool has_register_tiles,
                                               cl_program *out_program);

#endif
