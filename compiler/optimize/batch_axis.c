// The strides of the loop's state are guessed from its shapes. A backward walk then gives each operand the
// stride that its user needs, and fails where two users disagree.
#include "compiler/optimize/batch_axis.h"

#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/window_mapping.h"

enum { DEEPEST_PREDICATE = 64 };

bool tv_is_within_loop(const tv_batch *batch, const tv_value *value) {
  return tv_map_find(&batch->blocks, &value->block, sizeof(tv_block *)) != NULL;
}

bool tv_has_free_stride(const tv_batch *batch, const tv_value *value) {
  return !tv_is_within_loop(batch, value) || (value->node && !value->node->operands.count);
}

static const int64_t *known_stride(const tv_batch *batch, const tv_value *value) {
  return tv_map_find(&batch->strides, &value->id, sizeof value->id);
}

int64_t tv_batch_stride(const tv_batch *batch, const tv_value *value) {
  const int64_t *known = known_stride(batch, value);
  return known ? *known : 0;
}

static int64_t stride_of(const tv_type *type, int64_t axis) {
  return tv_split_around(type, axis).after;
}

int tv_batch_axis_of(const tv_batch *batch, const tv_type *type, int64_t stride) {
  for (int axis = 0; axis < type->rank; axis++)
    if (type->dims[axis] == batch->size && stride_of(type, axis) == stride)
      return axis;
  return -1;
}

// Every other axis must step over whole batches, or stay within one element of the batch.
static bool follow_view(const tv_batch *batch, const tv_node *view, int axis, int64_t *out_stride) {
  const tv_type *type = tv_result(view, 0)->type;
  const int64_t *strides = tv_node_integers(view, TV_ATTR_STRIDES).items;
  int64_t stride = *out_stride = strides[axis];
  if (stride == 0)
    return true;
  int64_t period = stride * batch->size;
  if (stride < 0 || tv_operand(view, 0)->type->count % period)
    return false;
  int64_t lowest = tv_node_integer(view, TV_ATTR_OFFSET) % period, highest = lowest;
  for (int other = 0; other < type->rank; other++)
    if (other != axis && strides[other] % period)
      *(strides[other] < 0 ? &lowest : &highest) += strides[other] * (type->dims[other] - 1);
  return lowest >= 0 && highest < stride;
}

// From an axis of a gather's or a scatter's windows to those of the array and the indices.
static bool follow_windows(const tv_window_mapping *mapping, int axis, int64_t *out_array,
                           int64_t *out_starts) {
  int number = tv_integers_find(mapping->window_axes, axis);
  *out_array = *out_starts = 0;
  if (number >= 0) {
    int along = tv_array_axis_of(mapping, number);
    *out_array = stride_of(mapping->array, along);
    return mapping->array->dims[along] == mapping->windows->dims[axis] &&
           tv_integers_find(mapping->indexed_axes, along) < 0;
  }
  int along = axis;
  for (int i = 0; i < mapping->window_axes.count; i++)
    along -= mapping->window_axes.items[i] < axis;
  along += along >= mapping->start_vector_axis;
  *out_starts = stride_of(mapping->starts->type, along);
  number = tv_integers_find(mapping->start_batch_axes, along);
  if (number >= 0)
    *out_array = stride_of(mapping->array, mapping->array_batch_axes.items[number]);
  return true;
}

static bool follow_scatter(const tv_batch *batch, const tv_node *node, int64_t stride, int64_t *strides) {
  tv_window_mapping mapping = tv_window_mapping_of(node);
  for (int axis = 0; node->results.count == 1 && axis < mapping.windows->rank; axis++) {
    strides[2] = stride_of(mapping.windows, axis);
    if (mapping.windows->dims[axis] == batch->size &&
        follow_windows(&mapping, axis, &strides[0], &strides[1]) && strides[0] == stride)
      return true;
  }
  return false;
}

// The batch is a factor of the matrices' own batch, of the rows or of the columns.
static bool follow_matmul(const tv_batch *batch, const tv_node *node, int64_t stride, int64_t *strides) {
  const int64_t *dims = tv_result(node, 0)->type->dims;
  int64_t m = dims[1], n = dims[2], k = tv_operand(node, 0)->type->dims[2];
  if (stride % (m * n) == 0) {
    strides[0] = stride / n * k;
    strides[1] = stride / m * k;
  } else if (stride % n == 0 && m * n % (stride * batch->size) == 0) {
    strides[0] = stride / n * k;
  } else if (n % (stride * batch->size) == 0) {
    strides[1] = stride;
  }
  return (strides[0] || strides[1]) && !tv_node_integer(node, TV_ATTR_INTEGER_DOT);
}

// For ops whose first `count` operands have the batch, whole, on this axis.
static bool keep_axis(const tv_batch *batch, const tv_node *node, int count, int axis, int64_t *strides) {
  for (int i = 0; i < count; i++) {
    const tv_type *type = tv_operand(node, i)->type;
    if (type->dims[axis] != batch->size)
      return false;
    strides[i] = stride_of(type, axis);
  }
  return true;
}

static bool follow_axis(const tv_batch *batch, const tv_node *node, int axis, int64_t *strides) {
  const tv_type *type = tv_result(node, 0)->type;
  switch (node->op) {
  case TV_OP_VIEW:
    return follow_view(batch, node, axis, strides);
  case TV_OP_PAD:
    return !tv_node_integers(node, TV_ATTR_EDGE_PADDING_LOW).items[axis] &&
           !tv_node_integers(node, TV_ATTR_INTERIOR_PADDING).items[axis] &&
           keep_axis(batch, node, 1, axis, strides);
  case TV_OP_DYNAMIC_SLICE:
  case TV_OP_DYNAMIC_UPDATE_SLICE:
    return keep_axis(batch, node, node->op == TV_OP_DYNAMIC_SLICE ? 1 : 2, axis, strides);
  case TV_OP_CONCATENATE:
  case TV_OP_SORT:
  case TV_OP_SCAN:
    return (tv_node_integer(node, TV_ATTR_DIMENSION) + type->rank) % type->rank != axis &&
           keep_axis(batch, node, node->op == TV_OP_SCAN ? node->results.count : node->operands.count, axis,
                     strides);
  case TV_OP_REDUCE:
    for (int i = 0; i <= axis; i++)
      axis += tv_integers_find(tv_node_integers(node, TV_ATTR_DIMENSIONS), i) >= 0;
    return keep_axis(batch, node, node->results.count, axis, strides);
  case TV_OP_GATHER: {
    tv_window_mapping mapping = tv_window_mapping_of(node);
    return follow_windows(&mapping, axis, &strides[0], &strides[1]);
  }
  case TV_OP_SCATTER:
    return follow_scatter(batch, node, stride_of(type, axis), strides);
  default:
    return false;
  }
}

const int64_t *tv_operand_strides(const tv_batch *batch, const tv_node *node, int64_t stride) {
  int64_t *strides = TV_NEW_ARRAY(batch->arena, int64_t, node->operands.count);
  if (!stride || tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE || node->op == TV_OP_RESHAPE) {
    for (int i = 0; i < node->operands.count; i++)
      strides[i] = stride;
    return strides;
  }
  if (node->op == TV_OP_MATMUL)
    return follow_matmul(batch, node, stride, strides) ? strides : NULL;
  int axis = tv_batch_axis_of(batch, tv_result(node, 0)->type, stride);
  return axis >= 0 && follow_axis(batch, node, axis, strides) ? strides : NULL;
}

static void assign(tv_batch *batch, const tv_value *value, int64_t stride) {
  void **place = tv_map_place(batch->arena, &batch->strides, &value->id, sizeof value->id);
  if (!*place)
    *place = TV_COPY_ARRAY(batch->arena, int64_t, &stride, 1);
  batch->has_conflict |= *(const int64_t *)*place != stride;
}

static void demand(tv_batch *batch, const tv_value *value, int64_t stride) {
  if (!tv_has_free_stride(batch, value))
    assign(batch, value, stride);
}

static void enter(tv_batch *batch, tv_block *block) {
  *tv_map_place(batch->arena, &batch->blocks, &block, sizeof(tv_block *)) = block;
}

const tv_node *tv_batched_condition(const tv_node *loop) {
  const tv_value *result = loop->regions.items[0]->results.items[0];
  const tv_node *any = tv_defined_by(result, TV_OP_REDUCE);
  tv_op op;
  return any && result->block == loop->regions.items[0] && tv_match_reducer(any->regions.items[0], &op) &&
                 op == TV_OP_OR && tv_is_identity_of(op, tv_operand(any, 1))
             ? any
             : NULL;
}

bool tv_is_stacked_state(const tv_node *loop, int position) {
  const tv_node *update =
      tv_defined_by(loop->regions.items[1]->results.items[position], TV_OP_DYNAMIC_UPDATE_SLICE);
  return update && tv_result(update, 0)->type->rank &&
         tv_operand(update, 1)->type->dims[0] < tv_result(update, 0)->type->dims[0];
}

static bool have_same_operation(tv_arena *arena, const tv_node *a, const tv_node *b) {
  tv_op ops[2];
  if (a->op != b->op || a->operands.count != b->operands.count ||
      (a->regions.count && (a->op != TV_OP_REDUCE || !tv_match_reducer(a->regions.items[0], &ops[0]) ||
                            !tv_match_reducer(b->regions.items[0], &ops[1]) || ops[0] != ops[1])))
    return false;
  tv_text keys[2] = {{.arena = arena}, {.arena = arena}};
  tv_attributes_append_key(&keys[0], &a->attributes);
  tv_attributes_append_key(&keys[1], &b->attributes);
  return keys[0].length == keys[1].length &&
         (!keys[0].length || memcmp(keys[0].data, keys[1].data, keys[0].length) == 0);
}

// Whether `own`, in the loop's body, is the same function of the state as `tested` in its condition. `equals`
// remembers the pairs that are.
static bool computes_same(tv_batch *batch, const tv_node *loop, const tv_value *tested, tv_value *own,
                          tv_map *equals, int depth) {
  if (tested->block != loop->regions.items[0])
    return tested == own;
  if (!tested->node)
    return own == loop->regions.items[1]->parameters.items[tested->index];
  void **known = tv_map_place(batch->arena, equals, &tested->id, sizeof tested->id);
  if (*known == own)
    return true;
  if (!depth || !own->node || own->type != tested->type || own->index != tested->index ||
      !have_same_operation(batch->arena, tested->node, own->node))
    return false;
  for (int i = 0; i < own->node->operands.count; i++)
    if (!computes_same(batch, loop, tv_operand(tested->node, i), tv_operand(own->node, i), equals, depth - 1))
      return false;
  *known = own;
  return true;
}

// Whether the body keeps the state of every element whose predicate is false, so that each may stop alone.
static bool is_masked(tv_batch *batch, const tv_node *loop, const tv_value *predicate, int64_t stride) {
  const tv_block *body = loop->regions.items[1];
  tv_map equals = {0};
  for (int i = 0; i < body->results.count; i++) {
    const tv_node *select = tv_defined_by(body->results.items[i], TV_OP_SELECT);
    if (!select || tv_operand(select, 2) != body->parameters.items[i])
      return false;
    tv_value *mask = tv_operand(select, 0);
    while (!computes_same(batch, loop, predicate, mask, &equals, DEEPEST_PREDICATE)) {
      if (!tv_defined_by(mask, TV_OP_VIEW) && !tv_defined_by(mask, TV_OP_RESHAPE))
        return false;
      mask = tv_operand(mask->node, 0);
    }
    if (tv_batch_stride(batch, mask) != stride)
      return false;
  }
  return true;
}

// vmap puts the batch first, but after the axis that a scan stacks.
static int64_t guess_stride(const tv_batch *batch, const tv_node *loop, int position) {
  const tv_type *type = tv_result(loop, position)->type;
  for (int axis = tv_is_stacked_state(loop, position); axis < type->rank; axis++)
    if (type->dims[axis] == batch->size)
      return stride_of(type, axis);
  return 0;
}

static void walk_block(tv_batch *batch, const tv_block *block, const tv_node *skipped);

static void walk_loop(tv_batch *batch, const tv_node *loop) {
  tv_block *condition = loop->regions.items[0], *body = loop->regions.items[1];
  enter(batch, condition);
  enter(batch, body);
  for (int i = 0; i < loop->results.count; i++) {
    const int64_t *known = known_stride(batch, tv_result(loop, i));
    int64_t stride = known ? *known : guess_stride(batch, loop, i);
    assign(batch, tv_result(loop, i), stride);
    assign(batch, condition->parameters.items[i], stride);
    assign(batch, body->parameters.items[i], stride);
    demand(batch, body->results.items[i], stride);
    demand(batch, tv_operand(loop, i), stride);
  }
  walk_block(batch, body, NULL);
  const tv_node *any = tv_batched_condition(loop);
  const tv_value *predicate = any ? tv_operand(any, 0) : NULL;
  if (any && predicate->type->rank && predicate->type->dims[0] == batch->size &&
      !tv_has_free_stride(batch, predicate) &&
      is_masked(batch, loop, predicate, stride_of(predicate->type, 0))) {
    demand(batch, predicate, stride_of(predicate->type, 0));
  } else {
    any = NULL;
    demand(batch, condition->results.items[0], 0);
  }
  walk_block(batch, condition, any);
}

static void walk_regions(tv_batch *batch, const tv_node *node) {
  for (int r = 0; r < node->regions.count; r++) {
    tv_block *region = node->regions.items[r];
    enter(batch, region);
    for (int i = 0; i < region->results.count; i++)
      demand(batch, region->results.items[i],
             node->op == TV_OP_CASE ? tv_batch_stride(batch, tv_result(node, i)) : 0);
    walk_block(batch, region, NULL);
  }
}

static void walk_node(tv_batch *batch, const tv_node *node) {
  int64_t stride = 0;
  for (int i = 0; node->op != TV_OP_CASE && i < node->results.count; i++)
    stride = tv_max(stride, tv_batch_stride(batch, tv_result(node, i)));
  for (int i = 0; node->op != TV_OP_CASE && i < node->results.count; i++)
    assign(batch, tv_result(node, i), stride);
  const int64_t *strides = tv_operand_strides(batch, node, stride);
  batch->has_conflict |= !strides || tv_ops[node->op].op_class == TV_CLASS_EFFECT || tv_ops[node->op].is_call;
  for (int i = 0; strides && i < node->operands.count; i++) {
    batch->has_conflict |= !tv_operand(node, i)->type->count;
    demand(batch, tv_operand(node, i), strides[i]);
  }
  walk_regions(batch, node);
}

static void walk_block(tv_batch *batch, const tv_block *block, const tv_node *skipped) {
  for (int n = block->nodes.count - 1; n >= 0 && !batch->has_conflict; n--) {
    const tv_node *node = block->nodes.items[n];
    if (node != skipped)
      (node->op == TV_OP_WHILE ? walk_loop : walk_node)(batch, node);
  }
}

bool tv_find_batch_axis(tv_batch *batch, const tv_node *loop) {
  walk_loop(batch, loop);
  return !batch->has_conflict;
}
