#include "compiler/schedule/launch_fusion.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/model.h"
#include "compiler/schedule/merged_kernel.h"

#include <math.h>

typedef struct {
  tv_plan_builder *draft;
  int insts_in_runs;
} planner;

// What some steps come to inside one kernel.
typedef struct {
  bool has_large_step;
  int64_t insts;
  double cycles; // in a work-group; infinite for a loop with no known end
} weight;

static weight weigh_launch(const tv_target *target, const tv_kernel *kernel, int64_t work) {
  tv_launch_cost cost = tv_model_of(target)->fused_launch_cost(target, kernel, work);
  return (weight){.has_large_step = cost.is_better_alone, .insts = kernel->inst_count, .cycles = cost.cycles};
}

static void add_weight(weight *total, weight more) {
  total->has_large_step |= more.has_large_step;
  total->insts += more.insts;
  total->cycles += more.cycles;
}

static weight weigh(const tv_plan_builder *draft, const tv_step *step);

// Of one trip, or of all branches.
static weight weigh_bodies(const tv_plan_builder *draft, const tv_step *step) {
  weight total = {.cycles = TV_FUSED_STEP_CYCLES};
  for (int b = 0; b < step->bodies.count; b++)
    for (int i = 0; i < step->bodies.items[b].count && !total.has_large_step; i++)
      add_weight(&total, weigh(draft, &step->bodies.items[b].items[i]));
  return total;
}

static weight weigh(const tv_plan_builder *draft, const tv_step *step) {
  if (step->kind == TV_STEP_LAUNCH)
    return weigh_launch(draft->target, draft->kernels.items[step->kernel], tv_step_work(draft, step));
  if (step->kind == TV_STEP_COPY)
    return weigh_launch(
        draft->target, &(tv_kernel){.task_count = tv_ceil_divide(step->bytes, 4), .inst_count = 8},
        tv_model_of(draft->target)->has_vector_copies ? tv_step_work(draft, step) : step->bytes);
  weight total = weigh_bodies(draft, step);
  total.has_large_step |= step->call || step->kind == TV_STEP_TRANSFER;
  if (step->kind == TV_STEP_WHILE)
    total.cycles *= step->trip_count < 0 ? INFINITY : (double)step->trip_count;
  return total;
}

static tv_step loop_around(tv_arena *arena, tv_step loop, tv_step launch) {
  tv_steps bodies[2] = {0};
  TV_PUSH(arena, &bodies[loop.trip_count >= 0], launch);
  loop.bodies.items = TV_COPY_ARRAY(arena, tv_steps, bodies, 2);
  return loop;
}

// The host repeats a kernel of `trips` trips, until the condition is false or for a known number of times.
// The trips that are left over then get a kernel of their own.
static bool merge_in_slices(tv_plan_builder *draft, const tv_step *loop, int64_t trips, tv_steps *out) {
  bool is_counted = loop->trip_count >= 0;
  tv_step slice = *loop;
  tv_step rest = *loop;
  if (is_counted) {
    trips = tv_even_part(loop->trip_count, tv_ceil_divide(trips, 2));
    slice.trip_count = trips;
    rest.trip_count %= trips;
  }
  tv_merger *slices = tv_merge_steps(draft, (tv_merge_request){&slice, 1, is_counted ? 0 : trips});
  tv_merger *leftover = rest.trip_count > 0 ? tv_merge_steps(draft, (tv_merge_request){&rest, 1, 0}) : NULL;
  if (!slices || (rest.trip_count > 0 && !leftover))
    return false;
  tv_step repeated = loop_around(draft->arena, *loop, tv_commit_merge(slices));
  if (is_counted)
    repeated.trip_count /= trips;
  TV_PUSH(draft->arena, out, repeated);
  if (leftover)
    TV_PUSH(draft->arena, out, tv_commit_merge(leftover));
  return true;
}

static bool merge_whole(tv_plan_builder *draft, const tv_step *steps, int count, tv_steps *out) {
  tv_merger *merge = tv_merge_steps(draft, (tv_merge_request){steps, count, 0});
  if (merge)
    TV_PUSH(draft->arena, out, tv_commit_merge(merge));
  return merge != NULL;
}

static bool merge_loop(tv_plan_builder *draft, const tv_step *loop, tv_steps *out) {
  weight trip = weigh_bodies(draft, loop);
  if (trip.has_large_step || trip.insts > TV_MAX_FUSED_LOOP_INSTS)
    return false;
  if (!tv_model_of(draft->target)->has_watchdog)
    return merge_whole(draft, loop, 1, out);
  int64_t trips = (int64_t)(TV_MAX_FUSED_KERNEL_CYCLES / trip.cycles);
  if (trips < 2)
    return false;
  return loop->trip_count >= 0 && loop->trip_count <= trips ? merge_whole(draft, loop, 1, out)
                                                            : merge_in_slices(draft, loop, trips, out);
}

// How many steps from `first` are small, and how many instructions they have. The stages of a nest stay
// together, since their slots' lives do not tell them apart.
static int measure_run(const planner *plan, const tv_steps *steps, int first, int64_t *out_insts) {
  int64_t most_insts = tv_min(TV_MAX_FUSED_RUN_INSTS, TV_MAX_FUSED_PROGRAM_INSTS - plan->insts_in_runs);
  if (!plan->draft->target->hardware.launch_cycles ||
      (first > 0 && steps->items[first - 1].last == steps->items[first].first))
    return 0;
  int count = 0;
  weight total = {0};
  for (int i = first; i < steps->count && !steps->items[i].bodies.count; i++) {
    add_weight(&total, weigh(plan->draft, &steps->items[i]));
    if (total.has_large_step || total.insts > most_insts || total.cycles > TV_MAX_FUSED_KERNEL_CYCLES)
      break;
    if (i + 1 == steps->count || steps->items[i + 1].first != steps->items[i].last) {
      count = i + 1 - first;
      *out_insts = total.insts;
    }
  }
  return count;
}

static tv_steps merge_block(planner *plan, const tv_steps *steps, bool is_in_loop);

// Returns how many steps it dealt with.
static int merge_next(planner *plan, const tv_steps *steps, int first, bool is_in_loop, tv_steps *out) {
  tv_step step = steps->items[first];
  if (step.kind == TV_STEP_WHILE && merge_loop(plan->draft, &step, out))
    return 1;
  int64_t insts = 0;
  int count = measure_run(plan, steps, first, &insts);
  if (count >= (is_in_loop ? 2 : TV_MIN_FUSED_RUN_STEPS) &&
      merge_whole(plan->draft, &steps->items[first], count, out)) {
    plan->insts_in_runs += (int)insts;
    return count;
  }
  for (int b = 0; b < step.bodies.count; b++)
    step.bodies.items[b] = merge_block(plan, &step.bodies.items[b], is_in_loop || step.kind == TV_STEP_WHILE);
  TV_PUSH(plan->draft->arena, out, step);
  return 1;
}

static tv_steps merge_block(planner *plan, const tv_steps *steps, bool is_in_loop) {
  tv_steps merged = {0};
  for (int i = 0; i < steps->count;)
    i += merge_next(plan, steps, i, is_in_loop, &merged);
  return merged;
}

tv_steps tv_fuse_launches(tv_plan_builder *draft, const tv_steps *steps) {
  return merge_block(&(planner){.draft = draft}, steps, false);
}
