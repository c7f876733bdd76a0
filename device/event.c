// A lock-free event is one atomic word: a stack of listeners while it is pending, which completion swaps for
// a sentinel.
#include "device/event.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

struct tv_event {
  _Atomic(tv_event_listener *) listeners;
  atomic_int references;
  atomic_bool is_settable;
  tv_status *status;
};

static tv_event_listener complete_marker;
static tv_event succeeded = {.listeners = &complete_marker};

tv_status *tv_event_create(tv_event **out_event) {
  tv_event *event = *out_event = malloc(sizeof *event);
  if (!event)
    return tv_out_of_memory();
  atomic_init(&event->listeners, NULL);
  atomic_init(&event->references, 1);
  atomic_init(&event->is_settable, false);
  event->status = NULL;
  return NULL;
}

tv_event *tv_event_succeeded(void) {
  return &succeeded;
}

tv_event *tv_event_retain(tv_event *event) {
  if (event != &succeeded)
    atomic_fetch_add_explicit(&event->references, 1, memory_order_relaxed);
  return event;
}

void tv_event_release(tv_event *event) {
  if (!event || event == &succeeded || atomic_fetch_sub(&event->references, 1) > 1)
    return;
  tv_status_free(event->status);
  free(event);
}

static tv_event_listener *reverse(tv_event_listener *list) {
  tv_event_listener *reversed = NULL;
  while (list) {
    tv_event_listener *rest = list->next;
    list->next = reversed;
    reversed = list;
    list = rest;
  }
  return reversed;
}

void tv_event_complete(tv_event *event, tv_status *status) {
  event->status = status;
  tv_event_listener *listener = reverse(atomic_exchange(&event->listeners, &complete_marker));
  while (listener) {
    tv_event_listener *next = listener->next;
    listener->notify(listener, status);
    listener = next;
  }
}

tv_status *tv_event_create_settable(tv_event **out_event) {
  TV_TRY(tv_event_create(out_event));
  atomic_store(&(*out_event)->is_settable, true);
  return NULL;
}

tv_status *tv_event_set(tv_event *event, tv_status *status) {
  if (!atomic_exchange(&event->is_settable, false)) {
    tv_status_free(status);
    return tv_error(TV_FAILED_PRECONDITION, "only an event from PJRT_Event_Create can be set, and only once");
  }
  tv_event_complete(tv_event_retain(event), status); // a listener may release it
  tv_event_release(event);
  return NULL;
}

bool tv_event_is_complete(const tv_event *event) {
  return atomic_load(&event->listeners) == &complete_marker;
}

void tv_event_listen(tv_event *event, tv_event_listener *listener) {
  tv_event_listener *first = atomic_load(&event->listeners);
  while (first != &complete_marker) {
    listener->next = first;
    if (atomic_compare_exchange_weak(&event->listeners, &first, listener))
      return;
  }
  listener->notify(listener, event->status);
}

typedef struct {
  tv_event_listener listener;
  sem_t woken;
} sleeper;

static void wake(tv_event_listener *listener, const tv_status *status) {
  (void)status;
  sem_post(&((sleeper *)listener)->woken);
}

// A listener cannot be taken back, so whoever is last of the waiter and the event frees it.
typedef struct {
  sleeper base;
  atomic_int references;
} shared_sleeper;

static void release_sleeper(shared_sleeper *self) {
  if (atomic_fetch_sub(&self->references, 1) > 1)
    return;
  sem_destroy(&self->base.woken);
  free(self);
}

static void wake_and_release(tv_event_listener *listener, const tv_status *status) {
  wake(listener, status);
  release_sleeper((shared_sleeper *)listener);
}

tv_status *tv_event_wait_interruptibly(tv_event *event) {
  shared_sleeper *self = malloc(sizeof *self);
  if (!self)
    return tv_out_of_memory();
  *self = (shared_sleeper){.base.listener.notify = wake_and_release, .references = 2};
  sem_init(&self->base.woken, 0, 0);
  tv_event_listen(event, &self->base.listener);
  bool is_interrupted = sem_wait(&self->base.woken) != 0;
  release_sleeper(self);
  return is_interrupted ? tv_error(TV_CANCELLED, "a signal has interrupted the wait; try again") : NULL;
}

const tv_status *tv_event_wait(tv_event *event) {
  if (tv_event_is_complete(event))
    return event->status;
  sleeper self = {.listener.notify = wake};
  sem_init(&self.woken, 0, 0);
  tv_event_listen(event, &self.listener);
  while (sem_wait(&self.woken) != 0) {
    // A signal interrupted the wait.
  }
  sem_destroy(&self.woken);
  return event->status;
}
