#include "compiler/codegen/linalg/panels.h"

#include "base/integers.h"

tv_inst *tv_row_number(tv_emitter *emitter, const tv_index *index) {
  return tv_k_convert(&emitter->builder, tv_index_emit(&emitter->indexer, index), TV_I32);
}

static tv_panel_row begin_row(const tv_panel *panel, int item_row, tv_inst *has_matrix, tv_element element) {
  tv_emitter *emitter = panel->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_index *index =
      tv_index_offset(&emitter->indexer, panel->rank, (int64_t)item_row * panel->shape.group_size);
  tv_inst *is_inside = tv_index_emit_less(&emitter->indexer, index, panel->order);
  tv_panel_row row = {.index = tv_index_clamp(&emitter->indexer, index, panel->order - 1),
                      .number = tv_row_number(emitter, index),
                      .exists = tv_k_binary(builder, TV_K_AND, has_matrix, is_inside),
                      .entries = TV_NEW_ARRAY(emitter->arena, tv_inst *, panel->shape.width)};
  for (int column = 0; column < panel->shape.width; column++)
    row.entries[column] = tv_k_variable(builder, tv_k_bits(builder, element, 0));
  return row;
}

// Small matrices share a work-group, as far as their shared rows fit in half of its scratch.
static int count_groups(const tv_target *target, tv_panel_shape shape, tv_element element) {
  int count = (int)tv_max(target->hardware.max_group_size / shape.group_size, 1);
  while (count > 1 &&
         4LL * count * shape.width * tv_elements[element].bytes > target->hardware.max_scratch_bytes)
    count /= 2;
  return count;
}

tv_panel tv_begin_panels(tv_emitter *emitter, const tv_type *matrices, tv_panel_shape shape,
                         int64_t panel_count) {
  tv_indexer *indexer = &emitter->indexer;
  int64_t batch = matrices->dims[0];
  tv_panel panel = {.emitter = emitter,
                    .shape = shape,
                    .order = matrices->dims[1],
                    .group_count = count_groups(emitter->target, shape, matrices->element),
                    .rows = TV_NEW_ARRAY(emitter->arena, tv_panel_row, shape.item_rows)};
  const tv_index *task = tv_emit_tasks(emitter, tv_ceil_divide(batch, panel.group_count) * panel_count);
  const tv_index *item = tv_has_work_groups(emitter->target)
                             ? tv_emit_work_items(emitter, panel.group_count * shape.group_size)
                             : tv_index_constant(indexer, 0);
  panel.group = tv_index_quotient(indexer, item, shape.group_size);
  panel.rank = tv_index_remainder(indexer, item, shape.group_size);
  const tv_index *matrix =
      tv_index_add(indexer, panel.group, tv_index_quotient(indexer, task, panel_count), panel.group_count);
  tv_inst *has_matrix = tv_index_emit_less(indexer, matrix, batch);
  panel.matrix = tv_index_clamp(indexer, matrix, batch - 1);
  panel.number = tv_index_remainder(indexer, task, panel_count);
  panel.is_leader =
      tv_k_binary(&emitter->builder, TV_K_AND, has_matrix, tv_index_emit_less(indexer, panel.rank, 1));
  panel.shared_rows =
      tv_k_scratch(&emitter->builder, matrices->element, 2LL * panel.group_count * shape.width);
  for (int item_row = 0; item_row < shape.item_rows; item_row++)
    panel.rows[item_row] = begin_row(&panel, item_row, has_matrix, matrices->element);
  return panel;
}

void tv_wait_for_row_group(const tv_panel *panel) {
  if (panel->shape.group_size > 1)
    tv_k_barrier(&panel->emitter->builder);
}

static tv_inst *shared_address(const tv_panel *panel, int buffer, int column) {
  tv_indexer *indexer = &panel->emitter->indexer;
  const tv_index *row = tv_index_offset(indexer, panel->group, (int64_t)buffer * panel->group_count);
  return tv_index_emit(indexer,
                       tv_index_offset(indexer, tv_index_scale(indexer, row, panel->shape.width), column));
}

tv_inst **tv_broadcast_row(const tv_panel *panel, tv_inst *const *positions, tv_inst *wanted, int buffer) {
  tv_kernel_builder *builder = &panel->emitter->builder;
  for (int item_row = 0; item_row < panel->shape.item_rows; item_row++) {
    tv_k_if(builder, tv_k_binary(builder, TV_K_EQ, positions[item_row], wanted));
    for (int column = 0; column < panel->shape.width; column++)
      tv_k_store(builder, panel->shared_rows, shared_address(panel, buffer, column),
                 tv_k_get(builder, panel->rows[item_row].entries[column]));
    tv_k_end(builder);
  }
  tv_wait_for_row_group(panel);
  tv_inst **shared = TV_NEW_ARRAY(builder->arena, tv_inst *, panel->shape.width);
  for (int column = 0; column < panel->shape.width; column++)
    shared[column] = tv_k_load(builder, panel->shared_rows, shared_address(panel, buffer, column), 1);
  return shared;
}

void tv_subtract_row(const tv_panel *panel, const tv_panel_row *row, tv_inst *multiplier,
                     tv_inst *const *shared, int first) {
  tv_kernel_builder *builder = &panel->emitter->builder;
  tv_inst *factor = tv_k_unary(builder, TV_K_NEG, multiplier);
  for (int column = first; column < panel->shape.width; column++)
    tv_k_set(builder, row->entries[column],
             tv_k_mad(builder, factor, shared[column], tv_k_get(builder, row->entries[column])));
}

// The multipliers of several steps are loaded ahead of their barriers, to hide latency. Finished rows all
// load the same ones, and do not use them.
void tv_eliminate(const tv_panel *panel, const tv_index *first, const tv_index *units,
                  tv_multiplier_source *source, const void *context) {
  tv_emitter *emitter = panel->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  int rows = panel->shape.item_rows;
  const tv_index *column =
      tv_index_add(indexer, first, tv_emit_for(emitter, tv_index_constant(indexer, 0), units), TV_PANEL_UNIT);
  tv_inst **numbers = TV_NEW_ARRAY(emitter->arena, tv_inst *, rows);
  tv_inst **multipliers = TV_NEW_ARRAY(emitter->arena, tv_inst *, rows * TV_PANEL_UNIT);
  for (int item_row = 0; item_row < rows; item_row++) {
    numbers[item_row] = panel->rows[item_row].number;
    tv_inst *row = tv_k_binary(builder, TV_K_MAX, numbers[item_row], tv_row_number(emitter, column));
    row = tv_k_binary(builder, TV_K_MIN, row, tv_k_integer(builder, TV_I32, panel->order - 1));
    source(panel, context, tv_index_value(indexer, row, 0, panel->order - 1), column,
           multipliers + (ptrdiff_t)item_row * TV_PANEL_UNIT);
  }
  for (int step = 0; step < TV_PANEL_UNIT; step++) {
    tv_inst *current = tv_row_number(emitter, tv_index_offset(indexer, column, step));
    tv_inst **shared = tv_broadcast_row(panel, numbers, current, step % 2);
    for (int item_row = 0; item_row < rows; item_row++) {
      tv_k_if(builder, tv_k_binary(builder, TV_K_LT, current, numbers[item_row]));
      tv_subtract_row(panel, &panel->rows[item_row], multipliers[item_row * TV_PANEL_UNIT + step], shared, 0);
      tv_k_end(builder);
    }
  }
  tv_emit_end(emitter);
}
