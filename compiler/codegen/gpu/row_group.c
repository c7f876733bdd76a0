#include "compiler/codegen/gpu/row_group.h"

#include "base/integers.h"
#include "compiler/cost/accesses.h"

enum {
  ROUNDS = 2,
  // So many accumulators are joined between two barriers.
  FAN_IN = 8,
};

static int64_t exchange_bytes(const tv_accumulators *all, int items) {
  int64_t bytes = 0;
  for (int a = 0; a < all->count; a++)
    for (int i = 0; i < all->items[a].count; i++) {
      tv_element element = tv_stored_element(tv_result(all->items[a].node, i)->type->element);
      bytes += tv_round_up((int64_t)ROUNDS * items * tv_elements[element].bytes, 64);
    }
  return bytes;
}

bool tv_can_exchange_lanes(const tv_emitter *emitter, const tv_accumulators *accumulators, int lanes) {
  const tv_hardware *hardware = &emitter->target->hardware;
  return exchange_bytes(accumulators, hardware->max_group_size * lanes) <= hardware->max_scratch_bytes;
}

tv_row_group tv_choose_row_group(const tv_emitter *emitter, const tv_accumulators *accumulators,
                                 tv_row_work work) {
  const tv_hardware *hardware = &emitter->target->hardware;
  int items = hardware->max_group_size;
  while (items > 1 && exchange_bytes(accumulators, items * work.lanes) > hardware->max_scratch_bytes)
    items /= 2;
  int64_t neighbours = tv_round_up_to_power_of_two(tv_min(work.rows, work.least_neighbours));
  int64_t largest = tv_min(items, hardware->max_group_size / neighbours);
  int size = 1;
  while (size < largest && work.length >= 2LL * size * work.min_item_steps &&
         (work.rows < hardware->worker_count / size || (work.is_adjacent && size < TV_MOST_COALESCED_ITEMS)))
    size *= 2;
  return (tv_row_group){
      .size = size, .count = items / size, .is_adjacent = work.is_adjacent, .lanes = work.lanes};
}

const tv_index *tv_emit_row_groups(tv_emitter *emitter, tv_row_group *group, int64_t rows) {
  tv_indexer *indexer = &emitter->indexer;
  if (group->size == 1) {
    group->number = group->rank = tv_index_constant(indexer, 0);
    return tv_emit_tasks(emitter, rows);
  }
  const tv_index *item = tv_emit_work_items(emitter, group->size * group->count);
  group->number = tv_index_coordinate(indexer, item, group->is_adjacent ? group->size : 1, group->count);
  group->rank = tv_index_coordinate(indexer, item, group->is_adjacent ? 1 : group->count, group->size);
  const tv_index *task = tv_emit_tasks(emitter, tv_ceil_divide(rows, group->count));
  return tv_index_add(indexer, group->number, task, group->count);
}

static tv_inst *place_of(tv_emitter *emitter, const tv_exchange *exchange, const tv_index *rank) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_row_group *group = exchange->group;
  const tv_index *item = group->is_adjacent ? tv_index_add(indexer, rank, group->number, exchange->ranks)
                                            : tv_index_add(indexer, group->number, rank, group->count);
  item = tv_index_offset(indexer, item, (int64_t)(exchange->round % ROUNDS) * exchange->ranks * group->count);
  return tv_index_emit(indexer, tv_index_scale(indexer, item, group->lanes));
}

static void allocate(tv_emitter *emitter, tv_exchange *exchange, int rounds) {
  const tv_accumulator *accumulator = exchange->accumulator;
  int64_t count = (int64_t)rounds * exchange->ranks * exchange->group->count * exchange->group->lanes;
  exchange->buffers = TV_NEW_ARRAY(emitter->arena, tv_kernel_buffer *, accumulator->count);
  for (int i = 0; i < accumulator->count; i++)
    exchange->buffers[i] = tv_k_scratch(
        &emitter->builder, tv_stored_element(tv_result(accumulator->node, i)->type->element), count);
}

static void store(tv_emitter *emitter, const tv_exchange *exchange, const tv_index *rank,
                  tv_inst *const *values) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_inst *place = place_of(emitter, exchange, rank);
  for (int i = 0; i < exchange->accumulator->count; i++)
    tv_k_store(builder, exchange->buffers[i], place,
               tv_k_convert(builder, values[i], exchange->buffers[i]->element));
}

static tv_inst **load(tv_emitter *emitter, const tv_exchange *exchange, const tv_index *rank) {
  const tv_accumulator *accumulator = exchange->accumulator;
  tv_inst *place = place_of(emitter, exchange, rank);
  tv_inst **values = TV_NEW_ARRAY(emitter->arena, tv_inst *, accumulator->count);
  for (int i = 0; i < accumulator->count; i++)
    values[i] = tv_emit_from_stored(
        emitter, tv_k_load(&emitter->builder, exchange->buffers[i], place, exchange->group->lanes),
        tv_result(accumulator->node, i)->type->element);
  return values;
}

// The bit in which the numbers of work-items differ, if their ranks differ in the bit `distance` and they
// share a sub-group. Otherwise 0.
static int shuffle_mask(const tv_emitter *emitter, const tv_row_group *group, int distance) {
  int subgroup_size = emitter->target->hardware.subgroup_size;
  int mask = group->is_adjacent ? distance : distance * group->count;
  return group->size * group->count >= subgroup_size && mask < subgroup_size ? mask : 0;
}

static tv_inst **shuffle(tv_emitter *emitter, tv_inst *const *values, int count, int mask) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_inst **others = TV_NEW_ARRAY(emitter->arena, tv_inst *, count);
  for (int i = 0; i < count; i++) {
    tv_inst *scalars[TV_MAX_LANES] = {0};
    for (int lane = 0; lane < values[i]->type.lanes; lane++)
      scalars[lane] = tv_k_shuffle_xor(builder, tv_k_lanes(builder, values[i], lane, 1), mask);
    others[i] = tv_k_vector(builder, scalars, values[i]->type.lanes);
  }
  return others;
}

tv_inst **tv_exchange_with_partner(tv_emitter *emitter, tv_exchange *exchange, tv_inst *const *values,
                                   int distance) {
  tv_indexer *indexer = &emitter->indexer;
  int mask = shuffle_mask(emitter, exchange->group, distance);
  if (mask)
    return shuffle(emitter, values, exchange->accumulator->count, mask);
  if (!exchange->buffers)
    allocate(emitter, exchange, ROUNDS);
  const tv_index *rank = exchange->group->rank;
  store(emitter, exchange, rank, values);
  tv_k_barrier(&emitter->builder);
  tv_inst *partner = tv_k_binary(&emitter->builder, TV_K_XOR, tv_index_emit(indexer, rank),
                                 tv_k_index(&emitter->builder, distance));
  tv_inst **others = load(emitter, exchange, tv_index_value(indexer, partner, 0, exchange->ranks - 1));
  exchange->round++;
  return others;
}

void tv_finish_exchanges(tv_emitter *emitter, const tv_exchange *exchange) {
  if (exchange->round % ROUNDS)
    tv_k_barrier(&emitter->builder);
}

// Joins the `length` accumulators from this work-item's rank times that.
static void join_run(tv_emitter *emitter, const tv_exchange *exchange, const tv_index *rank, int length) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_accumulator *accumulator = exchange->accumulator;
  const tv_index *first = tv_index_scale(indexer, rank, length);
  tv_set_accumulators(emitter, accumulator, load(emitter, exchange, first));
  const tv_index *next =
      tv_emit_for(emitter, tv_index_constant(indexer, 1), tv_index_constant(indexer, length));
  tv_inst **others = load(emitter, exchange, tv_index_add(indexer, first, next, 1));
  tv_set_accumulators(
      emitter, accumulator,
      tv_join_accumulators(emitter, accumulator, tv_get_accumulators(emitter, accumulator), others));
  tv_emit_end(emitter);
}

// Joins the accumulators of adjacent ranks by sub-group shuffles, into the first of them. Returns how many
// ranks each result covers.
static int join_subgroups(tv_emitter *emitter, const tv_row_group *group, const tv_accumulators *all) {
  int joined = 1;
  for (; joined < group->size && shuffle_mask(emitter, group, joined); joined *= 2) {
    for (int a = 0; a < all->count; a++) {
      const tv_accumulator *accumulator = &all->items[a];
      tv_inst **own = tv_get_accumulators(emitter, accumulator);
      tv_inst **others = shuffle(emitter, own, accumulator->count, shuffle_mask(emitter, group, joined));
      tv_set_accumulators(emitter, accumulator, tv_join_accumulators(emitter, accumulator, own, others));
    }
  }
  return joined;
}

void tv_join_row_group(tv_emitter *emitter, const tv_row_group *group, const tv_accumulators *accumulators) {
  tv_indexer *indexer = &emitter->indexer;
  int spacing = join_subgroups(emitter, group, accumulators), left = group->size / spacing;
  if (left == 1)
    return;
  tv_exchange *exchanges = TV_NEW_ARRAY(emitter->arena, tv_exchange, accumulators->count);
  for (int a = 0; a < accumulators->count; a++) {
    exchanges[a] = (tv_exchange){.group = group, .accumulator = &accumulators->items[a], .ranks = left};
    allocate(emitter, &exchanges[a], left > 2 * FAN_IN ? ROUNDS : 1);
  }
  tv_emit_if(emitter, tv_index_emit_less(indexer, tv_index_remainder(indexer, group->rank, spacing), 1));
  const tv_index *rank = tv_index_quotient(indexer, group->rank, spacing);
  while (left > 1) {
    for (int a = 0; a < accumulators->count; a++)
      store(emitter, &exchanges[a], rank, tv_get_accumulators(emitter, &accumulators->items[a]));
    tv_emit_end(emitter);
    tv_k_barrier(&emitter->builder);
    int run = left > 2 * FAN_IN ? FAN_IN : left;
    left /= run;
    rank = tv_emit_if_below(emitter, group->rank, left);
    for (int a = 0; a < accumulators->count; a++) {
      join_run(emitter, &exchanges[a], rank, run);
      exchanges[a].round++;
    }
  }
  tv_emit_end(emitter);
}
