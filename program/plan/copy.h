// Deep copies of plans. One traversal visits all of a plan's pointers, and serves both copying and
// serialization.
#ifndef TRIVET_PROGRAM_PLAN_COPY_H
#define TRIVET_PROGRAM_PLAN_COPY_H

#include "program/plan/plan.h"

// Each function gets the address of a pointer, relocates what it points to, and updates it.
typedef struct tv_plan_mover {
  void (*move_items)(struct tv_plan_mover *self, void *pointer, size_t count, size_t size);
  void (*move_string)(struct tv_plan_mover *self, const char **pointer);
  tv_arena *arena;
} tv_plan_mover;

// Moves the plan and all that it reaches, always a struct before what it points to. It leaves out the kernels
// and the constants' data.
void tv_plan_move(tv_plan_mover *mover, tv_plan **plan);

// A copy that shares only the kernels and the constants' data.
tv_plan *tv_plan_copy(tv_arena *arena, const tv_plan *plan);

#endif
