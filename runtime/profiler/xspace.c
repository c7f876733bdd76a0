// A plane for each device, and in it a line for each thread that worked for it. Events name their texts by
// number, and each plane lists those that it uses.
#include "runtime/profiler/xspace.h"

#include "base/protobuf.h"

#include <inttypes.h>
#include <stdlib.h>

// The numbers of the fields, by message.
enum { SPACE_PLANE = 1 };
enum { PLANE_ID = 1, PLANE_NAME = 2, PLANE_LINE = 3, PLANE_EVENT_NAME = 4, PLANE_STAT_NAME = 5 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { METADATA_ID = 1, METADATA_NAME = 2 };
enum { LINE_ID = 1, LINE_NAME = 2, LINE_START = 3, LINE_EVENT = 4 };
enum { EVENT_NAME = 1, EVENT_OFFSET = 2, EVENT_DURATION = 3, EVENT_STAT = 4 };
enum { STAT_NAME = 1, STAT_INTEGER = 4, STAT_TEXT = 7 };

enum { PICOSECONDS = 1000 };

// The stats' names take the first numbers, and the trace's strings follow.
enum { FIRST_NUMBER = TV_TRACE_TEXT_COUNT, FIRST_STRING = FIRST_NUMBER + TV_TRACE_NUMBER_COUNT };
static const char *const stat_names[FIRST_STRING] = {
    [TV_TRACE_CATEGORY] = "category",
    [TV_TRACE_PROGRAM] = "program",
    [TV_TRACE_STEP] = "step",
    [TV_TRACE_MAIN_OP] = "main_op",
    [TV_TRACE_OPS] = "ops",
    [TV_TRACE_SOURCE] = "source",
    [FIRST_NUMBER + TV_TRACE_BYTES] = "bytes",
    [FIRST_NUMBER + TV_TRACE_FLOPS] = "flop_count", // viewers hide "flops"
    [FIRST_NUMBER + TV_TRACE_LOOPS] = "loops",
    [FIRST_NUMBER + TV_TRACE_THREADS] = "threads",
    [FIRST_NUMBER + TV_TRACE_TASKS] = "tasks",
    [FIRST_NUMBER + TV_TRACE_LOOP_NANOSECONDS] = "loop_ns",
    [FIRST_NUMBER + TV_TRACE_LONGEST_THREAD_NANOSECONDS] = "longest_thread_ns"};

typedef struct {
  const tv_trace *trace;
  tv_text plane, line, event, small;  // the messages in progress, whose memory is used again
  bool *is_event_name, *is_stat_text; // by a string's number, in this plane
} writer;

static tv_text *restart(tv_text *message) {
  message->length = 0;
  return message;
}

// The reader drops a whole trace for one name that is not UTF-8.
static void append_name(writer *work, int field, int id, const char *name) {
  tv_text text = {.arena = work->plane.arena}, metadata = text;
  tv_text_append_printable(&text, name, NULL);
  tv_append_proto_integer(&metadata, METADATA_ID, id);
  tv_append_proto_message(&metadata, METADATA_NAME, &text);
  tv_append_proto_integer(restart(&work->small), ENTRY_KEY, id);
  tv_append_proto_message(&work->small, ENTRY_VALUE, &metadata);
  tv_append_proto_message(&work->plane, field, &work->small);
}

static int use_string(writer *work, int number, bool *is_listed, int field) {
  if (!is_listed[number])
    append_name(work, field, FIRST_STRING + number, work->trace->strings.items[number - 1]);
  is_listed[number] = true;
  return FIRST_STRING + number;
}

static void append_stat(writer *work, int name, int field, int64_t value) {
  tv_append_proto_integer(restart(&work->small), STAT_NAME, name);
  tv_append_proto_integer(&work->small, field, value);
  tv_append_proto_message(&work->event, EVENT_STAT, &work->small);
}

static void append_event(writer *work, const tv_trace_event *event) {
  tv_append_proto_integer(
      restart(&work->event), EVENT_NAME,
      use_string(work, event->texts[TV_TRACE_NAME], work->is_event_name, PLANE_EVENT_NAME));
  tv_append_proto_integer(&work->event, EVENT_OFFSET, (event->start - work->trace->start) * PICOSECONDS);
  tv_append_proto_integer(&work->event, EVENT_DURATION, (event->end - event->start) * PICOSECONDS);
  for (int i = TV_TRACE_CATEGORY; i < TV_TRACE_TEXT_COUNT; i++)
    if (event->texts[i])
      append_stat(work, i, STAT_TEXT, use_string(work, event->texts[i], work->is_stat_text, PLANE_STAT_NAME));
  for (int i = 0; i < TV_TRACE_NUMBER_COUNT; i++)
    if (event->numbers[i])
      append_stat(work, FIRST_NUMBER + i, STAT_INTEGER, event->numbers[i]);
  tv_append_proto_message(&work->line, LINE_EVENT, &work->event);
}

// This and the next take events from `first` for as long as they belong, and return the next one's place.
static int append_line(writer *work, int first) {
  const tv_trace_event *events = work->trace->events.items;
  tv_append_proto_integer(restart(&work->line), LINE_ID, events[first].thread);
  tv_append_proto_string(&work->line, LINE_NAME,
                         tv_arena_printf(work->line.arena, "thread %d", events[first].thread));
  tv_append_proto_integer(&work->line, LINE_START, work->trace->unix_start);
  int next = first;
  while (next < work->trace->events.count && events[next].device_id == events[first].device_id &&
         events[next].thread == events[first].thread)
    append_event(work, &events[next++]);
  tv_append_proto_message(&work->plane, PLANE_LINE, &work->line);
  return next;
}

static int append_plane(writer *work, tv_text *space, int first) {
  const tv_trace *trace = work->trace;
  const tv_trace_event *event = &trace->events.items[first];
  const char *note = trace->lost_count
                         ? tv_arena_printf(space->arena, ", cut short: the trace lacks %" PRId64 " events",
                                           trace->lost_count)
                         : "";
  work->is_event_name = TV_NEW_ARRAY(space->arena, bool, trace->strings.count + 1);
  work->is_stat_text = TV_NEW_ARRAY(space->arena, bool, trace->strings.count + 1);
  tv_append_proto_integer(restart(&work->plane), PLANE_ID, event->device_id);
  // Viewers show the planes of other makers' devices only under this prefix.
  tv_append_proto_string(&work->plane, PLANE_NAME,
                         tv_arena_printf(space->arena, "/device:CUSTOM:%d (trivet, %s%s)", event->device_id,
                                         event->device_kind, note));
  for (int i = TV_TRACE_CATEGORY; i < FIRST_STRING; i++)
    append_name(work, PLANE_STAT_NAME, i, stat_names[i]);
  int next = first;
  while (next < trace->events.count && trace->events.items[next].device_id == event->device_id)
    next = append_line(work, next);
  tv_append_proto_message(space, SPACE_PLANE, &work->plane);
  return next;
}

// An event comes before those that it encloses.
static int compare_events(const void *left, const void *right) {
  const tv_trace_event *a = left, *b = right;
  const int64_t differences[] = {a->device_id - b->device_id, a->thread - b->thread, a->start - b->start,
                                 b->end - a->end};
  for (int i = 0; i < TV_COUNT_OF(differences); i++)
    if (differences[i])
      return differences[i] < 0 ? -1 : 1;
  return 0;
}

void tv_append_xspace(tv_text *space, tv_trace *trace) {
  if (trace->events.count == 0)
    return;
  qsort(trace->events.items, (size_t)trace->events.count, sizeof(tv_trace_event), compare_events);
  tv_text empty = {.arena = space->arena};
  writer work = {.trace = trace, .plane = empty, .line = empty, .event = empty, .small = empty};
  for (int next = 0; next < trace->events.count;)
    next = append_plane(&work, space, next);
}
