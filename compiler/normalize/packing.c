// Buffers hold elements of 4 and 2 bits packed, while inside a program they take a byte each. So a parameter
// or a large constant becomes words and an unpack, which fuses like any view, and a result is packed:
//
//   func(x: i4[3, 16]) { return f(x) }   =>   func(x: u32[3, 2]) { return pack(f(unpack(x))) }
#include "compiler/normalize/packing.h"

#include "base/integers.h"
#include "compiler/cost/constants.h"
#include "compiler/normalize/passes.h"
#include "compiler/rewrite/rewrite.h"

static bool is_packed(const tv_type *type) {
  return type->count > 0 && tv_is_packed(type->element);
}

static int fields_in(tv_element word, tv_element element) {
  return tv_elements[word].bits / tv_elements[element].bits;
}

// The widest words that the array fills. They keep its other axes if they divide the last.
static const tv_type *type_of_words(tv_graph_builder *graph, const tv_type *type) {
  tv_element word = type->count % fields_in(TV_U32, type->element) ? TV_U8 : TV_U32;
  int fields = fields_in(word, type->element);
  tv_dims dims = tv_dims_of(type);
  if (!dims.count || dims.items[dims.count - 1] % fields)
    return tv_g_type(graph, word, TV_DIMS(tv_ceil_divide(type->count, fields)));
  dims.items[dims.count - 1] /= fields;
  return tv_g_type(graph, word, &dims);
}

static tv_value *unpack(tv_graph_builder *graph, tv_value *words, const tv_type *type) {
  return tv_g_result(graph, tv_g_node(graph, TV_OP_UNPACK, &words, 1), type);
}

static bool follows_transpose(const tv_value *value, int steps) {
  const tv_node *node = value->node;
  if (!node || node->op == TV_OP_TRANSPOSE)
    return node != NULL;
  for (int i = 0; steps && tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && i < node->operands.count; i++)
    if (follows_transpose(tv_operand(node, i), steps - 1))
      return true;
  return false;
}

static tv_value *pack(tv_graph_builder *graph, tv_value *value, const tv_type *type) {
  if (tv_defined_by(value, TV_OP_UNPACK) && tv_operand(value->node, 0)->type == type)
    return tv_operand(value->node, 0);
  int bits = tv_elements[value->type->element].bits, fields = fields_in(type->element, value->type->element);
  value = tv_g_bitcast(graph, value, tv_integer_element(bits, false));
  int64_t spare = type->count * fields - value->type->count;
  // With an odd count, bytes straddle the rows on both sides of a transpose, which hides it from the loops.
  enum { MOST_STEPS = 8 };
  if (spare && follows_transpose(value, MOST_STEPS))
    value = tv_g_unary(graph, TV_OP_COPY, value);
  if (spare)
    value = tv_g_pad(graph, tv_g_reshape(graph, value, TV_DIMS(value->type->count)),
                     tv_g_splat_bits(graph, tv_scalar_type(graph->types, value->type->element), 0),
                     TV_DIMS(0), TV_DIMS(spare), NULL);
  tv_value *words = NULL;
  for (int field = 0; field < fields; field++) {
    tv_value *part = tv_g_view(graph, value, TV_DIMS(type->count), TV_DIMS(fields), field);
    part = tv_g_convert(graph, part, type->element);
    if (field)
      part = tv_g_binary(graph, TV_OP_SHIFT_LEFT, part, tv_g_splat(graph, part->type, field * bits));
    words = field ? tv_g_binary(graph, TV_OP_OR, words, part) : part;
  }
  tv_dims dims = tv_dims_of(type);
  return tv_g_reshape(graph, words, &dims);
}

tv_value *tv_g_access_packed(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands) {
  if (!tv_defined_by(operands[0], TV_OP_UNPACK))
    return NULL;
  bool is_update = node->op == TV_OP_DYNAMIC_UPDATE_SLICE;
  tv_value *words = tv_operand(operands[0]->node, 0);
  const tv_type *whole = operands[0]->type, *part = is_update ? operands[1]->type : tv_result(node, 0)->type;
  int last = whole->rank - 1;
  if (last < 1 || words->type->rank != whole->rank || part->dims[last] != whole->dims[last] || !part->count)
    return NULL;
  tv_dims dims = tv_dims_of(part);
  dims.items[last] = words->type->dims[last];
  if (!is_update)
    return unpack(graph, tv_g_dynamic_slice(graph, words, operands + 1, &dims), part);
  tv_value **packed = TV_COPY_ARRAY(graph->arena, tv_value *, operands, node->operands.count);
  packed[0] = words;
  packed[1] = pack(graph, operands[1], tv_g_type(graph, words->type->element, &dims));
  return unpack(graph,
                tv_g_result(graph, tv_g_node(graph, node->op, packed, node->operands.count), words->type),
                whole);
}

static bool is_large_packed_constant(const tv_node *node) {
  return node->op == TV_OP_CONSTANT && is_packed(tv_result(node, 0)->type) &&
         !tv_node_tensor(node, TV_ATTR_VALUE)->is_splat &&
         tv_result(node, 0)->type->count >= TV_MIN_PACKED_CONSTANT_ELEMENTS;
}

static bool pack_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  if (node->op == TV_OP_DYNAMIC_UPDATE_SLICE)
    return (results[0] = tv_g_access_packed(graph, node, operands)) != NULL;
  if (!is_large_packed_constant(node))
    return false;
  tv_tensor tensor = *tv_node_tensor(node, TV_ATTR_VALUE);
  const tv_type *type = tv_result(node, 0)->type;
  tensor.type = type_of_words(graph, type);
  uint8_t *bytes = tv_arena_allocate(graph->arena, (size_t)tv_type_bytes(tensor.type), 1);
  tv_pack_elements(type->element, bytes, tensor.data, type->count);
  tensor.data = bytes;
  results[0] = unpack(graph, tv_g_constant(graph, tensor), type);
  return true;
}

static bool any_is_packed(const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    if (is_packed(values->items[i]->type))
      return true;
  return false;
}

tv_module *tv_pack_narrow_arrays(const tv_module *module, const tv_target *target) {
  (void)target;
  const tv_block *body = tv_module_entry(module)->body;
  if (!any_is_packed(&body->parameters) && !any_is_packed(&body->results) &&
      !tv_any_node(body, is_large_packed_constant))
    return NULL;
  tv_rewriter rewriter = tv_rewrite_begin(module, pack_node, NULL);
  tv_graph_builder *graph = &rewriter.graph;
  *graph = tv_g_region(graph);
  tv_value **arguments = TV_NEW_ARRAY(graph->arena, tv_value *, body->parameters.count);
  tv_value **results = TV_NEW_ARRAY(graph->arena, tv_value *, body->results.count);
  for (int i = 0; i < body->parameters.count; i++) {
    const tv_type *type = body->parameters.items[i]->type;
    arguments[i] = is_packed(type) ? unpack(graph, tv_g_parameter(graph, type_of_words(graph, type)), type)
                                   : tv_g_parameter(graph, type);
  }
  tv_rewrite_inline(&rewriter, body, arguments, results);
  for (int i = 0; i < body->results.count; i++)
    if (is_packed(results[i]->type))
      results[i] = pack(graph, results[i], type_of_words(graph, results[i]->type));
  return tv_rewrite_end(&rewriter, tv_g_return(graph, results, body->results.count));
}
