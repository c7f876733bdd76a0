// Launch fusion. Where launching a step costs more than running it, a loop of small steps becomes one kernel,
// and so does a sequence of them on a device with slow launches. Under a watchdog, a long loop is strip-mined
// so that no launch runs too long:
//
//   repeat 1000 { kernel0; kernel1 }   =>   kernel { repeat 1000 { kernel0; kernel1 } }
//                                      or   repeat 10 { kernel { repeat 100 { kernel0; kernel1 } } }
//
// Where a loop's iterations are independent, as for lax.map, tiles of a batch and a Pallas grid, each becomes
// a task. A loop that stays on the host loses its counters. On a GPU, the small launches that remain join
// large ones.
#include "compiler/schedule/launch_fusion.h"

#include "base/integers.h"
#include "compiler/codegen/lower_fusion.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/model.h"
#include "compiler/schedule/fused_kernel.h"
#include "compiler/schedule/loop_counters.h"
#include "compiler/schedule/loop_rotation.h"
#include "compiler/schedule/memory/spill.h"
#include "compiler/schedule/prologue_fusion.h"

#include <math.h>

typedef struct {
  tv_plan_builder *builder;
  bool will_spill;
  int insts_in_runs;
} planner;

// The cost of some steps inside one kernel.
typedef struct {
  bool has_large_step, has_call;
  int64_t insts;
  double spare_work; // that of the small steps, less that of the large ones
  double cycles;     // in a work-group; infinite for a loop with no known end
} fused_cost;

static fused_cost cost_of_launch(const tv_target *target, const tv_kernel *kernel, int64_t work) {
  tv_launch_cost cost = tv_model_of(target)->fused_launch_cost(target, kernel, work);
  return (fused_cost){.has_large_step = cost.is_better_alone,
                      .insts = kernel->inst_count,
                      .spare_work = cost.is_better_alone ? -(double)work : (double)work,
                      .cycles = cost.cycles};
}

static void add_cost(fused_cost *total, fused_cost more) {
  total->has_large_step |= more.has_large_step;
  total->has_call |= more.has_call;
  total->spare_work += more.spare_work;
  total->insts += more.insts;
  total->cycles += more.cycles;
}

static fused_cost cost_of_step(const tv_plan_builder *builder, const tv_step *step);

// Of one iteration, or of all branches.
static fused_cost cost_of_bodies(const tv_plan_builder *builder, const tv_step *step) {
  fused_cost total = {.cycles = TV_FUSED_STEP_CYCLES};
  for (int b = 0; b < step->bodies.count; b++)
    for (int i = 0; i < step->bodies.items[b].count && !total.has_call; i++)
      add_cost(&total, cost_of_step(builder, &step->bodies.items[b].items[i]));
  return total;
}

static bool wants_threads(const tv_plan_builder *builder, const tv_step *step) {
  return step->parallel_counter && tv_model_of(builder->target)->has_parallel_loops &&
         cost_of_launch(builder->target, &(tv_kernel){.task_count = step->trip_count},
                        tv_step_work(builder, step))
             .has_large_step;
}

static fused_cost cost_of_step(const tv_plan_builder *builder, const tv_step *step) {
  if (step->kind == TV_STEP_LAUNCH)
    return cost_of_launch(builder->target, builder->kernels.items[step->kernel], tv_step_work(builder, step));
  if (step->kind == TV_STEP_COPY)
    return cost_of_launch(
        builder->target, &(tv_kernel){.task_count = tv_ceil_divide(step->bytes, 4), .inst_count = 8},
        tv_model_of(builder->target)->has_vector_copies ? tv_step_work(builder, step) : step->bytes);
  fused_cost total = cost_of_bodies(builder, step);
  total.has_call |= step->call || step->kind == TV_STEP_TRANSFER;
  total.has_large_step |= total.has_call || wants_threads(builder, step);
  if (step->kind == TV_STEP_WHILE) {
    total.cycles *= step->trip_count < 0 ? INFINITY : (double)step->trip_count;
    total.spare_work *= step->trip_count < 0 ? TV_ASSUMED_TRIP_COUNT : (double)step->trip_count;
  }
  return total;
}

static tv_step loop_around(tv_arena *arena, tv_step loop, tv_step launch) {
  tv_steps bodies[2] = {0};
  TV_PUSH(arena, &bodies[loop.trip_count >= 0], launch);
  loop.bodies.items = TV_COPY_ARRAY(arena, tv_steps, bodies, 2);
  return loop;
}

// Strip-mines a loop. The host repeats a kernel of `iterations` iterations, until the condition is false or
// for a known number of times. The remainder gets a kernel of its own.
static bool strip_mine(tv_plan_builder *builder, const tv_step *loop, int64_t iterations, tv_steps *out) {
  bool is_counted = loop->trip_count >= 0;
  tv_step strip = *loop;
  tv_step rest = *loop;
  if (is_counted) {
    iterations = tv_even_part(loop->trip_count, tv_ceil_divide(iterations, 2));
    strip.trip_count = iterations;
    rest.trip_count %= iterations;
  }
  tv_fused_kernel *strips = tv_build_fused_kernel(
      builder, (tv_launch_fusion_request){&strip, 1, .max_iterations = is_counted ? 0 : iterations});
  tv_fused_kernel *remainder =
      rest.trip_count > 0 ? tv_build_fused_kernel(builder, (tv_launch_fusion_request){&rest, .count = 1})
                          : NULL;
  if (!strips || (rest.trip_count > 0 && !remainder))
    return false;
  tv_step repeated = loop_around(builder->arena, *loop, tv_commit_fused_kernel(strips));
  if (is_counted)
    repeated.trip_count /= iterations;
  TV_PUSH(builder->arena, out, repeated);
  if (remainder)
    TV_PUSH(builder->arena, out, tv_commit_fused_kernel(remainder));
  return true;
}

static bool fuse_whole(tv_plan_builder *builder, const tv_step *steps, int count, tv_steps *out) {
  tv_fused_kernel *fuser = tv_build_fused_kernel(builder, (tv_launch_fusion_request){steps, .count = count});
  if (fuser)
    TV_PUSH(builder->arena, out, tv_commit_fused_kernel(fuser));
  return fuser != NULL;
}

static bool fuse_as_tasks(tv_plan_builder *builder, const tv_step *loop, fused_cost body, tv_steps *out) {
  int64_t enough = (int64_t)TV_MIN_ITERATIONS_PER_WORKER * builder->target->hardware.worker_count;
  if (!wants_threads(builder, loop) || body.has_call || body.insts > TV_MAX_PARALLEL_LOOP_INSTS ||
      (body.spare_work < 0 && loop->trip_count < enough))
    return false;
  tv_fused_kernel *fuser =
      tv_build_fused_kernel(builder, (tv_launch_fusion_request){loop, 1, .is_parallel = true});
  if (fuser)
    TV_PUSH(builder->arena, out, tv_commit_fused_kernel(fuser));
  return fuser != NULL;
}

// Lowers a launch's fusion again, with tiles that suit a single compute unit, since one work-group will run
// them all. The kernels stay as they are if that would change their arguments.
static void lower_for_one_unit(tv_plan_builder *builder, tv_step *launches, int count) {
  tv_target one_unit = *builder->target;
  one_unit.hardware.worker_count = TV_THREADS_PER_UNIT;
  const tv_fusion *fusion = tv_map_find(&builder->fusions, &launches->first, sizeof launches->first);
  if (!fusion || launches[count - 1].places.count != fusion->inputs.count + tv_output_count(fusion))
    return;
  tv_lowered_fusion lowered = tv_lower_fusion(builder->arena, fusion, &one_unit);
  for (int i = 0; lowered.kernels.count == count && !lowered.workspace_bytes.count && i < count; i++)
    launches[i].kernel = tv_add_kernel(builder, lowered.kernels.items[i]);
}

// Each large step, and each run of small ones between them.
static int count_launches(const tv_plan_builder *builder, const tv_steps *steps) {
  int count = 0;
  for (int i = 0; i < steps->count; i++)
    if (cost_of_step(builder, &steps->items[i]).has_large_step)
      count += 1 + !cost_of_step(builder, &steps->items[(i + 1) % steps->count]).has_large_step;
  return count;
}

// A step that is faster alone also splits its loop into launches. Gives true, and the loop for one
// work-group, if its large steps take less time there than all those launches would.
static bool narrow_loop(tv_plan_builder *builder, tv_step *loop) {
  tv_steps body = loop->bodies.items[1];
  double budget = (double)builder->target->hardware.launch_cycles * count_launches(builder, &body);
  body.items = TV_COPY_ARRAY(builder->arena, tv_step, body.items, body.count);
  for (int i = 0; i < loop->bodies.items[0].count; i++)
    if (cost_of_step(builder, &loop->bodies.items[0].items[i]).has_large_step)
      return false;
  for (int first = 0, end = 0; first < body.count; first = end) {
    fused_cost cost = {0};
    for (; end < body.count && (end == first || body.items[end].first == body.items[first].last); end++)
      add_cost(&cost, cost_of_step(builder, &body.items[end]));
    if (!cost.has_large_step)
      continue;
    tv_kernel ideal = {.task_count = 1, .group_size = builder->target->hardware.max_group_size};
    if (body.items[first].kind != TV_STEP_LAUNCH ||
        cost_of_launch(builder->target, &ideal, tv_work_of_steps(builder, &body.items[first], end - first))
                .cycles > budget)
      return false;
    lower_for_one_unit(builder, &body.items[first], end - first);
    for (int i = first; i < end; i++)
      budget -= cost_of_step(builder, &body.items[i]).cycles;
  }
  loop->bodies.items =
      TV_COPY_ARRAY(builder->arena, tv_steps, ((tv_steps[]){loop->bodies.items[0], body}), 2);
  return budget >= 0;
}

static bool fuse_loop(tv_plan_builder *builder, const tv_step *loop, tv_steps *out) {
  fused_cost body = cost_of_bodies(builder, loop);
  if (fuse_as_tasks(builder, loop, body, out))
    return true;
  tv_step narrowed = *loop;
  if (body.has_large_step && !body.has_call && body.insts <= TV_MAX_FUSED_LOOP_INSTS &&
      tv_has_work_groups(builder->target) && narrow_loop(builder, &narrowed)) {
    loop = &narrowed;
    body = cost_of_bodies(builder, loop);
    body.has_large_step = false;
  }
  if (body.has_large_step || body.insts > TV_MAX_FUSED_LOOP_INSTS)
    return false;
  if (!tv_model_of(builder->target)->has_watchdog)
    return fuse_whole(builder, loop, 1, out);
  int64_t iterations = (int64_t)(TV_MAX_FUSED_KERNEL_CYCLES / body.cycles);
  if (iterations < 2)
    return false;
  return loop->trip_count >= 0 && loop->trip_count <= iterations ? fuse_whole(builder, loop, 1, out)
                                                                 : strip_mine(builder, loop, iterations, out);
}

// How many steps from `first` are small, and how many instructions they have. The kernels of one fusion stay
// together, since they share one program point.
static int measure_run(const planner *plan, const tv_steps *steps, int first, int64_t *out_insts) {
  int64_t most_insts = tv_min(TV_MAX_FUSED_RUN_INSTS, TV_MAX_FUSED_PROGRAM_INSTS - plan->insts_in_runs);
  if (!plan->builder->target->hardware.launch_cycles ||
      (first > 0 && steps->items[first - 1].last == steps->items[first].first))
    return 0;
  int count = 0;
  fused_cost total = {0};
  for (int i = first; i < steps->count && !steps->items[i].bodies.count; i++) {
    add_cost(&total, cost_of_step(plan->builder, &steps->items[i]));
    if (total.has_large_step || total.insts > most_insts || total.cycles > TV_MAX_FUSED_KERNEL_CYCLES)
      break;
    bool will_swap = !plan->will_spill && steps->items[i].may_swap; // which costs nothing
    if (!will_swap && (i + 1 == steps->count || steps->items[i + 1].first != steps->items[i].last)) {
      count = i + 1 - first;
      *out_insts = total.insts;
    }
  }
  return count;
}

static tv_steps fuse_block(planner *plan, const tv_steps *steps, bool is_in_loop);

// Returns how many steps it dealt with.
static int fuse_next(planner *plan, const tv_steps *steps, int first, bool is_in_loop, tv_steps *out) {
  tv_step step = steps->items[first];
  if (step.kind == TV_STEP_WHILE && fuse_loop(plan->builder, &step, out))
    return 1;
  int64_t insts = 0;
  int count = measure_run(plan, steps, first, &insts);
  if (count >= (is_in_loop ? 2 : TV_MIN_FUSED_RUN_STEPS) &&
      fuse_whole(plan->builder, &steps->items[first], count, out)) {
    plan->insts_in_runs += (int)insts;
    return count;
  }
  tv_tabulate_counters(plan->builder, &step, out);
  for (int b = 0; b < step.bodies.count; b++)
    step.bodies.items[b] = fuse_block(plan, &step.bodies.items[b], is_in_loop || step.kind == TV_STEP_WHILE);
  tv_step epilogue;
  bool is_rotated = tv_rotate_loop(plan->builder, &step, &epilogue);
  TV_PUSH(plan->builder->arena, out, step);
  if (is_rotated)
    TV_PUSH(plan->builder->arena, out, epilogue);
  return 1;
}

static tv_steps fuse_block(planner *plan, const tv_steps *steps, bool is_in_loop) {
  tv_steps fused = {0};
  for (int i = 0; i < steps->count;)
    i += fuse_next(plan, steps, i, is_in_loop, &fused);
  if (!plan->will_spill && tv_has_work_groups(plan->builder->target))
    tv_fuse_prologues(plan->builder, &fused);
  return fused;
}

tv_steps tv_fuse_launches(tv_plan_builder *builder, const tv_steps *steps) {
  return fuse_block(&(planner){.builder = builder, .will_spill = tv_needs_spilling(builder)}, steps, false);
}
