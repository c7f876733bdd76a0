#include "compiler/ir/graph.h"

#include <string.h>

tv_module *tv_module_create(tv_types *types, const char *name) {
  tv_module *module = TV_NEW(types->arena, tv_module);
  module->types = types;
  module->name = name;
  return module;
}

tv_function *tv_module_find(const tv_module *module, const char *name) {
  for (int i = 0; i < module->functions.count; i++)
    if (strcmp(module->functions.items[i]->name, name) == 0)
      return module->functions.items[i];
  return NULL;
}

tv_function *tv_module_entry(const tv_module *module) {
  return module->functions.count == 1 ? module->functions.items[0] : tv_module_find(module, "main");
}

tv_block *tv_block_create(tv_module *module) {
  return TV_NEW(module->types->arena, tv_block);
}

static tv_value *add_value(tv_module *module, tv_values *list, tv_block *block, tv_node *node,
                           const tv_type *type) {
  tv_value *value = TV_NEW(module->types->arena, tv_value);
  *value = (tv_value){type, node, block, list->count, module->value_count++};
  TV_PUSH(module->types->arena, list, value);
  return value;
}

tv_value *tv_block_add_parameter(tv_module *module, tv_block *block, const tv_type *type) {
  return add_value(module, &block->parameters, block, NULL, type);
}

tv_node *tv_block_add_node(tv_module *module, tv_block *block, tv_op op, tv_position position) {
  tv_node *node = TV_NEW(module->types->arena, tv_node);
  node->op = op;
  node->position = position;
  TV_PUSH(module->types->arena, &block->nodes, node);
  return node;
}

tv_value *tv_node_add_result(tv_module *module, tv_block *block, tv_node *node, const tv_type *type) {
  return add_value(module, &node->results, block, node, type);
}

const tv_attribute *tv_node_attribute(const tv_node *node, int key) {
  return tv_attributes_find(&node->attributes, tv_attribute_names[key]);
}

void tv_node_set(tv_arena *arena, tv_node *node, int key, const tv_attribute *value) {
  TV_CHECK(arena, tv_declared_attribute(node->op, tv_attribute_names[key]));
  tv_attributes_set(arena, &node->attributes, tv_attribute_names[key], value);
}

static const tv_attribute *find_of_kind(const tv_node *node, int key, tv_attribute_kind kind) {
  const tv_attribute *attribute = tv_node_attribute(node, key);
  return attribute && attribute->kind == kind ? attribute : NULL;
}

int64_t tv_node_integer(const tv_node *node, tv_integer_key key) {
  const tv_attribute *attribute = find_of_kind(node, key, TV_ATTRIBUTE_INTEGER);
  return attribute ? attribute->integer : 0;
}

tv_integers tv_node_integers(const tv_node *node, tv_integers_key key) {
  const tv_attribute *attribute = find_of_kind(node, key, TV_ATTRIBUTE_INTEGERS);
  return attribute ? attribute->integers : (tv_integers){0};
}

const char *tv_node_string(const tv_node *node, tv_string_key key) {
  const tv_attribute *attribute = find_of_kind(node, key, TV_ATTRIBUTE_STRING);
  return attribute ? attribute->string.data : "";
}

double tv_node_real(const tv_node *node, tv_real_key key) {
  return tv_node_attribute(node, key)->real;
}

const tv_tensor *tv_node_tensor(const tv_node *node, tv_tensor_key key) {
  return &tv_node_attribute(node, key)->tensor;
}

const tv_attribute_list *tv_node_list(const tv_node *node, tv_list_key key) {
  return &tv_node_attribute(node, key)->list;
}

const tv_attributes *tv_node_dictionary(const tv_node *node, tv_dictionary_key key) {
  return &tv_node_attribute(node, key)->dictionary;
}

tv_status *tv_node_error(const tv_node *node, tv_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tv_status *status = tv_error_v(code, format, arguments);
  va_end(arguments);

  const tv_position *at = &node->position;
  const char *op = tv_ops[node->op].name;
  if (!at->file)
    return tv_status_annotate(status, "%s", op);
  return tv_status_annotate(status, "%s:%d:%d: %s", at->file, at->line, at->column, op);
}

const tv_attributes *tv_call_settings(const tv_node *node) {
  const tv_attribute *config = tv_attributes_find(&node->attributes, "mhlo.backend_config");
  if (!config)
    config = tv_node_attribute(node, TV_ATTR_BACKEND_CONFIG);
  return config && config->kind == TV_ATTRIBUTE_DICTIONARY ? &config->dictionary : NULL;
}

bool tv_is_collective(const tv_node *node) {
  switch (node->op) {
  case TV_OP_ALL_GATHER:
  case TV_OP_ALL_REDUCE:
  case TV_OP_ALL_TO_ALL:
  case TV_OP_COLLECTIVE_BROADCAST:
  case TV_OP_COLLECTIVE_PERMUTE:
  case TV_OP_REDUCE_SCATTER:
    return true;
  default:
    return tv_is_custom_call(node, "ragged_all_to_all");
  }
}
