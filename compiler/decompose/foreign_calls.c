// Lowers a custom call in the form of XLA's FFI to a host call. Its arrays are transposed to the layouts that
// it asks for, and empty ones are left out. Later passes may change the others' types, so the call records
// the types that the handler expects:
//
//   custom_call @f(x) {operand_layouts = [[0, 1]]}   =>   ffi_call(transpose(x)) {target = "f"}
#include "compiler/decompose/passes.h"
#include "compiler/read/text/parser.h"
#include "compiler/rewrite/rewrite.h"

#include <string.h>

static bool is_foreign(const tv_node *node) {
  return node->op == TV_OP_CUSTOM_CALL &&
         (strcmp(tv_node_string(node, TV_ATTR_API_VERSION), "API_VERSION_TYPED_FFI") == 0 ||
          tv_attributes_find(&node->attributes, "mhlo.backend_config"));
}

static const tv_attribute *find_config(const tv_graph_builder *graph, const tv_node *node) {
  const tv_attribute *config = tv_attributes_find(&node->attributes, "mhlo.backend_config");
  if (!config)
    config = tv_node_attribute(node, TV_ATTR_BACKEND_CONFIG);
  if (!config || (config->kind == TV_ATTRIBUTE_STRING && config->string.length == 0))
    return tv_dictionary_attribute(graph->arena, (tv_attributes){0});
  if (config->kind == TV_ATTRIBUTE_STRING)
    config = tv_parse_embedded(graph->types, config->string.data, config->string.length);
  if (!config || config->kind != TV_ATTRIBUTE_DICTIONARY)
    tv_refuse_node(graph->arena, node, "the backend_config of an FFI call must be a dictionary");
  return config;
}

static tv_attribute_list list_of(const tv_node *node, tv_list_key key) {
  const tv_attribute *list = tv_node_attribute(node, key);
  return list ? list->list : (tv_attribute_list){0};
}

// The array's axes from the outermost in memory to the innermost.
static tv_dims order_in_memory(const tv_node *node, tv_list_key layouts_key, int index, const tv_type *type) {
  tv_attribute_list layouts = list_of(node, layouts_key);
  const tv_tensor *layout = index < layouts.count ? &layouts.items[index]->tensor : NULL;
  tv_dims order = {.count = type->rank};
  for (int axis = 0; axis < type->rank; axis++)
    order.items[axis] = layout && layout->type->count == type->rank
                            ? (int64_t)tv_tensor_bits(layout, type->rank - 1 - axis)
                            : axis;
  return order;
}

static tv_dims inverse_of(const tv_dims *order) {
  tv_dims inverse = {.count = order->count};
  for (int axis = 0; axis < order->count; axis++)
    inverse.items[order->items[axis]] = axis;
  return inverse;
}

static tv_value *reorder(tv_graph_builder *graph, tv_value *value, const tv_dims *order) {
  for (int axis = 0; axis < order->count; axis++)
    if (order->items[axis] != axis)
      return tv_g_transpose(graph, value, order);
  return value;
}

static const tv_type *reordered_type(tv_graph_builder *graph, const tv_type *type, const tv_dims *order) {
  tv_dims dims = {.count = order->count};
  for (int axis = 0; axis < order->count; axis++)
    dims.items[axis] = type->dims[order->items[axis]];
  return tv_g_type(graph, type->element, &dims);
}

// Returns whether there is a token among them.
static bool declare(tv_arena *arena, const tv_node *node, const tv_values *values, tv_attribute_list *types) {
  bool has_token = false;
  for (int i = 0; i < values->count; i++) {
    const tv_type *type = values->items[i]->type;
    bool is_token = type->element == TV_TOKEN;
    if (type->count == TV_DYNAMIC ||
        (tv_elements[type->element].bits < 8 && type->element != TV_BOOL && !is_token))
      tv_refuse_node(arena, node, "an FFI call cannot take or give %s; use a fixed shape, and 8 bits or more",
                     tv_type_name(arena, type));
    has_token |= is_token;
    TV_PUSH(arena, types, tv_type_attribute(arena, type));
  }
  return has_token;
}

// The operand whose memory a result takes over, or -1.
static int aliased_operand(tv_arena *arena, const tv_node *node, int result) {
  tv_attribute_list aliases = list_of(node, TV_ATTR_OUTPUT_OPERAND_ALIASES);
  for (int i = 0; i < aliases.count; i++) {
    const tv_attributes *alias = &aliases.items[i]->dictionary;
    tv_integers path = tv_attributes_find(alias, "output_tuple_indices")->integers;
    int operand = (int)tv_attributes_find(alias, "operand_index")->integer;
    if ((path.count ? path.items[0] : 0) != result)
      continue;
    if (path.count > 1 || tv_attributes_find(alias, "operand_tuple_indices")->integers.count ||
        operand >= node->operands.count || tv_operand(node, operand)->type != tv_result(node, result)->type)
      tv_refuse_node(arena, node, "an FFI call can alias only arrays of one type that are in no inner tuple");
    return operand;
  }
  return -1;
}

static bool expand(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  if (!is_foreign(node))
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  tv_arena *arena = graph->arena;
  tv_attribute_list types = {0};
  bool has_token = declare(arena, node, &node->operands, &types);
  has_token |= declare(arena, node, &node->results, &types);

  tv_values passed = {0};
  int *passed_indices = TV_NEW_ARRAY(arena, int, node->operands.count); // among those passed
  for (int i = 0; i < node->operands.count; i++) {
    tv_dims order = order_in_memory(node, TV_ATTR_OPERAND_LAYOUTS, i, operands[i]->type);
    passed_indices[i] = passed.count;
    if (tv_type_bytes(operands[i]->type))
      TV_PUSH(arena, &passed, reorder(graph, operands[i], &order));
  }
  tv_node *call = tv_g_node(graph, TV_OP_FFI_CALL, passed.items, passed.count);
  TV_LIST(int64_t) aliases = {0};
  for (int i = 0; i < node->results.count; i++) {
    const tv_type *type = tv_result(node, i)->type;
    if (!tv_type_bytes(type)) {
      results[i] = tv_g_splat_bits(graph, type, 0);
      continue;
    }
    tv_dims order = order_in_memory(node, TV_ATTR_RESULT_LAYOUTS, i, type), inverse = inverse_of(&order);
    results[i] = reorder(graph, tv_g_result(graph, call, reordered_type(graph, type, &order)), &inverse);
    int operand = aliased_operand(arena, node, i);
    TV_PUSH(arena, &aliases, operand < 0 ? -1 : passed_indices[operand]);
  }

  tv_g_set_integer(graph, call, TV_ATTR_HAS_SIDE_EFFECT,
                   has_token || tv_node_integer(node, TV_ATTR_HAS_SIDE_EFFECT));
  tv_g_set_string(graph, call, TV_ATTR_TARGET, tv_node_string(node, TV_ATTR_CALL_TARGET_NAME));
  tv_g_set_integer(graph, call, TV_ATTR_DECLARED_OPERAND_COUNT, node->operands.count);
  tv_node_set(arena, call, TV_ATTR_DECLARED_TYPES, tv_list_attribute(arena, types));
  tv_node_set(arena, call, TV_ATTR_CONFIG, find_config(graph, node));
  tv_node_set(arena, call, TV_ATTR_ALIASES, tv_integers_attribute(arena, aliases.items, aliases.count));
  return true;
}

tv_module *tv_expand_foreign_calls(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_any_node(tv_module_entry(module)->body, is_foreign) ? tv_rewrite(module, expand, NULL) : NULL;
}
