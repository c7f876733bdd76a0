// The state and index helpers that the files of the CPU matmul share while its task is emitted. matmul.c
// shows the loop nest.
#ifndef TRIVET_COMPILER_CODEGEN_MATMUL_MATMUL_H
#define TRIVET_COMPILER_CODEGEN_MATMUL_MATMUL_H

#include "compiler/codegen/common/epilogue.h"
#include "compiler/codegen/matmul/blocking.h"

typedef struct {
  const tv_index *begin, *end;
} tv_range;

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  const tv_node *node;
  tv_blocking blocking;
  tv_epilogue epilogue;
  tv_kernel_buffer *packed_lhs, *packed_rhs, *sum_buffer;
  const tv_index *batch, *matrices[2]; // of the result, and of each operand
  tv_range rows;                       // that the row tiles cover; NULL except in a grouped matmul
  tv_range row_tiles, column_tiles;    // this task's
  tv_range k_blocks;
  const tv_index *k_block;
  tv_range band;   // of K, outside which terms are skipped; NULL for none
  bool is_packing; // the micro-kernel packs the RHS as it reads it
} tv_matmul;

// Chooses the blocking of the fusion's root, and declares the scratch.
tv_matmul tv_begin_matmul(tv_emitter *emitter);
// These store the task's tiles, through the epilogue: their sums, or zeros.
void tv_emit_matmul_block(tv_matmul *p, const tv_index *column_block);
void tv_emit_matmul_zeros(const tv_matmul *p, const tv_index *column_block);

// A position along K, in the operands and in their packed copies.
typedef struct {
  const tv_index *k, *packed;
  int loop_count;
} tv_matmul_k;

// Opens the loops over the current K block, or its part in the band, `step` at a time, with the last step
// shifted inwards. There are two loops if addresses need runs.
tv_matmul_k tv_open_k_loop(const tv_matmul *p, bool needs_runs, int step);
// An operand's element or vector, at a row and a column of this task's matrix.
tv_inst *tv_read_operand(const tv_matmul *p, int side, const tv_index *row, const tv_index *column,
                         int lanes);

// Declares the scratch for the operands that are packed.
void tv_declare_packing(tv_matmul *p);
// These pack the current K block: the task's columns of the RHS, and the LHS's panels from `first_tile` on.
void tv_pack_rhs(const tv_matmul *p);
void tv_pack_lhs(const tv_matmul *p, const tv_index *first_tile);
// `panel` counts from the first that was packed.
tv_inst *tv_read_packed_lhs(const tv_matmul *p, const tv_index *panel, int row, const tv_matmul_k *at);
tv_inst *tv_read_packed_rhs(const tv_matmul *p, const tv_index *tile, int vector, const tv_matmul_k *at);
void tv_write_packed_rhs(const tv_matmul *p, const tv_index *tile, int vector, const tv_matmul_k *at,
                         tv_inst *elements);

// Prefetches a tile's share of the operands' next blocks, if the blocking says so.
void tv_prefetch_next_blocks(const tv_matmul *p, const tv_index *row_tile, const tv_index *panel,
                             const tv_index *column_tile);
// With K lanes: prefetches one step's share of the columns after the tile that starts at `column`.
void tv_prefetch_later_columns(const tv_matmul *p, const tv_index *column, const tv_index *pass,
                               const tv_index *step);

// Computes a tile with K lanes, and stores its results in `sum_buffer` from `corner` on.
void tv_emit_k_lanes_micro_kernel(const tv_matmul *p, const tv_index *row_tile, const tv_index *column_tile,
                                  const tv_index *corner, int64_t pitch);

static inline const tv_index *constant(const tv_matmul *p, int64_t value) {
  return tv_index_constant(p->indexer, value);
}

// major * stride + minor.
static inline const tv_index *join(const tv_matmul *p, const tv_index *major, int64_t stride,
                                   const tv_index *minor) {
  return tv_index_add(p->indexer, minor, major, stride);
}

static inline const tv_index *since(const tv_matmul *p, const tv_index *index, const tv_index *begin) {
  return tv_index_add(p->indexer, index, begin, -1);
}

static inline const tv_index *plus(const tv_matmul *p, const tv_index *index, int64_t offset) {
  return tv_index_offset(p->indexer, index, offset);
}

static inline const tv_index *lanes_from(const tv_matmul *p, const tv_index *first, int lanes) {
  return tv_index_add(p->indexer, first, tv_index_lane(p->indexer, lanes), 1);
}

static inline tv_inst *address(const tv_matmul *p, const tv_index *index) {
  return tv_index_emit(p->indexer, index);
}

// Block `number`, when `total` elements are split into blocks of `size`.
static inline tv_range block_of(const tv_matmul *p, const tv_index *number, int64_t size, int64_t total) {
  const tv_index *begin = tv_index_scale(p->indexer, number, size);
  return (tv_range){begin, tv_index_clamp(p->indexer, plus(p, begin, size), total)};
}

static inline const tv_index *first_row(const tv_matmul *p, const tv_index *tile) {
  if (p->rows.begin)
    return tv_index_clamp(p->indexer, join(p, tile, p->blocking.tile.mr, p->rows.begin),
                          p->blocking.m - p->blocking.tile.mr);
  return tv_index_fitted_block(p->indexer, tile, p->blocking.tile.mr, p->blocking.m);
}

static inline const tv_index *first_column(const tv_matmul *p, const tv_index *tile) {
  return tv_index_fitted_block(p->indexer, tile, p->blocking.tile.nr, p->blocking.n);
}

static inline const tv_index *open_loop(const tv_matmul *p, tv_range range) {
  return tv_emit_for(p->emitter, range.begin, range.end);
}

static inline bool has_runs(const tv_matmul *p, const tv_operand_layout *layout) {
  return layout->summed.run < p->blocking.k;
}

#endif
