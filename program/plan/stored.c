// The plan's structs are written as they are in memory, in the order of tv_plan_move, with 1 for each pointer
// that is not NULL. The constants' data and the kernels follow, and then those of its setup.
#include "program/plan/stored.h"

#include "program/kernel/stored.h"
#include "program/plan/copy.h"

#include <string.h>

typedef struct {
  void *pointer; // the address of the pointer to it
  const void *bytes;
  size_t size;
} moved_part;

typedef struct {
  tv_plan_mover base;
  TV_LIST(moved_part) parts;
} writer;

static void list_items(tv_plan_mover *mover, void *pointer, size_t count, size_t size) {
  void *items;
  memcpy(&items, pointer, sizeof items);
  items = tv_arena_copy(mover->arena, items, count, size);
  memcpy(pointer, &items, sizeof items);
  TV_PUSH(mover->arena, &((writer *)mover)->parts, ((moved_part){pointer, items, count * size}));
}

static void list_string(tv_plan_mover *mover, const char **pointer) {
  list_items(mover, (void *)pointer, strlen(*pointer) + 1, 1);
}

void tv_plan_store(tv_text *to, const tv_plan *plan) {
  writer listing = {.base = {list_items, list_string, to->arena}};
  tv_plan *root = (tv_plan *)plan;
  tv_plan_move(&listing.base, &root);
  for (tv_plan *copy = root; copy; copy = copy->setup) {
    copy->kernels.items = NULL;
    for (int i = 0; i < copy->constants.count; i++)
      copy->constants.items[i].data = NULL;
  }
  for (int i = 0; i < listing.parts.count; i++)
    memcpy(listing.parts.items[i].pointer, &(uintptr_t){1}, sizeof(uintptr_t));

  for (int i = 0; i < listing.parts.count; i++)
    tv_text_append(to, listing.parts.items[i].bytes, listing.parts.items[i].size);
  for (; plan; plan = plan->setup) {
    for (int i = 0; i < plan->constants.count; i++)
      if (!plan->constants.items[i].is_precomputed)
        tv_text_append(to, plan->constants.items[i].data, (size_t)plan->constants.items[i].bytes);
    for (int i = 0; i < plan->kernels.count; i++)
      tv_kernel_store(to, plan->kernels.items[i]);
  }
}

typedef struct {
  tv_plan_mover base;
  tv_bytes rest;
  tv_plan *plan;
} reader;

static void read_items(tv_plan_mover *mover, void *pointer, size_t count, size_t size) {
  tv_bytes *rest = &((reader *)mover)->rest, taken;
  TV_CHECK(mover->arena, count <= rest->size / size && tv_take_bytes(rest, count * size, &taken));
  void *items = tv_arena_copy(mover->arena, taken.data, count, size);
  memcpy(pointer, &items, sizeof items);
}

static void read_string(tv_plan_mover *mover, const char **pointer) {
  const tv_bytes *rest = &((reader *)mover)->rest;
  read_items(mover, (void *)pointer, strnlen((const char *)rest->data, rest->size) + 1, 1);
}

static tv_status *read_structs(void *context) {
  reader *reading = context;
  tv_plan_move(&reading->base, &reading->plan);
  return NULL;
}

static tv_status *read_constants_and_kernels(void *context) {
  reader *reading = context;
  tv_arena *arena = reading->base.arena;
  for (tv_plan *plan = reading->plan; plan; plan = plan->setup) {
    for (int i = 0; i < plan->constants.count; i++) {
      tv_bytes data;
      if (plan->constants.items[i].is_precomputed)
        continue;
      TV_CHECK(arena, tv_take_bytes(&reading->rest, (uint64_t)plan->constants.items[i].bytes, &data));
      plan->constants.items[i].data = data.data;
    }
    plan->kernels.capacity = plan->kernels.count;
    plan->kernels.items = TV_NEW_ARRAY(arena, const tv_kernel *, plan->kernels.count);
    for (int i = 0; i < plan->kernels.count; i++)
      plan->kernels.items[i] = tv_kernel_restore(arena, &reading->rest);
  }
  TV_CHECK(arena, reading->rest.size == 0);
  return NULL;
}

tv_status *tv_plan_restore(tv_bytes stored, tv_arena *plan_arena, tv_arena *kernel_arena,
                           tv_plan **out_plan) {
  reader reading = {.base = {read_items, read_string, plan_arena}, .rest = stored};
  TV_TRY(tv_arena_run(plan_arena, read_structs, &reading));
  reading.base.arena = kernel_arena;
  TV_TRY(tv_arena_run(kernel_arena, read_constants_and_kernels, &reading));
  *out_plan = reading.plan;
  return NULL;
}
