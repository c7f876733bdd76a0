// Reads a product's operands, and copies them to scratch in the order in which tiles want them. They are read
// through the emitter, so transposes, a convolution's windows and conversions happen here.
#include "base/integers.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/matmul/matmul.h"

enum { SHORTEST_VECTOR = 4 };

tv_depth_counter tv_open_depth(const tv_matmul *p, bool needs_runs, int step) {
  const tv_tiling *tiling = &p->tiling;
  const tv_index *k;
  needs_runs |= tiling->run < tiling->k && tiling->depth % step;
  if (needs_runs) {
    const tv_index *run =
        open_loop(p, block_of(p, p->pass, tiling->depth / tiling->run, tiling->k / tiling->run));
    k = join(p, run, tiling->run,
             tv_index_fitted_block(p->indexer, tv_emit_count(p->emitter, tv_ceil_divide(tiling->run, step)),
                                   step, tiling->run));
  } else {
    tv_range steps =
        block_of(p, p->pass, tv_ceil_divide(tiling->depth, step), tv_ceil_divide(tiling->k, step));
    k = tv_index_fitted_block(p->indexer, open_loop(p, steps), step, tiling->k);
  }
  return (tv_depth_counter){k, join(p, p->pass, -tiling->depth, k), needs_runs ? 2 : 1};
}

tv_inst *tv_read_operand(const tv_matmul *p, int side, const tv_index *row, const tv_index *column,
                         int lanes) {
  const tv_value *operand = tv_operand(p->node, side);
  const int64_t *dims = operand->type->dims;
  const tv_index *index = join(p, join(p, p->batch, dims[1], row), dims[2], column);
  return tv_k_splat(p->builder, tv_emit(p->emitter, operand, index), lanes);
}

// How much of an operand that runs along k is read at a time, or 0. A vector that is moved back in the last
// pass may start before it; it then overwrites only what that short pass does not use, or the margin.
static int lanes_along_k(const tv_matmul *p, const tv_operand_layout *layout, int most) {
  int lanes = (int)tv_round_down_to_power_of_two(tv_min(most, tv_min(p->tiling.run, p->tiling.depth)));
  return layout->summed.is_contiguous && lanes >= tv_min(SHORTEST_VECTOR, most) ? lanes : 0;
}

static int64_t packed_row_width(const tv_matmul *p) {
  return (int64_t)p->tiling.tile.vectors * p->tiling.tile.lanes;
}

// Steps along k that are left free before each packed row of the lhs, and each packed tile of the rhs. They
// also keep those from lying a power of two apart.
static int64_t margin(const tv_matmul *p) {
  return p->tiling.register_lanes;
}

// The packed rhs lies as [tile][k][vector].
static tv_inst *packed_rhs_place(const tv_matmul *p, const tv_index *tile, const tv_index *k,
                                 const tv_index *column) {
  const tv_index *row =
      join(p, since(p, tile, p->column_tiles.begin), margin(p) + p->tiling.depth, plus(p, k, margin(p)));
  return address(p, join(p, row, packed_row_width(p), column));
}

tv_inst *tv_read_packed_rhs(const tv_matmul *p, const tv_index *tile, int vector,
                            const tv_depth_counter *depth) {
  int lanes = p->tiling.tile.lanes;
  return tv_k_load(p->builder, p->packed_rhs,
                   packed_rhs_place(p, tile, depth->packed, constant(p, (int64_t)vector * lanes)), lanes);
}

// For an rhs that runs along k: strips are read that way and turned in registers.
static void pack_rhs_by_strips(const tv_matmul *p, int length) {
  const tv_tile_shape *shape = &p->tiling.tile;
  const tv_index *tile = open_loop(p, p->column_tiles);
  const tv_index *vector = tv_emit_count(p->emitter, shape->vectors);
  tv_depth_counter depth = tv_open_depth(p, has_runs(p, &p->tiling.rhs), length);
  const tv_index *column = join(p, tv_index_fitted_block(p->indexer, vector, shape->lanes, shape->columns), 1,
                                first_column(p, tile));
  int count = (int)tv_round_up_to_power_of_two(shape->lanes);
  tv_inst *strips[TV_MAX_LANES] = {0};
  for (int i = 0; i < count; i++)
    strips[i] = tv_read_operand(p, 1, lanes_from(p, depth.k, length),
                                plus(p, column, tv_min(i, shape->lanes - 1)), length);
  tv_inst *rows[TV_MAX_LANES] = {0};
  tv_k_transpose(p->builder, strips, count, rows);
  for (int i = 0; i < length; i++)
    tv_k_store(
        p->builder, p->packed_rhs,
        packed_rhs_place(p, tile, plus(p, depth.packed, i), tv_index_scale(p->indexer, vector, shape->lanes)),
        tv_k_lanes(p->builder, rows[i], 0, shape->lanes));
  tv_emit_ends(p->emitter, depth.loop_count + 2);
}

void tv_pack_rhs(const tv_matmul *p) {
  const tv_tiling *tiling = &p->tiling;
  const tv_tile_shape *shape = &tiling->tile;
  int length = lanes_along_k(p, &tiling->rhs, (int)tv_min(tiling->register_lanes, 8));
  if (!tiling->rhs.free.is_contiguous && length) {
    pack_rhs_by_strips(p, length);
    return;
  }
  // Pieces that do not straddle two runs are plain loads.
  bool has_free_runs = tiling->rhs.free.run < tiling->n;
  int piece = has_free_runs ? (int)tv_gcd(tiling->rhs.free.run, shape->lanes) : shape->lanes;
  piece = piece < SHORTEST_VECTOR ? shape->lanes : piece;
  // Rows are read in order, unless that would find each tile's addresses again and again.
  const tv_index *tile = has_free_runs ? open_loop(p, p->column_tiles) : NULL;
  tv_depth_counter depth = tv_open_depth(p, has_runs(p, &tiling->rhs), 1);
  tile = tile ? tile : open_loop(p, p->column_tiles);
  for (int start = 0; start < packed_row_width(p); start += piece) {
    int within = tv_tile_column(shape, start / shape->lanes) + start % shape->lanes;
    const tv_index *column = lanes_from(p, plus(p, first_column(p, tile), within), piece);
    tv_k_store(p->builder, p->packed_rhs, packed_rhs_place(p, tile, depth.packed, constant(p, start)),
               tv_read_operand(p, 1, depth.k, column, piece));
  }
  tv_emit_ends(p->emitter, depth.loop_count + 1);
}

static int lhs_lanes_along_k(const tv_matmul *p) {
  return lanes_along_k(p, &p->tiling.lhs, p->tiling.register_lanes);
}

// The packed lhs lies as [tile][k][row]; or, if it runs along k, as [tile][row][k], so that vectors can copy
// it.
static tv_inst *packed_lhs_place(const tv_matmul *p, const tv_index *slot, const tv_index *row,
                                 const tv_index *k) {
  int rows = p->tiling.tile.rows;
  int64_t length = margin(p) + p->tiling.depth;
  k = plus(p, k, margin(p));
  return address(p, lhs_lanes_along_k(p) ? join(p, join(p, slot, rows, row), length, k)
                                         : join(p, join(p, slot, length, k), rows, row));
}

tv_inst *tv_read_packed_lhs(const tv_matmul *p, const tv_index *slot, int row,
                            const tv_depth_counter *depth) {
  return tv_k_load(p->builder, p->packed_lhs, packed_lhs_place(p, slot, constant(p, row), depth->packed), 1);
}

// Several tiles at a time, so that each cache line of a transposed lhs is used up when it is fetched.
void tv_pack_lhs(const tv_matmul *p, const tv_index *first_tile) {
  const tv_tiling *tiling = &p->tiling;
  tv_inst *limit = address(p, plus(p, first_tile, tiling->packed_row_tiles));
  tv_inst *end = tv_k_binary(p->builder, TV_K_MIN, limit, address(p, p->row_tiles.end));
  tv_range tiles = {first_tile, tv_index_value(p->indexer, end, 1, tiling->row_tiles)};
  int lanes = lhs_lanes_along_k(p);
  int rows = tiling->tile.rows;
  bool goes_by_tiles = lanes || tiling->lhs.free.run < tiling->m;
  const tv_index *tile = goes_by_tiles ? open_loop(p, tiles) : NULL;
  const tv_index *row = tv_emit_count(p->emitter, lanes ? rows : 1);
  tv_depth_counter depth = tv_open_depth(p, has_runs(p, &tiling->lhs), lanes ? lanes : 1);
  tile = tile ? tile : open_loop(p, tiles);
  const tv_index *slot = since(p, tile, first_tile);
  if (lanes)
    tv_k_store(
        p->builder, p->packed_lhs, packed_lhs_place(p, slot, row, depth.packed),
        tv_read_operand(p, 0, join(p, row, 1, first_row(p, tile)), lanes_from(p, depth.k, lanes), lanes));
  // Pieces of a power of two need no shuffles.
  for (int first = 0, piece; !lanes && first < rows; first += piece) {
    piece = (int)tv_round_down_to_power_of_two(rows - first);
    tv_k_store(
        p->builder, p->packed_lhs, packed_lhs_place(p, slot, constant(p, first), depth.packed),
        tv_read_operand(p, 0, lanes_from(p, plus(p, first_row(p, tile), first), piece), depth.k, piece));
  }
  tv_emit_ends(p->emitter, depth.loop_count + 2);
}

void tv_declare_packing(tv_matmul *p) {
  const tv_tiling *tiling = &p->tiling;
  int64_t length = margin(p) + tiling->depth;
  if (tiling->lhs.is_packed)
    p->packed_lhs =
        tv_k_scratch(p->builder, tiling->element, tiling->packed_row_tiles * tiling->tile.rows * length);
  if (tiling->rhs.is_packed)
    p->packed_rhs =
        tv_k_scratch(p->builder, tiling->element, tiling->task_column_tiles * packed_row_width(p) * length);
}
