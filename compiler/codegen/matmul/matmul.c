// The blocked matrix product, with what follows it done as rows are finished.
//
// A task owns a block of tiles. For each pass over part of k it packs its columns of the rhs, and then goes
// down its rows of tiles. The last tile along either axis is moved back to fit, so all tiles are whole.
#include "compiler/codegen/matmul/matmul.h"

#include "base/integers.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/lowerings.h"

static int64_t pass_count(const tv_matmul *p) {
  return tv_ceil_divide(p->tiling.k, p->tiling.depth);
}

static tv_inst *is_at_least(const tv_matmul *p, const tv_index *index, int64_t bound) {
  return tv_k_not(p->builder, tv_index_emit_less(p->indexer, index, bound));
}

static tv_inst *read_rhs(const tv_matmul *p, const tv_index *column_tile, int vector,
                         const tv_depth_counter *depth) {
  if (p->packed_rhs)
    return tv_read_packed_rhs(p, column_tile, vector, depth);
  const tv_tile_shape *shape = &p->tiling.tile;
  const tv_index *column = plus(p, first_column(p, column_tile), tv_tile_column(shape, vector));
  return tv_read_operand(p, 1, depth->k, lanes_from(p, column, shape->lanes), shape->lanes);
}

// The innermost loop. `slot` is the tile's place in the packed lhs.
static void accumulate(const tv_matmul *p, const tv_tile *tile, const tv_index *row_tile,
                       const tv_index *slot, const tv_index *column_tile) {
  bool needs_runs =
      (!p->packed_lhs && has_runs(p, &p->tiling.lhs)) || (!p->packed_rhs && has_runs(p, &p->tiling.rhs));
  tv_depth_counter depth = tv_open_depth(p, needs_runs, 1);
  tv_inst *b[TV_MOST_TILE_VECTORS] = {0};
  for (int row = 0; row < tile->shape.rows; row++) {
    tv_inst *a = p->packed_lhs ? tv_read_packed_lhs(p, slot, row, &depth)
                               : tv_read_operand(p, 0, plus(p, first_row(p, row_tile), row), depth.k, 1);
    for (int vector = 0; vector < tile->shape.vectors; vector++) {
      if (row == 0)
        b[vector] = read_rhs(p, column_tile, vector, &depth);
      tv_tile_add(p->builder, tile, row, vector, a, b[vector]);
    }
  }
  tv_emit_ends(p->emitter, depth.loop_count);
}

static void emit_results(const tv_matmul *p, const tv_index *row, const tv_index *column, tv_inst *sums) {
  const tv_index *index =
      join(p, join(p, p->batch, p->tiling.m, row), p->tiling.n, lanes_from(p, column, sums->type.lanes));
  tv_emit_bind(p->emitter, tv_result(p->node, 0), index, sums);
  tv_emit_outputs(p->emitter, &p->emitter->fusion->final_outputs, index);
}

// The scratch for totals starts with one row of tiles whose sums are complete, each at its true columns; a
// tile that was moved back may start before the task's. Then come all the task's tiles for each level of the
// cascade, where they wait between passes.
static int64_t finished_margin(const tv_matmul *p) {
  return tv_round_up(p->tiling.tile.columns, p->tiling.register_lanes);
}

static int64_t finished_pitch(const tv_matmul *p) {
  return (p->tiling.task_column_tiles + 1) * finished_margin(p);
}

static const tv_index *finished_place(const tv_matmul *p, const tv_index *column) {
  return plus(p, join(p, p->column_tiles.begin, -p->tiling.tile.columns, column), finished_margin(p));
}

static const tv_index *waiting_place(const tv_matmul *p, int level, const tv_index *row_tile,
                                     const tv_index *column_tile) {
  const tv_index *rows =
      plus(p, since(p, row_tile, p->row_tiles.begin), 1 + level * p->tiling.task_row_tiles);
  return join(p, rows, p->tiling.tile.rows * finished_pitch(p),
              tv_index_scale(p->indexer, since(p, column_tile, p->column_tiles.begin), finished_margin(p)));
}

// Cascade summation across passes. A pass's sums join the open block of level 0; if that ends the block, they
// go on to join level 1, and so on. Gives the place for the sums: that of the first block that stays open, or
// else `finished`.
static const tv_index *join_earlier_passes(const tv_matmul *p, const tv_tile *tile, const tv_index *row_tile,
                                           const tv_index *column_tile, const tv_index *finished) {
  tv_kernel_builder *builder = p->builder;
  tv_inst *is_last = is_at_least(p, p->pass, pass_count(p) - 1);
  tv_inst *arrives = tv_k_bits(builder, TV_BOOL, true);
  tv_inst *place = address(p, finished);
  const tv_index *number = p->pass;
  for (int level = 0; level < p->tiling.levels; level++) {
    bool is_top = level == p->tiling.levels - 1;
    const tv_index *waiting = waiting_place(p, level, row_tile, column_tile);
    const tv_index *within =
        is_top ? number : tv_index_remainder(p->indexer, number, tv_matmul_blocks.fan_in);
    tv_emit_if(p->emitter, tv_k_binary(builder, TV_K_AND, arrives, is_at_least(p, within, 1)));
    tv_tile_add_stored(p->emitter, tile, p->totals, waiting, finished_pitch(p));
    tv_emit_end(p->emitter);
    tv_inst *ends_block =
        is_top ? is_last
               : tv_k_binary(builder, TV_K_OR, is_last, is_at_least(p, within, tv_matmul_blocks.fan_in - 1));
    tv_inst *stays = tv_k_binary(builder, TV_K_AND, arrives, tv_k_not(builder, ends_block));
    place = tv_k_select(builder, stays, address(p, waiting), place);
    arrives = tv_k_binary(builder, TV_K_AND, arrives, ends_block);
    number = tv_index_quotient(p->indexer, number, tv_matmul_blocks.fan_in);
  }
  return tv_index_value(p->indexer, place, 0, INT32_MAX);
}

static void emit_tile(const tv_matmul *p, const tv_index *row_tile, const tv_index *slot,
                      const tv_index *column_tile) {
  const tv_index *place = finished_place(p, first_column(p, column_tile));
  if (p->tiling.chains > 1) {
    tv_emit_k_lanes_tile(p, row_tile, column_tile, place, finished_pitch(p));
    return;
  }
  tv_tile tile = tv_tile_start(p->builder, p->tiling.tile, p->tiling.element);
  tile.has_pairs = tv_node_integer(p->node, TV_ATTR_HAS_PAIRS);
  accumulate(p, &tile, row_tile, slot, column_tile);
  if (p->tiling.levels)
    place = join_earlier_passes(p, &tile, row_tile, column_tile, place);
  if (p->totals) {
    tv_tile_store(p->emitter, &tile, p->totals, place, finished_pitch(p));
    return;
  }
  for (int row = 0; row < tile.shape.rows; row++)
    for (int vector = 0; vector < tile.shape.vectors; vector++)
      emit_results(p, plus(p, first_row(p, row_tile), row),
                   plus(p, first_column(p, column_tile), tv_tile_column(&tile.shape, vector)),
                   tv_k_get(p->builder, tile.totals[row][vector]));
}

static void finish_vector(const tv_matmul *p, const tv_index *row_tile, const tv_index *row,
                          const tv_index *column, int lanes) {
  const tv_index *place =
      join(p, since(p, row, first_row(p, row_tile)), finished_pitch(p), finished_place(p, column));
  emit_results(p, row, column, tv_k_load(p->builder, p->totals, address(p, place), lanes));
}

// Of a tile that was moved back, only the rows and columns that are its own.
static void finish_rows(const tv_matmul *p, const tv_index *column_block, const tv_index *row_tile) {
  const tv_tiling *tiling = &p->tiling;
  int lanes = tiling->finishing_lanes;
  const tv_index *row = open_loop(p, block_of(p, row_tile, tiling->tile.rows, tiling->m));
  if (tiling->n >= lanes) {
    int64_t vectors = tv_ceil_divide(tiling->task_column_tiles * tiling->tile.columns, lanes);
    const tv_index *vector = open_loop(p, block_of(p, column_block, vectors, tiling->n / lanes));
    finish_vector(p, row_tile, row, tv_index_scale(p->indexer, vector, lanes), lanes);
    tv_emit_end(p->emitter);
  }
  int left = (int)(tiling->n % lanes);
  if (left) {
    tv_emit_if(p->emitter, is_at_least(p, p->column_tiles.end, tiling->column_tiles));
    finish_vector(p, row_tile, row, constant(p, tiling->n - left), left);
    tv_emit_end(p->emitter);
  }
  tv_emit_end(p->emitter);
}

static void emit_row_of_tiles(const tv_matmul *p, const tv_index *column_block, const tv_index *row_tile) {
  const tv_tiling *tiling = &p->tiling;
  const tv_index *number = tv_index_value(p->indexer, address(p, since(p, row_tile, p->row_tiles.begin)), 0,
                                          tiling->task_row_tiles - 1);
  const tv_index *slot = tv_index_remainder(p->indexer, number, tiling->packed_row_tiles);
  if (p->packed_lhs) {
    tv_emit_if(p->emitter, tv_index_emit_less(p->indexer, slot, 1));
    tv_pack_lhs(p, row_tile);
    tv_emit_end(p->emitter);
  }
  emit_tile(p, row_tile, slot, open_loop(p, p->column_tiles));
  tv_emit_end(p->emitter);
  if (!p->totals)
    return;
  tv_emit_if(p->emitter, is_at_least(p, p->pass, pass_count(p) - 1));
  finish_rows(p, column_block, row_tile);
  tv_emit_end(p->emitter);
}

// Where nothing follows the product, a tile can store its sums itself, and tiles that overlap store the same.
static bool stores_from_registers(const tv_matmul *p) {
  const tv_values *outputs = &p->emitter->fusion->final_outputs;
  if (pass_count(p) > 1 || p->tiling.chains > 1 || outputs->count > 1)
    return false;
  const tv_node *canonical = tv_defined_by(outputs->items[0], TV_OP_CANONICALIZE);
  return (canonical ? tv_operand(canonical, 0) : outputs->items[0]) == tv_result(p->node, 0);
}

void tv_lower_matmul(tv_emitter *emitter) {
  tv_matmul p = {.emitter = emitter,
                 .builder = &emitter->builder,
                 .indexer = &emitter->indexer,
                 .node = emitter->fusion->roots.items[0]};
  p.tiling = tv_choose_tiling(emitter, p.node);
  const tv_tiling *tiling = &p.tiling;
  tv_declare_packing(&p);
  if (!stores_from_registers(&p)) {
    int64_t row_tiles = tiling->levels * tiling->task_row_tiles + 1;
    p.totals = tv_k_scratch(p.builder, tiling->element, row_tiles * tiling->tile.rows * finished_pitch(&p));
  }

  int64_t down = tv_ceil_divide(tiling->row_tiles, tiling->task_row_tiles);
  int64_t across = tv_ceil_divide(tiling->column_tiles, tiling->task_column_tiles);
  // Small matrices go several to a task.
  bool shares_tasks = down * across == 1 && tiling->batch > 1;
  p.builder->kernel->work = tv_work_of(tiling->cycles);
  const tv_index *task = shares_tasks ? tv_emit_shared_loop(emitter, tiling->batch, tiling->cycles)
                                      : tv_emit_tasks(emitter, tiling->batch * down * across);
  const tv_index *column_block = tv_index_digit(p.indexer, task, 1, across);
  p.batch = tv_index_opaque(p.indexer, tv_index_quotient(p.indexer, task, down * across));
  p.row_tiles =
      block_of(&p, tv_index_digit(p.indexer, task, across, down), tiling->task_row_tiles, tiling->row_tiles);
  p.column_tiles = block_of(&p, column_block, tiling->task_column_tiles, tiling->column_tiles);

  p.pass = tv_emit_count(emitter, pass_count(&p));
  if (p.packed_rhs)
    tv_pack_rhs(&p);
  emit_row_of_tiles(&p, column_block, open_loop(&p, p.row_tiles));
  tv_emit_ends(emitter, 2 + shares_tasks);
}
