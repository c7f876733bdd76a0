// Double buffering. A discrete device reaches only pinned host memory, so bytes go through two pinned stages:
// the host copies one while the device transfers the other, and a small write waits for nothing. Where memory
// is shared, only small writes go through the stages, which are then ordinary memory.
#include "opencl/staging.h"

#include "base/integers.h"
#include "opencl/sharing.h"

#include <stdlib.h>
#include <string.h>

enum {
  PINNED_BYTES = 2 * TV_STAGE_BYTES,
  WRITE_ALIGNMENT = 64,
  MOST_STAGED_SHARED_BYTES = 64 << 10, // copying more takes longer than waiting for the driver's thread
};

// The caller holds the mutex. Without stages the driver gets the unpinned memory, which is only slower.
static tv_status *make_stages(tv_opencl_staging *staging) {
  if (staging->pinned || staging->is_unavailable)
    return NULL;
  if (staging->queue->hardware->shares_host_memory)
    return (staging->pinned = malloc(PINNED_BYTES)) ? NULL : tv_out_of_memory();
  void *pinned = NULL;
  tv_status_free(tv_opencl_pin(staging->queue, PINNED_BYTES, &staging->buffer, &pinned));
  staging->pinned = pinned;
  staging->is_unavailable = !pinned;
  return NULL;
}

// Takes the mutex if the stages can serve.
static tv_status *try_to_claim(tv_opencl_staging *staging, bool *out_is_claimed) {
  if (pthread_mutex_trylock(&staging->mutex) != 0)
    return NULL;
  tv_status *status = make_stages(staging);
  if (!(*out_is_claimed = staging->pinned))
    pthread_mutex_unlock(&staging->mutex);
  return status;
}

static char *stage_start(const tv_opencl_staging *staging, int stage) {
  return staging->pinned + (ptrdiff_t)stage * TV_STAGE_BYTES;
}

static tv_status *await_stage(tv_opencl_staging *staging, int stage) {
  cl_event event = staging->last_use[stage];
  staging->last_use[stage] = NULL;
  return tv_opencl_await(staging->queue, event);
}

static tv_status *await_stages(tv_opencl_staging *staging) {
  return tv_status_first(await_stage(staging, 0), await_stage(staging, 1));
}

void tv_opencl_staging_close(tv_opencl_staging *staging) {
  staging->queue->cl->Finish(staging->queue->handle); // writes may still be reading the stages
  tv_status_free(await_stages(staging));
  if (staging->buffer)
    tv_opencl_unpin(staging->queue, staging->buffer, staging->pinned);
  else
    free(staging->pinned);
}

// For a command that ends in `last_use`, and that the device should start on now.
static tv_status *start_now(const tv_opencl_queue *queue, cl_int error, const char *action) {
  return tv_opencl_check_enqueue(queue, error ? error : queue->cl->Flush(queue->handle), action);
}

static tv_status *change_stage(tv_opencl_staging *staging) {
  const tv_opencl_queue *queue = staging->queue;
  cl_int error =
      queue->cl->EnqueueMarkerWithWaitList(queue->handle, 0, NULL, &staging->last_use[staging->stage]);
  TV_TRY(start_now(queue, error, "write memory"));
  staging->stage = 1 - staging->stage;
  staging->used_bytes = 0;
  return await_stage(staging, staging->stage);
}

static tv_status *write_staged(tv_opencl_staging *staging, tv_address to, const char *host, int64_t bytes) {
  const tv_opencl_queue *queue = staging->queue;
  for (int64_t done = 0; done < bytes; done += TV_STAGE_BYTES) {
    int64_t piece = tv_min(bytes - done, TV_STAGE_BYTES);
    if (piece > TV_STAGE_BYTES - staging->used_bytes)
      TV_TRY(change_stage(staging));
    char *place = stage_start(staging, staging->stage) + staging->used_bytes;
    staging->used_bytes += tv_round_up(piece, WRITE_ALIGNMENT);
    memcpy(place, host + done, (size_t)piece);
    cl_int error = queue->cl->EnqueueWriteBuffer(
        queue->handle, to.handle, CL_FALSE, (size_t)(to.offset + done), (size_t)piece, place, 0, NULL, NULL);
    TV_TRY(start_now(queue, error, "write memory"));
  }
  return NULL;
}

static tv_status *read_directly(tv_opencl_queue *queue, void *host, tv_address from, int64_t bytes) {
  cl_int error = queue->cl->EnqueueReadBuffer(queue->handle, from.handle, CL_TRUE, (size_t)from.offset,
                                              (size_t)bytes, host, 0, NULL, NULL);
  return tv_opencl_check_drained(queue, error, "read memory");
}

// Each iteration asks for one piece and then copies out the one before it.
static tv_status *read_in_pieces(tv_opencl_staging *staging, char *host, tv_address from, int64_t bytes) {
  tv_opencl_queue *queue = staging->queue;
  int stage = 0;
  for (int64_t next = 0; next < bytes + TV_STAGE_BYTES; next += TV_STAGE_BYTES) {
    if (next < bytes) {
      cl_int error =
          queue->cl->EnqueueReadBuffer(queue->handle, from.handle, CL_FALSE, (size_t)(from.offset + next),
                                       (size_t)tv_min(bytes - next, TV_STAGE_BYTES),
                                       stage_start(staging, stage), 0, NULL, &staging->last_use[stage]);
      TV_TRY(start_now(queue, error, "read memory"));
    }
    stage = 1 - stage;
    int64_t previous = next - TV_STAGE_BYTES;
    TV_TRY(await_stage(staging, stage));
    if (previous >= 0)
      memcpy(host + previous, stage_start(staging, stage), (size_t)tv_min(bytes - previous, TV_STAGE_BYTES));
  }
  return NULL;
}

// The queue's order protects what earlier writes left in the stages.
static tv_status *read_staged(tv_opencl_staging *staging, char *host, tv_address from, int64_t bytes) {
  TV_TRY(await_stages(staging));
  if (bytes > TV_STAGE_BYTES) {
    tv_status *status = read_in_pieces(staging, host, from, bytes);
    return tv_status_first(status, await_stages(staging));
  }
  TV_TRY(read_directly(staging->queue, staging->pinned, from, bytes));
  memcpy(host, staging->pinned, (size_t)bytes);
  staging->used_bytes = 0;
  return NULL;
}

// OpenCL refuses transfers of no bytes.
tv_status *tv_opencl_write(tv_opencl_staging *staging, tv_address to, const void *host, int64_t bytes) {
  tv_opencl_queue *queue = staging->queue;
  TV_TRY(tv_opencl_check_health(queue));
  if (!bytes)
    return NULL;
  bool is_claimed = false;
  if (!queue->hardware->shares_host_memory || bytes <= MOST_STAGED_SHARED_BYTES)
    TV_TRY(try_to_claim(staging, &is_claimed));
  if (!is_claimed) {
    cl_int error = queue->cl->EnqueueWriteBuffer(queue->handle, to.handle, CL_TRUE, (size_t)to.offset,
                                                 (size_t)bytes, host, 0, NULL, NULL);
    return tv_opencl_check_drained(queue, error, "write memory");
  }
  tv_status *status = write_staged(staging, to, host, bytes);
  pthread_mutex_unlock(&staging->mutex);
  return status;
}

tv_status *tv_opencl_read(tv_opencl_staging *staging, void *host, tv_address from, int64_t bytes) {
  TV_TRY(tv_opencl_check_health(staging->queue));
  if (!bytes)
    return NULL;
  bool is_claimed = false;
  if (!staging->queue->hardware->shares_host_memory)
    TV_TRY(try_to_claim(staging, &is_claimed));
  if (!is_claimed)
    return read_directly(staging->queue, host, from, bytes);
  tv_status *status = read_staged(staging, host, from, bytes);
  pthread_mutex_unlock(&staging->mutex);
  return status;
}
