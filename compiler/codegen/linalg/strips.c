#include "compiler/codegen/linalg/strips.h"

#include "base/integers.h"

tv_inst *tv_row_number(tv_emitter *emitter, const tv_index *index) {
  return tv_k_convert(&emitter->builder, tv_index_emit(&emitter->indexer, index), TV_I32);
}

static tv_strip_row begin_row(const tv_strip *strip, int turn, tv_inst *has_matrix, tv_element element) {
  tv_emitter *emitter = strip->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_index *index =
      tv_index_offset(&emitter->indexer, strip->rank, (int64_t)turn * strip->shape.group_size);
  tv_inst *is_inside = tv_index_emit_less(&emitter->indexer, index, strip->order);
  tv_strip_row row = {.index = tv_index_clamp(&emitter->indexer, index, strip->order - 1),
                      .number = tv_row_number(emitter, index),
                      .exists = tv_k_binary(builder, TV_K_AND, has_matrix, is_inside),
                      .entries = TV_NEW_ARRAY(emitter->arena, tv_inst *, strip->shape.width)};
  for (int column = 0; column < strip->shape.width; column++)
    row.entries[column] = tv_k_variable(builder, tv_k_bits(builder, element, 0));
  return row;
}

// Small matrices share a work-group, as far as their shared rows fit in half of its scratch.
static int count_teams(const tv_target *target, tv_strip_shape shape, tv_element element) {
  int count = (int)tv_max(target->hardware.max_group_size / shape.group_size, 1);
  while (count > 1 &&
         4LL * count * shape.width * tv_elements[element].bytes > target->hardware.max_scratch_bytes)
    count /= 2;
  return count;
}

tv_strip tv_begin_strips(tv_emitter *emitter, const tv_type *matrices, tv_strip_shape shape,
                         int64_t strip_count) {
  tv_indexer *indexer = &emitter->indexer;
  int64_t batch = matrices->dims[0];
  tv_strip strip = {.emitter = emitter,
                    .shape = shape,
                    .order = matrices->dims[1],
                    .team_count = count_teams(emitter->target, shape, matrices->element),
                    .rows = TV_NEW_ARRAY(emitter->arena, tv_strip_row, shape.item_rows)};
  const tv_index *task = tv_emit_tasks(emitter, tv_ceil_divide(batch, strip.team_count) * strip_count);
  const tv_index *member = tv_has_work_groups(emitter->target)
                               ? tv_emit_work_items(emitter, strip.team_count * shape.group_size)
                               : tv_index_constant(indexer, 0);
  strip.team = tv_index_quotient(indexer, member, shape.group_size);
  strip.rank = tv_index_remainder(indexer, member, shape.group_size);
  const tv_index *matrix =
      tv_index_add(indexer, strip.team, tv_index_quotient(indexer, task, strip_count), strip.team_count);
  tv_inst *has_matrix = tv_index_emit_less(indexer, matrix, batch);
  strip.matrix = tv_index_clamp(indexer, matrix, batch - 1);
  strip.number = tv_index_remainder(indexer, task, strip_count);
  strip.is_leader =
      tv_k_binary(&emitter->builder, TV_K_AND, has_matrix, tv_index_emit_less(indexer, strip.rank, 1));
  strip.shared_rows =
      tv_k_scratch(&emitter->builder, matrices->element, 2LL * strip.team_count * shape.width);
  for (int turn = 0; turn < shape.item_rows; turn++)
    strip.rows[turn] = begin_row(&strip, turn, has_matrix, matrices->element);
  return strip;
}

void tv_wait_for_row_group(const tv_strip *strip) {
  if (strip->shape.group_size > 1)
    tv_k_barrier(&strip->emitter->builder);
}

static tv_inst *shared_address(const tv_strip *strip, int slot, int column) {
  tv_indexer *indexer = &strip->emitter->indexer;
  const tv_index *row = tv_index_offset(indexer, strip->team, (int64_t)slot * strip->team_count);
  return tv_index_emit(indexer,
                       tv_index_offset(indexer, tv_index_scale(indexer, row, strip->shape.width), column));
}

tv_inst **tv_share_row(const tv_strip *strip, tv_inst *const *positions, tv_inst *wanted, int slot) {
  tv_kernel_builder *builder = &strip->emitter->builder;
  for (int turn = 0; turn < strip->shape.item_rows; turn++) {
    tv_k_if(builder, tv_k_binary(builder, TV_K_EQ, positions[turn], wanted));
    for (int column = 0; column < strip->shape.width; column++)
      tv_k_store(builder, strip->shared_rows, shared_address(strip, slot, column),
                 tv_k_get(builder, strip->rows[turn].entries[column]));
    tv_k_end(builder);
  }
  tv_wait_for_row_group(strip);
  tv_inst **shared = TV_NEW_ARRAY(builder->arena, tv_inst *, strip->shape.width);
  for (int column = 0; column < strip->shape.width; column++)
    shared[column] = tv_k_load(builder, strip->shared_rows, shared_address(strip, slot, column), 1);
  return shared;
}

void tv_subtract_row(const tv_strip *strip, const tv_strip_row *row, tv_inst *multiplier,
                     tv_inst *const *shared, int first) {
  tv_kernel_builder *builder = &strip->emitter->builder;
  tv_inst *factor = tv_k_unary(builder, TV_K_NEG, multiplier);
  for (int column = first; column < strip->shape.width; column++)
    tv_k_set(builder, row->entries[column],
             tv_k_fma(builder, factor, shared[column], tv_k_get(builder, row->entries[column])));
}

// The multipliers of several steps are asked for ahead of their waits. Finished rows all ask for the same
// ones, which they do not use.
void tv_eliminate(const tv_strip *strip, const tv_index *first, const tv_index *units,
                  tv_multiplier_source *source, const void *context) {
  tv_emitter *emitter = strip->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  int rows = strip->shape.item_rows;
  const tv_index *column =
      tv_index_add(indexer, first, tv_emit_for(emitter, tv_index_constant(indexer, 0), units), TV_STRIP_UNIT);
  tv_inst **numbers = TV_NEW_ARRAY(emitter->arena, tv_inst *, rows);
  tv_inst **multipliers = TV_NEW_ARRAY(emitter->arena, tv_inst *, rows * TV_STRIP_UNIT);
  for (int turn = 0; turn < rows; turn++) {
    numbers[turn] = strip->rows[turn].number;
    tv_inst *row = tv_k_binary(builder, TV_K_MAX, numbers[turn], tv_row_number(emitter, column));
    row = tv_k_binary(builder, TV_K_MIN, row, tv_k_integer(builder, TV_I32, strip->order - 1));
    source(strip, context, tv_index_value(indexer, row, 0, strip->order - 1), column,
           multipliers + (ptrdiff_t)turn * TV_STRIP_UNIT);
  }
  for (int step = 0; step < TV_STRIP_UNIT; step++) {
    tv_inst *current = tv_row_number(emitter, tv_index_offset(indexer, column, step));
    tv_inst **shared = tv_share_row(strip, numbers, current, step % 2);
    for (int turn = 0; turn < rows; turn++) {
      tv_k_if(builder, tv_k_binary(builder, TV_K_LT, current, numbers[turn]));
      tv_subtract_row(strip, &strip->rows[turn], multipliers[turn * TV_STRIP_UNIT + step], shared, 0);
      tv_k_end(builder);
    }
  }
  tv_emit_end(emitter);
}
