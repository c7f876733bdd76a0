// Predication of loops. The host launches iterations ahead, and those beyond the loop's end do nothing:
//
//   while f { condition: kernel0: x -> f; body: kernel1: x -> x }
//     =>   while flags { condition: kernel0: x flags[i] -> flags[i + 1]; body: kernel1: x flags[i] -> x }
//
// The flags start as 1, 0, 0, ..., so all stay 0 after the first test that fails, and no kernel writes the
// flag that it is predicated on. Copies become kernels. Swaps happen on the host, which undoes those that
// came too late. Any other step has an effect or waits anyway, and its loop is tested in every iteration.
#include "compiler/schedule/predicated_loops.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/model.h"
#include "program/kernel/builder.h"
#include "program/kernel/editing.h"

#include <math.h>

// Infinite if a step cannot be predicated.
static double count_launches(const tv_plan_builder *builder, const tv_steps *steps) {
  double count = 0;
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    if (step->kind == TV_STEP_WHILE && step->trip_count >= 0)
      count += (double)tv_max(step->trip_count, 1) * count_launches(builder, &step->bodies.items[1]);
    else if (step->kind == TV_STEP_LAUNCH || step->kind == TV_STEP_COPY)
      count += step->places.count < builder->target->hardware.max_kernel_buffers ? 1 : INFINITY;
    else if (step->kind != TV_STEP_SWAP)
      return INFINITY;
  }
  return count;
}

// 0 if the host should wait for every test.
static int choose_tests_per_wait(const tv_plan_builder *builder, const tv_step *loop) {
  double launches = 0, work = 0;
  for (int b = 0; b < loop->bodies.count; b++) {
    const tv_steps *steps = &loop->bodies.items[b];
    launches += count_launches(builder, steps);
    work += (double)tv_work_of_steps(builder, steps->items, steps->count);
  }
  if (launches < 1 || launches > TV_MAX_PREDICATED_ITERATION_LAUNCHES ||
      work / builder->target->hardware.worker_count > TV_MAX_PREDICATED_WORKER_CYCLES)
    return 0;
  return (int)fmin(TV_MOST_TESTS_PER_WAIT, TV_MAX_LAUNCHES_PER_WAIT / launches);
}

static tv_kernel *build_copy(const tv_plan_builder *builder, int64_t bytes) {
  tv_element element = bytes % 4 ? TV_U8 : TV_U32;
  int64_t count = bytes / tv_elements[element].bytes;
  int lanes = (int)tv_gcd(count, tv_round_down_to_power_of_two(builder->target->hardware.max_lanes));
  int64_t vectors = count / lanes;
  int64_t per_task =
      tv_model_of(builder->target)->wants_finest_tasks ? 1 : tv_min_task_cycles(builder->target);
  tv_kernel_builder k;
  tv_kernel_begin(&k, builder->arena, "copy");
  tv_kernel_buffer *from = tv_k_argument(&k, element, false), *to = tv_k_argument(&k, element, true);
  tv_inst *vector = tv_k_binary(&k, TV_K_MUL, tv_k_task(&k), tv_k_index(&k, per_task));
  if (per_task > 1) {
    tv_inst *end = tv_k_binary(&k, TV_K_ADD, vector, tv_k_index(&k, per_task));
    vector = tv_k_for(&k, vector, tv_k_binary(&k, TV_K_MIN, end, tv_k_index(&k, vectors)));
  }
  tv_inst *index = tv_k_binary(&k, TV_K_MUL, vector, tv_k_index(&k, lanes));
  tv_k_store(&k, to, index, tv_k_load(&k, from, index, lanes));
  k.kernel->task_count = tv_ceil_divide(vectors, per_task);
  k.kernel->work = vectors;
  return tv_kernel_finish(&k);
}

static void predicate_steps(tv_plan_builder *builder, const tv_steps *steps, const tv_slot *flag) {
  for (int s = 0; s < steps->count; s++) {
    tv_step *step = &steps->items[s];
    for (int b = 0; b < step->bodies.count; b++)
      predicate_steps(builder, &step->bodies.items[b], flag);
    if (step->kind == TV_STEP_COPY) {
      step->kind = TV_STEP_LAUNCH;
      step->kernel = tv_add_kernel(builder, build_copy(builder, step->bytes));
    }
    if (step->kind != TV_STEP_LAUNCH)
      continue;
    step->kernel =
        tv_add_kernel(builder, tv_kernel_predicated(builder->arena, builder->kernels.items[step->kernel],
                                                    builder->target->hardware.forbids_guarded_barriers));
    TV_PUSH(builder->arena, &step->places, (tv_place){.index = flag->id});
  }
}

// Whether the condition computes it, so that it can go straight to the flags.
static bool is_computed_in(const tv_slot *result, const tv_step *loop) {
  return result->place.space == TV_SPACE_ARENA && !result->is_swapped && result->first >= loop->first;
}

static void rename_slot(const tv_plan_builder *builder, const tv_steps *steps, const tv_slot *from,
                        const tv_slot *to) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    for (int i = 0; i < step->places.count; i++)
      if (tv_step_slot(builder, step, i) == from)
        step->places.items[i].index = to->id;
    for (int b = 0; b < step->bodies.count; b++)
      rename_slot(builder, &step->bodies.items[b], from, to);
  }
}

static void predicate_loop(tv_plan_builder *builder, tv_step *loop) {
  static const uint8_t initial_flags[(TV_MOST_TESTS_PER_WAIT + 1) * TV_TABLE_ENTRY_BYTES] = {1};
  int64_t bytes = (loop->tests_per_wait + 1LL) * TV_TABLE_ENTRY_BYTES;
  tv_slot *flags = tv_add_slot(builder, bytes, (tv_place){.space = TV_SPACE_ARENA}, NULL);
  flags->first = loop->first;
  flags->last = loop->last;
  tv_slot *flag = tv_add_cursor(builder, flags, 1), *next_flag = tv_add_entry_slot(builder, flag, 1);
  tv_slot *result = tv_step_slot(builder, loop, 0);
  if (is_computed_in(result, loop)) {
    rename_slot(builder, &loop->bodies.items[0], result, next_flag);
    result->last = 0;
  } else {
    tv_step copy = {.kind = TV_STEP_COPY, .position = loop->position, .bytes = 1};
    TV_PUSH(builder->arena, &copy.places, (tv_place){.index = result->id});
    TV_PUSH(builder->arena, &copy.places, (tv_place){.index = next_flag->id});
    TV_PUSH(builder->arena, &loop->bodies.items[0], copy);
  }
  for (int b = 0; b < loop->bodies.count; b++)
    predicate_steps(builder, &loop->bodies.items[b], flag);
  loop->places.items[0].index = flag->id;
  TV_PUSH(builder->arena, &loop->places,
          (tv_place){.index = tv_add_constant_bytes(builder, initial_flags, bytes)->id});
}

bool tv_predicate_loops(tv_plan_builder *builder, const tv_steps *steps) {
  bool has_changed = false;
  for (int s = 0; builder->target->hardware.launch_cycles && s < steps->count; s++) {
    tv_step *step = &steps->items[s];
    for (int b = 0; b < step->bodies.count; b++)
      has_changed |= tv_predicate_loops(builder, &step->bodies.items[b]);
    if (step->kind == TV_STEP_WHILE && step->trip_count < 0)
      step->tests_per_wait = choose_tests_per_wait(builder, step);
    if (step->tests_per_wait)
      predicate_loop(builder, step);
    has_changed |= step->tests_per_wait > 0;
  }
  return has_changed;
}
