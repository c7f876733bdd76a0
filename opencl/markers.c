// A waiter polls for a moment and then sleeps until the driver's callback wakes it, since a thread that
// blocks in a driver may spin, or keep other threads from enqueuing. The event's status decides, and the
// sleep has a timeout: a callback may come late, or never for a command that has died.
#include "opencl/markers.h"

#include "base/integers.h"
#include "base/os/clock.h"

#include <sched.h>

enum {
  POLL_NANOSECONDS = 50 * 1000,
  SHORTEST_SLEEP_NANOSECONDS = 1000 * 1000,
  LONGEST_SLEEP_NANOSECONDS = 20 * 1000 * 1000,
  SLEEPS_PER_WAIT = 8, // so a missing callback lengthens a long wait by an eighth at most
};

// One for the process, as a callback may come after its device is destroyed.
static struct {
  pthread_mutex_t mutex;
  pthread_cond_t has_grown;
  atomic_uint count;
} callbacks = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};

static void CL_CALLBACK wake_waiters(cl_event event, cl_int state, void *unused) {
  (void)event, (void)state, (void)unused;
  pthread_mutex_lock(&callbacks.mutex);
  callbacks.count++;
  pthread_mutex_unlock(&callbacks.mutex);
  pthread_cond_broadcast(&callbacks.has_grown);
}

// Returns false if the time ran out.
static bool sleep_until_callback(unsigned seen_count, int64_t waited_nanoseconds) {
  struct timespec deadline = tv_deadline_after(tv_min(
      tv_max(waited_nanoseconds / SLEEPS_PER_WAIT, SHORTEST_SLEEP_NANOSECONDS), LONGEST_SLEEP_NANOSECONDS));
  pthread_mutex_lock(&callbacks.mutex);
  bool is_woken = callbacks.count != seen_count ||
                  pthread_cond_timedwait(&callbacks.has_grown, &callbacks.mutex, &deadline) == 0;
  pthread_mutex_unlock(&callbacks.mutex);
  return is_woken;
}

// Gives the driver's error about the watching, and in `out_state` how the marker has ended. It stops early if
// the device fails.
static cl_int watch(const tv_opencl_queue *queue, cl_event marker, cl_int *out_state) {
  const tv_opencl_api *cl = queue->cl;
  int64_t start = tv_nanoseconds(), end_of_polling = start + POLL_NANOSECONDS;
  for (bool has_callback = false;;) {
    unsigned seen_count = callbacks.count;
    cl_int error =
        cl->GetEventInfo(marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof *out_state, out_state, NULL);
    if (error || *out_state <= CL_COMPLETE || atomic_load(&queue->hardware->failure))
      return error;
    int64_t now = tv_nanoseconds();
    if (now < end_of_polling) {
      sched_yield();
    } else if (!has_callback) {
      if ((error = cl->SetEventCallback(marker, CL_COMPLETE, wake_waiters, NULL)))
        return error;
      has_callback = true;
    } else if (sleep_until_callback(seen_count, now - start)) {
      end_of_polling = tv_nanoseconds() + POLL_NANOSECONDS; // the status may change after the callback
    }
  }
}

tv_status *tv_opencl_await_marker(const tv_opencl_queue *queue, cl_event marker) {
  if (!marker)
    return NULL;
  cl_int state, error = watch(queue, marker, &state);
  if (error)
    return tv_status_first(tv_opencl_await(queue, marker),
                           tv_opencl_check_call(queue, error, "watch its work"));
  queue->cl->ReleaseEvent(marker);
  return state < CL_COMPLETE ? tv_opencl_check_call(queue, state, "finish its work")
                             : tv_opencl_check_health(queue);
}

tv_status *tv_opencl_mark(const tv_opencl_queue *queue, cl_event *out_marker) {
  const tv_opencl_api *cl = queue->cl;
  TV_TRY(tv_opencl_check_health(queue));
  TV_TRY(tv_opencl_check_enqueue(queue, cl->EnqueueMarkerWithWaitList(queue->handle, 0, NULL, out_marker),
                                 "queue a marker"));
  tv_status *status = tv_opencl_check_call(queue, cl->Flush(queue->handle), "start its work");
  if (status)
    cl->ReleaseEvent(*out_marker);
  return status;
}

tv_status *tv_opencl_order_after(const tv_opencl_queue *queue, const tv_opencl_queue *other) {
  const tv_opencl_api *cl = queue->cl;
  cl_event marker;
  tv_status *status = tv_opencl_mark(other, &marker);
  if (!status) {
    status = tv_opencl_check_enqueue(queue, cl->EnqueueMarkerWithWaitList(queue->handle, 1, &marker, NULL),
                                     "queue a marker");
    cl->ReleaseEvent(marker);
  }
  if (status)
    cl->Finish(other->handle);
  return status;
}
