// Moves the reads of an array before the op that overwrites it, which then needs no copy. JAX's gradient of
// an update has them the other way round:
//
//   %y = scatter(%x, i, 0); %g = gather(%x, i)   =>   %g = gather(%x, i); %y = scatter(%x, i, 0)
//
// Only the order of each block's nodes changes, so the pass works in place.
#include "base/integers.h"
#include "compiler/cost/updates.h"
#include "compiler/decompose/update.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"

enum {
  MOST_DISTANCE = 1024, // in nodes; keeps the pass linear in a long block
  MOST_FUSED_DEPTH = 3  // of the ops through which a read may reach the array, once they are fused into it
};

// What is known of a value in the search with this number.
typedef struct {
  int search;
  int depth; // 1 for the array, and more for what may be computed from it wherever it is read; or 0
  bool is_late, is_needed;
} mark;

typedef struct {
  tv_node *node;
  tv_values used;
  bool is_fixed, is_done, is_moved;
} item;

typedef struct {
  tv_arena *arena;
  const tv_function *entry;
  const int *use_counts;
  // By value id.
  mark *marks;
  bool *is_overwritten;
  int search;
  TV_LIST(item) moved;
  bool has_changed;
} orderer;

static mark *mark_of(const orderer *state, const tv_value *value) {
  mark *own = &state->marks[value->id];
  if (own->search != state->search)
    *own = (mark){.search = state->search};
  return own;
}

// Whether the node takes over the memory of this operand.
static bool overwrites(const orderer *state, const tv_node *node, int operand) {
  if (node->op == TV_OP_SCATTER || node->op == TV_OP_DYNAMIC_UPDATE_SLICE)
    return operand < node->results.count;
  if (node->op == TV_OP_RESHAPE)
    return state->is_overwritten[tv_result(node, 0)->id];
  return node->op == TV_OP_WHILE || (node->op == TV_OP_TIED_CASE && operand > 0);
}

static bool is_contested(const orderer *state, const tv_block *block, const tv_node *node, int operand) {
  const tv_value *array = tv_operand(node, operand);
  return overwrites(state, node, operand) && array->block == block && state->use_counts[array->id] > 1 &&
         tv_type_bytes(array->type) >= TV_MIN_TIED_BYTES && !tv_defined_by(array, TV_OP_CONSTANT) &&
         !tv_is_read_only_argument(state->entry, array);
}

// Calls keep their order, and work after a fence stays there.
static bool is_fixed(const tv_node *node) {
  return tv_ops[node->op].op_class == TV_CLASS_EFFECT || node->op == TV_OP_FENCE;
}

// Marks the results of each item, and the later items that read an array of items[writer] and can precede it.
static void find_reads(const orderer *state, item *items, int first, int writer, int end) {
  for (int n = first; n < end; n++) {
    const tv_node *node = items[n].node;
    int depth = 0;
    bool is_late = n == writer || (n > writer && items[n].is_fixed), takes_array = false;
    for (int i = 0; i < items[n].used.count; i++) {
      const mark *operand = mark_of(state, items[n].used.items[i]);
      is_late |= operand->is_late;
      depth = operand->depth && (!depth || operand->depth < depth) ? operand->depth : depth;
      takes_array |= operand->depth == 1 && i < node->operands.count && overwrites(state, node, i);
    }
    items[n].is_moved = n > writer && depth && !is_late && !takes_array;
    tv_op_class op_class = tv_ops[node->op].op_class;
    bool may_fuse = (op_class == TV_CLASS_VIEW || op_class == TV_CLASS_ELEMENTWISE) && depth &&
                    depth <= MOST_FUSED_DEPTH && tv_type_bytes(tv_result(node, 0)->type) >= TV_MIN_TIED_BYTES;
    for (int i = 0; i < node->results.count; i++) {
      mark *result = mark_of(state, tv_result(node, i));
      result->is_late = is_late;
      result->depth = may_fuse && !result->depth ? depth + 1 : result->depth;
    }
  }
}

// Moves those reads and all that they need. Gives whether there are any.
static bool move_reads(orderer *state, item *items, int writer, int end) {
  int kept = end;
  state->moved.count = 0;
  for (int n = end - 1; n >= writer; n--) {
    for (int i = 0; i < items[n].node->results.count; i++)
      items[n].is_moved |= mark_of(state, tv_result(items[n].node, i))->is_needed;
    for (int i = 0; items[n].is_moved && i < items[n].used.count; i++)
      mark_of(state, items[n].used.items[i])->is_needed = true;
    if (items[n].is_moved)
      TV_PUSH(state->arena, &state->moved, items[n]);
    else
      items[--kept] = items[n];
  }
  for (int i = 0; i < state->moved.count; i++)
    items[--kept] = state->moved.items[i];
  return state->moved.count > 0;
}

static bool order_before(orderer *state, const tv_block *block, item *items, int writer) {
  const tv_node *node = items[writer].node;
  bool has_array = false;
  state->search++;
  for (int i = 0; i < node->operands.count; i++) {
    if (is_contested(state, block, node, i)) {
      mark_of(state, tv_operand(node, i))->depth = 1;
      has_array = true;
    }
  }
  int end = (int)tv_min(block->nodes.count, writer + MOST_DISTANCE);
  if (has_array)
    find_reads(state, items, (int)tv_max(writer - MOST_DISTANCE, 0), writer, end);
  return has_array && move_reads(state, items, writer, end);
}

static void order_block(orderer *state, tv_block *block) {
  bool has_contest = false;
  for (int i = 0; i < block->results.count; i++)
    state->is_overwritten[block->results.items[i]->id] = true;
  for (int n = block->nodes.count - 1; n >= 0; n--) {
    const tv_node *node = block->nodes.items[n];
    for (int r = 0; r < node->regions.count; r++)
      order_block(state, node->regions.items[r]);
    for (int i = 0; i < node->operands.count; i++) {
      state->is_overwritten[tv_operand(node, i)->id] |= overwrites(state, node, i);
      has_contest |= is_contested(state, block, node, i);
    }
  }
  if (!has_contest)
    return;
  item *items = TV_NEW_ARRAY(state->arena, item, block->nodes.count);
  for (int n = 0; n < block->nodes.count; n++) {
    tv_node *node = items[n].node = block->nodes.items[n];
    items[n].used = node->regions.count ? (tv_values){0} : node->operands;
    if (node->regions.count)
      tv_list_used_values(state->arena, node, &items[n].used);
    items[n].is_fixed = is_fixed(node);
    for (int r = 0; r < node->regions.count; r++)
      items[n].is_fixed |= tv_any_node(node->regions.items[r], is_fixed);
  }
  // What is moved may overwrite an array too, so the search goes on from there.
  for (int n = 0; n < block->nodes.count;) {
    bool is_first_visit = !items[n].is_done;
    items[n].is_done = true;
    if (is_first_visit && order_before(state, block, items, n))
      state->has_changed = true;
    else
      n++;
  }
  for (int n = 0; n < block->nodes.count; n++)
    block->nodes.items[n] = items[n].node;
}

tv_module *tv_order_updates(const tv_module *module, const tv_target *target) {
  (void)target;
  tv_arena *arena = module->types->arena;
  orderer state = {.arena = arena,
                   .entry = tv_module_entry(module),
                   .use_counts = tv_count_uses(module),
                   .marks = TV_NEW_ARRAY(arena, mark, module->value_count),
                   .is_overwritten = TV_NEW_ARRAY(arena, bool, module->value_count)};
  order_block(&state, state.entry->body);
  return state.has_changed ? TV_COPY_ARRAY(arena, tv_module, module, 1) : NULL;
}
