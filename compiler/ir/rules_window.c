// Type rules of reductions, sliding windows, convolutions, and the other ops with regions on scalars.
#include "compiler/ir/rules.h"

// The attributes of a window. A dilation that an op lacks is NULL.
typedef struct {
  const int64_t *strides, *padding, *input_dilations, *window_dilations;
} window;

static window checked_window(const tv_inference *in, int rank) {
  window result = {.strides = tv_checked_list(in, TV_ATTR_WINDOW_STRIDES, rank, 1)};
  if (in->node->op != TV_OP_DYNAMIC_CONV)
    result.padding = tv_checked_list(in, TV_ATTR_PADDING, 2 * rank, -INT64_MAX);
  return result;
}

static window checked_dilated_window(const tv_inference *in, int rank, tv_integers_key input_dilations,
                                     tv_integers_key window_dilations) {
  window result = checked_window(in, rank);
  result.input_dilations = tv_checked_list(in, input_dilations, rank, 1);
  result.window_dilations = tv_checked_list(in, window_dilations, rank, 1);
  return result;
}

static int64_t count_windows(const tv_inference *in, const window *sliding, int axis, int64_t input_size,
                             int64_t window_size) {
  if (!sliding->padding)
    return TV_DYNAMIC;
  int64_t input_gap = sliding->input_dilations ? sliding->input_dilations[axis] - 1 : 0;
  int64_t window_gap = sliding->window_dilations ? sliding->window_dilations[axis] - 1 : 0;
  const int64_t *padding = sliding->padding + 2 * (ptrdiff_t)axis;
  int64_t padded = tv_padded_size(in, input_size, input_gap, padding[0], padding[1]);
  int64_t span = tv_padded_size(in, window_size, window_gap, 0, 0);
  if (padded == TV_DYNAMIC || span == TV_DYNAMIC)
    return TV_DYNAMIC;
  return padded == 0 || span > padded ? 0 : tv_add_sizes(in, (padded - span) / sliding->strides[axis], 1);
}

static void slide(const tv_inference *in, const window *sliding, tv_shape *shape) {
  const int64_t *sizes = tv_checked_list(in, TV_ATTR_WINDOW_DIMENSIONS, shape->rank, 1);
  for (int axis = 0; axis < shape->rank; axis++)
    shape->dims[axis] = count_windows(in, sliding, axis, shape->dims[axis], sizes[axis]);
}

// Checks operands that are inputs and then initial values, and returns the inputs' shape.
static tv_shape reduced_input_shape(const tv_inference *in) {
  int count = in->node->operands.count / 2;
  TV_REQUIRE(in, count > 0 && in->node->operands.count % 2 == 0,
             "the operands must be inputs and then an initial value for each");
  for (int i = 0; i < count; i++)
    tv_require_scalar_like(in, count + i, i);
  return tv_common_shape(in, 0, count);
}

static void infer_reduced(tv_inference *in, const tv_shape *shape) {
  tv_values scalars = tv_require_reducer(in, 0, in->node->operands.count / 2);
  for (int i = 0; i < scalars.count; i++)
    tv_infer_array(in, scalars.items[i]->type->element, shape);
}

void tv_rule_reduce(tv_inference *in) {
  tv_shape input = reduced_input_shape(in);
  bool is_reduced[TV_MAX_RANK] = {0};
  tv_checked_axes(in, TV_ATTR_DIMENSIONS, input.rank, is_reduced);
  tv_shape shape = {0};
  for (int axis = 0; axis < input.rank; axis++)
    if (!is_reduced[axis])
      tv_append_size(in, &shape, input.dims[axis]);
  infer_reduced(in, &shape);
}

void tv_rule_reduce_window(tv_inference *in) {
  tv_shape shape = reduced_input_shape(in);
  window sliding = checked_dilated_window(in, shape.rank, TV_ATTR_BASE_DILATIONS, TV_ATTR_WINDOW_DILATIONS);
  slide(in, &sliding, &shape);
  infer_reduced(in, &shape);
}

void tv_rule_scan(tv_inference *in) {
  tv_shape shape = reduced_input_shape(in);
  tv_checked_axis(in, TV_ATTR_DIMENSION, shape.rank, NULL);
  infer_reduced(in, &shape);
}

// The first region takes `copies` scalars in a row from each of the first `count` operands.
static void require_scalar_parameters(const tv_inference *in, int count, int copies) {
  tv_type_list scalars = {0};
  for (int i = 0; i < count * copies; i++)
    TV_PUSH(in->types->arena, &scalars, tv_scalar_type(in->types, tv_operand_type(in, i / copies)->element));
  tv_require_types(in, "region parameter", in->node->regions.items[0]->parameters, scalars);
}

void tv_rule_select_and_scatter(tv_inference *in) {
  const tv_type *operand = tv_operand_type(in, 0);
  tv_require_scalar_like(in, 2, 0);
  tv_shape shape = tv_shape_of(operand);
  window sliding = checked_window(in, shape.rank);
  slide(in, &sliding, &shape);
  const tv_type *source = tv_array_type(in->types, operand->element, shape.rank, shape.dims);
  TV_REQUIRE(in, tv_types_compatible(tv_operand_type(in, 1), source),
             "the source must be %s, with an element for each window", tv_name_of(in, source));
  require_scalar_parameters(in, 1, 2);
  tv_require_predicate(in, in->node->regions.items[0]);
  tv_element element = tv_require_reducer(in, 1, 1).items[0]->type->element;
  tv_infer_type(in, tv_type_with_element(in->types, operand, element));
}

static tv_shape shape_of_all_operands(const tv_inference *in) {
  TV_REQUIRE(in, in->node->operands.count > 0, "there must be an operand");
  return tv_common_shape(in, 0, in->node->operands.count);
}

void tv_rule_sort(tv_inference *in) {
  tv_shape shape = shape_of_all_operands(in);
  tv_checked_axis(in, TV_ATTR_DIMENSION, shape.rank, NULL);
  require_scalar_parameters(in, in->node->operands.count, 2);
  tv_require_predicate(in, in->node->regions.items[0]);
  in->results = tv_types_of(in, in->node->operands);
}

void tv_rule_partial_sort(tv_inference *in) {
  tv_rule_sort(in);
  tv_shape shape = shape_of_all_operands(in);
  int64_t axis = tv_node_integer(in->node, TV_ATTR_DIMENSION);
  const tv_type *declared = tv_declared_type(in, 0);
  TV_REQUIRE(in, declared->rank == shape.rank && declared->dims[axis] <= shape.dims[axis],
             "the results must be no longer than the operands");
  shape.dims[axis] = declared->dims[axis];
  in->results = (tv_type_list){0};
  for (int i = 0; i < in->node->operands.count; i++)
    tv_infer_array(in, tv_operand_type(in, i)->element, &shape);
}

void tv_rule_top_k(tv_inference *in) {
  tv_shape shape = shape_of_all_operands(in);
  int64_t k = tv_node_integer(in->node, TV_ATTR_K);
  TV_REQUIRE(in, shape.rank > 0 && k >= 0 && tv_size_fits(k, shape.dims[shape.rank - 1]),
             "`k` must lie between 0 and the operand's last dimension");
  shape.dims[shape.rank - 1] = k;
  tv_infer_array(in, tv_operand_type(in, 0)->element, &shape);
  tv_infer_array(in, TV_I32, &shape);
}

void tv_rule_map(tv_inference *in) {
  tv_shape shape = shape_of_all_operands(in);
  const int64_t *axes = tv_checked_list(in, TV_ATTR_DIMENSIONS, shape.rank, 0);
  for (int axis = 0; axis < shape.rank; axis++)
    TV_REQUIRE(in, axes[axis] == axis, "`dimensions` must list every axis in order");
  require_scalar_parameters(in, in->node->operands.count, 1);
  const tv_type *scalar = tv_scalar_type(in->types, tv_declared_type(in, 0)->element);
  tv_require_types(in, "region result", in->node->regions.items[0]->results, (tv_type_list){&scalar, 1, 1});
  tv_infer_array(in, scalar->element, &shape);
}

// For a kernel, `batch` is the axis of output features.
typedef struct {
  int batch, feature;
  const int64_t *spatial;
} layout;

static layout checked_layout(const tv_inference *in, int rank, tv_integer_key batch, tv_integer_key feature,
                             tv_integers_key spatial) {
  bool used[TV_MAX_RANK] = {0};
  layout result = {.spatial = tv_checked_list(in, spatial, rank - 2, 0)};
  result.batch = tv_checked_axis(in, batch, rank, used);
  result.feature = tv_checked_axis(in, feature, rank, used);
  tv_checked_axes(in, spatial, rank, used);
  return result;
}

static void require_padding_operand(const tv_inference *in, int spatial_rank) {
  const tv_type *padding = tv_operand_type(in, 2);
  TV_REQUIRE(in,
             tv_is_integer(padding->element) && padding->rank == 2 && padding->dims[0] == spatial_rank &&
                 padding->dims[1] == 2,
             "the padding must be %dx2 integers", spatial_rank);
}

void tv_rule_convolution(tv_inference *in) {
  const int64_t *input_dims = tv_operand_type(in, 0)->dims;
  const int64_t *kernel_dims = tv_operand_type(in, 1)->dims;
  int rank = tv_operand_type(in, 0)->rank;
  TV_REQUIRE(in, rank >= 2 && tv_operand_type(in, 1)->rank == rank,
             "the input and the kernel must have the same rank, of 2 or more");
  layout input = checked_layout(in, rank, TV_ATTR_INPUT_BATCH_DIMENSION, TV_ATTR_INPUT_FEATURE_DIMENSION,
                                TV_ATTR_INPUT_SPATIAL_DIMENSIONS);
  layout kernel = checked_layout(in, rank, TV_ATTR_KERNEL_OUTPUT_FEATURE_DIMENSION,
                                 TV_ATTR_KERNEL_INPUT_FEATURE_DIMENSION, TV_ATTR_KERNEL_SPATIAL_DIMENSIONS);
  layout output = checked_layout(in, rank, TV_ATTR_OUTPUT_BATCH_DIMENSION, TV_ATTR_OUTPUT_FEATURE_DIMENSION,
                                 TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS);
  window sliding = checked_dilated_window(in, rank - 2, TV_ATTR_LHS_DILATION, TV_ATTR_RHS_DILATION);
  tv_checked_list(in, TV_ATTR_WINDOW_REVERSAL, rank - 2, 0);
  if (in->node->op == TV_OP_DYNAMIC_CONV)
    require_padding_operand(in, rank - 2);

  int64_t batch_groups = tv_node_integer(in->node, TV_ATTR_BATCH_GROUP_COUNT);
  int64_t feature_groups = tv_node_integer(in->node, TV_ATTR_FEATURE_GROUP_COUNT);
  tv_divide_size(in, kernel_dims[kernel.batch], batch_groups, "`batch_group_count`");
  tv_divide_size(in, kernel_dims[kernel.batch], feature_groups, "`feature_group_count`");
  TV_REQUIRE(in, batch_groups == 1 || feature_groups == 1, "batches and features cannot both be grouped");
  tv_merge_sizes(in, tv_divide_size(in, input_dims[input.feature], feature_groups, "`feature_group_count`"),
                 kernel_dims[kernel.feature], "the input features of a group and of the kernel");

  tv_shape shape = {.rank = rank};
  shape.dims[output.batch] = tv_divide_size(in, input_dims[input.batch], batch_groups, "`batch_group_count`");
  shape.dims[output.feature] = kernel_dims[kernel.batch];
  for (int i = 0; i < rank - 2; i++)
    shape.dims[output.spatial[i]] =
        count_windows(in, &sliding, i, input_dims[input.spatial[i]], kernel_dims[kernel.spatial[i]]);
  tv_infer_array(in, tv_declared_type(in, 0)->element, &shape);
}

void tv_rule_direct_convolution(tv_inference *in) {
  const tv_type *input = tv_operand_type(in, 0), *second = tv_operand_type(in, 1);
  bool is_gradient = in->node->op == TV_OP_DIRECT_CONVOLUTION_GRADIENT;
  int rank = input->rank;
  tv_shape shape = tv_shape_of(tv_declared_type(in, 0));
  TV_REQUIRE(in, rank >= 4 && second->rank == rank && shape.rank == rank + is_gradient,
             "the operands must have the same rank, of 4 or more, and the result one to match");
  tv_require_same_element(in, 0, 1);
  tv_checked_list(in, TV_ATTR_EDGE_PADDING_LOW, rank - 3, -INT64_MAX);
  tv_checked_list(in, TV_ATTR_WINDOW_STRIDES, rank - 3, 1);
  const int64_t *input_dilations = tv_checked_list(in, TV_ATTR_LHS_DILATION, rank - 3, 1);
  const int64_t *window_dilations = tv_checked_list(in, TV_ATTR_RHS_DILATION, rank - 3, 1);
  for (int i = 0; i < rank - 3; i++)
    TV_REQUIRE(in, input_dilations[i] == 1 || window_dilations[i] == 1, "an axis may have only one dilation");
  tv_merge_sizes(in, input->dims[0], (is_gradient ? second->dims : shape.dims)[0], "the numbers of images");
  tv_merge_sizes(in, input->dims[rank - 1], is_gradient ? shape.dims[rank - 2] : second->dims[rank - 3],
                 "the input features of a group");
  shape.dims[shape.rank - 2] =
      tv_merge_sizes(in, input->dims[rank - 2], second->dims[rank - 2], "the numbers of groups");
  shape.dims[shape.rank - 1] = second->dims[rank - 1];
  tv_infer_array(in, input->element, &shape);
}
