// Measures candidates for tiled fusion, and picks the tile count: the valid divisor that is nearest to what
// the cost model wants. If no tile fits in scratch, the stages get separate launches.
#include "compiler/fusion/tiled_fusion_policy.h"

#include "base/integers.h"
#include "compiler/cost/fusion.h"
#include "compiler/cost/model.h"
#include "compiler/decompose/math/short_fft.h"
#include "compiler/fusion/materialization.h"

#include <math.h>

static bool is_matmul(const tv_schedule_node *item) {
  return item->node->op == TV_OP_MATMUL;
}

// An FFT cannot make do with less scratch, so it must fit the least share that a stage may get.
static bool fits_stage(const tv_node *fft, const tv_target *target) {
  tv_short_fft op = tv_describe_short_fft(fft);
  return tv_fft_scratch_vectors(&op, TV_MAX_LANES) * target->hardware.vector_bytes <=
         target->hardware.max_scratch_bytes / 2 / TV_MAX_TILED_STAGES;
}

bool tv_can_be_stage(const tv_schedule_node *item, tv_tiling_level level, const tv_target *target) {
  if (!item->is_kernel || item->fusion.tiled || tv_has_many_parts(item->node))
    return false;
  if (is_matmul(item))
    return level != TV_TILE_ROWS_ONLY;
  tv_op op = item->node->op;
  if (op == TV_OP_SHORT_FFT)
    return level == TV_TILE_ROWS_ONLY && tv_model_of(target)->has_cached_scratch &&
           fits_stage(item->node, target);
  return !item->fusion.roots.count || op == TV_OP_REDUCE || op == TV_OP_SCAN;
}

static int64_t bytes_of(const tv_value *value) {
  return tv_type_bytes(value->type);
}

// A matmul's result or operand that is at least twice the size of the other two.
static bool is_large_side(const tv_schedule_node *matmul, const tv_value *value) {
  const tv_value *sides[] = {tv_result(matmul->node, 0), tv_operand(matmul->node, 0),
                             tv_operand(matmul->node, 1)};
  int narrower = 0;
  for (int i = 0; i < TV_COUNT_OF(sides); i++)
    narrower += sides[i]->type->count <= value->type->count / 2;
  return narrower >= 2;
}

bool tv_is_tileable_edge(const tv_schedule_node *producer, const tv_schedule_node *reader,
                         const tv_value *value) {
  return (!is_matmul(producer) || is_large_side(producer, value)) &&
         (!is_matmul(reader) || is_large_side(reader, value));
}

tv_tiled_size tv_size_of_stage(const tv_schedule_node *item) {
  const tv_fusion *fusion = &item->fusion;
  const tv_node *node = item->node;
  tv_tiled_size size = {
      .iterations = (node->op == TV_OP_REDUCE ? tv_operand(node, 0) : tv_output(fusion, 0))->type->count};
  for (int i = 0; i < tv_output_count(fusion); i++)
    size.bytes = tv_max(size.bytes, bytes_of(tv_output(fusion, i)));
  for (int i = 0; i < item->reads.count; i++)
    if (item->reads.items[i].value->type->count <= size.iterations)
      size.bytes = tv_max(size.bytes, bytes_of(item->reads.items[i].value));
  if (node->op == TV_OP_SCAN)
    size.scanned_rows =
        size.iterations / tv_result(node, 0)->type->dims[tv_node_integer(node, TV_ATTR_DIMENSION)];
  const tv_type *result = tv_result(node, 0)->type;
  if (node->op == TV_OP_SHORT_FFT && result->dims[2] == 1)
    size.signal_bytes = result->dims[0] * tv_elements[result->element].bytes;
  if (is_matmul(item)) {
    const int64_t *dims = tv_result(node, 0)->type->dims;
    size.fewest_matrices = size.most_matrices = dims[0];
    size.matmul_rows = dims[0] * dims[1];
    size.matmul_short_side = tv_min(tv_min(dims[1], dims[2]), tv_operand(node, 0)->type->dims[2]);
  }
  return size;
}

static int64_t min_nonzero(int64_t a, int64_t b) {
  return a && b ? tv_min(a, b) : a + b;
}

tv_tiled_size tv_merge_tiled_sizes(tv_tiled_size a, tv_tiled_size b) {
  int64_t matrices = tv_gcd(a.most_matrices, b.most_matrices);
  return (tv_tiled_size){.bytes = tv_max(a.bytes, b.bytes),
                         .iterations = tv_max(a.iterations, b.iterations),
                         .scanned_rows = min_nonzero(a.scanned_rows, b.scanned_rows),
                         .signal_bytes = min_nonzero(a.signal_bytes, b.signal_bytes),
                         .matmul_rows = min_nonzero(a.matmul_rows, b.matmul_rows),
                         .fewest_matrices = tv_gcd(a.fewest_matrices, b.fewest_matrices),
                         .most_matrices = a.most_matrices && b.most_matrices
                                              ? a.most_matrices / matrices * b.most_matrices
                                              : matrices,
                         .matmul_short_side = tv_max(a.matmul_short_side, b.matmul_short_side)};
}

bool tv_is_worth_tiling(const tv_tiled_size *size, tv_tiling_level level, const tv_target *target) {
  if (level == TV_TILE_ROWS_ONLY)
    return size->bytes >= tv_model_of(target)->min_tiled_rows_bytes;
  return size->bytes >= (tv_model_of(target)->has_cached_scratch ? TV_MIN_TILED_MATMUL_BYTES
                                                                 : target->hardware.max_scratch_bytes);
}

bool tv_has_stages_for(const tv_schedule_nodes *nodes, tv_tiling_level level, const tv_target *target) {
  for (int i = 0; i < nodes->count; i++) {
    const tv_schedule_node *item = nodes->items[i];
    if (!tv_can_be_stage(item, level, target) || (level != TV_TILE_ROWS_ONLY && !is_matmul(item)))
      continue;
    tv_tiled_size size = tv_size_of_stage(item);
    if (is_matmul(item))
      size.bytes = tv_max(size.bytes,
                          tv_max(bytes_of(tv_operand(item->node, 0)), bytes_of(tv_operand(item->node, 1))));
    if (tv_is_worth_tiling(&size, level, target))
      return true;
  }
  return false;
}

bool tv_saves_enough(const tv_tiled_size *size, int64_t saved_bytes, tv_tiling_level level) {
  return level == TV_TILE_ROWS_ONLY || (size->matmul_rows && saved_bytes >= size->bytes / 2);
}

// An FFT has a signal in each lane, and its last vector overlaps the one before.
static bool wastes_fft_lanes(const tv_tiled_size *size, int64_t count, const tv_target *target) {
  int64_t bytes = size->signal_bytes / count;
  return tv_round_up(bytes, target->hardware.vector_bytes) - bytes > bytes / TV_WASTED_FFT_LANES_DIVISOR;
}

static double distance_from(const tv_tiled_size *size, tv_count_range range, int64_t count) {
  bool is_box = !size->matmul_rows || size->fewest_matrices % count == 0 || count % size->most_matrices == 0;
  if (count < range.least || count > range.most || !is_box)
    return INFINITY;
  int64_t rows = size->tiles / count;
  bool has_ragged_vector =
      size->tiles / tv_max(range.wanted, 1) >= TV_TILE_VECTOR_ROWS && rows % TV_TILE_VECTOR_ROWS;
  double ratio = (double)count / (double)tv_max(range.wanted, 1);
  return fmax(ratio, 1 / ratio) * (has_ragged_vector ? 2 : 1);
}

// The divisor of the largest tile count that is nearest to what is wanted, or 0.
static int64_t nearest_count(const tv_tiled_size *size, tv_count_range range, const tv_target *target) {
  range.most = tv_min(range.most, INT32_MAX);
  int64_t best = 0;
  double least_distance = INFINITY;
  for (int64_t divisor = 1; divisor <= range.most && divisor <= size->tiles / divisor; divisor++) {
    for (int side = 0; side < 2 && size->tiles % divisor == 0; side++) {
      int64_t count = side ? size->tiles / divisor : divisor;
      double distance = distance_from(size, range, count);
      if (distance < least_distance && !wastes_fft_lanes(size, count, target)) {
        least_distance = distance;
        best = count;
      }
    }
  }
  return best;
}

static tv_count_range separate_launch_tile_counts(const tv_tiled_size *size) {
  return (tv_count_range){2, tv_max(TV_WANTED_STAGED_TILES, size->bytes / TV_MAX_STAGED_TILE_BYTES),
                          tv_min(size->bytes / TV_MIN_STAGED_TILE_BYTES, TV_MAX_STAGED_TILES)};
}

tv_tile_choice tv_choose_tile_count(const tv_tiled_size *size, tv_tiling_level level,
                                    const tv_target *target) {
  const tv_cost_model *model = tv_model_of(target);
  if (level == TV_TILE_ROWS_ONLY)
    return (tv_tile_choice){nearest_count(size, model->row_tile_counts(target, size), target), false};
  int64_t largest_bytes = tv_max(tv_largest_tile_bytes(target), 1);
  int64_t count = nearest_count(size, model->matmul_tile_counts(target, size, largest_bytes), target);
  if (count || level == TV_TILE_MATMULS_IN_KERNEL)
    return (tv_tile_choice){count, false};
  return (tv_tile_choice){nearest_count(size, separate_launch_tile_counts(size), target), true};
}
