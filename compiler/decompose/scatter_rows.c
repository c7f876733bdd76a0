// Converts a scatter to row form, by transposing the axes that every window covers to the end, and
// linearizing the other coordinates into one key:
//
//   scatter(x: [a, b, w], indices: [n, 2], u)   =>   scatter(x: [a * b, w], keys: [n], u: [n, w])
#include "compiler/decompose/scatter_rows.h"

static bool is_whole_window_axis(const tv_window_mapping *mapping, int window_number) {
  int axis = tv_array_axis_of(mapping, window_number);
  return tv_integers_find(mapping->indexed_axes, axis) < 0 &&
         mapping->windows->dims[mapping->window_axes.items[window_number]] == mapping->array->dims[axis];
}

// Gives the product of the axes that are not `whole`.
static int64_t order_axes(const tv_type *type, const tv_dims *whole, tv_dims *order) {
  int64_t count = 1;
  for (int axis = 0; axis < type->rank; axis++) {
    if (!tv_dims_contain(whole, axis)) {
      tv_dims_add(order, axis);
      count *= type->dims[axis];
    }
  }
  for (int i = 0; i < whole->count; i++)
    tv_dims_add(order, whole->items[i]);
  return count;
}

tv_scatter_rows tv_find_scatter_rows(tv_graph_builder *graph, const tv_node *node, bool may_transpose) {
  tv_scatter_rows form = {.graph = graph, .mapping = tv_window_mapping_of(node)};
  const tv_window_mapping *mapping = &form.mapping;
  tv_dims in_array = {0};
  tv_dims in_updates = {0};
  int first = may_transpose ? 0 : mapping->window_axes.count;
  while (first > 0 && is_whole_window_axis(mapping, first - 1) &&
         mapping->array->rank - tv_array_axis_of(mapping, first - 1) ==
             mapping->window_axes.count - (first - 1))
    first--;
  for (int i = first; i < mapping->window_axes.count; i++) {
    if (is_whole_window_axis(mapping, i)) {
      tv_dims_add(&in_array, tv_array_axis_of(mapping, i));
      tv_dims_add(&in_updates, mapping->window_axes.items[i]);
    }
  }
  form.array_rows = order_axes(mapping->array, &in_array, &form.array_order);
  form.update_rows = order_axes(mapping->windows, &in_updates, &form.update_order);
  form.width = mapping->array->count / form.array_rows;
  for (int i = 0; i < form.update_order.count - in_updates.count; i++)
    tv_dims_add(&form.key_dims, mapping->windows->dims[form.update_order.items[i]]);
  return form;
}

static int key_axis_of(const tv_scatter_rows *form, int64_t update_axis) {
  return tv_integers_find((tv_integers){form->update_order.items, form->update_order.count}, update_axis);
}

// For each axis of the starts but the one that holds their components, the axis of the keys.
static tv_dims key_axes_of_starts(const tv_scatter_rows *form) {
  tv_dims axes = {0};
  for (int axis = 0; axis < form->mapping.windows->rank; axis++)
    if (tv_integers_find(form->mapping.window_axes, axis) < 0)
      tv_dims_add(&axes, key_axis_of(form, axis));
  return axes;
}

static tv_value *start_component(const tv_scatter_rows *form, tv_value *starts, int component) {
  int vector_axis = (int)form->mapping.start_vector_axis;
  tv_dims axes = key_axes_of_starts(form);
  tv_dims dims = {0};
  for (int i = 0; i < axes.count; i++)
    tv_dims_add(&dims, form->key_dims.items[axes.items[i]]);
  if (vector_axis < starts->type->rank)
    starts = tv_g_slice(form->graph, starts, vector_axis, component, 1, 1);
  return tv_g_broadcast(form->graph, tv_g_reshape(form->graph, starts, &dims), &form->key_dims, &axes);
}

// The axis of the keys that runs along an axis of the array, or -1.
static int key_axis_along(const tv_scatter_rows *form, int64_t array_axis) {
  const tv_window_mapping *mapping = &form->mapping;
  for (int i = 0; i < mapping->window_axes.count; i++)
    if (tv_array_axis_of(mapping, i) == array_axis)
      return key_axis_of(form, mapping->window_axes.items[i]);
  int batch = tv_integers_find(mapping->array_batch_axes, array_axis);
  if (batch < 0)
    return -1;
  int64_t start_axis = mapping->start_batch_axes.items[batch];
  return (int)key_axes_of_starts(form).items[start_axis - (start_axis > mapping->start_vector_axis)];
}

static tv_value *number_like(tv_graph_builder *graph, const tv_value *like, int64_t number) {
  return tv_g_splat_bits(graph, like->type, (uint64_t)number);
}

tv_value *tv_g_row_keys(const tv_scatter_rows *form, tv_value *starts) {
  tv_graph_builder *graph = form->graph;
  const tv_window_mapping *mapping = &form->mapping;
  // A negative start becomes a large one, so one comparison checks both ends.
  bool is_wide = tv_elements[starts->type->element].bits > 32 || form->array_rows > INT32_MAX;
  starts = tv_g_bitcast(
      graph,
      tv_g_convert(graph, starts, tv_integer_element(is_wide ? 64 : 32, tv_is_signed(starts->type->element))),
      is_wide ? TV_U64 : TV_U32);
  const tv_type *type = tv_g_type(graph, starts->type->element, &form->key_dims);
  tv_value *keys = tv_g_splat_bits(graph, type, 0);
  tv_value *fits = tv_g_splat_bits(graph, tv_g_type(graph, TV_BOOL, &form->key_dims), true);
  int whole_axes = form->update_order.count - form->key_dims.count;
  for (int i = 0; i < form->array_order.count - whole_axes; i++) {
    int64_t axis = form->array_order.items[i];
    int64_t size = mapping->array->dims[axis];
    keys = tv_g_binary(graph, TV_OP_MULTIPLY, keys, number_like(graph, keys, size));
    int along = key_axis_along(form, axis);
    if (along >= 0)
      keys = tv_g_binary(graph, TV_OP_ADD, keys, tv_g_iota(graph, type, along));
    int component = tv_integers_find(mapping->indexed_axes, axis);
    if (component < 0)
      continue;
    tv_value *start = start_component(form, starts, component);
    tv_value *last = number_like(graph, start, size - (along >= 0 ? form->key_dims.items[along] : 1));
    fits = tv_g_binary(graph, TV_OP_AND, fits, tv_g_compare(graph, "LE", start, last));
    keys = tv_g_binary(graph, TV_OP_ADD, keys, start);
  }
  keys = tv_g_select(graph, fits, keys, number_like(graph, keys, form->array_rows));
  return tv_g_reshape(graph, tv_g_convert(graph, keys, form->array_rows > INT32_MAX ? TV_U64 : TV_U32),
                      TV_DIMS(form->update_rows));
}

tv_value *tv_g_to_rows(const tv_scatter_rows *form, tv_value *array, const tv_dims *order) {
  return tv_g_reshape(form->graph, tv_g_transpose(form->graph, array, order),
                      TV_DIMS(array->type->count / form->width, form->width));
}

tv_value *tv_g_from_rows(const tv_scatter_rows *form, tv_value *array) {
  tv_dims dims = {0};
  tv_dims inverse = form->array_order;
  for (int i = 0; i < inverse.count; i++) {
    tv_dims_add(&dims, form->mapping.array->dims[form->array_order.items[i]]);
    inverse.items[form->array_order.items[i]] = i;
  }
  return tv_g_transpose(form->graph, tv_g_reshape(form->graph, array, &dims), &inverse);
}

const tv_node *tv_g_sort_keys(tv_graph_builder *graph, tv_value *keys) {
  tv_element place = keys->type->count > INT32_MAX ? TV_I64 : TV_I32;
  return tv_g_sort_by_first(graph, keys,
                            tv_g_iota(graph, tv_type_with_element(graph->types, keys->type, place), 0), "LT");
}

tv_value *tv_g_differs_from_neighbour(tv_graph_builder *graph, tv_value *keys, int shift) {
  tv_value *no_key = tv_g_splat_bits(graph, tv_scalar_type(graph->types, keys->type->element),
                                     tv_encode_integer(keys->type->element, -1));
  return tv_g_compare(graph, "NE", keys,
                      tv_g_pad(graph, keys, no_key, TV_DIMS(-shift), TV_DIMS(shift), NULL));
}

tv_value *tv_g_scatter_rows(tv_graph_builder *graph, tv_block *body, tv_value *array, tv_value *keys,
                            tv_value *updates) {
  int rank = keys->type->rank;
  const tv_dims batches = {.count = rank - 1};
  tv_node *scatter = tv_g_node(graph, TV_OP_SCATTER, (tv_value *[]){array, keys, updates}, 3);
  tv_g_set_integer(graph, scatter, TV_ATTR_INDEX_VECTOR_DIM, rank);
  tv_g_set_integers(graph, scatter, TV_ATTR_INPUT_BATCHING_DIMS, &batches);
  tv_g_set_integers(graph, scatter, TV_ATTR_SCATTER_INDICES_BATCHING_DIMS, &batches);
  tv_g_set_integers(graph, scatter, TV_ATTR_INSERTED_WINDOW_DIMS, TV_DIMS(rank - 1));
  tv_g_set_integers(graph, scatter, TV_ATTR_SCATTER_DIMS_TO_OPERAND_DIMS, TV_DIMS(rank - 1));
  tv_g_set_integers(graph, scatter, TV_ATTR_UPDATE_WINDOW_DIMS, TV_DIMS(rank));
  TV_PUSH(graph->arena, &scatter->regions, body);
  return tv_g_result(graph, scatter, array->type);
}

int64_t tv_max_scatter_conflicts(const tv_node *scatter) {
  tv_window_mapping mapping = tv_window_mapping_of(scatter);
  if (!mapping.array->count || !mapping.windows->count)
    return 0;
  if (tv_node_integer(scatter, TV_ATTR_UNIQUE_INDICES))
    return 1;
  int64_t run = 1;
  for (int axis = 0; axis < mapping.windows->rank; axis++)
    run *= tv_windows_may_overlap(&mapping, axis) ? mapping.windows->dims[axis] : 1;
  return run;
}

tv_scatter_shape tv_scatter_shape_of(const tv_node *scatter) {
  tv_window_mapping mapping = tv_window_mapping_of(scatter);
  const tv_type *updates = mapping.windows;
  tv_scatter_shape shape = {1, 1, 1};
  int rank = updates->rank;
  for (int i = mapping.window_axes.count - 1;
       i >= 0 && mapping.window_axes.items[i] == rank - 1 && is_whole_window_axis(&mapping, i) &&
       mapping.array->rank - tv_array_axis_of(&mapping, i) == mapping.window_axes.count - i;
       i--)
    shape.width *= updates->dims[--rank];
  for (int axis = 0; axis < rank; axis++) {
    bool is_window = tv_integers_find(mapping.window_axes, axis) >= 0;
    if (is_window || !tv_windows_may_overlap(&mapping, axis))
      shape.lines *= updates->dims[axis];
    if (updates->dims[axis] > 1)
      shape.last_keys = is_window ? 1 : updates->dims[axis];
  }
  return shape;
}
