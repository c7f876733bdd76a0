// Printing plans.
#include "compiler/plan/plan.h"

#include "compiler/plan/memory_use.h"
#include "compiler/plan/traffic.h"

#include <inttypes.h>

void tv_print_shape(tv_text *text, tv_element element, int rank, const int64_t *dims) {
  tv_text_printf(text, "%s[", tv_elements[element].name);
  for (int axis = 0; axis < rank; axis++)
    tv_text_printf(text, "%s%" PRId64, axis ? "," : "", dims[axis]);
  tv_text_printf(text, "]");
}

static void print_arrays(tv_text *text, const char *kind, const tv_plan_array *arrays, int count) {
  for (int i = 0; i < count; i++) {
    tv_text_printf(text, "  %s%d: ", kind, i);
    tv_print_shape(text, arrays[i].element, arrays[i].rank, arrays[i].dims);
    if (arrays[i].memory_kind != TV_MEMORY_DEVICE)
      tv_text_printf(text, " in %s", tv_memory_kind_name(arrays[i].memory_kind));
    for (int axis = 0; axis < arrays[i].tiling.tiles.count; axis++)
      tv_text_printf(text, "%s%" PRId64, axis ? " by " : ", a tile among ",
                     arrays[i].tiling.tiles.items[axis]);
    tv_text_printf(text, "%s", arrays[i].is_donated ? ", donated" : "");
    if (arrays[i].donor >= 0)
      tv_text_printf(text, ", in the memory of parameter%d", arrays[i].donor);
    tv_text_printf(text, "\n");
  }
}

static void print_place(tv_text *text, const char *before, const tv_place *place) {
  static const char *const spaces[] = {[TV_SPACE_PARAMETER] = "parameter",
                                       [TV_SPACE_RESULT] = "result",
                                       [TV_SPACE_CONSTANTS] = "constants",
                                       [TV_SPACE_ARENA] = "arena",
                                       [TV_SPACE_SWAPPED] = "swapped"};
  tv_text_printf(text, "%s%s%d", before, spaces[place->space], place->index);
  if (place->space == TV_SPACE_CONSTANTS || place->space == TV_SPACE_ARENA)
    tv_text_printf(text, "+%" PRId64, place->offset);
}

static void print_arguments(tv_text *text, const tv_kernel *kernel, const tv_place *places,
                            bool are_written) {
  for (int i = 0; i < kernel->arguments.count; i++)
    if (kernel->arguments.items[i]->is_written == are_written)
      print_place(text, " ", &places[i]);
}

static void print_transfer(tv_text *text, const tv_plan *plan, const tv_step *step) {
  const tv_place *places = step->places.items;
  bool from_host = tv_is_on_host(plan, places[0]), to_host = tv_is_on_host(plan, places[1]);
  tv_text_printf(text, "%s %" PRId64 " bytes:",
                 from_host == to_host ? "move"
                 : to_host            ? "evict"
                                      : "fetch",
                 step->bytes);
  for (int side = 0; side < 2; side++) {
    print_place(text, side ? " -> " : " ", &places[side]);
    if (side == step->offsets_destination && step->offset)
      tv_text_printf(text, " from byte %" PRId64, step->offset);
    if (side == step->offsets_destination && step->places.count > 2)
      print_place(text, " from the byte in ", &places[2]);
  }
}

static void print_step(tv_text *text, const tv_plan *plan, const tv_step *step) {
  const tv_place *places = step->places.items;
  if (step->kind == TV_STEP_LAUNCH) {
    const tv_kernel *kernel = plan->kernels.items[step->kernel];
    tv_text_printf(text, "kernel%d %s:", step->kernel, kernel->name);
    print_arguments(text, kernel, places, false);
    tv_text_printf(text, " ->");
    print_arguments(text, kernel, places, true);
  } else if (step->kind == TV_STEP_CALL) {
    if (tv_calls_routine(step, TV_COLLECTIVE_ROUTINE))
      tv_print_collective(text, step->call);
    else
      tv_text_printf(text, "%s%s", step->call->product.rows ? "" : "on the host, ",
                     step->call->foreign ? step->call->foreign->target : step->call->routine);
    tv_text_printf(text, ":");
    for (int i = 0; i < step->places.count; i++)
      print_place(text, " ", &places[i]);
  } else if (step->kind == TV_STEP_COPY) {
    tv_text_printf(text, "copy %" PRId64 " bytes:", step->bytes);
    print_place(text, " ", &places[0]);
    print_place(text, " -> ", &places[1]);
  } else if (step->kind == TV_STEP_TRANSFER) {
    print_transfer(text, plan, step);
  } else if (step->kind == TV_STEP_SWAP) {
    print_place(text, "swap ", &places[0]);
    print_place(text, " and ", &places[1]);
  } else if (step->kind == TV_STEP_WAIT) {
    tv_text_printf(text, "wait for collectives");
  } else if (step->kind == TV_STEP_RESTORE) {
    print_place(text, "restore ", &places[0]);
  } else if (step->kind == TV_STEP_WHILE && step->trip_count >= 0) {
    tv_text_printf(text, "repeat %" PRId64 " times", step->trip_count);
  } else {
    print_place(text, step->kind == TV_STEP_WHILE ? "while " : "case ", &places[0]);
  }
  if (step->position.file)
    tv_text_printf(text, "  # %s:%d", step->position.file, step->position.line);
  tv_text_printf(text, "\n");
}

static void print_steps(tv_text *text, const tv_plan *plan, const tv_steps *steps, int indent) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    if (step->companion_count)
      tv_text_printf(text, "%*sthe next %d side by side:\n", indent, "", step->companion_count + 1);
    tv_text_printf(text, "%*s", indent, "");
    if (step->is_overlapped)
      tv_text_printf(text, "start ");
    print_step(text, plan, step);
    for (int i = 0; i < step->bodies.count; i++) {
      if (step->kind == TV_STEP_CASE)
        tv_text_printf(text, "%*sbranch %d:\n", indent + 2, "", i);
      else if (step->trip_count < 0)
        tv_text_printf(text, "%*s%s:\n", indent + 2, "", i ? "body" : "condition");
      print_steps(text, plan, &step->bodies.items[i], indent + 4);
    }
  }
}

static void print_memory(tv_text *text, const char *title, tv_memory_bytes use) {
  tv_text_printf(text,
                 "%s, in bytes: parameters %" PRId64 ", results %" PRId64 ", constants %" PRId64
                 ", temporaries %" PRId64 "\n",
                 title, use.parameters, use.results, use.constants, use.temporaries);
}

void tv_plan_print(tv_text *text, const tv_plan *plan) {
  tv_text_printf(text, "program %s\n%s", plan->name, plan->remarks ? plan->remarks : "");
  print_arrays(text, "parameter", plan->parameters.items, plan->parameters.count);
  print_arrays(text, "result", plan->results.items, plan->results.count);
  tv_memory_use use = tv_plan_memory_use(plan);
  print_memory(text, "planned memory", use.device);
  if (tv_total_bytes(use.host))
    print_memory(text, "on the host", use.host);
  if (plan->replica_count * plan->partition_count > 1)
    tv_text_printf(text, "bytes moved to each device: %.0f\n", tv_bytes_moved(&plan->steps));

  for (int i = 0; i < plan->swapped.count; i++) {
    tv_text_printf(text, "  swapped%d", i);
    print_place(text, " starts as ", &plan->swapped.items[i]);
    tv_text_printf(text, "\n");
  }
  tv_text_printf(text, "kernels: %d\n", plan->kernels.count);
  for (int i = 0; i < plan->kernels.count; i++) {
    const tv_kernel *kernel = plan->kernels.items[i];
    tv_text_printf(text, "  kernel%d %s: %d instructions, %" PRId64 " tasks, about %" PRId64 " cycles\n", i,
                   kernel->name, kernel->inst_count, kernel->task_count, kernel->work);
  }
  tv_text_printf(text, "steps:\n");
  print_steps(text, plan, &plan->steps, 2);
}
