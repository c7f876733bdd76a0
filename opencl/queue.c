// A driver may hold commands back until a flush, and keeps every unfinished one in memory. So an idle device
// gets its first command at once and the rest in growing batches, and a host that runs far ahead waits for a
// marker that still has many commands behind it.
#include "opencl/queue.h"

#include "opencl/markers.h"

enum {
  COMMANDS_PER_MARKER = 2048,
  FIRST_VENDOR_ERROR = -1000, // and below
};

tv_status *tv_opencl_queue_open(tv_opencl_hardware *hardware, tv_opencl_queue *out_queue) {
  cl_int error;
  *out_queue = (tv_opencl_queue){
      .cl = hardware->cl,
      .hardware = hardware,
      .handle = hardware->cl->CreateCommandQueue(hardware->context, hardware->id, 0, &error)};
  return tv_opencl_status(error, hardware->info.name, "create a queue");
}

void tv_opencl_queue_close(tv_opencl_queue *queue) {
  queue->cl->Finish(queue->handle);
  tv_status_free(tv_opencl_await(queue, queue->last_marker));
  queue->cl->ReleaseCommandQueue(queue->handle);
}

tv_status *tv_opencl_check_health(const tv_opencl_queue *queue) {
  const tv_status *failure = atomic_load(&queue->hardware->failure);
  return failure ? tv_status_annotate(tv_status_clone(failure),
                                      "the device failed earlier, and serves again only in a new process")
                 : NULL;
}

// The codes that drivers give when a command was terminated, as opposed to refused.
static bool is_sticky(cl_int error) {
  return error == CL_OUT_OF_RESOURCES || error == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST ||
         error == CL_INVALID_COMMAND_QUEUE || error == CL_DEVICE_NOT_AVAILABLE || error <= FIRST_VENDOR_ERROR;
}

tv_status *tv_opencl_check_call(const tv_opencl_queue *queue, cl_int error, const char *action) {
  tv_status *status = tv_opencl_status(error, queue->hardware->info.name, action);
  if (is_sticky(error)) {
    tv_status *none = NULL;
    tv_status *kept = tv_status_clone(status);
    if (!atomic_compare_exchange_strong(&queue->hardware->failure, &none, kept))
      tv_status_free(kept);
  }
  return status;
}

static bool still_works(const tv_opencl_queue *queue) {
  cl_event marker;
  if (queue->cl->EnqueueMarkerWithWaitList(queue->handle, 0, NULL, &marker))
    return false;
  cl_int error = queue->cl->WaitForEvents(1, &marker);
  queue->cl->ReleaseEvent(marker);
  return !error && !queue->cl->Finish(queue->handle);
}

// CL_OUT_OF_RESOURCES means that nothing was queued, but drivers also give it after a reset.
tv_status *tv_opencl_check_enqueue(const tv_opencl_queue *queue, cl_int error, const char *action) {
  if (error != CL_OUT_OF_RESOURCES || !still_works(queue))
    return tv_opencl_check_call(queue, error, action);
  return tv_error(
      TV_RESOURCE_EXHAUSTED,
      "cannot %s on %s: its driver is short of resources (CL_OUT_OF_RESOURCES); the device is still usable",
      action, queue->hardware->info.name);
}

tv_status *tv_opencl_await(const tv_opencl_queue *queue, cl_event event) {
  if (!event)
    return NULL;
  cl_int error = queue->cl->WaitForEvents(1, &event);
  queue->cl->ReleaseEvent(event);
  return tv_opencl_check_call(queue, error, "finish its work");
}

static tv_status *throttle(tv_opencl_queue *queue) {
  cl_event marker;
  TV_TRY(tv_opencl_mark(queue, &marker));
  return tv_opencl_await_marker(queue, atomic_exchange(&queue->last_marker, marker));
}

tv_status *tv_opencl_check_queued(tv_opencl_queue *queue, cl_int error, const char *action) {
  TV_TRY(tv_opencl_check_enqueue(queue, error, action));
  unsigned count = atomic_fetch_add_explicit(&queue->backlog, 1, memory_order_relaxed) + 1;
  if (count % TV_OPENCL_LARGEST_BATCH == 0 || (count & (count - 1)) == 0)
    TV_TRY(tv_opencl_check_call(queue, queue->cl->Flush(queue->handle), "start its work"));
  return count % COMMANDS_PER_MARKER == 0 ? throttle(queue) : NULL;
}

tv_status *tv_opencl_check_drained(tv_opencl_queue *queue, cl_int error, const char *action) {
  atomic_store_explicit(&queue->backlog, 0, memory_order_relaxed);
  return tv_opencl_check_call(queue, error, action);
}
