// PJRT_Executable_OptimizedProgram. Hosts convert its result to HLO, to read the signature or to show it.
// Trivet's own ops have no HLO form, so the result is an outline of the plan: the true signature, and a
// custom call that names each step.
#include "base/protobuf.h"
#include "plugin/plugin.h"
#include "program/plan/traffic.h"

#include <inttypes.h>

typedef struct {
  PJRT_Program *program;
  const PJRT_Executable *executable;
  tv_arena arena;
} outline;

static void append_bytes(tv_text *text, const char *bytes, size_t size) {
  tv_text_printf(text, "\"");
  for (size_t i = 0; i < size; i++) {
    unsigned char byte = (unsigned char)bytes[i];
    if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\')
      tv_text_append(text, &byte, 1);
    else
      tv_text_printf(text, "\\%02X", byte);
  }
  tv_text_printf(text, "\"");
}

static void append_string(tv_text *text, const char *string) {
  tv_text printable = {.arena = text->arena};
  tv_text_append_printable(&printable, string, NULL);
  append_bytes(text, printable.data, printable.length);
}

static void append_types(tv_text *text, const tv_plan_array *arrays, int count, bool are_parameters) {
  tv_text_printf(text, "(");
  for (int i = 0; i < count; i++) {
    bool is_token = arrays[i].element == TV_TOKEN;
    tv_text_printf(text, "%s", i ? ", " : "");
    if (are_parameters)
      tv_text_printf(text, "%%parameter%d: ", i);
    tv_text_printf(text, "%s", is_token ? "!stablehlo." : "tensor<");
    for (int axis = 0; axis < arrays[i].rank; axis++)
      tv_text_printf(text, "%" PRId64 "x", arrays[i].dims[axis]);
    tv_text_printf(text, "%s%s", tv_elements[arrays[i].element].name, is_token ? "" : ">");
  }
  tv_text_printf(text, ")");
}

// For hosts that lack the Shardings extension. Several results have one sharding, of a tuple.
static void append_shardings(tv_text *text, const PJRT_Executable *executable) {
  enum { TYPE = 1, TUPLE = 2, TUPLE_MEMBER = 5 };
  const tv_sharding_list *parameters = &executable->parameter_shardings,
                         *outputs = &executable->output_shardings;
  tv_text_printf(text, ", mhlo.spmd_parameters_shardings = [");
  for (size_t i = 0; i < executable->parameter_count; i++) {
    tv_text_printf(text, "%s", i ? ", " : "");
    append_bytes(text, parameters->messages[i], parameters->sizes[i]);
  }
  tv_text_printf(text, "], mhlo.spmd_output_sharding = ");
  tv_text tuple = {.arena = text->arena};
  tv_append_proto_integer(&tuple, TYPE, TUPLE);
  for (size_t i = 0; i < executable->output_count; i++)
    tv_append_proto_bytes(&tuple, TUPLE_MEMBER, outputs->messages[i], outputs->sizes[i]);
  if (executable->output_count == 1)
    append_bytes(text, outputs->messages[0], outputs->sizes[0]);
  else
    append_bytes(text, tuple.data, tuple.length);
}

static void append_steps(tv_text *text, const tv_plan *plan, const tv_steps *steps, int depth) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    tv_text title = {.arena = text->arena};
    tv_text_printf(&title, "%*s%s", 2 * depth, "", tv_step_title(text->arena, plan, step));
    // People search this text for collectives as HLO spells them.
    for (char *next = title.data; step->kind == TV_STEP_COLLECTIVE && *next; next++)
      *next = *next == '_' ? '-' : *next;
    for (int i = 0; i < step->places.count; i++)
      tv_print_place(&title, i ? " " : ": ", &step->places.items[i]);
    tv_text_printf(text, "    \"stablehlo.custom_call\"() {has_side_effect = true, call_target_name = ");
    append_string(text, title.data);
    tv_text_printf(text, "} : () -> () loc(");
    append_string(text, step->position.name ? step->position.name : "step");
    tv_text_printf(text, ")\n");
    for (int i = 0; i < step->bodies.count; i++)
      append_steps(text, plan, &step->bodies.items[i], depth + 1);
  }
}

static void append_module(tv_text *text, const PJRT_Executable *executable) {
  const tv_plan *plan = executable->plan;
  int count = tv_plan_output_count(plan);
  tv_text outputs = {.arena = text->arena}, types = outputs;
  for (int i = 0; i < count; i++)
    tv_text_printf(&outputs, "%s%%result%d", i ? ", " : "", i);
  append_types(&types, plan->results.items, count, false);

  tv_text_printf(text, "module @");
  append_string(text, *plan->name ? plan->name : "main");
  tv_text_printf(text, " attributes {mhlo.num_replicas = %d : i32, mhlo.num_partitions = %d : i32",
                 plan->replica_count, plan->partition_count);
  if (plan->partition_count > 1)
    append_shardings(text, executable);
  tv_text_printf(text, "} {\n  func.func @main");
  append_types(text, plan->parameters.items, plan->parameters.count, true);
  tv_text_printf(text, " -> %s {\n", types.data);
  append_steps(text, plan, &plan->steps, 0);
  if (count > 0)
    tv_text_printf(text, "    %s = \"stablehlo.custom_call\"() {call_target_name = \"results\"} : () -> %s\n",
                   outputs.data, types.data);
  tv_text_printf(text, "    \"func.return\"(%s) : %s -> ()\n  }\n}\n", tv_text_string(&outputs), types.data);
}

static tv_status *give_outline(void *context) {
  outline *job = context;
  PJRT_Program *program = job->program;
  tv_text text = {.arena = &job->arena};
  append_module(&text, job->executable);
  if (program->code && program->code_size < text.length)
    return tv_error(TV_INVALID_ARGUMENT, "`code` needs room for %zu bytes, not %zu", text.length,
                    program->code_size);
  if (program->code)
    memcpy(program->code, text.data, text.length);
  program->code_size = text.length;
  return tv_give_text("mlir", &program->format, &program->format_size);
}

// A first call, without `code`, asks for the size.
tv_status *tv_PJRT_Executable_OptimizedProgram(PJRT_Executable_OptimizedProgram_Args *args) {
  TV_TRY(tv_check_program_struct(args->program));
  outline job = {args->program, args->executable, {0}};
  tv_status *status = tv_arena_run(&job.arena, give_outline, &job);
  tv_arena_clear(&job.arena);
  return status;
}
