// The inner loops of a blocked scatter (blocked_scatter.c), in which each row of updates has a key that names
// a row of the array. One block of keys is staged in scratch by vector code, and then applied.
#ifndef TRIVET_COMPILER_CODEGEN_CPU_SCATTER_BLOCK_H
#define TRIVET_COMPILER_CODEGEN_CPU_SCATTER_BLOCK_H

#include "compiler/codegen/common/loops.h"
#include "compiler/rewrite/window_mapping.h"

typedef struct {
  const tv_node *node;
  tv_window_mapping mapping;
  int64_t rows, width, key_count;
  // Blocks lie within lines of keys, along which accesses are regular. A line's last block is shifted
  // inwards.
  int64_t line, block_keys, block_count;
  int lanes;                     // of a register of keys
  double key_cycles, row_cycles; // roughly, to stage a key and to apply its updates
  bool unrolls;                  // the loop over the keys
  tv_schedule row_loops;
  // Where accesses are irregular, an earlier kernel stores all keys and scalar updates here. Otherwise NULL.
  tv_kernel_buffer *stored_keys, **stored_updates;

  // If there is one, the accumulators are partial results that start from its identity, and updates are
  // reordered. Otherwise they hold the arrays, and the scatter's body is applied in order.
  const tv_node *reducer;
  tv_kernel_buffer **accumulators; // for each result
  int64_t stream_stride; // if not 0, each stream of a block has its own accumulators, so many elements apart
} tv_scatter_blocks;

// Leaves `reducer` and `accumulators` to the caller. It may emit a kernel.
tv_scatter_blocks tv_plan_scatter_blocks(tv_emitter *emitter);

// The first key of a block.
const tv_index *tv_block_start(tv_emitter *emitter, const tv_scatter_blocks *blocks, const tv_index *block);
// A vector of u32, with all bits set where the window does not fit.
tv_inst *tv_emit_scatter_keys(tv_emitter *emitter, const tv_scatter_blocks *blocks, const tv_index *index);

// Applies those of a block's updates whose keys are from `first_row` up to `end_row`, to the accumulators
// from `offset` on. The three are indices.
void tv_emit_scatter_block(tv_emitter *emitter, const tv_scatter_blocks *blocks, const tv_index *block,
                           tv_inst *first_row, tv_inst *end_row, tv_inst *offset);

// Computes the fusion's outputs in those rows from a range of the keys (sorted_rows.c). Gives false, and
// leaves them wrong, if the rows' keys were not sorted and adjacent.
tv_inst *tv_emit_sorted_rows(tv_emitter *emitter, const tv_scatter_blocks *blocks, tv_inst *first_key,
                             tv_inst *end_key, tv_inst *first_row, tv_inst *end_row);
// Software prefetch of the rows that a key's updates read, in arrays of more than `cached_bytes`.
void tv_prefetch_updates(tv_emitter *emitter, const tv_scatter_blocks *blocks, const tv_index *key_number,
                         int64_t cached_bytes);

// Partial results, which are in their stored form. For the minimum or maximum of floats, that is an integer.
tv_inst *tv_partial_identity(tv_emitter *emitter, const tv_scatter_blocks *blocks);
tv_inst *tv_join_partials(tv_emitter *emitter, const tv_scatter_blocks *blocks, tv_inst *a, tv_inst *b);
tv_inst *tv_partial_value(tv_emitter *emitter, const tv_scatter_blocks *blocks, tv_inst *partial);

#endif
