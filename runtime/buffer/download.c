// A dense download is one `read` command. For other strides or packed elements, the buffer is mapped and
// copied on the host.
#include "runtime/buffer/download.h"

#include "runtime/buffer/promise.h"
#include "runtime/buffer/strided_copy.h"
#include "runtime/buffer/transfer.h"
#include "runtime/execute/operation.h"

#include <stdlib.h>
#include <string.h>

typedef struct tv_pending_download {
  tv_operation operation;
  tv_hold holds[2]; // the source, and the gate if there is one
  tv_promise *gate;
  void *data;
  int64_t offset, bytes;
  bool has_strides, unpacks;
  int64_t strides[];
} download;

static tv_status *perform(tv_operation *operation) {
  download *job = (download *)operation;
  tv_hold *source = &job->holds[0];
  tv_device *backend = tv_transfer_device(source->buffer->memory->backend);
  if (job->bytes == 0)
    return NULL;
  if (!job->has_strides && !job->unpacks)
    return backend->functions->read(
        backend, job->data, (tv_address){source->buffer->allocation->handle, job->offset}, job->bytes);
  TV_TRY(tv_hold_map(source));
  return tv_copy_to_host(backend->pool, &source->buffer->shape, job->data,
                         job->has_strides ? job->strides : NULL, source->mapped);
}

// `strides` is NULL if they are dense. `out_job` may be NULL; it is valid only while a gate blocks the
// operation.
static tv_status *submit(tv_buffer *buffer, const download *wanted, const int64_t *strides, tv_event *done,
                         download **out_job) {
  size_t strides_size = strides ? (size_t)buffer->shape.rank * sizeof strides[0] : 0;
  download *job = malloc(sizeof *job + strides_size);
  if (!job)
    return tv_out_of_memory();
  *job = *wanted;
  job->has_strides = strides != NULL;
  if (strides)
    memcpy(job->strides, strides, strides_size);
  int hold_count = 0;
  job->holds[hold_count++].buffer = buffer;
  if (job->gate)
    job->holds[hold_count++].buffer = tv_promised_buffer(job->gate);
  job->operation = (tv_operation){.claim = {.holds = job->holds, .hold_count = hold_count},
                                  .input_count = hold_count,
                                  .device = buffer->device,
                                  .work = tv_transfer_work(job->bytes),
                                  .done = done,
                                  .perform = perform,
                                  .transfer_name = "download"};
  if (out_job)
    *out_job = job;
  return tv_submit_or_free(&job->operation);
}

static tv_status *start(tv_buffer *buffer, const download *wanted, const int64_t *strides, download **out_job,
                        tv_event **out_done) {
  tv_event *done;
  TV_TRY(tv_event_create(&done));
  tv_status *status = submit(buffer, wanted, strides, done, out_job);
  if (status)
    tv_event_release(done);
  else
    *out_done = done;
  return status;
}

tv_status *tv_download(tv_buffer *buffer, void *data, const int64_t *strides, tv_event **out_done) {
  const tv_shape *shape = &buffer->shape;
  bool is_dense = shape->bytes == 0 || tv_strides_match(shape, strides);
  return start(buffer,
               &(download){.data = data, .bytes = shape->bytes, .unpacks = tv_is_packed(shape->element)},
               is_dense ? NULL : strides, NULL, out_done);
}

tv_status *tv_download_bytes(tv_buffer *buffer, void *data, int64_t offset, int64_t bytes,
                             tv_event **out_done) {
  TV_TRY(tv_check_range(&buffer->shape, offset, bytes));
  TV_TRY(tv_check_host_bytes(data, bytes));
  return start(buffer, &(download){.data = data, .offset = offset, .bytes = bytes}, NULL, NULL, out_done);
}

tv_status *tv_download_later(tv_buffer *buffer, int64_t offset, int64_t bytes,
                             tv_pending_download **out_pending, tv_event **out_done) {
  download wanted = {.offset = offset, .bytes = bytes};
  TV_TRY(tv_check_range(&buffer->shape, offset, bytes));
  TV_TRY(tv_gate_create(buffer->memory, &wanted.gate));
  tv_status *status = start(buffer, &wanted, NULL, out_pending, out_done);
  if (status)
    tv_promise_resolve(wanted.gate, NULL);
  return status;
}

void tv_set_download_destination(tv_pending_download *pending, void *data, tv_status *failure) {
  pending->data = data;
  tv_promise_resolve(pending->gate, failure ? failure : tv_check_host_bytes(data, pending->bytes));
}
