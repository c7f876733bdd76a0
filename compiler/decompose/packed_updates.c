#include "compiler/decompose/packed_updates.h"

#include "compiler/decompose/update.h"
#include "compiler/rewrite/reducer.h"

bool tv_is_plain_complex_scatter(const tv_node *node, const tv_node **out_op) {
  if (node->op != TV_OP_SCATTER || !tv_is_update(node))
    return false;
  const tv_block *body = node->regions.items[0];
  const tv_node *op = *out_op = tv_combiner_node(body);
  return tv_operand(node, 0)->type == tv_result(node, 0)->type &&
         (body->results.items[0] == body->parameters.items[1] || (op && op->op == TV_OP_ADD) ||
          (op && op->op == TV_OP_MULTIPLY && tv_node_integer(node, TV_ATTR_UNIQUE_INDICES)));
}

typedef struct {
  tv_arena *arena;
  int *searches; // by value id: the last that reached the value
  int search;
  tv_values reached;
} finder;

static void reach(finder *state, tv_value *value) {
  if (state->searches[value->id] != state->search)
    TV_PUSH(state->arena, &state->reached, value);
  state->searches[value->id] = state->search;
}

// Reaches the arrays whose elements a result keeps. False if it computes its own.
static bool reach_sources(finder *state, const tv_value *result, bool *has_update) {
  const tv_node *node = result->node, *op;
  if (tv_is_plain_complex_scatter(node, &op) ||
      (node->op == TV_OP_DYNAMIC_UPDATE_SLICE && tv_is_update(node))) {
    *has_update = true;
    reach(state, tv_operand(node, 0));
  } else if (node->op == TV_OP_SELECT) {
    reach(state, tv_operand(node, 1));
    reach(state, tv_operand(node, 2));
  } else if (node->op == TV_OP_CASE || node->op == TV_OP_IF) {
    for (int r = 0; r < node->regions.count; r++)
      reach(state, node->regions.items[r]->results.items[result->index]);
  } else if (node->op == TV_OP_WHILE) {
    reach(state, tv_operand(node, result->index));
    reach(state, node->regions.items[1]->results.items[result->index]);
  } else {
    return false;
  }
  return true;
}

const bool *tv_find_packed_arrays(const tv_module *module) {
  tv_arena *arena = module->types->arena;
  const tv_values *results = &tv_module_entry(module)->body->results;
  bool *is_packed = TV_NEW_ARRAY(arena, bool, module->value_count);
  finder state = {.arena = arena, .searches = TV_NEW_ARRAY(arena, int, module->value_count)};
  for (int i = 0; i < results->count; i++) {
    if (!tv_is_complex(results->items[i]->type->element))
      continue;
    state.search++;
    state.reached.count = 0;
    reach(&state, results->items[i]);
    bool is_kept = true, has_update = false;
    for (int n = 0; n < state.reached.count && is_kept; n++)
      is_kept = !state.reached.items[n]->node || reach_sources(&state, state.reached.items[n], &has_update);
    for (int n = 0; n < state.reached.count && is_kept && has_update; n++)
      is_packed[state.reached.items[n]->id] = state.reached.items[n]->node != NULL;
  }
  return is_packed;
}
