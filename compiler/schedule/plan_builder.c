#include "compiler/schedule/plan_builder.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/memory.h"
#include "compiler/schedule/report/largest_temporaries.h"

#include <limits.h>

tv_slot *tv_add_slot(tv_plan_builder *builder, int64_t bytes, tv_place place, const tv_block *owner) {
  if (bytes == 0)
    return NULL;
  tv_slot *slot = TV_NEW(builder->arena, tv_slot);
  *slot =
      (tv_slot){.id = builder->slots.count, .bytes = bytes, .place = place, .first = INT_MAX, .owner = owner};
  TV_PUSH(builder->arena, &builder->slots, slot);
  return slot;
}

tv_slot *tv_current_slot(tv_slot *slot) {
  while (slot && slot->merged_into)
    slot = slot->merged_into;
  return slot;
}

tv_slot *tv_step_slot(const tv_plan_builder *builder, const tv_step *step, int place) {
  return tv_current_slot(builder->slots.items[step->places.items[place].index]);
}

bool tv_step_writes(const tv_plan_builder *builder, const tv_step *step, int place) {
  if (step->kind == TV_STEP_LAUNCH)
    return builder->kernels.items[step->kernel]->arguments.items[place]->is_written;
  if (step->call)
    return tv_plan_step_writes(builder->plan, step, place);
  return (step->kind == TV_STEP_COPY || step->kind == TV_STEP_TRANSFER) && place == 1;
}

bool tv_step_uses(const tv_plan_builder *builder, const tv_step *step, const tv_slot *slot) {
  for (int i = 0; i < step->places.count; i++)
    if (tv_step_slot(builder, step, i) == slot)
      return true;
  for (int b = 0; b < step->bodies.count; b++)
    for (int i = 0; i < step->bodies.items[b].count; i++)
      if (tv_step_uses(builder, &step->bodies.items[b].items[i], slot))
        return true;
  return false;
}

bool tv_steps_conflict(const tv_plan_builder *builder, const tv_step *a, const tv_step *b) {
  for (int i = 0; i < a->places.count; i++)
    for (int j = 0; j < b->places.count; j++)
      if (tv_step_slot(builder, a, i) == tv_step_slot(builder, b, j) &&
          (tv_step_writes(builder, a, i) || tv_step_writes(builder, b, j)))
        return true;
  return false;
}

void tv_keep_slots_live(const tv_plan_builder *builder, const tv_step *step, int first, int last) {
  for (int i = 0; i < step->places.count; i++) {
    tv_slot *slot = tv_step_slot(builder, step, i);
    slot->first = (int)tv_min(slot->first, first);
    slot->last = (int)tv_max(slot->last, last);
  }
}

int tv_add_kernel(tv_plan_builder *builder, tv_kernel *kernel) {
  TV_PUSH(builder->arena, &builder->kernels, kernel);
  return builder->kernels.count - 1;
}

tv_slot *tv_add_cursor(tv_plan_builder *builder, tv_slot *table, int64_t bytes) {
  tv_slot *entry = tv_add_slot(builder, bytes, (tv_place){TV_SPACE_CURSOR, builder->tables.count, 0}, NULL);
  entry->table = table;
  TV_PUSH(builder->arena, &builder->tables, table);
  return entry;
}

tv_slot *tv_add_entry_slot(tv_plan_builder *builder, const tv_slot *entry, int distance) {
  tv_slot *other = tv_add_slot(builder, entry->bytes, entry->place, NULL);
  other->table = entry->table;
  other->place.offset += (int64_t)distance * TV_TABLE_ENTRY_BYTES;
  return other;
}

tv_slot *tv_add_loop_table(tv_plan_builder *builder, tv_step *loop, const uint64_t *entries, int64_t bytes) {
  tv_slot *table = tv_add_constant_bytes(builder, entries, tv_table_length(loop) * TV_TABLE_ENTRY_BYTES);
  tv_slot *cursor = tv_add_cursor(builder, table, bytes);
  TV_PUSH(builder->arena, &loop->places, (tv_place){.index = cursor->id});
  return tv_add_entry_slot(builder, cursor, TV_CURRENT_ENTRY);
}

void tv_flush_shared_constants(tv_plan_builder *builder) {
  const tv_text *bytes = &builder->shared_constants;
  if (bytes->length)
    builder->plan->constants.items[builder->shared_constants_index] =
        (tv_plan_constants){.data = bytes->data, .bytes = (int64_t)bytes->length};
  builder->shared_constants.length = builder->shared_constants.capacity = 0;
}

tv_slot *tv_add_constant_slot(tv_plan_builder *builder, const tv_tensor *tensor) {
  return tv_add_constant_bytes(builder, tensor->data, tv_type_bytes(tensor->type));
}

tv_slot *tv_add_constant_bytes(tv_plan_builder *builder, const void *data, int64_t bytes) {
  tv_place place = {TV_SPACE_CONSTANTS, builder->plan->constants.count, 0};
  if (bytes > TV_MAX_POOLED_CONSTANT_BYTES) {
    TV_PUSH(builder->arena, &builder->plan->constants, (tv_plan_constants){.data = data, .bytes = bytes});
    return tv_add_slot(builder, bytes, place, NULL);
  }
  tv_text *shared = &builder->shared_constants;
  if (shared->length > TV_CONSTANT_POOL_BYTES)
    tv_flush_shared_constants(builder);
  if (shared->length == 0) {
    shared->arena = builder->arena;
    builder->shared_constants_index = place.index;
    TV_PUSH(builder->arena, &builder->plan->constants, (tv_plan_constants){0});
  }
  static const char padding[64] = {0};
  place = (tv_place){TV_SPACE_CONSTANTS, builder->shared_constants_index, (int64_t)shared->length};
  tv_text_append(shared, data, (size_t)bytes);
  tv_text_append(shared, padding, (size_t)(tv_round_up(bytes, sizeof padding) - bytes));
  return tv_add_slot(builder, bytes, place, NULL);
}

static int64_t saturate(double work) {
  return work < (double)INT64_MAX ? (int64_t)work : INT64_MAX;
}

int64_t tv_work_of_steps(const tv_plan_builder *builder, const tv_step *steps, int count) {
  double work = 0;
  for (int i = 0; i < count; i++)
    work += TV_PLAN_STEP_CYCLES + (double)tv_step_work(builder, &steps[i]);
  return saturate(work);
}

int64_t tv_step_work(const tv_plan_builder *builder, const tv_step *step) {
  if (step->kind == TV_STEP_LAUNCH)
    return builder->kernels.items[step->kernel]->work;
  if (step->kind == TV_STEP_COPY || step->kind == TV_STEP_TRANSFER || step->kind == TV_STEP_RESTORE)
    return step->bytes / 16;
  if (step->call || (step->kind == TV_STEP_WHILE && step->trip_count < 0))
    return INT64_MAX;
  double work = 0;
  for (int i = 0; i < step->bodies.count; i++)
    work += (double)tv_work_of_steps(builder, step->bodies.items[i].items, step->bodies.items[i].count);
  return saturate(step->kind == TV_STEP_WHILE ? work * (double)step->trip_count : work);
}

double tv_body_runs(const tv_step *step) {
  if (step->kind != TV_STEP_WHILE)
    return 1;
  return step->trip_count < 0 ? TV_ASSUMED_TRIP_COUNT : (double)step->trip_count;
}

typedef struct {
  int number;
  tv_kernel kernel;
} numbered_kernel;

// `numbers` holds the plan's kernels by their keys, and by their addresses, since equal fusions share them.
static numbered_kernel *number_kernel(const tv_plan_builder *builder, tv_map *numbers,
                                      const tv_kernel *kernel) {
  const uintptr_t address = (uintptr_t)kernel;
  void **by_address = tv_map_place(builder->arena, numbers, &address, sizeof address);
  if (*by_address)
    return *by_address;
  tv_text key = {.arena = builder->arena};
  tv_text_append(&key, &kernel->task_count, sizeof kernel->task_count);
  tv_kernel_append_key(&key, kernel);
  void **place = tv_map_place(builder->arena, numbers, key.data, key.length);
  if (!*place) {
    numbered_kernel *numbered = *place = TV_NEW(builder->arena, numbered_kernel);
    *numbered = (numbered_kernel){builder->plan->kernels.count, *kernel};
    TV_PUSH(builder->arena, &builder->plan->kernels, &numbered->kernel);
  }
  return *by_address = *place;
}

static void finish_steps(const tv_plan_builder *builder, tv_map *numbers, const tv_steps *steps,
                         double runs) {
  for (int s = 0; s < steps->count; s++) {
    tv_step *step = &steps->items[s];
    step->slots = TV_NEW_ARRAY(builder->arena, const tv_slot *, step->places.count);
    for (int i = 0; i < step->places.count; i++) {
      step->slots[i] = tv_step_slot(builder, step, i);
      step->places.items[i] = step->slots[i]->place;
    }
    step->cost.runs = runs;
    step->cost.cycles = step->call || step->bodies.count ? 0 : runs * (double)tv_step_work(builder, step);
    for (int i = 0; i < step->bodies.count; i++)
      finish_steps(builder, numbers, &step->bodies.items[i], runs * tv_body_runs(step));
    if (step->kind == TV_STEP_LAUNCH) {
      numbered_kernel *numbered = number_kernel(builder, numbers, builder->kernels.items[step->kernel]);
      numbered->kernel.launch_count += runs;
      step->kernel = numbered->number;
      step->kernel_name = numbered->kernel.name;
    }
  }
}

static void list_swapped_slots(const tv_plan_builder *builder) {
  for (int i = 0; i < builder->slots.count; i++) {
    tv_slot *slot = builder->slots.items[i];
    if (!slot->is_swapped)
      continue;
    TV_PUSH(builder->arena, &builder->plan->double_buffers, slot->place);
    slot->place = (tv_place){TV_SPACE_DOUBLE_BUFFERED, builder->plan->double_buffers.count - 1, 0};
  }
}

void tv_finish_plan(tv_plan_builder *builder, tv_steps steps) {
  tv_flush_shared_constants(builder);
  tv_assign_buffers(builder->arena, &builder->slots, builder->target, builder->plan);
  builder->plan->largest_temporaries = tv_name_largest_temporaries(builder->arena, &builder->slots);
  list_swapped_slots(builder);
  for (int i = 0; i < builder->tables.count; i++)
    TV_PUSH(builder->arena, &builder->plan->cursors, builder->tables.items[i]->place);
  builder->plan->work = tv_work_of_steps(builder, steps.items, steps.count);
  tv_map numbers = {0};
  finish_steps(builder, &numbers, &steps, 1);
  builder->plan->steps = steps;
}
