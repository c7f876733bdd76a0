// One program on a host's first device, with its inputs and its latest results.
#ifndef TRIVET_TOOLS_EXECUTION_H
#define TRIVET_TOOLS_EXECUTION_H

#include "tools/commands.h"

// It starts out zeroed but for `host` and `arena`, and is closed after a failure too.
typedef struct {
  const tv_host *host;
  tv_arena *arena;
  PJRT_LoadedExecutable *executable;
  double compile_seconds;
  TV_LIST(PJRT_Buffer *) inputs;
  PJRT_Buffer **results; // NULL ones before the first run
  size_t result_count;
} tv_execution;

// In seconds. Compiling includes whatever the first run adds.
typedef struct {
  double compile, best, median;
  int run_count;
} tv_timing;

// These run under the arena's tv_arena_run.
TV_MUST_USE tv_status *tv_execution_add_input(tv_execution *execution, const tv_array *array);
TV_MUST_USE tv_status *tv_execution_compile(tv_execution *execution, const PJRT_Program *program);
// Both of those, for the files and literals of a command line.
TV_MUST_USE tv_status *tv_execution_prepare(tv_execution *execution, const tv_request *request);
// Waits for the results. No input is donated.
TV_MUST_USE tv_status *tv_execution_run(tv_execution *execution);
// Runs it a few times, and then for as long as `seconds` lasts.
TV_MUST_USE tv_status *tv_execution_time(tv_execution *execution, double seconds, tv_timing *out_timing);

void tv_execution_close(tv_execution *execution);

#endif
