// A trace in the form that profilers of the XLA family read: the protobuf message XSpace.
#ifndef TRIVET_RUNTIME_PROFILER_XSPACE_H
#define TRIVET_RUNTIME_PROFILER_XSPACE_H

#include "runtime/profiler/trace.h"

// Runs under the text's tv_arena_run, and sorts the trace's events.
void tv_append_xspace(tv_text *space, tv_trace *trace);

#endif
