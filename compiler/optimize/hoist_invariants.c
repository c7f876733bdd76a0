// The loop-invariant code motion that simplify.c leaves, since it moves one expression at a time and never
// speculates: of updates, sorts and whole inner loops, of all that follows from those, and out of branches.
//
//   while { case { add(exp(a), x) } }   =>   %e = exp(a); while { case { add(%e, x) } }
//
// A forward walk finds how far each node may move. A backward walk then moves those that compute something,
// and only those views and constants that they need. A depth counts the regions around a block.
#include "compiler/cost/constants.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/trip_count.h"
#include "compiler/rewrite/work.h"

#include <math.h>

enum { DEPTH_LIMIT = 63 };

typedef struct {
  const tv_node *owners[DEPTH_LIMIT]; // of the open regions, by depth
  tv_block *blocks[DEPTH_LIMIT];      // of the new graph, likewise
  int depth;                          // of the rewriter
  // By value id; a node's are those of its first result.
  int *depths; // the least at which it may be computed
  bool *is_wanted, *moves;
  bool has_changes;
} hoister;

// Of a node, a block, or all of a node's regions.
typedef struct {
  uint64_t depths; // a bit for that of each value that it uses
  bool is_pinned;
  double work; // infinite if it may never end
} summary;

static void add_uses(const hoister *state, const tv_values *values, summary *total) {
  for (int i = 0; i < values->count; i++)
    total->depths |= UINT64_C(1) << state->depths[values->items[i]->id];
}

static void set_depths(const hoister *state, const tv_values *values, int depth) {
  for (int i = 0; i < values->count; i++)
    state->depths[values->items[i]->id] = depth;
}

// Just outside the outermost loop that the node may leave, or else where it is.
static int choose_depth(const hoister *state, const summary *node, int depth) {
  int chosen = depth;
  double iterations = 1;
  bool leaves_branch = false;
  for (int inner = depth; inner > 0 && !node->is_pinned && !(node->depths >> inner & 1); inner--) {
    const tv_node *owner = state->owners[inner];
    leaves_branch |= owner->op == TV_OP_CASE;
    if (owner->op == TV_OP_CASE)
      continue;
    if (owner->op != TV_OP_WHILE)
      break;
    int64_t trip_count = tv_trip_count(owner);
    if (trip_count == 0 || (isinf(node->work) && (leaves_branch || trip_count < 0)))
      break;
    iterations *= fmax((double)trip_count, 1);
    if (!leaves_branch ||
        node->work <= TV_MAX_SPECULATED_WORK + TV_MAX_SPECULATED_ITERATION_WORK * iterations)
      chosen = inner - 1;
  }
  return chosen;
}

static void find_depths(hoister *state, const tv_block *block, int depth, summary *total);

static summary summarize(hoister *state, const tv_node *node, int depth) {
  summary own = {0};
  for (int r = 0; r < node->regions.count; r++) {
    state->owners[depth + 1] = node;
    find_depths(state, node->regions.items[r], depth + 1, &own);
  }
  own.depths &= (UINT64_C(2) << depth) - 1;
  own.is_pinned |= !tv_is_movable(node);
  add_uses(state, &node->operands, &own);
  if (node->op == TV_OP_WHILE)
    own.work = tv_trip_count(node) < 0 || isinf(own.work) ? INFINITY : own.work * (double)tv_trip_count(node);
  else if (node->op != TV_OP_CASE)
    own.work = tv_ops[node->op].op_class == TV_CLASS_VIEW ? 0 : tv_iterations_of(node);
  return own;
}

static void find_depths(hoister *state, const tv_block *block, int depth, summary *total) {
  set_depths(state, &block->parameters, depth);
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    summary own = summarize(state, node, depth);
    set_depths(state, &node->results, choose_depth(state, &own, depth));
    total->depths |= own.depths;
    total->is_pinned |= own.is_pinned;
    total->work += own.work;
  }
  add_uses(state, &block->results, total);
}

static void want(const hoister *state, const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    state->is_wanted[values->items[i]->id] = true;
}

static void choose_moves(hoister *state, const tv_block *block, int depth, bool is_in_moved_node) {
  if (is_in_moved_node)
    want(state, &block->results);
  for (int n = block->nodes.count - 1; n >= 0; n--) {
    const tv_node *node = block->nodes.items[n];
    int id = node->results.count ? tv_result(node, 0)->id : -1;
    bool moves = id >= 0 && state->depths[id] < depth &&
                 (tv_ops[node->op].op_class != TV_CLASS_VIEW || state->is_wanted[id]);
    if (moves)
      state->has_changes = state->moves[id] = true;
    if (moves || is_in_moved_node)
      want(state, &node->operands);
    for (int r = 0; r < node->regions.count; r++)
      choose_moves(state, node->regions.items[r], depth + 1, moves || is_in_moved_node);
  }
}

// A loop's node follows the nodes of its regions, so what is appended to its block meanwhile precedes it.
static bool hoist(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  hoister *state = rewriter->state;
  tv_block *own = state->blocks[state->depth] = rewriter->graph.block;
  if (node->results.count && state->moves[tv_result(node, 0)->id])
    rewriter->graph.block = state->blocks[state->depths[tv_result(node, 0)->id]];
  state->depth++;
  tv_rewrite_copy(rewriter, node, operands, results);
  state->depth--;
  rewriter->graph.block = own;
  return true;
}

static int deepest_in(const tv_block *block) {
  int deepest = 0;
  for (int n = 0; n < block->nodes.count; n++)
    for (int r = 0; r < block->nodes.items[n]->regions.count; r++)
      deepest = (int)fmax(deepest, 1 + deepest_in(block->nodes.items[n]->regions.items[r]));
  return deepest;
}

static bool is_loop(const tv_node *node) {
  return node->op == TV_OP_WHILE;
}

tv_module *tv_hoist_invariants(const tv_module *module, const tv_target *target) {
  const tv_block *body = tv_module_entry(module)->body;
  if (target->options.saves_memory || !tv_any_node(body, is_loop) || deepest_in(body) >= DEPTH_LIMIT)
    return NULL;
  tv_arena *arena = module->types->arena;
  hoister state = {.depths = TV_NEW_ARRAY(arena, int, module->value_count),
                   .is_wanted = TV_NEW_ARRAY(arena, bool, module->value_count),
                   .moves = TV_NEW_ARRAY(arena, bool, module->value_count)};
  find_depths(&state, body, 0, &(summary){0});
  choose_moves(&state, body, 0, false);
  return state.has_changes ? tv_rewrite(module, hoist, &state) : NULL;
}
