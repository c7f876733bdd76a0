// Tiles of a product whose operands both run along k, and which has too few rows or columns to fill a vector.
// Vectors run along k instead: each lane sums a chain of its own, and the chains are added at the end, by
// halves.
#include "base/integers.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/matmul/matmul.h"

// A vector from `k` on; or, if only `length` steps are left, those and then zeros.
static tv_inst *read_along_k(const tv_matmul *p, int side, const tv_index *free, const tv_index *k,
                             int length) {
  k = lanes_from(p, k, length);
  tv_inst *vector = tv_read_operand(p, side, side ? k : free, side ? free : k, length);
  uint8_t picks[TV_MAX_LANES];
  for (int lane = 0; lane < p->tiling.chains; lane++)
    picks[lane] = (uint8_t)tv_min(lane, length);
  tv_inst *zeros = tv_k_splat(p->builder, tv_k_bits(p->builder, p->tiling.element, 0), length);
  return tv_k_shuffle(p->builder, vector, zeros, picks, p->tiling.chains);
}

// The shorter side is read first and kept in registers.
static void add_step(const tv_matmul *p, const tv_tile *tile, const tv_index *const *starts,
                     const tv_index *k, int length) {
  const int counts[2] = {tile->shape.rows, tile->shape.columns};
  int kept_side = counts[1] < counts[0];
  int other_side = 1 - kept_side;
  tv_inst *kept[TV_MOST_TILE_VECTORS] = {0};
  for (int i = 0; i < counts[kept_side]; i++)
    kept[i] = read_along_k(p, kept_side, plus(p, starts[kept_side], i), k, length);
  for (int j = 0; j < counts[other_side]; j++) {
    tv_inst *other = read_along_k(p, other_side, plus(p, starts[other_side], j), k, length);
    for (int i = 0; i < counts[kept_side]; i++)
      tv_tile_add(p->builder, tile, kept_side ? j : i, kept_side ? i : j, kept[i], other);
  }
}

// Lane i of the result is the sum of the lanes of vectors[i]. Each round halves the lanes that a sum takes
// up, and so puts two vectors into one.
static tv_inst *add_lanes(tv_kernel_builder *builder, tv_inst **vectors, int count) {
  TV_CHECK(builder->arena, vectors[0]);
  int lanes = vectors[0]->type.lanes;
  for (int half = lanes / 2; half > 0; half /= 2) {
    uint8_t lower[TV_MAX_LANES];
    uint8_t upper[TV_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) {
      lower[lane] = (uint8_t)(lane & half ? lanes + lane - half : lane);
      upper[lane] = (uint8_t)(lane & half ? lanes + lane : lane + half);
    }
    for (int i = 0; i < half && i < count; i++) {
      tv_inst *partner = vectors[i + half < count ? i + half : i];
      vectors[i] = tv_k_binary(builder, TV_K_ADD, tv_k_shuffle(builder, vectors[i], partner, lower, lanes),
                               tv_k_shuffle(builder, vectors[i], partner, upper, lanes));
    }
  }
  return tv_k_lanes(builder, vectors[0], 0, count);
}

void tv_emit_k_lanes_tile(const tv_matmul *p, const tv_index *row_tile, const tv_index *column_tile,
                          const tv_index *corner, int64_t pitch) {
  const tv_tiling *tiling = &p->tiling;
  int chains = tiling->chains;
  const tv_index *starts[2] = {first_row(p, row_tile), first_column(p, column_tile)};
  tv_tile tile = tv_tile_start(p->builder, tiling->tile, tiling->element);
  int64_t run = tiling->run % chains ? tiling->k : tiling->run;
  tv_cascade cascade = {.sizes = tv_matmul_blocks};
  for (int row = 0; row < tile.shape.rows; row++)
    for (int column = 0; column < tile.shape.columns; column++)
      tv_cascade_add_sum(p->emitter, &cascade, tile.totals[row][column]);
  tv_cascade_loop runs =
      tv_open_cascade(p->emitter, &cascade, tiling->k / run, tv_cascade_terms(&cascade, run / chains, 1));
  tv_cascade_loop steps = tv_open_cascade(p->emitter, &cascade, run / chains, 1);
  add_step(p, &tile, starts, join(p, steps.step, chains, tv_index_scale(p->indexer, runs.step, run)), chains);
  tv_close_cascade(p->emitter, &cascade, steps);
  tv_close_cascade(p->emitter, &cascade, runs);
  int left = (int)(tiling->k % chains);
  if (left)
    add_step(p, &tile, starts, constant(p, tiling->k - left), left);

  for (int row = 0; row < tile.shape.rows; row++) {
    for (int first = 0; first < tile.shape.columns; first += chains) {
      int count = (int)tv_min(chains, tile.shape.columns - first);
      tv_inst *totals[TV_MOST_TILE_VECTORS] = {0};
      for (int i = 0; i < count; i++)
        totals[i] = tv_k_get(p->builder, tile.totals[row][first + i]);
      tv_k_store(p->builder, p->totals, address(p, plus(p, corner, row * pitch + first)),
                 add_lanes(p->builder, totals, count));
    }
  }
}
