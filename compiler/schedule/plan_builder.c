#include "compiler/schedule/plan_builder.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/memory.h"
#include "compiler/schedule/largest_temporaries.h"

#include <limits.h>

tv_slot *tv_add_slot(tv_plan_builder *draft, int64_t bytes, tv_place place, const tv_block *owner) {
  if (bytes == 0)
    return NULL;
  tv_slot *slot = TV_NEW(draft->arena, tv_slot);
  *slot =
      (tv_slot){.id = draft->slots.count, .bytes = bytes, .place = place, .first = INT_MAX, .owner = owner};
  TV_PUSH(draft->arena, &draft->slots, slot);
  return slot;
}

tv_slot *tv_current_slot(tv_slot *slot) {
  while (slot && slot->merged_into)
    slot = slot->merged_into;
  return slot;
}

tv_slot *tv_step_slot(const tv_plan_builder *draft, const tv_step *step, int place) {
  return tv_current_slot(draft->slots.items[step->places.items[place].index]);
}

bool tv_step_writes(const tv_plan_builder *draft, const tv_step *step, int place) {
  if (step->kind == TV_STEP_LAUNCH)
    return draft->kernels.items[step->kernel]->arguments.items[place]->is_written;
  return (step->kind == TV_STEP_COPY || step->kind == TV_STEP_TRANSFER) && place == 1;
}

void tv_flush_shared_constants(tv_plan_builder *draft) {
  const tv_text *bytes = &draft->shared_constants;
  if (bytes->length)
    draft->plan->constants.items[draft->shared_constants_index] =
        (tv_plan_constants){bytes->data, (int64_t)bytes->length};
  draft->shared_constants.length = draft->shared_constants.capacity = 0;
}

tv_slot *tv_add_constant_slot(tv_plan_builder *draft, const tv_tensor *tensor) {
  int64_t bytes = tv_type_bytes(tensor->type);
  tv_place place = {TV_SPACE_CONSTANTS, draft->plan->constants.count, 0};
  if (bytes > TV_MAX_POOLED_CONSTANT_BYTES) {
    TV_PUSH(draft->arena, &draft->plan->constants, (tv_plan_constants){tensor->data, bytes});
    return tv_add_slot(draft, bytes, place, NULL);
  }
  tv_text *shared = &draft->shared_constants;
  if (shared->length > TV_CONSTANT_POOL_BYTES)
    tv_flush_shared_constants(draft);
  if (shared->length == 0) {
    shared->arena = draft->arena;
    draft->shared_constants_index = place.index;
    TV_PUSH(draft->arena, &draft->plan->constants, (tv_plan_constants){0});
  }
  static const char padding[64] = {0};
  place = (tv_place){TV_SPACE_CONSTANTS, draft->shared_constants_index, (int64_t)shared->length};
  tv_text_append(shared, tensor->data, (size_t)bytes);
  tv_text_append(shared, padding, (size_t)(tv_round_up(bytes, sizeof padding) - bytes));
  return tv_add_slot(draft, bytes, place, NULL);
}

static int64_t saturate(double work) {
  return work < (double)INT64_MAX ? (int64_t)work : INT64_MAX;
}

int64_t tv_work_of_steps(const tv_plan_builder *draft, const tv_step *steps, int count) {
  double work = 0;
  for (int i = 0; i < count; i++)
    work += TV_PLAN_STEP_CYCLES + (double)tv_step_work(draft, &steps[i]);
  return saturate(work);
}

int64_t tv_step_work(const tv_plan_builder *draft, const tv_step *step) {
  if (step->kind == TV_STEP_LAUNCH)
    return draft->kernels.items[step->kernel]->work;
  if (step->kind == TV_STEP_COPY || step->kind == TV_STEP_TRANSFER || step->kind == TV_STEP_RESTORE)
    return step->bytes / 16;
  if (step->call || (step->kind == TV_STEP_WHILE && step->trip_count < 0))
    return INT64_MAX;
  double work = 0;
  for (int i = 0; i < step->bodies.count; i++)
    work += (double)tv_work_of_steps(draft, step->bodies.items[i].items, step->bodies.items[i].count);
  return saturate(step->kind == TV_STEP_WHILE ? work * (double)step->trip_count : work);
}

typedef struct {
  int number;
  tv_kernel kernel;
} numbered_kernel;

// `numbers` holds the plan's kernels by their keys, and by their addresses, since equal nests share them.
static numbered_kernel *number_kernel(const tv_plan_builder *draft, tv_map *numbers,
                                      const tv_kernel *kernel) {
  const uintptr_t address = (uintptr_t)kernel;
  void **by_address = tv_map_place(draft->arena, numbers, &address, sizeof address);
  if (*by_address)
    return *by_address;
  tv_text key = {.arena = draft->arena};
  tv_text_append(&key, &kernel->task_count, sizeof kernel->task_count);
  tv_kernel_append_key(&key, kernel);
  void **place = tv_map_place(draft->arena, numbers, key.data, key.length);
  if (!*place) {
    numbered_kernel *numbered = *place = TV_NEW(draft->arena, numbered_kernel);
    *numbered = (numbered_kernel){draft->plan->kernels.count, *kernel};
    TV_PUSH(draft->arena, &draft->plan->kernels, &numbered->kernel);
  }
  return *by_address = *place;
}

static void finish_steps(const tv_plan_builder *draft, tv_map *numbers, const tv_steps *steps, double runs) {
  for (int s = 0; s < steps->count; s++) {
    tv_step *step = &steps->items[s];
    step->slots = TV_NEW_ARRAY(draft->arena, const tv_slot *, step->places.count);
    for (int i = 0; i < step->places.count; i++) {
      step->slots[i] = tv_step_slot(draft, step, i);
      step->places.items[i] = step->slots[i]->place;
    }
    int64_t trips = step->kind != TV_STEP_WHILE ? 1
                    : step->trip_count < 0      ? TV_ASSUMED_TRIP_COUNT
                                                : step->trip_count;
    for (int i = 0; i < step->bodies.count; i++)
      finish_steps(draft, numbers, &step->bodies.items[i], runs * (double)trips);
    if (step->kind == TV_STEP_LAUNCH) {
      numbered_kernel *numbered = number_kernel(draft, numbers, draft->kernels.items[step->kernel]);
      numbered->kernel.launch_count += runs;
      step->kernel = numbered->number;
      step->kernel_name = numbered->kernel.name;
    }
  }
}

static void list_swapped_slots(const tv_plan_builder *draft) {
  for (int i = 0; i < draft->slots.count; i++) {
    tv_slot *slot = draft->slots.items[i];
    if (!slot->is_swapped)
      continue;
    TV_PUSH(draft->arena, &draft->plan->double_buffers, slot->place);
    slot->place = (tv_place){TV_SPACE_DOUBLE_BUFFERED, draft->plan->double_buffers.count - 1, 0};
  }
}

void tv_finish_plan(tv_plan_builder *draft, tv_steps steps) {
  tv_flush_shared_constants(draft);
  tv_assign_buffers(draft->arena, &draft->slots, draft->target, draft->plan);
  draft->plan->largest_temporaries = tv_name_largest_temporaries(draft->arena, &draft->slots);
  list_swapped_slots(draft);
  draft->plan->work = tv_work_of_steps(draft, steps.items, steps.count);
  tv_map numbers = {0};
  finish_steps(draft, &numbers, &steps, 1);
  draft->plan->steps = steps;
}
