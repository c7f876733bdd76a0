// One work-group's tile of a matmul, on a matrix engine. matmul.c divides the work among the work-groups.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_ENGINE_MATMUL_H
#define TRIVET_COMPILER_CODEGEN_GPU_ENGINE_MATMUL_H

#include "compiler/codegen/gpu/matmul_tile.h"
#include "compiler/codegen/gpu/staged_block.h"

// Its pairs are by side: for the rows, and then the columns.
typedef struct {
  const tv_matrix_engine *engine;
  int items;
  int sizes[2];
  int subgroups[2];
  int k_block;
  int buffers; // copies of the operands' blocks; 2 is double buffering
  tv_staged_block blocks[2];
} tv_engine_tile;

// For the fusion's matmul, of which `shape` is one group's. False if no engine suits it.
bool tv_choose_engine_tile(const tv_emitter *emitter, const tv_matmul_shape *shape, tv_engine_tile *out_tile);

typedef struct {
  const tv_index *item;
  const tv_index *batch;                   // of the results
  const tv_index *matrices[2], *starts[2]; // of the operands
  const tv_index *first_term, *term_count; // along K
  const tv_index *row_end;                 // NULL, or the first row whose results are not stored
} tv_engine_tile_place;

// Sums the tile, and runs the epilogue on it.
void tv_emit_engine_tile(tv_emitter *emitter, const tv_engine_tile *tile, const tv_engine_tile_place *place);

#endif
