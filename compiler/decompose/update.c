#include "compiler/decompose/update.h"

#include "base/integers.h"
#include "compiler/cost/updates.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/window_mapping.h"

uint64_t tv_dropping_start(tv_element element) {
  return tv_encode_integer(element, -1);
}

// Whether it can be copied to any block.
static bool is_self_contained(const tv_block *body) {
  for (int n = 0; n < body->nodes.count; n++) {
    const tv_node *node = body->nodes.items[n];
    if (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE && node->op != TV_OP_CONSTANT)
      return false;
    for (int i = 0; i < node->operands.count; i++)
      if (tv_operand(node, i)->block != body)
        return false;
  }
  return body->results.items[0]->block == body;
}

static tv_value *values_of(const tv_node *node) {
  return tv_operand(node, node->op == TV_OP_SCATTER ? 2 : node->op == TV_OP_DYNAMIC_UPDATE_SLICE);
}

int64_t tv_updated_elements(const tv_node *node) {
  return values_of(node)->type->count;
}

// The bound on ranks leaves room for the axes that the passes add.
static bool is_partial(const tv_node *node) {
  const tv_type *array = tv_result(node, 0)->type, *values = values_of(node)->type;
  return values->count > 0 && values->count <= array->count / 2 &&
         tv_max(array->rank, values->rank) <= TV_MAX_RANK / 4;
}

bool tv_is_update(const tv_node *node) {
  if (node->op == TV_OP_DYNAMIC_UPDATE_SLICE)
    return is_partial(node);
  if (node->op != TV_OP_SCATTER || node->results.count != 1 || !is_partial(node))
    return false;
  tv_window_mapping mapping = tv_window_mapping_of(node);
  tv_element index = mapping.starts->type->element;
  return mapping.indexed_axes.count && is_self_contained(node->regions.items[0]) &&
         (tv_is_signed(index) ||
          tv_dropping_start(index) >= (uint64_t)mapping.array->dims[mapping.indexed_axes.items[0]]);
}

bool tv_is_padding_update(const tv_node *node) {
  uint64_t bits;
  if (node->op != TV_OP_PAD || !tv_is_splat(tv_operand(node, 1), &bits) || !is_partial(node))
    return false;
  for (int axis = 0; axis < tv_result(node, 0)->type->rank; axis++)
    if (tv_node_integers(node, TV_ATTR_EDGE_PADDING_LOW).items[axis] < 0 ||
        tv_node_integers(node, TV_ATTR_EDGE_PADDING_HIGH).items[axis] < 0 ||
        tv_node_integers(node, TV_ATTR_INTERIOR_PADDING).items[axis])
      return false;
  return true;
}

int64_t tv_update_cost(const tv_node *node) {
  const tv_type *values = values_of(node)->type;
  int64_t windows = 1;
  for (int axis = 0; node->op == TV_OP_SCATTER && axis < values->rank; axis++)
    if (tv_integers_find(tv_node_integers(node, TV_ATTR_UPDATE_WINDOW_DIMS), axis) < 0)
      windows *= values->dims[axis];
  return values->count + tv_min(windows, INT32_MAX) * TV_UPDATE_WINDOW_ELEMENTS;
}

bool tv_adds(const tv_block *body) {
  tv_op op;
  return body && tv_match_reducer(body, &op) && op == TV_OP_ADD;
}

tv_value *tv_g_clamped_start(tv_graph_builder *graph, tv_value *start, int64_t last, bool is_wide) {
  tv_element from = start->type->element;
  start = tv_g_convert(
      graph, start, tv_integer_element(is_wide || tv_elements[from].bits > 32 ? 64 : 32, tv_is_signed(from)));
  start = tv_g_binary(graph, TV_OP_MAXIMUM, start, tv_g_splat_bits(graph, start->type, 0));
  start = tv_g_binary(graph, TV_OP_MINIMUM, start, tv_g_splat_bits(graph, start->type, (uint64_t)last));
  return tv_g_convert(graph, start, is_wide ? TV_I64 : TV_I32);
}

tv_update tv_window_update(tv_graph_builder *graph, const tv_type *array, tv_value *values,
                           tv_value *const *starts) {
  tv_update update = {.array = array, .values = values, .is_unique = true};
  tv_value *parts[TV_MAX_RANK];
  for (int axis = 0; axis < array->rank; axis++) {
    int64_t room = array->dims[axis] - values->type->dims[axis];
    tv_dims_add(&update.window_axes, axis);
    if (!room)
      continue;
    parts[update.indexed_axes.count] = tv_g_reshape(
        graph, tv_g_clamped_start(graph, starts[axis], room, array->count > INT32_MAX), TV_DIMS(1));
    tv_dims_add(&update.indexed_axes, axis);
  }
  TV_CHECK(graph->arena, update.indexed_axes.count);
  update.starts = tv_g_concatenate(graph, parts, update.indexed_axes.count, 0);
  return update;
}

tv_update tv_update_of(tv_graph_builder *graph, const tv_node *node) {
  const tv_type *array = tv_result(node, 0)->type;
  if (node->op == TV_OP_DYNAMIC_UPDATE_SLICE)
    return tv_window_update(graph, array, values_of(node), node->operands.items + 2);
  if (node->op == TV_OP_PAD) {
    tv_value **starts = TV_NEW_ARRAY(graph->arena, tv_value *, array->rank);
    for (int axis = 0; axis < array->rank; axis++)
      starts[axis] = tv_g_splat_bits(graph, tv_scalar_type(graph->types, TV_I64),
                                     (uint64_t)tv_node_integers(node, TV_ATTR_EDGE_PADDING_LOW).items[axis]);
    return tv_window_update(graph, array, values_of(node), starts);
  }
  tv_window_mapping mapping = tv_window_mapping_of(node);
  const tv_block *body = node->regions.items[0];
  return (tv_update){.array = array,
                     .starts = tv_operand(node, 1),
                     .values = values_of(node),
                     .body = body->results.items[0] == body->parameters.items[1] ? NULL : body,
                     .is_unique = tv_node_integer(node, TV_ATTR_UNIQUE_INDICES),
                     .start_vector_axis = mapping.start_vector_axis,
                     .window_axes = tv_dims_from(mapping.window_axes),
                     .collapsed_axes = tv_dims_from(mapping.collapsed_axes),
                     .indexed_axes = tv_dims_from(mapping.indexed_axes),
                     .array_batch_axes = tv_dims_from(mapping.array_batch_axes),
                     .start_batch_axes = tv_dims_from(mapping.start_batch_axes)};
}

tv_value *tv_beneath_reshapes(const tv_value *value) {
  while (tv_defined_by(value, TV_OP_RESHAPE))
    value = tv_operand(value->node, 0);
  return (tv_value *)value;
}

tv_value *tv_g_shaped_as(tv_graph_builder *graph, tv_value *array, const tv_type *type) {
  tv_dims dims = tv_dims_of(type);
  const tv_type *shaped = tv_g_type(graph, array->type->element, &dims);
  array = tv_beneath_reshapes(array);
  uint64_t bits;
  return array->type != shaped && tv_is_splat(array, &bits) ? tv_g_splat_bits(graph, shaped, bits)
                                                            : tv_g_reshape(graph, array, &dims);
}

bool tv_is_large_view(const tv_value *value) {
  return tv_defined_by(value, TV_OP_RESHAPE) ||
         ((tv_defined_by(value, TV_OP_VIEW) || tv_defined_by(value, TV_OP_DYNAMIC_SLICE)) &&
          tv_type_bytes(value->type) >= TV_MIN_UNDONE_BYTES);
}

tv_value *tv_g_view_again(tv_graph_builder *graph, tv_value *view, tv_value *array) {
  const tv_node *node = view->node;
  if (tv_operand(node, 0) == array)
    return view;
  tv_value **operands = TV_COPY_ARRAY(graph->arena, tv_value *, node->operands.items, node->operands.count);
  operands[0] = array;
  return tv_g_result(graph, tv_g_node_like(graph, node, operands, NULL), view->type);
}

tv_value *tv_g_update(tv_graph_builder *graph, tv_value *array, const tv_update *update) {
  tv_graph_builder region = tv_g_region(graph);
  tv_value *sides[2];
  for (int i = 0; i < 2; i++)
    sides[i] = tv_g_parameter(&region, tv_scalar_type(graph->types, array->type->element));
  tv_value **combined = update->body ? tv_g_apply(&region, update->body, sides, &(tv_dims){0}) : &sides[1];

  tv_value *operands[] = {tv_g_shaped_as(graph, array, update->array), update->starts, update->values};
  tv_node *scatter = tv_g_node(graph, TV_OP_SCATTER, operands, TV_COUNT_OF(operands));
  tv_g_set_integer(graph, scatter, TV_ATTR_INDEX_VECTOR_DIM, update->start_vector_axis);
  tv_g_set_integers(graph, scatter, TV_ATTR_INPUT_BATCHING_DIMS, &update->array_batch_axes);
  tv_g_set_integers(graph, scatter, TV_ATTR_INSERTED_WINDOW_DIMS, &update->collapsed_axes);
  tv_g_set_integers(graph, scatter, TV_ATTR_SCATTER_DIMS_TO_OPERAND_DIMS, &update->indexed_axes);
  tv_g_set_integers(graph, scatter, TV_ATTR_SCATTER_INDICES_BATCHING_DIMS, &update->start_batch_axes);
  tv_g_set_integer(graph, scatter, TV_ATTR_UNIQUE_INDICES, update->is_unique);
  tv_g_set_integers(graph, scatter, TV_ATTR_UPDATE_WINDOW_DIMS, &update->window_axes);
  TV_PUSH(graph->arena, &scatter->regions, tv_g_return(&region, combined, 1));
  return tv_g_shaped_as(graph, tv_g_result(graph, scatter, operands[0]->type), array->type);
}

tv_value *tv_g_update_all(tv_graph_builder *graph, tv_value *array, const tv_updates *updates) {
  for (int i = 0; i < updates->count; i++)
    array = tv_g_update(graph, array, &updates->items[i]);
  return array;
}

tv_value *tv_g_read_updated(tv_graph_builder *graph, tv_value *array, const tv_update *update) {
  const tv_type *type = tv_type_with_element(graph->types, update->values->type, array->type->element);
  uint64_t bits;
  if (tv_is_splat(tv_beneath_reshapes(array), &bits))
    return tv_g_splat_bits(graph, type, bits);
  tv_dims sizes = {0};
  for (int axis = 0, window = 0; axis < update->array->rank; axis++) {
    bool is_dropped =
        tv_dims_contain(&update->collapsed_axes, axis) || tv_dims_contain(&update->array_batch_axes, axis);
    tv_dims_add(&sizes, is_dropped ? 1 : type->dims[update->window_axes.items[window++]]);
  }
  tv_node *gather = tv_g_node(graph, TV_OP_GATHER,
                              (tv_value *[]){tv_g_shaped_as(graph, array, update->array), update->starts}, 2);
  tv_g_set_integers(graph, gather, TV_ATTR_COLLAPSED_SLICE_DIMS, &update->collapsed_axes);
  tv_g_set_integer(graph, gather, TV_ATTR_INDEX_VECTOR_DIM, update->start_vector_axis);
  tv_g_set_integers(graph, gather, TV_ATTR_OFFSET_DIMS, &update->window_axes);
  tv_g_set_integers(graph, gather, TV_ATTR_OPERAND_BATCHING_DIMS, &update->array_batch_axes);
  tv_g_set_integers(graph, gather, TV_ATTR_SLICE_SIZES, &sizes);
  tv_g_set_integers(graph, gather, TV_ATTR_START_INDEX_MAP, &update->indexed_axes);
  tv_g_set_integers(graph, gather, TV_ATTR_START_INDICES_BATCHING_DIMS, &update->start_batch_axes);
  return tv_g_result(graph, gather, type);
}

tv_update tv_undo_of(tv_graph_builder *graph, tv_value *array, tv_update update) {
  update.values = tv_g_read_updated(graph, array, &update);
  update.body = NULL;
  return update;
}

// The predicate for each of the starts, or NULL if it may vary within a window.
static tv_value *predicate_of_starts(tv_graph_builder *graph, const tv_update *update, tv_value *predicate) {
  const tv_node *view = tv_defined_by(tv_beneath_reshapes(predicate), TV_OP_VIEW);
  if (!view)
    return NULL;
  const tv_type *type = tv_result(view, 0)->type;
  bool has_same_axes = tv_type_with_element(graph->types, update->array, TV_BOOL) == type;
  tv_dims dims = tv_dims_of(update->starts->type), strides = {.count = dims.count};
  for (int axis = 0; axis < type->rank; axis++) {
    int64_t stride = tv_node_integers(view, TV_ATTR_STRIDES).items[axis];
    int batch =
        tv_integers_find((tv_integers){update->array_batch_axes.items, update->array_batch_axes.count}, axis);
    if (stride && (batch < 0 || !has_same_axes))
      return NULL;
    if (stride)
      strides.items[update->start_batch_axes.items[batch]] = stride;
  }
  return tv_g_view(graph, tv_operand(view, 0), &dims, &strides, tv_node_integer(view, TV_ATTR_OFFSET));
}

tv_value *tv_g_update_where(tv_graph_builder *graph, tv_value *array, tv_update update, tv_value *predicate,
                            bool when) {
  tv_value **changed = &update.starts, *no_op;
  tv_value *test = predicate_of_starts(graph, &update, predicate);
  if (test) {
    no_op = tv_g_splat_bits(graph, update.starts->type, tv_dropping_start(update.starts->type->element));
  } else {
    changed = &update.values;
    test = tv_g_read_updated(graph, predicate, &update);
    no_op = tv_g_read_updated(graph, array, &update);
    uint64_t bits;
    if (update.body && !(tv_adds(update.body) && tv_is_splat(array, &bits) && bits == 0)) {
      array = tv_g_update(graph, array, &update);
      update = tv_undo_of(graph, array, update);
    }
  }
  *changed = tv_g_select(graph, test, when ? *changed : no_op, when ? no_op : *changed);
  return tv_g_update(graph, array, &update);
}

bool tv_is_read_only_argument(const tv_function *entry, const tv_value *value) {
  if (value->node || value->block != entry->body)
    return false;
  const tv_attributes *attributes = entry->parameter_attributes;
  return !attributes || !(tv_attributes_find(&attributes[value->index], "tf.aliasing_output") ||
                          tv_attributes_find(&attributes[value->index], "jax.buffer_donor"));
}

void tv_list_used_values(tv_arena *arena, const tv_node *node, tv_values *used) {
  tv_append_values(arena, used, &node->operands);
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    for (int n = 0; n < region->nodes.count; n++)
      tv_list_used_values(arena, region->nodes.items[n], used);
    tv_append_values(arena, used, &region->results);
  }
}
