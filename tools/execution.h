// One program on a host's first devices, with its inputs and its latest results.
#ifndef TRIVET_TOOLS_EXECUTION_H
#define TRIVET_TOOLS_EXECUTION_H

#include "tools/commands.h"
#include "tools/shards.h"

// It starts out zeroed but for `host`, `arena` and `inputs`, and is closed after a failure too.
typedef struct {
  const tv_host *host;
  tv_arena *arena;
  PJRT_LoadedExecutable *executable;
  double compile_seconds;
  TV_LIST(tv_array) inputs; // whole; each replica gets the same
  int replica_count, partition_count;
  int row_count;                        // one for each device, once the lists below are there
  PJRT_Buffer ***arguments, ***results; // by device; results are NULL before the first run
  PJRT_Event **events;
  size_t result_count;
  tv_op_sharding *result_shardings;
} tv_execution;

// In seconds. Compiling includes whatever the first run adds.
typedef struct {
  double compile, best, median;
  int run_count;
} tv_timing;

// These run under the arena's tv_arena_run. The first also uploads the inputs.
TV_MUST_USE tv_status *tv_execution_compile(tv_execution *execution, const PJRT_Program *program);
// Likewise, for the files and literals of a command line.
TV_MUST_USE tv_status *tv_execution_prepare(tv_execution *execution, const tv_request *request);
// Waits for the results. No input is donated.
TV_MUST_USE tv_status *tv_execution_run(tv_execution *execution);
TV_MUST_USE tv_status *tv_execution_download(const tv_execution *execution, int replica, size_t result,
                                             tv_array *out_whole);
// Runs it a few times, and then for as long as `seconds` lasts.
TV_MUST_USE tv_status *tv_execution_time(tv_execution *execution, double seconds, tv_timing *out_timing);

void tv_execution_close(tv_execution *execution);

#endif
