// Grouped matmul on a CPU. Each run of rows with one id is an ordinary matmul, whose height is known only at
// run time. A run is cut into pieces of the most rows that a task has scratch for, and a task takes the
// pieces that start in its block of rows. So the tasks are fixed, and a run that fits reads its matrix once.
//
//   parallel for each block of rows, and block of columns:
//     for each piece that starts in the block:
//       if its id names a matrix: the loops of matmul.c
//       otherwise: store epilogue(0)
#include "base/integers.h"
#include "compiler/codegen/common/runs.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/codegen/matmul/matmul.h"

static const tv_index *piece_end(const tv_matmul *p, const tv_index *row) {
  int64_t most_rows = p->blocking.task_row_tiles * p->blocking.tile.mr;
  return tv_emit_run_end(p->emitter, tv_operand(p->node, 2), row,
                         tv_index_clamp(p->indexer, plus(p, row, most_rows), p->blocking.m));
}

// The first row, from `row` on, at which a piece starts.
static tv_inst *first_piece(const tv_matmul *p, const tv_index *row) {
  const tv_index *start = tv_emit_run_start(p->emitter, tv_operand(p->node, 2), row);
  const tv_index *distance = tv_index_value(p->indexer, address(p, since(p, row, start)), 0, row->max);
  const tv_index *within =
      tv_index_remainder(p->indexer, distance, p->blocking.task_row_tiles * p->blocking.tile.mr);
  const tv_index *piece = tv_index_value(p->indexer, address(p, since(p, row, within)), 0, row->max);
  return tv_k_select(p->builder, tv_index_emit_less(p->indexer, within, 1), address(p, row),
                     address(p, piece_end(p, piece)));
}

static void emit_piece(tv_matmul *p, const tv_index *column_block) {
  const tv_value *ids = tv_operand(p->node, 2);
  int64_t last_id = tv_operand(p->node, 1)->type->dims[0] - 1;
  int mr = p->blocking.tile.mr;
  const tv_index *rows = tv_index_value(p->indexer, address(p, since(p, p->rows.end, p->rows.begin)), 1,
                                        p->blocking.task_row_tiles * mr);
  p->row_tiles = (tv_range){constant(p, 0), tv_index_quotient(p->indexer, plus(p, rows, mr - 1), mr)};
  p->matrices[1] = tv_index_opaque(p->indexer, tv_emit_clamped(p->emitter, ids, p->rows.begin, last_id));
  tv_inst *has_matrix = tv_emit_is_id(p->emitter, ids, p->rows.begin, last_id);
  tv_emit_if(p->emitter, has_matrix);
  tv_emit_matmul_block(p, column_block);
  tv_emit_end(p->emitter);
  tv_emit_if(p->emitter, tv_k_not(p->builder, has_matrix));
  tv_emit_matmul_zeros(p, column_block);
  tv_emit_end(p->emitter);
}

void tv_lower_grouped_matmul(tv_emitter *emitter) {
  tv_matmul p = tv_begin_matmul(emitter);
  const tv_blocking *blocking = &p.blocking;
  int64_t across = tv_ceil_divide(blocking->column_tiles, blocking->task_column_tiles);
  const tv_index *task = tv_emit_tasks(emitter, tv_ceil_divide(blocking->m, blocking->task_rows) * across);
  const tv_index *column_block = tv_index_digit(p.indexer, task, 1, across);
  p.column_tiles = block_of(&p, column_block, blocking->task_column_tiles, blocking->column_tiles);
  tv_range block = block_of(&p, tv_index_quotient(p.indexer, task, across), blocking->task_rows, blocking->m);

  tv_inst *cursor = tv_k_variable(p.builder, first_piece(&p, block.begin));
  tv_k_loop(p.builder);
  tv_inst *row = tv_k_get(p.builder, cursor);
  tv_k_break_unless(p.builder, tv_k_binary(p.builder, TV_K_LT, row, address(&p, block.end)));
  // Loads are hoisted to where their index exists, so this must be valid before the test above.
  p.rows.begin = tv_index_clamp(p.indexer, tv_index_value(p.indexer, row, 0, blocking->m), blocking->m - 1);
  p.rows.end = piece_end(&p, p.rows.begin);
  emit_piece(&p, column_block);
  tv_k_set(p.builder, cursor, address(&p, p.rows.end));
  tv_k_end(p.builder);
}
