// Executes a compiled program asynchronously, on one or several devices. Any number of threads may call at
// once.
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
  const int64_t *kept_arguments; // the indices of those that must not be donated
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
  int launch_id;               // matches devices that are started one by one to one rendezvous
} tv_calls;

// Fills in each call's results and event, which the caller destroys and releases. A refusal changes nothing,
// on any device; a later failure comes on the event and on the results.
TV_MUST_USE tv_status *tv_execute(const tv_calls *calls);
// Destroys the results and releases the event that tv_execute filled in.
void tv_discard_outcome(tv_call *call, int result_count);

#endif
