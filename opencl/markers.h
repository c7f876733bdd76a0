// Markers: events that complete once the earlier commands of a queue have. Any thread may call.
#ifndef TRIVET_OPENCL_MARKERS_H
#define TRIVET_OPENCL_MARKERS_H

#include "opencl/queue.h"

// Also flushes the queue. The caller awaits or releases the marker.
TV_MUST_USE tv_status *tv_opencl_mark(const tv_opencl_queue *queue, cl_event *out_marker);
// Waits for the marker outside the driver, and releases it. Takes NULL too.
TV_MUST_USE tv_status *tv_opencl_await_marker(const tv_opencl_queue *queue, cl_event marker);
// The later commands of `queue` wait for those that `other` has now. The host waits only after a failure.
TV_MUST_USE tv_status *tv_opencl_order_after(const tv_opencl_queue *queue, const tv_opencl_queue *other);

#endif
