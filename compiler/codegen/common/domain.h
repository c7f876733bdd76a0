// The iteration domain of a loop nest: its axes, and how the body accesses memory along each. These are found
// by trials, which emit the body into a throwaway kernel and inspect its indices.
//
// A domain starts with as few axes as possible. Wherever an index would divide an axis's counter, the axis is
// split in two. So the loops have no such divisions, and axes that all accesses traverse together stay one
// loop.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_DOMAIN_H
#define TRIVET_COMPILER_CODEGEN_COMMON_DOMAIN_H

#include "compiler/codegen/common/emitter.h"

// Emits the work for the elements at `index`, which is flat within the domain.
typedef void tv_loop_body(tv_emitter *emitter, const tv_index *index, void *context);

typedef struct {
  int64_t size, stride;
  bool is_serial; // one task runs all of it, in order
  bool is_scalar; // it may not be the vector axis
  bool is_narrow; // vectors along it are one register wide
  int origin;     // the number of the axis that it was split from
  int step;       // if not 0, the body takes so many iterations at once, as lanes; not for the vector axis

  // What the last trial showed.
  int contiguous_accesses;         // those that step by one element along it
  int narrowest_bits, widest_bits; // of their elements
  int64_t alignment;               // in elements: all their runs start at multiples of it; 0 if only at 0
  int scattered_accesses;          // those that would take an instruction for each lane
  int shuffles;                    // about how many the accesses with small steps would take
  TV_LIST(int64_t) borders;        // ascending: where a padding or a concatenation changes
} tv_axis;

// An axis's counter is shifted and then brought within 0 and `last`, as padding does.
typedef struct {
  int64_t shift, last;
} tv_counter_clamp;

// A load at `offset` plus a multiple of each axis's clamped counter.
typedef struct {
  const tv_value *value;
  int64_t offset;
  const int64_t *steps;
  const tv_counter_clamp *clamps;
  bool is_padded; // or else the clamps change nothing
} tv_regular_load;

typedef struct {
  int64_t offset;         // the index at which every counter is zero
  TV_LIST(tv_axis) axes;  // outermost first; none has size 1
  int interleaved_stores; // the body makes stores with this step contiguous; or 0
  int join_cycles;        // to join the lanes, where a serial axis is the vector axis
  bool narrows_vectors;   // where that gives more tasks

  // What the last trial showed.
  int inst_count, inner_inst_count, access_count;
  int longest_path;                             // the critical path, in instructions of the innermost loop
  int widest_element_bytes, widest_value_bytes; // in memory, and in registers
  bool computes_in_f64;
  TV_LIST(tv_regular_load) regular_loads;
} tv_domain;

void tv_domain_add_axis(tv_arena *arena, tv_domain *domain, tv_axis axis);
// `like` supplies the fusion and the target; nothing is emitted into it.
void tv_domain_refine(tv_domain *domain, const tv_emitter *like, tv_loop_body *body, void *context);

// The body of a fusion with no root, which takes no context, and its refined domain.
tv_loop_body tv_emit_map_element;
tv_domain tv_map_domain(const tv_emitter *like);

#endif
