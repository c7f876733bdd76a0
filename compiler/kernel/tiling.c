#include "compiler/kernel/tiling.h"

#include "base/integers.h"
#include "compiler/kernel/domain.h"

enum {
  SHORTEST_USEFUL_RUN = 8,
  PACKED_ROW_TILES = 8,
  LEAST_PARALLEL_CYCLES = 12000,
  TASK_CYCLES = 100,
};

static void try_operand(tv_emitter *emitter, const tv_index *index, void *operand) {
  tv_emit(emitter, operand, index);
}

// `layouts` receives the operand's axes 1 and 2. Returns whether reading it is a plain load.
static bool examine_operand(const tv_emitter *emitter, tv_value *operand, tv_axis_layout *layouts[2]) {
  const int64_t *dims = operand->type->dims;
  tv_domain domain = {0};
  tv_domain_add_axis(emitter->arena, &domain,
                     (tv_axis){.size = dims[0], .stride = dims[1] * dims[2], .origin = -1});
  tv_domain_add_axis(emitter->arena, &domain, (tv_axis){.size = dims[1], .stride = dims[2], .origin = 0});
  tv_domain_add_axis(emitter->arena, &domain, (tv_axis){.size = dims[2], .stride = 1, .origin = 1});
  tv_domain_refine(&domain, emitter, try_operand, operand);
  *layouts[0] = *layouts[1] = (tv_axis_layout){1, false};
  for (int i = 0; i < domain.axes.count; i++) {
    const tv_axis *axis = &domain.axes.items[i];
    if (axis->origin >= 0)
      *layouts[axis->origin] =
          (tv_axis_layout){axis->size, axis->contiguous_accesses && !axis->scattered_accesses};
  }
  return domain.access_count == 1 && domain.widest_element_bytes == tv_elements[operand->type->element].bytes;
}

void tv_examine_operands(const tv_emitter *emitter, const tv_node *product, tv_operand_layout *lhs,
                         tv_operand_layout *rhs) {
  lhs->is_plain =
      examine_operand(emitter, tv_operand(product, 0), (tv_axis_layout *[]){&lhs->free, &lhs->summed});
  rhs->is_plain =
      examine_operand(emitter, tv_operand(product, 1), (tv_axis_layout *[]){&rhs->summed, &rhs->free});
}

// As many totals as the registers hold beside one row of the rhs and an element of the lhs, and then the
// height that wastes least on the last tile.
static void choose_register_tile(tv_tiling *tiling, const tv_target *target) {
  int lanes = tiling->register_lanes;
  int64_t widest = tv_min((int64_t)lanes * (target->vector_registers >= 32 ? 4 : 2), target->max_lanes);
  tiling->tile_columns = (int)tv_min(widest, tiling->n);
  int64_t registers = tv_ceil_divide(tiling->tile_columns, lanes);
  int64_t tallest = tv_min(tv_max((target->vector_registers - registers - 2) / registers, 1), 12);

  enum { TOTALS_TO_HIDE_LATENCY = 9 };
  int64_t least_cycles = INT64_MAX;
  tiling->tile_rows = 1;
  for (int64_t rows = tv_min(tallest, tiling->m); rows > 0; rows--) {
    int64_t cycles =
        tv_ceil_divide(tiling->m, rows) * (2 * tv_max(rows * registers, TOTALS_TO_HIDE_LATENCY) + 1);
    if (cycles < least_cycles) {
      least_cycles = cycles;
      tiling->tile_rows = (int)rows;
    }
  }
}

// Packing pays where a tile would otherwise read from many cache lines, again and again.
static void choose_packing(tv_tiling *tiling) {
  enum { NARROW_ROW_BYTES = 256, FEW_TILES = 4 };
  int bytes = tv_elements[tiling->element].bytes;
  const tv_operand_layout *lhs = &tiling->lhs;
  bool lhs_has_runs = lhs->summed.run >= tv_min(SHORTEST_USEFUL_RUN, tiling->k);
  bool lhs_is_near = lhs->summed.is_contiguous || lhs->free.run * bytes <= NARROW_ROW_BYTES;
  tiling->lhs.is_packed =
      !lhs->is_plain || !lhs_has_runs || (!lhs_is_near && tiling->column_tiles > FEW_TILES);

  const tv_operand_layout *rhs = &tiling->rhs;
  bool tiles_are_whole = rhs->free.run == tiling->n || rhs->free.run % tiling->tile_columns == 0;
  bool rhs_has_runs = rhs->summed.run >= tv_min(SHORTEST_USEFUL_RUN, tiling->k);
  bool rhs_is_near = tiling->n * bytes <= NARROW_ROW_BYTES || tiling->row_tiles <= FEW_TILES;
  tiling->rhs.is_packed =
      !(rhs->is_plain && rhs->free.is_contiguous && tiles_are_whole && rhs_has_runs && rhs_is_near);
}

// A tile's rows of the lhs stay in the first cache while they meet every column of the task.
static void choose_depth(tv_tiling *tiling, const tv_target *target) {
  int64_t bytes = tv_elements[tiling->element].bytes;
  int64_t deepest = tv_min(target->l1_bytes / (bytes * 16), target->max_scratch_bytes / (bytes * 256));
  deepest = tv_max(deepest, 8);
  tiling->run = tv_gcd(tiling->lhs.summed.run, tiling->rhs.summed.run);
  int64_t unit = tv_gcd(tiling->k, tiling->register_lanes);
  if (tiling->run < tiling->k) {
    unit = tv_min(tiling->run, deepest);
    while (tiling->run % unit)
      unit--;
    tiling->run = unit;
  }
  int64_t units = tiling->k / unit;
  int64_t passes = tv_ceil_divide(units, tv_max(deepest / unit, 1));
  tiling->depth = tv_ceil_divide(units, passes) * unit;
}

static int64_t scratch_elements(const tv_tiling *tiling, int64_t row_tiles, int64_t column_tiles) {
  int64_t columns = column_tiles * tiling->tile_columns;
  int64_t totals = (tiling->depth < tiling->k ? row_tiles : 1) * tiling->tile_rows * columns;
  int64_t lhs = tiling->lhs.is_packed ? tiling->packed_row_tiles * tiling->tile_rows * tiling->depth : 0;
  return totals + lhs + (tiling->rhs.is_packed ? columns * tiling->depth : 0);
}

// Cycles until the last worker is done, were tasks this many tiles high and wide.
static double estimate_time(const tv_tiling *tiling, int64_t row_tiles, int64_t column_tiles, int workers) {
  double rows = (double)(row_tiles * tiling->tile_rows);
  double columns = (double)(column_tiles * tiling->tile_columns);
  double lanes = tiling->register_lanes;
  double reading =
      (columns * (tiling->rhs.is_packed ? 4 : 1) + rows * (tiling->lhs.is_packed ? 6 : 1)) / lanes;
  double task = (double)tiling->k * (rows * columns / (2 * lanes) + reading) + TASK_CYCLES;
  int64_t tasks = tiling->batch * tv_ceil_divide(tiling->row_tiles, row_tiles) *
                  tv_ceil_divide(tiling->column_tiles, column_tiles);
  // Workers never run equally fast; one that finishes early can take over only whole tasks.
  double straggling = workers > 1 ? 0.1 : 0;
  return task * ((double)tv_ceil_divide(tasks, workers) + straggling);
}

static int64_t next_block_count(int64_t blocks) {
  return blocks + tv_max(blocks / 8, 1);
}

// A task's columns of the rhs stay in the second cache while they meet every row.
static void choose_tasks(tv_tiling *tiling, const tv_target *target) {
  int64_t bytes = tv_elements[tiling->element].bytes;
  int64_t widest = tv_max(target->l2_bytes / 2 / (tiling->depth * tiling->tile_columns * bytes), 1);
  int64_t room = (tv_min(target->max_scratch_bytes, 2 * target->l2_bytes) - 256) / bytes;
  double alone = estimate_time(tiling, tiling->row_tiles, tiling->column_tiles, 1);
  int workers = alone < LEAST_PARALLEL_CYCLES ? 1 : target->worker_count;

  double best = 0;
  tiling->task_row_tiles = tiling->task_column_tiles = 1;
  for (int64_t across = tv_ceil_divide(tiling->column_tiles, widest); across <= tiling->column_tiles;
       across = next_block_count(across)) {
    for (int64_t down = 1; down <= tiling->row_tiles; down = next_block_count(down)) {
      int64_t row_tiles = tv_ceil_divide(tiling->row_tiles, down);
      int64_t column_tiles = tv_ceil_divide(tiling->column_tiles, across);
      double time = estimate_time(tiling, row_tiles, column_tiles, workers);
      if (scratch_elements(tiling, row_tiles, column_tiles) <= room && (best == 0 || time < best)) {
        best = time;
        tiling->task_row_tiles = row_tiles;
        tiling->task_column_tiles = column_tiles;
      }
    }
  }
}

static void count_tiles(tv_tiling *tiling) {
  tiling->row_tiles = tv_ceil_divide(tiling->m, tiling->tile_rows);
  tiling->column_tiles = tv_ceil_divide(tiling->n, tiling->tile_columns);
}

tv_tiling tv_choose_tiling(const tv_emitter *emitter, const tv_node *product) {
  const tv_target *target = emitter->target;
  const tv_type *lhs = tv_operand(product, 0)->type;
  tv_tiling tiling = {.batch = lhs->dims[0],
                      .m = lhs->dims[1],
                      .k = lhs->dims[2],
                      .n = tv_operand(product, 1)->type->dims[2],
                      .element = lhs->element};
  tiling.register_lanes = (int)tv_max(target->vector_bytes / tv_elements[lhs->element].bytes, 1);
  tv_examine_operands(emitter, product, &tiling.lhs, &tiling.rhs);
  choose_register_tile(&tiling, target);
  count_tiles(&tiling);
  tiling.packed_row_tiles = tv_min(PACKED_ROW_TILES, tiling.row_tiles);
  choose_packing(&tiling);
  choose_depth(&tiling, target);
  choose_tasks(&tiling, target);
  return tiling;
}
