#include "compiler/normalize/bounded_array.h"

#include "compiler/rewrite/graph_formula.h"

tv_extent tv_extent_of(tv_bounded_array x, int axis) {
  return (tv_extent){x.array->type->dims[axis], x.sizes ? x.sizes[axis] : NULL};
}

tv_value *tv_g_length(tv_graph_builder *graph, tv_extent extent) {
  return extent.size ? extent.size
                     : tv_g_splat_bits(graph, tv_scalar_type(graph->types, TV_I64), (uint64_t)extent.bound);
}

tv_extent tv_g_extent(tv_graph_builder *graph, tv_value *size, int64_t bound) {
  size = with_bits(graph, TV_OP_MAXIMUM, size, 0);
  return (tv_extent){bound, with_bits(graph, TV_OP_MINIMUM, size, (uint64_t)bound)};
}

tv_value *tv_g_padded_size(tv_graph_builder *graph, tv_value *size, int64_t gap, int64_t low, int64_t high) {
  tv_value *gap_count = with_bits(graph, TV_OP_MAXIMUM, with_bits(graph, TV_OP_SUBTRACT, size, 1), 0);
  size = plus(graph, size, with_bits(graph, TV_OP_MULTIPLY, gap_count, (uint64_t)gap));
  return with_bits(graph, TV_OP_ADD, size, (uint64_t)low + (uint64_t)high);
}

static tv_value *zero_for(tv_graph_builder *graph, const tv_value *array) {
  return tv_g_splat_bits(graph, tv_scalar_type(graph->types, array->type->element), 0);
}

static tv_value *slice_or_pad(tv_graph_builder *graph, tv_value *array, int axis, int64_t length) {
  if (length <= array->type->dims[axis])
    return tv_g_slice(graph, array, axis, 0, length, 1);
  tv_dims low = {.count = array->type->rank}, high = low;
  high.items[axis] = length - array->type->dims[axis];
  return tv_g_pad(graph, array, zero_for(graph, array), &low, &high, NULL);
}

tv_bounded_array tv_g_resize(tv_graph_builder *graph, tv_bounded_array x, int axis, tv_extent extent) {
  tv_extent old = tv_extent_of(x, axis);
  if (old.bound != extent.bound)
    x.array = slice_or_pad(graph, x.array, axis, extent.bound);
  if (old.size == extent.size)
    return x;
  tv_value **sizes = TV_NEW_ARRAY(graph->arena, tv_value *, x.array->type->rank);
  bool is_dynamic = false;
  for (int other = 0; other < x.array->type->rank; other++) {
    sizes[other] = other == axis ? extent.size : tv_extent_of(x, other).size;
    is_dynamic |= sizes[other] != NULL;
  }
  return (tv_bounded_array){x.array, is_dynamic ? sizes : NULL};
}

// Two static axes are left as they are, for the op's type rule to compare.
void tv_g_align(tv_graph_builder *graph, tv_bounded_array *a, int a_axis, tv_bounded_array *b, int b_axis) {
  tv_extent first = tv_extent_of(*a, a_axis), second = tv_extent_of(*b, b_axis);
  if (second.size && (!first.size || first.bound <= second.bound))
    *b = tv_g_resize(graph, *b, b_axis, first);
  else if (first.size)
    *a = tv_g_resize(graph, *a, a_axis, second);
}

// The first round gives the first array the tightest extents, and the second copies them to the others.
void tv_g_align_all(tv_graph_builder *graph, tv_bounded_array *values, int count) {
  int leader = 0;
  while (leader < count && values[leader].array->type->rank == 0)
    leader++;
  for (int round = 0; round < 2; round++)
    for (int i = leader + 1; i < count; i++)
      for (int axis = 0; axis < values[i].array->type->rank; axis++)
        tv_g_align(graph, &values[leader], axis, &values[i], axis);
}

tv_value *tv_g_is_inside(tv_graph_builder *graph, const tv_type *type, int axis, tv_extent extent) {
  tv_value *index = tv_g_iota(graph, tv_type_with_element(graph->types, type, TV_I64), axis);
  return tv_g_compare(graph, "LT", index, spread(graph, tv_g_length(graph, extent), type));
}

tv_bounded_array tv_g_mask(tv_graph_builder *graph, tv_bounded_array x, int axis, tv_value *filler) {
  if (!tv_extent_of(x, axis).size)
    return x;
  tv_value *is_inside = tv_g_is_inside(graph, x.array->type, axis, tv_extent_of(x, axis));
  tv_value *outside = spread(graph, filler ? filler : zero_for(graph, x.array), x.array->type);
  return (tv_bounded_array){tv_g_select(graph, is_inside, x.array, outside), x.sizes};
}

tv_value *tv_g_take(tv_graph_builder *graph, tv_value *array, int axis, tv_value *indices) {
  tv_dims dims = {0}, kept_axes = {0}, slice = tv_dims_of(array->type);
  for (int other = 0; other < slice.count; other++) {
    for (int i = 0; other == axis && i < indices->type->rank; i++)
      tv_dims_add(&dims, indices->type->dims[i]);
    if (other != axis) {
      tv_dims_add(&kept_axes, dims.count);
      tv_dims_add(&dims, slice.items[other]);
    }
  }
  const tv_type *type = tv_g_type(graph, array->type->element, &dims);
  if (array->type->count == 0)
    return tv_g_splat_bits(graph, type, 0);
  slice.items[axis] = 1;
  tv_node *gather = tv_g_node(graph, TV_OP_GATHER, (tv_value *[]){array, indices}, 2);
  tv_g_set_integer(graph, gather, TV_ATTR_INDEX_VECTOR_DIM, indices->type->rank);
  tv_g_set_integers(graph, gather, TV_ATTR_COLLAPSED_SLICE_DIMS, TV_DIMS(axis));
  tv_g_set_integers(graph, gather, TV_ATTR_START_INDEX_MAP, TV_DIMS(axis));
  tv_g_set_integers(graph, gather, TV_ATTR_OFFSET_DIMS, &kept_axes);
  tv_g_set_integers(graph, gather, TV_ATTR_SLICE_SIZES, &slice);
  return tv_g_result(graph, gather, type);
}

// Whether all padding comes after all valid elements.
static bool is_compact(tv_bounded_array x) {
  for (int axis = 1; axis < x.array->type->rank; axis++)
    if (tv_extent_of(x, axis).size)
      return false;
  return true;
}

tv_value *tv_g_compact(tv_graph_builder *graph, tv_bounded_array x) {
  const tv_type *type = x.array->type;
  tv_value *vector = tv_g_reshape(graph, x.array, TV_DIMS(type->count));
  if (is_compact(x))
    return vector;
  int64_t strides[TV_MAX_RANK];
  tv_type_strides(type, strides);
  tv_value *rest = tv_g_iota(graph, tv_type_with_element(graph->types, vector->type, TV_I64), 0);
  tv_value *place = like(graph, rest, 0);
  for (int axis = type->rank - 1; axis >= 0; axis--) {
    tv_value *length = spread(graph, tv_g_length(graph, tv_extent_of(x, axis)), rest->type);
    tv_value *index = tv_g_binary(graph, TV_OP_REMAINDER, rest, length);
    place = plus(graph, place, with_bits(graph, TV_OP_MULTIPLY, index, (uint64_t)strides[axis]));
    rest = over(graph, rest, length);
  }
  return tv_g_take(graph, vector, 0, place);
}

tv_bounded_array tv_g_uncompact(tv_graph_builder *graph, tv_value *vector, const tv_extent *extents,
                                int rank) {
  tv_dims dims = {0};
  for (int axis = 0; axis < rank; axis++)
    tv_dims_add(&dims, extents[axis].bound);
  const tv_type *type = tv_g_type(graph, TV_I64, &dims);
  tv_bounded_array places = {tv_g_splat_bits(graph, type, 0), NULL};
  for (int axis = 0; axis < rank; axis++) {
    tv_value *length = spread(graph, tv_g_length(graph, extents[axis]), type);
    places.array = plus(graph, times(graph, places.array, length), tv_g_iota(graph, type, axis));
    places = tv_g_resize(graph, places, axis, extents[axis]);
  }
  tv_value *array = is_compact(places)
                        ? tv_g_reshape(graph, slice_or_pad(graph, vector, 0, type->count), &dims)
                        : tv_g_take(graph, vector, 0, places.array);
  return (tv_bounded_array){array, places.sizes};
}
