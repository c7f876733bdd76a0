// Address arithmetic for both code generators: reassociation, CSE and loop-invariant code motion, without a
// loop pass. An index is linearized into a constant and a sum of multiples of other values. A code generator
// adds those terms to the buffer's address outermost first, each in the block that defines it, and the
// constant last, where it folds into the instruction. So accesses that differ by a constant share one
// register.
#ifndef TRIVET_CPU_ADDRESSES_H
#define TRIVET_CPU_ADDRESSES_H

#include "base/map.h"
#include "program/kernel/kernel.h"

enum { TV_MAX_TERMS = 12 };

// Arithmetic on indices wraps, so these are unsigned.
typedef struct {
  const tv_inst *value;
  uint64_t factor;
} tv_term;

typedef struct {
  uint64_t constant;
  int count;
  tv_term terms[TV_MAX_TERMS];
} tv_byte_offset;

typedef struct {
  tv_arena *arena;
  tv_map partial_addresses;
  // By instruction.
  const struct tv_linear_index **indices;
  bool *is_needed; // false for arithmetic that only addresses use, since they do their own
} tv_address_plan;

tv_address_plan tv_plan_addresses(tv_arena *arena, const tv_kernel *kernel);
// The trip count of a `for`; 0 if it is not known.
int64_t tv_known_trip_count(const tv_address_plan *plan, const tv_inst *loop);
// For a load, store or prefetch: from the start of its argument, or of all the scratch.
tv_byte_offset tv_offset_of_access(const tv_address_plan *plan, const tv_inst *access);
const tv_inst_block *tv_defining_block(tv_term term);
// Where a code generator keeps its value for the pointer plus the term; with no pointer, for the term itself.
void **tv_partial_address(tv_address_plan *plan, const void *pointer, tv_term term);

#endif
