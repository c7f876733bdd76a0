// Blocked matmul on a CPU, after Goto and BLIS, with a fused epilogue. A tile is MR by NR results.
//
//   parallel for each batch and block of tiles:     one task
//     for each K block of KC:
//       pack the task's columns of the RHS          if packing pays; stays in L2
//       for each row of tiles:
//         pack the LHS, several panels at a time    if packing pays; a panel stays in L1
//         for each tile in the row:
//           prefetch a part of the RHS's next block       if that is in memory
//           for k in the K block: accumulators[MR][NR] += lhs[:, k] * rhs[k, :]       the micro-kernel
//           add the sums of earlier K blocks, and store to scratch
//         if this is the last K block: store epilogue(the row's sums)
//
// With few rows, the first row of tiles packs the RHS as it reads it, in the shadow of its multiplies.
// The last tile along either axis is shifted inwards to overlap the one before, so there are no edge kernels.
#include "compiler/codegen/matmul/matmul.h"

#include "base/integers.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/common/runs.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/codegen/matmul/matvec.h"
#include "compiler/cost/matmul.h"

static int64_t k_block_count(const tv_matmul *p) {
  return tv_ceil_divide(p->blocking.k, p->blocking.kc);
}

static tv_inst *is_at_least(const tv_matmul *p, const tv_index *index, int64_t bound) {
  return tv_k_not(p->builder, tv_index_emit_less(p->indexer, index, bound));
}

static tv_inst *is_last_k_block(const tv_matmul *p) {
  return is_at_least(p, since(p, p->k_block, p->k_blocks.end), -1);
}

static tv_inst *read_rhs(const tv_matmul *p, const tv_index *column_tile, int vector, const tv_matmul_k *at) {
  if (p->packed_rhs && !p->is_packing)
    return tv_read_packed_rhs(p, column_tile, vector, at);
  const tv_micro_kernel_shape *shape = &p->blocking.tile;
  const tv_index *column = plus(p, first_column(p, column_tile), tv_micro_kernel_column(shape, vector));
  tv_inst *elements = tv_read_operand(p, 1, at->k, lanes_from(p, column, shape->lanes), shape->lanes);
  if (p->is_packing)
    tv_write_packed_rhs(p, column_tile, vector, at, elements);
  return elements;
}

// The union of the bands of a tile's rows or columns.
static tv_range band_of_tile(const tv_matmul *p, const tv_index *row_tile, const tv_index *column_tile) {
  bool has_banded_columns = tv_node_integer(p->node, TV_ATTR_BANDED_OPERAND);
  const tv_index *first = has_banded_columns ? first_column(p, column_tile) : first_row(p, row_tile);
  int last = (has_banded_columns ? p->blocking.tile.nr : p->blocking.tile.mr) - 1;
  const tv_index *edges[2];
  for (int side = 0; side < 2; side++) {
    tv_inst *edge = NULL;
    for (int line = 0; line < last + TV_BAND_LINES; line += TV_BAND_LINES) {
      const tv_index *group =
          tv_index_quotient(p->indexer, plus(p, first, tv_min(line, last)), TV_BAND_LINES);
      tv_inst *own = tv_emit(p->emitter, tv_operand(p->node, 2 + side), group);
      edge = edge ? tv_k_binary(p->builder, side ? TV_K_MAX : TV_K_MIN, edge, own) : own;
    }
    edges[side] = tv_index_value(p->indexer, edge, 0, p->blocking.k);
  }
  return (tv_range){edges[0], edges[1]};
}

// The micro-kernel's loop. `panel` is the tile's place in the packed LHS.
static void accumulate(const tv_matmul *p, const tv_micro_kernel *tile, const tv_index *row_tile,
                       const tv_index *panel, const tv_index *column_tile) {
  bool needs_runs = (!p->packed_lhs && has_runs(p, &p->blocking.lhs)) ||
                    ((!p->packed_rhs || p->is_packing) && has_runs(p, &p->blocking.rhs));
  tv_matmul narrowed = *p;
  if (p->node->op == TV_OP_BANDED_MATMUL)
    narrowed.band = band_of_tile(p, row_tile, column_tile);
  tv_matmul_k at = tv_open_k_loop(&narrowed, needs_runs, 1);
  tv_inst *b[TV_MAX_NR_VECTORS] = {0};
  for (int row = 0; row < tile->shape.mr; row++) {
    tv_inst *a = p->packed_lhs ? tv_read_packed_lhs(p, panel, row, &at)
                               : tv_read_operand(p, 0, plus(p, first_row(p, row_tile), row), at.k, 1);
    for (int vector = 0; vector < tile->shape.vectors; vector++) {
      if (row == 0)
        b[vector] = read_rhs(p, column_tile, vector, &at);
      tv_micro_kernel_add(p->builder, tile, row, vector, a, b[vector]);
    }
  }
  tv_emit_ends(p->emitter, at.loop_count);
}

static void emit_results(const tv_matmul *p, const tv_index *row, const tv_index *column, tv_inst *sums) {
  const tv_index *index =
      join(p, join(p, p->batch, p->blocking.m, row), p->blocking.n, lanes_from(p, column, sums->type.lanes));
  tv_emit_epilogue(p->emitter, index, sums);
}

// Fetches the lines that the tile's epilogue reads and writes, while the tile is computed.
static void prefetch_results(const tv_matmul *p, const tv_index *row_tile, const tv_index *column_tile) {
  const tv_blocking *blocking = &p->blocking;
  if (!p->epilogue.streams.count)
    return;
  const tv_index *corner = join(p, join(p, p->batch, blocking->m, first_row(p, row_tile)), blocking->n,
                                first_column(p, column_tile));
  tv_emit_if(p->emitter, is_at_least(p, p->k_block, k_block_count(p) - 1));
  for (int i = 0; i < p->epilogue.streams.count; i++) {
    tv_kernel_buffer *stream = p->epilogue.streams.items[i];
    for (int row = 0; row < blocking->tile.mr; row++)
      for (int column = blocking->tile.nr - 1; column >= 0;
           column -= TV_CACHE_LINE_BYTES / tv_elements[stream->element].bytes)
        tv_k_prefetch(p->builder, stream, address(p, plus(p, corner, row * blocking->n + column)));
  }
  tv_emit_end(p->emitter);
}

// `sum_buffer` starts with one row of tiles whose sums are complete, each at its true columns; a tile that
// was shifted inwards may start before the task's. Then come the partial sums of all the task's tiles, for
// each level of the cascade.
static int64_t finished_margin(const tv_matmul *p) {
  return tv_round_up(p->blocking.tile.nr, p->blocking.register_lanes);
}

static int64_t finished_pitch(const tv_matmul *p) {
  return (p->blocking.task_column_tiles + 1) * finished_margin(p);
}

static const tv_index *finished_place(const tv_matmul *p, const tv_index *column) {
  return plus(p, join(p, p->column_tiles.begin, -p->blocking.tile.nr, column), finished_margin(p));
}

static const tv_index *partial_sum_place(const tv_matmul *p, int level, const tv_index *row_tile,
                                         const tv_index *column_tile) {
  const tv_index *rows =
      plus(p, since(p, row_tile, p->row_tiles.begin), 1 + level * p->blocking.task_row_tiles);
  return join(p, rows, p->blocking.tile.mr * finished_pitch(p),
              tv_index_scale(p->indexer, since(p, column_tile, p->column_tiles.begin), finished_margin(p)));
}

// Cascade summation across K blocks. A K block's sums are added to the open block of level 0; if that
// completes it, they carry into level 1, and so on. Returns where to store the sums: in the first block that
// stays open, or else at `finished`.
static const tv_index *add_earlier_k_blocks(const tv_matmul *p, const tv_micro_kernel *tile,
                                            const tv_index *row_tile, const tv_index *column_tile,
                                            const tv_index *finished) {
  tv_kernel_builder *builder = p->builder;
  tv_inst *is_last = is_last_k_block(p);
  tv_inst *arrives = tv_k_bits(builder, TV_BOOL, true);
  tv_inst *place = address(p, finished);
  const tv_index *number = tv_index_value(p->indexer, address(p, since(p, p->k_block, p->k_blocks.begin)), 0,
                                          k_block_count(p) - 1);
  for (int level = 0; level < p->blocking.levels; level++) {
    bool is_top = level == p->blocking.levels - 1;
    const tv_index *partial = partial_sum_place(p, level, row_tile, column_tile);
    const tv_index *within =
        is_top ? number : tv_index_remainder(p->indexer, number, tv_matmul_blocks.fan_in);
    tv_emit_if(p->emitter, tv_k_binary(builder, TV_K_AND, arrives, is_at_least(p, within, 1)));
    tv_micro_kernel_add_stored(p->emitter, tile, p->sum_buffer, partial, finished_pitch(p));
    tv_emit_end(p->emitter);
    tv_inst *ends_block =
        is_top ? is_last
               : tv_k_binary(builder, TV_K_OR, is_last, is_at_least(p, within, tv_matmul_blocks.fan_in - 1));
    tv_inst *stays = tv_k_binary(builder, TV_K_AND, arrives, tv_k_not(builder, ends_block));
    place = tv_k_select(builder, stays, address(p, partial), place);
    arrives = tv_k_binary(builder, TV_K_AND, arrives, ends_block);
    number = tv_index_quotient(p->indexer, number, tv_matmul_blocks.fan_in);
  }
  return tv_index_value(p->indexer, place, 0, INT32_MAX);
}

static void emit_tile(const tv_matmul *p, const tv_index *row_tile, const tv_index *panel,
                      const tv_index *column_tile) {
  const tv_index *place = finished_place(p, first_column(p, column_tile));
  if (p->blocking.k_lanes > 1) {
    tv_emit_k_lanes_micro_kernel(p, row_tile, column_tile, place, finished_pitch(p));
    return;
  }
  prefetch_results(p, row_tile, column_tile);
  tv_prefetch_next_blocks(p, row_tile, panel, column_tile);
  tv_micro_kernel tile = tv_micro_kernel_start(p->builder, p->blocking.tile, p->blocking.element);
  tile.integer_dot = (tv_integer_dot)tv_node_integer(p->node, TV_ATTR_INTEGER_DOT);
  accumulate(p, &tile, row_tile, panel, column_tile);
  if (p->blocking.levels)
    place = add_earlier_k_blocks(p, &tile, row_tile, column_tile, place);
  if (p->sum_buffer) {
    tv_micro_kernel_store(p->emitter, &tile, p->sum_buffer, place, finished_pitch(p));
    return;
  }
  for (int row = 0; row < tile.shape.mr; row++)
    for (int vector = 0; vector < tile.shape.vectors; vector++)
      emit_results(p, plus(p, first_row(p, row_tile), row),
                   plus(p, first_column(p, column_tile), tv_micro_kernel_column(&tile.shape, vector)),
                   tv_k_get(p->builder, tile.accumulators[row][vector]));
}

// Without a row tile, the sums are zeros.
static void emit_epilogue_vector(const tv_matmul *p, const tv_index *row_tile, const tv_index *row,
                                 const tv_index *column, int lanes) {
  tv_inst *sums = tv_k_splat(p->builder, tv_k_bits(p->builder, p->blocking.element, 0), lanes);
  if (row_tile) {
    const tv_index *place =
        join(p, since(p, row, first_row(p, row_tile)), finished_pitch(p), finished_place(p, column));
    sums = tv_k_load(p->builder, p->sum_buffer, address(p, place), lanes);
  }
  emit_results(p, row, column, sums);
}

// Those of a tile's rows in which it does not overlap another.
static tv_range own_rows(const tv_matmul *p, const tv_index *row_tile) {
  const tv_blocking *blocking = &p->blocking;
  if (!p->rows.begin)
    return block_of(p, row_tile, blocking->tile.mr, blocking->m);
  const tv_index *begin = join(p, row_tile, blocking->tile.mr, p->rows.begin);
  tv_inst *end = tv_k_binary(p->builder, TV_K_MIN, address(p, plus(p, begin, blocking->tile.mr)),
                             address(p, p->rows.end));
  return (tv_range){begin, tv_index_value(p->indexer, end, 1, blocking->m)};
}

// The epilogue of a row of tiles. It skips the rows and columns in which a shifted tile overlaps another.
static void emit_epilogue(const tv_matmul *p, const tv_index *column_block, const tv_index *row_tile) {
  const tv_blocking *blocking = &p->blocking;
  int lanes = blocking->epilogue_lanes;
  const tv_index *row = open_loop(p, row_tile ? own_rows(p, row_tile) : p->rows);
  if (blocking->n >= lanes) {
    int64_t vectors = tv_ceil_divide(blocking->task_column_tiles * blocking->tile.nr, lanes);
    const tv_index *vector = open_loop(p, block_of(p, column_block, vectors, blocking->n / lanes));
    emit_epilogue_vector(p, row_tile, row, tv_index_scale(p->indexer, vector, lanes), lanes);
    tv_emit_end(p->emitter);
  }
  int left = (int)(blocking->n % lanes);
  if (left) {
    tv_emit_if(p->emitter, is_at_least(p, p->column_tiles.end, blocking->column_tiles));
    emit_epilogue_vector(p, row_tile, row, constant(p, blocking->n - left), left);
    tv_emit_end(p->emitter);
  }
  tv_emit_end(p->emitter);
}

static void emit_row_of_tiles(const tv_matmul *p, const tv_index *column_block, const tv_index *row_tile) {
  const tv_blocking *blocking = &p->blocking;
  const tv_index *number = tv_index_value(p->indexer, address(p, since(p, row_tile, p->row_tiles.begin)), 0,
                                          blocking->task_row_tiles - 1);
  const tv_index *panel = tv_index_remainder(p->indexer, number, blocking->packed_row_tiles);
  if (p->packed_lhs) {
    tv_emit_if(p->emitter, tv_index_emit_less(p->indexer, panel, 1));
    tv_pack_lhs(p, row_tile);
    tv_emit_end(p->emitter);
  }
  tv_inst *packs = blocking->packs_on_first_use ? tv_index_emit_less(p->indexer, number, 1) : NULL;
  if (packs) {
    tv_matmul packing = *p;
    packing.is_packing = true;
    tv_emit_if(p->emitter, packs);
    emit_tile(&packing, row_tile, panel, open_loop(p, p->column_tiles));
    tv_emit_ends(p->emitter, 2);
    tv_emit_if(p->emitter, tv_k_not(p->builder, packs));
  }
  emit_tile(p, row_tile, panel, open_loop(p, p->column_tiles));
  tv_emit_ends(p->emitter, packs ? 2 : 1);
  if (!p->sum_buffer)
    return;
  tv_emit_if(p->emitter, is_last_k_block(p));
  emit_epilogue(p, column_block, row_tile);
  tv_emit_end(p->emitter);
}

// With one K block and no epilogue, or a light one after a short sum, the micro-kernel stores straight to the
// output. Overlapping tiles store equal values.
static bool stores_from_registers(const tv_matmul *p) {
  const tv_values *outputs = &p->emitter->fusion->final_outputs;
  if (k_block_count(p) > 1 || p->blocking.k_lanes > 1 || outputs->count > 1 ||
      p->node->op == TV_OP_GROUPED_MATMUL)
    return false;
  if (p->blocking.k <= TV_MAX_SHORT_SUM_TERMS && !p->epilogue.may_overwrite_input &&
      p->epilogue.inst_count <= TV_MAX_UNROLLED_EPILOGUE_INSTS)
    return true;
  const tv_node *canonical = tv_defined_by(outputs->items[0], TV_OP_CANONICALIZE);
  return (canonical ? tv_operand(canonical, 0) : outputs->items[0]) == tv_result(p->node, 0);
}

tv_matmul tv_begin_matmul(tv_emitter *emitter) {
  tv_matmul p = {.emitter = emitter,
                 .builder = &emitter->builder,
                 .indexer = &emitter->indexer,
                 .node = emitter->fusion->roots.items[0]};
  p.blocking = tv_choose_blocking(emitter, p.node);
  const tv_blocking *blocking = &p.blocking;
  p.epilogue = tv_examine_epilogue(emitter);
  tv_declare_packing(&p);
  if (!stores_from_registers(&p)) {
    int64_t row_tiles = blocking->levels * blocking->task_row_tiles + 1;
    p.sum_buffer =
        tv_k_scratch(p.builder, blocking->element, row_tiles * blocking->tile.mr * finished_pitch(&p));
  }
  p.batch = p.matrices[0] = p.matrices[1] = constant(&p, 0);
  p.k_blocks = (tv_range){constant(&p, 0), constant(&p, k_block_count(&p))};
  p.builder->kernel->work = tv_work_of(blocking->cycles);
  return p;
}

void tv_emit_matmul_block(tv_matmul *p, const tv_index *column_block) {
  p->k_block = open_loop(p, p->k_blocks);
  if (p->packed_rhs && !p->blocking.packs_on_first_use)
    tv_pack_rhs(p);
  emit_row_of_tiles(p, column_block, open_loop(p, p->row_tiles));
  tv_emit_ends(p->emitter, 2);
}

void tv_emit_matmul_zeros(const tv_matmul *p, const tv_index *column_block) {
  emit_epilogue(p, column_block, NULL);
}

// Narrows K to the segment of this task's result. An empty one still has a K block, which stores the zeros.
static void find_segment(tv_matmul *p) {
  const tv_blocking *blocking = &p->blocking;
  const tv_value *offsets = tv_operand(p->node, 2);
  p->band = (tv_range){tv_emit_clamped(p->emitter, offsets, p->batch, blocking->k),
                       tv_emit_clamped(p->emitter, offsets, plus(p, p->batch, 1), blocking->k)};
  const tv_index *first = tv_index_clamp(
      p->indexer, tv_index_quotient(p->indexer, p->band.begin, blocking->kc), k_block_count(p) - 1);
  const tv_index *end = tv_index_quotient(p->indexer, plus(p, p->band.end, blocking->kc - 1), blocking->kc);
  tv_inst *later = tv_k_binary(p->builder, TV_K_MAX, address(p, end), address(p, plus(p, first, 1)));
  p->k_blocks = (tv_range){first, tv_index_value(p->indexer, later, 1, k_block_count(p))};
}

void tv_lower_matmul(tv_emitter *emitter) {
  if (tv_node_integer(emitter->fusion->roots.items[0], TV_ATTR_DECODES_RHS) && tv_lower_matvec(emitter))
    return;
  tv_matmul p = tv_begin_matmul(emitter);
  const tv_blocking *blocking = &p.blocking;
  int64_t down = tv_ceil_divide(blocking->row_tiles, blocking->task_row_tiles);
  int64_t across = tv_ceil_divide(blocking->column_tiles, blocking->task_column_tiles);
  // Small matrices go several to a task.
  bool shares_tasks = down * across == 1 && blocking->batch > 1;
  const tv_index *task = shares_tasks ? tv_emit_task_loop(emitter, blocking->batch, blocking->cycles)
                                      : tv_emit_tasks(emitter, blocking->batch * down * across);
  const tv_index *column_block = tv_index_digit(p.indexer, task, 1, across);
  p.batch = tv_index_opaque(p.indexer, tv_index_quotient(p.indexer, task, down * across));
  p.row_tiles = block_of(&p, tv_index_digit(p.indexer, task, across, down), blocking->task_row_tiles,
                         blocking->row_tiles);
  p.column_tiles = block_of(&p, column_block, blocking->task_column_tiles, blocking->column_tiles);
  if (p.node->op == TV_OP_SEGMENT_MATMUL)
    find_segment(&p);
  else
    p.matrices[0] = p.matrices[1] = p.batch;
  tv_emit_matmul_block(&p, column_block);
  tv_emit_ends(emitter, shares_tasks);
}
