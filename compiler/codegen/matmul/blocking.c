#include "compiler/codegen/matmul/blocking.h"

#include "base/integers.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/domain.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/matmul.h"

static void try_operand(tv_emitter *emitter, const tv_index *index, void *operand) {
  tv_emit(emitter, operand, index);
}

tv_operand_layout tv_examine_operand(const tv_emitter *emitter, tv_value *operand, int summed_axis) {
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
    // The two parts of a complex number are too short a run to count.
    is_contiguous &= axis->size > 2 || axis->size == dims[axis->origin];
    if (axis->origin)
      *(axis->origin == summed_axis ? &layout.summed : &layout.free) =
          (tv_axis_layout){axis->size, is_contiguous, axis->alignment};
  }
  layout.is_plain =
      domain.access_count == 1 && domain.widest_element_bytes == tv_elements[operand->type->element].bytes;
  return layout;
}

void tv_examine_operands(const tv_emitter *emitter, const tv_node *matmul, tv_operand_layout *lhs,
                         tv_operand_layout *rhs) {
  *lhs = tv_examine_operand(emitter, tv_operand(matmul, 0), 2);
  *rhs = tv_examine_operand(emitter, tv_operand(matmul, 1), 1);
}

void tv_forbid_ragged_vectors(const tv_node *matmul, tv_operand_layout *lhs, tv_operand_layout *rhs) {
  if (matmul->op == TV_OP_SEGMENT_MATMUL)
    lhs->summed.run = rhs->summed.run = 1;
  if (matmul->op == TV_OP_GROUPED_MATMUL)
    lhs->free.run = 1;
}

static bool has_aliased_rows(const tv_blocking *blocking) {
  const tv_operand_layout *lhs = &blocking->lhs;
  return lhs->is_plain && lhs->summed.is_contiguous && lhs->summed.run == blocking->k &&
         blocking->k * tv_elements[blocking->element].bytes % TV_L1_WAY_BYTES == 0;
}

// The registers hold an accumulator for each result, the vectors of the shorter side, and one of the longer.
static tv_micro_kernel_shape choose_k_lanes_micro_kernel(const tv_blocking *blocking,
                                                         const tv_target *target) {
  tv_micro_kernel_shape best = {0};
  int64_t least_cost = INT64_MAX;
  for (int rows = 1; rows <= tv_min(blocking->m, TV_MAX_NR_VECTORS); rows++) {
    for (int columns = 1; columns <= tv_min(blocking->n, TV_MAX_NR_VECTORS); columns++) {
      int accumulators = rows * columns;
      int64_t cost = tv_ceil_divide(blocking->m, rows) * tv_ceil_divide(blocking->n, columns) *
                     (tv_max(accumulators, TV_FMAS_IN_FLIGHT) + rows + columns);
      if (accumulators + tv_min(rows, columns) < target->hardware.vector_registers && cost < least_cost) {
        least_cost = cost;
        best = (tv_micro_kernel_shape){
            .mr = rows, .nr = columns, .lanes = blocking->k_lanes, .vectors = columns};
      }
    }
  }
  return best;
}

// Packing pays where a tile would otherwise read from many cache lines, again and again.
static void choose_packing(tv_blocking *blocking, const tv_target *target) {
  int bytes = tv_elements[blocking->element].bytes;
  tv_operand_layout *lhs = &blocking->lhs;
  bool lhs_has_runs =
      lhs->summed.run >= tv_min(TV_MIN_UNPACKED_K_ELEMENTS, blocking->k) || blocking->column_tiles <= 2;
  bool lhs_is_near = lhs->summed.is_contiguous || lhs->free.run * bytes <= TV_MAX_UNPACKED_ROW_BYTES;
  lhs->is_packed = !lhs->is_plain || !lhs_has_runs ||
                   (!lhs_is_near && blocking->column_tiles > TV_MAX_UNPACKED_REUSE_TILES);

  tv_operand_layout *rhs = &blocking->rhs;
  bool vectors_are_whole = rhs->free.run == blocking->n || rhs->free.run % blocking->tile.lanes == 0;
  bool rhs_has_runs =
      rhs->summed.run >= tv_min(TV_MIN_UNPACKED_K_ELEMENTS, blocking->k) || blocking->row_tiles <= 2;
  bool is_readable = rhs->free.is_contiguous && vectors_are_whole && rhs_has_runs &&
                     (rhs->is_plain || blocking->row_tiles <= 2);
  bool is_narrow = blocking->n * bytes <= TV_MAX_UNPACKED_ROW_BYTES;
  bool is_large =
      blocking->fetches_rhs ||
      (rhs->summed.run == blocking->k && blocking->k * blocking->n * bytes > target->hardware.l2_bytes / 2);
  bool has_few_rows = blocking->row_tiles <= (is_large ? 2 : TV_MAX_UNPACKED_REUSE_TILES) ||
                      (blocking->fetches_rhs && blocking->m <= TV_MAX_UNPACKED_ROWS);
  rhs->is_packed = !is_readable || !(is_narrow || has_few_rows);
  blocking->packs_on_first_use =
      rhs->is_packed && is_readable && blocking->fetches_rhs && blocking->m <= TV_MAX_FIRST_USE_PACKING_ROWS;
  blocking->streams_rhs = !rhs->is_packed && !is_narrow && is_large;
}

// An MR by KC panel of the LHS should stay in L1 across the task's columns. KC is doubled for long unpacked
// rows, and quartered where each K step touches another cache line.
static int64_t wanted_k_block(const tv_blocking *blocking, const tv_target *target) {
  const tv_operand_layout *lhs = &blocking->lhs;
  int64_t bytes = tv_elements[blocking->element].bytes;
  int64_t kc = target->hardware.l1_bytes / TV_L1_BYTES_PER_K_STEP;
  // With few rows the RHS's traffic counts most. Short blocks are wide, so they read long parts of its rows.
  if (blocking->packs_on_first_use && (lhs->is_packed || lhs->summed.is_contiguous))
    return tv_min(tv_round_down_to_power_of_two(TV_K_BLOCK_TERMS_PER_ROW * blocking->m), kc);
  if (lhs->is_packed)
    return kc;
  if (!lhs->summed.is_contiguous)
    return lhs->free.run * bytes >= TV_L1_BYTES_PER_K_STEP ? kc / 4 : kc;
  return lhs->summed.run == blocking->k && blocking->row_tiles >= TV_DEEP_K_BLOCK_ROW_TILES && bytes <= 4
             ? 2 * kc
             : kc;
}

// The L1 associativity avoids conflict misses. Where rows fall into different sets, and arithmetic takes
// longer than memory, twice that halves the accumulator traffic.
static int64_t streamed_k_block(const tv_blocking *blocking) {
  bool has_conflicts = blocking->n * tv_elements[blocking->element].bytes % TV_L1_WAY_BYTES == 0;
  return blocking->row_tiles > 2 && !has_conflicts ? 2 * TV_STREAMED_RHS_ROWS : TV_STREAMED_RHS_ROWS;
}

static void choose_k_block(tv_blocking *blocking, const tv_target *target) {
  int64_t bytes = tv_elements[blocking->element].bytes;
  int64_t longest =
      tv_min(wanted_k_block(blocking, target), target->hardware.max_scratch_bytes / (bytes * 256));
  longest = blocking->streams_rhs ? streamed_k_block(blocking) : tv_max(longest, 16);
  blocking->run = tv_gcd(blocking->lhs.summed.run, blocking->rhs.summed.run);
  int64_t unit = tv_min(blocking->register_lanes, longest);
  if (blocking->run < blocking->k) {
    unit = tv_min(blocking->run, longest);
    while (blocking->run % unit)
      unit--;
    blocking->run = unit;
  }
  int64_t units = tv_ceil_divide(blocking->k, unit);
  int64_t block_count = tv_ceil_divide(units, tv_max(longest / unit, 1));
  blocking->kc = tv_min(tv_ceil_divide(units, block_count) * unit, blocking->k);
  for (int64_t blocks = tv_ceil_divide(blocking->k, blocking->kc); blocks > 1; blocking->levels++)
    blocks = tv_is_float(blocking->element) ? tv_ceil_divide(blocks, tv_matmul_blocks.fan_in) : 1;
}

static int64_t scratch_elements(const tv_blocking *blocking, int64_t row_tiles, int64_t column_tiles) {
  int64_t columns = (column_tiles + 1) * tv_round_up(blocking->tile.nr, blocking->register_lanes);
  int64_t accumulators = (blocking->levels * row_tiles + 1) * blocking->tile.mr * columns;
  int64_t lhs = blocking->lhs.is_packed ? blocking->packed_row_tiles * blocking->tile.mr * blocking->kc : 0;
  return accumulators + lhs + (blocking->rhs.is_packed ? columns * (blocking->kc + 1) : 0);
}

// Of a task that is this many tiles high and wide.
static double task_cycles(const tv_blocking *blocking, int64_t row_tiles, int64_t column_tiles) {
  double rows = (double)(row_tiles * blocking->tile.mr);
  double columns = (double)(column_tiles * blocking->tile.nr);
  double lanes = blocking->register_lanes;
  double used_lanes = tv_min(blocking->tile.lanes, blocking->register_lanes);
  double reading = (columns * (blocking->rhs.is_packed && !blocking->packs_on_first_use ? 4 : 1) +
                    rows * (blocking->lhs.is_packed ? 6 : 1)) /
                   lanes;
  if (blocking->fetches_rhs && (blocking->streams_rhs || blocking->packs_on_first_use) &&
      blocking->k_lanes == 1)
    reading += columns * tv_elements[blocking->element].bytes / TV_FETCHED_BYTES_PER_CYCLE +
               (column_tiles < blocking->column_tiles ? TV_PARTIAL_ROW_CYCLES : 0);
  else if (blocking->streams_rhs) // the hardware prefetcher takes time to start on each row
    reading += 8;
  return (double)blocking->terms * (rows * columns / (2 * used_lanes) + reading) +
         4 * rows * columns / used_lanes;
}

// Operands that do not stay in L2 must be fetched, which takes longer than a matrix-vector product's
// arithmetic.
static double fetch_cycles(const tv_blocking *blocking, const tv_target *target) {
  double bytes = (double)blocking->batch * (double)blocking->terms * (double)(blocking->m + blocking->n) *
                 tv_elements[blocking->element].bytes;
  return 2 * bytes > (double)target->hardware.l2_bytes ? bytes / TV_FETCHED_BYTES_PER_CYCLE : 0;
}

// Cycles until the last worker is done.
static double estimate_time(const tv_blocking *blocking, int64_t row_tiles, int64_t column_tiles,
                            int workers) {
  int64_t tasks = blocking->batch * tv_ceil_divide(blocking->row_tiles, row_tiles) *
                  tv_ceil_divide(blocking->column_tiles, column_tiles);
  // Workers never run equally fast; one that finishes early can take over only whole tasks.
  double straggling = workers > 1 ? 0.1 : 0;
  return (task_cycles(blocking, row_tiles, column_tiles) + TV_MATMUL_TASK_CYCLES) *
         ((double)tv_ceil_divide(tasks, workers) + straggling);
}

static int64_t next_block_count(int64_t blocks) {
  return blocks + tv_max(blocks / 8, 1);
}

// In elements.
static int64_t scratch_room(const tv_blocking *blocking, const tv_target *target) {
  return (tv_min(target->hardware.max_scratch_bytes, 2 * target->hardware.l2_bytes) - 256) /
         tv_elements[blocking->element].bytes;
}

// A task's block of the RHS should stay in L2 across all of its rows.
static void choose_tasks(tv_blocking *blocking, const tv_target *target) {
  int64_t bytes = tv_elements[blocking->element].bytes;
  int64_t unit = blocking->epilogue_lanes / tv_gcd(blocking->epilogue_lanes, blocking->tile.nr);
  int64_t kept_rows = blocking->row_tiles > 1 ? blocking->kc : 1;
  kept_rows += blocking->streams_rhs || blocking->packs_on_first_use ? blocking->m : 0;
  int64_t widest = tv_max(target->hardware.l2_bytes / 2 / (kept_rows * blocking->tile.nr * bytes), 1);
  int64_t room = scratch_room(blocking, target);
  blocking->cycles =
      (double)blocking->batch * task_cycles(blocking, blocking->row_tiles, blocking->column_tiles) +
      fetch_cycles(blocking, target);
  int workers = blocking->cycles < tv_min_parallel_matmul_cycles(target) ? 1 : target->hardware.worker_count;

  double best = 0;
  blocking->task_row_tiles = 1;
  blocking->task_column_tiles = tv_min(unit, blocking->column_tiles);
  for (int64_t across = tv_ceil_divide(blocking->column_tiles, widest); across <= blocking->column_tiles;
       across = next_block_count(across)) {
    for (int64_t down = 1; down <= blocking->row_tiles; down = next_block_count(down)) {
      int64_t row_tiles = tv_ceil_divide(blocking->row_tiles, down);
      int64_t column_tiles =
          tv_min(tv_round_up(tv_ceil_divide(blocking->column_tiles, across), unit), blocking->column_tiles);
      double time = estimate_time(blocking, row_tiles, column_tiles, workers);
      if (scratch_elements(blocking, row_tiles, column_tiles) <= room && (best == 0 || time < best)) {
        best = time;
        blocking->task_row_tiles = row_tiles;
        blocking->task_column_tiles = column_tiles;
      }
    }
  }
}

// The hardware alone does better on long rows with little arithmetic between them.
static void choose_prefetch(tv_blocking *blocking) {
  const tv_operand_layout *rhs = &blocking->rhs;
  int64_t tile_row_bytes = (int64_t)blocking->tile.nr * tv_elements[blocking->element].bytes;
  bool suits_hardware = blocking->m < TV_MIN_MATRIX_ROWS ||
                        (blocking->streams_rhs && blocking->row_tiles == 1 &&
                         blocking->task_column_tiles * tile_row_bytes >= TV_MIN_HARDWARE_PREFETCH_BYTES);
  bool has_strips = rhs->free.run == blocking->n && (rhs->free.is_contiguous || rhs->summed.is_contiguous);
  if (blocking->fetches_rhs && blocking->k_lanes == 1 && has_strips && !suits_hardware &&
      blocking->kc * tile_row_bytes / TV_CACHE_LINE_BYTES <=
          TV_MAX_PREFETCHED_LINES * blocking->task_row_tiles)
    blocking->prefetching_row_tiles = blocking->task_row_tiles;
}

// The panels of a transposed LHS are short pieces of many rows, which the hardware does not follow.
static bool should_prefetch_lhs(const tv_blocking *blocking, const tv_target *target) {
  const tv_operand_layout *lhs = &blocking->lhs;
  int64_t bytes = tv_elements[blocking->element].bytes;
  return lhs->is_packed && lhs->free.is_contiguous && !lhs->summed.is_contiguous &&
         lhs->free.run == blocking->m && lhs->summed.run == blocking->k && blocking->terms == blocking->k &&
         blocking->m * blocking->k * bytes >= target->hardware.l2_bytes &&
         blocking->kc * blocking->tile.mr * bytes / TV_CACHE_LINE_BYTES <=
             TV_MAX_PREFETCHED_LINES * blocking->task_column_tiles;
}

// The blocking of a grouped matmul is that of a batch of its expected runs. This turns it into one for all
// `rows`, with scratch for longer runs.
static void allow_for_any_runs(tv_blocking *blocking, const tv_target *target, int64_t rows) {
  blocking->task_rows = tv_min(blocking->task_row_tiles * blocking->tile.mr, blocking->m);
  int64_t wanted = tv_min(tv_max(TV_PIECE_EXPECTED_RUNS * blocking->m, TV_MIN_PIECE_ROWS), rows);
  if (blocking->task_row_tiles == blocking->row_tiles)
    while (blocking->task_row_tiles * blocking->tile.mr < wanted &&
           scratch_elements(blocking, blocking->task_row_tiles + 1, blocking->task_column_tiles) <=
               scratch_room(blocking, target))
      blocking->task_row_tiles++;
  blocking->row_tiles = blocking->task_row_tiles;
  blocking->batch = 1;
  blocking->m = rows;
}

// A segment may end within a run of K, where only a packed operand can stop.
static void pack_for_segments(tv_blocking *blocking) {
  blocking->lhs.is_packed |= blocking->lhs.summed.run < blocking->k;
  blocking->rhs.is_packed |= blocking->rhs.summed.run < blocking->k;
  blocking->streams_rhs = false;
}

tv_blocking tv_choose_blocking(const tv_emitter *emitter, const tv_node *matmul) {
  const tv_target *target = emitter->target;
  const tv_type *lhs = tv_operand(matmul, 0)->type;
  tv_blocking blocking = {.batch = tv_result(matmul, 0)->type->dims[0],
                          .m = lhs->dims[1],
                          .k = lhs->dims[2],
                          .n = tv_operand(matmul, 1)->type->dims[2],
                          .element = lhs->element,
                          .k_lanes = (int)tv_max(tv_node_integer(matmul, TV_ATTR_K_LANES), 1),
                          .register_lanes = tv_lanes_in_register(target, lhs->element)};
  bool has_segments = matmul->op == TV_OP_SEGMENT_MATMUL, has_groups = matmul->op == TV_OP_GROUPED_MATMUL;
  blocking.terms = has_segments ? tv_ceil_divide(blocking.k, blocking.batch) : blocking.k;
  if (has_groups) {
    blocking.m = tv_min(tv_node_integer(matmul, TV_ATTR_EXPECTED_RUN), lhs->dims[1]);
    blocking.batch = lhs->dims[1] / blocking.m;
  }
  tv_examine_operands(emitter, matmul, &blocking.lhs, &blocking.rhs);
  blocking.fetches_rhs =
      tv_node_integer(matmul, TV_ATTR_FETCHES_RHS) && blocking.rhs.summed.run == blocking.k;
  blocking.tile = blocking.k_lanes > 1 ? choose_k_lanes_micro_kernel(&blocking, target)
                                       : tv_choose_micro_kernel(target, blocking.element, blocking.m,
                                                                blocking.n, has_aliased_rows(&blocking));
  blocking.pass_rows = blocking.tile.mr;
  // One tall tile, so that each column is used up while it is in the cache.
  if (blocking.k_lanes > 1 && blocking.m >= TV_MIN_MATRIX_ROWS && blocking.m <= TV_MAX_STREAMING_ROWS &&
      blocking.fetches_rhs) {
    blocking.streams_rhs = true;
    blocking.tile.mr = (int)blocking.m;
  }
  blocking.row_tiles = tv_ceil_divide(blocking.m, blocking.tile.mr);
  blocking.column_tiles = tv_ceil_divide(blocking.n, blocking.tile.nr);
  blocking.packed_row_tiles = tv_min(TV_PACKED_LHS_TILES, blocking.row_tiles);
  blocking.epilogue_lanes = blocking.register_lanes;
  if (blocking.tile.nr % (2 * blocking.register_lanes) == 0)
    blocking.epilogue_lanes = (int)tv_min(2 * (int64_t)blocking.register_lanes, target->hardware.max_lanes);
  if (blocking.k_lanes > 1) {
    blocking.kc = blocking.k;
    blocking.run = tv_gcd(blocking.lhs.summed.run, blocking.rhs.summed.run);
  } else {
    choose_packing(&blocking, target);
    if (has_segments)
      pack_for_segments(&blocking);
    choose_k_block(&blocking, target);
  }
  choose_tasks(&blocking, target);
  choose_prefetch(&blocking);
  blocking.prefetches_lhs = should_prefetch_lhs(&blocking, target);
  if (has_groups)
    allow_for_any_runs(&blocking, target, lhs->dims[1]);
  return blocking;
}
