// The dot-product micro-kernel, for operands that are both contiguous along K, with too few rows or columns
// to fill a vector. Vectors run along K, and each lane holds a partial sum.
//
//   for k in steps of k_lanes, in cascade blocks:
//     unrolled for i < MR, j < NR: accumulator[i][j] += lhs[i, k : k + k_lanes] * rhs[k : k + k_lanes, j]
//   result[i][j] = pairwise sum of the lanes of accumulator[i][j]
//
// A tile that is taller than the registers allow takes several passes.
#include "base/integers.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/matmul/matmul.h"

// A vector from `k` on; or, if only `length` steps are left, those and then zeros.
static tv_inst *read_along_k(const tv_matmul *p, int side, const tv_index *free, const tv_index *k,
                             int length) {
  k = lanes_from(p, k, length);
  tv_inst *vector = tv_read_operand(p, side, side ? k : free, side ? free : k, length);
  uint8_t picks[TV_MAX_LANES];
  for (int lane = 0; lane < p->blocking.k_lanes; lane++)
    picks[lane] = (uint8_t)tv_min(lane, length);
  tv_inst *zeros = tv_k_splat(p->builder, tv_k_bits(p->builder, p->blocking.element, 0), length);
  return tv_k_shuffle(p->builder, vector, zeros, picks, p->blocking.k_lanes);
}

// The shorter side is read first and kept in registers.
static void add_step(const tv_matmul *p, const tv_micro_kernel *tile, const tv_index *const *starts,
                     const tv_index *k, int length) {
  const int counts[2] = {tile->shape.mr, tile->shape.nr};
  int kept_side = counts[1] < counts[0];
  int other_side = 1 - kept_side;
  tv_inst *kept[TV_MAX_NR_VECTORS] = {0};
  for (int i = 0; i < counts[kept_side]; i++)
    kept[i] = read_along_k(p, kept_side, plus(p, starts[kept_side], i), k, length);
  for (int j = 0; j < counts[other_side]; j++) {
    tv_inst *other = read_along_k(p, other_side, plus(p, starts[other_side], j), k, length);
    for (int i = 0; i < counts[kept_side]; i++)
      tv_micro_kernel_add(p->builder, tile, kept_side ? j : i, kept_side ? i : j, kept[i], other);
  }
}

void tv_emit_k_lanes_micro_kernel(const tv_matmul *p, const tv_index *row_tile, const tv_index *column_tile,
                                  const tv_index *corner, int64_t pitch) {
  const tv_blocking *blocking = &p->blocking;
  int k_lanes = blocking->k_lanes;
  tv_micro_kernel_shape shape = blocking->tile;
  shape.mr = blocking->pass_rows;
  const tv_index *pass = tv_emit_count(p->emitter, tv_ceil_divide(blocking->tile.mr, shape.mr));
  const tv_index *rows_before = tv_index_fitted_block(p->indexer, pass, shape.mr, blocking->tile.mr);
  const tv_index *starts[2] = {join(p, rows_before, 1, first_row(p, row_tile)), first_column(p, column_tile)};
  corner = join(p, rows_before, pitch, corner);
  tv_micro_kernel tile = tv_micro_kernel_start(p->builder, shape, blocking->element);
  int64_t run = blocking->run % k_lanes ? blocking->k : blocking->run;
  tv_cascade cascade = {.sizes = tv_matmul_blocks};
  for (int row = 0; row < tile.shape.mr; row++)
    for (int column = 0; column < tile.shape.nr; column++)
      tv_cascade_add_sum(p->emitter, &cascade, tile.accumulators[row][column]);
  tv_cascade_loop runs =
      tv_open_cascade(p->emitter, &cascade, blocking->k / run, tv_cascade_terms(&cascade, run / k_lanes, 1));
  tv_cascade_loop steps = tv_open_cascade(p->emitter, &cascade, run / k_lanes, 1);
  if (blocking->streams_rhs)
    tv_prefetch_later_columns(p, starts[1], pass, steps.step);
  add_step(p, &tile, starts, join(p, steps.step, k_lanes, tv_index_scale(p->indexer, runs.step, run)),
           k_lanes);
  tv_close_cascade(p->emitter, &cascade, steps);
  tv_close_cascade(p->emitter, &cascade, runs);
  int left = (int)(blocking->k % k_lanes);
  if (left)
    add_step(p, &tile, starts, constant(p, blocking->k - left), left);

  for (int row = 0; row < tile.shape.mr; row++) {
    for (int first = 0; first < tile.shape.nr; first += k_lanes) {
      int count = (int)tv_min(k_lanes, tile.shape.nr - first);
      tv_inst *accumulators[TV_MAX_NR_VECTORS] = {0};
      for (int i = 0; i < count; i++)
        accumulators[i] = tv_k_get(p->builder, tile.accumulators[row][first + i]);
      tv_k_store(p->builder, p->sum_buffer, address(p, plus(p, corner, row * pitch + first)),
                 tv_k_add_lanes(p->builder, accumulators, count));
    }
  }
  tv_emit_end(p->emitter);
}
