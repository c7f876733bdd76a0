#include "compiler/rewrite/reducer.h"

#include "compiler/rewrite/graph_builder.h"

#include <float.h>
#include <math.h>
#include <string.h>

const tv_node *tv_combiner_node(const tv_block *body) {
  if (body->parameters.count != 2 || body->results.count != 1)
    return NULL;
  const tv_node *node = body->results.items[0]->node;
  if (!node || node->operands.count != 2)
    return NULL;
  const tv_value *a = tv_operand(node, 0);
  const tv_value *b = tv_operand(node, 1);
  const tv_value *first = body->parameters.items[0], *second = body->parameters.items[1];
  return (a == first && b == second) || (a == second && b == first) ? node : NULL;
}

bool tv_match_reducer(const tv_block *body, tv_op *out_op) {
  const tv_node *node = tv_combiner_node(body);
  if (!node || tv_is_complex(tv_result(node, 0)->type->element))
    return false;
  *out_op = node->op;
  return node->op == TV_OP_ADD || node->op == TV_OP_MULTIPLY || node->op == TV_OP_MINIMUM ||
         node->op == TV_OP_MAXIMUM || node->op == TV_OP_AND || node->op == TV_OP_OR || node->op == TV_OP_XOR;
}

bool tv_has_identity(const tv_node *node) {
  tv_op op;
  return node->op == TV_OP_SCAN || tv_node_integer(node, TV_ATTR_HAS_IDENTITY) ||
         tv_match_reducer(node->regions.items[0], &op);
}

static bool is_comparison(const tv_value *value, const char *direction, const tv_value *a,
                          const tv_value *b) {
  const tv_node *node = tv_defined_by(value, TV_OP_COMPARE);
  return node && tv_operand(node, 0) == a && tv_operand(node, 1) == b &&
         strcmp(tv_node_string(node, TV_ATTR_COMPARISON_DIRECTION), direction) == 0 &&
         strcmp(tv_node_string(node, TV_ATTR_COMPARE_TYPE), "TOTALORDER") != 0;
}

// The condition on which `value` is `a` and not `b`, if that is a disjunction.
static const tv_node *either_reason(const tv_value *value, const tv_value *a, const tv_value *b) {
  const tv_node *choice = tv_defined_by(value, TV_OP_SELECT);
  if (!choice || tv_operand(choice, 1) != a || tv_operand(choice, 2) != b)
    return NULL;
  return tv_defined_by(tv_operand(choice, 0), TV_OP_OR);
}

// The left value wins if it is better or a NaN. Its index also wins if the values are equal and it is lower.
static bool is_argminmax_body(const tv_block *body, const char *direction) {
  tv_value *const *parameters = body->parameters.items;
  const tv_value *a = parameters[0], *index_of_a = parameters[1], *b = parameters[2],
                 *index_of_b = parameters[3];
  const tv_node *value_wins = either_reason(body->results.items[0], a, b);
  const tv_node *index_wins = either_reason(body->results.items[1], index_of_a, index_of_b);
  if (!value_wins || !index_wins || tv_operand(index_wins, 0)->node != value_wins)
    return false;
  const tv_node *tie = tv_defined_by(tv_operand(index_wins, 1), TV_OP_AND);
  return tie && is_comparison(tv_operand(value_wins, 0), direction, a, b) &&
         is_comparison(tv_operand(value_wins, 1), "NE", a, a) &&
         is_comparison(tv_operand(tie, 0), "EQ", a, b) &&
         is_comparison(tv_operand(tie, 1), "LT", index_of_a, index_of_b);
}

const char *tv_match_argminmax(const tv_node *node, tv_value *const *operands) {
  tv_integers axes = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  if (node->results.count != 2 || axes.count != 1)
    return NULL;
  const tv_node *iota = tv_defined_by(operands[1], TV_OP_IOTA);
  const tv_type *indices = operands[1]->type;
  uint64_t first_index;
  if (!iota || tv_node_integer(iota, TV_ATTR_IOTA_DIMENSION) != axes.items[0] ||
      !tv_is_integer(indices->element) ||
      (uint64_t)indices->dims[axes.items[0]] > tv_reducer_identity(TV_OP_MINIMUM, indices->element) ||
      tv_result(node, 1)->type->element != indices->element || !tv_is_splat(operands[3], &first_index) ||
      first_index != 0)
    return NULL;
  const tv_block *body = node->regions.items[0];
  return is_argminmax_body(body, "GT") ? "GT" : is_argminmax_body(body, "LT") ? "LT" : NULL;
}

static uint64_t extreme_float(tv_element element, double sign) {
  // Formats without infinities overflow to NaN, so shrink the magnitude until it fits.
  double magnitude = tv_elements[element].specials == TV_SPECIALS_IEEE ? INFINITY : FLT_MAX;
  while (magnitude > 0 && isnan(tv_decode_real(element, tv_encode_real(element, sign * magnitude))))
    magnitude = magnitude > FLT_MIN ? magnitude * 0.96875 : 0;
  return magnitude > 0 ? tv_encode_real(element, sign * magnitude) : 0;
}

static uint64_t largest(tv_element element) {
  if (tv_is_float(element))
    return extreme_float(element, 1);
  return tv_encode_integer(element, -1) >> tv_is_signed(element);
}

static uint64_t smallest(tv_element element) {
  if (tv_is_float(element))
    return extreme_float(element, -1);
  return tv_is_signed(element) ? largest(element) + 1 : 0;
}

uint64_t tv_reducer_identity(tv_op op, tv_element element) {
  switch (op) {
  case TV_OP_MULTIPLY:
    return tv_encode_real(element, 1);
  case TV_OP_AND:
    return tv_encode_integer(element, -1);
  case TV_OP_MINIMUM:
    return largest(element);
  case TV_OP_MAXIMUM:
    return smallest(element);
  default:
    return 0;
  }
}

bool tv_is_identity_of(tv_op op, const tv_value *value) {
  uint64_t bits;
  return tv_is_splat(value, &bits) && bits == tv_reducer_identity(op, value->type->element);
}
