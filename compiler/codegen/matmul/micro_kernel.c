#include "compiler/codegen/matmul/micro_kernel.h"

#include "base/integers.h"
#include "compiler/cost/matmul.h"

// For one step along k, in units of a multiply-add. A wider tile also draws more from L2.
static double step_cost(int rows, int vectors) {
  return (double)tv_max((int64_t)rows * vectors, tv_max(rows + vectors, TV_MICRO_KERNEL_ACCUMULATORS)) + 1 +
         0.4 * vectors;
}

// The registers hold the accumulators, one row of the RHS and an element of the LHS.
tv_micro_kernel_shape tv_choose_micro_kernel(const tv_target *target, tv_element element, int64_t m,
                                             int64_t n, bool rows_alias) {
  int lanes = (int)tv_min(tv_lanes_in_register(target, element), n);
  tv_micro_kernel_shape best = {0};
  double least_cost = 0;
  for (int vectors = 1; vectors <= tv_min(TV_MAX_NR_VECTORS, tv_ceil_divide(n, lanes)); vectors++) {
    int columns = (int)tv_min((int64_t)vectors * lanes, n);
    int64_t tallest = tv_min((target->hardware.vector_registers - 1) / vectors - 1, m);
    tallest = tv_min(tv_max(tallest, 1), vectors > 1  ? TV_MAX_WIDE_MICRO_KERNEL_ROWS
                                         : rows_alias ? TV_MAX_ALIASED_ROWS
                                                      : TV_MAX_MR);
    for (int rows = (int)tallest; rows > 0; rows--) {
      double cost = (double)(tv_ceil_divide(m, rows) * tv_ceil_divide(n, columns)) * step_cost(rows, vectors);
      if (!best.mr || cost < least_cost) {
        least_cost = cost;
        best = (tv_micro_kernel_shape){rows, columns, lanes, vectors};
      }
    }
  }
  return best;
}

int tv_micro_kernel_column(const tv_micro_kernel_shape *shape, int vector) {
  return (int)tv_min((int64_t)vector * shape->lanes, shape->nr - shape->lanes);
}

tv_micro_kernel tv_micro_kernel_start(tv_kernel_builder *builder, tv_micro_kernel_shape shape,
                                      tv_element element) {
  tv_micro_kernel tile = {.shape = shape};
  tv_inst *zero = tv_k_splat(builder, tv_k_bits(builder, element, 0), shape.lanes);
  for (int row = 0; row < shape.mr; row++)
    for (int vector = 0; vector < shape.vectors; vector++)
      tile.accumulators[row][vector] = tv_k_variable(builder, zero);
  return tile;
}

void tv_micro_kernel_add(tv_kernel_builder *builder, const tv_micro_kernel *tile, int row, int vector,
                         tv_inst *a, tv_inst *b) {
  tv_inst *variable = tile->accumulators[row][vector];
  tv_inst *accumulator = tv_k_get(builder, variable);
  if (tile->integer_dot)
    accumulator = tv_k_integer_dot(builder, tile->integer_dot, a, b, accumulator);
  else
    accumulator = tv_k_multiply_add(builder, a, b, accumulator);
  tv_k_set(builder, variable, accumulator);
}

// Each round halves the lanes that a sum takes up, and so puts two vectors into one.
tv_inst *tv_k_add_lanes(tv_kernel_builder *builder, tv_inst **vectors, int count) {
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

static tv_inst *place_of(tv_emitter *emitter, const tv_micro_kernel *tile, const tv_index *corner,
                         int64_t pitch, int row, int vector) {
  int64_t offset = row * pitch + tv_micro_kernel_column(&tile->shape, vector);
  return tv_index_emit(&emitter->indexer, tv_index_offset(&emitter->indexer, corner, offset));
}

void tv_micro_kernel_step(tv_emitter *emitter, const tv_micro_kernel *tile, tv_kernel_buffer *lhs,
                          const tv_index *lhs_first, int64_t lhs_pitch, tv_kernel_buffer *rhs,
                          const tv_index *rhs_first) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_inst *vectors[TV_MAX_NR_VECTORS] = {0};
  for (int vector = 0; vector < tile->shape.vectors; vector++)
    vectors[vector] =
        tv_k_load(builder, rhs, place_of(emitter, tile, rhs_first, 0, 0, vector), tile->shape.lanes);
  for (int row = 0; row < tile->shape.mr; row++) {
    tv_inst *element = tv_k_load(builder, lhs, place_of(emitter, tile, lhs_first, lhs_pitch, row, 0), 1);
    for (int vector = 0; vector < tile->shape.vectors; vector++)
      tv_micro_kernel_add(builder, tile, row, vector, element, vectors[vector]);
  }
}

void tv_micro_kernel_add_stored(tv_emitter *emitter, const tv_micro_kernel *tile, tv_kernel_buffer *buffer,
                                const tv_index *corner, int64_t pitch) {
  tv_kernel_builder *builder = &emitter->builder;
  for (int row = 0; row < tile->shape.mr; row++) {
    for (int vector = 0; vector < tile->shape.vectors; vector++) {
      tv_inst *variable = tile->accumulators[row][vector];
      tv_inst *stored =
          tv_k_load(builder, buffer, place_of(emitter, tile, corner, pitch, row, vector), tile->shape.lanes);
      tv_k_set(builder, variable, tv_k_binary(builder, TV_K_ADD, tv_k_get(builder, variable), stored));
    }
  }
}

void tv_micro_kernel_store(tv_emitter *emitter, const tv_micro_kernel *tile, tv_kernel_buffer *buffer,
                           const tv_index *corner, int64_t pitch) {
  for (int row = 0; row < tile->shape.mr; row++)
    for (int vector = 0; vector < tile->shape.vectors; vector++)
      tv_k_store(&emitter->builder, buffer, place_of(emitter, tile, corner, pitch, row, vector),
                 tv_k_get(&emitter->builder, tile->accumulators[row][vector]));
}
