// Type rules of dots, factorisations, FFTs, batch normalisation and random numbers.
#include "base/integer_dots.h"
#include "base/integers.h"
#include "compiler/ir/rules.h"

#include <string.h>

typedef struct {
  const tv_type *type;
  tv_integers batch, contracted;
  bool is_paired[TV_MAX_RANK];
} dot_operand;

static dot_operand checked_dot_operand(const tv_inference *in, int operand, tv_integers_key batch,
                                       tv_integers_key contracted) {
  dot_operand result = {.type = tv_operand_type(in, operand)};
  result.batch = tv_checked_axes(in, batch, result.type->rank, result.is_paired);
  result.contracted = tv_checked_axes(in, contracted, result.type->rank, result.is_paired);
  return result;
}

static void append_free_sizes(const tv_inference *in, tv_shape *shape, const dot_operand *side) {
  for (int axis = 0; axis < side->type->rank; axis++)
    if (!side->is_paired[axis])
      tv_append_size(in, shape, side->type->dims[axis]);
}

// Hosts mix element types freely here, so the result's is the declared one.
void tv_rule_dot_general(tv_inference *in) {
  dot_operand left =
      checked_dot_operand(in, 0, TV_ATTR_LHS_BATCHING_DIMENSIONS, TV_ATTR_LHS_CONTRACTING_DIMENSIONS);
  dot_operand right =
      checked_dot_operand(in, 1, TV_ATTR_RHS_BATCHING_DIMENSIONS, TV_ATTR_RHS_CONTRACTING_DIMENSIONS);
  TV_REQUIRE(in, left.batch.count == right.batch.count && left.contracted.count == right.contracted.count,
             "both operands must have as many batch axes, and as many contracted ones");
  for (int i = 0; i < left.contracted.count; i++)
    tv_merge_sizes(in, left.type->dims[left.contracted.items[i]], right.type->dims[right.contracted.items[i]],
                   "the contracted dimensions");
  tv_shape shape = {0};
  for (int i = 0; i < left.batch.count; i++)
    tv_append_size(in, &shape,
                   tv_merge_sizes(in, left.type->dims[left.batch.items[i]],
                                  right.type->dims[right.batch.items[i]], "the batch dimensions"));
  append_free_sizes(in, &shape, &left);
  append_free_sizes(in, &shape, &right);
  tv_infer_array(in, tv_declared_type(in, 0)->element, &shape);
}

void tv_rule_dot(tv_inference *in) {
  tv_shape shape = tv_shape_of(tv_operand_type(in, 0));
  const tv_type *right = tv_operand_type(in, 1);
  TV_REQUIRE(in, shape.rank >= 1 && shape.rank <= 2 && right->rank >= 1 && right->rank <= 2,
             "the operands must be vectors or matrices");
  tv_merge_sizes(in, shape.dims[--shape.rank], right->dims[0], "the contracted dimensions");
  if (right->rank == 2)
    tv_append_size(in, &shape, right->dims[1]);
  tv_infer_array(in, tv_declared_type(in, 0)->element, &shape);
}

void tv_rule_matmul(tv_inference *in) {
  const tv_type *left = tv_operand_type(in, 0);
  const tv_type *right = tv_operand_type(in, 1);
  TV_REQUIRE(in, left->rank == 3 && right->rank == 3, "the operands must have rank 3");
  tv_require_same_element(in, 0, 1);
  int64_t dot = tv_node_integer(in->node, TV_ATTR_INTEGER_DOT);
  TV_REQUIRE(in, dot == TV_NO_DOT || (dot > 0 && dot < TV_INTEGER_DOT_COUNT && left->element == TV_I32),
             "integer_dot must name an instruction, and needs operands of i32");
  tv_merge_sizes(in, left->dims[2], right->dims[1], "the contracted dimensions");
  int64_t batch = tv_merge_sizes(in, left->dims[0], right->dims[0], "the batch dimensions");
  tv_infer_array(in, left->element, &(tv_shape){3, {batch, left->dims[1], right->dims[2]}});
}

void tv_rule_banded_matmul(tv_inference *in) {
  tv_rule_matmul(in);
  int64_t side = tv_node_integer(in->node, TV_ATTR_BANDED_OPERAND);
  TV_REQUIRE(in, side == 0 || side == 1, "the banded operand must be 0 or 1");
  int64_t groups = tv_ceil_divide(tv_operand_type(in, (int)side)->dims[1 + side], TV_BAND_LINES);
  for (int i = 2; i < 4; i++)
    TV_REQUIRE(in, tv_operand_type(in, i)->element == TV_I32 && tv_operand_type(in, i)->count == groups,
               "the bands must have an i32 for each group of lines");
}

// For the ops whose third operand divides the rows or the terms into groups.
static void infer_grouped(tv_inference *in, int64_t result_matrices) {
  const tv_type *left = tv_operand_type(in, 0), *right = tv_operand_type(in, 1);
  TV_REQUIRE(in, left->rank == 3 && right->rank == 3 && left->dims[0] == 1,
             "the operands must have rank 3, and the first only one matrix");
  TV_REQUIRE(in, tv_operand_type(in, 2)->rank == 1 && tv_operand_type(in, 2)->element == TV_I32,
             "operand 2 must be a vector of i32");
  tv_require_same_element(in, 0, 1);
  tv_merge_sizes(in, left->dims[2], right->dims[1], "the contracted dimensions");
  tv_infer_array(in, left->element, &(tv_shape){3, {result_matrices, left->dims[1], right->dims[2]}});
}

void tv_rule_grouped_matmul(tv_inference *in) {
  infer_grouped(in, 1);
  tv_merge_sizes(in, tv_operand_type(in, 0)->dims[1], tv_operand_type(in, 2)->count, "the rows and the ids");
  TV_REQUIRE(in, tv_node_integer(in->node, TV_ATTR_EXPECTED_RUN) > 0, "the expected run must be positive");
}

void tv_rule_segment_matmul(tv_inference *in) {
  TV_REQUIRE(in, tv_operand_type(in, 2)->count > 1, "there must be two offsets or more");
  infer_grouped(in, tv_operand_type(in, 2)->count - 1);
  tv_merge_sizes(in, 1, tv_operand_type(in, 1)->dims[0], "the batch dimensions");
}

void tv_rule_winograd(tv_inference *in) {
  const tv_type *result = tv_declared_type(in, 0);
  TV_REQUIRE(in, tv_operand_type(in, 0)->rank == 4 && tv_operand_type(in, 1)->rank == 4 && result->rank == 4,
             "the operands and the result must have rank 4");
  tv_require_same_element(in, 0, 1);
  tv_shape shape = tv_shape_of(result);
  shape.dims[3] = tv_operand_type(in, 1)->dims[3];
  tv_infer_array(in, tv_operand_type(in, 0)->element, &shape);
}

// Returns the order of the matrices.
static int64_t require_square_matrices(const tv_inference *in) {
  const tv_type *type = tv_operand_type(in, 0);
  TV_REQUIRE(in, type->rank >= 2, "operand 0 must have rank 2 or more");
  return tv_merge_sizes(in, type->dims[type->rank - 2], type->dims[type->rank - 1],
                        "the sides of the matrix");
}

void tv_rule_cholesky(tv_inference *in) {
  require_square_matrices(in);
  tv_infer_type(in, tv_operand_type(in, 0));
}

void tv_rule_triangular_solve(tv_inference *in) {
  const tv_type *a = tv_operand_type(in, 0);
  const tv_type *b = tv_operand_type(in, 1);
  int64_t order = require_square_matrices(in);
  tv_require_same_element(in, 0, 1);
  TV_REQUIRE(in, a->rank == b->rank, "the operands must have the same rank");
  TV_REQUIRE(in, strcmp(tv_node_string(in->node, TV_ATTR_TRANSPOSE_A), "TRANSPOSE_INVALID") != 0,
             "`transpose_a` must be NO_TRANSPOSE, TRANSPOSE or ADJOINT");
  for (int axis = 0; axis < a->rank - 2; axis++)
    tv_merge_sizes(in, a->dims[axis], b->dims[axis], "the batch dimensions");
  tv_merge_sizes(in, order, b->dims[b->rank - (tv_node_integer(in->node, TV_ATTR_LEFT_SIDE) ? 2 : 1)],
                 "the matrix's order and the length of a right-hand side");
  tv_infer_type(in, b);
}

void tv_rule_fft(tv_inference *in) {
  const char *transform = tv_node_string(in->node, TV_ATTR_FFT_TYPE);
  bool is_from_real = strcmp(transform, "RFFT") == 0;
  bool is_to_real = strcmp(transform, "IRFFT") == 0;
  tv_element element = tv_operand_type(in, 0)->element;
  TV_REQUIRE(in, is_from_real ? element == TV_F32 || element == TV_F64 : tv_is_complex(element),
             "the operand of %s must be %s", transform, is_from_real ? "f32 or f64" : "complex");
  tv_shape shape = tv_shape_of(tv_operand_type(in, 0));
  int count = tv_node_integers(in->node, TV_ATTR_FFT_LENGTH).count;
  TV_REQUIRE(in, count >= 1 && count <= 3 && count <= shape.rank,
             "`fft_length` must have 1 to 3 items, and no more than the operand has axes");
  const int64_t *lengths = tv_checked_list(in, TV_ATTR_FFT_LENGTH, count, 0);

  int64_t last = lengths[count - 1];
  int64_t half = last ? last / 2 + 1 : 0;
  int64_t *dims = shape.dims + shape.rank - count;
  for (int i = 0; i < count; i++)
    dims[i] = tv_merge_sizes(in, dims[i], is_to_real && i == count - 1 ? half : lengths[i],
                             "the operand's dimensions and those that `fft_length` implies");
  dims[count - 1] = is_from_real ? half : last;
  if (is_from_real)
    element = element == TV_F32 ? TV_C64 : TV_C128;
  tv_infer_array(in, is_to_real ? tv_real_element(element) : element, &shape);
}

void tv_rule_lu(tv_inference *in) {
  const tv_type *matrices = tv_operand_type(in, 0), *factors = tv_declared_type(in, 0);
  TV_REQUIRE(in, matrices->rank == 3 && factors->rank == 3, "the matrices must have rank 3");
  int64_t order = tv_merge_sizes(in, matrices->dims[1], matrices->dims[2], "the rows and the columns");
  TV_REQUIRE(in, factors->dims[1] >= order, "the factors must have every column");
  tv_infer_array(in, matrices->element, &(tv_shape){3, {matrices->dims[0], factors->dims[1], order}});
  for (int list = 0; list < 2; list++)
    tv_infer_array(in, TV_I32, &(tv_shape){3, {matrices->dims[0], order, 1}});
}

void tv_rule_matrix_routine(tv_inference *in) {
  TV_REQUIRE(in, in->node->operands.count > 0, "there must be an operand");
  for (int i = 0; i < in->node->operands.count; i++)
    TV_REQUIRE(in, tv_operand_type(in, i)->rank == 3, "the operands must have rank 3");
  in->results = tv_types_of(in, in->node->results);
}

void tv_rule_short_fft(tv_inference *in) {
  int count = in->node->operands.count;
  TV_REQUIRE(in, (count == 3 || count == 4) && tv_operand_type(in, 2)->rank == 3,
             "the operands must be two tables, and one or two parts of rank 3");
  tv_shape shape = tv_common_shape(in, 2, count - 2);
  bool gives_both_ends = count == 3;
  shape.dims[1] = tv_operand_type(in, 1)->count - !gives_both_ends;
  tv_append_size(in, &shape, 2);
  tv_infer_array(in, tv_operand_type(in, 0)->element, &shape);
}

// Apart from the input and its gradient, every operand and result has an item for each feature.
void tv_rule_batch_norm(tv_inference *in) {
  const tv_type *input = tv_operand_type(in, 0);
  int feature = tv_checked_axis(in, TV_ATTR_FEATURE_INDEX, input->rank, NULL);
  const tv_type *statistic = tv_array_type(in->types, input->element, 1, &input->dims[feature]);
  tv_type_list operands = {0};
  for (int i = 0; i < in->node->operands.count; i++)
    TV_PUSH(in->types->arena, &operands,
            i == 0 || (i == 4 && in->node->op == TV_OP_BATCH_NORM_GRAD) ? input : statistic);
  tv_require_types(in, "operand", in->node->operands, operands);
  for (int i = 0; i < in->node->results.count; i++)
    tv_infer_type(in, i ? statistic : input);
}

void tv_rule_rng_bit_generator(tv_inference *in) {
  const tv_type *state = tv_operand_type(in, 0);
  tv_element element = tv_declared_type(in, 1)->element;
  TV_REQUIRE(in, state->rank == 1, "the state must have rank 1");
  TV_REQUIRE(in, tv_is_integer(element) || tv_is_float(element), "the output must be integers or floats");
  tv_infer_type(in, state);
  tv_infer_type(in, tv_declared_type(in, 1));
}

void tv_rule_rng(tv_inference *in) {
  const char *distribution = tv_node_string(in->node, TV_ATTR_RNG_DISTRIBUTION);
  tv_element element = tv_operand_type(in, 0)->element;
  tv_require_scalar_like(in, 0, 1);
  tv_require_scalar_like(in, 1, 0);
  tv_require_index_list(in, 2, tv_declared_type(in, 0)->rank);
  bool is_possible = strcmp(distribution, "UNIFORM") == 0
                         ? !tv_is_complex(element)
                         : strcmp(distribution, "NORMAL") == 0 && tv_is_float(element);
  TV_REQUIRE(in, is_possible, "there is no %s distribution of %s", distribution, tv_elements[element].name);
  tv_infer_type(in, tv_type_with_element(in->types, tv_declared_type(in, 0), element));
}
