#include "compiler/codegen/gpu/row_group.h"

#include "base/integers.h"

enum {
  ROUNDS = 2,
  // Neighbours that read neighbouring elements are served by one transaction.
  WHOLE_TRANSACTION = 32,
  // So many totals are joined between two barriers.
  FAN_IN = 8,
};

static int64_t exchange_bytes(const tv_accumulators *all, int members) {
  int64_t bytes = 0;
  for (int a = 0; a < all->count; a++)
    for (int i = 0; i < all->items[a].count; i++) {
      tv_element element = tv_stored_element(tv_result(all->items[a].node, i)->type->element);
      bytes += tv_round_up((int64_t)ROUNDS * members * tv_elements[element].bytes, 64);
    }
  return bytes;
}

tv_row_group tv_choose_row_group(const tv_emitter *emitter, const tv_accumulators *totals, int64_t rows,
                                 int64_t length, int least_share, bool is_adjacent) {
  const tv_target *target = emitter->target;
  int members = target->hardware.max_group_size;
  while (members > 1 && exchange_bytes(totals, members) > target->hardware.max_scratch_bytes)
    members /= 2;
  int64_t largest = tv_min(members, tv_row_group_size(target, is_adjacent ? 1 : rows));
  int size = 1;
  while (size < largest && length >= 2LL * size * least_share &&
         (rows < target->hardware.worker_count / size || (is_adjacent && size < WHOLE_TRANSACTION)))
    size *= 2;
  return (tv_row_group){.size = size, .count = members / size, .is_adjacent = is_adjacent};
}

const tv_index *tv_emit_row_groups(tv_emitter *emitter, tv_row_group *team, int64_t rows) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *member = tv_emit_work_items(emitter, team->size * team->count);
  team->number = tv_index_digit(indexer, member, team->is_adjacent ? team->size : 1, team->count);
  team->rank = tv_index_digit(indexer, member, team->is_adjacent ? 1 : team->count, team->size);
  const tv_index *task = tv_emit_tasks(emitter, tv_ceil_divide(rows, team->count));
  return tv_index_add(indexer, team->number, task, team->count);
}

tv_exchange tv_open_exchange(tv_emitter *emitter, const tv_row_group *team, const tv_accumulator *totals) {
  tv_exchange exchange = {team, totals, TV_NEW_ARRAY(emitter->arena, tv_kernel_buffer *, totals->count)};
  for (int i = 0; i < totals->count; i++)
    exchange.buffers[i] =
        tv_k_scratch(&emitter->builder, tv_stored_element(tv_result(totals->node, i)->type->element),
                     (int64_t)ROUNDS * team->size * team->count);
  return exchange;
}

static tv_inst *place_of(tv_emitter *emitter, const tv_row_group *team, int round, const tv_index *rank) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *member = team->is_adjacent ? tv_index_add(indexer, rank, team->number, team->size)
                                             : tv_index_add(indexer, team->number, rank, team->count);
  return tv_index_emit(
      indexer, tv_index_offset(indexer, member, (int64_t)(round % ROUNDS) * team->size * team->count));
}

void tv_offer(tv_emitter *emitter, const tv_exchange *exchange, int round, tv_inst *const *values) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_inst *place = place_of(emitter, exchange->team, round, exchange->team->rank);
  for (int i = 0; i < exchange->totals->count; i++)
    tv_k_store(builder, exchange->buffers[i], place,
               tv_k_convert(builder, values[i], exchange->buffers[i]->element));
}

tv_inst **tv_take(tv_emitter *emitter, const tv_exchange *exchange, int round, const tv_index *rank) {
  const tv_accumulator *totals = exchange->totals;
  tv_inst *place = place_of(emitter, exchange->team, round, rank);
  tv_inst **values = TV_NEW_ARRAY(emitter->arena, tv_inst *, totals->count);
  for (int i = 0; i < totals->count; i++)
    values[i] = tv_emit_from_stored(emitter, tv_k_load(&emitter->builder, exchange->buffers[i], place, 1),
                                    tv_result(totals->node, i)->type->element);
  return values;
}

// The totals that are joined were offered by ranks `spacing` apart.
static void join_run(tv_emitter *emitter, const tv_exchange *exchange, int round, int length, int spacing) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_accumulator *totals = exchange->totals;
  const tv_index *first = tv_index_scale(indexer, exchange->team->rank, (int64_t)length * spacing);
  tv_set_accumulators(emitter, totals, tv_take(emitter, exchange, round, first));
  const tv_index *next =
      tv_emit_for(emitter, tv_index_constant(indexer, 1), tv_index_constant(indexer, length));
  tv_inst **others = tv_take(emitter, exchange, round, tv_index_add(indexer, first, next, spacing));
  tv_set_accumulators(emitter, totals,
                      tv_join_accumulators(emitter, totals, tv_get_accumulators(emitter, totals), others));
  tv_emit_end(emitter);
}

// Leaves the totals of neighbouring ranks with the first of them, and returns how many ranks each has.
static int join_subgroups(tv_emitter *emitter, const tv_row_group *team, const tv_accumulators *all) {
  int subgroup_size = emitter->target->hardware.subgroup_size;
  int stride = team->is_adjacent ? 1 : team->count;
  int joined = 1;
  for (; team->size * team->count >= subgroup_size && joined < team->size && joined * stride < subgroup_size;
       joined *= 2) {
    for (int a = 0; a < all->count; a++) {
      const tv_accumulator *totals = &all->items[a];
      tv_inst **own = tv_get_accumulators(emitter, totals);
      tv_inst **others = TV_NEW_ARRAY(emitter->arena, tv_inst *, totals->count);
      for (int i = 0; i < totals->count; i++)
        others[i] = tv_k_shuffle_xor(&emitter->builder, own[i], joined * stride);
      tv_set_accumulators(emitter, totals, tv_join_accumulators(emitter, totals, own, others));
    }
  }
  return joined;
}

void tv_join_row_group(tv_emitter *emitter, const tv_row_group *team, const tv_accumulators *totals) {
  int spacing = join_subgroups(emitter, team, totals);
  if (spacing == team->size)
    return;
  tv_exchange *exchanges = TV_NEW_ARRAY(emitter->arena, tv_exchange, totals->count);
  for (int a = 0; a < totals->count; a++)
    exchanges[a] = tv_open_exchange(emitter, team, &totals->items[a]);
  for (int left = team->size / spacing, round = 0; left > 1; round++, spacing = 1) {
    for (int a = 0; a < totals->count; a++)
      tv_offer(emitter, &exchanges[a], round, tv_get_accumulators(emitter, &totals->items[a]));
    tv_k_barrier(&emitter->builder);
    int run = left > 2 * FAN_IN ? FAN_IN : left;
    left /= run;
    tv_emit_if(emitter, tv_index_emit_less(&emitter->indexer, team->rank, left));
    for (int a = 0; a < totals->count; a++)
      join_run(emitter, &exchanges[a], round, run, spacing);
    tv_emit_end(emitter);
  }
}
