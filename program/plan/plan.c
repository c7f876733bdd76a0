// Prints plans.
#include "program/plan/plan.h"

#include "program/plan/memory_use.h"
#include "program/plan/traffic.h"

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
    for (int place = 0; arrays[i].minor_to_major && place < arrays[i].rank; place++)
      tv_text_printf(text, "%s%" PRId64, place ? "," : " with the axes, from minor to major, ",
                     arrays[i].minor_to_major[place]);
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

void tv_print_place(tv_text *text, const char *before, const tv_place *place) {
  static const char *const spaces[] = {[TV_SPACE_PARAMETER] = "parameter",     [TV_SPACE_RESULT] = "result",
                                       [TV_SPACE_CONSTANTS] = "constants",     [TV_SPACE_ARENA] = "arena",
                                       [TV_SPACE_DOUBLE_BUFFERED] = "swapped", [TV_SPACE_CURSOR] = "cursor"};
  tv_text_printf(text, "%s%s%d", before, spaces[place->space], place->index);
  if (place->space == TV_SPACE_CONSTANTS || place->space == TV_SPACE_ARENA || place->space == TV_SPACE_CURSOR)
    tv_text_printf(text, "+%" PRId64, place->offset);
}

bool tv_plan_step_writes(const tv_plan *plan, const tv_step *step, int place) {
  if (step->kind == TV_STEP_LAUNCH)
    return plan->kernels.items[step->kernel]->arguments.items[place]->is_written;
  if (!step->call)
    return step->kind == TV_STEP_COPY || step->kind == TV_STEP_TRANSFER ? place == 1
                                                                        : step->bodies.count == 0;
  int read_count = 0;
  for (int i = 0; i < step->call->operand_count; i++)
    read_count += step->call->arrays.items[i].bytes > 0;
  return place >= read_count;
}

const char *tv_transfer_verb(bool from_host, bool to_host) {
  return from_host == to_host ? "move" : to_host ? "evict" : "fetch";
}

static const char *transfer_verb(const tv_plan *plan, const tv_step *step) {
  return tv_transfer_verb(tv_is_on_host(plan, step->places.items[0]),
                          tv_is_on_host(plan, step->places.items[1]));
}

const char *tv_step_title(tv_arena *arena, const tv_plan *plan, const tv_step *step) {
  static const char *const words[] = {[TV_STEP_SWAP] = "swap",
                                      [TV_STEP_RESTORE] = "restore",
                                      [TV_STEP_WHILE] = "while",
                                      [TV_STEP_CASE] = "case",
                                      [TV_STEP_WAIT] = "wait for collectives"};
  tv_text title = {.arena = arena};
  if (step->is_overlapped)
    tv_text_printf(&title, "start ");
  if (step->kind == TV_STEP_LAUNCH)
    tv_text_printf(&title, "kernel%d %s", step->kernel, step->kernel_name);
  else if (step->kind == TV_STEP_COLLECTIVE)
    tv_print_collective(&title, step->call);
  else if (step->call)
    tv_text_printf(&title, "%s%s", step->kind == TV_STEP_HOST_CALL ? "on the host, " : "",
                   step->call->foreign ? step->call->foreign->target : step->call->name);
  else if (step->kind == TV_STEP_COPY || step->kind == TV_STEP_TRANSFER)
    tv_text_printf(&title, "%s %" PRId64 " bytes",
                   step->kind == TV_STEP_COPY ? "copy" : transfer_verb(plan, step), step->bytes);
  else if (step->kind == TV_STEP_WHILE && step->trip_count >= 0)
    tv_text_printf(&title, "repeat %" PRId64 " times", step->trip_count);
  else if (step->tests_per_wait)
    tv_text_printf(&title, "while, with up to %d tests for each wait,", step->tests_per_wait);
  else
    return words[step->kind];
  return title.data;
}

static void print_places(tv_text *text, const tv_plan *plan, const tv_step *step, bool are_written) {
  for (int i = 0; i < step->places.count; i++)
    if (tv_plan_step_writes(plan, step, i) == are_written)
      tv_print_place(text, " ", &step->places.items[i]);
}

static void print_transfer_places(tv_text *text, const tv_step *step) {
  const tv_place *places = step->places.items;
  for (int side = 0; side < 2; side++) {
    tv_print_place(text, side ? " -> " : ": ", &places[side]);
    if (side == step->offsets_destination && step->offset)
      tv_text_printf(text, " from byte %" PRId64, step->offset);
    if (side == step->offsets_destination && step->places.count > 2)
      tv_print_place(text, " from the byte in ", &places[2]);
  }
}

static void print_step(tv_text *text, const tv_plan *plan, const tv_step *step) {
  tv_text_append_printable(text, tv_step_title(text->arena, plan, step), NULL);
  if (step->kind == TV_STEP_COPY || step->kind == TV_STEP_TRANSFER) {
    print_transfer_places(text, step);
  } else if (step->kind == TV_STEP_LAUNCH || step->call) {
    tv_text_printf(text, ":");
    print_places(text, plan, step, false);
    tv_text_printf(text, " ->");
    print_places(text, plan, step, true);
  } else {
    for (int i = 0; i < step->places.count; i++)
      tv_print_place(text,
                     i                                                      ? " and "
                     : step->kind == TV_STEP_WHILE && step->trip_count >= 0 ? ", moving "
                                                                            : " ",
                     &step->places.items[i]);
  }
  if (step->position.file)
    tv_text_printf(text, "  # %s:%d", step->position.file, step->position.line);
  tv_text_printf(text, "\n");
}

static void print_steps(tv_text *text, const tv_plan *plan, const tv_steps *steps, int indent) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    if (step->concurrent_count)
      tv_text_printf(text, "%*sthe next %d side by side:\n", indent, "", step->concurrent_count + 1);
    tv_text_printf(text, "%*s", indent, "");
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
                 title, use.parameters, use.results, use.constants + use.precomputed, use.temporaries);
}

static void print_work(tv_text *text, const tv_plan *plan, const char *prefix) {
  for (int i = 0; i < plan->double_buffers.count; i++) {
    tv_text_printf(text, "  swapped%d", i);
    tv_print_place(text, " starts as ", &plan->double_buffers.items[i]);
    tv_text_printf(text, "\n");
  }
  for (int i = 0; i < plan->cursors.count; i++) {
    tv_text_printf(text, "  cursor%d", i);
    tv_print_place(text, " starts at ", &plan->cursors.items[i]);
    tv_text_printf(text, "\n");
  }
  tv_text_printf(text, "%skernels: %d\n", prefix, plan->kernels.count);
  for (int i = 0; i < plan->kernels.count; i++) {
    const tv_kernel *kernel = plan->kernels.items[i];
    tv_text_printf(text, "  kernel%d %s: %d instructions, %" PRId64 " tasks, about %" PRId64 " cycles\n", i,
                   kernel->name, kernel->inst_count, kernel->task_count, kernel->work);
  }
  tv_text_printf(text, "%ssteps:\n", prefix);
  print_steps(text, plan, &plan->steps, 2);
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
  print_work(text, plan, "");
  if (!plan->setup)
    return;
  tv_text_printf(text, "the setup runs once, and its results are the first constants:\n");
  print_arrays(text, "result", plan->setup->results.items, plan->setup->results.count);
  print_work(text, plan->setup, "setup ");
}
