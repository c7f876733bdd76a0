// A tree gather and a broadcast. Each process writes one line. The first of every `processes_per_root`
// processes is their root and concatenates their lines; roots have roots in turn, and all read what the top
// one wrote. So no process reads more than that many keys on each level, and the job makes about three
// requests for each process.
//
// Lines are run-length encoded. A line is the number of consecutive processes that it describes, the version,
// the transport, and each device's back end and name, with tabs between. Every version must keep the first
// two. In place of lines, a value may hold an error: "!", its code, a space and its message.
#include "cluster/topology_exchange.h"

#include "base/map.h"
#include "base/os/clock.h"

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION, TRANSPORT, FIRST_DEVICE };
enum { MOST_DEVICES = 1 << 24 };

typedef struct {
  int first_process, count;
  char *text; // without the count
} line;

typedef struct {
  TV_LIST(line) lines;
  int process_count;
  const char *error; // as it is stored; NULL if there is none
} report;

typedef struct {
  tv_arena *arena;
  const tv_topology_exchange *exchange;
  int64_t start;
} exchange_state;

static const char *stored_error(tv_arena *arena, tv_code code, const char *message) {
  return tv_arena_printf(arena, "!%d %s", (int)code, message);
}

static void append_field(tv_text *text, const char *field) {
  if (text->length > 0)
    tv_text_append(text, "\t", 1);
  for (; *field; field++)
    tv_text_append(text, *field == '\t' || *field == '\n' ? " " : field, 1);
}

static void add_line(tv_arena *arena, report *all, int count, char *text) {
  line *last = all->lines.count ? &all->lines.items[all->lines.count - 1] : NULL;
  if (last && strcmp(last->text, text) == 0)
    last->count += count;
  else
    TV_PUSH(arena, &all->lines, (line){all->process_count, count, text});
  all->process_count += count;
}

static report own_report(tv_arena *arena, const tv_topology_exchange *exchange) {
  report own = {0};
  if (exchange->problem) {
    own.error = stored_error(arena, tv_status_code(exchange->problem),
                             tv_arena_printf(arena, "rank %d cannot start: %s", exchange->process,
                                             tv_status_message(exchange->problem)));
    return own;
  }
  tv_text text = {.arena = arena};
  append_field(&text, exchange->version);
  append_field(&text, exchange->transport);
  for (int i = 0; i < exchange->devices.count; i++) {
    append_field(&text, exchange->devices.items[i].backend);
    append_field(&text, exchange->devices.items[i].name);
  }
  add_line(arena, &own, 1, text.data);
  return own;
}

// Returns false unless the lines stand for exactly `expected` processes.
static bool add_lines(tv_arena *arena, report *all, char *lines, int64_t expected) {
  for (char *text; (text = strsep(&lines, "\n")) && *text;) {
    long count = strtol(text, &text, 10);
    if (*text != '\t' || count < 1 || count > expected)
      return false;
    add_line(arena, all, (int)count, text + 1);
    expected -= count;
  }
  return expected == 0;
}

// A report's key names its first process and the most that it may cover.
static const char *key_of(const exchange_state *self, int64_t first, int64_t span) {
  return tv_arena_printf(self->arena, "roster/%d/%lld+%lld", self->exchange->attempt, (long long)first,
                         (long long)span);
}

static tv_status *publish(const exchange_state *self, const report *all, int64_t span) {
  const tv_topology_exchange *exchange = self->exchange;
  tv_text text = {.arena = self->arena};
  for (int i = 0; i < all->lines.count; i++)
    tv_text_printf(&text, "%d\t%s\n", all->lines.items[i].count, all->lines.items[i].text);
  return tv_status_annotate(exchange->store->put(exchange->store, key_of(self, exchange->process, span),
                                                 all->error ? all->error : tv_text_string(&text)),
                            "writing to the host's key-value store");
}

// A root waits longer than those below it, so that their errors can name the absent process.
static int milliseconds_left(const exchange_state *self, int64_t span) {
  int64_t left = self->start + self->exchange->timeout - tv_nanoseconds();
  for (; span > 1; span /= self->exchange->processes_per_root)
    left += self->exchange->timeout;
  left /= 1000000;
  // What is there already still takes a moment to fetch.
  return left < 1000 ? 1000 : left < INT_MAX ? (int)left : INT_MAX;
}

static void add_report_of(const exchange_state *self, report *all, int64_t first, int64_t span) {
  tv_arena *arena = self->arena;
  const tv_topology_exchange *exchange = self->exchange;
  tv_text value = {.arena = arena};
  int64_t rest = exchange->process_count - first;
  tv_status *status =
      exchange->store->get(exchange->store, key_of(self, first, span), milliseconds_left(self, span), &value);
  if (status) {
    all->error =
        stored_error(arena, tv_status_code(status),
                     tv_arena_printf(arena,
                                     "rank %d has not joined the job; every process must start Trivet "
                                     "within collective_timeout of the others (%s)",
                                     (int)first, tv_status_message(status)));
    tv_status_free(status);
  } else if (*tv_text_string(&value) == '!') {
    all->error = value.data;
  } else if (!add_lines(arena, all, value.data, rest < span ? rest : span)) {
    all->error = stored_error(arena, TV_FAILED_PRECONDITION,
                              tv_arena_printf(arena,
                                              "rank %d does not describe a job of %d processes; give all the "
                                              "same num_nodes and processes_per_root",
                                              (int)first, exchange->process_count));
  }
}

static tv_status *gather(const exchange_state *self, report *out_all) {
  const tv_topology_exchange *exchange = self->exchange;
  int64_t share = exchange->processes_per_root, span = 1;
  *out_all = own_report(self->arena, exchange);
  for (; span < exchange->process_count && exchange->process % (span * share) == 0; span *= share)
    for (int64_t i = 1; i < share && exchange->process + i * span < exchange->process_count; i++)
      if (!out_all->error)
        add_report_of(self, out_all, exchange->process + i * span, span);
  TV_TRY(publish(self, out_all, span));
  if (exchange->process == 0)
    return NULL;
  while (span < exchange->process_count)
    span *= share;
  *out_all = (report){0};
  add_report_of(self, out_all, 0, span);
  return NULL;
}

static const char *field_of(tv_arena *arena, const line *row, int field) {
  const char *text = row->text;
  for (; field > 0 && *text; field--) {
    text += strcspn(text, "\t");
    text += *text != '\0';
  }
  return tv_arena_string(arena, text, strcspn(text, "\t"));
}

static tv_status *check_agreement(tv_arena *arena, const report *all, int field, const char *subject) {
  tv_map tallies = {0};
  line *usual = NULL;
  for (int i = 0; i < all->lines.count; i++) {
    const line *row = &all->lines.items[i];
    const char *value = field_of(arena, row, field);
    line **tally = (line **)tv_map_place(arena, &tallies, value, strlen(value));
    if (*tally)
      (*tally)->count += row->count;
    else
      *tally = TV_COPY_ARRAY(arena, line, row, 1);
    if (!usual || (*tally)->count > usual->count)
      usual = *tally;
  }
  for (int i = 0; i < all->lines.count; i++) {
    const line *row = &all->lines.items[i];
    const char *value = field_of(arena, row, field), *usual_value = field_of(arena, usual, field);
    if (strcmp(value, usual_value) != 0)
      return tv_error(TV_FAILED_PRECONDITION,
                      "rank %d has another %s than rank %d: %s against %s; give every process the same",
                      row->first_process, subject, usual->first_process, value, usual_value);
  }
  return NULL;
}

static tv_status *list_devices(tv_arena *arena, const line *row, tv_job_devices *all_devices) {
  TV_LIST(const char *) fields = {0};
  for (char *rest = row->text, *field; (field = strsep(&rest, "\t"));)
    TV_PUSH(arena, &fields, field);
  if (all_devices->count + (int64_t)row->count * (fields.count - FIRST_DEVICE) / 2 > MOST_DEVICES)
    return tv_error(TV_OUT_OF_RANGE, "a job has at most %d devices; ask for fewer", MOST_DEVICES);
  for (int process = row->first_process; process < row->first_process + row->count; process++)
    for (int i = FIRST_DEVICE; i + 1 < fields.count; i += 2)
      TV_PUSH(arena, all_devices, (tv_listed_device){process, fields.items[i], fields.items[i + 1]});
  return NULL;
}

tv_status *tv_exchange_topology(tv_arena *arena, const tv_topology_exchange *exchange,
                                tv_job_devices *out_devices) {
  exchange_state self = {arena, exchange, tv_nanoseconds()};
  report all;
  TV_TRY(gather(&self, &all));
  if (all.error) {
    char *message;
    long code = strtol(all.error + 1, &message, 10);
    return tv_error(code >= TV_CANCELLED && code <= TV_DATA_LOSS ? (tv_code)code : TV_UNKNOWN, "%s",
                    message + (*message == ' '));
  }
  TV_TRY(check_agreement(arena, &all, VERSION, "version of Trivet"));
  TV_TRY(check_agreement(arena, &all, TRANSPORT, "MPI"));
  *out_devices = (tv_job_devices){0};
  for (int i = 0; i < all.lines.count; i++)
    TV_TRY(list_devices(arena, &all.lines.items[i], out_devices));
  return NULL;
}
