// Prints steps before buffer assignment, when they name slots:
//
//   slots:
//     slot0: 32 bytes, parameter0
//     slot2: 32 bytes, temporary, live from 1 to 2
//   steps:
//     kernel0 map: slot0 -> slot2
#include "compiler/schedule/report/print.h"

#include <inttypes.h>
#include <limits.h>

typedef struct {
  tv_text *text;
  const tv_plan_builder *builder;
  bool *is_used; // by slot id
} printer;

static bool is_on_host(const tv_plan_builder *builder, const tv_slot *slot) {
  return slot->place.space == TV_SPACE_ARENA ? slot->is_on_host : tv_is_on_host(builder->plan, slot->place);
}

static void print_title(const printer *out, const tv_step *step) {
  const tv_plan_builder *builder = out->builder;
  if (step->kind == TV_STEP_TRANSFER) {
    bool from_host = is_on_host(builder, tv_step_slot(builder, step, 0)),
         to_host = is_on_host(builder, tv_step_slot(builder, step, 1));
    tv_text_printf(out->text, "%s %" PRId64 " bytes", tv_transfer_verb(from_host, to_host), step->bytes);
    return;
  }
  tv_step named = *step;
  if (step->kind == TV_STEP_LAUNCH)
    named.kernel_name = builder->kernels.items[step->kernel]->name;
  tv_text_append_printable(out->text, tv_step_title(out->text->arena, builder->plan, &named), NULL);
}

static void print_slots_of(const printer *out, const tv_step *step, const char *before, bool are_written) {
  for (int i = 0; i < step->places.count; i++) {
    if (tv_step_writes(out->builder, step, i) != are_written)
      continue;
    int id = tv_step_slot(out->builder, step, i)->id;
    out->is_used[id] = true;
    tv_text_printf(out->text, "%s slot%d", before, id);
    before = "";
  }
}

static void print_steps(const printer *out, const tv_steps *steps, int indent) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    if (step->concurrent_count)
      tv_text_printf(out->text, "%*sthe next %d side by side:\n", indent, "", step->concurrent_count + 1);
    tv_text_printf(out->text, "%*s", indent, "");
    print_title(out, step);
    tv_text_printf(out->text, "%s", step->places.count ? ":" : "");
    print_slots_of(out, step, "", false);
    print_slots_of(out, step, " ->", true);
    tv_text_printf(out->text, "\n");
    for (int i = 0; i < step->bodies.count; i++) {
      if (step->kind == TV_STEP_CASE)
        tv_text_printf(out->text, "%*sbranch %d:\n", indent + 2, "", i);
      else if (step->trip_count < 0)
        tv_text_printf(out->text, "%*s%s:\n", indent + 2, "", i ? "body" : "condition");
      print_steps(out, &step->bodies.items[i], indent + 4);
    }
  }
}

static void print_slot(tv_text *text, const tv_plan_builder *builder, const tv_slot *slot) {
  tv_text_printf(text, "  slot%d: %" PRId64 " bytes, ", slot->id, slot->bytes);
  if (slot->place.space != TV_SPACE_ARENA)
    tv_print_place(text, "", &slot->place);
  else if (slot->last == INT_MAX)
    tv_text_printf(text, "temporary, live from %d on", slot->first);
  else
    tv_text_printf(text, "temporary, live from %d to %d", slot->first, slot->last);
  tv_text_printf(text, "%s%s\n", is_on_host(builder, slot) ? ", on the host" : "",
                 slot->is_swapped ? ", double-buffered" : "");
}

void tv_print_steps_on_slots(tv_text *text, const tv_planning *planning) {
  const tv_plan_builder *builder = &planning->builder;
  tv_text steps = {.arena = text->arena};
  printer out = {&steps, builder, TV_NEW_ARRAY(text->arena, bool, builder->slots.count)};
  print_steps(&out, &planning->steps, 2);
  tv_text_printf(text, "slots:\n");
  for (int id = 0; id < builder->slots.count; id++)
    if (out.is_used[id])
      print_slot(text, builder, builder->slots.items[id]);
  tv_text_printf(text, "steps:\n%s", tv_text_string(&steps));
}
