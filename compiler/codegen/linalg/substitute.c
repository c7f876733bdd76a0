// Forward substitution with a unit lower triangle L, on panels of the right-hand sides X (see panels.h).
//
//   parallel for each panel of X:                   one row group
//     for j: broadcast X[j, :]; for each row i > j: X[i, :] -= L[i, j] * X[j, :]
#include "base/integers.h"
#include "compiler/codegen/linalg/panels.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/cost/numerics.h"

static void read_triangle(const tv_panel *panel, const void *triangle, const tv_index *row,
                          const tv_index *column, tv_inst **out_multipliers) {
  tv_emitter *emitter = panel->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *columns = tv_index_add(indexer, column, tv_index_lane(indexer, TV_PANEL_UNIT), 1);
  const tv_index *index = tv_index_add(indexer, tv_index_clamp(indexer, columns, panel->order - 1),
                                       tv_index_add(indexer, row, panel->matrix, panel->order), panel->order);
  tv_inst *entries = tv_emit(emitter, triangle, index);
  for (int step = 0; step < TV_PANEL_UNIT; step++)
    out_multipliers[step] = tv_k_lanes(&emitter->builder, entries, step, 1);
}

// Wider panels read the triangle less often; narrower ones give more work-groups.
static tv_panel_shape choose_shape(const tv_target *target, const tv_type *triangle, int64_t columns) {
  tv_panel_shape shape = tv_panel_shape_for(target, triangle);
  int64_t items = triangle->dims[0] * columns * shape.group_size;
  shape.width = (int)tv_min(tv_min(shape.width, TV_MAX_SUBSTITUTED_COLUMNS),
                            tv_min(columns, tv_max(items / TV_SUBSTITUTION_WORK_ITEMS, 1)));
  return shape;
}

static const tv_index *column_of(const tv_panel *panel, int column) {
  tv_indexer *indexer = &panel->emitter->indexer;
  return tv_index_offset(indexer, tv_index_scale(indexer, panel->number, panel->shape.width), column);
}

static const tv_index *entry_index(const tv_panel *panel, int item_row, int column, int64_t columns) {
  tv_indexer *indexer = &panel->emitter->indexer;
  const tv_index *row = tv_index_add(indexer, panel->rows[item_row].index, panel->matrix, panel->order);
  return tv_index_add(indexer, tv_index_clamp(indexer, column_of(panel, column), columns - 1), row, columns);
}

void tv_lower_substitute(tv_emitter *emitter) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_node *node = emitter->fusion->roots.items[0];
  const tv_value *triangle = tv_operand(node, 0), *sides = tv_operand(node, 1);
  int64_t columns = sides->type->dims[2];
  tv_panel_shape shape = choose_shape(emitter->target, triangle->type, columns);
  tv_panel panel = tv_begin_panels(emitter, triangle->type, shape, tv_ceil_divide(columns, shape.width));
  builder->kernel->work = tv_min(sides->type->count, INT64_MAX >> 16) * panel.order * 4;

  for (int item_row = 0; item_row < shape.item_rows; item_row++)
    for (int column = 0; column < shape.width; column++)
      tv_k_set(builder, panel.rows[item_row].entries[column],
               tv_emit(emitter, sides, entry_index(&panel, item_row, column, columns)));
  tv_eliminate(&panel, tv_index_constant(indexer, 0),
               tv_index_constant(indexer, tv_ceil_divide(panel.order - 1, TV_PANEL_UNIT)), read_triangle,
               triangle);
  for (int item_row = 0; item_row < shape.item_rows; item_row++) {
    for (int column = 0; column < shape.width; column++) {
      tv_inst *is_inside = tv_index_emit_less(indexer, column_of(&panel, column), columns);
      tv_emit_if(emitter, tv_k_binary(builder, TV_K_AND, panel.rows[item_row].exists, is_inside));
      tv_emit_store(emitter, tv_result(node, 0), entry_index(&panel, item_row, column, columns),
                    tv_k_get(builder, panel.rows[item_row].entries[column]));
      tv_emit_end(emitter);
    }
  }
}
