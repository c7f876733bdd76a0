#include "compiler/codegen/matmul/blocking.h"

#include "base/integers.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/domain.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/matmul.h"

static void try_operand(tv_emitter *emitter, const tv_index *index, void *operand) {
  tv_emit(emitter, operand, index);
}

static tv_operand_layout examine_operand(const tv_emitter *emitter, tv_value *operand, int summed_axis) {
  const int64_t *dims = operand->type->dims;
  tv_domain domain = {0};
  for (int axis = 0; axis < 3; axis++) {
    int64_t stride = axis == 0 ? dims[1] * dims[2] : axis == 1 ? dims[2] : 1;
    tv_domain_add_axis(emitter->arena, &domain,
                       (tv_axis){.size = dims[axis], .stride = stride, .origin = axis});
  }
  tv_domain_refine(&domain, emitter, try_operand, operand);
  tv_operand_layout layout = {.free.run = 1, .summed.run = 1};
  for (int i = 0; i < domain.axes.count; i++) {
    const tv_axis *axis = &domain.axes.items[i];
    bool is_contiguous = !axis->scattered_accesses && (axis->contiguous_accesses || axis->shuffles == 1);
    // The pair of parts of each complex number is no run to speak of.
    is_contiguous &= axis->size > 2 || axis->size == dims[axis->origin];
    if (axis->origin)
      *(axis->origin == summed_axis ? &layout.summed : &layout.free) =
          (tv_axis_layout){axis->size, is_contiguous};
  }
  layout.is_plain =
      domain.access_count == 1 && domain.widest_element_bytes == tv_elements[operand->type->element].bytes;
  return layout;
}

void tv_examine_operands(const tv_emitter *emitter, const tv_node *matmul, tv_operand_layout *lhs,
                         tv_operand_layout *rhs) {
  *lhs = examine_operand(emitter, tv_operand(matmul, 0), 2);
  *rhs = examine_operand(emitter, tv_operand(matmul, 1), 1);
}

// The registers hold a total for each result, the vectors of the shorter side, and one of the longer.
static tv_tile_shape choose_k_lanes_tile(const tv_tiling *tiling, const tv_target *target) {
  tv_tile_shape best = {0};
  int64_t least_cost = INT64_MAX;
  for (int rows = 1; rows <= tv_min(tiling->m, TV_MOST_TILE_VECTORS); rows++) {
    for (int columns = 1; columns <= tv_min(tiling->n, TV_MOST_TILE_VECTORS); columns++) {
      int totals = rows * columns;
      int64_t cost = tv_ceil_divide(tiling->m, rows) * tv_ceil_divide(tiling->n, columns) *
                     (tv_max(totals, TV_FMAS_IN_FLIGHT) + rows + columns);
      if (totals + tv_min(rows, columns) < target->hardware.vector_registers && cost < least_cost) {
        least_cost = cost;
        best = (tv_tile_shape){.rows = rows, .columns = columns, .lanes = tiling->chains, .vectors = columns};
      }
    }
  }
  return best;
}

// Packing pays where a tile would otherwise read from many cache lines, again and again.
static void choose_packing(tv_tiling *tiling, const tv_target *target) {
  int bytes = tv_elements[tiling->element].bytes;
  tv_operand_layout *lhs = &tiling->lhs;
  bool lhs_has_runs =
      lhs->summed.run >= tv_min(TV_MIN_UNPACKED_K_ELEMENTS, tiling->k) || tiling->column_tiles <= 2;
  bool lhs_is_near = lhs->summed.is_contiguous || lhs->free.run * bytes <= TV_MAX_UNPACKED_ROW_BYTES;
  lhs->is_packed =
      !lhs->is_plain || !lhs_has_runs || (!lhs_is_near && tiling->column_tiles > TV_MAX_UNPACKED_REUSE_TILES);

  tv_operand_layout *rhs = &tiling->rhs;
  bool vectors_are_whole = rhs->free.run == tiling->n || rhs->free.run % tiling->tile.lanes == 0;
  bool rhs_has_runs =
      rhs->summed.run >= tv_min(TV_MIN_UNPACKED_K_ELEMENTS, tiling->k) || tiling->row_tiles <= 2;
  bool is_readable = rhs->free.is_contiguous && vectors_are_whole && rhs_has_runs &&
                     (rhs->is_plain || tiling->row_tiles <= 2);
  bool is_narrow = tiling->n * bytes <= TV_MAX_UNPACKED_ROW_BYTES;
  bool is_large =
      rhs->summed.run == tiling->k && tiling->k * tiling->n * bytes > target->hardware.l2_bytes / 2;
  rhs->is_packed =
      !is_readable || !(is_narrow || tiling->row_tiles <= (is_large ? 2 : TV_MAX_UNPACKED_REUSE_TILES));
  tiling->streams_rhs = !rhs->is_packed && !is_narrow && is_large;
}

// A tile's rows of the lhs stay in the first cache while they meet every column of the task. Long rows that
// are read in place go further, and an lhs that takes another line for each step less far.
static int64_t wanted_depth(const tv_tiling *tiling, const tv_target *target) {
  const tv_operand_layout *lhs = &tiling->lhs;
  int64_t bytes = tv_elements[tiling->element].bytes;
  int64_t depth = target->hardware.l1_bytes / TV_L1_BYTES_PER_K_STEP;
  if (lhs->is_packed)
    return depth;
  if (!lhs->summed.is_contiguous)
    return lhs->free.run * bytes >= TV_L1_BYTES_PER_K_STEP ? depth / 4 : depth;
  return lhs->summed.run == tiling->k && tiling->row_tiles >= TV_DEEP_K_BLOCK_ROW_TILES && bytes <= 4
             ? 2 * depth
             : depth;
}

// A streamed rhs has no more rows open than the first cache has ways.
static void choose_depth(tv_tiling *tiling, const tv_target *target) {
  int64_t bytes = tv_elements[tiling->element].bytes;
  int64_t deepest = tv_min(wanted_depth(tiling, target), target->hardware.max_scratch_bytes / (bytes * 256));
  deepest = tiling->streams_rhs ? TV_STREAMED_RHS_ROWS : tv_max(deepest, 16);
  tiling->run = tv_gcd(tiling->lhs.summed.run, tiling->rhs.summed.run);
  int64_t unit = tv_min(tiling->register_lanes, deepest);
  if (tiling->run < tiling->k) {
    unit = tv_min(tiling->run, deepest);
    while (tiling->run % unit)
      unit--;
    tiling->run = unit;
  }
  int64_t units = tv_ceil_divide(tiling->k, unit);
  int64_t passes = tv_ceil_divide(units, tv_max(deepest / unit, 1));
  tiling->depth = tv_min(tv_ceil_divide(units, passes) * unit, tiling->k);
  for (int64_t blocks = tv_ceil_divide(tiling->k, tiling->depth); blocks > 1; tiling->levels++)
    blocks = tv_is_float(tiling->element) ? tv_ceil_divide(blocks, tv_matmul_blocks.fan_in) : 1;
}

static int64_t scratch_elements(const tv_tiling *tiling, int64_t row_tiles, int64_t column_tiles) {
  int64_t columns = (column_tiles + 1) * tv_round_up(tiling->tile.columns, tiling->register_lanes);
  int64_t totals = (tiling->levels * row_tiles + 1) * tiling->tile.rows * columns;
  int64_t lhs = tiling->lhs.is_packed ? tiling->packed_row_tiles * tiling->tile.rows * tiling->depth : 0;
  return totals + lhs + (tiling->rhs.is_packed ? columns * (tiling->depth + 1) : 0);
}

// Of a task that is this many tiles high and wide.
static double task_cycles(const tv_tiling *tiling, int64_t row_tiles, int64_t column_tiles) {
  double rows = (double)(row_tiles * tiling->tile.rows);
  double columns = (double)(column_tiles * tiling->tile.columns);
  double lanes = tiling->register_lanes;
  double used_lanes = tv_min(tiling->tile.lanes, tiling->register_lanes);
  double reading =
      (columns * (tiling->rhs.is_packed ? 4 : 1) + rows * (tiling->lhs.is_packed ? 6 : 1)) / lanes;
  // A stream takes a while to get going, on each of its rows.
  reading += tiling->streams_rhs ? 8 : 0;
  return (double)tiling->k * (rows * columns / (2 * used_lanes) + reading) + 4 * rows * columns / used_lanes;
}

// Cycles until the last worker is done.
static double estimate_time(const tv_tiling *tiling, int64_t row_tiles, int64_t column_tiles, int workers) {
  int64_t tasks = tiling->batch * tv_ceil_divide(tiling->row_tiles, row_tiles) *
                  tv_ceil_divide(tiling->column_tiles, column_tiles);
  // Workers never run equally fast; one that finishes early can take over only whole tasks.
  double straggling = workers > 1 ? 0.1 : 0;
  return (task_cycles(tiling, row_tiles, column_tiles) + TV_MATMUL_TASK_CYCLES) *
         ((double)tv_ceil_divide(tasks, workers) + straggling);
}

static int64_t next_block_count(int64_t blocks) {
  return blocks + tv_max(blocks / 8, 1);
}

// A task's columns of the rhs stay in the second cache while they meet every row.
static void choose_tasks(tv_tiling *tiling, const tv_target *target) {
  int64_t bytes = tv_elements[tiling->element].bytes;
  int64_t unit = tiling->finishing_lanes / tv_gcd(tiling->finishing_lanes, tiling->tile.columns);
  int64_t kept_rows = tiling->row_tiles > 1 ? tiling->depth : 1;
  kept_rows += tiling->streams_rhs ? 2 * tiling->m : 0;
  int64_t widest = tv_max(target->hardware.l2_bytes / 2 / (kept_rows * tiling->tile.columns * bytes), 1);
  int64_t room = (tv_min(target->hardware.max_scratch_bytes, 2 * target->hardware.l2_bytes) - 256) / bytes;
  tiling->cycles = (double)tiling->batch * task_cycles(tiling, tiling->row_tiles, tiling->column_tiles);
  int workers = tiling->cycles < tv_min_parallel_matmul_cycles(target) ? 1 : target->hardware.worker_count;

  double best = 0;
  tiling->task_row_tiles = 1;
  tiling->task_column_tiles = tv_min(unit, tiling->column_tiles);
  for (int64_t across = tv_ceil_divide(tiling->column_tiles, widest); across <= tiling->column_tiles;
       across = next_block_count(across)) {
    for (int64_t down = 1; down <= tiling->row_tiles; down = next_block_count(down)) {
      int64_t row_tiles = tv_ceil_divide(tiling->row_tiles, down);
      int64_t column_tiles =
          tv_min(tv_round_up(tv_ceil_divide(tiling->column_tiles, across), unit), tiling->column_tiles);
      double time = estimate_time(tiling, row_tiles, column_tiles, workers);
      if (scratch_elements(tiling, row_tiles, column_tiles) <= room && (best == 0 || time < best)) {
        best = time;
        tiling->task_row_tiles = row_tiles;
        tiling->task_column_tiles = column_tiles;
      }
    }
  }
}

tv_tiling tv_choose_tiling(const tv_emitter *emitter, const tv_node *matmul) {
  const tv_target *target = emitter->target;
  const tv_type *lhs = tv_operand(matmul, 0)->type;
  tv_tiling tiling = {.batch = lhs->dims[0],
                      .m = lhs->dims[1],
                      .k = lhs->dims[2],
                      .n = tv_operand(matmul, 1)->type->dims[2],
                      .element = lhs->element,
                      .chains = (int)tv_max(tv_node_integer(matmul, TV_ATTR_K_LANES), 1),
                      .register_lanes = tv_lanes_in_register(target, lhs->element)};
  tv_examine_operands(emitter, matmul, &tiling.lhs, &tiling.rhs);
  tiling.tile = tiling.chains > 1 ? choose_k_lanes_tile(&tiling, target)
                                  : tv_choose_tile(target, tiling.element, tiling.m, tiling.n);
  tiling.row_tiles = tv_ceil_divide(tiling.m, tiling.tile.rows);
  tiling.column_tiles = tv_ceil_divide(tiling.n, tiling.tile.columns);
  tiling.packed_row_tiles = tv_min(TV_PACKED_LHS_TILES, tiling.row_tiles);
  tiling.finishing_lanes = tiling.register_lanes;
  if (tiling.tile.columns % (2 * tiling.register_lanes) == 0)
    tiling.finishing_lanes = (int)tv_min(2 * (int64_t)tiling.register_lanes, target->hardware.max_lanes);
  if (tiling.chains > 1) {
    tiling.depth = tiling.k;
    tiling.run = tv_gcd(tiling.lhs.summed.run, tiling.rhs.summed.run);
  } else {
    choose_packing(&tiling, target);
    choose_depth(&tiling, target);
  }
  choose_tasks(&tiling, target);
  return tiling;
}
