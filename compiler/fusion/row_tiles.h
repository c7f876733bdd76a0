// Splits a schedule node's work into tiles. Tile i of an array is the i-th of equal ranges of its row-major
// order, so a tile of rows survives reshapes.
#ifndef TRIVET_COMPILER_FUSION_ROW_TILES_H
#define TRIVET_COMPILER_FUSION_ROW_TILES_H

#include "compiler/fusion/schedule_node.h"
#include "compiler/rewrite/graph_builder.h"

// Each count is the largest that works, and its divisors work too.
typedef struct {
  int64_t own;       // tiles that can be computed independently
  int64_t *of_reads; // for each read: tiles that each need only the matching tile of that value
} tv_tile_counts;

// For a map, a reduction, a scan or a matmul.
tv_tile_counts tv_count_row_tiles(tv_arena *arena, const tv_schedule_node *item);

typedef struct {
  tv_graph_builder *graph;
  int64_t count;
  tv_value *number; // the tile's index, as an i32 scalar
  tv_map made;      // the tiles of earlier nodes' outputs, by those outputs' ids
} tv_row_tiler;

tv_row_tiler tv_begin_row_tiling(tv_graph_builder *graph, int64_t count);
// A schedule node that computes one tile of the outputs. It reads the tiles that earlier calls gave as
// outputs, the tile's index, and other values whole. A matmul's tiles must be whole matrices, or rows of one.
tv_schedule_node *tv_tile_schedule_node(tv_row_tiler *tiler, const tv_schedule_node *item);
// NULL unless it is an output of a schedule node that was tiled.
tv_value *tv_tile_of(const tv_row_tiler *tiler, const tv_value *whole);

#endif
