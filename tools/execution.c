// The PJRT calls that compile, run and time a program.
#include "tools/execution.h"

#include "base/clock.h"
#include "tools/files.h"

#include <stdlib.h>

enum { FEWEST_TIMED_RUNS = 3, MOST_TIMED_RUNS = 10000 };

static double seconds_since(int64_t start) {
  return (double)(tv_nanoseconds() - start) * 1e-9;
}

tv_status *tv_execution_add_input(tv_execution *execution, const tv_array *array) {
  TV_PUSH(execution->arena, &execution->inputs, NULL);
  return tv_host_upload(execution->host, array, &execution->inputs.items[execution->inputs.count - 1]);
}

static tv_status *count_results(const tv_execution *execution, size_t *count) {
  const tv_host *host = execution->host;
  PJRT_LoadedExecutable_GetExecutable_Args get = {.loaded_executable = execution->executable};
  TV_TRY(TV_HOST_CALL(host, LoadedExecutable_GetExecutable, &get));
  PJRT_Executable_NumOutputs_Args outputs = {.executable = get.executable};
  tv_status *status = TV_HOST_CALL(host, Executable_NumOutputs, &outputs);
  *count = outputs.num_outputs;
  PJRT_Executable_Destroy_Args destroy = {.executable = get.executable};
  tv_status_free(TV_HOST_CALL(host, Executable_Destroy, &destroy));
  return status;
}

tv_status *tv_execution_compile(tv_execution *execution, const PJRT_Program *program) {
  PJRT_Client_Compile_Args compile = {.client = execution->host->client, .program = program};
  int64_t start = tv_nanoseconds();
  TV_TRY(TV_HOST_CALL(execution->host, Client_Compile, &compile));
  execution->compile_seconds = seconds_since(start);
  execution->executable = compile.executable;
  size_t count;
  TV_TRY(count_results(execution, &count));
  execution->results = TV_NEW_ARRAY(execution->arena, PJRT_Buffer *, count);
  execution->result_count = count;
  return NULL;
}

tv_status *tv_execution_prepare(tv_execution *execution, const tv_request *request) {
  for (int index = 0; index < request->inputs.count; index++) {
    tv_array array;
    tv_status *status = tv_load_input(execution->arena, request->inputs.items[index], &array);
    if (!status)
      status = tv_execution_add_input(execution, &array);
    TV_TRY(tv_status_annotate(status, "input `%.80s`", request->inputs.items[index]));
  }
  PJRT_Program program;
  TV_TRY(tv_load_program(execution->arena, request->program, &program));
  return tv_status_annotate(tv_execution_compile(execution, &program), "%s", request->program);
}

static void destroy_buffers(const tv_host *host, PJRT_Buffer **buffers, size_t count) {
  for (size_t index = 0; index < count; index++) {
    PJRT_Buffer_Destroy_Args destroy = {.buffer = buffers[index]};
    if (destroy.buffer)
      tv_status_free(TV_HOST_CALL(host, Buffer_Destroy, &destroy));
    buffers[index] = NULL;
  }
}

static tv_status *run_keeping(tv_execution *execution, const int64_t *kept_inputs) {
  destroy_buffers(execution->host, execution->results, execution->result_count);
  size_t input_count = (size_t)execution->inputs.count;
  PJRT_ExecuteOptions options = {.struct_size = sizeof options,
                                 .non_donatable_input_indices = kept_inputs,
                                 .num_non_donatable_input_indices = input_count};
  PJRT_Buffer *const *inputs = execution->inputs.items;
  PJRT_Event *done;
  PJRT_LoadedExecutable_Execute_Args execute = {.executable = execution->executable,
                                                .options = &options,
                                                .argument_lists = &inputs,
                                                .num_devices = 1,
                                                .num_args = input_count,
                                                .output_lists = &execution->results,
                                                .device_complete_events = &done};
  TV_TRY(TV_HOST_CALL(execution->host, LoadedExecutable_Execute, &execute));
  return tv_host_await(execution->host, done);
}

static const int64_t *list_inputs(const tv_execution *execution) {
  int64_t *indices = TV_NEW_ARRAY(execution->arena, int64_t, execution->inputs.count);
  for (int index = 0; index < execution->inputs.count; index++)
    indices[index] = index;
  return indices;
}

tv_status *tv_execution_run(tv_execution *execution) {
  return run_keeping(execution, list_inputs(execution));
}

static int compare_times(const void *a, const void *b) {
  double first = *(const double *)a, second = *(const double *)b;
  return (first > second) - (first < second);
}

tv_status *tv_execution_time(tv_execution *execution, double seconds, tv_timing *out_timing) {
  const int64_t *kept_inputs = list_inputs(execution);
  double *times = TV_NEW_ARRAY(execution->arena, double, MOST_TIMED_RUNS);
  int64_t start = tv_nanoseconds();
  TV_TRY(run_keeping(execution, kept_inputs));
  double first_run = seconds_since(start);
  int count = 0;
  for (double spent = 0; count < FEWEST_TIMED_RUNS || (spent < seconds && count < MOST_TIMED_RUNS); count++) {
    start = tv_nanoseconds();
    TV_TRY(run_keeping(execution, kept_inputs));
    spent += times[count] = seconds_since(start);
  }
  qsort(times, (size_t)count, sizeof times[0], compare_times);
  double median = times[count / 2];
  *out_timing =
      (tv_timing){.compile = execution->compile_seconds + (first_run > median ? first_run - median : 0),
                  .best = times[0],
                  .median = median,
                  .run_count = count};
  return NULL;
}

void tv_execution_close(tv_execution *execution) {
  destroy_buffers(execution->host, execution->inputs.items, (size_t)execution->inputs.count);
  destroy_buffers(execution->host, execution->results, execution->result_count);
  PJRT_LoadedExecutable_Destroy_Args destroy = {.executable = execution->executable};
  if (execution->executable)
    tv_status_free(TV_HOST_CALL(execution->host, LoadedExecutable_Destroy, &destroy));
}
