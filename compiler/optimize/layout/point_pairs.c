#include "compiler/optimize/layout/point_pairs.h"

#include "base/integers.h"
#include "compiler/cost/loops.h"
#include "compiler/rewrite/graph_builder.h"

static tv_point_access access_of_broadcast(const tv_node *node) {
  const tv_type *source = tv_operand(node, 0)->type, *type = tv_result(node, 0)->type;
  tv_integers axes = tv_node_integers(node, TV_ATTR_BROADCAST_DIMENSIONS);
  int last = type->rank - 1, points = tv_integers_find(axes, last - 1),
      coordinates = tv_integers_find(axes, last);
  if (points < 0 || coordinates < 0 || source->dims[points] == 1 || source->dims[coordinates] == 1)
    return TV_POINTS_UNIFORM;
  int64_t least_reuse = tv_max(type->dims[last] * tv_elements[type->element].bytes / TV_POINT_BYTES_PER_REUSE,
                               TV_MIN_POINT_REUSE);
  return type->count / source->count >= least_reuse ? TV_POINTS_REPEATED : TV_POINTS_NONE;
}

tv_point_access tv_point_access_of(const tv_node *node, const tv_point_access *known) {
  const tv_type *type = tv_result(node, 0)->type;
  uint64_t bits;
  if (type->rank < 3 || type->count < TV_MIN_POINT_PAIR_ELEMENTS ||
      type->dims[type->rank - 1] > TV_MAX_POINT_COORDINATES ||
      type->dims[type->rank - 2] < TV_MIN_TRANSPOSED_POINTS)
    return TV_POINTS_NONE;
  if (node->op == TV_OP_BROADCAST_IN_DIM)
    return access_of_broadcast(node);
  if (node->op == TV_OP_IOTA || tv_is_splat(tv_result(node, 0), &bits))
    return TV_POINTS_UNIFORM;
  if (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE)
    return TV_POINTS_NONE;
  tv_point_access access = TV_POINTS_UNIFORM;
  for (int i = 0; i < node->operands.count; i++)
    if (tv_operand(node, i)->type->rank && known[tv_operand(node, i)->id] > access)
      access = known[tv_operand(node, i)->id];
  return access;
}

bool tv_sums_coordinates(const tv_node *node, int operand) {
  int rank = tv_operand(node, operand)->type->rank;
  if (node->op == TV_OP_REDUCE)
    return tv_integers_find(tv_node_integers(node, TV_ATTR_DIMENSIONS), rank - 1) >= 0;
  if (node->op != TV_OP_DOT_GENERAL)
    return false;
  tv_integers summed = tv_node_integers(node, operand ? TV_ATTR_RHS_CONTRACTING_DIMENSIONS
                                                      : TV_ATTR_LHS_CONTRACTING_DIMENSIONS);
  return tv_result(node, 0)->type->rank == tv_node_integers(node, TV_ATTR_LHS_BATCHING_DIMENSIONS).count &&
         tv_integers_find(summed, rank - 1) >= 0;
}
