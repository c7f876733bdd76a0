// Lets an array stay in host memory while a program reads or writes it slice by slice, as a loop over layers
// does.
#ifndef TRIVET_COMPILER_SCHEDULE_MEMORY_STREAMING_H
#define TRIVET_COMPILER_SCHEDULE_MEMORY_STREAMING_H

#include "compiler/ir/graph.h"
#include "program/plan/plan.h"

// Treats the arrays that the program puts on the host, and if the target saves memory, all large ones. It
// takes core ops. Gives `module` itself if there are no such arrays.
const tv_module *tv_stream_arrays(const tv_module *module, const tv_plan *signature, const tv_target *target);

#endif
