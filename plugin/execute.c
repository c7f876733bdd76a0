// The entry that runs a program: on all of its devices in this process, or on one that the host names.
#include "plugin/plugin.h"
#include "runtime/execute/bounded_results.h"

#include <stdlib.h>

typedef PJRT_LoadedExecutable_Execute_Args execute_args;

// The caller frees the result, which stays NULL if the host names no devices.
static tv_status *read_output_devices(const execute_args *args, tv_client_device *default_device,
                                      tv_client_device ***out_devices) {
  const PJRT_Extension_Base *found =
      PJRT_FindExtension(args->extension_start, PJRT_Extension_Type_Trivet_OutputDevices);
  size_t count = args->executable->description->output_count;
  if (!found)
    return NULL;
  const PJRT_Trivet_OutputDevices *request = (const PJRT_Trivet_OutputDevices *)found;
  if (found->struct_size < sizeof *request || request->num_devices != count ||
      (count > 0 && !request->devices))
    return tv_error(
        TV_INVALID_ARGUMENT,
        "PJRT_Trivet_OutputDevices needs its struct_size, and a device for each of the %zu outputs", count);
  if (args->num_devices > 1)
    return tv_error(TV_INVALID_ARGUMENT,
                    "PJRT_Trivet_OutputDevices serves a call on one device; start each with execute_device");
  if (count == 0)
    return NULL;
  tv_client_device **devices = *out_devices = calloc(count, sizeof(tv_client_device *));
  if (!devices)
    return tv_out_of_memory();
  for (size_t i = 0; i < count; i++)
    devices[i] = request->devices[i] ? request->devices[i]->runtime : default_device;
  return NULL;
}

static tv_status *check_device_count(const execute_args *args) {
  const PJRT_LoadedExecutable *loaded = args->executable;
  size_t count = args->execute_device ? 1 : loaded->device_count;
  if (args->execute_device && !args->execute_device->runtime)
    return tv_error(TV_INVALID_ARGUMENT,
                    "execute_device belongs to another process; execute the program there");
  if (args->num_devices == count)
    return NULL;
  if (count == 1)
    return tv_error(TV_INVALID_ARGUMENT, "%s runs on one device, but num_devices is %zu",
                    loaded->description->name, args->num_devices);
  return tv_error(TV_INVALID_ARGUMENT,
                  "%s runs on %zu devices of this process, but num_devices is %zu; pass a row for each, or "
                  "start them one by one with execute_device",
                  loaded->description->name, count, args->num_devices);
}

static tv_status *read_call(const execute_args *args, size_t row, tv_call *call) {
  const PJRT_LoadedExecutable *loaded = args->executable;
  size_t output_count = loaded->description->output_count;
  if (args->num_args > 0 && (!args->argument_lists || !args->argument_lists[row]))
    return tv_error(TV_INVALID_ARGUMENT, "argument_lists needs a row of %zu buffers for each device",
                    args->num_args);
  if (output_count > 0 && (!args->output_lists || !args->output_lists[row]))
    return tv_error(TV_INVALID_ARGUMENT, "output_lists needs a row with room for %zu buffers for each device",
                    output_count);

  call->device = (args->execute_device ? args->execute_device : loaded->devices[row])->runtime;
  call->argument_count = args->num_args;
  call->arguments = args->num_args > 0 ? (tv_buffer *const *)args->argument_lists[row] : NULL;
  call->results = output_count > 0 ? (tv_buffer **)args->output_lists[row] : NULL;
  const PJRT_ExecuteOptions *options = args->options;
  if (options && TV_HAS_FIELD(options, num_non_donatable_input_indices) &&
      options->non_donatable_input_indices) {
    call->kept_arguments = options->non_donatable_input_indices;
    call->kept_count = options->num_non_donatable_input_indices;
  }
  TV_TRY(read_output_devices(args, call->device, &call->result_devices));
  return tv_read_callbacks(options, row, &call->channels);
}

// JAX's cpu backend runs a program with callbacks synchronously, so scripts expect the effects and any error
// from the call itself. A signal ends the wait early, for the interpreter to handle it. A host frees its
// callbacks when the call fails, so an error waits for every device.
static tv_status *wait_for_callbacks(const tv_calls *calls, int output_count) {
  for (int i = 0; i < calls->count; i++) {
    tv_status *interruption = tv_event_wait_interruptibly(calls->items[i].done);
    tv_status_free(interruption);
    if (interruption)
      return NULL;
  }
  tv_status *status = NULL;
  for (int i = 0; i < calls->count && !status; i++)
    status = tv_status_clone(tv_event_wait(calls->items[i].done));
  for (int i = 0; i < calls->count && status; i++)
    tv_discard_outcome(&calls->items[i], output_count);
  return status;
}

static tv_status *execute(const execute_args *args, tv_call *calls) {
  for (size_t row = 0; row < args->num_devices; row++)
    TV_TRY(read_call(args, row, &calls[row]));
  tv_calls all = {.executable = tv_retain_runtime(args->executable),
                  .items = calls,
                  .count = (int)args->num_devices,
                  .launch_id =
                      args->options && TV_HAS_FIELD(args->options, launch_id) ? args->options->launch_id : 0};
  if (args->options && TV_HAS_FIELD(args->options, context))
    all.user_data = tv_user_data_of(args->options->context);
  if (!all.executable)
    return tv_error(TV_FAILED_PRECONDITION, "%s has been deleted; compile it again",
                    args->executable->description->name);
  bool is_synchronous = calls[0].channels && calls[0].device->client->options.platform_name;
  tv_status *status = tv_execute_for_host(&all);
  tv_executable_release(all.executable);
  TV_TRY(status);
  if (is_synchronous)
    TV_TRY(wait_for_callbacks(&all, (int)args->executable->description->output_count));
  for (size_t row = 0; row < args->num_devices; row++) {
    if (args->device_complete_events)
      args->device_complete_events[row] = (PJRT_Event *)calls[row].done;
    else
      tv_event_release(calls[row].done);
  }
  return NULL;
}

tv_status *tv_PJRT_LoadedExecutable_Execute(execute_args *args) {
  TV_TRY(check_device_count(args));
  if (args->num_devices == 0)
    return NULL;
  tv_call only = {0};
  tv_call *calls = args->num_devices == 1 ? &only : calloc(args->num_devices, sizeof *calls);
  if (!calls)
    return tv_out_of_memory();
  tv_status *status = execute(args, calls);
  for (size_t row = 0; row < args->num_devices; row++) {
    free(calls[row].channels);
    free(calls[row].result_devices);
  }
  if (calls != &only)
    free(calls);
  return status;
}
