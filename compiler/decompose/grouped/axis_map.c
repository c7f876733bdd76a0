#include "compiler/decompose/grouped/axis_map.h"

tv_axis_map tv_own_axes(const tv_value *value) {
  tv_axis_map map = {.value = value};
  for (int axis = 0; axis < value->type->rank; axis++)
    tv_dims_add(&map.axes, axis);
  return map;
}

static bool is_exact_conversion(tv_element from, tv_element to) {
  const tv_element_info *narrow = &tv_elements[from], *wide = &tv_elements[to];
  if (tv_is_float(from))
    return (to == TV_F32 || to == TV_F64) && narrow->bits < wide->bits;
  if (!tv_is_integer(from))
    return false;
  return tv_is_float(to) ? narrow->bits <= wide->mantissa_bits + 1 && wide->bits >= 16
                         : tv_is_signed(to) && narrow->bits < wide->bits;
}

// The axis of a dense array that has this stride and size, or -1.
static int find_axis(const tv_type *type, int64_t stride, int64_t size) {
  int axis = type->rank - 1;
  while (axis >= 0 && (type->dims[axis] != size || tv_split_around(type, axis).after != stride))
    axis--;
  return axis;
}

// Sets sources[i] to the operand's axis that the result's axis i runs along.
static bool find_source_axes(const tv_node *node, int64_t *sources) {
  const tv_type *from = tv_operand(node, 0)->type, *to = tv_result(node, 0)->type;
  int next = 0;
  for (int axis = 0; axis < to->rank; axis++) {
    sources[axis] = axis;
    if (node->op == TV_OP_TRANSPOSE) {
      sources[axis] = tv_node_integers(node, TV_ATTR_PERMUTATION).items[axis];
    } else if (node->op == TV_OP_BROADCAST_IN_DIM) {
      int source = tv_integers_find(tv_node_integers(node, TV_ATTR_BROADCAST_DIMENSIONS), axis);
      sources[axis] = source >= 0 && from->dims[source] == to->dims[axis] ? source : -1;
    } else if (node->op == TV_OP_VIEW) {
      int64_t stride = tv_node_integers(node, TV_ATTR_STRIDES).items[axis];
      sources[axis] = find_axis(from, stride, to->dims[axis]);
      if (stride && (sources[axis] < 0 || tv_integers_find((tv_integers){sources, axis}, sources[axis]) >= 0))
        return false;
    } else if (node->op == TV_OP_RESHAPE) {
      while (next < from->rank && from->dims[next] == 1)
        next++;
      if (to->dims[axis] != 1 && (next == from->rank || from->dims[next] != to->dims[axis]))
        return false;
      sources[axis] = to->dims[axis] == 1 ? -1 : next++;
    }
  }
  return true;
}

static bool keeps_values(const tv_node *node) {
  if (node->op == TV_OP_CONVERT)
    return is_exact_conversion(tv_operand(node, 0)->type->element, tv_result(node, 0)->type->element);
  if (node->op == TV_OP_VIEW)
    return tv_node_integer(node, TV_ATTR_OFFSET) == 0;
  return node->op == TV_OP_TRANSPOSE || node->op == TV_OP_BROADCAST_IN_DIM || node->op == TV_OP_RESHAPE ||
         node->op == TV_OP_SHARDING_CONSTRAINT;
}

tv_axis_map tv_follow_axes(tv_axis_map map) {
  int64_t sources[TV_MAX_RANK];
  while (map.value->node && keeps_values(map.value->node) && find_source_axes(map.value->node, sources)) {
    for (int i = 0; i < map.axes.count; i++)
      map.axes.items[i] = map.axes.items[i] < 0 ? -1 : sources[map.axes.items[i]];
    map.value = tv_operand(map.value->node, 0);
  }
  return map;
}

tv_axis_map tv_follow_operand(const tv_axis_map *map, int operand) {
  tv_axis_map next = {tv_operand(map->value->node, operand), map->axes};
  for (int i = 0; !next.value->type->rank && i < next.axes.count; i++)
    next.axes.items[i] = -1;
  return tv_follow_axes(next);
}

int tv_outer_axis(const tv_axis_map *map, int64_t axis) {
  return tv_integers_find((tv_integers){map->axes.items, map->axes.count}, axis);
}

int64_t tv_mapped_stride(const tv_axis_map *map, int outer_axis) {
  int64_t axis = map->axes.items[outer_axis];
  if (axis < 0 || map->value->type->dims[axis] == 1)
    return 0;
  return tv_split_around(map->value->type, (int)axis).after;
}

bool tv_maps_are_equal(const tv_axis_map *a, const tv_axis_map *b) {
  bool are_equal = a->value == b->value;
  for (int i = 0; are_equal && i < a->axes.count; i++)
    are_equal = tv_mapped_stride(a, i) == tv_mapped_stride(b, i);
  return are_equal;
}

static uint64_t find_varying_axes(const tv_axis_map *map, int *steps_left) {
  const tv_node *node = map->value->node;
  uint64_t axes = 0, bits;
  if (tv_is_splat(map->value, &bits))
    return 0;
  if (node && tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && node->op != TV_OP_BITCAST_CONVERT &&
      --*steps_left >= 0) {
    for (int i = 0; i < node->operands.count; i++) {
      tv_axis_map operand = tv_follow_operand(map, i);
      axes |= find_varying_axes(&operand, steps_left);
    }
    return axes;
  }
  bool is_iota = node && node->op == TV_OP_IOTA;
  for (int i = 0; i < map->axes.count; i++)
    if (tv_mapped_stride(map, i) &&
        (!is_iota || map->axes.items[i] == tv_node_integer(node, TV_ATTR_IOTA_DIMENSION)))
      axes |= UINT64_C(1) << i;
  return axes;
}

uint64_t tv_varying_axes(const tv_axis_map *map) {
  enum { MOST_STEPS = 32 };
  return find_varying_axes(map, &(int){MOST_STEPS});
}
