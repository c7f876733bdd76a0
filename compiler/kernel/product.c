// The blocked, packed matrix product. Operands are read through the emitter, so transposes, a convolution's
// windows and conversions happen in the packing, and what follows the product happens as rows are finished.
//
// A task owns a block of tiles. For each pass over part of k it packs its columns of the rhs, and then goes
// down its rows of tiles. The last tile along either axis is moved back to fit, so all tiles are whole.
#include "base/integers.h"
#include "compiler/kernel/lowerings.h"
#include "compiler/kernel/tiling.h"

enum { MOST_TILE_ROWS = 16 };

typedef struct {
  const tv_index *begin, *end;
} range;

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  const tv_node *node;
  tv_tiling tiling;
  tv_kernel_buffer *packed_lhs, *packed_rhs, *totals;
  const tv_index *batch;
  range row_tiles, column_tiles; // this task's
  const tv_index *pass;
} product;

static const tv_index *constant(const product *p, int64_t value) {
  return tv_index_constant(p->indexer, value);
}

// major * stride + minor.
static const tv_index *join(const product *p, const tv_index *major, int64_t stride, const tv_index *minor) {
  return tv_index_add(p->indexer, minor, major, stride);
}

static const tv_index *since(const product *p, const tv_index *index, const tv_index *begin) {
  return tv_index_add(p->indexer, index, begin, -1);
}

static tv_inst *address(const product *p, const tv_index *index) {
  return tv_index_emit(p->indexer, index);
}

// Block `number`, when `total` things are cut into blocks of `size`.
static range block_of(const product *p, const tv_index *number, int64_t size, int64_t total) {
  const tv_index *begin = tv_index_scale(p->indexer, number, size);
  return (range){begin, tv_index_clamp(p->indexer, tv_index_offset(p->indexer, begin, size), total)};
}

static const tv_index *open_loop(const product *p, range turns) {
  return tv_emit_for(p->emitter, turns.begin, turns.end);
}

static const tv_index *open_count(const product *p, int64_t count) {
  return tv_emit_for(p->emitter, constant(p, 0), constant(p, count));
}

static void close_loops(const product *p, int count) {
  while (count--)
    tv_emit_end(p->emitter);
}

static const tv_index *first_row(const product *p, const tv_index *tile) {
  int rows = p->tiling.tile_rows;
  return tv_index_clamp(p->indexer, tv_index_scale(p->indexer, tile, rows), p->tiling.m - rows);
}

static const tv_index *first_column(const product *p, const tv_index *tile) {
  int columns = p->tiling.tile_columns;
  return tv_index_clamp(p->indexer, tv_index_scale(p->indexer, tile, columns), p->tiling.n - columns);
}

static const tv_index *lanes_from(const product *p, const tv_index *first, int lanes) {
  return tv_index_add(p->indexer, first, tv_index_lane(p->indexer, lanes), 1);
}

static tv_inst *read_operand(const product *p, int side, const tv_index *row, const tv_index *column,
                             int lanes) {
  const tv_value *operand = tv_operand(p->node, side);
  const int64_t *dims = operand->type->dims;
  const tv_index *index = join(p, join(p, p->batch, dims[1], row), dims[2], column);
  return tv_k_splat(p->builder, tv_emit(p->emitter, operand, index), lanes);
}

// A place along k, as the operands count it and as the packed copies do.
typedef struct {
  const tv_index *k, *packed;
  int loop_count;
} depth_counter;

// Opens the loops over this pass's part of k, `step` at a time: two of them if addresses need runs.
static depth_counter open_depth(const product *p, bool needs_runs, int step) {
  const tv_tiling *tiling = &p->tiling;
  int64_t unit = needs_runs ? tiling->run : step;
  const tv_index *outer = open_loop(p, block_of(p, p->pass, tiling->depth / unit, tiling->k / unit));
  const tv_index *k = tv_index_scale(p->indexer, outer, unit);
  if (needs_runs)
    k = join(p, open_count(p, unit / step), step, k);
  return (depth_counter){k, tv_index_add(p->indexer, k, p->pass, -tiling->depth), needs_runs ? 2 : 1};
}

static bool has_runs(const product *p, const tv_operand_layout *layout) {
  return layout->summed.run < p->tiling.k;
}

// Swaps the off-diagonal halves of ever smaller squares.
static void transpose_square(tv_kernel_builder *builder, tv_inst **rows, int size) {
  for (int half = size / 2; half > 0; half /= 2) {
    uint8_t upper[TV_MAX_LANES];
    uint8_t lower[TV_MAX_LANES];
    for (int lane = 0; lane < size; lane++) {
      upper[lane] = (uint8_t)(lane & half ? size + lane - half : lane);
      lower[lane] = (uint8_t)(lane & half ? size + lane : lane + half);
    }
    for (int row = 0; row < size; row++) {
      if (row & half)
        continue;
      tv_inst *top = rows[row];
      rows[row] = tv_k_shuffle(builder, top, rows[row + half], upper, size);
      rows[row + half] = tv_k_shuffle(builder, top, rows[row + half], lower, size);
    }
  }
}

// Packed operands lie as [tile][k][place in the tile].
static const tv_index *packed_rhs_index(const product *p, const tv_index *tile, const tv_index *k) {
  const tv_index *row = join(p, since(p, tile, p->column_tiles.begin), p->tiling.depth, k);
  return tv_index_scale(p->indexer, row, p->tiling.tile_columns);
}

// For an rhs that runs along k: squares are read that way and turned in registers.
static void pack_rhs_by_squares(const product *p, int size) {
  const tv_index *tile = open_loop(p, p->column_tiles);
  const tv_index *within = tv_index_scale(p->indexer, open_count(p, p->tiling.tile_columns / size), size);
  depth_counter depth = open_depth(p, has_runs(p, &p->tiling.rhs), size);
  const tv_index *column = join(p, within, 1, first_column(p, tile));
  tv_inst *square[TV_MAX_LANES];
  for (int i = 0; i < size; i++)
    square[i] =
        read_operand(p, 1, lanes_from(p, depth.k, size), tv_index_offset(p->indexer, column, i), size);
  transpose_square(p->builder, square, size);
  for (int i = 0; i < size; i++) {
    const tv_index *row = packed_rhs_index(p, tile, tv_index_offset(p->indexer, depth.packed, i));
    tv_k_store(p->builder, p->packed_rhs, address(p, join(p, within, 1, row)), square[i]);
  }
  close_loops(p, depth.loop_count + 2);
}

static void pack_rhs(const product *p) {
  const tv_tiling *tiling = &p->tiling;
  int columns = tiling->tile_columns;
  int square =
      (int)tv_gcd(tv_gcd(tv_gcd(tiling->run, tiling->depth), columns), tv_min(tiling->register_lanes, 8));
  if (!tiling->rhs.free.is_contiguous && tiling->rhs.summed.is_contiguous && square >= 4) {
    pack_rhs_by_squares(p, square);
    return;
  }
  // Pieces that do not straddle two runs are plain loads.
  int piece = tiling->rhs.free.run < tiling->n ? (int)tv_gcd(tiling->rhs.free.run, columns) : columns;
  if (piece < 4)
    piece = columns;
  depth_counter depth = open_depth(p, has_runs(p, &tiling->rhs), 1);
  const tv_index *tile = open_loop(p, p->column_tiles);
  for (int start = 0; start < columns; start += piece) {
    const tv_index *column = lanes_from(p, tv_index_offset(p->indexer, first_column(p, tile), start), piece);
    const tv_index *place = tv_index_offset(p->indexer, packed_rhs_index(p, tile, depth.packed), start);
    tv_k_store(p->builder, p->packed_rhs, address(p, place), read_operand(p, 1, depth.k, column, piece));
  }
  close_loops(p, depth.loop_count + 1);
}

// An lhs that runs along k is packed as [tile][row][k] instead, so that it too is copied by vectors.
static int lhs_vector_along_k(const product *p) {
  const tv_tiling *tiling = &p->tiling;
  int lanes = (int)tv_gcd(tv_gcd(tiling->run, tiling->depth), tiling->register_lanes);
  return tiling->lhs.summed.is_contiguous && lanes >= 4 ? lanes : 0;
}

static const tv_index *packed_lhs_index(const product *p, const tv_index *slot, const tv_index *row,
                                        const tv_index *k) {
  const tv_tiling *tiling = &p->tiling;
  if (lhs_vector_along_k(p))
    return join(p, join(p, slot, tiling->tile_rows, row), tiling->depth, k);
  return join(p, join(p, slot, tiling->depth, k), tiling->tile_rows, row);
}

// Several tiles at a time, so that each cache line of a transposed lhs is used up when it is fetched.
static void pack_lhs(const product *p, const tv_index *first_tile) {
  const tv_tiling *tiling = &p->tiling;
  tv_inst *limit = address(p, tv_index_offset(p->indexer, first_tile, tiling->packed_row_tiles));
  tv_inst *end = tv_k_binary(p->builder, TV_K_MIN, limit, address(p, p->row_tiles.end));
  range tiles = {first_tile, tv_index_value(p->indexer, end, 1, tiling->row_tiles)};
  int lanes = lhs_vector_along_k(p);
  const tv_index *tile = lanes ? open_loop(p, tiles) : NULL;
  const tv_index *row = lanes ? open_count(p, tiling->tile_rows) : constant(p, 0);
  depth_counter depth = open_depth(p, has_runs(p, &tiling->lhs), lanes ? lanes : 1);
  tv_inst *elements;
  if (lanes) {
    elements = read_operand(p, 0, join(p, row, 1, first_row(p, tile)), lanes_from(p, depth.k, lanes), lanes);
  } else {
    tile = open_loop(p, tiles);
    elements =
        read_operand(p, 0, lanes_from(p, first_row(p, tile), tiling->tile_rows), depth.k, tiling->tile_rows);
  }
  const tv_index *place = packed_lhs_index(p, since(p, tile, first_tile), row, depth.packed);
  tv_k_store(p->builder, p->packed_lhs, address(p, place), elements);
  close_loops(p, depth.loop_count + (lanes ? 2 : 1));
}

// The innermost loop. `totals` has a variable for each row of the tile; `slot` is its place in the packed
// lhs.
static void accumulate_tile(const product *p, const tv_index *row_tile, const tv_index *slot,
                            const tv_index *column_tile, tv_inst *const *totals) {
  const tv_tiling *tiling = &p->tiling;
  int columns = tiling->tile_columns;
  bool needs_runs =
      (!p->packed_lhs && has_runs(p, &tiling->lhs)) || (!p->packed_rhs && has_runs(p, &tiling->rhs));
  depth_counter depth = open_depth(p, needs_runs, 1);
  tv_inst *b = p->packed_rhs ? tv_k_load(p->builder, p->packed_rhs,
                                         address(p, packed_rhs_index(p, column_tile, depth.packed)), columns)
                             : read_operand(p, 1, depth.k,
                                            lanes_from(p, first_column(p, column_tile), columns), columns);
  for (int row = 0; row < tiling->tile_rows; row++) {
    tv_inst *a =
        p->packed_lhs
            ? tv_k_load(p->builder, p->packed_lhs,
                        address(p, packed_lhs_index(p, slot, constant(p, row), depth.packed)), 1)
            : read_operand(p, 0, tv_index_offset(p->indexer, first_row(p, row_tile), row), depth.k, 1);
    tv_k_set(p->builder, totals[row], tv_k_multiply_add(p->builder, a, b, tv_k_get(p->builder, totals[row])));
  }
  close_loops(p, depth.loop_count);
}

static void start_totals(const product *p, tv_inst **totals) {
  tv_inst *zero = tv_k_splat(p->builder, tv_k_bits(p->builder, p->tiling.element, 0), p->tiling.tile_columns);
  for (int row = 0; row < p->tiling.tile_rows; row++)
    totals[row] = tv_k_variable(p->builder, zero);
}

static void emit_results(const product *p, const tv_index *row, const tv_index *column, tv_inst *sums) {
  const tv_index *index =
      join(p, join(p, p->batch, p->tiling.m, row), p->tiling.n, lanes_from(p, column, sums->type.lanes));
  tv_emit_bind(p->emitter, tv_result(p->node, 0), index, sums);
  tv_emit_outputs(p->emitter, &p->emitter->nest->final_outputs, index);
}

static int64_t pass_count(const product *p) {
  return tv_ceil_divide(p->tiling.k, p->tiling.depth);
}

// Totals wait in scratch between passes. With one pass, one row of tiles at a time is enough.
static const tv_index *totals_index(const product *p, const tv_index *row_tile, const tv_index *column_tile,
                                    const tv_index *row) {
  const tv_tiling *tiling = &p->tiling;
  const tv_index *down = pass_count(p) > 1 ? since(p, row_tile, p->row_tiles.begin) : constant(p, 0);
  const tv_index *tile =
      join(p, down, tiling->task_column_tiles, since(p, column_tile, p->column_tiles.begin));
  return tv_index_scale(p->indexer, join(p, tile, tiling->tile_rows, row), tiling->tile_columns);
}

static void emit_tile(const product *p, const tv_index *row_tile, const tv_index *slot,
                      const tv_index *column_tile) {
  tv_kernel_builder *builder = p->builder;
  int rows = p->tiling.tile_rows;
  tv_inst *totals[MOST_TILE_ROWS];
  tv_inst *places[MOST_TILE_ROWS];
  for (int row = 0; row < rows; row++)
    places[row] = address(p, totals_index(p, row_tile, column_tile, constant(p, row)));
  start_totals(p, totals);
  if (pass_count(p) > 1) {
    tv_emit_if(p->emitter, tv_k_not(builder, tv_index_emit_less(p->indexer, p->pass, 1)));
    for (int row = 0; row < rows; row++)
      tv_k_set(builder, totals[row], tv_k_load(builder, p->totals, places[row], p->tiling.tile_columns));
    close_loops(p, 1);
  }
  accumulate_tile(p, row_tile, slot, column_tile, totals);
  for (int row = 0; row < rows; row++)
    tv_k_store(builder, p->totals, places[row], tv_k_get(builder, totals[row]));
}

// Of a tile that was moved back, only the rows and columns that are its own.
static void finish_rows(const product *p, const tv_index *row_tile) {
  const tv_tiling *tiling = &p->tiling;
  int columns = tiling->tile_columns;
  int64_t whole_tiles = tiling->n / columns;
  const tv_index *row = open_loop(p, block_of(p, row_tile, tiling->tile_rows, tiling->m));
  const tv_index *within = since(p, row, first_row(p, row_tile));

  const tv_index *tile = tv_emit_for(p->emitter, p->column_tiles.begin,
                                     tv_index_clamp(p->indexer, p->column_tiles.end, whole_tiles));
  tv_inst *sums =
      tv_k_load(p->builder, p->totals, address(p, totals_index(p, row_tile, tile, within)), columns);
  emit_results(p, row, tv_index_scale(p->indexer, tile, columns), sums);
  close_loops(p, 1);

  int left = (int)(tiling->n % columns);
  if (left) {
    tv_emit_if(p->emitter,
               tv_k_not(p->builder, tv_index_emit_less(p->indexer, p->column_tiles.end, whole_tiles + 1)));
    const tv_index *place = totals_index(p, row_tile, constant(p, whole_tiles), within);
    sums = tv_k_load(p->builder, p->totals, address(p, tv_index_offset(p->indexer, place, columns - left)),
                     left);
    emit_results(p, row, constant(p, tiling->n - left), sums);
    close_loops(p, 1);
  }
  close_loops(p, 1);
}

static void emit_row_of_tiles(const product *p, const tv_index *row_tile) {
  const tv_tiling *tiling = &p->tiling;
  const tv_index *number = tv_index_value(p->indexer, address(p, since(p, row_tile, p->row_tiles.begin)), 0,
                                          tiling->task_row_tiles - 1);
  const tv_index *slot = tv_index_remainder(p->indexer, number, tiling->packed_row_tiles);
  if (p->packed_lhs) {
    tv_emit_if(p->emitter, tv_index_emit_less(p->indexer, slot, 1));
    pack_lhs(p, row_tile);
    close_loops(p, 1);
  }
  emit_tile(p, row_tile, slot, open_loop(p, p->column_tiles));
  close_loops(p, 1);

  tv_emit_if(p->emitter, tv_k_not(p->builder, tv_index_emit_less(p->indexer, p->pass, pass_count(p) - 1)));
  finish_rows(p, row_tile);
  close_loops(p, 1);
}

static void emit_blocked(product *p) {
  const tv_tiling *tiling = &p->tiling;
  int64_t columns = tiling->task_column_tiles * tiling->tile_columns;
  int64_t rows = (pass_count(p) > 1 ? tiling->task_row_tiles : 1) * tiling->tile_rows;
  p->totals = tv_k_scratch(p->builder, tiling->element, rows * columns);
  if (tiling->lhs.is_packed)
    p->packed_lhs = tv_k_scratch(p->builder, tiling->element,
                                 tiling->packed_row_tiles * tiling->tile_rows * tiling->depth);
  if (tiling->rhs.is_packed)
    p->packed_rhs = tv_k_scratch(p->builder, tiling->element, columns * tiling->depth);

  p->pass = open_count(p, pass_count(p));
  if (p->packed_rhs)
    pack_rhs(p);
  emit_row_of_tiles(p, open_loop(p, p->row_tiles));
  close_loops(p, 2);
}

void tv_lower_product(tv_emitter *emitter) {
  product p = {.emitter = emitter,
               .builder = &emitter->builder,
               .indexer = &emitter->indexer,
               .node = emitter->nest->anchors.items[0]};
  p.tiling = tv_choose_tiling(emitter, p.node);
  const tv_tiling *tiling = &p.tiling;
  TV_CHECK(emitter->arena, tiling->tile_rows <= MOST_TILE_ROWS);
  int64_t down = tv_ceil_divide(tiling->row_tiles, tiling->task_row_tiles);
  int64_t across = tv_ceil_divide(tiling->column_tiles, tiling->task_column_tiles);

  tv_kernel *kernel = p.builder->kernel;
  kernel->task_count = tiling->batch * down * across;
  double cycles =
      (double)tv_result(p.node, 0)->type->count * (double)(tiling->k + 8) / (2.0 * tiling->register_lanes);
  kernel->work = cycles < 1e18 ? (int64_t)cycles : (int64_t)1e18;

  const tv_index *task = tv_index_value(p.indexer, tv_k_task(p.builder), 0, kernel->task_count - 1);
  p.batch = tv_index_quotient(p.indexer, task, down * across);
  p.row_tiles =
      block_of(&p, tv_index_digit(p.indexer, task, across, down), tiling->task_row_tiles, tiling->row_tiles);
  p.column_tiles = block_of(&p, tv_index_digit(p.indexer, task, 1, across), tiling->task_column_tiles,
                            tiling->column_tiles);
  emit_blocked(&p);
}
