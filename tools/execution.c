// The PJRT calls that compile, run and time a program.
#include "tools/execution.h"

#include "base/host_messages.h"
#include "base/os/clock.h"
#include "base/protobuf.h"
#include "pjrt_c_api/trivet_extension.h"
#include "tools/files.h"

#include <stdlib.h>

enum { FEWEST_TIMED_RUNS = 3, MOST_TIMED_RUNS = 10000 };

static double seconds_since(int64_t start) {
  return (double)(tv_nanoseconds() - start) * 1e-9;
}

// With too few devices for its partitions, a program may still run whole on one. `out_lack` then says what
// to do if it does not.
static tv_status *choose_grid(tv_execution *execution, const PJRT_Program *program, const char **out_lack) {
  const tv_host *host = execution->host;
  const PJRT_Trivet_Extension *trivet = tv_pjrt_trivet_extension(host->api);
  PJRT_Trivet_Program_Devices_Args asked = {
      .struct_size = sizeof asked, .program = program, .num_replicas = 1, .num_partitions = 1};
  if (trivet &&
      trivet->base.struct_size >= PJRT_STRUCT_SIZE(PJRT_Trivet_Extension, PJRT_Trivet_Program_Devices))
    TV_TRY(tv_host_status(host, trivet->PJRT_Trivet_Program_Devices(&asked)));
  int count = asked.num_replicas * asked.num_partitions;
  if ((size_t)count > host->device_count)
    *out_lack = tv_arena_printf(
        execution->arena, "it is written for %d devices, so pass --devices cpu:%d or the like", count, count);
  execution->replica_count = asked.num_replicas;
  execution->partition_count = *out_lack ? 1 : asked.num_partitions;
  return *out_lack && asked.num_replicas > 1 ? tv_error(TV_FAILED_PRECONDITION, "%s", *out_lack) : NULL;
}

static tv_text compile_options(const tv_execution *execution) {
  tv_text build = {.arena = execution->arena}, options = build;
  if (execution->replica_count * execution->partition_count == 1)
    return options;
  tv_append_proto_integer(&build, TV_BUILD_REPLICAS, execution->replica_count);
  tv_append_proto_integer(&build, TV_BUILD_PARTITIONS, execution->partition_count);
  tv_append_proto_integer(&build, TV_BUILD_USE_SPMD, true);
  tv_append_proto_integer(&build, TV_BUILD_FREE_RESULTS, true);
  tv_append_proto_message(&options, TV_OPTIONS_BUILD, &build);
  return options;
}

static tv_status *read_shardings(const tv_execution *execution, PJRT_Executable *executable,
                                 tv_op_sharding *inputs) {
  const PJRT_Shardings_Extension *shardings = (const PJRT_Shardings_Extension *)PJRT_FindExtension(
      execution->host->api->extension_start, PJRT_Extension_Type_Shardings);
  PJRT_Shardings_PJRT_Executable_ParameterShardings_Args in = {.struct_size = sizeof in,
                                                               .executable = executable};
  PJRT_Shardings_PJRT_Executable_OutputShardings_Args out = {.struct_size = sizeof out,
                                                             .executable = executable};
  TV_TRY(tv_host_status(execution->host, shardings->PJRT_Shardings_PJRT_Executable_ParameterShardings(&in)));
  TV_TRY(tv_host_status(execution->host, shardings->PJRT_Shardings_PJRT_Executable_OutputShardings(&out)));
  for (size_t i = 0; i < in.num_parameters && i < (size_t)execution->inputs.count; i++)
    TV_TRY(tv_op_sharding_read(execution->arena, in.shardings[i], in.sharding_sizes[i], &inputs[i]));
  for (size_t i = 0; i < out.num_outputs; i++)
    TV_TRY(tv_op_sharding_read(execution->arena, out.shardings[i], out.sharding_sizes[i],
                               &execution->result_shardings[i]));
  return NULL;
}

static tv_status *describe_arrays(tv_execution *execution, tv_op_sharding *input_shardings) {
  const tv_host *host = execution->host;
  PJRT_LoadedExecutable_GetExecutable_Args get = {.loaded_executable = execution->executable};
  TV_TRY(TV_HOST_CALL(host, LoadedExecutable_GetExecutable, &get));
  PJRT_Executable_NumOutputs_Args outputs = {.executable = get.executable};
  tv_status *status = TV_HOST_CALL(host, Executable_NumOutputs, &outputs);
  execution->result_count = outputs.num_outputs;
  execution->result_shardings = TV_NEW_ARRAY(execution->arena, tv_op_sharding, outputs.num_outputs);
  if (!status && execution->partition_count > 1)
    status = read_shardings(execution, get.executable, input_shardings);
  PJRT_Executable_Destroy_Args destroy = {.executable = get.executable};
  tv_status_free(TV_HOST_CALL(host, Executable_Destroy, &destroy));
  return status;
}

static tv_status *upload_inputs(tv_execution *execution, const tv_op_sharding *shardings) {
  tv_arena *arena = execution->arena;
  int device_count = execution->replica_count * execution->partition_count;
  execution->arguments = TV_NEW_ARRAY(arena, PJRT_Buffer **, device_count);
  execution->results = TV_NEW_ARRAY(arena, PJRT_Buffer **, device_count);
  execution->events = TV_NEW_ARRAY(arena, PJRT_Event *, device_count);
  for (int device = 0; device < device_count; device++) {
    execution->arguments[device] = TV_NEW_ARRAY(arena, PJRT_Buffer *, execution->inputs.count);
    execution->results[device] = TV_NEW_ARRAY(arena, PJRT_Buffer *, execution->result_count);
    execution->row_count++;
    for (int i = 0; i < execution->inputs.count; i++) {
      tv_array shard;
      TV_TRY(tv_cut_shard(arena, &shardings[i], device % execution->partition_count,
                          &execution->inputs.items[i], &shard));
      TV_TRY(tv_status_annotate(
          tv_host_upload(execution->host, device, &shard, &execution->arguments[device][i]), "input %d", i));
    }
  }
  return NULL;
}

tv_status *tv_execution_compile(tv_execution *execution, const PJRT_Program *program) {
  const char *lack = NULL;
  TV_TRY(choose_grid(execution, program, &lack));
  tv_text options = compile_options(execution);
  const tv_host *host = execution->host;
  int64_t start = tv_nanoseconds();
  tv_status *status = tv_host_status(host, tv_pjrt_compile(host->api, host->client, program, options.data,
                                                           options.length, &execution->executable));
  TV_TRY(lack ? tv_status_annotate(status, "%s", lack) : status);
  execution->compile_seconds = seconds_since(start);
  tv_op_sharding *input_shardings = TV_NEW_ARRAY(execution->arena, tv_op_sharding, execution->inputs.count);
  TV_TRY(describe_arrays(execution, input_shardings));
  return upload_inputs(execution, input_shardings);
}

tv_status *tv_execution_download(const tv_execution *execution, int replica, size_t result,
                                 tv_array *out_whole) {
  tv_array *shards = TV_NEW_ARRAY(execution->arena, tv_array, execution->partition_count);
  for (int i = 0; i < execution->partition_count; i++)
    TV_TRY(tv_host_download(execution->host, execution->arena,
                            execution->results[replica * execution->partition_count + i][result],
                            &shards[i]));
  return tv_join_shards(execution->arena, &execution->result_shardings[result], shards, out_whole);
}

tv_status *tv_execution_prepare(tv_execution *execution, const tv_request *request) {
  for (int index = 0; index < request->inputs.count; index++) {
    tv_array array;
    tv_status *status = tv_load_input(execution->arena, request->inputs.items[index], &array);
    TV_TRY(tv_status_annotate(status, "input `%.80s`", request->inputs.items[index]));
    TV_PUSH(execution->arena, &execution->inputs, array);
  }
  PJRT_Program program;
  TV_TRY(tv_load_program(execution->arena, request->program, &program));
  return tv_status_annotate(tv_execution_compile(execution, &program), "%s", request->program);
}

static void destroy_buffers(const tv_execution *execution, PJRT_Buffer ***rows, size_t count) {
  for (int row = 0; row < execution->row_count; row++) {
    for (size_t index = 0; index < count; index++) {
      PJRT_Buffer_Destroy_Args destroy = {.buffer = rows[row][index]};
      if (destroy.buffer)
        tv_status_free(TV_HOST_CALL(execution->host, Buffer_Destroy, &destroy));
      rows[row][index] = NULL;
    }
  }
}

static tv_status *run_keeping(tv_execution *execution, const int64_t *kept_inputs) {
  destroy_buffers(execution, execution->results, execution->result_count);
  size_t input_count = (size_t)execution->inputs.count;
  PJRT_ExecuteOptions options = {.struct_size = sizeof options,
                                 .non_donatable_input_indices = kept_inputs,
                                 .num_non_donatable_input_indices = input_count};
  PJRT_LoadedExecutable_Execute_Args execute = {.executable = execution->executable,
                                                .options = &options,
                                                .argument_lists =
                                                    (PJRT_Buffer *const *const *)execution->arguments,
                                                .num_devices = (size_t)execution->row_count,
                                                .num_args = input_count,
                                                .output_lists = execution->results,
                                                .device_complete_events = execution->events};
  TV_TRY(TV_HOST_CALL(execution->host, LoadedExecutable_Execute, &execute));
  const PJRT_Api *api = execution->host->api;
  tv_status *status = NULL;
  for (int row = 0; row < execution->row_count; row++)
    status = tv_status_first(status, tv_pjrt_status(api, tv_pjrt_await(api, execution->events[row])));
  return status;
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
  destroy_buffers(execution, execution->arguments, (size_t)execution->inputs.count);
  destroy_buffers(execution, execution->results, execution->result_count);
  PJRT_LoadedExecutable_Destroy_Args destroy = {.executable = execution->executable};
  if (execution->executable)
    tv_status_free(TV_HOST_CALL(execution->host, LoadedExecutable_Destroy, &destroy));
}
