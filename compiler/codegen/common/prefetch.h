// Prefetches the memory behind values that the emitter has computed, whatever views and conversions they went
// through. Values that were emitted only for this are then dead, and cost nothing.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_PREFETCH_H
#define TRIVET_COMPILER_CODEGEN_COMMON_PREFETCH_H

#include "compiler/codegen/common/emitter.h"

// The instructions of the open block that some values need.
typedef struct {
  tv_arena *arena;
  const tv_inst_block *block;
  tv_map seen;
  TV_LIST(tv_inst *) insts;
} tv_inst_search;

static inline tv_inst_search tv_begin_inst_search(const tv_emitter *emitter) {
  return (tv_inst_search){.arena = emitter->arena, .block = emitter->builder.block};
}

// Adds those for one more value, which may be NULL.
void tv_find_insts(tv_inst_search *search, tv_inst *inst);

// Prefetches what these values load within the open block, or what lies so many bytes further. NULLs are
// skipped. Unless `like` is NULL, only the arrays that it loads there count.
void tv_prefetch_loads(tv_emitter *emitter, tv_inst *const *values, int count, int ahead_bytes,
                       tv_inst *like);

#endif
