// A slot is a piece of memory that one or more values use one after another, like a virtual register. Steps
// name slots until all live intervals are known; then buffer assignment gives each an arena and an offset.
#ifndef TRIVET_COMPILER_SCHEDULE_MEMORY_BUFFER_ASSIGNMENT_H
#define TRIVET_COMPILER_SCHEDULE_MEMORY_BUFFER_ASSIGNMENT_H

#include "base/target.h"
#include "compiler/ir/graph.h"
#include "program/plan/plan.h"

typedef struct tv_slot {
  int id;
  int64_t bytes;
  tv_place place;        // TV_SPACE_ARENA until buffer assignment
  int first, last;       // its live interval, inclusive; `last` is 0 while it is unused
  const tv_block *owner; // the block whose steps may overwrite it, if any
  const tv_value *value; // the first that it holds, where that is known
  bool is_on_host;       // until tv_spill, only where the program says so
  bool is_swapped;       // it is double-buffered, and so swaps memory with others at run time
  struct tv_slot *merged_into;
  const struct tv_slot *table;           // whose entry it is, if its place is at a cursor
  TV_LIST(struct tv_slot *) may_overlay; // inputs of its first step that it may overwrite
} tv_slot;

typedef TV_LIST(tv_slot *) tv_slots;

// Gives the temporaries their places, and sets the plan's arenas.
void tv_assign_buffers(tv_arena *arena, const tv_slots *slots, const tv_target *target, tv_plan *plan);

#endif
