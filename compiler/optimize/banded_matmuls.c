// Skips the zeros at both ends of each line of a constant matrix, such as the weights of a resampling, a
// filter bank or a finite difference. The bands are work on constants, so the setup finds them, once:
//
//   matmul(w, x)   =>   banded_matmul(w, x, select(is_finite(sum(x)), bands(w), all of K))
//
// Zero times an infinity or a NaN is NaN, so nothing is skipped if the other operand has one.
#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/cost/model.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/work.h"

#include <math.h>

typedef struct {
  // By value id.
  bool *is_constant;
  int *banded_operand; // of a matmul, from 1; or 0
  bool has_changes;
} analysis;

static bool has_many_zeros(const tv_tensor *tensor) {
  enum { SAMPLES = 256 };
  int zeros = 0;
  for (uint64_t i = 0; i < SAMPLES && tensor->type->count; i++) {
    uint64_t scattered = i * UINT64_C(0x9e3779b97f4a7c15) >> 16;
    uint64_t bits = tv_tensor_bits(tensor, (int64_t)(scattered % (uint64_t)tensor->type->count));
    zeros += tv_decode_real(tensor->type->element, bits) == 0;
  }
  return zeros >= SAMPLES / TV_BANDED_ZEROS_DIVISOR;
}

// A guess, from the last few ops that make a constant value.
static bool may_have_many_zeros(const tv_value *value, int *steps_left) {
  const tv_node *node = value->node;
  if (value->type->element == TV_BOOL || --*steps_left < 0)
    return value->type->element == TV_BOOL;
  if (node->op == TV_OP_CONSTANT)
    return has_many_zeros(tv_node_tensor(node, TV_ATTR_VALUE));
  int with_zeros = 0, count = node->operands.count;
  if (node->op == TV_OP_DIVIDE || node->op == TV_OP_SCATTER || node->op == TV_OP_GATHER)
    count = 1;
  for (int i = node->op == TV_OP_SELECT; i < count; i++)
    with_zeros += may_have_many_zeros(tv_operand(node, i), steps_left);
  if (node->op == TV_OP_ADD || node->op == TV_OP_SUBTRACT)
    return with_zeros == count;
  bool keeps_zeros = tv_moves_elements(node->op) || node->op == TV_OP_CONVERT || node->op == TV_OP_SCATTER ||
                     node->op == TV_OP_MULTIPLY || node->op == TV_OP_DIVIDE || node->op == TV_OP_MAXIMUM ||
                     node->op == TV_OP_CLAMP;
  return keeps_zeros && with_zeros > 0;
}

static int find_banded_operand(const analysis *facts, const tv_node *matmul) {
  enum { MOST_STEPS = 64 };
  const tv_type *result = tv_result(matmul, 0)->type;
  if (!tv_is_float(result->element) || tv_node_integer(matmul, TV_ATTR_K_LANES) > 1 ||
      tv_operand(matmul, 0)->type->dims[2] < TV_MIN_BANDED_SIDE ||
      tv_iterations_of(matmul) < TV_MIN_BANDED_FMAS)
    return 0;
  for (int side = 0; side < 2; side++)
    if (facts->is_constant[tv_operand(matmul, side)->id] &&
        !facts->is_constant[tv_operand(matmul, 1 - side)->id] &&
        result->dims[1 + side] >= TV_MIN_BANDED_SIDE && result->dims[2 - side] >= TV_MIN_BANDED_REUSE &&
        may_have_many_zeros(tv_operand(matmul, side), &(int){MOST_STEPS}))
      return 1 + side;
  return 0;
}

static void analyse(analysis *facts, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    bool is_control = tv_ops[node->op].op_class == TV_CLASS_CONTROL;
    bool is_constant = !is_control && tv_is_movable(node);
    for (int i = 0; i < node->operands.count; i++)
      is_constant &= facts->is_constant[tv_operand(node, i)->id];
    for (int i = 0; i < node->results.count; i++)
      facts->is_constant[tv_result(node, i)->id] = is_constant;
    for (int r = 0; is_control && r < node->regions.count; r++)
      analyse(facts, node->regions.items[r]);
    if (node->op == TV_OP_MATMUL)
      facts->has_changes |=
          (facts->banded_operand[tv_result(node, 0)->id] = find_banded_operand(facts, node)) > 0;
  }
}

// For each group of lines, over the whole batch: the least or the greatest of `places` where the matrix is
// not zero. `none` is the result for a group of zeros.
static tv_value *band_edges(tv_graph_builder *graph, tv_value *matrix, int k_axis, tv_op op, tv_value *places,
                            int64_t none) {
  tv_value *filler = tv_g_splat(graph, tv_scalar_type(graph->types, TV_I32), (double)none);
  tv_value *edges = tv_g_reduce(graph, op, override(graph, is(graph, matrix, "EQ", 0), (double)none, places),
                                filler, TV_DIMS(0, k_axis));
  int64_t lines = edges->type->count, groups = tv_ceil_divide(lines, TV_BAND_LINES);
  edges = tv_g_pad(graph, edges, filler, TV_DIMS(0), TV_DIMS(groups * TV_BAND_LINES - lines), NULL);
  return tv_g_reduce(graph, op, tv_g_reshape(graph, edges, TV_DIMS(groups, TV_BAND_LINES)), filler,
                     TV_DIMS(1));
}

// It may be false for finite elements too, where their sum overflows.
static tv_value *is_all_finite(tv_graph_builder *graph, tv_value *array) {
  while ((tv_defined_by(array, TV_OP_VIEW) || tv_defined_by(array, TV_OP_RESHAPE)) &&
         tv_operand(array->node, 0)->type->count <= 2 * array->type->count)
    array = tv_operand(array->node, 0);
  tv_value *sum = tv_g_reduce(graph, TV_OP_ADD, tv_g_reshape(graph, array, TV_DIMS(array->type->count)), NULL,
                              TV_DIMS(0));
  return is(graph, absolute(graph, sum), "LT", INFINITY);
}

static bool add_bands(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  const analysis *facts = rewriter->state;
  int side = node->op == TV_OP_MATMUL ? facts->banded_operand[tv_result(node, 0)->id] - 1 : -1;
  if (side < 0)
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  tv_value *all[4] = {operands[0], operands[1]}, *matrix = operands[side];
  // In row-major order, the matrix needs no packing, which would take longer than the multiplies that remain.
  if (matrix->type->dims[0] == 1 && tv_type_bytes(matrix->type) <= TV_MAX_COPIED_BANDED_BYTES)
    all[side] = tv_g_unary(graph, TV_OP_COPY, matrix);
  int k_axis = 2 - side;
  int64_t k = matrix->type->dims[k_axis];
  tv_value *places = tv_g_iota(graph, tv_type_with_element(graph->types, matrix->type, TV_I32), k_axis);
  tv_value *begins = band_edges(graph, matrix, k_axis, TV_OP_MINIMUM, places, k);
  tv_value *ends =
      band_edges(graph, matrix, k_axis, TV_OP_MAXIMUM, with_number(graph, TV_OP_ADD, places, 1), 0);
  tv_value *may_skip = spread(graph, is_all_finite(graph, operands[1 - side]), begins->type);
  all[2] = tv_g_select(graph, may_skip, begins, like(graph, begins, 0));
  all[3] = tv_g_select(graph, may_skip, ends, like(graph, ends, (double)k));
  tv_node *banded = tv_g_node(graph, TV_OP_BANDED_MATMUL, all, TV_COUNT_OF(all));
  tv_g_set_integer(graph, banded, TV_ATTR_BANDED_OPERAND, side);
  results[0] = tv_g_result(graph, banded, tv_result(node, 0)->type);
  return true;
}

tv_module *tv_find_banded_matmuls(const tv_module *module, const tv_target *target) {
  if (!tv_model_of(target)->has_banded_matmuls || target->options.saves_memory)
    return NULL;
  tv_arena *arena = module->types->arena;
  analysis facts = {.is_constant = TV_NEW_ARRAY(arena, bool, module->value_count),
                    .banded_operand = TV_NEW_ARRAY(arena, int, module->value_count)};
  analyse(&facts, tv_module_entry(module)->body);
  return facts.has_changes ? tv_rewrite(module, add_bands, &facts) : NULL;
}
