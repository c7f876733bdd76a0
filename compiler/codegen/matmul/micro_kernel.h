// The matmul micro-kernel: a tile of MR by NR accumulators in vector registers, which takes a rank-1 update
// for each step along K.
//
//   for k: unrolled for i < MR, v < vectors: accumulator[i][v] += broadcast(lhs[i, k]) * rhs[k, v]
#ifndef TRIVET_COMPILER_CODEGEN_MATMUL_MICRO_KERNEL_H
#define TRIVET_COMPILER_CODEGEN_MATMUL_MICRO_KERNEL_H

#include "compiler/codegen/common/emitter.h"

enum { TV_MAX_MR = 12, TV_MAX_NR_VECTORS = 8 };

// Each row is `vectors` vectors of `lanes`. The last is shifted inwards, so it may overlap the one before.
typedef struct {
  int mr, nr;
  int lanes, vectors;
} tv_micro_kernel_shape;

typedef struct {
  tv_micro_kernel_shape shape;
  tv_integer_dot integer_dot;                          // whose terms each element of the operands holds
  tv_inst *accumulators[TV_MAX_MR][TV_MAX_NR_VECTORS]; // variables
} tv_micro_kernel;

// The shape that covers m by n results in the fewest cycles.
// `rows_alias` if the LHS is read in place, and its rows compete for one set of the cache.
tv_micro_kernel_shape tv_choose_micro_kernel(const tv_target *target, tv_element element, int64_t m,
                                             int64_t n, bool rows_alias);
// The column at which one of a row's vectors starts.
int tv_micro_kernel_column(const tv_micro_kernel_shape *shape, int vector);

// Declares the accumulators, as zeros.
tv_micro_kernel tv_micro_kernel_start(tv_kernel_builder *builder, tv_micro_kernel_shape shape,
                                      tv_element element);
// Adds a * b to one accumulator; with one rounding, for floats.
void tv_micro_kernel_add(tv_kernel_builder *builder, const tv_micro_kernel *tile, int row, int vector,
                         tv_inst *a, tv_inst *b);

// Lane i of the result is the sum of the lanes of vectors[i], which it overwrites. Their lanes are a power of
// two, and no fewer than `count`.
tv_inst *tv_k_add_lanes(tv_kernel_builder *builder, tv_inst **vectors, int count);

// One step along k, with both operands in buffers. The LHS's elements are `lhs_pitch` apart.
void tv_micro_kernel_step(tv_emitter *emitter, const tv_micro_kernel *tile, tv_kernel_buffer *lhs,
                          const tv_index *lhs_first, int64_t lhs_pitch, tv_kernel_buffer *rhs,
                          const tv_index *rhs_first);

// The stored sums lie in `buffer` from `corner` on, with rows `pitch` apart.
void tv_micro_kernel_add_stored(tv_emitter *emitter, const tv_micro_kernel *tile, tv_kernel_buffer *buffer,
                                const tv_index *corner, int64_t pitch);
void tv_micro_kernel_store(tv_emitter *emitter, const tv_micro_kernel *tile, tv_kernel_buffer *buffer,
                           const tv_index *corner, int64_t pitch);

#endif
