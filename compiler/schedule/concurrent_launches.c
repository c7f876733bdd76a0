// Groups independent launches that each leave workers idle, so that they share one fork and join. A launch
// sinks past a few small steps that do not depend on it, until it is next to another such launch. Failing
// that, the other is hoisted past them:
//
//   kernel0: a -> b; copy: c -> d; kernel1: d -> e   =>   copy: c -> d; { kernel0 and kernel1 side by side }
//   kernel0: a -> b; copy: b -> c; kernel1: d -> e   =>   { kernel0 and kernel1 side by side }; copy: b -> c
#include "compiler/schedule/concurrent_launches.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"

#include <string.h>

// With a task or two each, workers also wait for the slowest, since there is nothing to steal.
static bool leaves_workers_idle(const tv_plan_builder *builder, const tv_step *launch) {
  const tv_kernel *kernel = builder->kernels.items[launch->kernel];
  int64_t workers = builder->target->hardware.worker_count;
  bool is_coarse = workers > 1 && kernel->task_count <= TV_MAX_COARSE_TASKS_PER_WORKER * workers &&
                   kernel->work < TV_MAX_COARSE_WORKER_CYCLES * workers;
  return kernel->task_count < workers || is_coarse ||
         kernel->work < tv_min_lone_launch_cycles(builder->target);
}

static bool is_small(const tv_plan_builder *builder, const tv_step *step) {
  return step->kind == TV_STEP_COPY || (step->kind == TV_STEP_LAUNCH && leaves_workers_idle(builder, step));
}

static bool is_worth_overlapping(const tv_plan_builder *builder, const tv_step *step) {
  return step->kind == TV_STEP_LAUNCH && leaves_workers_idle(builder, step) &&
         tv_step_work(builder, step) >= builder->target->hardware.worker_cycles;
}

static bool conflicts_with_any(const tv_plan_builder *builder, const tv_step *steps, int count,
                               const tv_step *other) {
  for (int i = 0; i < count; i++)
    if (tv_steps_conflict(builder, &steps[i], other))
      return true;
  return false;
}

// Exchanges the first `count` steps with the `distance` after them.
static void rotate(tv_step *steps, int count, int distance) {
  tv_step passed[TV_CONCURRENT_LOOKAHEAD_STEPS];
  memcpy(passed, steps + count, (size_t)distance * sizeof *steps);
  memmove(steps + distance, steps, (size_t)count * sizeof *steps);
  memcpy(steps, passed, (size_t)distance * sizeof *steps);
}

// Keeps the group's slots live at the program points of all the steps among which it has moved.
static void extend_slots(const tv_plan_builder *builder, const tv_step *group, int count,
                         const tv_step *steps, int step_count) {
  int first = steps[0].first, last = steps[0].last;
  for (int i = 1; i < step_count; i++) {
    first = (int)tv_min(first, steps[i].first);
    last = (int)tv_max(last, steps[i].last);
  }
  for (int i = 0; i < count; i++) {
    for (int place = 0; place < group[i].places.count; place++) {
      tv_slot *slot = tv_step_slot(builder, &group[i], place);
      slot->first = (int)tv_min(slot->first, first);
      slot->last = (int)tv_max(slot->last, last);
    }
  }
}

// Joins one more launch to the group of the first `count` steps. Returns how far the group has sunk, or -1.
static int grow_group(const tv_plan_builder *builder, tv_step *steps, int count, int available) {
  bool can_sink = true;
  for (int next = count;
       next < tv_min(available, count + TV_CONCURRENT_LOOKAHEAD_STEPS) && is_small(builder, &steps[next]);
       next++) {
    int distance = next - count;
    if (conflicts_with_any(builder, steps, count, &steps[next])) {
      can_sink = false;
    } else if (is_worth_overlapping(builder, &steps[next]) &&
               (can_sink || !conflicts_with_any(builder, steps + count, distance, &steps[next]))) {
      if (can_sink)
        rotate(steps, count, distance);
      else
        rotate(steps + count, distance, 1);
      int sunk = can_sink ? distance : 0;
      extend_slots(builder, steps + sunk, count + 1, steps, next + 1);
      return sunk;
    }
  }
  return -1;
}

void tv_find_concurrent_launches(const tv_plan_builder *builder, const tv_steps *steps) {
  for (int first = 0, count; builder->target->hardware.worker_cycles && first < steps->count;
       first += count) {
    for (int body = 0; body < steps->items[first].bodies.count; body++)
      tv_find_concurrent_launches(builder, &steps->items[first].bodies.items[body]);
    for (count = 1;
         count <= TV_MOST_CONCURRENT_LAUNCHES && is_worth_overlapping(builder, &steps->items[first]);
         count++) {
      int distance = grow_group(builder, &steps->items[first], count, steps->count - first);
      if (distance < 0)
        break;
      first += distance;
    }
    steps->items[first].concurrent_count = count - 1;
  }
}
