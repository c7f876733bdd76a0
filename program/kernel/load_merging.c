#include "program/kernel/load_merging.h"

#include "base/integers.h"
#include "program/kernel/alignment.h"
#include "program/kernel/inlining.h"

// A load's index as `base + offset`, with the block and buffer that its neighbours must share.
typedef struct {
  const tv_inst_block *block;
  const tv_kernel_buffer *buffer;
  const tv_inst *base;
  int64_t offset;
} place;

typedef struct {
  int lanes; // 0 if it is not merged
  int lane;
} merge;

typedef struct {
  tv_arena *arena;
  tv_kernel_builder builder;
  tv_map loads; // by place
  TV_LIST(const tv_inst *) candidates;
  merge *merges; // by instruction
} merger;

static place place_of(const tv_inst *load) {
  const tv_inst *index = load->operands[0];
  if (index->op == TV_K_ADD && index->operands[1]->op == TV_K_CONSTANT)
    return (place){load->block, load->buffer, index->operands[0], (int64_t)index->operands[1]->immediate};
  return (place){load->block, load->buffer, index, 0};
}

// Only loads from buffers that the kernel does not write can be moved.
static void find_candidates(merger *state, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    tv_inst *inst = block->insts.items[i];
    if (inst->body)
      find_candidates(state, inst->body);
    if (inst->op != TV_K_LOAD || inst->type.lanes > 1 || inst->buffer->is_scratch || inst->buffer->is_written)
      continue;
    place own = place_of(inst);
    *tv_map_place(state->arena, &state->loads, &own, sizeof own) = inst;
    TV_PUSH(state->arena, &state->candidates, inst);
  }
}

// Merges the loads of `lanes` elements from `first` on, if all are there and still free.
static bool merge_from(merger *state, const tv_inst *first, int lanes) {
  const tv_inst *members[TV_MAX_LANES] = {0};
  place next = place_of(first);
  for (int lane = 0; lane < lanes; lane++, next.offset++) {
    members[lane] = tv_map_find(&state->loads, &next, sizeof next);
    if (!members[lane] || state->merges[members[lane]->id].lanes)
      return false;
  }
  if (!tv_is_aligned_access(first, lanes))
    return false;
  for (int lane = 0; lane < lanes; lane++)
    state->merges[members[lane]->id] = (merge){lanes, lane};
  return true;
}

// The members of a merge build the same load, which the builder then shares.
static tv_inst *copy_access(void *context, const tv_inst *access, tv_inst **operands) {
  merger *state = context;
  tv_kernel_builder *builder = &state->builder;
  merge own = state->merges[access->id];
  if (!own.lanes)
    return tv_k_copy(builder, access, operands, access->buffer);
  place old = place_of(access);
  tv_inst *base = old.base == access->operands[0] ? operands[0] : operands[0]->operands[0];
  tv_inst *index = tv_k_binary(builder, TV_K_ADD, base, tv_k_index(builder, old.offset - own.lane));
  return tv_k_lanes(builder, tv_k_load(builder, access->buffer, index, own.lanes), own.lane, 1);
}

tv_kernel *tv_merge_adjacent_loads(tv_arena *arena, tv_kernel *kernel, int widest_bytes, int most_lanes) {
  merger state = {.arena = arena, .merges = TV_NEW_ARRAY(arena, merge, kernel->inst_count)};
  find_candidates(&state, kernel->body);
  bool has_merged = false;
  for (int lanes = most_lanes; lanes > 1; lanes /= 2) {
    for (int i = 0; i < state.candidates.count; i++) {
      const tv_inst *load = state.candidates.items[i];
      if (lanes * tv_elements[load->type.element].bytes <= widest_bytes)
        has_merged |= merge_from(&state, load, lanes);
    }
  }
  if (!has_merged)
    return kernel;
  tv_kernel_begin(&state.builder, arena, kernel->name);
  tv_kernel *merged = state.builder.kernel, empty = *merged;
  *merged = *kernel;
  merged->body = empty.body;
  merged->inst_count = empty.inst_count;
  merged->scratch = empty.scratch;
  merged->scratch_bytes = 0;
  tv_inline_task(&state.builder, kernel, tv_k_task(&state.builder), copy_access, &state);
  return tv_kernel_finish(&state.builder);
}
