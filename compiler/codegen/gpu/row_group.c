#include "compiler/codegen/gpu/row_group.h"

#include "base/integers.h"

enum {
  ROUNDS = 2,
  // So many adjacent work-items coalesce their loads into one transaction.
  WHOLE_TRANSACTION = 32,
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

tv_row_group tv_choose_row_group(const tv_emitter *emitter, const tv_accumulators *accumulators, int64_t rows,
                                 int64_t length, int min_item_elements, bool is_adjacent) {
  const tv_target *target = emitter->target;
  int items = target->hardware.max_group_size;
  while (items > 1 && exchange_bytes(accumulators, items) > target->hardware.max_scratch_bytes)
    items /= 2;
  int64_t largest = tv_min(items, tv_row_group_size(target, is_adjacent ? 1 : rows));
  int size = 1;
  while (size < largest && length >= 2LL * size * min_item_elements &&
         (rows < target->hardware.worker_count / size || (is_adjacent && size < WHOLE_TRANSACTION)))
    size *= 2;
  return (tv_row_group){.size = size, .count = items / size, .is_adjacent = is_adjacent};
}

const tv_index *tv_emit_row_groups(tv_emitter *emitter, tv_row_group *group, int64_t rows) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *item = tv_emit_work_items(emitter, group->size * group->count);
  group->number = tv_index_digit(indexer, item, group->is_adjacent ? group->size : 1, group->count);
  group->rank = tv_index_digit(indexer, item, group->is_adjacent ? 1 : group->count, group->size);
  const tv_index *task = tv_emit_tasks(emitter, tv_ceil_divide(rows, group->count));
  return tv_index_add(indexer, group->number, task, group->count);
}

tv_exchange tv_open_exchange(tv_emitter *emitter, const tv_row_group *group,
                             const tv_accumulator *accumulator) {
  tv_exchange exchange = {group, accumulator,
                          TV_NEW_ARRAY(emitter->arena, tv_kernel_buffer *, accumulator->count)};
  for (int i = 0; i < accumulator->count; i++)
    exchange.buffers[i] =
        tv_k_scratch(&emitter->builder, tv_stored_element(tv_result(accumulator->node, i)->type->element),
                     (int64_t)ROUNDS * group->size * group->count);
  return exchange;
}

static tv_inst *place_of(tv_emitter *emitter, const tv_row_group *group, int round, const tv_index *rank) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *item = group->is_adjacent ? tv_index_add(indexer, rank, group->number, group->size)
                                            : tv_index_add(indexer, group->number, rank, group->count);
  return tv_index_emit(
      indexer, tv_index_offset(indexer, item, (int64_t)(round % ROUNDS) * group->size * group->count));
}

void tv_exchange_store(tv_emitter *emitter, const tv_exchange *exchange, int round, tv_inst *const *values) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_inst *place = place_of(emitter, exchange->group, round, exchange->group->rank);
  for (int i = 0; i < exchange->accumulator->count; i++)
    tv_k_store(builder, exchange->buffers[i], place,
               tv_k_convert(builder, values[i], exchange->buffers[i]->element));
}

tv_inst **tv_exchange_load(tv_emitter *emitter, const tv_exchange *exchange, int round,
                           const tv_index *rank) {
  const tv_accumulator *accumulator = exchange->accumulator;
  tv_inst *place = place_of(emitter, exchange->group, round, rank);
  tv_inst **values = TV_NEW_ARRAY(emitter->arena, tv_inst *, accumulator->count);
  for (int i = 0; i < accumulator->count; i++)
    values[i] = tv_emit_from_stored(emitter, tv_k_load(&emitter->builder, exchange->buffers[i], place, 1),
                                    tv_result(accumulator->node, i)->type->element);
  return values;
}

// Joins `length` accumulators, stored by ranks `spacing` apart.
static void join_run(tv_emitter *emitter, const tv_exchange *exchange, int round, int length, int spacing) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_accumulator *accumulator = exchange->accumulator;
  const tv_index *first = tv_index_scale(indexer, exchange->group->rank, (int64_t)length * spacing);
  tv_set_accumulators(emitter, accumulator, tv_exchange_load(emitter, exchange, round, first));
  const tv_index *next =
      tv_emit_for(emitter, tv_index_constant(indexer, 1), tv_index_constant(indexer, length));
  tv_inst **others = tv_exchange_load(emitter, exchange, round, tv_index_add(indexer, first, next, spacing));
  tv_set_accumulators(
      emitter, accumulator,
      tv_join_accumulators(emitter, accumulator, tv_get_accumulators(emitter, accumulator), others));
  tv_emit_end(emitter);
}

// Joins the accumulators of adjacent ranks by sub-group shuffles, into the first of them. Returns how many
// ranks each result covers.
static int join_subgroups(tv_emitter *emitter, const tv_row_group *group, const tv_accumulators *all) {
  int subgroup_size = emitter->target->hardware.subgroup_size;
  int stride = group->is_adjacent ? 1 : group->count;
  int joined = 1;
  for (;
       group->size * group->count >= subgroup_size && joined < group->size && joined * stride < subgroup_size;
       joined *= 2) {
    for (int a = 0; a < all->count; a++) {
      const tv_accumulator *accumulator = &all->items[a];
      tv_inst **own = tv_get_accumulators(emitter, accumulator);
      tv_inst **others = TV_NEW_ARRAY(emitter->arena, tv_inst *, accumulator->count);
      for (int i = 0; i < accumulator->count; i++)
        others[i] = tv_k_shuffle_xor(&emitter->builder, own[i], joined * stride);
      tv_set_accumulators(emitter, accumulator, tv_join_accumulators(emitter, accumulator, own, others));
    }
  }
  return joined;
}

void tv_join_row_group(tv_emitter *emitter, const tv_row_group *group, const tv_accumulators *accumulators) {
  int spacing = join_subgroups(emitter, group, accumulators);
  if (spacing == group->size)
    return;
  tv_exchange *exchanges = TV_NEW_ARRAY(emitter->arena, tv_exchange, accumulators->count);
  for (int a = 0; a < accumulators->count; a++)
    exchanges[a] = tv_open_exchange(emitter, group, &accumulators->items[a]);
  for (int left = group->size / spacing, round = 0; left > 1; round++, spacing = 1) {
    for (int a = 0; a < accumulators->count; a++)
      tv_exchange_store(emitter, &exchanges[a], round, tv_get_accumulators(emitter, &accumulators->items[a]));
    tv_k_barrier(&emitter->builder);
    int run = left > 2 * FAN_IN ? FAN_IN : left;
    left /= run;
    tv_emit_if(emitter, tv_index_emit_less(&emitter->indexer, group->rank, left));
    for (int a = 0; a < accumulators->count; a++)
      join_run(emitter, &exchanges[a], round, run, spacing);
    tv_emit_end(emitter);
  }
}
