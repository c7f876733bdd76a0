// Draws the live intervals of temporaries. Time runs down and addresses run right, with the arenas side by
// side.
#include "base/map.h"
#include "compiler/schedule/memory/buffer_assignment.h"
#include "compiler/schedule/report/draw.h"

#include <inttypes.h>
#include <math.h>

enum { MARGIN = 10, TOP = 48, ROW_HEIGHT = 16, CHART_WIDTH = 600, LABEL_WIDTH = 900, INDENT = 12 };

typedef struct {
  const tv_slot *slot;
  int first_row, last_row;
} live_interval;

typedef struct {
  tv_arena *arena;
  const tv_plan *plan;
  tv_text labels;
  int row_count;
  tv_map interval_of; // by a slot's id
  TV_LIST(live_interval *) intervals;
} chart;

static void append_text(tv_text *svg, const char *text) {
  static const char *const escapes[128] = {['<'] = "&lt;", ['>'] = "&gt;", ['&'] = "&amp;"};
  tv_text_append_printable(svg, text, escapes);
}

static void note_use(chart *work, const tv_slot *slot, int row) {
  void **place = tv_map_place(work->arena, &work->interval_of, &slot->id, sizeof slot->id);
  if (!*place) {
    *place = TV_COPY_ARRAY(work->arena, live_interval, (&(live_interval){slot, row, row}), 1);
    TV_PUSH(work->arena, &work->intervals, *place);
  }
  ((live_interval *)*place)->last_row = row;
}

// What a loop captures, or carries between iterations, is live throughout it.
static void extend_over_loop(const chart *work, const tv_step *loop, int row) {
  for (int i = 0; i < work->intervals.count; i++) {
    live_interval *span = work->intervals.items[i];
    if (span->last_row >= row && span->slot->first <= loop->first && span->slot->last >= loop->last) {
      span->first_row = (int)tv_min(span->first_row, row);
      span->last_row = work->row_count - 1;
    }
  }
}

static void add_rows(chart *work, const tv_steps *steps, int depth) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    int row = work->row_count++;
    tv_text_printf(&work->labels, "<text x=\"%d\" y=\"%d\">%d: ", CHART_WIDTH + 2 * MARGIN + depth * INDENT,
                   TOP + (row + 1) * ROW_HEIGHT - 4, row);
    append_text(&work->labels, tv_step_title(work->arena, work->plan, step));
    tv_text_printf(&work->labels, " <tspan fill=\"gray\">");
    append_text(&work->labels, step->position.name ? step->position.name : "");
    tv_text_printf(&work->labels, "</tspan></text>\n");
    for (int i = 0; step->slots && i < step->places.count; i++)
      if (tv_initial_place(work->plan, step->slots[i]->place).space == TV_SPACE_ARENA)
        note_use(work, step->slots[i]->table ? step->slots[i]->table : step->slots[i], row);
    for (int i = 0; i < step->bodies.count; i++)
      add_rows(work, &step->bodies.items[i], depth + 1);
    if (step->kind == TV_STEP_WHILE)
      extend_over_loop(work, step, row);
  }
}

// `starts` has each arena's first address on the chart, and then the end of the last.
static void draw_interval(tv_text *svg, const tv_plan *plan, const double *starts,
                          const live_interval *span) {
  static const char *const colours[] = {"#8fb8de", "#f2b880", "#9fd3a3", "#d7a8d1", "#e9da87"};
  tv_place initial = tv_initial_place(plan, span->slot->place);
  double scale = CHART_WIDTH / starts[plan->arena_bytes.count];
  // Whole numbers, since the host's locale may write a decimal comma.
  tv_text_printf(
      svg, "<rect x=\"%.0f\" y=\"%d\" width=\"%.0f\" height=\"%d\" fill=\"%s\" stroke=\"#555\"><title>",
      MARGIN + scale * (starts[initial.index] + (double)initial.offset), TOP + span->first_row * ROW_HEIGHT,
      fmax(scale * (double)span->slot->bytes, 1), (span->last_row - span->first_row + 1) * ROW_HEIGHT,
      colours[span->slot->id % TV_COUNT_OF(colours)]);
  tv_print_place(svg, "", &initial);
  tv_text_printf(svg, ": %" PRId64 " bytes, steps %d to %d</title></rect>\n", span->slot->bytes,
                 span->first_row, span->last_row);
}

void tv_draw_memory(tv_text *svg, const tv_plan *plan) {
  chart work = {.arena = svg->arena, .plan = plan, .labels.arena = svg->arena};
  add_rows(&work, &plan->steps, 0);
  double *starts = TV_NEW_ARRAY(svg->arena, double, plan->arena_bytes.count + 1);
  for (int i = 0; i < plan->arena_bytes.count; i++)
    starts[i + 1] = starts[i] + (double)plan->arena_bytes.items[i];

  tv_text_printf(
      svg,
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"sans-serif\" "
      "font-size=\"12\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
      "<text x=\"%d\" y=\"18\" font-weight=\"bold\">",
      CHART_WIDTH + LABEL_WIDTH, TOP + work.row_count * ROW_HEIGHT + MARGIN, MARGIN);
  append_text(svg, plan->name);
  tv_text_printf(svg,
                 "</text>\n<text x=\"%d\" y=\"38\">%.0f bytes of temporaries, from left to right</text>\n"
                 "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"#f3f3f3\"/>\n",
                 MARGIN, starts[plan->arena_bytes.count], MARGIN, TOP, CHART_WIDTH,
                 work.row_count * ROW_HEIGHT);
  if (plan->host_arena_count)
    tv_text_printf(svg, "<text x=\"%d\" y=\"38\" text-anchor=\"end\">the last %.0f are on the host</text>\n",
                   MARGIN + CHART_WIDTH,
                   starts[plan->arena_bytes.count] -
                       starts[plan->arena_bytes.count - plan->host_arena_count]);
  for (int i = 0; i < work.intervals.count; i++)
    draw_interval(svg, plan, starts, work.intervals.items[i]);
  tv_text_printf(svg, "%s</svg>\n", tv_text_string(&work.labels));
}
