// Notes which threads are inside the host's code, since that code may submit work and wait for it.
#include "runtime/execute/host_channels.h"

#include "runtime/buffer/transfer.h"

#include <stdatomic.h>
#include <time.h>

static _Thread_local int depth_on_thread;
static atomic_int count_in_process;
static atomic_bool are_stopped;

static tv_status *transfer(const tv_frame *frame, const tv_host_call *call, bool is_send, void *data) {
  if (call->arrays.count != 1 || call->operand_count != is_send || call->parameters.count != 1)
    return tv_error(TV_INVALID_ARGUMENT, "a transfer needs one array and one channel");
  tv_host_channels *channels = frame->channels;
  if (!channels)
    return tv_error(TV_INVALID_ARGUMENT,
                    "the program calls back into its host, but the call has no callbacks; "
                    "set send_callbacks and recv_callbacks in its options");
  int64_t channel = call->parameters.items[0];
  int64_t bytes = call->arrays.items[0].bytes;
  depth_on_thread++;
  count_in_process++;
  tv_status *status = are_stopped ? tv_error(TV_CANCELLED, "the host has stopped its callbacks")
                      : is_send   ? channels->send(channels, channel, data, bytes)
                                  : channels->receive(channels, channel, data, bytes);
  count_in_process--;
  depth_on_thread--;
  return status;
}

tv_status *tv_send_to_host(const tv_frame *frame, const tv_host_call *call, void *const *data) {
  return transfer(frame, call, true, data[0]);
}

tv_status *tv_receive_from_host(const tv_frame *frame, const tv_host_call *call, void *const *data) {
  TV_TRY(transfer(frame, call, false, data[0]));
  tv_clear_spare_bits(call->arrays.items[0].element, data[0], call->arrays.items[0].bytes);
  return NULL;
}

bool tv_thread_is_in_callback(void) {
  return depth_on_thread > 0;
}

bool tv_any_thread_is_in_callback(void) {
  return count_in_process > 0;
}

void tv_stop_callbacks(void) {
  enum { MOST_MILLISECONDS = 1000 };
  are_stopped = true;
  for (int i = 0; i < MOST_MILLISECONDS && count_in_process > depth_on_thread; i++)
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}
