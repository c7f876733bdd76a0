// Serves a run's sends and receives with the callbacks of its PJRT_ExecuteOptions. A send hands the host a
// chunk; a receive hands it a stream, which it may fill piece by piece, later and from any thread.
#include "plugin/plugin.h"
#include "runtime/execute/host_channels.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

// One block: this struct, then its two arrays.
typedef struct {
  tv_host_channels base;
  size_t send_count, receive_count;
  PJRT_RecvCallbackInfo *receives;
  PJRT_SendCallbackInfo sends[];
} callbacks;

struct PJRT_CopyToDeviceStream {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  char *destination; // gone once the stream is full
  int64_t total_bytes, current_bytes;
  bool host_is_done, program_is_done; // the later of the two frees the stream
};

static tv_status *no_callback(const char *list, int64_t channel) {
  return tv_error(TV_INVALID_ARGUMENT, "channel %" PRId64 " has no callback; add one to the options' %s",
                  channel, list);
}

PJRT_Error *tv_make_callback_error(PJRT_Error_Code code, const char *message, size_t message_size) {
  return tv_wrap_status(
      tv_host_status(code == PJRT_Error_Code_OK ? PJRT_Error_Code_UNKNOWN : code, message, message_size));
}

static void free_chunk(void *data, void *unused) {
  (void)unused;
  free(data);
}

// The host gets a copy, since it may keep the chunk.
static tv_status *send_chunk(tv_host_channels *channels, int64_t channel, const void *data, int64_t bytes) {
  const callbacks *all = (callbacks *)channels;
  const PJRT_SendCallbackInfo *found = NULL;
  for (size_t i = 0; i < all->send_count && !found; i++)
    if (all->sends[i].channel_id == channel)
      found = &all->sends[i];
  if (!found || !found->send_callback)
    return no_callback("send_callbacks", channel);

  PJRT_Chunk chunk = {
      .data = malloc(bytes ? (size_t)bytes : 1), .size = (size_t)bytes, .deleter = free_chunk};
  if (!chunk.data)
    return tv_out_of_memory();
  if (bytes)
    memcpy(chunk.data, data, chunk.size);
  PJRT_CallbackError error_maker = tv_make_callback_error;
  return tv_unwrap_error(found->send_callback(&chunk, &error_maker, chunk.size, true, found->user_arg));
}

// The caller holds the stream's mutex, and this unlocks it.
static void leave_stream(PJRT_CopyToDeviceStream *stream, bool *is_done) {
  *is_done = true;
  bool is_last = stream->host_is_done && stream->program_is_done;
  pthread_cond_signal(&stream->changed);
  pthread_mutex_unlock(&stream->mutex);
  if (!is_last)
    return;
  pthread_cond_destroy(&stream->changed);
  pthread_mutex_destroy(&stream->mutex);
  free(stream);
}

// Returns the number of bytes that came.
static int64_t wait_for_stream(PJRT_CopyToDeviceStream *stream) {
  pthread_mutex_lock(&stream->mutex);
  while (stream->current_bytes < stream->total_bytes && !stream->host_is_done)
    pthread_cond_wait(&stream->changed, &stream->mutex);
  int64_t bytes = stream->current_bytes;
  leave_stream(stream, &stream->program_is_done);
  return bytes;
}

static tv_status *receive_chunks(tv_host_channels *channels, int64_t channel, void *data, int64_t bytes) {
  const callbacks *all = (callbacks *)channels;
  const PJRT_RecvCallbackInfo *found = NULL;
  for (size_t i = 0; i < all->receive_count && !found; i++)
    if (all->receives[i].channel_id == channel)
      found = &all->receives[i];
  if (!found || !found->recv_callback)
    return no_callback("recv_callbacks", channel);

  PJRT_CopyToDeviceStream *stream = malloc(sizeof *stream);
  if (!stream)
    return tv_out_of_memory();
  *stream = (PJRT_CopyToDeviceStream){.destination = data, .total_bytes = bytes};
  pthread_mutex_init(&stream->mutex, NULL);
  pthread_cond_init(&stream->changed, NULL);
  found->recv_callback(stream, found->user_arg);
  int64_t received = wait_for_stream(stream);
  if (received == bytes)
    return NULL;
  return tv_error(TV_ABORTED,
                  "the host destroyed the stream of channel %" PRId64 " after %" PRId64 " of its %" PRId64
                  " bytes; add them all first",
                  channel, received, bytes);
}

tv_status *tv_read_callbacks(const PJRT_ExecuteOptions *options, size_t row,
                             tv_host_channels **out_channels) {
  *out_channels = NULL;
  if (!options || !TV_HAS_FIELD(options, num_recv_ops) || (!options->num_send_ops && !options->num_recv_ops))
    return NULL;
  size_t send_count = options->num_send_ops, receive_count = options->num_recv_ops;
  if (send_count > INT_MAX || (send_count && (!options->send_callbacks || !options->send_callbacks[row])))
    return tv_error(TV_INVALID_ARGUMENT, "send_callbacks needs a row of %zu callbacks", send_count);
  if (receive_count > INT_MAX ||
      (receive_count && (!options->recv_callbacks || !options->recv_callbacks[row])))
    return tv_error(TV_INVALID_ARGUMENT, "recv_callbacks needs a row of %zu callbacks", receive_count);

  callbacks *all =
      malloc(sizeof *all + send_count * sizeof *all->sends + receive_count * sizeof *all->receives);
  if (!all)
    return tv_out_of_memory();
  *all = (callbacks){.base = {send_chunk, receive_chunks},
                     .send_count = send_count,
                     .receive_count = receive_count,
                     .receives = (PJRT_RecvCallbackInfo *)(all->sends + send_count)};
  for (size_t i = 0; i < send_count; i++)
    all->sends[i] = options->send_callbacks[row][i];
  for (size_t i = 0; i < receive_count; i++)
    all->receives[i] = options->recv_callbacks[row][i];
  *out_channels = &all->base;
  return NULL;
}

static tv_status *append(PJRT_CopyToDeviceStream *stream, const PJRT_Chunk *chunk) {
  int64_t room = stream->total_bytes - stream->current_bytes;
  if (chunk->size > (uint64_t)room)
    return tv_error(TV_INVALID_ARGUMENT, "the chunk has %zu bytes, but the stream has room for %" PRId64,
                    chunk->size, room);
  if (chunk->size == 0)
    return NULL;
  if (!chunk->data)
    return tv_error(TV_INVALID_ARGUMENT, "the chunk's data is NULL");
  memcpy(stream->destination + stream->current_bytes, chunk->data, chunk->size);
  stream->current_bytes += (int64_t)chunk->size;
  pthread_cond_signal(&stream->changed);
  return NULL;
}

// The chunk is ours, even if it is refused.
tv_status *tv_PJRT_CopyToDeviceStream_AddChunk(PJRT_CopyToDeviceStream_AddChunk_Args *args) {
  const PJRT_Chunk *chunk = args->chunk;
  if (!chunk)
    return tv_error(TV_INVALID_ARGUMENT, "PJRT_CopyToDeviceStream_AddChunk needs `chunk`, which is NULL");
  pthread_mutex_lock(&args->stream->mutex);
  tv_status *status = append(args->stream, chunk);
  pthread_mutex_unlock(&args->stream->mutex);
  if (chunk->deleter)
    chunk->deleter(chunk->data, chunk->deleter_arg);
  args->transfer_complete = (PJRT_Event *)tv_event_succeeded();
  return status;
}

tv_status *tv_PJRT_CopyToDeviceStream_TotalBytes(PJRT_CopyToDeviceStream_TotalBytes_Args *args) {
  args->total_bytes = args->stream->total_bytes;
  return NULL;
}

tv_status *tv_PJRT_CopyToDeviceStream_GranuleSize(PJRT_CopyToDeviceStream_GranuleSize_Args *args) {
  args->granule_size_in_bytes = 1;
  return NULL;
}

tv_status *tv_PJRT_CopyToDeviceStream_CurrentBytes(PJRT_CopyToDeviceStream_CurrentBytes_Args *args) {
  pthread_mutex_lock(&args->stream->mutex);
  args->current_bytes = args->stream->current_bytes;
  pthread_mutex_unlock(&args->stream->mutex);
  return NULL;
}

tv_status *tv_PJRT_CopyToDeviceStream_Destroy(PJRT_CopyToDeviceStream_Destroy_Args *args) {
  if (args->stream) {
    pthread_mutex_lock(&args->stream->mutex);
    leave_stream(args->stream, &args->stream->host_is_done);
  }
  return NULL;
}

tv_status *tv_PJRT_Trivet_Stop_Callbacks(PJRT_Trivet_Stop_Callbacks_Args *args) {
  (void)args;
  tv_stop_callbacks();
  return NULL;
}
