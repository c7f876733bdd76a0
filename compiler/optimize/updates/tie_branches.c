// Ties a branch's results to operands, as a loop's are, so that a branch updates an array in place and one
// that keeps it copies nothing:
//
//   case(p) { scatter(%x, i, v) } { %x }   =>   tied_case(p, %x) (%a) { scatter(%a, i, v) } (%a) { %a }
//
// A tied array that is still needed afterwards is copied first, whichever branch runs. So it is tied only if
// it dies in the case, or if every branch would copy it anyway.
#include "compiler/cost/updates.h"
#include "compiler/decompose/update.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"

typedef struct {
  // By value id. Positions count nodes in the order in which they start to run.
  int *last_uses, *loop_depths;
  int *ends;       // for a node's result: the last position within the node
  tv_value **ties; // for a case's result: the captured value that it is tied to, or NULL
  const tv_function *entry;
  int position;
} analysis;

// The captured value that a branch's result is, or updates in place; or NULL.
static tv_value *origin_in(const analysis *facts, const tv_block *branch, tv_value *value) {
  while (value->block == branch) {
    const tv_node *node = value->node;
    if (node->op == TV_OP_WHILE || node->op == TV_OP_SCATTER || node->op == TV_OP_DYNAMIC_UPDATE_SLICE ||
        node->op == TV_OP_RESHAPE)
      value = tv_operand(node, value->index);
    else if (facts->ties[value->id])
      value = facts->ties[value->id];
    else
      return NULL;
  }
  return value;
}

static void note_uses(analysis *facts, tv_values values) {
  for (int i = 0; i < values.count; i++)
    facts->last_uses[values.items[i]->id] = facts->position;
}

static void find_last_uses(analysis *facts, const tv_block *block, int loop_depth) {
  for (int i = 0; i < block->parameters.count; i++)
    facts->loop_depths[block->parameters.items[i]->id] = loop_depth;
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    facts->position++;
    note_uses(facts, node->operands);
    for (int r = 0; r < node->regions.count; r++)
      find_last_uses(facts, node->regions.items[r], loop_depth + (node->op == TV_OP_WHILE));
    for (int i = 0; i < node->results.count; i++) {
      facts->loop_depths[tv_result(node, i)->id] = loop_depth;
      facts->ends[tv_result(node, i)->id] = facts->position;
    }
  }
  facts->position++;
  note_uses(facts, block->results);
}

// Arguments that are not donated, constants, and what a loop takes from outside all outlive the case.
static bool dies_at(const analysis *facts, const tv_value *value, const tv_value *result) {
  return !tv_defined_by(value, TV_OP_CONSTANT) && !tv_is_read_only_argument(facts->entry, value) &&
         facts->loop_depths[value->id] == facts->loop_depths[result->id] &&
         facts->last_uses[value->id] <= facts->ends[result->id];
}

static bool is_tied_in(const analysis *facts, const tv_node *node, const tv_value *value) {
  for (int i = 0; i < node->results.count; i++)
    if (facts->ties[tv_result(node, i)->id] == value)
      return true;
  return false;
}

static tv_value *choose_tie(const analysis *facts, const tv_node *node, const tv_value *result) {
  tv_value *first = NULL;
  bool is_unanimous = true;
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *branch = node->regions.items[r];
    tv_value *origin = origin_in(facts, branch, branch->results.items[result->index]);
    if (origin && (origin->type != result->type || tv_defined_by(origin, TV_OP_FENCE) ||
                   is_tied_in(facts, node, origin)))
      origin = NULL; // a fence may have put it on the host
    if (origin && dies_at(facts, origin, result))
      return origin;
    first = r ? first : origin;
    is_unanimous &= origin == first;
  }
  return is_unanimous ? first : NULL;
}

// Inner cases come first, so that a tie reaches through them. Gives whether there is one.
static bool choose_ties(analysis *facts, const tv_block *block) {
  bool has_tie = false;
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int r = 0; r < node->regions.count; r++)
      has_tie |= choose_ties(facts, node->regions.items[r]);
    for (int i = 0; node->op == TV_OP_CASE && i < node->results.count; i++) {
      const tv_value *result = tv_result(node, i);
      if (tv_type_bytes(result->type) >= TV_MIN_TIED_BYTES)
        facts->ties[result->id] = choose_tie(facts, node, result);
      has_tie |= facts->ties[result->id] != NULL;
    }
  }
  return has_tie;
}

// `order` lists the results, the `operands.count - 1` tied ones first.
static tv_block *rewrite_branch(tv_rewriter *rewriter, const tv_block *branch, tv_values order,
                                tv_values operands) {
  const analysis *facts = rewriter->state;
  tv_graph_builder outer = rewriter->graph;
  rewriter->graph = tv_g_region(&outer);
  for (int i = 0; i < operands.count - 1; i++)
    rewriter->new_values[facts->ties[order.items[i]->id]->id] =
        tv_g_parameter(&rewriter->graph, order.items[i]->type);
  tv_value **results = TV_NEW_ARRAY(outer.arena, tv_value *, 2 * order.count),
           **ordered = results + order.count;
  tv_rewrite_inline(rewriter, branch, NULL, results);
  for (int i = 0; i < order.count; i++)
    ordered[i] = results[order.items[i]->index];
  tv_block *made = tv_g_return(&rewriter->graph, ordered, order.count);
  for (int i = 0; i < operands.count - 1; i++)
    rewriter->new_values[facts->ties[order.items[i]->id]->id] = operands.items[1 + i];
  rewriter->graph = outer;
  return made;
}

// The new value of an old one. A large view of a tied array is taken again from the branch's parameter, since
// the array itself would otherwise still be needed.
static tv_value *viewed_in_branch(tv_rewriter *rewriter, const tv_value *old) {
  tv_value *made = tv_rewritten(rewriter, old);
  if (!tv_is_large_view(old) || !made->node) // the view may be tied itself
    return made;
  tv_value *source = viewed_in_branch(rewriter, tv_operand(old->node, 0));
  return tv_g_view_again(&rewriter->graph, made, source);
}

static bool tie_case(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  const analysis *facts = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = viewed_in_branch(rewriter, tv_operand(node, i));
  if (node->op != TV_OP_CASE)
    return false;
  tv_values order = {0}, taken = {0};
  TV_PUSH(graph->arena, &taken, operands[0]);
  for (int i = 0; i < node->results.count; i++) {
    const tv_value *tie = facts->ties[tv_result(node, i)->id];
    if (tie) {
      TV_PUSH(graph->arena, &order, tv_result(node, i));
      TV_PUSH(graph->arena, &taken, tv_rewritten(rewriter, tie));
    }
  }
  if (!order.count)
    return false;
  for (int i = 0; i < node->results.count; i++)
    if (!facts->ties[tv_result(node, i)->id])
      TV_PUSH(graph->arena, &order, tv_result(node, i));

  tv_block **branches = TV_NEW_ARRAY(graph->arena, tv_block *, node->regions.count);
  for (int r = 0; r < node->regions.count; r++)
    branches[r] = rewrite_branch(rewriter, node->regions.items[r], order, taken);
  tv_node *tied = tv_g_node(graph, TV_OP_TIED_CASE, taken.items, taken.count);
  for (int r = 0; r < node->regions.count; r++)
    TV_PUSH(graph->arena, &tied->regions, branches[r]);
  for (int i = 0; i < order.count; i++)
    results[order.items[i]->index] = tv_g_result(graph, tied, order.items[i]->type);
  return true;
}

static bool is_case(const tv_node *node) {
  return node->op == TV_OP_CASE;
}

// A plan that saves memory streams arrays through branches in parts, which a tie would prevent.
tv_module *tv_tie_branches(const tv_module *module, const tv_target *target) {
  tv_arena *arena = module->types->arena;
  const tv_block *entry = tv_module_entry(module)->body;
  if (target->options.saves_memory || !tv_any_node(entry, is_case))
    return NULL;
  analysis facts = {.last_uses = TV_NEW_ARRAY(arena, int, module->value_count),
                    .loop_depths = TV_NEW_ARRAY(arena, int, module->value_count),
                    .ends = TV_NEW_ARRAY(arena, int, module->value_count),
                    .ties = TV_NEW_ARRAY(arena, tv_value *, module->value_count),
                    .entry = tv_module_entry(module)};
  find_last_uses(&facts, entry, 0);
  return choose_ties(&facts, entry) ? tv_rewrite(module, tie_case, &facts) : NULL;
}
