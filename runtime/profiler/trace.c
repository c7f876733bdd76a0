// Events go to one list under a mutex, and strings are interned.
#include "runtime/profiler/trace.h"

#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_EVENTS = 1 << 20 };

_Atomic(tv_trace *) tv_running_trace;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

tv_status *tv_trace_start(tv_trace *trace) {
  pthread_mutex_lock(&mutex);
  bool is_free = !tv_running_trace;
  if (is_free && !trace->start) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    trace->start = tv_nanoseconds();
    trace->unix_start = now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
  }
  if (is_free)
    tv_running_trace = trace;
  pthread_mutex_unlock(&mutex);
  return is_free ? NULL : tv_error(TV_FAILED_PRECONDITION, "a profiler is running already; stop it first");
}

void tv_trace_stop(tv_trace *trace) {
  pthread_mutex_lock(&mutex);
  if (tv_running_trace == trace)
    tv_running_trace = NULL;
  pthread_mutex_unlock(&mutex);
}

typedef struct {
  tv_trace *trace;
  const tv_span *span;
} addition;

static int number_of(tv_trace *trace, const char *text) {
  int **number = (int **)tv_map_place(&trace->arena, &trace->string_numbers, text, strlen(text));
  if (!*number) {
    TV_PUSH(&trace->arena, &trace->strings, tv_arena_string(&trace->arena, text, strlen(text)));
    *number = TV_COPY_ARRAY(&trace->arena, int, &trace->strings.count, 1);
  }
  return **number;
}

static tv_status *add_event(void *context) {
  static _Thread_local int thread;
  if (!thread)
    thread = (int)syscall(SYS_gettid);
  const addition *work = context;
  const tv_span *span = work->span;
  tv_trace_event event = {.device_id = span->device_id,
                          .thread = thread,
                          .device_kind = span->device_kind,
                          .start = tv_max(span->start, work->trace->start),
                          .end = span->end};
  memcpy(event.numbers, span->numbers, sizeof event.numbers);
  for (int i = 0; i < TV_TRACE_TEXT_COUNT; i++)
    event.texts[i] = span->texts[i] ? number_of(work->trace, span->texts[i]) : 0;
  TV_PUSH(&work->trace->arena, &work->trace->events, event);
  return NULL;
}

void tv_trace_add(const tv_span *span) {
  addition work = {.span = span};
  pthread_mutex_lock(&mutex);
  tv_trace *trace = work.trace = tv_running_trace;
  if (trace && span->end >= trace->start) {
    int count = trace->events.count;
    if (count < MOST_EVENTS)
      tv_status_free(tv_arena_run(&trace->arena, add_event, &work));
    trace->lost_count += trace->events.count == count;
  }
  pthread_mutex_unlock(&mutex);
}

void tv_trace_end_transfer(const tv_client_device *device, const char *name, int64_t bytes, int64_t start) {
  if (start)
    tv_trace_add(&(tv_span){.device_id = device->id,
                            .device_kind = device->backend->kind,
                            .texts = {[TV_TRACE_NAME] = name, [TV_TRACE_CATEGORY] = "transfer"},
                            .numbers[TV_TRACE_BYTES] = bytes,
                            .start = start,
                            .end = tv_nanoseconds()});
}
