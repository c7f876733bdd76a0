// One call of an executable. Any number of threads may make calls at once.
#ifndef TRIVET_RUNTIME_EXECUTE_EXECUTION_H
#define TRIVET_RUNTIME_EXECUTE_EXECUTION_H

#include "ffi/services.h"
#include "runtime/buffer/buffer.h"
#include "runtime/executable/executable.h"
#include "runtime/execute/host_channels.h"

// One device's part of it. Arguments and results may lie on other devices if `device` works in host memory.
typedef struct {
  tv_client_device *device;
  tv_buffer *const *arguments;
  size_t argument_count;
  const int64_t *kept_arguments; // the places of those that are not to be donated
  size_t kept_count;
  tv_client_device **result_devices; // NULL, or one for each result
  tv_host_channels *channels;        // or NULL; tv_execute may take them and leave NULL
  tv_buffer **results;               // has room for every one
  tv_event *done;
} tv_call;

// For all of the executable's devices in this process, or for one.
typedef struct {
  tv_executable *executable;
  tv_call *items;
  int count;
  tv_ffi_user_data *user_data; // or NULL
  int launch_id;               // devices that are started one by one meet those that have the same
} tv_calls;

// Fills in each call's results and event, which the caller destroys and releases. A refusal changes nothing,
// on any device; a later failure comes on the event and on the results.
TV_MUST_USE tv_status *tv_execute(const tv_calls *calls);
// Undoes that filling in.
void tv_discard_outcome(tv_call *call, int result_count);

#endif
