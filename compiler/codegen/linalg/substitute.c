// Forward substitution. A team holds a few columns of the right-hand sides, and eliminates with the whole
// triangle.
#include "base/integers.h"
#include "compiler/codegen/linalg/strips.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/cost/numerics.h"

static void read_triangle(const tv_strip *strip, const void *triangle, const tv_index *row,
                          const tv_index *column, tv_inst **out_multipliers) {
  tv_emitter *emitter = strip->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *columns = tv_index_add(indexer, column, tv_index_lane(indexer, TV_STRIP_UNIT), 1);
  const tv_index *index = tv_index_add(indexer, tv_index_clamp(indexer, columns, strip->order - 1),
                                       tv_index_add(indexer, row, strip->matrix, strip->order), strip->order);
  tv_inst *entries = tv_emit(emitter, triangle, index);
  for (int step = 0; step < TV_STRIP_UNIT; step++)
    out_multipliers[step] = tv_k_lanes(&emitter->builder, entries, step, 1);
}

// Wider strips read the triangle less often; narrower ones give more work-groups.
static tv_strip_shape choose_shape(const tv_target *target, const tv_type *triangle, int64_t columns) {
  tv_strip_shape shape = tv_strip_shape_for(target, triangle);
  int64_t members = triangle->dims[0] * columns * shape.group_size;
  shape.width = (int)tv_min(tv_min(shape.width, TV_MAX_SUBSTITUTED_COLUMNS),
                            tv_min(columns, tv_max(members / TV_SUBSTITUTION_WORK_ITEMS, 1)));
  return shape;
}

static const tv_index *column_of(const tv_strip *strip, int column) {
  tv_indexer *indexer = &strip->emitter->indexer;
  return tv_index_offset(indexer, tv_index_scale(indexer, strip->number, strip->shape.width), column);
}

static const tv_index *entry_index(const tv_strip *strip, int turn, int column, int64_t columns) {
  tv_indexer *indexer = &strip->emitter->indexer;
  const tv_index *row = tv_index_add(indexer, strip->rows[turn].index, strip->matrix, strip->order);
  return tv_index_add(indexer, tv_index_clamp(indexer, column_of(strip, column), columns - 1), row, columns);
}

void tv_lower_substitute(tv_emitter *emitter) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_node *node = emitter->fusion->roots.items[0];
  const tv_value *triangle = tv_operand(node, 0), *sides = tv_operand(node, 1);
  int64_t columns = sides->type->dims[2];
  tv_strip_shape shape = choose_shape(emitter->target, triangle->type, columns);
  tv_strip strip = tv_begin_strips(emitter, triangle->type, shape, tv_ceil_divide(columns, shape.width));
  builder->kernel->work = tv_min(sides->type->count, INT64_MAX >> 16) * strip.order * 4;

  for (int turn = 0; turn < shape.item_rows; turn++)
    for (int column = 0; column < shape.width; column++)
      tv_k_set(builder, strip.rows[turn].entries[column],
               tv_emit(emitter, sides, entry_index(&strip, turn, column, columns)));
  tv_eliminate(&strip, tv_index_constant(indexer, 0),
               tv_index_constant(indexer, tv_ceil_divide(strip.order - 1, TV_STRIP_UNIT)), read_triangle,
               triangle);
  for (int turn = 0; turn < shape.item_rows; turn++) {
    for (int column = 0; column < shape.width; column++) {
      tv_inst *is_inside = tv_index_emit_less(indexer, column_of(&strip, column), columns);
      tv_emit_if(emitter, tv_k_binary(builder, TV_K_AND, strip.rows[turn].exists, is_inside));
      tv_emit_store(emitter, tv_result(node, 0), entry_index(&strip, turn, column, columns),
                    tv_k_get(builder, strip.rows[turn].entries[column]));
      tv_emit_end(emitter);
    }
  }
}
