#include "compiler/codegen/common/index_patterns.h"

#include "compiler/codegen/common/views.h"
#include "compiler/rewrite/graph_builder.h"

enum { MOST_STEPS = 32 };

// Of `a ^ mask`, for an `a` that is not negative. In an aligned vector the mask's low bits permute the lanes,
// and the others move all of them.
static const tv_index *flip_bits(tv_indexer *indexer, const tv_index *a, int64_t mask) {
  int64_t step, lanes = a->lanes;
  const tv_index *first = tv_index_in_lane(indexer, a, 0), *lane = tv_index_lane(indexer, a->lanes);
  if (!tv_index_lane_step(a, &step) || step != (lanes > 1) || lanes & (lanes - 1) ||
      tv_index_remainder(indexer, first, lanes)->max)
    return NULL;
  tv_kernel_builder *builder = indexer->builder;
  tv_inst *moved =
      tv_k_binary(builder, TV_K_XOR, tv_k_convert(builder, tv_index_emit(indexer, first), TV_I64),
                  tv_k_index(builder, mask & -lanes));
  const tv_index *places = lane;
  for (int64_t bit = 1; bit < lanes; bit *= 2)
    if (mask & bit)
      places = tv_index_add(indexer, tv_index_offset(indexer, places, bit),
                            tv_index_digit(indexer, lane, bit, 2), -2 * bit);
  // The clamp only tells range analysis what the sum cannot.
  return tv_index_add(
      indexer, tv_index_clamp(indexer, places, lanes - 1),
      tv_index_value(indexer, moved, 0, tv_round_up_to_power_of_two(tv_max(a->max, mask) + 1) - lanes), 1);
}

static const tv_index *follow(tv_emitter *emitter, const tv_value *value, const tv_index *index,
                              int *steps_left);

static const tv_index *follow_binary(tv_emitter *emitter, const tv_node *node, const tv_index *index,
                                     int *steps_left) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *a = follow(emitter, tv_operand(node, 0), index, steps_left);
  const tv_index *b = a ? follow(emitter, tv_operand(node, 1), index, steps_left) : NULL;
  if (!b)
    return NULL;
  if (node->op == TV_OP_ADD || node->op == TV_OP_SUBTRACT)
    return tv_index_add(indexer, a, b, node->op == TV_OP_ADD ? 1 : -1);
  if (node->op == TV_OP_COMPARE) {
    bool is_decided = !strcmp(tv_node_string(node, TV_ATTR_COMPARISON_DIRECTION), "LT") &&
                      (a->max < b->min || a->min >= b->max);
    return is_decided ? tv_index_constant(indexer, a->max < b->min) : NULL;
  }
  const tv_index *constant = b->term_count ? a : b, *other = b->term_count ? b : a;
  if (constant->term_count)
    return NULL;
  if (node->op == TV_OP_MULTIPLY)
    return tv_index_scale(indexer, other, constant->constant);
  return other->min >= 0 && constant->min >= 0 ? flip_bits(indexer, other, constant->constant) : NULL;
}

static const tv_index *follow_node(tv_emitter *emitter, const tv_node *node, const tv_index *index,
                                   int *steps_left) {
  const tv_type *type = tv_result(node, 0)->type;
  switch (node->op) {
  case TV_OP_IOTA:
    return tv_coordinates(emitter, type, index)[tv_node_integer(node, TV_ATTR_IOTA_DIMENSION)];
  case TV_OP_VIEW:
    return follow(emitter, tv_operand(node, 0), tv_viewed_index(emitter, node, index), steps_left);
  case TV_OP_CONVERT:
  case TV_OP_RESHAPE:
    return follow(emitter, tv_operand(node, 0), index, steps_left);
  case TV_OP_SELECT: {
    const tv_index *test = follow(emitter, tv_operand(node, 0), index, steps_left);
    return test && !test->term_count
               ? follow(emitter, tv_operand(node, test->constant ? 1 : 2), index, steps_left)
               : NULL;
  }
  case TV_OP_ADD:
  case TV_OP_COMPARE:
  case TV_OP_MULTIPLY:
  case TV_OP_SUBTRACT:
  case TV_OP_XOR:
    return follow_binary(emitter, node, index, steps_left);
  default:
    return NULL;
  }
}

// Only numbers that every type on the way holds are followed, so that nothing wraps.
static const tv_index *follow(tv_emitter *emitter, const tv_value *value, const tv_index *index,
                              int *steps_left) {
  tv_element element = value->type->element;
  bool is_number = tv_is_integer(element) && tv_elements[element].bits >= 32;
  if (!value->node || tv_is_input(emitter, value) || --*steps_left < 0 ||
      (!is_number && value->node->op != TV_OP_COMPARE))
    return NULL;
  uint64_t bits;
  const tv_index *number = tv_is_splat(value, &bits)
                               ? tv_index_constant(&emitter->indexer, tv_decode_integer(element, bits))
                               : follow_node(emitter, value->node, index, steps_left);
  return number && number->min >= (tv_is_signed(element) ? INT32_MIN : 0) && number->max <= INT32_MAX ? number
                                                                                                      : NULL;
}

const tv_index *tv_index_pattern(tv_emitter *emitter, const tv_value *value, const tv_index *index) {
  return follow(emitter, value, index, &(int){MOST_STEPS});
}
