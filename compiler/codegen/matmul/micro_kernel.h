// The block of a matrix product's results that is held in registers while k advances.
#ifndef TRIVET_COMPILER_CODEGEN_MATMUL_MICRO_KERNEL_H
#define TRIVET_COMPILER_CODEGEN_MATMUL_MICRO_KERNEL_H

#include "compiler/codegen/common/emitter.h"

enum { TV_MOST_TILE_ROWS = 12, TV_MOST_TILE_VECTORS = 8 };

// Each row is `vectors` vectors of `lanes`. The last is moved back to fit, so it may overlap the one before.
typedef struct {
  int rows, columns;
  int lanes, vectors;
} tv_tile_shape;

typedef struct {
  tv_tile_shape shape;
  bool has_pairs;                                           // each element of the operands is two i16
  tv_inst *totals[TV_MOST_TILE_ROWS][TV_MOST_TILE_VECTORS]; // variables
} tv_tile;

// The shape that covers m by n results in the fewest cycles.
tv_tile_shape tv_choose_tile(const tv_target *target, tv_element element, int64_t m, int64_t n);
// The column at which one of a row's vectors starts.
int tv_tile_column(const tv_tile_shape *shape, int vector);

// Declares totals of zero.
tv_tile tv_tile_start(tv_kernel_builder *builder, tv_tile_shape shape, tv_element element);
// Adds a * b to one total; with one rounding, for floats.
void tv_tile_add(tv_kernel_builder *builder, const tv_tile *tile, int row, int vector, tv_inst *a,
                 tv_inst *b);

// One step along k, with both operands in buffers. The lhs's elements are `lhs_pitch` apart.
void tv_tile_step(tv_emitter *emitter, const tv_tile *tile, tv_kernel_buffer *lhs, const tv_index *lhs_first,
                  int64_t lhs_pitch, tv_kernel_buffer *rhs, const tv_index *rhs_first);

// The stored totals lie in `buffer` from `corner` on, with rows `pitch` apart.
void tv_tile_add_stored(tv_emitter *emitter, const tv_tile *tile, tv_kernel_buffer *buffer,
                        const tv_index *corner, int64_t pitch);
void tv_tile_store(tv_emitter *emitter, const tv_tile *tile, tv_kernel_buffer *buffer, const tv_index *corner,
                   int64_t pitch);

#endif
