// Algebraic simplification, CSE and LICM in one walk. Each node first goes through the rules of algebra.h.
// What remains is hash-consed, and placed in the outermost loop body that has its operands:
//
//   while { add(exp(a), multiply(exp(a), 1)) }   =>   %e = exp(a); %s = add(%e, %e); while { %s }
#include "compiler/optimize/algebra.h"
#include "compiler/optimize/constant_folding.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

#include <string.h>

enum { MOST_PASSING_STEPS = 256 };

// The blocks of the new graph that are being built, innermost first.
typedef struct scope {
  const struct scope *outer;
  tv_block *block;
  bool is_loop;   // so its nodes may move outwards
  bool is_scalar; // a reducer or comparator, which CSE does not cross
} scope;

typedef struct {
  const scope *innermost;
  tv_map made; // the CSE table: nodes, by their op, operands, types, attributes and block
  tv_text key;
  // Not in a program without parameters, where that would only move all of its work to the interpreter.
  bool folds_arrays;
} simplifier;

static void append_pointer(tv_text *key, const void *pointer) {
  tv_text_append(key, &pointer, sizeof pointer);
}

// False for a node with a region that is not a known reducer.
static bool build_cse_key(tv_text *key, const tv_node *node, tv_value *const *operands) {
  key->length = 0;
  tv_text_append(key, &node->op, sizeof node->op);
  for (int i = 0; i < node->regions.count; i++) {
    tv_op op;
    if (!tv_match_reducer(node->regions.items[i], &op))
      return false;
    tv_text_append(key, &op, sizeof op);
  }
  for (int i = 0; i < node->operands.count; i++)
    append_pointer(key, operands[i]);
  for (int i = 0; i < node->results.count; i++)
    append_pointer(key, tv_result(node, i)->type);
  tv_attributes_append_key(key, &node->attributes);
  return true;
}

static const scope *outermost_scope_for(const scope *destination, const tv_node *node,
                                        tv_value *const *operands) {
  // Updates stay where they are, since that is where they can work in place.
  if (node->op == TV_OP_DYNAMIC_UPDATE_SLICE || node->op == TV_OP_SCATTER)
    return destination;
  for (; destination->is_loop; destination = destination->outer)
    for (int i = 0; i < node->operands.count; i++)
      if (operands[i]->block == destination->block)
        return destination;
  return destination;
}

static tv_block *simplify_region(tv_rewriter *rewriter, const tv_node *owner, const tv_block *block,
                                 tv_value *const *invariants);
static bool simplify_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                          tv_value **results);

static tv_node *copy_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results,
                          tv_value *const *invariants) {
  tv_block **regions = TV_NEW_ARRAY(rewriter->graph.arena, tv_block *, node->regions.count);
  for (int i = 0; i < node->regions.count; i++)
    regions[i] = simplify_region(rewriter, node, node->regions.items[i], invariants);
  return tv_g_copy(&rewriter->graph, node, operands, regions, results);
}

static void find_or_make(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  simplifier *state = rewriter->state;
  if (!build_cse_key(&state->key, node, operands)) {
    copy_node(rewriter, node, operands, results, NULL);
    return;
  }
  const scope *destination = outermost_scope_for(state->innermost, node, operands);
  TV_CHECK(rewriter->graph.arena, destination);
  size_t length = state->key.length;
  const tv_node *made = NULL;
  for (const scope *visible = destination; visible && !made;
       visible = visible->is_scalar ? NULL : visible->outer) {
    state->key.length = length;
    append_pointer(&state->key, visible->block);
    made = tv_map_find(&state->made, state->key.data, state->key.length);
  }
  if (made) {
    memcpy(results, made->results.items, (size_t)made->results.count * sizeof(tv_value *));
    return;
  }
  state->key.length = length;
  append_pointer(&state->key, destination->block);
  void **place = tv_map_place(rewriter->graph.arena, &state->made, state->key.data, state->key.length);
  rewriter->graph.block = destination->block;
  *place = copy_node(rewriter, node, operands, results, NULL);
  rewriter->graph.block = state->innermost->block;
}

// Rules build into a staging block. Its nodes are then simplified like any others, and `results` is remapped.
static void simplify_staged(tv_rewriter *rewriter, const tv_block *staging, tv_value **results, int count) {
  tv_arena *arena = rewriter->graph.arena;
  tv_map simplified = {0};
  for (int i = 0; i < staging->nodes.count; i++) {
    const tv_node *node = staging->nodes.items[i];
    tv_value **operands = TV_COPY_ARRAY(arena, tv_value *, node->operands.items, node->operands.count);
    for (int j = 0; j < node->operands.count; j++)
      if (operands[j]->block == staging)
        operands[j] = tv_map_find(&simplified, &operands[j]->id, sizeof(int));
    tv_value *result;
    simplify_node(rewriter, node, operands, &result);
    *tv_map_place(arena, &simplified, &tv_result(node, 0)->id, sizeof(int)) = result;
  }
  for (int i = 0; i < count; i++)
    if (results[i]->block == staging)
      results[i] = tv_map_find(&simplified, &results[i]->id, sizeof(int));
}

// A reduction of no elements is its initial value, and one of single elements with a known reducer is that
// op.
static bool reduce_trivially(tv_graph_builder *graph, const tv_node *node, tv_value **operands,
                             tv_value **results) {
  int count = node->results.count;
  const tv_type *type = tv_result(node, 0)->type;
  tv_dims dims = tv_dims_of(type);
  if (operands[0]->type->count == 0) {
    for (int i = 0; i < count; i++)
      results[i] = tv_g_broadcast(graph, operands[count + i], &dims, NULL);
    return true;
  }
  tv_op op;
  if (operands[0]->type->count != type->count || !tv_match_reducer(node->regions.items[0], &op))
    return false;
  uint64_t bits;
  results[0] = tv_g_reshape(graph, operands[0], &dims);
  if (!tv_is_splat(operands[1], &bits) || bits != tv_reducer_identity(op, type->element))
    results[0] = tv_g_binary(graph, op, tv_g_broadcast(graph, operands[1], &dims, NULL), results[0]);
  return true;
}

static bool find_simpler(const simplifier *state, tv_graph_builder *staging, const tv_node *node,
                         tv_value **operands, tv_value **results) {
  if (node->op == TV_OP_REDUCE && reduce_trivially(staging, node, operands, results))
    return true;
  if (node->op == TV_OP_SCATTER && operands[node->results.count + 1]->type->count == 0) {
    memcpy(results, operands, (size_t)node->results.count * sizeof(tv_value *));
    return true;
  }
  if (node->results.count != 1)
    return false;
  results[0] = tv_apply_algebra(staging, node, operands);
  if (!results[0] && state->folds_arrays)
    results[0] = tv_fold_arrays(staging, node, operands);
  return results[0] != NULL;
}

// `invariants` may be NULL. Where it holds a value, the region sees that in place of its parameter.
static tv_block *simplify_region(tv_rewriter *rewriter, const tv_node *owner, const tv_block *block,
                                 tv_value *const *invariants) {
  simplifier *state = rewriter->state;
  tv_graph_builder outer = rewriter->graph;
  tv_graph_builder *region = &rewriter->graph;
  *region = tv_g_region(&outer);
  scope inner = {.outer = state->innermost,
                 .block = region->block,
                 .is_loop = owner && owner->op == TV_OP_WHILE,
                 .is_scalar = owner && tv_ops[owner->op].op_class != TV_CLASS_CONTROL};
  state->innermost = &inner;

  tv_value **arguments =
      TV_NEW_ARRAY(outer.arena, tv_value *, block->parameters.count + block->results.count);
  tv_value **results = arguments + block->parameters.count;
  for (int i = 0; i < block->parameters.count; i++) {
    tv_value *parameter = tv_g_parameter(region, block->parameters.items[i]->type);
    arguments[i] = invariants && invariants[i] ? invariants[i] : parameter;
  }
  tv_rewrite_inline(rewriter, block, arguments, results);
  tv_block *simplified = tv_g_return(region, results, block->results.count);
  state->innermost = inner.outer;
  rewriter->graph = outer;
  return simplified;
}

// Whether a value is `source` itself, passed on by reshapes, selects, branches and inner loops. Gives up
// after `*steps_left` nodes.
static bool is_passed_on(const tv_value *value, const tv_value *source, int *steps_left) {
  const tv_node *node = value->node;
  if (value == source || !node || --*steps_left < 0)
    return value == source;
  switch (node->op) {
  case TV_OP_RESHAPE:
    return is_passed_on(tv_operand(node, 0), source, steps_left);
  case TV_OP_SELECT:
    return is_passed_on(tv_operand(node, 1), source, steps_left) &&
           is_passed_on(tv_operand(node, 2), source, steps_left);
  case TV_OP_WHILE: {
    const tv_block *body = node->regions.items[1];
    return is_passed_on(body->results.items[value->index], body->parameters.items[value->index],
                        steps_left) &&
           is_passed_on(tv_operand(node, value->index), source, steps_left);
  }
  case TV_OP_CASE:
    for (int r = 0; r < node->regions.count; r++)
      if (!is_passed_on(node->regions.items[r]->results.items[value->index], source, steps_left))
        return false;
    return true;
  default:
    return false;
  }
}

// Loop-invariant state is captured from outside instead, and DCE then drops it.
static void simplify_while(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                           tv_value **results) {
  const tv_block *body = node->regions.items[1];
  tv_value **invariants = TV_NEW_ARRAY(rewriter->graph.arena, tv_value *, node->operands.count);
  for (int i = 0; i < node->operands.count; i++) {
    const tv_value *next = body->results.items[i];
    int steps_left = MOST_PASSING_STEPS;
    if (is_passed_on(next, body->parameters.items[i], &steps_left) || next == tv_operand(node, i) ||
        next->type->count == 0)
      invariants[i] = operands[i];
  }
  copy_node(rewriter, node, operands, results, invariants);
  for (int i = 0; i < node->operands.count; i++)
    if (invariants[i])
      results[i] = invariants[i];
}

// If-conversion: a reducer or a comparator runs on all lanes at once, so it computes every branch and
// selects.
static void select_branch(tv_rewriter *rewriter, const tv_node *node, tv_value *index, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value **others = TV_NEW_ARRAY(graph->arena, tv_value *, node->results.count);
  tv_rewrite_inline(rewriter, node->regions.items[node->regions.count - 1], NULL, results);
  for (int branch = 0; branch < node->regions.count - 1; branch++) {
    tv_rewrite_inline(rewriter, node->regions.items[branch], NULL, others);
    tv_value *is_chosen = tv_g_compare(graph, "EQ", index, tv_g_splat(graph, index->type, branch));
    for (int i = 0; i < node->results.count; i++)
      results[i] = tv_g_select(graph, is_chosen, others[i], results[i]);
  }
}

// A result that all branches take from the same value outside is that value.
static void forward_common_results(const tv_node *branches, tv_value **results) {
  for (int i = 0; i < branches->results.count; i++) {
    tv_value *first = branches->regions.items[0]->results.items[i];
    int same = 1;
    while (same < branches->regions.count && branches->regions.items[same]->results.items[i] == first)
      same++;
    if (same == branches->regions.count)
      results[i] = first;
  }
}

static void simplify_case(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                          tv_value **results) {
  uint64_t last = (uint64_t)node->regions.count - 1;
  uint64_t chosen = last;
  if (last == 0 || tv_is_splat(operands[0], &chosen))
    tv_rewrite_inline(rewriter, node->regions.items[chosen < last ? chosen : last], NULL, results);
  else if (((const simplifier *)rewriter->state)->innermost->is_scalar)
    select_branch(rewriter, node, operands[0], results);
  else
    forward_common_results(copy_node(rewriter, node, operands, results, NULL), results);
}

static bool simplify_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                          tv_value **results) {
  tv_graph_builder staging = tv_g_region(&rewriter->graph);
  if (node->op == TV_OP_WHILE)
    simplify_while(rewriter, node, operands, results);
  else if (node->op == TV_OP_CASE)
    simplify_case(rewriter, node, operands, results);
  else if (tv_node_has_effect(node))
    copy_node(rewriter, node, operands, results, NULL);
  else if (find_simpler(rewriter->state, &staging, node, operands, results))
    simplify_staged(rewriter, staging.block, results, node->results.count);
  else
    find_or_make(rewriter, node, operands, results);
  return true;
}

tv_module *tv_simplify(const tv_module *module, const tv_target *target) {
  (void)target;
  simplifier state = {.key = {.arena = module->types->arena},
                      .folds_arrays = tv_module_entry(module)->body->parameters.count > 0};
  tv_rewriter rewriter = tv_rewrite_begin(module, simplify_node, &state);
  return tv_rewrite_end(&rewriter, simplify_region(&rewriter, NULL, tv_module_entry(module)->body, NULL));
}
