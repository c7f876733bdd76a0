// Dead code elimination, by mark and sweep from results and side effects. Each loop-carried value is tracked
// separately, so one that only feeds itself is removed too:
//
//   a, b = while(x, y) {a, b -> f(a), g(b)}; return a   =>   a = while(x) {a -> f(a)}; return a
#include "compiler/rewrite/pass.h"

typedef struct {
  tv_arena *arena;
  bool *is_live;        // by value id
  tv_node **loop_of;    // by value id: for a parameter of a loop's region, the loop
  tv_map visited_nodes; // those whose operands are marked
  tv_values pending;
} liveness;

static void mark(liveness *live, tv_value *value) {
  if (!live->is_live[value->id]) {
    live->is_live[value->id] = true;
    TV_PUSH(live->arena, &live->pending, value);
  }
}

static void mark_all(liveness *live, const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    mark(live, values->items[i]);
}

static bool is_visited(const liveness *live, const tv_node *node) {
  return tv_map_find(&live->visited_nodes, &node, sizeof(tv_node *));
}

static void mark_node(liveness *live, tv_node *node) {
  void **visited = tv_map_place(live->arena, &live->visited_nodes, &node, sizeof(tv_node *));
  if (*visited)
    return;
  *visited = node;
  if (node->op == TV_OP_WHILE) {
    mark_all(live, &node->regions.items[0]->results);
    return;
  }
  mark_all(live, &node->operands);
  for (int i = 1; node->op == TV_OP_TIED_CASE && i < node->operands.count; i++)
    mark(live, tv_result(node, i - 1)); // ties go by position, so they all stay
  for (int i = 0; !tv_is_case(node->op) && i < node->regions.count; i++)
    mark_all(live, &node->regions.items[i]->results);
}

static void mark_needs_of(liveness *live, const tv_value *value) {
  tv_node *node = value->node ? value->node : live->loop_of[value->id];
  if (!node)
    return;
  mark_node(live, node);
  if (node->op == TV_OP_WHILE) {
    mark(live, tv_result(node, value->index));
    mark(live, tv_operand(node, value->index));
    mark(live, node->regions.items[1]->results.items[value->index]);
  }
  for (int i = 0; tv_is_case(node->op) && i < node->regions.count; i++)
    mark(live, node->regions.items[i]->results.items[value->index]);
}

// Also notes each loop's parameters. Returns whether the block has an effect.
static bool mark_effects(liveness *live, const tv_block *block) {
  bool block_has_effect = false;
  for (int i = 0; i < block->nodes.count; i++) {
    tv_node *node = block->nodes.items[i];
    bool has_effect = tv_node_has_effect(node);
    for (int r = 0; r < node->regions.count; r++) {
      const tv_block *region = node->regions.items[r];
      has_effect |= mark_effects(live, region);
      for (int p = 0; node->op == TV_OP_WHILE && p < region->parameters.count; p++)
        live->loop_of[region->parameters.items[p]->id] = node;
    }
    if (has_effect)
      mark_node(live, node);
    block_has_effect |= has_effect;
  }
  return block_has_effect;
}

// Keeps the positions of `values` at which `node` has a live result.
static void keep_live_positions(const liveness *live, const tv_node *node, tv_values *values,
                                bool are_its_own) {
  int kept = 0;
  for (int i = 0; i < values->count; i++) {
    if (!live->is_live[tv_result(node, i)->id])
      continue;
    if (are_its_own)
      values->items[i]->index = kept;
    values->items[kept++] = values->items[i];
  }
  values->count = kept;
}

static void drop_dead_positions(const liveness *live, tv_node *node) {
  bool is_loop = node->op == TV_OP_WHILE;
  for (int i = 0; i < node->regions.count; i++) {
    tv_block *region = node->regions.items[i];
    keep_live_positions(live, node, &region->parameters, true);
    if (!is_loop || i == 1)
      keep_live_positions(live, node, &region->results, false);
  }
  if (is_loop)
    keep_live_positions(live, node, &node->operands, false);
  keep_live_positions(live, node, &node->results, true);
}

static void sweep(const liveness *live, tv_block *block) {
  int kept = 0;
  for (int i = 0; i < block->nodes.count; i++) {
    tv_node *node = block->nodes.items[i];
    if (!is_visited(live, node))
      continue;
    if (node->op == TV_OP_WHILE || tv_is_case(node->op))
      drop_dead_positions(live, node);
    for (int region = 0; region < node->regions.count; region++)
      sweep(live, node->regions.items[region]);
    block->nodes.items[kept++] = node;
  }
  block->nodes.count = kept;
}

void tv_eliminate_dead_code(tv_module *module) {
  tv_arena *arena = module->types->arena;
  liveness live = {.arena = arena,
                   .is_live = TV_NEW_ARRAY(arena, bool, module->value_count),
                   .loop_of = TV_NEW_ARRAY(arena, tv_node *, module->value_count)};
  tv_block *body = tv_module_entry(module)->body;
  mark_effects(&live, body);
  mark_all(&live, &body->results);
  while (live.pending.count)
    mark_needs_of(&live, live.pending.items[--live.pending.count]);
  sweep(&live, body);
}
