// Walks every function for scopes and types, and then the graph of calls for cycles, depth and size.
#include "compiler/ir/verify.h"

#include "compiler/ir/rules.h"

#include <string.h>

enum { MAX_OPERANDS_SHOWN = 6 };

typedef struct {
  const tv_node *node;
  const char *callee;
  int depth; // of the regions around it
} call_site;

typedef struct {
  TV_LIST(call_site) calls;
  // Of its own body; once `is_measured`, of its calls too.
  int depth;
  int64_t op_count;
  bool is_open, is_measured;
} function_facts;

typedef struct {
  const tv_module *module;
  tv_arena *arena;
  tv_map functions, facts;  // by name
  const tv_value **visible; // by id
  bool *was_defined;
  const tv_node *node; // the one to blame
} verifier;

#define REQUIRE(check, condition, ...)                                                                       \
  ((condition) ? (void)0 : tv_arena_escape((check)->arena, tv_error(TV_INVALID_ARGUMENT, __VA_ARGS__)))

static bool has_valid_id(const verifier *check, const tv_value *value) {
  return value && value->id >= 0 && value->id < check->module->value_count;
}

static void define(verifier *check, tv_values values, const tv_block *block, const tv_node *node) {
  for (int i = 0; i < values.count; i++) {
    const tv_value *value = values.items[i];
    REQUIRE(check, has_valid_id(check, value) && !check->was_defined[value->id],
            "a value is defined twice, or belongs to another module");
    REQUIRE(check, value->block == block && value->node == node && value->index == i,
            "a value does not point back to its definition");
    check->visible[value->id] = value;
    check->was_defined[value->id] = true;
  }
}

static void hide(verifier *check, tv_values values) {
  for (int i = 0; i < values.count; i++)
    check->visible[values.items[i]->id] = NULL;
}

static void require_visible(const verifier *check, const char *what, tv_values values) {
  for (int i = 0; i < values.count; i++)
    REQUIRE(check,
            has_valid_id(check, values.items[i]) && check->visible[values.items[i]->id] == values.items[i],
            "%s %d is not defined before its use, in this block or one around it", what, i);
}

static void require_shallow(const verifier *check, int depth) {
  REQUIRE(check, depth <= TV_MAX_CALL_DEPTH, "calls and regions nest more than %d deep; use a loop instead",
          TV_MAX_CALL_DEPTH);
}

static void note_calls(verifier *check, function_facts *facts, const tv_node *node, int depth) {
  if (node->op == TV_OP_CALL || node->op == TV_OP_COMPOSITE) {
    const char *callee =
        tv_node_string(node, node->op == TV_OP_CALL ? TV_ATTR_CALLEE : TV_ATTR_DECOMPOSITION);
    TV_PUSH(check->arena, &facts->calls, (call_site){node, callee, depth});
  } else if (node->op == TV_OP_CUSTOM_CALL) {
    const tv_attribute *called = tv_node_attribute(node, TV_ATTR_CALLED_COMPUTATIONS);
    for (int i = 0; called && i < called->list.count; i++)
      TV_PUSH(check->arena, &facts->calls, (call_site){node, called->list.items[i]->string.data, depth});
  }
}

static void verify_results(const verifier *check, const tv_node *node) {
  tv_type_list inferred = tv_infer_results(check->module->types, &check->functions, node);
  for (int i = 0; i < inferred.count; i++)
    REQUIRE(check, tv_types_compatible(tv_result(node, i)->type, inferred.items[i]),
            "result %d must be %s, but is %s", i, tv_type_name(check->arena, inferred.items[i]),
            tv_type_name(check->arena, tv_result(node, i)->type));
}

static void verify_block(verifier *check, function_facts *facts, const tv_block *block, int depth) {
  const tv_node *owner = check->node;
  require_shallow(check, depth);
  if (facts->depth < depth)
    facts->depth = depth;
  define(check, block->parameters, block, NULL);
  for (int i = 0; i < block->nodes.count; i++) {
    const tv_node *node = block->nodes.items[i];
    check->node = node;
    require_visible(check, "operand", node->operands);
    for (int region = 0; region < node->regions.count; region++)
      verify_block(check, facts, node->regions.items[region], depth + 1);
    verify_results(check, node);
    note_calls(check, facts, node, depth);
    facts->op_count += node->results.count ? node->results.count : 1;
    define(check, node->results, block, node);
  }
  check->node = owner;
  require_visible(check, "returned value", block->results);
  hide(check, block->parameters);
  for (int i = 0; i < block->nodes.count; i++)
    hide(check, block->nodes.items[i]->results);
}

static function_facts *facts_of(const verifier *check, const char *name) {
  return tv_map_find(&check->facts, name, strlen(name));
}

static void measure_calls(verifier *check, function_facts *facts, int outer_depth) {
  if (facts->is_measured)
    return;
  require_shallow(check, outer_depth);
  facts->is_open = true;
  for (int i = 0; i < facts->calls.count; i++) {
    const call_site *call = &facts->calls.items[i];
    function_facts *callee = facts_of(check, call->callee);
    check->node = call->node;
    REQUIRE(check, !callee->is_open, "@%.200s calls itself, directly or not; use a loop instead",
            call->callee);
    measure_calls(check, callee, outer_depth + call->depth);
    if (facts->depth < call->depth + callee->depth)
      facts->depth = call->depth + callee->depth;
    check->node = call->node;
    require_shallow(check, facts->depth);
    facts->op_count += callee->op_count;
  }
  REQUIRE(check, facts->op_count <= TV_MAX_OPS,
          "the program has over %d ops once its calls are inlined; use a loop instead", TV_MAX_OPS);
  facts->is_open = false;
  facts->is_measured = true;
}

static tv_status *verify(void *context) {
  verifier *check = context;
  const tv_module *module = check->module;
  check->visible = TV_NEW_ARRAY(check->arena, const tv_value *, module->value_count);
  check->was_defined = TV_NEW_ARRAY(check->arena, bool, module->value_count);
  function_facts *facts = TV_NEW_ARRAY(check->arena, function_facts, module->functions.count);
  for (int i = 0; i < module->functions.count; i++) {
    tv_function *function = module->functions.items[i];
    size_t length = strlen(function->name);
    REQUIRE(check, !facts_of(check, function->name), "two functions are named @%.200s; rename one",
            function->name);
    *tv_map_place(check->arena, &check->functions, function->name, length) = function;
    *tv_map_place(check->arena, &check->facts, function->name, length) = &facts[i];
  }
  for (int i = 0; i < module->functions.count; i++)
    verify_block(check, &facts[i], module->functions.items[i]->body, 1);
  for (int i = 0; i < module->functions.count; i++)
    measure_calls(check, &facts[i], 0);
  return NULL;
}

typedef struct {
  const verifier *check;
  const tv_status *cause;
} failure;

static tv_status *blame_node(void *context) {
  const failure *failed = context;
  const tv_node *node = failed->check->node;
  tv_text operands = {.arena = failed->check->arena};
  for (int i = 0; i < node->operands.count && i < MAX_OPERANDS_SHOWN && tv_operand(node, i); i++)
    tv_text_printf(&operands, "%s%s",
                   i ? ", " : " (operands: ", tv_type_name(operands.arena, tv_operand(node, i)->type));
  if (operands.length)
    tv_text_printf(&operands, "%s)", node->operands.count > MAX_OPERANDS_SHOWN ? ", ..." : "");
  return tv_node_error(node, tv_status_code(failed->cause), "%s%s", tv_status_message(failed->cause),
                       tv_text_string(&operands));
}

tv_status *tv_verify_module(const tv_module *module) {
  verifier check = {.module = module, .arena = module->types->arena};
  tv_status *cause = tv_arena_run(check.arena, verify, &check);
  if (!cause || !check.node)
    return cause;
  tv_status *status = tv_arena_run(check.arena, blame_node, &(failure){&check, cause});
  tv_status_free(cause);
  return status;
}
