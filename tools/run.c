// `trivet run`: compiles a program, runs it once, and prints or saves its results.
#include "tools/execution.h"
#include "tools/literal.h"
#include "tools/npy.h"

typedef struct {
  const tv_request *request;
  tv_execution execution;
} run_state;

static tv_status *run_and_report(void *context) {
  const tv_request *request = ((run_state *)context)->request;
  tv_execution *execution = &((run_state *)context)->execution;
  TV_TRY(tv_execution_prepare(execution, request));
  size_t count = (size_t)execution->replica_count * execution->result_count;
  if ((size_t)request->outputs.count > count)
    return tv_error(TV_INVALID_ARGUMENT,
                    "there are more --output files (%d) than the program has results (%zu)",
                    request->outputs.count, count);
  TV_TRY(tv_execution_run(execution));
  for (size_t index = 0; index < count; index++) {
    tv_array array;
    TV_TRY(tv_execution_download(execution, (int)(index / execution->result_count),
                                 index % execution->result_count, &array));
    if (index < (size_t)request->outputs.count)
      TV_TRY(tv_npy_save(request->arena, request->outputs.items[index], &array));
    else
      tv_literal_print(&array);
  }
  return NULL;
}

tv_status *tv_command_run(const tv_host *host, const tv_request *request) {
  run_state run = {request, {.host = host, .arena = request->arena}};
  tv_status *status = tv_arena_run(request->arena, run_and_report, &run);
  tv_execution_close(&run.execution);
  return status;
}
