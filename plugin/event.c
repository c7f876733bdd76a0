// The entries for events. A PJRT_Event is a tv_event.
#include "plugin/plugin.h"

#include <stdlib.h>

tv_status *tv_PJRT_Event_Create(PJRT_Event_Create_Args *args) {
  tv_event *event;
  TV_TRY(tv_event_create_settable(&event));
  args->event = (PJRT_Event *)event;
  return NULL;
}

tv_status *tv_PJRT_Event_Set(PJRT_Event_Set_Args *args) {
  return tv_event_set(tv_event_of(args->event),
                      tv_host_status(args->error_code, args->error_message, args->error_message_size));
}

tv_status *tv_PJRT_Event_Destroy(PJRT_Event_Destroy_Args *args) {
  tv_event_release(tv_event_of(args->event));
  return NULL;
}

tv_status *tv_PJRT_Event_IsReady(PJRT_Event_IsReady_Args *args) {
  args->is_ready = tv_event_is_complete(tv_event_of(args->event));
  return NULL;
}

tv_status *tv_PJRT_Event_Error(PJRT_Event_Error_Args *args) {
  tv_event *event = tv_event_of(args->event);
  if (!tv_event_is_complete(event))
    return tv_error(TV_FAILED_PRECONDITION, "the event is not ready; use PJRT_Event_Await to wait for it");
  return tv_status_clone(tv_event_wait(event));
}

tv_status *tv_PJRT_Event_Await(PJRT_Event_Await_Args *args) {
  return tv_status_clone(tv_event_wait(tv_event_of(args->event)));
}

typedef struct {
  tv_event_listener listener;
  PJRT_Event_OnReadyCallback callback;
  void *user_arg;
} host_listener;

static void call_host(tv_event_listener *listener, const tv_status *status) {
  host_listener host = *(host_listener *)listener;
  free(listener);
  host.callback(tv_wrap_status(tv_status_clone(status)), host.user_arg);
}

tv_status *tv_PJRT_Event_OnReady(PJRT_Event_OnReady_Args *args) {
  if (!args->callback)
    return tv_error(TV_INVALID_ARGUMENT, "PJRT_Event_OnReady needs `callback`, which is NULL");
  host_listener *host = malloc(sizeof *host);
  if (!host)
    return tv_out_of_memory();
  *host = (host_listener){{.notify = call_host}, args->callback, args->user_arg};
  tv_event_listen(tv_event_of(args->event), &host->listener);
  return NULL;
}
