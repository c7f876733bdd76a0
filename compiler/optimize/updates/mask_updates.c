// vmap of while selects between each old state and the new one, and the rules of hoist-updates turn most such
// selects into updates. They cannot undo an inner loop of unknown length, so there the predicate masks the
// updates themselves:
//
//   while any(p) { x = select(p, while any(q) { scatter(x, i, v) }, x) }
//     =>   while any(p) { x = while any(p & q) { scatter(x, select(p, i, out of range), v) } }
//
// The elements of the batch that have stopped then compute other values, which no select keeps, and which no
// longer hold up an inner loop.
#include "compiler/cost/updates.h"
#include "compiler/optimize/batch_axis.h"
#include "compiler/optimize/passes.h"
#include "compiler/optimize/updates/rules.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/trip_count.h"

enum { MOST_VERSIONS = 256 };

typedef enum { UNCHANGED, OUTER_LOOP, FINAL_SELECT, MASKED_UPDATE, INNER_CONDITION } role;

typedef struct {
  tv_arena *arena;
  // By the id of a node's first result.
  role *roles;
  int *batch_axes;
  bool has_loop;
  tv_value *mask; // in the new graph
} masker;

static void reach(tv_arena *arena, tv_values *versions, tv_value *value) {
  for (int i = 0; i < versions->count; i++)
    if (versions->items[i] == value)
      return;
  TV_PUSH(arena, versions, value);
}

// Lists the arrays between a loop's state and its next value. False unless only updates lie between them, and
// an inner loop.
static bool find_versions(tv_arena *arena, tv_value *state, tv_value *next, tv_values *versions) {
  tv_values known = {0};
  bool has_loop = false;
  reach(arena, &known, state);
  reach(arena, versions, next);
  for (int i = 0; i < versions->count && i < MOST_VERSIONS; i++) {
    tv_value *value = versions->items[i];
    const tv_node *node = value->node;
    int known_count = known.count;
    if (!node) {
      reach(arena, &known, value);
      if (known.count > known_count)
        return false;
    } else if (node->op == TV_OP_RESHAPE || tv_is_update(node)) {
      reach(arena, versions, tv_operand(node, 0));
    } else if (node->op == TV_OP_SELECT) {
      reach(arena, versions, tv_operand(node, 1));
      reach(arena, versions, tv_operand(node, 2));
    } else if (node->op == TV_OP_CASE) {
      for (int r = 0; r < node->regions.count; r++)
        reach(arena, versions, node->regions.items[r]->results.items[value->index]);
    } else if (node->op == TV_OP_WHILE) {
      has_loop = true;
      reach(arena, &known, node->regions.items[1]->parameters.items[value->index]);
      reach(arena, versions, node->regions.items[1]->results.items[value->index]);
      reach(arena, versions, tv_operand(node, value->index));
    } else {
      return false;
    }
  }
  return has_loop && versions->count <= MOST_VERSIONS;
}

static int batch_axis_of(const tv_batch *batch, const tv_value *value) {
  int64_t stride = tv_has_free_stride(batch, value) ? 0 : tv_batch_stride(batch, value);
  return stride ? tv_batch_axis_of(batch, value->type, stride) : -1;
}

static bool mark_updates(masker *state, const tv_batch *batch, const tv_value *selected,
                         const tv_values *versions) {
  for (int i = 0; i < versions->count; i++)
    if (versions->items[i]->node && tv_is_update(versions->items[i]->node) &&
        batch_axis_of(batch, versions->items[i]) < 0)
      return false;
  for (int i = 0; i < versions->count; i++) {
    const tv_value *version = versions->items[i];
    if (version->node && tv_is_update(version->node)) {
      state->roles[version->id] = MASKED_UPDATE;
      state->batch_axes[version->id] = batch_axis_of(batch, version);
    }
  }
  state->roles[selected->id] = FINAL_SELECT;
  return true;
}

static void mark_conditions(masker *state, const tv_batch *batch, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int r = 0; r < node->regions.count; r++)
      mark_conditions(state, batch, node->regions.items[r]);
    const tv_node *any = node->op == TV_OP_WHILE ? tv_batched_condition(node) : NULL;
    if (any && batch_axis_of(batch, tv_operand(any, 0)) == 0)
      state->roles[tv_result(any, 0)->id] = INNER_CONDITION;
  }
}

static bool analyze_loop(masker *state, const tv_node *loop) {
  const tv_node *any = tv_batched_condition(loop);
  if (!any || tv_operand(any, 0)->type->rank != 1 || tv_operand(any, 0)->type->count < 2)
    return false;
  const tv_block *body = loop->regions.items[1];
  tv_batch batch = {.arena = state->arena, .size = tv_operand(any, 0)->type->count};
  bool is_analyzed = false, has_update = false;
  for (int i = 0; i < body->results.count; i++) {
    const tv_value *next = body->results.items[i];
    tv_values versions = {0};
    if (tv_type_bytes(next->type) < TV_MIN_UNDONE_BYTES || !tv_defined_by(next, TV_OP_SELECT) ||
        !find_versions(state->arena, body->parameters.items[i], tv_operand(next->node, 1), &versions))
      continue;
    // The predicate has the batch only if it masks all of the state.
    if (!is_analyzed && (!tv_find_batch_axis(&batch, loop) || batch_axis_of(&batch, tv_operand(any, 0)) != 0))
      return false;
    is_analyzed = true;
    has_update |= mark_updates(state, &batch, next, &versions);
  }
  if (has_update) {
    mark_conditions(state, &batch, body);
    state->roles[tv_result(loop, 0)->id] = OUTER_LOOP;
    state->has_loop = true;
  }
  return has_update;
}

static void analyze_block(masker *state, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    if (node->op == TV_OP_WHILE && analyze_loop(state, node))
      continue;
    for (int r = 0; r < node->regions.count; r++)
      analyze_block(state, node->regions.items[r]);
  }
}

// The body computes the predicate first, since its own comes after the updates.
static void rewrite_loop(tv_rewriter *rewriter, const tv_node *loop, tv_value **operands,
                         tv_value **results) {
  masker *state = rewriter->state;
  tv_block *condition = tv_rewrite_region(rewriter, loop->regions.items[0]);
  tv_graph_builder outer = rewriter->graph, *body = &rewriter->graph;
  *body = tv_g_region(&outer);
  for (int i = 0; i < loop->operands.count; i++)
    tv_g_parameter(body, operands[i]->type);
  tv_rewrite_inline(rewriter, loop->regions.items[0], body->block->parameters.items, results);
  state->mask = tv_rewritten(rewriter, tv_operand(tv_batched_condition(loop), 0));
  tv_rewrite_inline(rewriter, loop->regions.items[1], body->block->parameters.items, results);
  tv_block *regions[] = {condition, tv_g_return(body, results, loop->results.count)};
  rewriter->graph = outer;
  tv_g_copy(&rewriter->graph, loop, operands, regions, results);
}

static bool mask(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  const masker *state = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  role own = node->results.count ? state->roles[tv_result(node, 0)->id] : UNCHANGED;
  if (own == OUTER_LOOP)
    rewrite_loop(rewriter, node, operands, results);
  if (own == FINAL_SELECT)
    results[0] = operands[1];
  if (own != MASKED_UPDATE && own != INNER_CONDITION)
    return own != UNCHANGED;
  tv_dims dims = tv_dims_of(operands[0]->type);
  tv_value *all =
      tv_g_broadcast(graph, state->mask, &dims, TV_DIMS(state->batch_axes[tv_result(node, 0)->id]));
  if (own == INNER_CONDITION) {
    operands[0] = tv_g_binary(graph, TV_OP_AND, all, operands[0]);
    return false;
  }
  tv_update update = tv_update_of(graph, tv_rewrite_copy(rewriter, node, operands, results));
  results[0] = tv_g_update_where(graph, operands[0], update, all, true);
  return true;
}

static bool is_open_loop(const tv_node *node) {
  return node->op == TV_OP_WHILE && tv_trip_count(node) < 0;
}

tv_module *tv_mask_updates(const tv_module *module, const tv_target *target) {
  (void)target;
  tv_arena *arena = module->types->arena;
  const tv_block *entry = tv_module_entry(module)->body;
  if (!tv_any_node(entry, is_open_loop))
    return NULL;
  masker state = {.arena = arena,
                  .roles = TV_NEW_ARRAY(arena, role, module->value_count),
                  .batch_axes = TV_NEW_ARRAY(arena, int, module->value_count)};
  analyze_block(&state, entry);
  tv_module *masked = state.has_loop ? tv_rewrite(module, mask, &state) : NULL;
  if (masked)
    tv_eliminate_dead_code(masked);
  tv_module *hoisted = tv_apply_update_rules(masked ? masked : module, false);
  return hoisted ? hoisted : masked;
}
