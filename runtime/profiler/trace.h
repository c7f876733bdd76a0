// A record of what the devices did and when, for a host's profiler. One trace runs at a time in a process,
// and sees all its clients. Any thread may call these functions.
#ifndef TRIVET_RUNTIME_PROFILER_TRACE_H
#define TRIVET_RUNTIME_PROFILER_TRACE_H

#include "base/map.h"
#include "base/os/clock.h"
#include "runtime/client.h"

#include <stdatomic.h>

typedef enum {
  TV_TRACE_NAME,
  TV_TRACE_CATEGORY,
  TV_TRACE_PROGRAM,
  TV_TRACE_STEP,
  TV_TRACE_MAIN_OP,
  TV_TRACE_OPS,
  TV_TRACE_SOURCE,
  TV_TRACE_TEXT_COUNT
} tv_trace_text;

typedef enum {
  TV_TRACE_BYTES, // that it moves
  TV_TRACE_FLOPS,
  // Sums over a step's simulated loops.
  TV_TRACE_LOOPS,
  TV_TRACE_THREADS,
  TV_TRACE_TASKS,
  TV_TRACE_LOOP_NANOSECONDS,
  TV_TRACE_LONGEST_THREAD_NANOSECONDS,
  TV_TRACE_NUMBER_COUNT
} tv_trace_number;

typedef struct {
  int device_id;
  const char *device_kind;                // a literal
  const char *texts[TV_TRACE_TEXT_COUNT]; // NULL where there is none
  int64_t numbers[TV_TRACE_NUMBER_COUNT]; // 0 where there is none
  int64_t start, end;                     // by tv_nanoseconds
} tv_span;

typedef struct {
  int device_id, thread;
  const char *device_kind;
  int texts[TV_TRACE_TEXT_COUNT]; // one more than their places among the trace's strings, or 0
  int64_t numbers[TV_TRACE_NUMBER_COUNT], start, end;
} tv_trace_event;

// A zeroed one is empty. Its owner reads it, and clears its arena, only while it is not running.
typedef struct {
  tv_arena arena;
  TV_LIST(tv_trace_event) events;
  TV_LIST(const char *) strings;
  tv_map string_numbers;
  int64_t lost_count;        // of events for which there was no room
  int64_t start, unix_start; // one moment, by tv_nanoseconds and since 1970
} tv_trace;

extern _Atomic(tv_trace *) tv_running_trace;

static inline bool tv_is_tracing(void) {
  return atomic_load_explicit(&tv_running_trace, memory_order_relaxed);
}

TV_MUST_USE tv_status *tv_trace_start(tv_trace *trace);
void tv_trace_stop(tv_trace *trace); // also one that is not running

// Adds a span to the running trace, if there is one. The texts are copied.
void tv_trace_add(const tv_span *span);

// For a transfer: the first before it, and the second after it. They do nothing unless a trace is running.
static inline int64_t tv_trace_begin_transfer(void) {
  return tv_is_tracing() ? tv_nanoseconds() : 0;
}
void tv_trace_end_transfer(const tv_client_device *device, const char *name, int64_t bytes, int64_t start);

#endif
