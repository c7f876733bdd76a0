#include "compiler/fusion/tiled_fusion_policy.h"

#include "base/integers.h"
#include "compiler/cost/fusion.h"
#include "compiler/cost/model.h"
#include "compiler/fusion/materialization.h"

#include <math.h>

static bool is_matmul(const tv_schedule_node *group) {
  return group->node->op == TV_OP_MATMUL;
}

bool tv_can_be_link(const tv_schedule_node *group, tv_chain_level level) {
  if (!group->is_kernel || group->fusion.tiled || tv_has_many_parts(group->node))
    return false;
  if (is_matmul(group))
    return level != TV_CHAIN_ROWS;
  tv_op op = group->node->op;
  return !group->fusion.roots.count || op == TV_OP_REDUCE || op == TV_OP_SCAN;
}

static int64_t bytes_of(const tv_value *value) {
  return tv_type_bytes(value->type);
}

// A product's result or operand that is at least twice the size of the other two.
static bool is_wide_side(const tv_schedule_node *matmul, const tv_value *value) {
  const tv_value *sides[] = {tv_result(matmul->node, 0), tv_operand(matmul->node, 0),
                             tv_operand(matmul->node, 1)};
  int narrower = 0;
  for (int i = 0; i < TV_COUNT_OF(sides); i++)
    narrower += sides[i]->type->count <= value->type->count / 2;
  return narrower >= 2;
}

bool tv_may_hand_on(const tv_schedule_node *maker, const tv_schedule_node *reader, const tv_value *value) {
  return (!is_matmul(maker) || is_wide_side(maker, value)) &&
         (!is_matmul(reader) || is_wide_side(reader, value));
}

tv_run_size tv_size_of_link(const tv_schedule_node *group) {
  const tv_fusion *fusion = &group->fusion;
  const tv_node *node = group->node;
  tv_run_size size = {
      .iterations = (node->op == TV_OP_REDUCE ? tv_operand(node, 0) : tv_output(fusion, 0))->type->count};
  for (int i = 0; i < tv_output_count(fusion); i++)
    size.bytes = tv_max(size.bytes, bytes_of(tv_output(fusion, i)));
  for (int i = 0; i < group->reads.count; i++)
    if (group->reads.items[i].value->type->count <= size.iterations)
      size.bytes = tv_max(size.bytes, bytes_of(group->reads.items[i].value));
  if (node->op == TV_OP_SCAN)
    size.scanned_rows =
        size.iterations / tv_result(node, 0)->type->dims[tv_node_integer(node, TV_ATTR_DIMENSION)];
  if (is_matmul(group)) {
    const int64_t *dims = tv_result(node, 0)->type->dims;
    size.fewest_matrices = size.most_matrices = dims[0];
    size.matmul_rows = dims[0] * dims[1];
    size.matmul_short_side = tv_min(tv_min(dims[1], dims[2]), tv_operand(node, 0)->type->dims[2]);
  }
  return size;
}

static int64_t least_positive(int64_t a, int64_t b) {
  return a && b ? tv_min(a, b) : a + b;
}

tv_run_size tv_add_run_sizes(tv_run_size a, tv_run_size b) {
  int64_t matrices = tv_gcd(a.most_matrices, b.most_matrices);
  return (tv_run_size){.bytes = tv_max(a.bytes, b.bytes),
                       .iterations = tv_max(a.iterations, b.iterations),
                       .scanned_rows = least_positive(a.scanned_rows, b.scanned_rows),
                       .matmul_rows = least_positive(a.matmul_rows, b.matmul_rows),
                       .fewest_matrices = tv_gcd(a.fewest_matrices, b.fewest_matrices),
                       .most_matrices = a.most_matrices && b.most_matrices
                                            ? a.most_matrices / matrices * b.most_matrices
                                            : matrices,
                       .matmul_short_side = tv_max(a.matmul_short_side, b.matmul_short_side)};
}

bool tv_is_worth_chaining(const tv_run_size *size, tv_chain_level level, const tv_target *target) {
  if (level == TV_CHAIN_ROWS)
    return size->bytes >= tv_model_of(target)->min_tiled_rows_bytes;
  return size->bytes >= (tv_model_of(target)->has_cached_scratch ? TV_MIN_TILED_MATMUL_BYTES
                                                                 : target->hardware.max_scratch_bytes);
}

bool tv_has_links_for(const tv_schedule_nodes *groups, tv_chain_level level, const tv_target *target) {
  for (int i = 0; i < groups->count; i++) {
    const tv_schedule_node *group = groups->items[i];
    if (!tv_can_be_link(group, level) || (level != TV_CHAIN_ROWS && !is_matmul(group)))
      continue;
    tv_run_size size = tv_size_of_link(group);
    if (is_matmul(group))
      size.bytes = tv_max(size.bytes,
                          tv_max(bytes_of(tv_operand(group->node, 0)), bytes_of(tv_operand(group->node, 1))));
    if (tv_is_worth_chaining(&size, level, target))
      return true;
  }
  return false;
}

bool tv_saves_enough(const tv_run_size *size, int64_t saved_bytes, tv_chain_level level) {
  return level == TV_CHAIN_ROWS || (size->matmul_rows && saved_bytes >= size->bytes / 2);
}

static double distance_from(const tv_run_size *size, tv_count_range range, int64_t count) {
  bool is_box = !size->matmul_rows || size->fewest_matrices % count == 0 || count % size->most_matrices == 0;
  if (count < range.least || count > range.most || !is_box)
    return INFINITY;
  int64_t rows = size->blocks / count;
  bool has_ragged_vector =
      size->blocks / tv_max(range.wanted, 1) >= TV_TILE_VECTOR_ROWS && rows % TV_TILE_VECTOR_ROWS;
  double ratio = (double)count / (double)tv_max(range.wanted, 1);
  return fmax(ratio, 1 / ratio) * (has_ragged_vector ? 2 : 1);
}

// The divisor of the run's blocks that is nearest to what is wanted, or 0.
static int64_t nearest_count(const tv_run_size *size, tv_count_range range) {
  range.most = tv_min(range.most, INT32_MAX);
  int64_t best = 0;
  double least_distance = INFINITY;
  for (int64_t divisor = 1; divisor <= range.most && divisor <= size->blocks / divisor; divisor++) {
    for (int side = 0; side < 2 && size->blocks % divisor == 0; side++) {
      int64_t count = side ? size->blocks / divisor : divisor;
      double distance = distance_from(size, range, count);
      if (distance < least_distance) {
        least_distance = distance;
        best = count;
      }
    }
  }
  return best;
}

static tv_count_range stages_for_memory(const tv_run_size *size) {
  return (tv_count_range){2, tv_max(TV_WANTED_STAGED_TILES, size->bytes / TV_MAX_STAGED_TILE_BYTES),
                          tv_min(size->bytes / TV_MIN_STAGED_TILE_BYTES, TV_MAX_STAGED_TILES)};
}

tv_cut tv_choose_cut(const tv_run_size *size, tv_chain_level level, const tv_target *target) {
  const tv_cost_model *model = tv_model_of(target);
  if (level == TV_CHAIN_ROWS)
    return (tv_cut){nearest_count(size, model->row_tile_counts(target, size)), false};
  int64_t largest_bytes = tv_max(tv_largest_block_bytes(target), 1);
  int64_t count = nearest_count(size, model->matmul_tile_counts(target, size, largest_bytes));
  if (count || level == TV_CHAIN_TILES)
    return (tv_cut){count, false};
  return (tv_cut){nearest_count(size, stages_for_memory(size)), true};
}
