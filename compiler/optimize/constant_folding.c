// Constant folding by the interpreter, of ops whose results are exact or correctly rounded, and so have the
// bits that a kernel would give. Loop bounds, indices, exponents and random keys arrive as such arithmetic:
//
//   gather([10, 20, 30], add([0, 1], [1, 1]))   =>   [20, 30]
//
// Views and iotas stay as they are, since they cost less than a constant. Other work on constants is left to
// the setup (compiler/schedule/precompute.c).
#include "compiler/optimize/constant_folding.h"

#include "compiler/cost/constants.h"
#include "compiler/ir/interpreter/interpreter.h"
#include "compiler/rewrite/reducer.h"

#include <float.h>
#include <math.h>

enum { MOST_NESTED_VIEWS = 3 };

// Any other float is left to the device, which decides the bits of NaNs and whether subnormals are flushed.
static bool is_foldable(const tv_tensor *tensor) {
  tv_element element = tensor->type->element;
  if (element != TV_F32 && element != TV_F64)
    return !tv_is_float(element);
  for (int64_t i = 0; i < (tensor->is_splat ? 1 : tensor->type->count); i++) {
    double size = fabs(tv_decode_real(element, tv_tensor_bits(tensor, i)));
    if (size != 0 && !(size >= (element == TV_F32 ? FLT_MIN : DBL_MIN)))
      return false;
  }
  return true;
}

static bool is_exact(tv_op op, const tv_value *operand) {
  static const bool on_floats[TV_OP_COUNT] = {
      [TV_OP_ABS] = true,      [TV_OP_ADD] = true,     [TV_OP_BITCAST_CONVERT] = true, [TV_OP_CEIL] = true,
      [TV_OP_COMPARE] = true,  [TV_OP_CONVERT] = true, [TV_OP_DIVIDE] = true,          [TV_OP_FLOOR] = true,
      [TV_OP_MAXIMUM] = true,  [TV_OP_MINIMUM] = true, [TV_OP_MULTIPLY] = true,        [TV_OP_NEGATE] = true,
      [TV_OP_SUBTRACT] = true, [TV_OP_SQRT] = true};
  return tv_ops[op].op_class == TV_CLASS_ELEMENTWISE && op != TV_OP_COPY &&
         (on_floats[op] || !tv_is_float(operand->type->element));
}

// The node, on operands and with a result of these types.
static tv_tensor evaluate(tv_graph_builder *graph, const tv_node *node, const tv_tensor *inputs,
                          const tv_type *type) {
  tv_graph_builder scratch = tv_g_region(graph);
  for (int i = 0; i < node->operands.count; i++)
    tv_g_parameter(&scratch, inputs[i].type);
  tv_node *copy = tv_g_node(&scratch, node->op, scratch.block->parameters.items, node->operands.count);
  copy->attributes = node->attributes;
  copy->regions = node->regions;
  tv_g_result(&scratch, copy, type);
  tv_tensor output;
  tv_status *failure = tv_interpret_node(graph->arena, copy, inputs, &output);
  if (failure)
    tv_arena_escape(graph->arena, failure);
  return output;
}

tv_value *tv_fold_splats(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands) {
  uint64_t bits[3];
  tv_tensor inputs[3];
  if (node->operands.count == 0 || !is_exact(node->op, operands[0]))
    return NULL;
  for (int i = 0; i < node->operands.count; i++) {
    if (!tv_is_splat(operands[i], &bits[i]))
      return NULL;
    inputs[i] = (tv_tensor){tv_scalar_type(graph->types, operands[i]->type->element), &bits[i], true};
    if (!is_foldable(&inputs[i]))
      return NULL;
  }
  const tv_type *type = tv_result(node, 0)->type;
  tv_tensor output = evaluate(graph, node, inputs, tv_scalar_type(graph->types, type->element));
  return is_foldable(&output) ? tv_g_splat_bits(graph, type, tv_tensor_bits(&output, 0)) : NULL;
}

static bool is_small(const tv_value *value) {
  return value->type->count > 0 && value->type->count <= TV_MAX_FOLDED_ELEMENTS;
}

// The constant or iota of which the value is a view, or NULL.
static const tv_node *known_source(const tv_value *value) {
  for (int views = 0; views <= MOST_NESTED_VIEWS && value->node && is_small(value); views++) {
    if (value->node->op == TV_OP_CONSTANT || value->node->op == TV_OP_IOTA)
      return value->node;
    if (value->node->op != TV_OP_VIEW && value->node->op != TV_OP_RESHAPE)
      break;
    value = tv_operand(value->node, 0);
  }
  return NULL;
}

static tv_tensor tensor_of(tv_graph_builder *graph, const tv_value *known) {
  if (known->node->op == TV_OP_CONSTANT)
    return *tv_node_tensor(known->node, TV_ATTR_VALUE);
  tv_tensor input =
      known->node->operands.count ? tensor_of(graph, tv_operand(known->node, 0)) : (tv_tensor){0};
  return evaluate(graph, known->node, &input, known->type);
}

// A sum of floats is not among them, since its order decides how it rounds.
static bool gives_same_bits(const tv_node *node, tv_value *const *operands) {
  tv_op reducer;
  switch (node->op) {
  case TV_OP_CONCATENATE:
  case TV_OP_DYNAMIC_UPDATE_SLICE:
  case TV_OP_GATHER:
  case TV_OP_PAD:
    return true;
  case TV_OP_REDUCE:
    return tv_match_reducer(node->regions.items[0], &reducer) &&
           (!tv_is_float(operands[0]->type->element) || reducer == TV_OP_MAXIMUM || reducer == TV_OP_MINIMUM);
  default:
    return node->operands.count > 0 && is_exact(node->op, operands[0]);
  }
}

static bool is_uniform(const tv_tensor *tensor) {
  for (int64_t i = 1; i < tensor->type->count; i++)
    if (tv_tensor_bits(tensor, i) != tv_tensor_bits(tensor, 0))
      return false;
  return true;
}

tv_value *tv_fold_arrays(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands) {
  if (!is_small(tv_result(node, 0)))
    return NULL;
  bool has_iota = false, has_table = false;
  for (int i = 0; i < node->operands.count; i++) {
    const tv_node *source = known_source(operands[i]);
    uint64_t bits;
    if (!source)
      return NULL;
    has_iota |= source->op == TV_OP_IOTA;
    has_table |= source->op == TV_OP_CONSTANT && !tv_is_splat(tv_result(source, 0), &bits);
  }
  bool is_index_pattern = has_iota && !has_table && node->op != TV_OP_REDUCE;
  if (is_index_pattern || !gives_same_bits(node, operands))
    return NULL;
  tv_tensor *inputs = TV_NEW_ARRAY(graph->arena, tv_tensor, node->operands.count);
  for (int i = 0; i < node->operands.count; i++) {
    inputs[i] = tensor_of(graph, operands[i]);
    if (!is_foldable(&inputs[i]))
      return NULL;
  }
  tv_tensor output = evaluate(graph, node, inputs, tv_result(node, 0)->type);
  if (!is_foldable(&output))
    return NULL;
  return is_uniform(&output) ? tv_g_splat_bits(graph, output.type, tv_tensor_bits(&output, 0))
                             : tv_g_constant(graph, output);
}
