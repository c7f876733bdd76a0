// The graph IR: SSA with StableHLO's structure, in one arena. Blocks hold nodes in order of execution, and a
// region may capture values of the enclosing blocks. Passes build a new graph; DCE edits one in place.
#ifndef TRIVET_COMPILER_IR_GRAPH_H
#define TRIVET_COMPILER_IR_GRAPH_H

#include "base/position.h"
#include "compiler/ir/attribute.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/type.h"
#include "program/plan/grid.h"

#include <string.h>

typedef struct tv_node tv_node;
typedef struct tv_block tv_block;

typedef struct {
  const tv_type *type;
  tv_node *node;   // NULL for a block's parameter
  tv_block *block; // where it is defined
  int index;       // among the node's results, or the block's parameters
  int id;          // dense within the module, for side tables
} tv_value;

typedef TV_LIST(tv_value *) tv_values;

struct tv_node {
  tv_op op;
  tv_position position;
  tv_values operands, results;
  tv_attributes attributes;
  TV_LIST(tv_block *) regions;
};

struct tv_block {
  tv_values parameters;
  TV_LIST(tv_node *) nodes;
  tv_values results; // the operands of its `return`, which is not a node
};

typedef struct {
  const char *name;
  tv_position position;
  tv_block *body;
  tv_attributes *parameter_attributes, *result_attributes;   // one for each
  bool has_bounded_results;                                  // as in a plan
  const tv_array_tiling *parameter_tilings, *result_tilings; // one for each; NULL if all are replicated
  const char *remarks;                                       // as in a plan
} tv_function;

typedef struct {
  tv_types *types; // shared by the modules of one compilation; holds the arena
  const char *name;
  tv_attributes attributes;
  TV_LIST(tv_function *) functions;
  int value_count;
  const tv_grid *grid; // set once the program has been read
} tv_module;

tv_module *tv_module_create(tv_types *types, const char *name);
// NULL when there is none.
tv_function *tv_module_find(const tv_module *module, const char *name);
// The function "main", or else the only function, or else NULL.
tv_function *tv_module_entry(const tv_module *module);

tv_block *tv_block_create(tv_module *module);
tv_value *tv_block_add_parameter(tv_module *module, tv_block *block, const tv_type *type);
// Appends a node with no operands, results, attributes or regions yet.
tv_node *tv_block_add_node(tv_module *module, tv_block *block, tv_op op, tv_position position);
tv_value *tv_node_add_result(tv_module *module, tv_block *block, tv_node *node, const tv_type *type);

static inline tv_value *tv_operand(const tv_node *node, int index) {
  return node->operands.items[index];
}

static inline tv_value *tv_result(const tv_node *node, int index) {
  return node->results.items[index];
}

// The node that defines `value` if its op is `op`, otherwise NULL.
static inline tv_node *tv_defined_by(const tv_value *value, tv_op op) {
  return value->node && value->node->op == op ? value->node : NULL;
}

// The attributes that ops.def declares, by their keys TV_ATTR_<NAME>. An optional one that is absent reads as
// 0, an empty list or "".
int64_t tv_node_integer(const tv_node *node, tv_integer_key key);
tv_integers tv_node_integers(const tv_node *node, tv_integers_key key);
const char *tv_node_string(const tv_node *node, tv_string_key key);
// These must be present.
double tv_node_real(const tv_node *node, tv_real_key key);
const tv_tensor *tv_node_tensor(const tv_node *node, tv_tensor_key key);
const tv_attribute_list *tv_node_list(const tv_node *node, tv_list_key key);
const tv_attributes *tv_node_dictionary(const tv_node *node, tv_dictionary_key key);
// By a key of any kind. The first gives NULL for an absent attribute, and the second checks that the op
// declares it.
const tv_attribute *tv_node_attribute(const tv_node *node, int key);
void tv_node_set(tv_arena *arena, tv_node *node, int key, const tv_attribute *value);

static inline void tv_append_values(tv_arena *arena, tv_values *to, const tv_values *from) {
  for (int i = 0; i < from->count; i++)
    TV_PUSH(arena, to, from->items[i]);
}

static inline bool tv_is_sharding_attribute(const char *name) {
  return strcmp(name, "sdy.sharding") == 0 || strcmp(name, "mhlo.sharding") == 0;
}

static inline bool tv_is_custom_call(const tv_node *node, const char *target) {
  return node->op == TV_OP_CUSTOM_CALL && strcmp(tv_node_string(node, TV_ATTR_CALL_TARGET_NAME), target) == 0;
}

// Whether it is a custom call that stands for an op with shapes as operands. The inliner turns the function
// that it calls, if any, into a region.
static inline bool tv_is_dynamic_op_call(const tv_node *node) {
  static const char prefix[] = "stablehlo.dynamic_";
  return node->op == TV_OP_CUSTOM_CALL &&
         strncmp(tv_node_string(node, TV_ATTR_CALL_TARGET_NAME), prefix, strlen(prefix)) == 0;
}

// The dictionary that configures a custom call, or NULL.
const tv_attributes *tv_call_settings(const tv_node *node);
bool tv_is_collective(const tv_node *node);

// Whether it may have a side effect, not counting the ops in its regions.
static inline bool tv_node_has_effect(const tv_node *node) {
  return tv_ops[node->op].op_class == TV_CLASS_EFFECT && !tv_is_collective(node) &&
         !tv_ops[node->op].is_pure &&
         (node->op != TV_OP_FFI_CALL || tv_node_integer(node, TV_ATTR_HAS_SIDE_EFFECT));
}

// "file:line:column: op: message".
TV_MUST_USE tv_status *tv_node_error(const tv_node *node, tv_code code, const char *format, ...)
    TV_PRINTF(3, 4) __attribute__((returns_nonnull));

#endif
