// Inlining. Flattens the program into its entry function. Also converts the custom calls that stand for ops,
// and removes sharding annotations unless the program is to be partitioned:
//
//   func @f(a) { return negate(a) }
//   y = sharding_constraint(call @f(x))   =>   y = negate(x)
#include "compiler/ir/rules.h"
#include "compiler/normalize/host_ops.h"
#include "compiler/normalize/mhlo_calls.h"
#include "compiler/normalize/passes.h"
#include "compiler/rewrite/rewrite.h"

#include <string.h>

typedef struct {
  tv_map functions;      // by name
  const char *call_name; // of the call that is being inlined, or NULL
} inliner;

static void inline_function(tv_rewriter *rewriter, const char *name, tv_value **operands,
                            tv_value **results) {
  inliner *state = rewriter->state;
  const tv_function *callee = tv_map_find(&state->functions, name, strlen(name));
  tv_rewrite_inline(rewriter, callee->body, operands, results);
}

// An inlined op's name is prefixed with that of its call: "max" becomes "jit(f)/encoder/jit(relu)/max".
static const char *full_name(tv_arena *arena, const char *call_name, const char *name) {
  enum { LONGEST = 255 };
  if (!call_name || !name)
    return name ? name : call_name;
  size_t call_length = strnlen(call_name, LONGEST), length = strnlen(name, LONGEST);
  if (call_length + length >= LONGEST)
    return call_name;
  char *full = TV_NEW_ARRAY(arena, char, call_length + length + 2);
  memcpy(full, call_name, call_length);
  full[call_length] = '/';
  memcpy(full + call_length + 1, name, length);
  return full;
}

static bool is_sharding_annotation(const tv_node *node) {
  return node->op == TV_OP_MANUAL_COMPUTATION || node->op == TV_OP_SHARDING_CONSTRAINT ||
         node->op == TV_OP_SHARDING_GROUP || tv_is_custom_call(node, "Sharding") ||
         tv_is_custom_call(node, "SPMDFullToShardShape") || tv_is_custom_call(node, "SPMDShardToFullShape");
}

// Kernels have their own erf, which is shorter and more accurate than the decomposition.
static bool is_erf(const tv_node *composite) {
  return strcmp(tv_node_string(composite, TV_ATTR_NAME), tv_ops[TV_OP_ERF].name) == 0 &&
         composite->operands.count == 1 && composite->results.count == 1 &&
         tv_operand(composite, 0)->type == tv_result(composite, 0)->type &&
         tv_is_float(tv_result(composite, 0)->type->element);
}

// An optimization barrier serves to save memory, so it is kept only on static arrays of several elements.
static bool keep_barrier_on_arrays(tv_graph_builder *graph, const tv_node *node, tv_value **operands,
                                   tv_value **results) {
  tv_node *barrier = tv_g_node(graph, TV_OP_OPTIMIZATION_BARRIER, NULL, 0);
  for (int i = 0; i < node->operands.count; i++) {
    results[i] = operands[i];
    if (operands[i]->type->count > 1) {
      TV_PUSH(graph->arena, &barrier->operands, operands[i]);
      results[i] = tv_g_result(graph, barrier, operands[i]->type);
    }
  }
  return true;
}

static bool pass_through(const tv_node *node, tv_value **operands, tv_value **results) {
  if (node->operands.count != node->results.count)
    return false;
  for (int i = 0; i < node->results.count; i++) {
    if (!tv_types_compatible(operands[i]->type, tv_result(node, i)->type))
      return false;
    results[i] = operands[i];
  }
  return true;
}

// A layout constraint affects only a result whose layout is "auto", so an identity reshape carries it to
// layouts.c.
static bool keep_layout(tv_graph_builder *graph, const tv_node *node, tv_value **operands,
                        tv_value **results) {
  if (!pass_through(node, operands, results))
    return false;
  const tv_attribute *layouts = tv_node_attribute(node, TV_ATTR_RESULT_LAYOUTS);
  if (layouts && layouts->list.count == 1 && node->operands.count == 1 && operands[0]->type->count > 1) {
    const tv_tensor *order = &layouts->list.items[0]->tensor;
    tv_text mode = {.arena = graph->arena};
    for (int i = 0; i < order->type->count; i++)
      tv_text_printf(&mode, "%c%d", i ? ',' : '{', (int)tv_tensor_bits(order, i));
    tv_text_printf(&mode, "}");
    tv_node *reshape = tv_g_node(graph, TV_OP_RESHAPE, operands, 1);
    tv_g_set_string(graph, reshape, TV_ATTR_RESULT_LAYOUT, mode.data);
    results[0] = tv_g_result(graph, reshape, operands[0]->type);
  }
  return true;
}

static bool moves_to_host(const tv_node *placement) {
  const tv_attribute *notes = tv_attributes_find(&placement->attributes, "mhlo.frontend_attributes");
  const tv_attribute *kind = notes && notes->kind == TV_ATTRIBUTE_DICTIONARY
                                 ? tv_attributes_find(&notes->dictionary, "_xla_buffer_placement")
                                 : NULL;
  return kind && kind->kind == TV_ATTRIBUTE_STRING && strstr(kind->string.data, "_host");
}

// A move to the host becomes a barrier with `is_offload`, for compiler/schedule/memory/streaming.c. A move
// back needs none, since whatever a kernel reads is fetched.
static bool keep_offload(tv_graph_builder *graph, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  if (!pass_through(node, operands, results))
    return false;
  if (moves_to_host(node) && node->operands.count == 1 && operands[0]->type->count > 1) {
    keep_barrier_on_arrays(graph, node, operands, results);
    tv_g_set_integer(graph, results[0]->node, TV_ATTR_IS_OFFLOAD, true);
  }
  return true;
}

// The function of a "stablehlo.dynamic_*" custom call becomes its region, since only the entry function
// remains.
static bool convert_function(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                             tv_value **results) {
  const tv_attribute *called = tv_node_attribute(node, TV_ATTR_CALLED_COMPUTATIONS);
  if (!tv_is_dynamic_op_call(node) || !called || called->list.count != 1)
    return false;
  tv_block *body = tv_module_find(rewriter->source, called->list.items[0]->string.data)->body;
  for (int i = 0; i < body->parameters.count; i++)
    if (body->parameters.items[i]->type->count != 1)
      tv_refuse_node(rewriter->graph.arena, node, "the function that it calls must take scalars");
  tv_node with_region = *node;
  with_region.regions.items = &body;
  with_region.regions.count = 1;
  tv_arena *arena = rewriter->graph.arena;
  tv_node *copy = tv_rewrite_copy(rewriter, &with_region, operands, results);
  tv_node_set(arena, copy, TV_ATTR_CALLED_COMPUTATIONS, tv_list_attribute(arena, (tv_attribute_list){0}));
  return true;
}

static bool inline_op(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results);

static bool are_shards_of(tv_values shards, tv_values wholes, const tv_attribute *shardings) {
  bool fits = shardings && shardings->kind == TV_ATTRIBUTE_LIST && shardings->list.count == wholes.count &&
              shards.count == wholes.count;
  for (int i = 0; fits && i < wholes.count; i++) {
    const tv_type *shard = shards.items[i]->type, *whole = wholes.items[i]->type;
    fits = shardings->list.items[i]->kind == TV_ATTRIBUTE_STRING && shard->element == whole->element &&
           shard->rank == whole->rank && shard->count != TV_DYNAMIC && whole->count != TV_DYNAMIC &&
           shard->element != TV_TUPLE;
    for (int dim = 0; fits && dim < whole->rank; dim++)
      fits = shard->dims[dim] <= whole->dims[dim];
  }
  return fits;
}

// The custom call trivet.on_shards is a region that is manual on all axes, with shardings that need no mesh.
static bool convert_on_shards(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                              tv_value **results) {
  tv_arena *arena = rewriter->graph.arena;
  const tv_attribute *called = tv_node_attribute(node, TV_ATTR_CALLED_COMPUTATIONS);
  const tv_attribute *ins = tv_attributes_find(&node->attributes, "trivet.in_shardings");
  const tv_attribute *outs = tv_attributes_find(&node->attributes, "trivet.out_shardings");
  const tv_attribute *outer = tv_attributes_find(&node->attributes, "trivet.outer_shardings");
  tv_block *body = called && called->list.count == 1
                       ? tv_module_find(rewriter->source, called->list.items[0]->string.data)->body
                       : NULL;
  if (!body || !are_shards_of(body->parameters, node->operands, ins) ||
      !are_shards_of(body->results, node->results, outs))
    tv_refuse_node(
        arena, node,
        "trivet.on_shards must call one function on shards of its arrays, with a sharding for each");
  tv_node region = {.op = TV_OP_MANUAL_COMPUTATION,
                    .operands = node->operands,
                    .results = node->results,
                    .regions = {&body, 1, 1},
                    .position = node->position};
  tv_node_set(arena, &region, TV_ATTR_IN_SHARDINGS, ins);
  tv_node_set(arena, &region, TV_ATTR_MANUAL_AXES, tv_list_attribute(arena, (tv_attribute_list){0}));
  tv_node_set(arena, &region, TV_ATTR_OUT_SHARDINGS, outs);
  if (outer)
    tv_attributes_set(arena, &region.attributes, "trivet.outer_shardings", outer);
  if (!inline_op(rewriter, &region, operands, results))
    tv_rewrite_copy(rewriter, &region, operands, results);
  return true;
}

// The custom call trivet.fma is stablehlo.fma, for hosts whose StableHLO is older than 1.24.
static bool convert_fma(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  bool fits = node->operands.count == 3 && node->results.count == 1;
  for (int i = 0; fits && i < 3; i++)
    fits = tv_operand(node, i)->type == tv_result(node, 0)->type && tv_is_float(operands[i]->type->element);
  if (!fits)
    tv_refuse_node(rewriter->graph.arena, node, "trivet.fma takes three float arrays of its result's type");
  tv_node *fma = tv_g_node(&rewriter->graph, TV_OP_FMA, operands, 3);
  results[0] = tv_g_result(&rewriter->graph, fma, tv_result(node, 0)->type);
  return true;
}

// Readers give a buffer the type of its array, since buffer assignment finds updates in place by itself.
static bool create_buffer(tv_graph_builder *graph, const tv_node *node, tv_value **results) {
  const tv_type *type = node->results.count == 1 ? tv_result(node, 0)->type : NULL;
  if (node->operands.count || !type || type->count == TV_DYNAMIC || type->element == TV_TUPLE ||
      type->element == TV_TOKEN)
    tv_refuse_node(graph->arena, node, "CreateBuffer takes nothing, and gives one buffer of a fixed shape");
  results[0] = tv_g_splat_bits(graph, type, 0);
  return true;
}

// On one device this collective is an identity. Remove it now, since its type rule may not infer a static
// shape.
static bool is_dynamic_on_one_device(const tv_grid *grid, const tv_node *node) {
  return tv_is_collective(node) && node->op != TV_OP_COLLECTIVE_PERMUTE && node->results.count > 0 &&
         tv_result(node, 0)->type->count == TV_DYNAMIC && grid->replica_count * grid->partition_count == 1;
}

static bool inline_op(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  if (tv_needs_partitioning(rewriter->source->grid) && is_sharding_annotation(node))
    return false;
  if (is_dynamic_on_one_device(rewriter->source->grid, node))
    return pass_through(node, operands, results);
  switch (node->op) {
  case TV_OP_CALL:
    inline_function(rewriter, tv_node_string(node, TV_ATTR_CALLEE), operands, results);
    return true;
  case TV_OP_COMPOSITE:
    if (is_erf(node)) {
      results[0] = tv_g_unary(&rewriter->graph, TV_OP_ERF, operands[0]);
      return true;
    }
    inline_function(rewriter, tv_node_string(node, TV_ATTR_DECOMPOSITION), operands, results);
    return true;
  case TV_OP_MANUAL_COMPUTATION:
    for (int i = 0; i < node->operands.count; i++)
      if (operands[i]->type != node->regions.items[0]->parameters.items[i]->type)
        return false;
    tv_rewrite_inline(rewriter, node->regions.items[0], operands, results);
    return true;
  case TV_OP_SHARDING_GROUP:
    return node->results.count == 0;
  case TV_OP_OPTIMIZATION_BARRIER:
    return keep_barrier_on_arrays(&rewriter->graph, node, operands, results);
  case TV_OP_ASYNC_START: // the plan decides for itself which collectives overlap other work
    tv_rewrite_inline(rewriter, node->regions.items[0], operands, results);
    return true;
  case TV_OP_ASYNC_DONE:
  case TV_OP_SHARDING_CONSTRAINT:
    return pass_through(node, operands, results);
  case TV_OP_RECV:
  case TV_OP_SEND:
    return tv_expand_host_transfer(rewriter, node, operands, results);
  case TV_OP_CUSTOM_CALL:
    if (tv_is_custom_call(node, "LayoutConstraint"))
      return keep_layout(&rewriter->graph, node, operands, results);
    if (tv_is_custom_call(node, "annotate_device_placement"))
      return keep_offload(&rewriter->graph, node, operands, results);
    if (tv_is_custom_call(node, "ApproxTopK"))
      return tv_expand_approx_top_k(rewriter, node, operands, results);
    if (tv_is_custom_call(node, "trivet.on_shards"))
      return convert_on_shards(rewriter, node, operands, results);
    if (tv_is_custom_call(node, "control_dep")) // the plan orders its steps itself
      return node->results.count == 0;
    if (tv_is_custom_call(node, "Pin") || tv_is_custom_call(node, "Unpin"))
      return pass_through(node, operands, results);
    if (tv_is_custom_call(node, "CreateBuffer"))
      return create_buffer(&rewriter->graph, node, results);
    if (tv_is_custom_call(node, "trivet.fma"))
      return convert_fma(rewriter, node, operands, results);
    if (tv_convert_mhlo_call(rewriter, node, operands, results))
      return true;
    return is_sharding_annotation(node) ? pass_through(node, operands, results)
                                        : convert_function(rewriter, node, operands, results);
  default:
    return false;
  }
}

static bool inline_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  inliner *state = rewriter->state;
  const char *outer_name = state->call_name;
  rewriter->graph.position.name = full_name(rewriter->graph.arena, outer_name, node->position.name);
  if (node->op == TV_OP_CALL || node->op == TV_OP_COMPOSITE || node->op == TV_OP_MANUAL_COMPUTATION)
    state->call_name = rewriter->graph.position.name;
  if (!inline_op(rewriter, node, operands, results))
    tv_rewrite_copy(rewriter, node, operands, results);
  state->call_name = outer_name;
  return true;
}

tv_module *tv_inline_calls(const tv_module *module, const tv_target *target) {
  (void)target;
  inliner state = {0};
  for (int i = 0; i < module->functions.count; i++) {
    tv_function *function = module->functions.items[i];
    *tv_map_place(module->types->arena, &state.functions, function->name, strlen(function->name)) = function;
  }
  return tv_rewrite(module, inline_node, &state);
}
