// PJRT's Profiler extension: starts and stops a trace, and returns it as an XSpace. Its errors are bare
// statuses.
#include "plugin/plugin.h"
#include "runtime/profiler/xspace.h"

#include <stdlib.h>
#include <string.h>

struct PLUGIN_Profiler {
  tv_trace trace;
  tv_text space; // empty until the data is collected
};

static PLUGIN_Profiler_Error *error_of(tv_status *status) {
  return (PLUGIN_Profiler_Error *)status;
}

static void destroy_error(PLUGIN_Profiler_Error_Destroy_Args *args) {
  tv_status_free((tv_status *)args->error);
}

static void get_message(PLUGIN_Profiler_Error_Message_Args *args) {
  args->message = tv_status_message((const tv_status *)args->error);
  args->message_size = strlen(args->message);
}

static PLUGIN_Profiler_Error *get_code(PLUGIN_Profiler_Error_GetCode_Args *args) {
  args->code = (int)tv_status_code((const tv_status *)args->error);
  return NULL;
}

static PLUGIN_Profiler_Error *create(PLUGIN_Profiler_Create_Args *args) {
  args->profiler = calloc(1, sizeof *args->profiler);
  return args->profiler ? NULL : error_of(tv_out_of_memory());
}

static PLUGIN_Profiler_Error *check_handle(const PLUGIN_Profiler *profiler) {
  return profiler ? NULL : error_of(tv_error(TV_INVALID_ARGUMENT, "`profiler` is NULL; create one first"));
}

static PLUGIN_Profiler_Error *start(PLUGIN_Profiler_Args *args) {
  return args->profiler ? error_of(tv_trace_start(&args->profiler->trace)) : check_handle(NULL);
}

static PLUGIN_Profiler_Error *stop(PLUGIN_Profiler_Args *args) {
  if (args->profiler)
    tv_trace_stop(&args->profiler->trace);
  return check_handle(args->profiler);
}

static PLUGIN_Profiler_Error *destroy(PLUGIN_Profiler_Args *args) {
  if (args->profiler) {
    tv_trace_stop(&args->profiler->trace);
    tv_arena_clear(&args->profiler->trace.arena);
  }
  free(args->profiler);
  return NULL;
}

static tv_status *write_space(void *context) {
  PLUGIN_Profiler *profiler = context;
  tv_text space = {.arena = &profiler->trace.arena};
  tv_append_xspace(&space, &profiler->trace);
  profiler->space = space;
  return NULL;
}

static PLUGIN_Profiler_Error *collect_data(PLUGIN_Profiler_CollectData_Args *args) {
  PLUGIN_Profiler *profiler = args->profiler;
  if (!profiler)
    return check_handle(NULL);
  tv_trace_stop(&profiler->trace);
  if (args->buffer) {
    memmove(args->buffer, tv_text_string(&profiler->space), profiler->space.length);
    return NULL;
  }
  tv_status *status = tv_arena_run(&profiler->trace.arena, write_space, profiler);
  args->buffer = (uint8_t *)profiler->space.data;
  args->buffer_size_in_bytes = profiler->space.length;
  return error_of(status);
}

const PLUGIN_Profiler_Api tv_profiler_api = {.struct_size = sizeof(PLUGIN_Profiler_Api),
                                             .error_destroy = destroy_error,
                                             .error_message = get_message,
                                             .error_get_code = get_code,
                                             .create = create,
                                             .destroy = destroy,
                                             .start = start,
                                             .stop = stop,
                                             .collect_data = collect_data};
