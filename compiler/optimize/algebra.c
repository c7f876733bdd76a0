// Algebraic simplification and constant folding, as peephole rules for simplify.c:
//
//   multiply(x, 1)                  =>   x
//   add(2, 3)                       =>   5, for splats
//   power(x, 2)                     =>   multiply(x, x)
//   negate(broadcast(x))            =>   broadcast(negate(x))
//   dynamic_slice(x, constant)      =>   view(x)
//   gather(x, evenly spaced)        =>   view(x)
#include "compiler/optimize/algebra.h"

#include "base/integers.h"
#include "compiler/cost/fusion.h"
#include "compiler/normalize/packing.h"
#include "compiler/optimize/constant_folding.h"
#include "compiler/optimize/transposes.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/window_mapping.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const tv_type *result_type(const tv_node *node) {
  return tv_result(node, 0)->type;
}

static bool equals(const tv_value *value, double number) {
  uint64_t bits;
  return tv_is_splat(value, &bits) && bits == tv_encode_real(value->type->element, number) &&
         tv_decode_real(value->type->element, bits) == number;
}

// Views count in the operand's flat order, which a reshape keeps.
static tv_value *beneath_reshapes(tv_value *value) {
  while (tv_defined_by(value, TV_OP_RESHAPE))
    value = tv_operand(value->node, 0);
  return value;
}

static tv_value *simplify_view(tv_graph_builder *graph, const tv_node *node, tv_value *operand) {
  tv_value *source = beneath_reshapes(operand);
  uint64_t bits;
  if (tv_is_splat(source, &bits))
    return tv_g_splat_bits(graph, result_type(node), bits);
  tv_dims dims = tv_dims_of(result_type(node));
  if (tv_defined_by(source, TV_OP_VIEW) && tv_operand(source->node, 0)->type->count == 1)
    return tv_g_broadcast(graph, tv_operand(source->node, 0), &dims, NULL);
  if (node->op == TV_OP_RESHAPE)
    return source != operand || source->type == result_type(node) ? tv_g_reshape(graph, source, &dims) : NULL;

  int64_t offset = tv_node_integer(node, TV_ATTR_OFFSET);
  if (tv_defined_by(source, TV_OP_CONSTANT) && result_type(node)->count == 1) {
    const tv_tensor *tensor = tv_node_tensor(source->node, TV_ATTR_VALUE);
    return tv_g_splat_bits(graph, result_type(node), tv_tensor_bits(tensor, offset));
  }
  tv_value *composed = tv_view_through_transpose(graph, node, source);
  if (composed)
    return composed;
  tv_dims strides = tv_dims_from(tv_node_integers(node, TV_ATTR_STRIDES));
  return source != operand ? tv_g_view(graph, source, &dims, &strides, offset) : NULL;
}

static tv_value *simplify_pad(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands) {
  tv_dims dims = tv_dims_of(result_type(node));
  return operands[0]->type->count == 0 ? tv_g_broadcast(graph, operands[1], &dims, NULL) : NULL;
}

static tv_value *simplify_concatenate(tv_graph_builder *graph, const tv_node *node,
                                      tv_value *const *operands) {
  tv_values parts = {0};
  for (int i = 0; i < node->operands.count; i++)
    if (operands[i]->type->count)
      TV_PUSH(graph->arena, &parts, operands[i]);
  if (parts.count == node->operands.count && parts.count > 1 && parts.count <= TV_MAX_CONCATENATED_OPERANDS)
    return NULL;
  int axis = (int)tv_node_integer(node, TV_ATTR_DIMENSION);
  while (parts.count > TV_MAX_CONCATENATED_OPERANDS) {
    int joined = 0;
    for (int first = 0; first < parts.count; first += TV_MAX_CONCATENATED_OPERANDS)
      parts.items[joined++] = tv_g_concatenate(
          graph, parts.items + first, (int)tv_min(TV_MAX_CONCATENATED_OPERANDS, parts.count - first), axis);
    parts.count = joined;
  }
  return tv_g_concatenate(graph, parts.items, parts.count, axis);
}

static tv_value *simplify_dynamic_slice(tv_graph_builder *graph, const tv_node *node,
                                        tv_value *const *operands) {
  const tv_type *source = operands[0]->type;
  tv_dims dims = tv_dims_of(result_type(node));
  tv_dims strides = {.count = dims.count};
  tv_type_strides(source, strides.items);
  int64_t offset = 0;
  for (int axis = 0; axis < dims.count; axis++) {
    int64_t room = source->dims[axis] - dims.items[axis];
    uint64_t bits = 0;
    if (room && !tv_is_splat(operands[1 + axis], &bits))
      return tv_g_access_packed(graph, node, operands);
    double start = tv_decode_real(operands[1 + axis]->type->element, bits);
    offset += (start >= (double)room ? room : tv_max((int64_t)start, 0)) * strides.items[axis];
  }
  return tv_g_view(graph, operands[0], &dims, &strides, offset);
}

// The place in the array at which a gather's window starts.
static int64_t window_offset(const tv_window_mapping *mapping, const tv_tensor *starts, int64_t window,
                             const tv_dims *strides, tv_integers sizes) {
  int64_t offset = 0;
  for (int i = 0; i < mapping->indexed_axes.count; i++) {
    int64_t axis = mapping->indexed_axes.items[i], room = mapping->array->dims[axis] - sizes.items[axis];
    double start = tv_decode_real(starts->type->element,
                                  tv_tensor_bits(starts, window * mapping->indexed_axes.count + i));
    offset += (start >= (double)room ? room : tv_max((int64_t)start, 0)) * strides->items[axis];
  }
  return offset;
}

// A constant list of evenly spaced windows, such as x[:, [1, 0]], is a view.
static tv_value *simplify_gather(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands) {
  tv_window_mapping mapping = tv_window_mapping_of(node);
  const tv_node *constant = tv_defined_by(beneath_reshapes(operands[1]), TV_OP_CONSTANT);
  const tv_type *starts = operands[1]->type;
  if (!constant || mapping.array_batch_axes.count || !starts->count || !mapping.windows->count ||
      mapping.windows->rank != mapping.window_axes.count + 1 || mapping.start_vector_axis != 1)
    return NULL;
  const tv_tensor *tensor = tv_node_tensor(constant, TV_ATTR_VALUE);
  tv_integers sizes = tv_node_integers(node, TV_ATTR_SLICE_SIZES);
  tv_dims dims = tv_dims_of(mapping.windows), steps = dims, strides = {.count = mapping.array->rank};
  tv_type_strides(mapping.array, strides.items);
  int64_t first = window_offset(&mapping, tensor, 0, &strides, sizes);
  int64_t step = starts->dims[0] > 1 ? window_offset(&mapping, tensor, 1, &strides, sizes) - first : 0;
  for (int64_t window = 2; !tensor->is_splat && window < starts->dims[0]; window++)
    if (window_offset(&mapping, tensor, window, &strides, sizes) != first + window * step)
      return NULL;
  for (int axis = 0; axis < dims.count; axis++) {
    int number = tv_integers_find(mapping.window_axes, axis);
    steps.items[axis] = number < 0 ? step : strides.items[tv_array_axis_of(&mapping, number)];
  }
  return tv_g_view(graph, operands[0], &dims, &steps, first);
}

// Whether each line of the array along one axis has exactly one update, in the same order. The gradient of
// picking one element of each line has this form, as in a cross-entropy.
static bool has_one_update_a_line(const tv_window_mapping *mapping) {
  int lines = mapping->array_batch_axes.count;
  if (mapping->indexed_axes.count != 1 || mapping->window_axes.count || lines != mapping->array->rank - 1)
    return false;
  for (int i = 1; i < lines; i++)
    if (mapping->array_batch_axes.items[i] < mapping->array_batch_axes.items[i - 1] ||
        mapping->start_batch_axes.items[i] < mapping->start_batch_axes.items[i - 1])
      return false;
  return mapping->windows->count * mapping->array->dims[mapping->indexed_axes.items[0]] ==
         mapping->array->count;
}

// Such a scatter into a splat is a one-hot select, and needs no memory.
static tv_value *simplify_scatter(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands) {
  tv_window_mapping mapping = tv_window_mapping_of(node);
  tv_element index_element = operands[1]->type->element;
  uint64_t bits;
  tv_op op;
  if (!tv_is_splat(operands[0], &bits) || !tv_match_reducer(node->regions.items[0], &op) ||
      !has_one_update_a_line(&mapping))
    return NULL;
  int axis = (int)mapping.indexed_axes.items[0];
  if ((uint64_t)mapping.array->dims[axis] > tv_reducer_identity(TV_OP_MINIMUM, index_element))
    return NULL;
  tv_dims dims = tv_dims_of(mapping.array);
  tv_dims lines = dims;
  tv_dims axes = {0};
  lines.items[axis] = 1;
  while (axes.count < dims.count)
    tv_dims_add(&axes, axes.count);
  tv_value *indices = tv_g_broadcast(graph, tv_g_reshape(graph, operands[1], &lines), &dims, &axes);
  tv_value *updates = tv_g_broadcast(graph, tv_g_reshape(graph, operands[2], &lines), &dims, &axes);
  tv_value *is_hit = tv_g_compare(graph, "EQ", tv_g_iota(graph, indices->type, axis), indices);
  return tv_g_select(graph, is_hit, tv_g_binary(graph, op, operands[0], updates), operands[0]);
}

// Strength reduction of a float power with a constant exponent or base. Code generation does more, for the
// exponents that need compensated arithmetic.
static tv_value *simplify_power(tv_graph_builder *graph, tv_value *x, tv_value *exponent) {
  if (!tv_is_float(x->type->element))
    return NULL;
  int bits = tv_elements[x->type->element].bits;
  if (bits >= 16 && (equals(x, 2) || equals(x, 0.5)))
    return tv_g_unary(graph, TV_OP_EXP2, equals(x, 2) ? exponent : tv_g_unary(graph, TV_OP_NEGATE, exponent));
  if (bits >= 32 && equals(exponent, 3))
    return tv_g_binary(graph, TV_OP_MULTIPLY, tv_g_binary(graph, TV_OP_MULTIPLY, x, x), x);
  if (equals(exponent, 0) || equals(exponent, 1))
    return equals(exponent, 1) ? x : tv_g_splat(graph, x->type, 1);
  if (equals(exponent, 2))
    return tv_g_binary(graph, TV_OP_MULTIPLY, x, x);
  if (equals(exponent, -1))
    return tv_g_binary(graph, TV_OP_DIVIDE, tv_g_splat(graph, x->type, 1), x);
  bool is_root = equals(exponent, 0.5);
  if ((!is_root && !equals(exponent, -0.5)) || bits < 16)
    return NULL;
  // Unlike a root, a power of -0 is positive, and one of -infinity is no NaN.
  tv_value *root = tv_g_unary(graph, TV_OP_ABS, tv_g_unary(graph, is_root ? TV_OP_SQRT : TV_OP_RSQRT, x));
  return tv_g_select(graph, tv_g_compare(graph, "EQ", x, tv_g_splat(graph, x->type, -INFINITY)),
                     tv_g_splat(graph, x->type, is_root ? INFINITY : 0), root);
}

// Whether `op` with this operand gives its other one.
static bool is_identity(tv_op op, const tv_value *value) {
  tv_element element = value->type->element;
  // For floats, -0 + 0 is not -0.
  return tv_is_identity_of(op, value) && !(op == TV_OP_ADD && tv_is_float(element));
}

static tv_value *drop_neutral_operand(const tv_node *node, tv_value *const *operands) {
  uint64_t bits;
  switch (node->op) {
  case TV_OP_CONVERT:
  case TV_OP_BITCAST_CONVERT:
    return operands[0]->type == result_type(node) ? operands[0] : NULL;
  case TV_OP_SELECT:
    if (tv_is_splat(operands[0], &bits))
      return operands[bits ? 1 : 2];
    if (result_type(node)->element == TV_BOOL && equals(operands[1], 1) && equals(operands[2], 0))
      return operands[0];
    return operands[1] == operands[2] ? operands[1] : NULL;
  case TV_OP_ADD:
  case TV_OP_AND:
  case TV_OP_MAXIMUM:
  case TV_OP_MINIMUM:
  case TV_OP_MULTIPLY:
  case TV_OP_OR:
    if (is_identity(node->op, operands[0]))
      return operands[1];
    return is_identity(node->op, operands[1]) ? operands[0] : NULL;
  case TV_OP_DIVIDE:
    return equals(operands[1], 1) ? operands[0] : NULL;
  default:
    return NULL;
  }
}

static bool is_same_view(const tv_node *a, const tv_node *b) {
  tv_integers a_strides = tv_node_integers(a, TV_ATTR_STRIDES);
  tv_integers b_strides = tv_node_integers(b, TV_ATTR_STRIDES);
  return tv_operand(a, 0)->type->count == tv_operand(b, 0)->type->count &&
         tv_node_integer(a, TV_ATTR_OFFSET) == tv_node_integer(b, TV_ATTR_OFFSET) &&
         memcmp(a_strides.items, b_strides.items, (size_t)a_strides.count * sizeof(int64_t)) == 0;
}

// f(broadcast(x)) is broadcast(f(x)), on fewer elements.
static tv_value *compute_before_broadcast(tv_graph_builder *graph, const tv_node *node,
                                          tv_value *const *operands) {
  const tv_node *view = NULL;
  uint64_t bits;
  for (int i = 0; i < node->operands.count; i++) {
    if (tv_is_splat(operands[i], &bits))
      continue;
    const tv_node *own = tv_defined_by(operands[i], TV_OP_VIEW);
    if (!own || tv_operand(own, 0)->type->count >= operands[i]->type->count ||
        (view && !is_same_view(view, own)))
      return NULL;
    view = own;
  }
  if (!view)
    return NULL;

  tv_dims small = tv_dims_of(tv_operand(view, 0)->type);
  tv_value **sources = TV_NEW_ARRAY(graph->arena, tv_value *, node->operands.count);
  for (int i = 0; i < node->operands.count; i++)
    sources[i] = tv_is_splat(operands[i], &bits)
                     ? tv_g_splat_bits(graph, tv_g_type(graph, operands[i]->type->element, &small), bits)
                     : tv_g_reshape(graph, tv_operand(operands[i]->node, 0), &small);
  tv_node *computed = tv_g_node(graph, node->op, sources, node->operands.count);
  computed->attributes = node->attributes;
  tv_value *result = tv_g_result(graph, computed, tv_g_type(graph, result_type(node)->element, &small));
  tv_dims dims = tv_dims_of(result_type(node));
  tv_dims strides = tv_dims_from(tv_node_integers(view, TV_ATTR_STRIDES));
  return tv_g_view(graph, result, &dims, &strides, tv_node_integer(view, TV_ATTR_OFFSET));
}

// A byte's zero point is exact in integers too, where it folds into the unpacking of a bit field.
static tv_value *subtract_before_conversion(tv_graph_builder *graph, tv_value *const *operands) {
  const tv_node *convert = tv_defined_by(operands[0], TV_OP_CONVERT);
  uint64_t bits;
  if (!convert || operands[0]->type->element != TV_F32 || !tv_is_splat(operands[1], &bits))
    return NULL;
  tv_element from = tv_operand(convert, 0)->type->element;
  double zero_point = tv_decode_real(TV_F32, bits);
  if (!tv_is_integer(from) || tv_elements[from].bits > 8 || !(fabs(zero_point) <= UINT8_MAX) ||
      zero_point != trunc(zero_point))
    return NULL;
  tv_value *wide = tv_g_convert(graph, tv_operand(convert, 0), TV_I32);
  tv_value *zero_points = tv_g_splat_bits(graph, wide->type, tv_encode_integer(TV_I32, (int64_t)zero_point));
  return tv_g_convert(graph, tv_g_binary(graph, TV_OP_SUBTRACT, wide, zero_points), TV_F32);
}

static tv_value *simplify_elementwise(tv_graph_builder *graph, const tv_node *node,
                                      tv_value *const *operands) {
  TV_CHECK(graph->arena, operands[0]);
  tv_value *result = drop_neutral_operand(node, operands);
  if (!result)
    result = tv_fold_splats(graph, node, operands);
  if (!result && node->op == TV_OP_POWER)
    result = simplify_power(graph, operands[0], operands[1]);
  if (!result && node->op == TV_OP_SUBTRACT)
    result = subtract_before_conversion(graph, operands);
  if (!result)
    result = compute_before_broadcast(graph, node, operands);
  return result ? result : tv_compute_before_transpose(graph, node, operands);
}

tv_value *tv_apply_algebra(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands) {
  if (tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE)
    return simplify_elementwise(graph, node, operands);
  switch (node->op) {
  case TV_OP_VIEW:
  case TV_OP_RESHAPE:
    return simplify_view(graph, node, operands[0]);
  case TV_OP_PAD:
    return simplify_pad(graph, node, operands);
  case TV_OP_CONCATENATE:
    return simplify_concatenate(graph, node, operands);
  case TV_OP_DYNAMIC_SLICE:
    return simplify_dynamic_slice(graph, node, operands);
  case TV_OP_DYNAMIC_UPDATE_SLICE:
    if (operands[1]->type->count == 0)
      return operands[0];
    return operands[1]->type == operands[0]->type ? operands[1] : NULL;
  case TV_OP_REDUCE:
    return tv_compute_before_transpose(graph, node, operands);
  case TV_OP_SCATTER:
    return simplify_scatter(graph, node, operands);
  case TV_OP_GATHER:
    return operands[0]->type->count == 0 ? tv_g_splat_bits(graph, result_type(node), 0)
                                         : simplify_gather(graph, node, operands);
  case TV_OP_MATMUL:
    return operands[0]->type->count == 0 ? tv_g_splat_bits(graph, result_type(node), 0) : NULL;
  default:
    return NULL;
  }
}
