// Work is counted in ops on elements, for one iteration and one element of the batch.
#include "compiler/optimize/batch_tiles.h"

#include "compiler/cost/launches.h"
#include "compiler/cost/loops.h"
#include "compiler/rewrite/trip_count.h"

#include <math.h>

typedef struct {
  const tv_batch *batch;
  int nodes;
  double ops, work;
  double short_work;   // the part on rows that fill vectors badly
  double strided_work; // the part of that whose batch is not the last axis
  double streamed; // elements of inputs and outputs that lie in order of iteration, and would not in tiles
  double uniform_work; // which each tile repeats
  double state_bytes, temporary_bytes, largest_bytes;
  double uniform_bytes;
  double updated_bytes; // of the largest array that is scattered into, which a tile copies in and out
  int64_t shared_bytes; // of the matrices that the whole batch is multiplied by
  bool has_batched_condition;
} loop_size;

static int64_t iterations_of(const tv_node *loop) {
  int64_t count = tv_trip_count(loop);
  return count < 0 ? TV_ASSUMED_BATCHED_TRIP_COUNT : count;
}

// The value whose elements the op's loops run through.
static const tv_value *traversed_by(const tv_node *node) {
  if (node->op == TV_OP_DYNAMIC_UPDATE_SLICE || node->op == TV_OP_SCATTER)
    return tv_operand(node, node->op == TV_OP_SCATTER ? node->operands.count - 1 : 1);
  return node->op == TV_OP_REDUCE ? tv_operand(node, 0) : tv_result(node, 0);
}

static bool has_short_rows(const tv_node *node, int64_t stride) {
  const tv_type *type = traversed_by(node)->type;
  int last = type->rank - 1;
  while (last > 0 && type->dims[last] == 1)
    last--;
  if (node->op == TV_OP_REDUCE && tv_integers_find(tv_node_integers(node, TV_ATTR_DIMENSIONS), last) >= 0)
    return type->dims[last] < TV_SHORT_BATCHED_SUM_ELEMENTS;
  return stride == 1 || type->dims[last] < TV_SHORT_BATCHED_ROW_ELEMENTS;
}

static bool is_streamed(const tv_batch *batch, const tv_node *node) {
  const tv_value *array = tv_operand(node, 0);
  if (node->op == TV_OP_DYNAMIC_UPDATE_SLICE)
    return tv_operand(node, 1)->type->dims[0] < array->type->dims[0];
  return node->op == TV_OP_DYNAMIC_SLICE && !tv_is_within_loop(batch, array) &&
         !tv_defined_by(array, TV_OP_VIEW);
}

static bool is_memory_bound(const loop_size *size) {
  return size->work < size->streamed * TV_MIN_WORK_PER_STREAMED_ELEMENT &&
         size->strided_work * TV_WORK_PER_SHORT_ROW_WORK < size->work &&
         size->work * (double)size->batch->size >= size->ops * TV_MIN_BATCH_TILE_ELEMENTS;
}

static void measure_op(loop_size *size, const tv_node *node, double repeats) {
  const tv_value *result = tv_result(node, 0), *traversed = traversed_by(node);
  int64_t stride = tv_batch_stride(size->batch, result);
  double work = repeats * (double)traversed->type->count, bytes = (double)tv_type_bytes(traversed->type);
  if (node->op == TV_OP_MATMUL) {
    work *= (double)tv_operand(node, 0)->type->dims[2];
    const int64_t *strides = tv_operand_strides(size->batch, node, stride);
    for (int i = 0; stride && i < 2; i++)
      size->shared_bytes += strides[i] ? 0 : tv_type_bytes(tv_operand(node, i)->type);
  }
  if (!stride) {
    size->uniform_work += work;
    size->uniform_bytes += bytes;
    return;
  }
  work /= (double)size->batch->size;
  bytes /= (double)size->batch->size;
  if (node->op == TV_OP_SCATTER)
    size->updated_bytes =
        fmax(size->updated_bytes, (double)tv_type_bytes(result->type) / (double)size->batch->size);
  size->ops += repeats;
  size->work += work;
  size->short_work += has_short_rows(node, stride) ? work : 0;
  size->strided_work += has_short_rows(node, stride) && stride > 1 ? work : 0;
  size->streamed += is_streamed(size->batch, node) ? work : 0;
  size->temporary_bytes += bytes / TV_OPS_PER_MATERIALIZED_VALUE;
  size->largest_bytes = bytes > size->largest_bytes ? bytes : size->largest_bytes;
}

static void measure_node(loop_size *size, const tv_node *node, double repeats) {
  if (node->op == TV_OP_VIEW || node->op == TV_OP_RESHAPE || !node->operands.count)
    return;
  size->nodes++;
  if (tv_ops[node->op].op_class != TV_CLASS_CONTROL) {
    measure_op(size, node, repeats);
    return;
  }
  for (int i = 0; i < node->results.count; i++) {
    double bytes = (double)tv_type_bytes(tv_result(node, i)->type);
    if (tv_batch_stride(size->batch, tv_result(node, i)))
      size->state_bytes += bytes / (double)size->batch->size;
    else
      size->uniform_bytes += bytes;
  }
  const tv_node *any = node->op == TV_OP_WHILE ? tv_batched_condition(node) : NULL;
  size->has_batched_condition |= any != NULL;
  repeats *= node->op == TV_OP_WHILE ? (double)iterations_of(node) : 1;
  for (int r = 0; r < node->regions.count; r++)
    for (int n = 0; n < node->regions.items[r]->nodes.count; n++)
      if (node->regions.items[r]->nodes.items[n] != any)
        measure_node(size, node->regions.items[r]->nodes.items[n], repeats);
}

static double scratch_bytes(const loop_size *size, int64_t tile) {
  return size->uniform_bytes + (size->state_bytes + size->temporary_bytes) * (double)tile;
}

// A tile must hide latency and repay the work that it repeats. Beyond that it grows only while tiles are
// many, unless each waits for its slowest element.
static bool should_grow(const loop_size *size, int64_t tile) {
  double elements = (double)tile * size->work / size->ops; // of an average op
  int64_t tiles = size->batch->size / tile;
  if (size->uniform_work * TV_BATCHED_WORK_PER_UNIFORM > (double)tile * size->work)
    return true;
  if (elements < TV_MIN_BATCH_TILE_ELEMENTS || (size->shared_bytes && tile < TV_MIN_BATCH_TILE_MATMUL_ROWS))
    return tiles >= 4 || size->shared_bytes;
  return tiles >= 2LL * TV_WANTED_BATCH_TILES && elements < TV_WANTED_BATCH_TILE_ELEMENTS &&
         !size->has_batched_condition;
}

// A nearby size that divides the batch, which saves joining the results.
static int64_t even_tile(int64_t batch, int64_t tile, int64_t unit) {
  for (int64_t change = 0; change <= tile / 2; change += unit) {
    if (batch % (tile + change) == 0 && batch > tile + change)
      return tile + change;
    if (change < tile / 2 && batch % (tile - change) == 0)
      return tile - change;
  }
  return tv_round_up(tv_ceil_divide(batch, tv_ceil_divide(batch, tile)), unit);
}

tv_batch_tiles tv_choose_batch_tiles(const tv_batch *batch, const tv_node *loop, const tv_target *target) {
  loop_size size = {.batch = batch};
  measure_node(&size, loop, 1);
  if (size.work * (double)batch->size < TV_MIN_TILED_LOOP_WORK || size.nodes > TV_MAX_TILED_LOOP_OPS ||
      size.shared_bytes > TV_MAX_SHARED_MATRIX_BYTES || is_memory_bound(&size) ||
      size.work < size.updated_bytes * TV_MIN_WORK_PER_UPDATED_BYTE)
    return (tv_batch_tiles){0};

  int64_t lanes = target->hardware.vector_bytes / 4;
  double room = (double)tv_min(TV_MAX_PARALLEL_SCRATCH_BYTES, target->hardware.max_scratch_bytes) / 2;
  bool has_short_rows = size.short_work * TV_WORK_PER_SHORT_ROW_WORK >= size.work;
  bool is_batch_minor = has_short_rows && batch->size >= TV_MIN_MINOR_BATCH &&
                        size.largest_bytes * (double)lanes <= TV_MAX_BATCH_TILE_BYTES;
  int64_t unit = is_batch_minor ? lanes : 1, tile = unit;
  while (tile < batch->size && should_grow(&size, tile) && scratch_bytes(&size, 2 * tile) <= room &&
         size.largest_bytes * (double)(2 * tile) <= TV_MAX_BATCH_TILE_BYTES)
    tile *= 2;
  tile = tile < batch->size ? tv_min(even_tile(batch->size, tile, unit), batch->size) : batch->size;

  int64_t tiles = tv_ceil_divide(batch->size, tile);
  double largest = size.largest_bytes * (double)tile;
  bool repeats_too_much = tiles > 1 && (size.uniform_work > (double)tile * size.work ||
                                        (size.shared_bytes && 2 * tile < TV_MIN_BATCH_TILE_MATMUL_ROWS));
  // Large kernels have threads of their own, and perhaps more.
  if (repeats_too_much || (tiles == 1 && !is_batch_minor) || scratch_bytes(&size, tile) > room ||
      (largest > TV_MAX_BATCH_TILE_BYTES && tiles < TV_WANTED_BATCH_TILES))
    return (tv_batch_tiles){0};
  return (tv_batch_tiles){tile, is_batch_minor, iterations_of(loop),
                          (int64_t)(room - scratch_bytes(&size, tile))};
}
