// Groups independent launches that each leave workers idle. A launch sinks past a few small steps that do not
// depend on it, until it is next to another such launch:
//
//   kernel0: a -> b; copy: c -> d; kernel1: d -> e   =>   copy: c -> d; { kernel0 and kernel1 side by side }
#include "compiler/schedule/concurrent_launches.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"

#include <string.h>

static bool leaves_workers_idle(const tv_plan_builder *builder, const tv_step *launch) {
  const tv_kernel *kernel = builder->kernels.items[launch->kernel];
  return tv_min(kernel->task_count,
                tv_threads_for_work(kernel->work, builder->target->hardware.worker_cycles)) <
         builder->target->hardware.worker_count;
}

static bool is_small(const tv_plan_builder *builder, const tv_step *step) {
  return step->kind == TV_STEP_COPY || (step->kind == TV_STEP_LAUNCH && leaves_workers_idle(builder, step));
}

static bool is_worth_overlapping(const tv_plan_builder *builder, const tv_step *step) {
  return step->kind == TV_STEP_LAUNCH && leaves_workers_idle(builder, step) &&
         tv_step_work(builder, step) >= builder->target->hardware.worker_cycles;
}

static bool conflict(const tv_plan_builder *builder, const tv_step *a, const tv_step *b) {
  for (int i = 0; i < a->places.count; i++)
    for (int j = 0; j < b->places.count; j++)
      if (tv_step_slot(builder, a, i) == tv_step_slot(builder, b, j) &&
          (tv_step_writes(builder, a, i) || tv_step_writes(builder, b, j)))
        return true;
  return false;
}

// How many steps lie between the first `count` and the next launch that can run with them; -1 if there is
// none.
static int distance_to_concurrent_launch(const tv_plan_builder *builder, const tv_step *steps, int count,
                                         int available) {
  for (int next = count;
       next < tv_min(available, count + TV_CONCURRENT_LOOKAHEAD_STEPS) && is_small(builder, &steps[next]);
       next++) {
    for (int i = 0; i < count; i++)
      if (conflict(builder, &steps[i], &steps[next]))
        return -1;
    if (is_worth_overlapping(builder, &steps[next]))
      return next - count;
  }
  return -1;
}

static void sink(const tv_plan_builder *builder, tv_step *steps, int count, int distance) {
  tv_step passed[TV_CONCURRENT_LOOKAHEAD_STEPS];
  memcpy(passed, steps + count, (size_t)distance * sizeof *steps);
  memmove(steps + distance, steps, (size_t)count * sizeof *steps);
  memcpy(steps, passed, (size_t)distance * sizeof *steps);
  for (int i = distance; i <= distance + count; i++) {
    for (int place = 0; place < steps[i].places.count; place++) {
      tv_slot *slot = tv_step_slot(builder, &steps[i], place);
      slot->last = (int)tv_max(slot->last, steps[distance + count].last);
    }
  }
}

void tv_find_concurrent_launches(const tv_plan_builder *builder, const tv_steps *steps) {
  for (int first = 0, count; builder->target->hardware.worker_cycles && first < steps->count;
       first += count) {
    for (int body = 0; body < steps->items[first].bodies.count; body++)
      tv_find_concurrent_launches(builder, &steps->items[first].bodies.items[body]);
    for (count = 1;
         count <= TV_MOST_CONCURRENT_LAUNCHES && is_worth_overlapping(builder, &steps->items[first]);
         count++) {
      int distance =
          distance_to_concurrent_launch(builder, &steps->items[first], count, steps->count - first);
      if (distance < 0)
        break;
      sink(builder, &steps->items[first], count, distance);
      first += distance;
    }
    steps->items[first].concurrent_count = count - 1;
  }
}
