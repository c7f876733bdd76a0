// Packs a matmul's operands: copies one K block to scratch, in the order in which the micro-kernel reads it.
//
//   for tile: for k: packed_rhs[tile][k][0 : NR] = rhs[k, the tile's columns]
//   for tile: for k: packed_lhs[tile][k][0 : MR] = lhs[the tile's rows, k]       or [tile][row][k]
//
// Operands are read through the emitter, so transposes, conversions and a convolution's im2col are fused
// here.
#include "base/integers.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/matmul/matmul.h"

enum { SHORTEST_VECTOR = 4 };

// Those of a range of units along K that meet the band.
static tv_range within_band(const tv_matmul *p, tv_range units, int64_t unit) {
  if (!p->band.begin)
    return units;
  tv_inst *first = address(p, tv_index_quotient(p->indexer, p->band.begin, unit));
  tv_inst *end = address(p, tv_index_quotient(p->indexer, plus(p, p->band.end, unit - 1), unit));
  first = tv_k_binary(p->builder, TV_K_MAX, first, address(p, units.begin));
  end = tv_k_binary(p->builder, TV_K_MIN, end, address(p, units.end));
  first = tv_k_binary(p->builder, TV_K_MIN, first, end);
  return (tv_range){tv_index_value(p->indexer, first, 0, units.end->max),
                    tv_index_value(p->indexer, end, 0, units.end->max)};
}

tv_matmul_k tv_open_k_loop(const tv_matmul *p, bool needs_runs, int step) {
  const tv_blocking *blocking = &p->blocking;
  const tv_index *k;
  needs_runs |= blocking->run < blocking->k && blocking->kc % step;
  if (needs_runs) {
    tv_range runs = block_of(p, p->k_block, blocking->kc / blocking->run, blocking->k / blocking->run);
    const tv_index *run = open_loop(p, within_band(p, runs, blocking->run));
    k = join(p, run, blocking->run,
             tv_index_fitted_block(p->indexer, tv_emit_count(p->emitter, tv_ceil_divide(blocking->run, step)),
                                   step, blocking->run));
  } else {
    tv_range steps =
        block_of(p, p->k_block, tv_ceil_divide(blocking->kc, step), tv_ceil_divide(blocking->k, step));
    k = tv_index_fitted_block(p->indexer, open_loop(p, within_band(p, steps, step)), step, blocking->k);
  }
  return (tv_matmul_k){k, join(p, p->k_block, -blocking->kc, k), needs_runs ? 2 : 1};
}

tv_inst *tv_read_operand(const tv_matmul *p, int side, const tv_index *row, const tv_index *column,
                         int lanes) {
  const tv_value *operand = tv_operand(p->node, side);
  const int64_t *dims = operand->type->dims;
  const tv_index *index = join(p, join(p, p->matrices[side], dims[1], row), dims[2], column);
  return tv_k_splat(p->builder, tv_emit(p->emitter, operand, index), lanes);
}

// The vector length for reading an operand that is contiguous along K, or 0. A vector that is shifted inwards
// in the last K block may start before it; it then overwrites only what that short block does not use, or the
// margin.
static int lanes_along_k(const tv_matmul *p, const tv_operand_layout *layout, int most) {
  int lanes = (int)tv_round_down_to_power_of_two(tv_min(most, tv_min(p->blocking.run, p->blocking.kc)));
  return layout->summed.is_contiguous && lanes >= tv_min(SHORTEST_VECTOR, most) ? lanes : 0;
}

static int64_t packed_row_width(const tv_matmul *p) {
  return (int64_t)p->blocking.tile.vectors * p->blocking.tile.lanes;
}

// Steps along k that are left free before each packed row of the LHS, and each packed tile of the RHS. They
// also keep those from lying a power of two apart.
static int64_t margin(const tv_matmul *p) {
  return p->blocking.register_lanes;
}

// The packed RHS is laid out as [tile][k][vector].
static tv_inst *packed_rhs_place(const tv_matmul *p, const tv_index *tile, const tv_index *k,
                                 const tv_index *column) {
  const tv_index *row =
      join(p, since(p, tile, p->column_tiles.begin), margin(p) + p->blocking.kc, plus(p, k, margin(p)));
  return address(p, join(p, row, packed_row_width(p), column));
}

tv_inst *tv_read_packed_rhs(const tv_matmul *p, const tv_index *tile, int vector, const tv_matmul_k *at) {
  int lanes = p->blocking.tile.lanes;
  return tv_k_load(p->builder, p->packed_rhs,
                   packed_rhs_place(p, tile, at->packed, constant(p, (int64_t)vector * lanes)), lanes);
}

void tv_write_packed_rhs(const tv_matmul *p, const tv_index *tile, int vector, const tv_matmul_k *at,
                         tv_inst *elements) {
  const tv_index *column = constant(p, (int64_t)vector * p->blocking.tile.lanes);
  tv_k_store(p->builder, p->packed_rhs, packed_rhs_place(p, tile, at->packed, column), elements);
}

// For an RHS that is contiguous along K: vectors are read that way and transposed in registers.
static void pack_rhs_by_strips(const tv_matmul *p, int length) {
  const tv_micro_kernel_shape *shape = &p->blocking.tile;
  const tv_index *tile = open_loop(p, p->column_tiles);
  const tv_index *vector = tv_emit_count(p->emitter, shape->vectors);
  tv_matmul_k at = tv_open_k_loop(p, has_runs(p, &p->blocking.rhs), length);
  const tv_index *column =
      join(p, tv_index_fitted_block(p->indexer, vector, shape->lanes, shape->nr), 1, first_column(p, tile));
  int count = (int)tv_round_up_to_power_of_two(shape->lanes);
  tv_inst *strips[TV_MAX_LANES] = {0};
  for (int i = 0; i < count; i++)
    strips[i] = tv_read_operand(p, 1, lanes_from(p, at.k, length),
                                plus(p, column, tv_min(i, shape->lanes - 1)), length);
  tv_inst *rows[TV_MAX_LANES] = {0};
  tv_k_transpose(p->builder, strips, count, rows);
  for (int i = 0; i < length; i++)
    tv_k_store(
        p->builder, p->packed_rhs,
        packed_rhs_place(p, tile, plus(p, at.packed, i), tv_index_scale(p->indexer, vector, shape->lanes)),
        tv_k_lanes(p->builder, rows[i], 0, shape->lanes));
  tv_emit_ends(p->emitter, at.loop_count + 2);
}

void tv_pack_rhs(const tv_matmul *p) {
  const tv_blocking *blocking = &p->blocking;
  const tv_micro_kernel_shape *shape = &blocking->tile;
  int length = lanes_along_k(p, &blocking->rhs, (int)tv_min(blocking->register_lanes, 8));
  if (!blocking->rhs.free.is_contiguous && length) {
    pack_rhs_by_strips(p, length);
    return;
  }
  // Pieces that do not straddle two runs are plain loads.
  bool has_free_runs = blocking->rhs.free.run < blocking->n;
  int piece = has_free_runs ? (int)tv_gcd(blocking->rhs.free.run, shape->lanes) : shape->lanes;
  piece = piece < SHORTEST_VECTOR ? shape->lanes : piece;
  // Rows are read in order, unless that would recompute each tile's addresses for every row.
  const tv_index *tile = has_free_runs ? open_loop(p, p->column_tiles) : NULL;
  tv_matmul_k at = tv_open_k_loop(p, has_runs(p, &blocking->rhs), 1);
  tile = tile ? tile : open_loop(p, p->column_tiles);
  for (int start = 0; start < packed_row_width(p); start += piece) {
    int within = tv_micro_kernel_column(shape, start / shape->lanes) + start % shape->lanes;
    const tv_index *column = lanes_from(p, plus(p, first_column(p, tile), within), piece);
    tv_k_store(p->builder, p->packed_rhs, packed_rhs_place(p, tile, at.packed, constant(p, start)),
               tv_read_operand(p, 1, at.k, column, piece));
  }
  tv_emit_ends(p->emitter, at.loop_count + 1);
}

static int lhs_lanes_along_k(const tv_matmul *p) {
  return lanes_along_k(p, &p->blocking.lhs, p->blocking.register_lanes);
}

// The packed LHS is laid out as [tile][k][row]; or, if the LHS is contiguous along K, as [tile][row][k], so
// that vectors can copy it.
static tv_inst *packed_lhs_place(const tv_matmul *p, const tv_index *panel, const tv_index *row,
                                 const tv_index *k) {
  int rows = p->blocking.tile.mr;
  int64_t length = margin(p) + p->blocking.kc;
  k = plus(p, k, margin(p));
  return address(p, lhs_lanes_along_k(p) ? join(p, join(p, panel, rows, row), length, k)
                                         : join(p, join(p, panel, length, k), rows, row));
}

tv_inst *tv_read_packed_lhs(const tv_matmul *p, const tv_index *panel, int row, const tv_matmul_k *at) {
  return tv_k_load(p->builder, p->packed_lhs, packed_lhs_place(p, panel, constant(p, row), at->packed), 1);
}

// Several tiles at a time, so that each cache line of a transposed LHS is used up when it is fetched.
void tv_pack_lhs(const tv_matmul *p, const tv_index *first_tile) {
  const tv_blocking *blocking = &p->blocking;
  tv_inst *limit = address(p, plus(p, first_tile, blocking->packed_row_tiles));
  tv_inst *end = tv_k_binary(p->builder, TV_K_MIN, limit, address(p, p->row_tiles.end));
  tv_range tiles = {first_tile, tv_index_value(p->indexer, end, 1, blocking->row_tiles)};
  int lanes = lhs_lanes_along_k(p);
  int rows = blocking->tile.mr;
  bool goes_by_tiles = lanes || blocking->lhs.free.run < blocking->m;
  const tv_index *tile = goes_by_tiles ? open_loop(p, tiles) : NULL;
  const tv_index *row = tv_emit_count(p->emitter, lanes ? rows : 1);
  tv_matmul_k at = tv_open_k_loop(p, has_runs(p, &blocking->lhs), lanes ? lanes : 1);
  tile = tile ? tile : open_loop(p, tiles);
  const tv_index *panel = since(p, tile, first_tile);
  if (lanes)
    tv_k_store(p->builder, p->packed_lhs, packed_lhs_place(p, panel, row, at.packed),
               tv_read_operand(p, 0, join(p, row, 1, first_row(p, tile)), lanes_from(p, at.k, lanes), lanes));
  // Pieces of a power of two need no shuffles.
  for (int first = 0, piece; !lanes && first < rows; first += piece) {
    piece = (int)tv_round_down_to_power_of_two(rows - first);
    tv_k_store(p->builder, p->packed_lhs, packed_lhs_place(p, panel, constant(p, first), at.packed),
               tv_read_operand(p, 0, lanes_from(p, plus(p, first_row(p, tile), first), piece), at.k, piece));
  }
  tv_emit_ends(p->emitter, at.loop_count + 2);
}

void tv_declare_packing(tv_matmul *p) {
  const tv_blocking *blocking = &p->blocking;
  int64_t length = margin(p) + blocking->kc;
  if (blocking->lhs.is_packed)
    p->packed_lhs =
        tv_k_scratch(p->builder, blocking->element, blocking->packed_row_tiles * blocking->tile.mr * length);
  if (blocking->rhs.is_packed)
    p->packed_rhs = tv_k_scratch(p->builder, blocking->element,
                                 blocking->task_column_tiles * packed_row_width(p) * length);
}
