// Cuts a group's work into blocks. Block i of an array is the i-th of equal stretches of its flat order, so a
// block of rows is one whatever the array's shape.
#ifndef TRIVET_COMPILER_FUSION_ROW_BLOCKS_H
#define TRIVET_COMPILER_FUSION_ROW_BLOCKS_H

#include "compiler/fusion/schedule_node.h"
#include "compiler/rewrite/graph_builder.h"

// Each count is the largest that works, and its divisors work too.
typedef struct {
  int64_t own;       // blocks that can be computed apart
  int64_t *of_reads; // for each read: blocks of which each needs only the same block of that value
} tv_block_counts;

// For a map, a reduction, a scan or a product.
tv_block_counts tv_count_blocks(tv_arena *arena, const tv_schedule_node *group);

typedef struct {
  tv_graph_builder *graph;
  int64_t count;
  tv_value *number; // an i32 scalar that says which block it is
  tv_map made;      // the blocks of earlier groups' outputs, by those outputs' ids
} tv_cutter;

tv_cutter tv_begin_cutting(tv_graph_builder *graph, int64_t count);
// A group that computes one block of the outputs. It reads the blocks that earlier calls gave as outputs, the
// block's number, and other values whole. A product's blocks must be whole matrices, or rows of one.
tv_schedule_node *tv_cut_schedule_node(tv_cutter *cutter, const tv_schedule_node *group);
// NULL unless it is an output of a group that was cut.
tv_value *tv_block_of(const tv_cutter *cutter, const tv_value *whole);

#endif
