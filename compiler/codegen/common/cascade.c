#include "compiler/codegen/common/cascade.h"

#include "base/integers.h"

void tv_cascade_add_sum(tv_emitter *emitter, tv_cascade *cascade, tv_inst *variable) {
  if (!tv_is_float(variable->type.element))
    return;
  TV_PUSH(emitter->arena, &cascade->variables, variable);
  TV_PUSH(emitter->arena, &cascade->identities, tv_k_bits(&emitter->builder, variable->type.element, 0));
}

typedef struct {
  int levels;
  int64_t inner_steps, outer_steps; // of an innermost and an outermost block
} blocking;

static blocking choose_blocks(const tv_cascade *cascade, int64_t steps, int64_t terms_per_step) {
  blocking blocks = {.inner_steps = tv_max(cascade->sizes.terms / terms_per_step, 1)};
  if (!cascade->variables.count || steps <= blocks.inner_steps)
    return blocks;
  blocks.outer_steps = blocks.inner_steps;
  for (blocks.levels = 1; tv_ceil_divide(steps, blocks.outer_steps) > cascade->sizes.fan_in; blocks.levels++)
    blocks.outer_steps *= cascade->sizes.fan_in;
  return blocks;
}

int64_t tv_cascade_terms(const tv_cascade *cascade, int64_t steps, int64_t terms_per_step) {
  blocking blocks = choose_blocks(cascade, steps, terms_per_step);
  return blocks.levels ? tv_ceil_divide(steps, blocks.outer_steps) : steps * terms_per_step;
}

static tv_inst **get_accumulators(tv_emitter *emitter, const tv_cascade *cascade) {
  tv_inst **values = TV_NEW_ARRAY(emitter->arena, tv_inst *, cascade->variables.count);
  for (int i = 0; i < cascade->variables.count; i++)
    values[i] = tv_k_get(&emitter->builder, cascade->variables.items[i]);
  return values;
}

static void set_accumulators(tv_emitter *emitter, const tv_cascade *cascade, tv_inst *const *values) {
  for (int i = 0; i < cascade->variables.count; i++)
    tv_k_set(&emitter->builder, cascade->variables.items[i], values[i]);
}

static tv_inst **join(tv_emitter *emitter, const tv_cascade *cascade, tv_inst *const *earlier,
                      tv_inst *const *later) {
  if (cascade->join)
    return cascade->join(emitter, cascade->context, earlier, later);
  tv_inst **sums = TV_NEW_ARRAY(emitter->arena, tv_inst *, cascade->variables.count);
  for (int i = 0; i < cascade->variables.count; i++)
    sums[i] = tv_k_binary(&emitter->builder, TV_K_ADD, earlier[i], later[i]);
  return sums;
}

tv_cascade_loop tv_open_cascade(tv_emitter *emitter, tv_cascade *cascade, int64_t steps,
                                int64_t terms_per_step) {
  tv_indexer *indexer = &emitter->indexer;
  blocking blocks = choose_blocks(cascade, steps, terms_per_step);
  int64_t size = blocks.levels ? blocks.outer_steps : 1;
  const tv_index *number = tv_emit_count(emitter, tv_ceil_divide(steps, size));
  for (int level = blocks.levels; level > 0; level--) {
    tv_inst **before = get_accumulators(emitter, cascade);
    TV_PUSH(emitter->arena, &cascade->outer, before);
    set_accumulators(emitter, cascade, cascade->identities.items);
    int64_t parts = level > 1 ? cascade->sizes.fan_in : blocks.inner_steps;
    size /= parts;
    const tv_index *begin = tv_index_scale(indexer, number, parts);
    const tv_index *end = tv_index_offset(indexer, begin, parts);
    number = tv_emit_for(emitter, begin, tv_index_clamp(indexer, end, tv_ceil_divide(steps, size)));
  }
  return (tv_cascade_loop){number, blocks.levels};
}

tv_cascade_loop tv_open_dynamic_cascade(tv_emitter *emitter, tv_cascade *cascade, const tv_index *steps,
                                        int64_t terms_per_step) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *zero = tv_index_constant(indexer, 0);
  blocking blocks = choose_blocks(cascade, steps->max, terms_per_step);
  if (!blocks.levels)
    return (tv_cascade_loop){tv_emit_for(emitter, zero, steps), 0};
  int64_t size = blocks.inner_steps;
  const tv_index *count = tv_index_quotient(indexer, tv_index_offset(indexer, steps, size - 1), size);
  const tv_index *begin = tv_index_scale(indexer, tv_emit_for(emitter, zero, count), size);
  tv_inst **before = get_accumulators(emitter, cascade);
  TV_PUSH(emitter->arena, &cascade->outer, before);
  set_accumulators(emitter, cascade, cascade->identities.items);
  tv_inst *end = tv_k_binary(&emitter->builder, TV_K_MIN, tv_index_emit(indexer, steps),
                             tv_index_emit(indexer, tv_index_offset(indexer, begin, size)));
  return (tv_cascade_loop){tv_emit_for(emitter, begin, tv_index_value(indexer, end, 1, steps->max)), 1};
}

void tv_close_cascade(tv_emitter *emitter, tv_cascade *cascade, tv_cascade_loop loop) {
  tv_emit_end(emitter);
  for (int level = 0; level < loop.levels; level++) {
    tv_inst **before = cascade->outer.items[--cascade->outer.count];
    set_accumulators(emitter, cascade, join(emitter, cascade, before, get_accumulators(emitter, cascade)));
    tv_emit_end(emitter);
  }
}

tv_inst **tv_cascade_prefix(tv_emitter *emitter, const tv_cascade *cascade, tv_inst **values) {
  for (int level = cascade->outer.count - 1; level >= 0; level--)
    values = join(emitter, cascade, cascade->outer.items[level], values);
  return values;
}
