// Finds the batch axis of a loop: one along which no element depends on another, as under vmap.
//
// A value's *batch stride* says where that axis lies in its row-major order: the value is [before, batch,
// stride]. So it survives reshapes. A stride of 0 means that the value is uniform: all of the batch share it.
#ifndef TRIVET_COMPILER_OPTIMIZE_BATCH_AXIS_H
#define TRIVET_COMPILER_OPTIMIZE_BATCH_AXIS_H

#include "compiler/rewrite/graph_builder.h"

typedef struct {
  tv_arena *arena;
  int64_t size;
  tv_map strides; // of the values within the loop, by id
  tv_map blocks;  // those within the loop
  bool has_conflict;
} tv_batch;

// Whether the loop has a batch axis of `batch->size`, which the caller sets with the arena.
bool tv_find_batch_axis(tv_batch *batch, const tv_node *loop);

bool tv_is_within_loop(const tv_batch *batch, const tv_value *value);
// Whether each use may divide the value in its own way: it is from outside the loop, or has no operands.
bool tv_has_free_stride(const tv_batch *batch, const tv_value *value);
// Of any other value.
int64_t tv_batch_stride(const tv_batch *batch, const tv_value *value);
// The strides that an op's operands need, if its results have `stride`; or NULL if it mixes the batch.
const int64_t *tv_operand_strides(const tv_batch *batch, const tv_node *node, int64_t stride);
// The axis that is exactly the batch, or -1.
int tv_batch_axis_of(const tv_batch *batch, const tv_type *type, int64_t stride);

// If the loop runs while any element of a predicate holds, the reduction that tests that; or NULL.
const tv_node *tv_batched_condition(const tv_node *loop);
// Whether the loop's state at this position collects one row in each iteration, as a scan's outputs do.
bool tv_is_stacked_state(const tv_node *loop, int position);

#endif
