// CSE of collectives, and the all-reduce combiner. A rendezvous costs more than moving a few thousand
// elements, so a small all-reduce is deferred, with its dependants, until others can be combined with it:
//
//   a = all_reduce(x); b = negate(a); c = all_reduce(y)   =>   a, c = all_reduce(x, y); b = negate(a)
//
// CSE covers other ops too, since that exposes equal collectives.
#include "base/integers.h"
#include "compiler/cost/collectives.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/spmd/collectives/passes.h"

#include <string.h>

// Appends a node's CSE key, without its operands. Returns false for a region that is not a known reducer.
static bool append_operation(tv_text *key, const tv_node *node) {
  tv_op ops[2] = {node->op, node->op};
  if (node->regions.count && !(tv_is_collective(node) && tv_match_collective_reducer(node, &ops[1])))
    return false;
  tv_text_append(key, ops, sizeof ops);
  tv_attributes others = {0};
  for (int i = 0; i < node->attributes.count; i++) {
    tv_named_attribute attribute = node->attributes.items[i];
    if (strcmp(attribute.name, "channel_id") != 0)
      TV_PUSH(key->arena, &others, attribute);
    if (attribute.value->kind == TV_ATTRIBUTE_TENSOR)
      tv_text_append(key, &attribute.value->tensor.type, sizeof(tv_type *));
  }
  bool has_channel = tv_node_integer(node, TV_ATTR_CHANNEL_ID) > 0;
  tv_text_append(key, &has_channel, sizeof has_channel);
  tv_attributes_append_key(key, &others);
  return true;
}

typedef struct {
  tv_map nodes; // by their keys
  tv_text key;
} cse_table;

static bool cse_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  cse_table *state = rewriter->state;
  tv_text *key = &state->key;
  key->length = 0;
  if (tv_node_has_effect(node) || node->op == TV_OP_OPTIMIZATION_BARRIER || !append_operation(key, node))
    return false;
  tv_text_append(key, &rewriter->graph.block, sizeof(tv_block *));
  tv_text_append(key, operands, (size_t)node->operands.count * sizeof(tv_value *));
  for (int i = 0; i < node->results.count; i++)
    tv_text_append(key, &tv_result(node, i)->type, sizeof(tv_type *));
  const tv_node *equal = tv_map_find(&state->nodes, key->data, key->length);
  if (!equal) {
    void **place = tv_map_place(key->arena, &state->nodes, key->data, key->length);
    *place = tv_rewrite_copy(rewriter, node, operands, results);
    return true;
  }
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_result(equal, i);
  return true;
}

typedef TV_LIST(tv_node *) node_list;

// The deferred nodes of one block: all-reduces, and after them their dependants.
typedef struct {
  tv_arena *arena;
  bool *is_late; // by value id
  node_list reductions, dependants;
  tv_map open_reductions; // by their CSE keys
  int64_t held_bytes;
} backlog;

static void mark_results(const backlog *late, const tv_node *node, bool is_late) {
  for (int i = 0; i < node->results.count; i++)
    late->is_late[tv_result(node, i)->id] = is_late;
}

static void append_nodes(const backlog *late, tv_block *block, const node_list *nodes) {
  for (int i = 0; i < nodes->count; i++) {
    mark_results(late, nodes->items[i], false);
    TV_PUSH(late->arena, &block->nodes, nodes->items[i]);
  }
}

static void flush(backlog *late, tv_block *block) {
  append_nodes(late, block, &late->reductions);
  append_nodes(late, block, &late->dependants);
  *late = (backlog){.arena = late->arena, .is_late = late->is_late};
}

static bool any_is_late(const backlog *late, const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    if (late->is_late[values->items[i]->id])
      return true;
  return false;
}

static bool must_wait(const backlog *late, const tv_node *node) {
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    for (int i = 0; i < region->nodes.count; i++)
      if (must_wait(late, region->nodes.items[i]))
        return true;
    if (any_is_late(late, &region->results))
      return true;
  }
  return any_is_late(late, &node->operands);
}

// Sizes saturate just above the limit, so that sums cannot overflow.
static int64_t operand_bytes(const backlog *late, const tv_node *node, bool with_parameters) {
  int64_t bytes = 0;
  for (int i = 0; i < node->operands.count; i++) {
    const tv_value *operand = tv_operand(node, i);
    if (!late->is_late[operand->id] && (operand->node || with_parameters))
      bytes += tv_min(tv_type_bytes(operand->type), TV_MAX_COMBINING_HELD_BYTES + 1);
  }
  return bytes;
}

static void join(tv_arena *arena, tv_node *kept, const tv_node *gone) {
  for (int i = 0; i < gone->operands.count; i++) {
    tv_value *result = tv_result(gone, i);
    result->node = kept;
    result->index = kept->results.count;
    TV_PUSH(arena, &kept->operands, tv_operand(gone, i));
    TV_PUSH(arena, &kept->results, result);
  }
}

static bool defer_reduction(backlog *late, tv_block *block, tv_node *node) {
  tv_text key = {.arena = late->arena};
  if (node->op != TV_OP_ALL_REDUCE || !append_operation(&key, node))
    return false;
  if (must_wait(late, node))
    flush(late, block);
  int64_t bytes = operand_bytes(late, node, true);
  if (bytes > TV_MAX_COMBINED_COLLECTIVE_BYTES)
    return false;
  if (late->held_bytes + bytes > TV_MAX_COMBINING_HELD_BYTES)
    flush(late, block);
  tv_element elements[] = {tv_operand(node, 0)->type->element, tv_result(node, 0)->type->element};
  tv_text_append(&key, elements, sizeof elements);
  void **place = tv_map_place(late->arena, &late->open_reductions, key.data, key.length);
  tv_node *open = *place;
  if (open && open->operands.count + node->operands.count <= TV_MAX_COMBINED_OPERANDS)
    join(late->arena, open, node);
  else
    TV_PUSH(late->arena, &late->reductions, (tv_node *)(*place = node));
  mark_results(late, node, true);
  late->held_bytes += bytes;
  return true;
}

static bool defer_dependant(backlog *late, tv_block *block, tv_node *node) {
  if (!late->reductions.count || !must_wait(late, node))
    return false;
  tv_op_class op_class = tv_ops[node->op].op_class;
  late->held_bytes += operand_bytes(late, node, false);
  if (op_class == TV_CLASS_CONTROL || op_class == TV_CLASS_EFFECT ||
      late->held_bytes > TV_MAX_COMBINING_HELD_BYTES) {
    flush(late, block);
    return false;
  }
  TV_PUSH(late->arena, &late->dependants, node);
  mark_results(late, node, true);
  return true;
}

static void combine_in(tv_arena *arena, bool *is_late, tv_block *block) {
  node_list nodes = {block->nodes.items, block->nodes.count, block->nodes.count};
  backlog late = {.arena = arena, .is_late = is_late};
  memset(&block->nodes, 0, sizeof block->nodes);
  for (int i = 0; i < nodes.count; i++) {
    tv_node *node = nodes.items[i];
    if (!defer_reduction(&late, block, node) && !defer_dependant(&late, block, node))
      TV_PUSH(arena, &block->nodes, node);
    for (int r = 0; tv_ops[node->op].op_class == TV_CLASS_CONTROL && r < node->regions.count; r++)
      combine_in(arena, is_late, node->regions.items[r]);
  }
  flush(&late, block);
}

tv_module *tv_combine_collectives(const tv_module *module, const tv_target *target) {
  (void)target;
  if (module->grid->replica_count * module->grid->partition_count == 1 ||
      !tv_any_node(tv_module_entry(module)->body, tv_is_collective))
    return NULL;
  tv_arena *arena = module->types->arena;
  tv_module *merged = tv_rewrite(module, cse_node, &(cse_table){.key = {.arena = arena}});
  combine_in(arena, TV_NEW_ARRAY(arena, bool, merged->value_count), tv_module_entry(merged)->body);
  return merged;
}
