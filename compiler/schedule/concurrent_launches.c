// A launch waits for a companion while the few small steps that follow need nothing of it.
#include "compiler/schedule/concurrent_launches.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"

#include <string.h>

static bool leaves_workers_idle(const tv_plan_builder *draft, const tv_step *launch) {
  const tv_kernel *kernel = draft->kernels.items[launch->kernel];
  return tv_min(kernel->task_count, kernel->work / draft->target->hardware.worker_cycles) <
         draft->target->hardware.worker_count;
}

static bool is_small(const tv_plan_builder *draft, const tv_step *step) {
  return step->kind == TV_STEP_COPY || (step->kind == TV_STEP_LAUNCH && leaves_workers_idle(draft, step));
}

static bool wants_company(const tv_plan_builder *draft, const tv_step *step) {
  return step->kind == TV_STEP_LAUNCH && leaves_workers_idle(draft, step) &&
         tv_step_work(draft, step) >= draft->target->hardware.worker_cycles;
}

static bool conflict(const tv_plan_builder *draft, const tv_step *a, const tv_step *b) {
  for (int i = 0; i < a->places.count; i++)
    for (int j = 0; j < b->places.count; j++)
      if (tv_step_slot(draft, a, i) == tv_step_slot(draft, b, j) &&
          (tv_step_writes(draft, a, i) || tv_step_writes(draft, b, j)))
        return true;
  return false;
}

// How many steps stand between the first `count` and their next companion; -1 if there is none.
static int distance_to_concurrent_launch(const tv_plan_builder *draft, const tv_step *steps, int count,
                                         int available) {
  for (int next = count;
       next < tv_min(available, count + TV_CONCURRENT_LOOKAHEAD_STEPS) && is_small(draft, &steps[next]);
       next++) {
    for (int i = 0; i < count; i++)
      if (conflict(draft, &steps[i], &steps[next]))
        return -1;
    if (wants_company(draft, &steps[next]))
      return next - count;
  }
  return -1;
}

static void delay(const tv_plan_builder *draft, tv_step *steps, int count, int distance) {
  tv_step passed[TV_CONCURRENT_LOOKAHEAD_STEPS];
  memcpy(passed, steps + count, (size_t)distance * sizeof *steps);
  memmove(steps + distance, steps, (size_t)count * sizeof *steps);
  memcpy(steps, passed, (size_t)distance * sizeof *steps);
  for (int i = distance; i <= distance + count; i++) {
    for (int place = 0; place < steps[i].places.count; place++) {
      tv_slot *slot = tv_step_slot(draft, &steps[i], place);
      slot->last = (int)tv_max(slot->last, steps[distance + count].last);
    }
  }
}

void tv_find_concurrent_launches(const tv_plan_builder *draft, const tv_steps *steps) {
  for (int first = 0, count; draft->target->hardware.worker_cycles && first < steps->count; first += count) {
    for (int body = 0; body < steps->items[first].bodies.count; body++)
      tv_find_concurrent_launches(draft, &steps->items[first].bodies.items[body]);
    for (count = 1; count <= TV_MOST_CONCURRENT_LAUNCHES && wants_company(draft, &steps->items[first]);
         count++) {
      int distance = distance_to_concurrent_launch(draft, &steps->items[first], count, steps->count - first);
      if (distance < 0)
        break;
      delay(draft, &steps->items[first], count, distance);
      first += distance;
    }
    steps->items[first].concurrent_count = count - 1;
  }
}
