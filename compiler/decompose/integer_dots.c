// Packs small integers for the target's dot instructions (base/integer_dots.h). Neighbours along one summed
// axis go into one i32, before any window view is taken:
//
//   matmul(a: i8[m, k], b: i8[k, n])   =>   matmul(a': i32[m, k / 4], b': i32[k / 4, n]) {integer_dot}
//
// Where the instruction takes bytes of the other signedness, an operand is offset by 128, and the sums of the
// other one compensate: a * b = a * (b + 128) - 128 * a.
#include "compiler/cost/matmul.h"
#include "compiler/decompose/contraction.h"

#include <math.h>

static bool holds(tv_element wide, tv_element element) {
  int spare_bits = tv_elements[wide].bits - tv_elements[element].bits;
  return tv_is_integer(element) &&
         (tv_is_signed(element) == tv_is_signed(wide) ? spare_bits >= 0
                                                      : tv_is_signed(wide) && spare_bits > 0);
}

static bool is_view(const tv_value *value) {
  return tv_defined_by(value, TV_OP_VIEW) || tv_defined_by(value, TV_OP_RESHAPE);
}

// The mantissa must be long enough, and the range must reach both ends, which that of f6E2M3FN does not.
static bool float_holds(tv_element wide, tv_element element) {
  int bits = tv_elements[element].bits;
  double least = tv_is_signed(element) ? -ldexp(1, bits - 1) : 0, most = least + ldexp(1, bits) - 1;
  return tv_is_integer(element) && bits <= tv_elements[wide].mantissa_bits + 1 &&
         tv_decode_real(wide, tv_encode_real(wide, least)) == least &&
         tv_decode_real(wide, tv_encode_real(wide, most)) == most;
}

// Whether it is a conversion of integers that keeps their values.
static bool widens_integers(const tv_value *value) {
  if (!tv_defined_by(value, TV_OP_CONVERT))
    return false;
  tv_element from = tv_operand(value->node, 0)->type->element, to = value->type->element;
  return tv_is_float(to) ? float_holds(to, from) : tv_is_integer(to) && holds(to, from);
}

static tv_element narrowest_element(const tv_value *value) {
  while (is_view(value) || widens_integers(value))
    value = tv_operand(value->node, 0);
  return value->type->element;
}

static tv_value *without_widening(tv_graph_builder *graph, tv_value *value) {
  if (narrowest_element(value) == value->type->element)
    return value;
  tv_value *source = without_widening(graph, tv_operand(value->node, 0));
  if (!is_view(value))
    return source;
  tv_dims dims = tv_dims_of(value->type);
  if (value->node->op == TV_OP_RESHAPE)
    return tv_g_reshape(graph, source, &dims);
  tv_dims strides = tv_dims_from(tv_node_integers(value->node, TV_ATTR_STRIDES));
  return tv_g_view(graph, source, &dims, &strides, tv_node_integer(value->node, TV_ATTR_OFFSET));
}

// The operand is seen as [blocks, terms, stride], and becomes [blocks, stride]. So every other axis must step
// by whole blocks, or stay within the first part of one.
static bool can_pack(const tv_contraction *sum, int side, const tv_contraction_axis *packed, int terms) {
  int64_t stride = packed->strides[side];
  if (stride <= 0 || sum->operands[side]->type->count % (terms * stride))
    return false;
  int64_t reach = sum->offsets[side] % (terms * stride);
  for (const tv_contraction_axis *axis = sum->axes.items; axis < sum->axes.items + sum->axes.count; axis++) {
    if (axis == packed || axis->strides[side] % (terms * stride) == 0)
      continue;
    if (axis->strides[side] < 0)
      return false;
    reach += (axis->size - 1) * axis->strides[side];
  }
  return reach < stride;
}

static tv_contraction_axis *find_packed_axis(const tv_contraction *sum, int terms) {
  for (int i = sum->axes.count - 1; i >= 0; i--) {
    tv_contraction_axis *axis = &sum->axes.items[i];
    if (axis->role == TV_ROLE_SUMMED && axis->size >= TV_MIN_INTEGER_DOT_SIDE && axis->size % terms == 0 &&
        can_pack(sum, TV_LHS, axis, terms) && can_pack(sum, TV_RHS, axis, terms))
      return axis;
  }
  return NULL;
}

// `flips` are the bits that are inverted in each word.
static void pack(tv_graph_builder *graph, tv_contraction *sum, int side, int64_t stride, uint32_t flips) {
  int terms = tv_integer_dots[sum->integer_dot].terms, bits = 32 / terms;
  tv_value *operand = without_widening(graph, sum->operands[side]), *words = NULL;
  for (int i = 0; i < terms; i++) {
    tv_value *part = tv_g_view(graph, operand, TV_DIMS(operand->type->count / (terms * stride), stride),
                               TV_DIMS(terms * stride, 1), i * stride);
    part = tv_g_convert(graph, tv_g_convert(graph, part, tv_integer_element(bits, false)), TV_I32);
    if (i)
      part = tv_g_binary(graph, TV_OP_SHIFT_LEFT, part, tv_g_splat(graph, part->type, i * bits));
    words = i ? tv_g_binary(graph, TV_OP_OR, words, part) : part;
  }
  TV_CHECK(graph->arena, words);
  sum->operands[side] =
      flips ? tv_g_binary(graph, TV_OP_XOR, words, tv_g_splat_bits(graph, words->type, flips)) : words;
  sum->offsets[side] -= sum->offsets[side] / (terms * stride) * (terms - 1) * stride;
  for (int i = 0; i < sum->axes.count; i++)
    if (sum->axes.items[i].strides[side] % (terms * stride) == 0)
      sum->axes.items[i].strides[side] /= terms;
}

// `factor` times the sums of one operand, for each element of the result.
static tv_value *scaled_sums(tv_graph_builder *graph, const tv_contraction *sum, int side, int factor) {
  tv_dims dims = {0}, strides = {0}, summed = {0}, result_dims = {0}, places = {0};
  for (const tv_contraction_axis *axis = sum->axes.items; axis < sum->axes.items + sum->axes.count; axis++) {
    if (axis->role != (tv_axis_role)(1 - side)) {
      tv_dims_add(axis->role == TV_ROLE_SUMMED ? &summed : &places,
                  axis->role == TV_ROLE_SUMMED ? dims.count : result_dims.count);
      tv_dims_add(&dims, axis->size);
      tv_dims_add(&strides, axis->strides[side]);
    }
    if (axis->role != TV_ROLE_SUMMED)
      tv_dims_add(&result_dims, axis->size);
  }
  tv_value *terms =
      tv_g_view(graph, without_widening(graph, sum->operands[side]), &dims, &strides, sum->offsets[side]);
  tv_value *sums = tv_g_reduce(graph, TV_OP_ADD, tv_g_convert(graph, terms, TV_I32), NULL, &summed);
  sums = tv_g_binary(graph, TV_OP_MULTIPLY, sums,
                     tv_g_splat_bits(graph, sums->type, tv_encode_integer(TV_I32, factor)));
  return tv_g_broadcast(graph, sums, &result_dims, &places);
}

// Whether the operands suit the instruction, if that of `offset_side` is offset. That may be -1, for neither.
static bool suits(const tv_contraction *sum, tv_integer_dot dot, int offset_side) {
  for (int side = TV_LHS; side <= TV_RHS; side++) {
    tv_element wanted = tv_integer_dots[dot].elements[side];
    if (side == offset_side && tv_elements[wanted].bits != 8)
      return false;
    if (!holds(side == offset_side ? tv_integer_element(8, !tv_is_signed(wanted)) : wanted,
               narrowest_element(sum->operands[side])))
      return false;
  }
  return (sum->target->hardware.integer_dots >> dot & 1) && find_packed_axis(sum, tv_integer_dots[dot].terms);
}

// A float sum may be computed in integers if those cannot overflow. It is then exact, and rounds once.
static bool fits_i32(const tv_contraction *sum) {
  int bits = tv_elements[narrowest_element(sum->operands[TV_LHS])].bits +
             tv_elements[narrowest_element(sum->operands[TV_RHS])].bits;
  return bits < 31 && tv_size_of_role(sum, TV_ROLE_SUMMED) <= INT64_C(1) << (31 - bits);
}

tv_value *tv_pack_for_integer_dot(tv_graph_builder *graph, tv_contraction *sum, tv_element accumulator) {
  int64_t sizes[2] = {tv_size_of_role(sum, TV_ROLE_LHS), tv_size_of_role(sum, TV_ROLE_RHS)};
  if (tv_min(sizes[TV_LHS], sizes[TV_RHS]) < TV_MIN_INTEGER_DOT_SIDE ||
      (accumulator != TV_I32 && (accumulator != TV_F32 || !fits_i32(sum))))
    return NULL;
  // More terms come first, then no offset, and then the offset that leaves the smaller operand to be summed.
  int larger = sizes[TV_RHS] >= sizes[TV_LHS], offset_side = -1;
  const int offset_sides[] = {-1, larger, 1 - larger};
  for (int i = 0; i < TV_COUNT_OF(offset_sides); i++) {
    for (tv_integer_dot dot = TV_NO_DOT; dot < TV_INTEGER_DOT_COUNT; dot++) {
      if (tv_integer_dots[dot].terms > tv_integer_dots[sum->integer_dot].terms &&
          suits(sum, dot, offset_sides[i])) {
        sum->integer_dot = dot;
        offset_side = offset_sides[i];
      }
    }
  }
  if (!sum->integer_dot)
    return NULL;
  const tv_integer_dot_info *info = &tv_integer_dots[sum->integer_dot];
  tv_value *compensation =
      offset_side < 0
          ? NULL
          : scaled_sums(graph, sum, 1 - offset_side, tv_is_signed(info->elements[offset_side]) ? 128 : -128);
  tv_contraction_axis *axis = find_packed_axis(sum, info->terms);
  for (int side = TV_LHS; side <= TV_RHS; side++) {
    int64_t stride = axis->strides[side];
    pack(graph, sum, side, stride, side == offset_side ? 0x80808080 : 0);
  }
  axis->size /= info->terms;
  return compensation;
}
