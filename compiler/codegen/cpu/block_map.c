// Superword-level vectorization. The last axes form a block, which is unrolled into vectors that follow the
// results' order across its rows. Each lane's place in the block is then a constant, so a transpose, a
// broadcast or a padding within it is a fixed shuffle of a few loads:
//
//   parallel for each block, or a few of them:
//     unrolled for each vector of it: output[vector] = f(shuffle(input[...]), ...)
#include "compiler/codegen/cpu/block_map.h"

#include "base/integers.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/cost/loops.h"

#include <math.h>

typedef struct {
  int outer_axes;
  int64_t size; // of a block
  int lanes;
  int blocks;    // that are taken at once
  double cycles; // for each block
  int inst_count;
} blocking;

// `index` has a lane for each block.
static void emit_blocks(tv_emitter *emitter, const tv_index *index, void *context) {
  const blocking *plan = context;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *first = tv_index_in_lane(indexer, index, 0);
  int64_t count = plan->size * index->lanes;
  for (int64_t done = 0; done < count; done += plan->lanes) {
    const tv_index *lanes = tv_index_lane(indexer, (int)tv_min(plan->lanes, count - done));
    tv_emit_map_element(emitter, tv_index_add(indexer, tv_index_offset(indexer, first, done), lanes, 1),
                        NULL);
  }
}

static double cycles_of(const tv_inst *inst, const tv_target *target) {
  int lanes = inst->type.lanes;
  double registers = (double)tv_ceil_divide((int64_t)lanes * tv_elements[inst->type.element].bytes,
                                            target->hardware.vector_bytes);
  if (inst->op == TV_K_VECTOR)
    return lanes / 2.0;
  if (inst->op == TV_K_SHUFFLE)
    return registers / 2;
  if (inst->op == TV_K_LOAD || inst->op == TV_K_STORE)
    return registers * __builtin_popcount((unsigned)lanes) / (inst->op == TV_K_LOAD ? 3 : 1.5);
  bool is_offset = inst->op == TV_K_ADD && lanes == 1 && inst->operands[1]->op == TV_K_CONSTANT;
  return is_offset ? 0 : registers / 3;
}

// Opens a loop over the longest segment of an axis, `step` iterations at a time.
static const tv_index *open_interior(tv_emitter *trial, const tv_axis *axis, int step) {
  int64_t start = 0, length = 0;
  for (int i = 0; i <= axis->borders.count; i++) {
    int64_t from = i ? axis->borders.items[i - 1] : 0;
    int64_t to = i < axis->borders.count ? axis->borders.items[i] : axis->size;
    if (to - from > length) {
      start = from;
      length = to - from;
    }
  }
  tv_indexer *indexer = &trial->indexer;
  if (length < 2LL * step)
    return step > 1 ? NULL : tv_emit_count(trial, axis->size);
  return tv_index_add(indexer, tv_index_offset(indexer, tv_index_lane(indexer, step), start),
                      tv_emit_count(trial, length / step), step);
}

static blocking measure(const tv_emitter *like, const tv_domain *whole, blocking plan) {
  plan.cycles = INFINITY;
  if (tv_ceil_divide(plan.size * plan.blocks, plan.lanes) * whole->inner_inst_count > TV_MAX_BLOCK_INSTS)
    return plan;
  tv_emitter *trial = tv_emitter_create(like->arena, like->fusion, like->target);
  const tv_index *index = tv_index_constant(&trial->indexer, 0);
  for (int i = 0; i < plan.outer_axes; i++) {
    const tv_axis *axis = &whole->axes.items[i];
    const tv_index *place = open_interior(trial, axis, i == plan.outer_axes - 1 ? plan.blocks : 1);
    if (!place)
      return plan;
    index = tv_index_add(&trial->indexer, index, place, axis->stride);
  }
  emit_blocks(trial, index, &plan);
  const tv_inst_block *body = trial->builder.block;
  plan.inst_count = tv_kernel_finish(&trial->builder)->inst_count;
  double cycles = 1;
  for (int i = 0; i < body->insts.count; i++)
    cycles += cycles_of(body->insts.items[i], like->target);
  plan.cycles = plan.inst_count <= TV_MAX_BLOCK_INSTS ? cycles / plan.blocks : INFINITY;
  return plan;
}

static blocking choose_blocking(const tv_emitter *emitter, const tv_domain *whole) {
  int bytes = (int)tv_max(whole->widest_element_bytes, whole->widest_value_bytes);
  blocking one = {.outer_axes = whole->axes.count, .size = 1, .blocks = 1, .cycles = INFINITY};
  one.lanes = tv_shuffled_lanes(emitter->target, bytes);
  while (one.outer_axes > 1 &&
         one.size * whole->axes.items[one.outer_axes - 1].size <= (int64_t)TV_MAX_BLOCK_VECTORS * one.lanes)
    one.size *= whole->axes.items[--one.outer_axes].size;
  if (one.size == 1 || one.lanes < 2)
    return one;
  blocking filled = one;
  filled.blocks = one.lanes / (int)tv_max(tv_gcd(one.size, one.lanes), 1);
  one = measure(emitter, whole, one);
  if (filled.blocks == 1 || one.size * filled.blocks > (int64_t)TV_MAX_BLOCK_VECTORS * one.lanes)
    return one;
  filled = measure(emitter, whole, filled);
  return filled.cycles < one.cycles ? filled : one;
}

bool tv_try_block_map(tv_emitter *emitter, const tv_domain *whole, double rival_cycles) {
  blocking plan = choose_blocking(emitter, whole);
  if (100 * plan.cycles > TV_MAX_BLOCK_COST_PERCENT * rival_cycles * (double)plan.size)
    return false;
  tv_domain domain = *whole;
  domain.axes.count = plan.outer_axes;
  domain.inst_count = plan.inst_count;
  domain.inner_inst_count = (int)(3 * plan.cycles);
  domain.access_count *= (int)plan.size;
  for (int i = 0; i < domain.axes.count; i++)
    domain.axes.items[i].is_scalar = true;
  domain.axes.items[domain.axes.count - 1].step = plan.blocks;
  tv_schedule schedule = tv_schedule_refined(emitter, &domain);
  tv_emit_parallel_loops(emitter, &schedule, emit_blocks, &plan);
  return true;
}
