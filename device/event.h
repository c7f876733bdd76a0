// A future: the outcome of asynchronous work. An event completes once. It is reference-counted, and any
// thread that holds a reference may call these functions.
#ifndef TRIVET_DEVICE_EVENT_H
#define TRIVET_DEVICE_EVENT_H

#include "base/status.h"

#include <stdbool.h>

typedef struct tv_event tv_event;

// Part of the listener's own struct, so that listening cannot fail.
typedef struct tv_event_listener {
  // Called once, with no lock held. It may free the listener and release the event, but `status` is the
  // event's.
  void (*notify)(struct tv_event_listener *listener, const tv_status *status);
  struct tv_event_listener *next;
} tv_event_listener;

// The caller releases the result.
TV_MUST_USE tv_status *tv_event_create(tv_event **out_event);
// An event that has succeeded. Releasing it is allowed, and not needed.
tv_event *tv_event_succeeded(void);
tv_event *tv_event_retain(tv_event *event);
void tv_event_release(tv_event *event); // takes NULL too

// Consumes `status`, and notifies the listeners on this thread, in the order in which they came.
void tv_event_complete(tv_event *event, tv_status *status);

// An event that a host completes, and so might try to twice.
TV_MUST_USE tv_status *tv_event_create_settable(tv_event **out_event);
// Consumes `status`.
TV_MUST_USE tv_status *tv_event_set(tv_event *event, tv_status *status);

bool tv_event_is_complete(const tv_event *event);
// Notifies at once if the event is complete.
void tv_event_listen(tv_event *event, tv_event_listener *listener);
// The result is the event's.
const tv_status *tv_event_wait(tv_event *event);
// Fails if the thread handles a signal first. It does not give the event's own status.
TV_MUST_USE tv_status *tv_event_wait_interruptibly(tv_event *event);

#endif
