// Type rules of elementwise ops.
#include "compiler/ir/rules.h"

#include <string.h>

// The shape of the operands from `first` on, which must have one type.
static tv_shape uniform_shape(const tv_inference *in, int first) {
  for (int i = first + 1; i < in->node->operands.count; i++)
    tv_require_same_element(in, first, i);
  return tv_common_shape(in, first, in->node->operands.count - first);
}

// A dynamic axis keeps the tightest bound that an operand gives it.
static void infer_bounded(tv_inference *in, tv_element element, const tv_shape *shape) {
  int64_t bounds[TV_MAX_RANK];
  for (int axis = 0; axis < shape->rank; axis++) {
    bounds[axis] = TV_DYNAMIC;
    for (int i = 0; shape->dims[axis] == TV_DYNAMIC && i < in->node->operands.count; i++) {
      const int64_t *given = tv_operand_type(in, i)->bounds;
      if (given && given[axis] != TV_DYNAMIC && tv_size_fits(given[axis], bounds[axis]))
        bounds[axis] = given[axis];
    }
  }
  tv_infer_type(in, tv_bounded_type(in->types, element, shape->rank, shape->dims, bounds));
}

static void infer_with_element(tv_inference *in, tv_element element) {
  tv_shape shape = uniform_shape(in, 0);
  infer_bounded(in, element, &shape);
}

void tv_rule_elementwise(tv_inference *in) {
  infer_with_element(in, tv_operand_type(in, 0)->element);
}

void tv_rule_real_part(tv_inference *in) {
  infer_with_element(in, tv_real_element(tv_operand_type(in, 0)->element));
}

void tv_rule_predicate(tv_inference *in) {
  infer_with_element(in, TV_BOOL);
}

void tv_rule_convert(tv_inference *in) {
  infer_with_element(in, tv_declared_type(in, 0)->element);
}

void tv_rule_compare(tv_inference *in) {
  const char *order = tv_node_string(in->node, TV_ATTR_COMPARE_TYPE);
  const tv_element_info *element = &tv_elements[tv_operand_type(in, 0)->element];
  bool is_contrary = (element->kind == TV_KIND_UNSIGNED && strcmp(order, "SIGNED") == 0) ||
                     (element->kind == TV_KIND_SIGNED && strcmp(order, "UNSIGNED") == 0);
  TV_REQUIRE(in, !is_contrary, "%s cannot be compared as %s; convert the operands first", element->name,
             order);
  infer_with_element(in, TV_BOOL);
}

void tv_rule_complex(tv_inference *in) {
  tv_element part = tv_operand_type(in, 0)->element;
  TV_REQUIRE(in, part == TV_F32 || part == TV_F64, "the parts must be f32 or f64");
  infer_with_element(in, part == TV_F32 ? TV_C64 : TV_C128);
}

void tv_rule_reduce_precision(tv_inference *in) {
  int64_t exponent_bits = tv_node_integer(in->node, TV_ATTR_EXPONENT_BITS);
  int64_t mantissa_bits = tv_node_integer(in->node, TV_ATTR_MANTISSA_BITS);
  TV_REQUIRE(in, exponent_bits >= 1 && exponent_bits <= INT32_MAX, "`exponent_bits` must be 1 or more");
  TV_REQUIRE(in, mantissa_bits >= 0 && mantissa_bits <= INT32_MAX, "`mantissa_bits` must be 0 or more");
  tv_rule_elementwise(in);
}

void tv_rule_select(tv_inference *in) {
  const tv_type *predicate = tv_operand_type(in, 0);
  TV_REQUIRE(in, predicate->element == TV_BOOL, "operand 0 must be of type i1");
  tv_shape shape = uniform_shape(in, 1);
  if (predicate->rank)
    shape = tv_common_shape(in, 0, 3);
  infer_bounded(in, tv_operand_type(in, 1)->element, &shape);
}

void tv_rule_clamp(tv_inference *in) {
  for (int limit = 0; limit <= 2; limit += 2) {
    const tv_type *type = tv_operand_type(in, limit);
    tv_require_same_element(in, 1, limit);
    TV_REQUIRE(in, type->rank == 0 || tv_types_compatible(type, tv_operand_type(in, 1)),
               "operand %d must be a scalar or have the shape of operand 1", limit);
  }
  tv_infer_type(in, tv_operand_type(in, 1));
}

// The narrower of the two types has one more axis, over the pieces of a wide element.
void tv_rule_bitcast_convert(tv_inference *in) {
  const tv_type *operand = tv_operand_type(in, 0);
  tv_element element = tv_declared_type(in, 0)->element;
  int from = tv_elements[operand->element].bits;
  int to = tv_elements[element].bits;
  TV_REQUIRE(in,
             tv_is_complex(operand->element) == tv_is_complex(element) && (from % to == 0 || to % from == 0),
             "the bits of %s cannot be regrouped as %s", tv_elements[operand->element].name,
             tv_elements[element].name);
  tv_shape shape = tv_shape_of(operand);
  if (to < from) {
    tv_append_size(in, &shape, from / to);
  } else if (to > from) {
    TV_REQUIRE(in, shape.rank > 0 && tv_sizes_agree(shape.dims[shape.rank - 1], to / from),
               "the operand's last dimension must be %d", to / from);
    shape.rank--;
  }
  tv_infer_array(in, element, &shape);
}
