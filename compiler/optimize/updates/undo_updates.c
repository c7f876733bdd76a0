// Keeps the versions of an array in one buffer, where an earlier one is still needed after an update. Each
// update first saves the elements that it overwrites, and a use of another version undoes and redoes updates
// until the buffer holds that one. This is Baker's rerooting of persistent arrays, done at compile time:
//
//   %y = scatter(%x, i, v); f(%y); g(%x)
//     =>   %old = gather(%x, i); %y = scatter(%x, i, v); f(%y); g(scatter(%y, i, %old))
//
// Likewise, a loop that updates a splat or an invariant array only to read the result carries that array, and
// restores it in each iteration.
#include "base/integers.h"
#include "compiler/cost/updates.h"
#include "compiler/decompose/update.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"

#include <limits.h>

// Of undos and redos, on average. Uses that alternate between distant versions would take a quadratic number.
enum { MOST_MOVES_PER_UPDATE = 4 };

typedef struct version {
  struct version *parent, *root;
  int depth;
  tv_update *redo, *undo; // from and to the parent
  // Of a root.
  int last_use;               // of any of its versions so far
  const struct version *held; // by `buffer`; NULL before the first update
  tv_value *buffer;
  int moves_left;
  int needed_in; // the last search in which a node needed the held version
} version;

typedef struct {
  tv_arena *arena;
  const tv_function *entry;
  // By value id. Positions count the nodes of one block.
  int *last_uses;
  bool *is_taken; // whether its memory goes on to a result, a loop, a branch or a large update
  version **versions;
  bool has_update;
  tv_values used;
  const tv_block *block, *made; // the old one that is being rewritten, and the new one
  int search;
} undoer;

// The array that a use of the value reads, since large views are fused into their users.
static tv_value *viewed_array(const tv_value *value) {
  while (tv_is_large_view(value))
    value = tv_operand(value->node, 0);
  return (tv_value *)value;
}

static bool is_view(const tv_node *node) {
  return node->results.count == 1 && tv_is_large_view(tv_result(node, 0));
}

static bool is_undoable(const tv_node *node) {
  return tv_is_update(node) && tv_type_bytes(tv_result(node, 0)->type) >= TV_MIN_UNDONE_BYTES &&
         tv_update_cost(node) <= tv_result(node, 0)->type->count / TV_UPDATE_COST_RATIO;
}

static bool has_undoable_update(const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++)
    if (is_undoable(block->nodes.items[n]))
      return true;
  return false;
}

static void note_uses(undoer *state, const tv_block *block, const tv_values *used, int position) {
  for (int i = 0; i < used->count; i++) {
    const tv_value *array = viewed_array(used->items[i]);
    if (array->block == block)
      state->last_uses[array->id] = (int)tv_max(state->last_uses[array->id], position);
  }
}

static void find_last_uses(undoer *state, const tv_block *block) {
  note_uses(state, block, &block->results, block->nodes.count);
  for (int i = 0; i < block->results.count; i++)
    state->is_taken[tv_beneath_reshapes(block->results.items[i])->id] = true;
  for (int n = block->nodes.count - 1; n >= 0; n--) {
    const tv_node *node = block->nodes.items[n];
    state->used.count = 0;
    if (!is_view(node))
      tv_list_used_values(state->arena, node, &state->used);
    note_uses(state, block, &state->used, n);
    bool updates = node->op == TV_OP_SCATTER || node->op == TV_OP_DYNAMIC_UPDATE_SLICE;
    int taken = tv_ops[node->op].op_class == TV_CLASS_CONTROL ? node->operands.count
                : is_undoable(node)                           ? state->is_taken[tv_result(node, 0)->id]
                                                              : updates * node->results.count;
    for (int i = 0; i < taken; i++)
      state->is_taken[tv_beneath_reshapes(tv_operand(node, i))->id] = true;
  }
}

static version *new_version(const undoer *state, version *parent, int last_use) {
  version *own = TV_NEW(state->arena, version);
  *own = (version){
      .parent = parent, .root = parent ? parent->root : own, .depth = parent ? parent->depth + 1 : 0};
  own->root->last_use = (int)tv_max(own->root->last_use, last_use);
  return own;
}

static void analyze_block(undoer *state, const tv_block *block, bool is_loop_body) {
  bool applies = has_undoable_update(block);
  if (applies)
    find_last_uses(state, block);
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int r = 0; r < node->regions.count; r++)
      analyze_block(state, node->regions.items[r], node->op == TV_OP_WHILE && r == 1);
    if (!applies || !is_undoable(node))
      continue;
    const tv_value *array = tv_beneath_reshapes(tv_operand(node, 0)), *result = tv_result(node, 0);
    version **known = &state->versions[array->id], *parent = NULL;
    uint64_t bits;
    if (array->block != block || tv_is_splat(array, &bits)) {
      if (is_loop_body && !state->is_taken[result->id])
        parent = new_version(state, NULL, INT_MAX);
    } else if (!tv_defined_by(array, TV_OP_CONSTANT) && !tv_is_read_only_argument(state->entry, array) &&
               !tv_is_large_view(array) &&
               (*known ? (*known)->root->last_use : state->last_uses[array->id]) > n) {
      parent = *known = *known ? *known : new_version(state, NULL, state->last_uses[array->id]);
    }
    if (parent)
      state->versions[result->id] = new_version(state, parent, state->last_uses[result->id]);
    state->has_update |= parent != NULL;
  }
}

// Whether the undos and redos that lead to a version are within the budget. If so, they are taken from it.
static bool take_moves(const version *wanted) {
  version *root = wanted->root;
  int left = root->moves_left;
  for (const version *from = root->held, *to = wanted; from != to;) {
    if (--left < 0)
      return false;
    if (from->depth >= to->depth)
      from = from->parent;
    else
      to = to->parent;
  }
  root->moves_left = left;
  return true;
}

static void reroot(tv_graph_builder *graph, const version *wanted) {
  version *root = wanted->root;
  TV_LIST(const tv_update *) redos = {0};
  for (const version *from = root->held, *to = wanted; from != to;) {
    if (from->depth >= to->depth) {
      root->buffer = tv_g_update(graph, root->buffer, from->undo);
      from = from->parent;
    } else {
      TV_PUSH(graph->arena, &redos, to->redo);
      to = to->parent;
    }
  }
  while (redos.count)
    root->buffer = tv_g_update(graph, root->buffer, redos.items[--redos.count]);
  root->held = wanted;
}

static version *version_of(const undoer *state, const tv_value *value) {
  const tv_value *array = viewed_array(value);
  version *own =
      value->block == state->block && array->block == state->block ? state->versions[array->id] : NULL;
  return own && own->root->held ? own : NULL;
}

// Makes the new value of an old one, and of the views beneath it, read from `buffer`.
static void rebind(tv_rewriter *rewriter, const tv_value *value, tv_value *buffer) {
  tv_value **bound = &rewriter->new_values[value->id];
  if (!tv_is_large_view(value)) {
    *bound = tv_g_shaped_as(&rewriter->graph, buffer, value->type);
    return;
  }
  const tv_value *source = tv_operand(value->node, 0);
  rebind(rewriter, source, buffer);
  *bound = tv_g_view_again(&rewriter->graph, *bound, tv_rewritten(rewriter, source));
}

// A version that is needed at the same time as another, or is too many moves away, keeps its earlier value,
// which build-steps then copies.
static void provide(tv_rewriter *rewriter, const tv_values *used) {
  undoer *state = rewriter->state;
  state->search++;
  for (int pass = 0; pass < 2; pass++) {
    for (int i = 0; i < used->count; i++) {
      const version *own = version_of(state, used->items[i]);
      if (own && pass == 1 && own->root->needed_in != state->search && take_moves(own))
        reroot(&rewriter->graph, own);
      if (own && own->root->held == own) {
        own->root->needed_in = state->search;
        rebind(rewriter, used->items[i], own->root->buffer);
      }
    }
  }
}

// `carried` lists the first updates of the arrays that a loop now carries too, after its own state.
static tv_block *rewrite_region(tv_rewriter *rewriter, const tv_block *block, const tv_values *carried,
                                bool is_body) {
  undoer *state = rewriter->state;
  const tv_block *outer_block = state->block;
  tv_graph_builder outer = rewriter->graph, *region = &rewriter->graph;
  *region = tv_g_region(&outer);
  state->block = block;
  state->made = region->block;
  for (int i = 0; i < block->parameters.count; i++)
    tv_g_parameter(region, block->parameters.items[i]->type);
  for (int i = 0; i < carried->count; i++) {
    version *root = state->versions[carried->items[i]->id]->root;
    root->buffer = tv_g_parameter(region, carried->items[i]->type);
    root->held = root;
  }
  tv_rewrite_inline(rewriter, block, region->block->parameters.items,
                    TV_NEW_ARRAY(outer.arena, tv_value *, block->results.count));
  provide(rewriter, &block->results);
  for (int i = 0; i < block->results.count; i++)
    TV_PUSH(outer.arena, &region->block->results, tv_rewritten(rewriter, block->results.items[i]));
  for (int i = 0; is_body && i < carried->count; i++) {
    const version *root = state->versions[carried->items[i]->id]->root;
    reroot(region, root);
    TV_PUSH(outer.arena, &region->block->results,
            tv_g_shaped_as(region, root->buffer, carried->items[i]->type));
  }
  tv_block *made = region->block;
  state->block = outer_block;
  state->made = outer.block;
  rewriter->graph = outer;
  return made;
}

static bool is_carried(const version *own) {
  return own && own->depth == 1 && own->root->last_use == INT_MAX;
}

static void rewrite_control(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                            tv_value **results) {
  const undoer *state = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  tv_values carried = {0}, initial = {0};
  for (int n = 0; node->op == TV_OP_WHILE && n < node->regions.items[1]->nodes.count; n++) {
    const tv_node *update = node->regions.items[1]->nodes.items[n];
    if (!update->results.count || !is_carried(state->versions[tv_result(update, 0)->id]))
      continue;
    const tv_value *array = tv_beneath_reshapes(tv_operand(update, 0));
    const tv_type *type = tv_result(update, 0)->type;
    uint64_t bits;
    TV_PUSH(graph->arena, &carried, tv_result(update, 0));
    TV_PUSH(graph->arena, &initial,
            tv_is_splat(array, &bits) ? tv_g_splat_bits(graph, type, bits)
                                      : tv_g_shaped_as(graph, tv_rewritten(rewriter, array), type));
  }
  tv_block **regions = TV_NEW_ARRAY(graph->arena, tv_block *, node->regions.count);
  for (int r = 0; r < node->regions.count; r++)
    regions[r] = rewrite_region(rewriter, node->regions.items[r], &carried, r == 1);
  tv_node *copy = tv_g_copy(graph, node, operands, regions, results);
  for (int i = 0; i < initial.count; i++) {
    TV_PUSH(graph->arena, &copy->operands, initial.items[i]);
    tv_g_result(graph, copy, initial.items[i]->type);
  }
}

static bool rewrite_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  undoer *state = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  if (is_view(node) || graph->block != state->made)
    return false;
  state->used.count = 0;
  tv_list_used_values(state->arena, node, &state->used);
  provide(rewriter, &state->used);
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = tv_rewritten(rewriter, tv_operand(node, i));
  if (tv_ops[node->op].op_class == TV_CLASS_CONTROL) {
    rewrite_control(rewriter, node, operands, results);
    return true;
  }
  version *own = node->results.count ? state->versions[tv_result(node, 0)->id] : NULL;
  if (!own || !own->parent)
    return false;
  if (is_carried(own))
    operands[0] = own->root->buffer;
  const tv_node *update = tv_rewrite_copy(rewriter, node, operands, results);
  own->redo = TV_NEW_ARRAY(state->arena, tv_update, 2);
  own->undo = own->redo + 1;
  *own->redo = tv_update_of(graph, update);
  *own->undo = tv_undo_of(graph, operands[0], *own->redo);
  // The update is made again after the read that saves its elements, and DCE removes the first.
  tv_rewrite_copy(rewriter, node, operands, results);
  own->root->moves_left += MOST_MOVES_PER_UPDATE;
  own->root->held = own;
  own->root->buffer = results[0];
  return true;
}

// A plan that saves memory may stream such arrays, and would keep those that loops carry for longer.
tv_module *tv_undo_updates(const tv_module *module, const tv_target *target) {
  tv_arena *arena = module->types->arena;
  const tv_function *entry = tv_module_entry(module);
  if (target->options.saves_memory || !tv_any_node(entry->body, is_undoable))
    return NULL;
  undoer state = {.arena = arena,
                  .entry = entry,
                  .last_uses = TV_NEW_ARRAY(arena, int, module->value_count),
                  .is_taken = TV_NEW_ARRAY(arena, bool, module->value_count),
                  .versions = TV_NEW_ARRAY(arena, version *, module->value_count)};
  analyze_block(&state, entry->body, false);
  if (!state.has_update)
    return NULL;
  tv_rewriter rewriter = tv_rewrite_begin(module, rewrite_node, &state);
  return tv_rewrite_end(&rewriter, rewrite_region(&rewriter, entry->body, &(tv_values){0}, false));
}
