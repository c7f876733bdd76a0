// A step is named after the user's name for its costliest op, if the program has one.
#include "runtime/profiler/step_trace.h"

#include "base/os/simulated_loop.h"
#include "program/plan/traffic.h"
#include "runtime/profiler/trace.h"

#include <math.h>

typedef struct {
  const tv_plan *plan;
  const tv_step *step;
  tv_span span;
  tv_arena arena;
} description;

static const char *category_of(const tv_step *step) {
  if (step->kind == TV_STEP_LAUNCH)
    return "kernel";
  if (step->kind == TV_STEP_COLLECTIVE || step->kind == TV_STEP_WAIT)
    return "collective";
  if (step->call)
    return "host call";
  return step->bodies.count ? "control" : "copy";
}

static tv_span span_in(const tv_frame *frame, int64_t start) {
  return (tv_span){.device_id = frame->device_id,
                   .device_kind = frame->device->kind,
                   .texts[TV_TRACE_PROGRAM] = frame->plan->name,
                   .start = start};
}

static tv_status *describe_and_add(void *context) {
  description *work = context;
  const tv_step *step = work->step;
  const char **texts = work->span.texts;
  tv_text ops = {.arena = &work->arena};
  for (int i = 0; i < step->op_names.count; i++)
    tv_text_printf(&ops, "%s%s", i ? "; " : "", step->op_names.items[i]);
  texts[TV_TRACE_OPS] = ops.data;
  texts[TV_TRACE_MAIN_OP] = step->cost.main_op;
  texts[TV_TRACE_STEP] = tv_step_title(&work->arena, work->plan, step);
  texts[TV_TRACE_NAME] = step->position.name ? step->position.name : texts[TV_TRACE_STEP];
  texts[TV_TRACE_CATEGORY] = category_of(step);
  if (step->position.file)
    texts[TV_TRACE_SOURCE] = tv_arena_printf(&work->arena, "%s:%d", step->position.file, step->position.line);
  work->span.numbers[TV_TRACE_BYTES] =
      step->kind == TV_STEP_COLLECTIVE ? tv_operand_bytes(step->call) : step->bytes;
  work->span.numbers[TV_TRACE_FLOPS] = (int64_t)fmin(step->cost.flops, 0x1p62);
  tv_trace_add(&work->span);
  return NULL;
}

int64_t tv_trace_begin_step(void) {
  tv_take_loop_tally();
  return tv_nanoseconds();
}

void tv_trace_step(const tv_frame *frame, const tv_step *step, int64_t start) {
  description work = {.plan = frame->plan, .step = step, .span = span_in(frame, start)};
  work.span.end = tv_nanoseconds();
  tv_loop_tally tally = tv_take_loop_tally();
  int64_t *numbers = work.span.numbers;
  numbers[TV_TRACE_LOOPS] = tally.loops;
  numbers[TV_TRACE_THREADS] = tally.threads;
  numbers[TV_TRACE_TASKS] = tally.grains;
  numbers[TV_TRACE_LOOP_NANOSECONDS] = tally.nanoseconds;
  numbers[TV_TRACE_LONGEST_THREAD_NANOSECONDS] = tally.longest_thread_nanoseconds;
  tv_status_free(tv_arena_run(&work.arena, describe_and_add, &work));
  tv_arena_clear(&work.arena);
}

void tv_trace_run(const tv_frame *frame, int64_t start) {
  tv_span span = span_in(frame, start);
  span.end = tv_nanoseconds();
  span.texts[TV_TRACE_NAME] = frame->plan->name;
  span.texts[TV_TRACE_CATEGORY] = "program";
  tv_trace_add(&span);
}
