// The kernel of a CSR product, for a blocked scatter of wide rows into a splat. The row pointers are found on
// the way, by a walk along the keys, which speculates that they are sorted:
//
//   for each row of the tile:
//     for each few vectors of the row:
//       accumulator = splat                       in registers
//       for the run of keys equal to the row:     accumulator = body(accumulator, update)
//       store epilogue(accumulator)
#include "compiler/codegen/cpu/scatter_block.h"

#include "compiler/cost/fusion.h"
#include "compiler/cost/scatters.h"

typedef struct {
  const tv_scatter_blocks *blocks;
  tv_inst *cursor; // a variable: the number of the next key
  tv_inst *end;
  const tv_index *row, *run_begin, *run_end;
} walk;

static const tv_index *key_number(tv_emitter *emitter, const walk *state, tv_inst *number) {
  return tv_index_value(&emitter->indexer, number, 0, state->blocks->key_count - 1);
}

// Passes the keys from `first` up to `end`, which wrap around, and gives the cursor.
static const tv_index *advance(tv_emitter *emitter, const walk *state, tv_inst *first, tv_inst *end,
                               bool prefetches) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_scatter_blocks *blocks = state->blocks;
  first = tv_k_convert(builder, first, TV_U32);
  tv_k_loop(builder);
  tv_inst *number = tv_k_get(builder, state->cursor);
  tv_k_break_unless(builder, tv_k_binary(builder, TV_K_LT, number, state->end));
  tv_inst *key = tv_emit_scatter_keys(emitter, blocks, key_number(emitter, state, number));
  tv_k_break_unless(builder,
                    tv_k_binary(builder, TV_K_LT, tv_k_binary(builder, TV_K_SUB, key, first),
                                tv_k_binary(builder, TV_K_SUB, tv_k_convert(builder, end, TV_U32), first)));
  const tv_index *later =
      tv_index_offset(indexer, key_number(emitter, state, number), TV_SCATTER_PREFETCH_KEYS);
  if (prefetches)
    tv_prefetch_updates(emitter, blocks, tv_index_clamp(indexer, later, blocks->key_count - 1),
                        TV_MIN_PREFETCHED_BYTES);
  tv_k_set(builder, state->cursor, tv_k_binary(builder, TV_K_ADD, number, tv_k_index(builder, 1)));
  tv_k_end(builder);
  tv_emit_forget(emitter);
  return tv_index_value(indexer, tv_k_get(builder, state->cursor), 0, blocks->key_count);
}

static void reduce_run(tv_emitter *emitter, const tv_index *column, void *context) {
  const walk *state = context;
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_node *node = state->blocks->node;
  int64_t width = state->blocks->width;
  const tv_index *index = tv_index_add(indexer, column, state->row, width);
  tv_inst *accumulator = tv_k_variable(
      builder, tv_k_splat(builder, tv_emit(emitter, tv_operand(node, 0), index), column->lanes));
  const tv_index *key = tv_emit_for(emitter, state->run_begin, state->run_end);
  tv_inst *update = tv_emit(emitter, tv_operand(node, 2), tv_index_add(indexer, column, key, width));
  tv_emit_region(emitter, node->regions.items[0], (tv_inst *[]){tv_k_get(builder, accumulator), update},
                 &update);
  tv_k_set(builder, accumulator, update);
  tv_emit_end(emitter);
  tv_emit_bind(emitter, tv_result(node, 0), index, tv_k_get(builder, accumulator));
  tv_emit_outputs(emitter, &emitter->fusion->final_outputs, index);
}

tv_inst *tv_emit_sorted_rows(tv_emitter *emitter, const tv_scatter_blocks *blocks, tv_inst *first_key,
                             tv_inst *end_key, tv_inst *first_row, tv_inst *end_row) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  walk state = {.blocks = blocks, .cursor = tv_k_variable(builder, first_key), .end = end_key};
  advance(emitter, &state, tv_k_index(builder, 0), first_row, false);
  state.row = tv_emit_for(emitter, tv_index_value(indexer, first_row, 0, blocks->rows),
                          tv_index_value(indexer, end_row, 0, blocks->rows));
  state.run_begin = tv_index_value(indexer, tv_k_get(builder, state.cursor), 0, blocks->key_count);
  state.run_end = advance(emitter, &state, tv_index_emit(indexer, state.row),
                          tv_index_emit(indexer, tv_index_offset(indexer, state.row, 1)), true);
  tv_emit_serial_loops(emitter, &blocks->row_loops, tv_index_constant(indexer, 0), &(tv_cascade){0},
                       reduce_run, &state);
  tv_emit_end(emitter);
  return tv_k_binary(builder, TV_K_LE, end_key,
                     tv_index_emit(indexer, advance(emitter, &state, end_row, first_row, false)));
}
