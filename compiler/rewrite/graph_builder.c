#include "compiler/rewrite/graph_builder.h"

#include "compiler/rewrite/reducer.h"

#include <string.h>

tv_dims tv_dims_from(tv_integers list) {
  tv_dims dims = {0};
  for (int i = 0; i < list.count; i++)
    tv_dims_add(&dims, list.items[i]);
  return dims;
}

tv_dims tv_dims_of(const tv_type *type) {
  return tv_dims_from((tv_integers){type->dims, type->rank});
}

// Past the limit only the count grows, which tv_g_type then refuses.
void tv_dims_add(tv_dims *dims, int64_t item) {
  if (dims->count < TV_MAX_RANK)
    dims->items[dims->count] = item;
  dims->count++;
}

bool tv_dims_contain(const tv_dims *dims, int64_t item) {
  return tv_integers_find((tv_integers){dims->items, dims->count}, item) >= 0;
}

tv_node *tv_g_node(tv_graph_builder *graph, tv_op op, tv_value *const *operands, int operand_count) {
  tv_node *node = tv_block_add_node(graph->module, graph->block, op, graph->position);
  for (int i = 0; i < operand_count; i++)
    TV_PUSH(graph->arena, &node->operands, operands[i]);
  return node;
}

tv_value *tv_g_result(tv_graph_builder *graph, tv_node *node, const tv_type *type) {
  return tv_node_add_result(graph->module, graph->block, node, type);
}

void tv_g_set_integer(tv_graph_builder *graph, tv_node *node, tv_integer_key key, int64_t value) {
  tv_node_set(graph->arena, node, key, tv_integer_attribute(graph->arena, value));
}

void tv_g_set_integers(tv_graph_builder *graph, tv_node *node, tv_integers_key key, const tv_dims *values) {
  tv_node_set(graph->arena, node, key, tv_integers_attribute(graph->arena, values->items, values->count));
}

void tv_g_set_string(tv_graph_builder *graph, tv_node *node, tv_string_key key, const char *value) {
  tv_node_set(graph->arena, node, key, tv_string_attribute(graph->arena, value, strlen(value)));
}

tv_graph_builder tv_g_region(const tv_graph_builder *graph) {
  tv_graph_builder region = *graph;
  region.block = tv_block_create(graph->module);
  return region;
}

tv_value *tv_g_parameter(tv_graph_builder *region, const tv_type *type) {
  return tv_block_add_parameter(region->module, region->block, type);
}

tv_block *tv_g_return(tv_graph_builder *region, tv_value *const *results, int count) {
  for (int i = 0; i < count; i++)
    TV_PUSH(region->arena, &region->block->results, results[i]);
  return region->block;
}

const tv_type *tv_g_type(tv_graph_builder *graph, tv_element element, const tv_dims *dims) {
  return tv_array_type(graph->types, element, dims->count, dims->items);
}

static tv_value *add_op(tv_graph_builder *graph, tv_op op, tv_value *const *operands, int count,
                        const tv_type *type) {
  return tv_g_result(graph, tv_g_node(graph, op, operands, count), type);
}

tv_value *tv_g_constant(tv_graph_builder *graph, tv_tensor tensor) {
  tv_value *result = add_op(graph, TV_OP_CONSTANT, NULL, 0, tensor.type);
  tv_node_set(graph->arena, result->node, TV_ATTR_VALUE, tv_tensor_attribute(graph->arena, tensor));
  return result;
}

tv_value *tv_g_splat_bits(tv_graph_builder *graph, const tv_type *type, uint64_t bits) {
  const uint64_t widest_element[2] = {bits, 0};
  return tv_g_constant(graph,
                       (tv_tensor){type, TV_COPY_ARRAY(graph->arena, uint64_t, widest_element, 2), true});
}

tv_value *tv_g_splat(tv_graph_builder *graph, const tv_type *type, double value) {
  return tv_g_splat_bits(graph, type, tv_encode_real(tv_real_element(type->element), value));
}

tv_value *tv_g_iota(tv_graph_builder *graph, const tv_type *type, int axis) {
  tv_value *result = add_op(graph, TV_OP_IOTA, NULL, 0, type);
  tv_g_set_integer(graph, result->node, TV_ATTR_IOTA_DIMENSION, axis);
  return result;
}

bool tv_is_splat(const tv_value *value, uint64_t *out_bits) {
  const tv_node *node = tv_defined_by(value, TV_OP_CONSTANT);
  if (!node || value->type->count == 0 || tv_is_complex(value->type->element))
    return false;
  const tv_tensor *tensor = tv_node_tensor(node, TV_ATTR_VALUE);
  if (!tensor->is_splat && value->type->count > 1)
    return false;
  *out_bits = tv_tensor_bits(tensor, 0);
  return true;
}

bool tv_is_integer_splat(const tv_value *value, int64_t *out_number) {
  uint64_t bits;
  if (!tv_is_integer(value->type->element) || !tv_is_splat(value, &bits))
    return false;
  *out_number = tv_decode_integer(value->type->element, bits);
  return tv_is_signed(value->type->element) || *out_number >= 0;
}

// One float type has no zero.
bool tv_is_zero_splat(const tv_value *value) {
  uint64_t bits;
  if (tv_is_complex(value->type->element) || tv_decode_real(value->type->element, 0) != 0)
    return false;
  return tv_defined_by(value, TV_OP_CONVERT) ? tv_is_zero_splat(tv_operand(value->node, 0))
                                             : tv_is_splat(value, &bits) && bits == 0;
}

tv_value *tv_g_unary(tv_graph_builder *graph, tv_op op, tv_value *a) {
  return add_op(graph, op, &a, 1, a->type);
}

tv_value *tv_g_binary(tv_graph_builder *graph, tv_op op, tv_value *a, tv_value *b) {
  return add_op(graph, op, (tv_value *[]){a, b}, 2, b->type);
}

tv_value *tv_g_select(tv_graph_builder *graph, tv_value *condition, tv_value *if_true, tv_value *if_false) {
  return add_op(graph, TV_OP_SELECT, (tv_value *[]){condition, if_true, if_false}, 3, if_false->type);
}

tv_value *tv_g_compare(tv_graph_builder *graph, const char *direction, tv_value *a, tv_value *b) {
  const tv_type *type = tv_type_with_element(graph->types, a->type, TV_BOOL);
  tv_value *result = add_op(graph, TV_OP_COMPARE, (tv_value *[]){a, b}, 2, type);
  tv_g_set_string(graph, result->node, TV_ATTR_COMPARISON_DIRECTION, direction);
  tv_g_set_string(graph, result->node, TV_ATTR_COMPARE_TYPE, "NOTYPE");
  return result;
}

static tv_value *change_element(tv_graph_builder *graph, tv_op op, tv_value *a, tv_element element) {
  if (a->type->element == element)
    return a;
  return add_op(graph, op, &a, 1, tv_type_with_element(graph->types, a->type, element));
}

tv_value *tv_g_convert(tv_graph_builder *graph, tv_value *a, tv_element element) {
  return change_element(graph, TV_OP_CONVERT, a, element);
}

tv_value *tv_g_bitcast(tv_graph_builder *graph, tv_value *a, tv_element element) {
  return change_element(graph, TV_OP_BITCAST_CONVERT, a, element);
}

tv_value *tv_g_view(tv_graph_builder *graph, tv_value *a, const tv_dims *dims, const tv_dims *strides,
                    int64_t offset) {
  const tv_type *type = tv_g_type(graph, a->type->element, dims);
  if (type->count == 0)
    return tv_g_splat_bits(graph, type, 0);

  // The stride of an axis of size 1 is irrelevant. Zero is canonical, so that CSE finds equal views.
  tv_dims canonical = *strides;
  int64_t dense_stride = 1;
  bool is_reshape = offset == 0 && type->count == a->type->count;
  for (int axis = dims->count - 1; axis >= 0; axis--) {
    if (dims->items[axis] == 1)
      canonical.items[axis] = 0;
    else
      is_reshape &= strides->items[axis] == dense_stride;
    dense_stride *= dims->items[axis];
  }
  if (is_reshape)
    return tv_g_reshape(graph, a, dims);

  tv_value *result = add_op(graph, TV_OP_VIEW, &a, 1, type);
  tv_g_set_integer(graph, result->node, TV_ATTR_OFFSET, offset);
  tv_g_set_integers(graph, result->node, TV_ATTR_STRIDES, &canonical);
  return result;
}

tv_value *tv_g_reshape(tv_graph_builder *graph, tv_value *a, const tv_dims *dims) {
  const tv_type *type = tv_g_type(graph, a->type->element, dims);
  return type == a->type ? a : add_op(graph, TV_OP_RESHAPE, &a, 1, type);
}

static tv_dims strides_of(const tv_value *value) {
  tv_dims strides = {.count = value->type->rank};
  tv_type_strides(value->type, strides.items);
  return strides;
}

tv_value *tv_g_transpose(tv_graph_builder *graph, tv_value *a, const tv_dims *permutation) {
  tv_dims dense = strides_of(a);
  tv_dims dims = {0};
  tv_dims strides = {0};
  for (int i = 0; i < permutation->count; i++) {
    tv_dims_add(&dims, a->type->dims[permutation->items[i]]);
    tv_dims_add(&strides, dense.items[permutation->items[i]]);
  }
  return tv_g_view(graph, a, &dims, &strides, 0);
}

tv_value *tv_g_broadcast(tv_graph_builder *graph, tv_value *a, const tv_dims *dims, const tv_dims *axes) {
  tv_dims dense = strides_of(a);
  tv_dims strides = {.count = dims->count};
  for (int axis = 0; axes && axis < axes->count; axis++)
    if (a->type->dims[axis] != 1)
      strides.items[axes->items[axis]] = dense.items[axis];
  return tv_g_view(graph, a, dims, &strides, 0);
}

tv_value *tv_g_slice(tv_graph_builder *graph, tv_value *a, int axis, int64_t start, int64_t count,
                     int64_t step) {
  tv_dims dims = tv_dims_of(a->type);
  tv_dims strides = strides_of(a);
  int64_t offset = start * strides.items[axis];
  dims.items[axis] = count;
  strides.items[axis] *= count > 1 ? step : 1;
  return tv_g_view(graph, a, &dims, &strides, offset);
}

tv_value *tv_g_dynamic_slice(tv_graph_builder *graph, tv_value *array, tv_value *const *starts,
                             const tv_dims *sizes) {
  tv_node *slice = tv_g_node(graph, TV_OP_DYNAMIC_SLICE, &array, 1);
  for (int dim = 0; dim < sizes->count; dim++)
    TV_PUSH(graph->arena, &slice->operands, starts[dim]);
  tv_g_set_integers(graph, slice, TV_ATTR_SLICE_SIZES, sizes);
  return tv_g_result(graph, slice, tv_g_type(graph, array->type->element, sizes));
}

tv_value *tv_g_pad(tv_graph_builder *graph, tv_value *a, tv_value *filler, const tv_dims *low,
                   const tv_dims *high, const tv_dims *interior) {
  tv_dims no_gaps = {.count = a->type->rank};
  const tv_dims *gaps = interior ? interior : &no_gaps;
  tv_dims dims = tv_dims_of(a->type);
  bool changes = false;
  for (int axis = 0; axis < dims.count; axis++) {
    int64_t inside = dims.items[axis] > 1 ? (dims.items[axis] - 1) * gaps->items[axis] : 0;
    changes |= low->items[axis] || high->items[axis] || inside;
    dims.items[axis] += low->items[axis] + high->items[axis] + inside;
  }
  if (!changes)
    return a;

  const tv_type *type = tv_g_type(graph, a->type->element, &dims);
  tv_value *result = add_op(graph, TV_OP_PAD, (tv_value *[]){a, filler}, 2, type);
  tv_g_set_integers(graph, result->node, TV_ATTR_EDGE_PADDING_LOW, low);
  tv_g_set_integers(graph, result->node, TV_ATTR_EDGE_PADDING_HIGH, high);
  tv_g_set_integers(graph, result->node, TV_ATTR_INTERIOR_PADDING, gaps);
  return result;
}

tv_value *tv_g_concatenate(tv_graph_builder *graph, tv_value *const *parts, int count, int axis) {
  if (count == 1)
    return parts[0];
  tv_dims dims = tv_dims_of(parts[0]->type);
  for (int i = 1; i < count; i++)
    dims.items[axis] += parts[i]->type->dims[axis];
  const tv_type *type = tv_g_type(graph, parts[0]->type->element, &dims);
  tv_value *result = add_op(graph, TV_OP_CONCATENATE, parts, count, type);
  tv_g_set_integer(graph, result->node, TV_ATTR_DIMENSION, axis);
  return result;
}

tv_node *tv_g_reduce_with(tv_graph_builder *graph, tv_value *const *operands, int operand_count,
                          const tv_dims *axes, tv_block *region) {
  const tv_type *input = operands[0]->type;
  tv_dims kept = {0};
  for (int axis = 0; axis < input->rank; axis++)
    if (!tv_dims_contain(axes, axis))
      tv_dims_add(&kept, input->dims[axis]);

  tv_node *node = tv_g_node(graph, TV_OP_REDUCE, operands, operand_count);
  tv_g_set_integers(graph, node, TV_ATTR_DIMENSIONS, axes);
  TV_PUSH(graph->arena, &node->regions, region);
  for (int i = 0; i < region->results.count; i++)
    tv_g_result(graph, node, tv_g_type(graph, region->results.items[i]->type->element, &kept));
  return node;
}

tv_block *tv_g_reducer(const tv_graph_builder *graph, tv_op op, tv_element element) {
  tv_graph_builder region = tv_g_region(graph);
  const tv_type *scalar = tv_scalar_type(graph->types, element);
  tv_value *a = tv_g_parameter(&region, scalar);
  tv_value *b = tv_g_parameter(&region, scalar);
  tv_value *result = tv_g_binary(&region, op, a, b);
  return tv_g_return(&region, &result, 1);
}

tv_value *tv_g_reduce(tv_graph_builder *graph, tv_op op, tv_value *a, tv_value *initial,
                      const tv_dims *axes) {
  tv_element element = a->type->element;
  if (!initial)
    initial = tv_g_splat_bits(graph, tv_scalar_type(graph->types, element), tv_reducer_identity(op, element));
  tv_block *region = tv_g_reducer(graph, op, element);
  return tv_result(tv_g_reduce_with(graph, (tv_value *[]){a, initial}, 2, axes, region), 0);
}

tv_node *tv_g_while(tv_graph_builder *graph, tv_value *const *state, int count, tv_block *condition,
                    tv_block *body) {
  tv_node *loop = tv_g_node(graph, TV_OP_WHILE, state, count);
  TV_PUSH(graph->arena, &loop->regions, condition);
  TV_PUSH(graph->arena, &loop->regions, body);
  for (int i = 0; i < count; i++)
    tv_g_result(graph, loop, state[i]->type);
  return loop;
}

tv_value *tv_g_matmul(tv_graph_builder *graph, tv_value *lhs, tv_value *rhs) {
  const int64_t *left = lhs->type->dims;
  const tv_type *type = tv_g_type(graph, lhs->type->element, TV_DIMS(left[0], left[1], rhs->type->dims[2]));
  return add_op(graph, TV_OP_MATMUL, (tv_value *[]){lhs, rhs}, 2, type);
}

tv_node *tv_g_scan(tv_graph_builder *graph, tv_value *const *operands, int operand_count, int axis,
                   bool is_reverse, tv_block *region) {
  tv_node *scan = tv_g_node(graph, TV_OP_SCAN, operands, operand_count);
  tv_g_set_integer(graph, scan, TV_ATTR_DIMENSION, axis);
  tv_g_set_integer(graph, scan, TV_ATTR_IS_REVERSE, is_reverse);
  TV_PUSH(graph->arena, &scan->regions, region);
  for (int i = 0; i < operand_count / 2; i++)
    tv_g_result(graph, scan, operands[i]->type);
  return scan;
}

tv_node *tv_g_sort_by_first(tv_graph_builder *graph, tv_value *keys, tv_value *others,
                            const char *direction) {
  tv_value *inputs[] = {keys, others};
  tv_graph_builder region = tv_g_region(graph);
  tv_value *sides[4];
  for (int i = 0; i < TV_COUNT_OF(sides); i++)
    sides[i] = tv_g_parameter(&region, tv_scalar_type(graph->types, inputs[i / 2]->type->element));
  tv_value *is_before = tv_g_compare(&region, direction, sides[0], sides[1]);
  if (tv_is_float(keys->type->element))
    tv_g_set_string(&region, is_before->node, TV_ATTR_COMPARE_TYPE, "TOTALORDER");

  tv_node *sort = tv_g_node(graph, TV_OP_SORT, inputs, 2);
  tv_g_set_integer(graph, sort, TV_ATTR_DIMENSION, keys->type->rank - 1);
  tv_g_set_integer(graph, sort, TV_ATTR_IS_STABLE, true);
  TV_PUSH(graph->arena, &sort->regions, tv_g_return(&region, &is_before, 1));
  for (int i = 0; i < TV_COUNT_OF(inputs); i++)
    tv_g_result(graph, sort, inputs[i]->type);
  return sort;
}
