// Host callbacks: the host's end of a program's send and receive ops.
#ifndef TRIVET_RUNTIME_EXECUTE_HOST_CHANNELS_H
#define TRIVET_RUNTIME_EXECUTE_HOST_CHANNELS_H

#include "runtime/execute/host_call.h"

// Starts one block from malloc, which serves one run. Both functions are done with `data` when they return,
// and may take as long as the host likes.
struct tv_host_channels {
  tv_status *(*send)(tv_host_channels *channels, int64_t channel, const void *data, int64_t bytes);
  tv_status *(*receive)(tv_host_channels *channels, int64_t channel, void *data, int64_t bytes);
};

// Each moves one array, on the channel that is its one parameter.
tv_host_routine tv_send_to_host, tv_receive_from_host;

// Whether a program is waiting for the host: on this thread, or on any.
bool tv_thread_is_in_callback(void);
bool tv_any_thread_is_in_callback(void);
// Fails all later sends and receives of the process, and waits a moment for those in progress.
void tv_stop_callbacks(void);

#endif
