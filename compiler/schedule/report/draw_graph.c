// Draws a plan for Graphviz. Steps are boxes and slots are ovals, so that an arrow is always a read or a
// write, in loops and branches too.
#include "base/map.h"
#include "compiler/schedule/memory/buffer_assignment.h"
#include "compiler/schedule/report/draw.h"

#include <inttypes.h>

typedef struct {
  tv_text *dot;
  const tv_plan *plan;
  tv_text arrays; // their nodes and all arrows, which must stand outside the clusters
  tv_map drawn_slots;
  int step_count;
} drawing;

static void append_line(tv_text *dot, const char *line) {
  static const char *const escapes[128] = {['"'] = "\\\"", ['\\'] = "\\\\", ['&'] = "&amp;"};
  tv_text_append_printable(dot, line, escapes);
  tv_text_printf(dot, "\\l");
}

static void draw_slot(drawing *work, const tv_slot *slot) {
  void **drawn = tv_map_place(work->dot->arena, &work->drawn_slots, &slot->id, sizeof slot->id);
  if (*drawn)
    return;
  *drawn = work;
  tv_place initial = tv_initial_place(work->plan, slot->place);
  tv_text_printf(&work->arrays, "  array%d [shape=ellipse, fillcolor=\"%s\", label=\"", slot->id,
                 initial.space == TV_SPACE_ARENA ? "white" : "#dcefd5");
  tv_print_place(&work->arrays, "", &initial);
  tv_text_printf(&work->arrays, "\\n%" PRId64 " bytes\"];\n", slot->bytes);
}

static void draw_arrows(drawing *work, const tv_step *step, int number) {
  for (int i = 0; step->slots && i < step->places.count; i++) {
    draw_slot(work, step->slots[i]);
    if (tv_plan_step_writes(work->plan, step, i))
      tv_text_printf(&work->arrays, "  step%d -> array%d;\n", number, step->slots[i]->id);
    else
      tv_text_printf(&work->arrays, "  array%d -> step%d;\n", step->slots[i]->id, number);
  }
}

static void draw_steps(drawing *work, const tv_steps *steps) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    int number = work->step_count++;
    if (step->bodies.count)
      tv_text_printf(work->dot, "  subgraph cluster%d {\n", number);
    tv_text_printf(work->dot, "  step%d [label=\"%d: ", number, number);
    append_line(work->dot, tv_step_title(work->dot->arena, work->plan, step));
    for (int i = 0; i < step->op_names.count; i++)
      append_line(work->dot, step->op_names.items[i]);
    tv_text_printf(work->dot, "\"];\n");
    draw_arrows(work, step, number);
    for (int i = 0; i < step->bodies.count; i++)
      draw_steps(work, &step->bodies.items[i]);
    if (step->bodies.count)
      tv_text_printf(work->dot, "  }\n");
  }
}

void tv_draw_graph(tv_text *dot, const tv_plan *plan) {
  drawing work = {.dot = dot, .plan = plan, .arrays.arena = dot->arena};
  tv_text_printf(dot, "digraph plan {\n"
                      "  node [shape=box, style=filled, fillcolor=\"#dbe9f6\", fontname=\"sans-serif\", "
                      "fontsize=10];\n");
  draw_steps(&work, &plan->steps);
  tv_text_printf(dot, "%s  labelloc=t;\n  label=\"", tv_text_string(&work.arrays));
  append_line(dot, plan->name);
  tv_text_printf(dot, "\";\n}\n");
}
