// Type rules of the ops that create, reshape, slice and concatenate arrays.
#include "compiler/ir/rules.h"

#include "base/integers.h"

#include <inttypes.h>

static void infer_like_operand(tv_inference *in, const tv_shape *shape) {
  tv_infer_array(in, tv_operand_type(in, 0)->element, shape);
}

static void infer_declared_shape(tv_inference *in) {
  tv_infer_type(in,
                tv_type_with_element(in->types, tv_declared_type(in, 0), tv_operand_type(in, 0)->element));
}

static void infer_declared_sizes(tv_inference *in) {
  TV_REQUIRE(in, tv_declared_type(in, 0)->rank == tv_operand_type(in, 0)->rank,
             "the result must have the operand's rank");
  infer_declared_shape(in);
}

static void require_static_result(const tv_inference *in) {
  const tv_type *result = tv_declared_type(in, 0);
  for (int axis = 0; axis < result->rank; axis++)
    TV_REQUIRE(in, result->dims[axis] != TV_DYNAMIC || (result->bounds && result->bounds[axis] != TV_DYNAMIC),
               "the result's shape must be static or bounded; use the op's dynamic form");
}

void tv_rule_constant(tv_inference *in) {
  tv_infer_type(in, tv_node_tensor(in->node, TV_ATTR_VALUE)->type);
}

static void infer_iota(tv_inference *in) {
  const tv_type *result = tv_declared_type(in, 0);
  TV_REQUIRE(in, result->element != TV_BOOL, "the result cannot be of type i1");
  tv_checked_axis(in, TV_ATTR_IOTA_DIMENSION, result->rank, NULL);
  tv_infer_type(in, result);
}

void tv_rule_iota(tv_inference *in) {
  require_static_result(in);
  infer_iota(in);
}

void tv_rule_dynamic_iota(tv_inference *in) {
  tv_require_index_list(in, 0, tv_declared_type(in, 0)->rank);
  infer_iota(in);
}

void tv_rule_broadcast(tv_inference *in) {
  const tv_type *operand = tv_operand_type(in, 0);
  int count = tv_node_integers(in->node, TV_ATTR_BROADCAST_SIZES).count;
  const int64_t *sizes = tv_checked_list(in, TV_ATTR_BROADCAST_SIZES, count, 0);
  tv_shape shape = {0};
  for (int axis = 0; axis < count + operand->rank; axis++)
    tv_append_size(in, &shape, axis < count ? sizes[axis] : operand->dims[axis - count]);
  infer_like_operand(in, &shape);
}

static void infer_broadcast(tv_inference *in) {
  const tv_type *operand = tv_operand_type(in, 0);
  const tv_type *result = tv_declared_type(in, 0);
  const int64_t *axes = tv_checked_list(in, TV_ATTR_BROADCAST_DIMENSIONS, operand->rank, 0);
  tv_checked_axes(in, TV_ATTR_BROADCAST_DIMENSIONS, result->rank, NULL);
  for (int axis = 0; axis < operand->rank; axis++)
    TV_REQUIRE(in, operand->dims[axis] == 1 || tv_sizes_agree(operand->dims[axis], result->dims[axes[axis]]),
               "axis %d of the operand must have size 1, or that of axis %" PRId64 " of %s", axis, axes[axis],
               tv_name_of(in, result));
  infer_declared_shape(in);
}

void tv_rule_broadcast_in_dim(tv_inference *in) {
  require_static_result(in);
  infer_broadcast(in);
}

void tv_rule_dynamic_broadcast_in_dim(tv_inference *in) {
  tv_require_index_list(in, 1, tv_declared_type(in, 0)->rank);
  infer_broadcast(in);
}

static void infer_reshape(tv_inference *in) {
  tv_merge_sizes(in, tv_operand_type(in, 0)->count, tv_declared_type(in, 0)->count,
                 "the numbers of elements in the operand and the result");
  infer_declared_shape(in);
}

void tv_rule_reshape(tv_inference *in) {
  require_static_result(in);
  infer_reshape(in);
}

void tv_rule_dynamic_reshape(tv_inference *in) {
  tv_require_index_list(in, 1, tv_declared_type(in, 0)->rank);
  infer_reshape(in);
}

void tv_rule_transpose(tv_inference *in) {
  const tv_type *operand = tv_operand_type(in, 0);
  const int64_t *permutation = tv_checked_list(in, TV_ATTR_PERMUTATION, operand->rank, 0);
  tv_checked_axes(in, TV_ATTR_PERMUTATION, operand->rank, NULL);
  tv_shape shape = {0};
  for (int axis = 0; axis < operand->rank; axis++)
    tv_append_size(in, &shape, operand->dims[permutation[axis]]);
  infer_like_operand(in, &shape);
}

void tv_rule_reverse(tv_inference *in) {
  tv_checked_axes(in, TV_ATTR_DIMENSIONS, tv_operand_type(in, 0)->rank, NULL);
  tv_infer_type(in, tv_operand_type(in, 0));
}

void tv_rule_concatenate(tv_inference *in) {
  TV_REQUIRE(in, in->node->operands.count > 0, "there must be an operand");
  tv_shape shape = tv_shape_of(tv_operand_type(in, 0));
  int joined = tv_checked_axis(in, TV_ATTR_DIMENSION, shape.rank, NULL);
  for (int i = 1; i < in->node->operands.count; i++) {
    const tv_type *type = tv_operand_type(in, i);
    tv_require_same_element(in, 0, i);
    TV_REQUIRE(in, type->rank == shape.rank, "operands 0 and %d must have the same rank", i);
    for (int axis = 0; axis < shape.rank; axis++)
      shape.dims[axis] = axis == joined ? tv_add_sizes(in, shape.dims[axis], type->dims[axis])
                                        : tv_merge_sizes(in, shape.dims[axis], type->dims[axis],
                                                         "the dimensions that are not joined");
  }
  infer_like_operand(in, &shape);
}

void tv_rule_slice(tv_inference *in) {
  tv_shape shape = tv_shape_of(tv_operand_type(in, 0));
  const int64_t *starts = tv_checked_list(in, TV_ATTR_START_INDICES, shape.rank, 0);
  const int64_t *limits = tv_checked_list(in, TV_ATTR_LIMIT_INDICES, shape.rank, 0);
  const int64_t *strides = tv_checked_list(in, TV_ATTR_STRIDES, shape.rank, 1);
  for (int axis = 0; axis < shape.rank; axis++) {
    TV_REQUIRE(in, starts[axis] <= limits[axis] && tv_size_fits(limits[axis], shape.dims[axis]),
               "the range %" PRId64 ":%" PRId64 " does not lie within axis %d", starts[axis], limits[axis],
               axis);
    shape.dims[axis] = tv_ceil_divide(limits[axis] - starts[axis], strides[axis]);
  }
  infer_like_operand(in, &shape);
}

void tv_rule_real_dynamic_slice(tv_inference *in) {
  for (int i = 1; i <= 3; i++)
    tv_require_index_list(in, i, tv_operand_type(in, 0)->rank);
  infer_declared_sizes(in);
}

static void require_start_indices(const tv_inference *in, int first) {
  int count = in->node->operands.count;
  TV_REQUIRE(in, count >= first && count - first == tv_operand_type(in, 0)->rank,
             "there must be a start index for each axis of the operand");
  for (int i = first; i < count; i++) {
    TV_REQUIRE(in, tv_is_integer(tv_operand_type(in, i)->element), "start indices must be integers");
    tv_require_scalar_like(in, i, first);
  }
}

void tv_rule_dynamic_slice(tv_inference *in) {
  require_start_indices(in, 1);
  tv_shape shape = tv_shape_of(tv_operand_type(in, 0));
  const int64_t *sizes = tv_checked_list(in, TV_ATTR_SLICE_SIZES, shape.rank, 0);
  for (int axis = 0; axis < shape.rank; axis++) {
    TV_REQUIRE(in, tv_size_fits(sizes[axis], shape.dims[axis]), "the slice is larger than axis %d", axis);
    shape.dims[axis] = sizes[axis];
  }
  infer_like_operand(in, &shape);
}

void tv_rule_dynamic_update_slice(tv_inference *in) {
  require_start_indices(in, 2);
  const tv_type *operand = tv_operand_type(in, 0);
  const tv_type *update = tv_operand_type(in, 1);
  tv_require_same_element(in, 0, 1);
  TV_REQUIRE(in, update->rank == operand->rank, "the update must have the operand's rank");
  for (int axis = 0; axis < operand->rank; axis++)
    TV_REQUIRE(in, tv_size_fits(update->dims[axis], operand->dims[axis]), "the update is larger than axis %d",
               axis);
  tv_infer_type(in, operand);
}

void tv_rule_pad(tv_inference *in) {
  tv_require_scalar_like(in, 1, 0);
  tv_shape shape = tv_shape_of(tv_operand_type(in, 0));
  const int64_t *low = tv_checked_list(in, TV_ATTR_EDGE_PADDING_LOW, shape.rank, -INT64_MAX);
  const int64_t *high = tv_checked_list(in, TV_ATTR_EDGE_PADDING_HIGH, shape.rank, -INT64_MAX);
  const int64_t *interior = tv_checked_list(in, TV_ATTR_INTERIOR_PADDING, shape.rank, 0);
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.dims[axis] = tv_padded_size(in, shape.dims[axis], interior[axis], low[axis], high[axis]);
    TV_REQUIRE(in, tv_size_fits(0, shape.dims[axis]), "the padding removes more than all of axis %d", axis);
  }
  infer_like_operand(in, &shape);
}

void tv_rule_dynamic_pad(tv_inference *in) {
  tv_require_scalar_like(in, 1, 0);
  for (int i = 2; i <= 4; i++)
    tv_require_index_list(in, i, tv_operand_type(in, 0)->rank);
  infer_declared_sizes(in);
}

void tv_rule_get_dimension_size(tv_inference *in) {
  tv_checked_axis(in, TV_ATTR_DIMENSION, tv_operand_type(in, 0)->rank, NULL);
  tv_infer_type(in, tv_scalar_type(in->types, TV_I32));
}

// The axis's size becomes its bound.
void tv_rule_set_dimension_size(tv_inference *in) {
  const tv_type *operand = tv_operand_type(in, 0);
  TV_REQUIRE(in, tv_operand_type(in, 1) == tv_scalar_type(in->types, TV_I32), "the size must be tensor<i32>");
  int resized = tv_checked_axis(in, TV_ATTR_DIMENSION, operand->rank, NULL);
  tv_shape shape = tv_shape_of(operand);
  int64_t bounds[TV_MAX_RANK];
  for (int axis = 0; axis < operand->rank; axis++)
    bounds[axis] = operand->bounds ? operand->bounds[axis] : TV_DYNAMIC;
  if (shape.dims[resized] != TV_DYNAMIC)
    bounds[resized] = shape.dims[resized];
  shape.dims[resized] = TV_DYNAMIC;
  tv_infer_type(in, tv_bounded_type(in->types, operand->element, shape.rank, shape.dims, bounds));
}

void tv_rule_unpack(tv_inference *in) {
  const tv_type *words = tv_operand_type(in, 0), *result = tv_declared_type(in, 0);
  TV_REQUIRE(in, (words->element == TV_U8 || words->element == TV_U32) && tv_is_packed(result->element),
             "it takes elements of 4 or 2 bits from ui8 or ui32");
  int fields = tv_elements[words->element].bits / tv_elements[result->element].bits;
  TV_REQUIRE(in, result->count > 0 && words->count == tv_ceil_divide(result->count, fields),
             "%s does not fill %s", tv_name_of(in, result), tv_name_of(in, words));
  tv_infer_type(in, result);
}

void tv_rule_view(tv_inference *in) {
  const tv_type *result = tv_declared_type(in, 0);
  int64_t available = tv_operand_type(in, 0)->count;
  TV_REQUIRE(in, result->count != TV_DYNAMIC && available != TV_DYNAMIC, "shapes must be static");
  const int64_t *strides = tv_checked_list(in, TV_ATTR_STRIDES, result->rank, -INT64_MAX);
  int64_t lowest = tv_node_integer(in->node, TV_ATTR_OFFSET);
  int64_t highest = lowest;
  for (int axis = 0; result->count && axis < result->rank; axis++) {
    int64_t reach = tv_multiply_sizes(in, result->dims[axis] - 1, strides[axis]);
    lowest = tv_add_sizes(in, lowest, tv_min(reach, 0));
    highest = tv_add_sizes(in, highest, tv_max(reach, 0));
  }
  TV_REQUIRE(in, !result->count || (lowest >= 0 && highest < available),
             "the view reaches elements %" PRId64 " to %" PRId64 " of %" PRId64, lowest, highest, available);
  infer_declared_shape(in);
}
