#include "program/plan/copy.h"

#include <string.h>

#define MOVE_ARRAY(mover, items, count) (mover)->move_items(mover, &(items), (size_t)(count), sizeof *(items))
#define MOVE_LIST(mover, list) ((list).capacity = (list).count, MOVE_ARRAY(mover, (list).items, (list).count))

static void move_string(tv_plan_mover *mover, const char **string) {
  if (*string)
    mover->move_string(mover, string);
}

static void move_arrays(tv_plan_mover *mover, tv_plan_array *arrays, int count) {
  for (int i = 0; i < count; i++) {
    MOVE_ARRAY(mover, arrays[i].dims, arrays[i].rank);
    if (arrays[i].minor_to_major)
      MOVE_ARRAY(mover, arrays[i].minor_to_major, arrays[i].rank);
    MOVE_ARRAY(mover, arrays[i].tiling.tiles.items, arrays[i].tiling.tiles.count);
    MOVE_ARRAY(mover, arrays[i].tiling.partitions.items, arrays[i].tiling.partitions.count);
  }
}

static void move_attributes(tv_plan_mover *mover, tv_foreign_attributes *attributes) {
  MOVE_LIST(mover, *attributes);
  for (int i = 0; i < attributes->count; i++) {
    tv_foreign_attribute *attribute = &attributes->items[i];
    move_string(mover, &attribute->name);
    MOVE_ARRAY(mover, attribute->data, attribute->bytes);
    move_attributes(mover, &attribute->entries);
  }
}

static void move_foreign_call(tv_plan_mover *mover, tv_host_call *call) {
  MOVE_ARRAY(mover, call->foreign, 1);
  tv_foreign_call *foreign = call->foreign;
  move_string(mover, &foreign->target);
  MOVE_LIST(mover, foreign->arrays);
  move_arrays(mover, foreign->arrays.items, foreign->arrays.count);
  move_attributes(mover, &foreign->attributes);
}

static void move_call(tv_plan_mover *mover, tv_step *step) {
  MOVE_ARRAY(mover, step->call, 1);
  tv_host_call *call = (tv_host_call *)step->call;
  move_string(mover, &call->name);
  MOVE_ARRAY(mover, call->parameters.items, call->parameters.count);
  MOVE_LIST(mover, call->arrays);
  move_arrays(mover, call->arrays.items, call->arrays.count);
  if (call->foreign)
    move_foreign_call(mover, call);
}

static void move_steps(tv_plan_mover *mover, tv_steps *steps) {
  MOVE_LIST(mover, *steps);
  for (int s = 0; s < steps->count; s++) {
    tv_step *step = &steps->items[s];
    move_string(mover, &step->position.file);
    move_string(mover, &step->position.name);
    move_string(mover, &step->kernel_name);
    move_string(mover, &step->cost.main_op);
    MOVE_LIST(mover, step->op_names);
    for (int i = 0; i < step->op_names.count; i++)
      move_string(mover, &step->op_names.items[i]);
    step->slots = NULL;
    step->parallel_counter = NULL;
    step->counters = NULL;
    if (step->call)
      move_call(mover, step);
    MOVE_LIST(mover, step->places);
    MOVE_LIST(mover, step->bodies);
    for (int i = 0; i < step->bodies.count; i++)
      move_steps(mover, &step->bodies.items[i]);
  }
}

void tv_plan_move(tv_plan_mover *mover, tv_plan **plan) {
  MOVE_ARRAY(mover, *plan, 1);
  tv_plan *moved = *plan;
  move_string(mover, &moved->name);
  move_string(mover, &moved->remarks);
  MOVE_LIST(mover, moved->parameters);
  move_arrays(mover, moved->parameters.items, moved->parameters.count);
  MOVE_LIST(mover, moved->results);
  move_arrays(mover, moved->results.items, moved->results.count);
  MOVE_LIST(mover, moved->constants);
  MOVE_LIST(mover, moved->arena_bytes);
  move_string(mover, &moved->largest_temporaries);
  MOVE_LIST(mover, moved->double_buffers);
  MOVE_LIST(mover, moved->cursors);
  move_steps(mover, &moved->steps);
  if (moved->setup)
    tv_plan_move(mover, &moved->setup);
}

static void copy_items(tv_plan_mover *mover, void *pointer, size_t count, size_t size) {
  void *items;
  memcpy(&items, pointer, sizeof items);
  items = tv_arena_copy(mover->arena, items, count, size);
  memcpy(pointer, &items, sizeof items);
}

static void copy_string(tv_plan_mover *mover, const char **pointer) {
  *pointer = tv_arena_string(mover->arena, *pointer, strlen(*pointer));
}

tv_plan *tv_plan_copy(tv_arena *arena, const tv_plan *plan) {
  tv_plan *copy = (tv_plan *)plan;
  tv_plan_move(&(tv_plan_mover){copy_items, copy_string, arena}, &copy);
  return copy;
}
