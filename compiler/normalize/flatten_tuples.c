// Tuple flattening. Replaces every tuple with its leaves, which are arrays and tokens, in depth-first order:
//
//   t = while(tuple(a, tuple(b, c)))   =>   t0, t1, t2 = while(a, b, c)
//   use(get_tuple_element(t, 0))            use(t0)
#include "compiler/normalize/passes.h"
#include "compiler/rewrite/rewrite.h"

typedef struct {
  tv_values *leaves;    // by the old value's id, for tuples
  int64_t member_count; // of all the tuples that were taken apart
} flattener;

static void list_leaf_types(tv_rewriter *rewriter, const tv_type *type, tv_type_list *leaves) {
  flattener *state = rewriter->state;
  tv_arena *arena = rewriter->graph.arena;
  state->member_count += type->member_count;
  if (state->member_count > TV_MAX_TUPLE_MEMBERS)
    tv_arena_escape(arena,
                    tv_error(TV_UNIMPLEMENTED,
                             "the program's tuples have over %d members in all; stack them into arrays",
                             TV_MAX_TUPLE_MEMBERS));
  if (type->element != TV_TUPLE)
    TV_PUSH(arena, leaves, type);
  for (int i = 0; i < type->member_count; i++)
    list_leaf_types(rewriter, type->members[i], leaves);
}

static tv_type_list leaf_types(tv_rewriter *rewriter, const tv_type *type) {
  tv_type_list leaves = {0};
  list_leaf_types(rewriter, type, &leaves);
  return leaves;
}

static bool holds_tuple(tv_values values) {
  for (int i = 0; i < values.count; i++)
    if (values.items[i]->type->element == TV_TUPLE)
      return true;
  return false;
}

static bool touches_tuple(const tv_node *node) {
  return holds_tuple(node->operands) || holds_tuple(node->results);
}

static tv_values leaves_of(const tv_rewriter *rewriter, tv_values olds) {
  const flattener *state = rewriter->state;
  tv_values leaves = {0};
  for (int i = 0; i < olds.count; i++) {
    const tv_values *own = &state->leaves[olds.items[i]->id];
    if (olds.items[i]->type->element != TV_TUPLE)
      TV_PUSH(rewriter->graph.arena, &leaves, tv_rewritten(rewriter, olds.items[i]));
    for (int leaf = 0; leaf < own->count; leaf++)
      TV_PUSH(rewriter->graph.arena, &leaves, own->items[leaf]);
  }
  return leaves;
}

// Distributes `leaves` among the old values. Those that are not tuples get theirs in `out_values`.
static void distribute_leaves(tv_rewriter *rewriter, tv_values olds, tv_value **leaves,
                              tv_value **out_values) {
  flattener *state = rewriter->state;
  for (int i = 0, first = 0; leaves && i < olds.count; i++) {
    int count = leaf_types(rewriter, olds.items[i]->type).count;
    if (olds.items[i]->type->element != TV_TUPLE)
      out_values[i] = leaves[first];
    else if (count)
      state->leaves[olds.items[i]->id] = (tv_values){leaves + first, count, count};
    first += count;
  }
}

static tv_type_list all_leaf_types(tv_rewriter *rewriter, tv_values values) {
  tv_type_list leaves = {0};
  for (int i = 0; i < values.count; i++)
    list_leaf_types(rewriter, values.items[i]->type, &leaves);
  return leaves;
}

static tv_block *flatten_region(tv_rewriter *rewriter, const tv_block *block) {
  tv_graph_builder outer = rewriter->graph;
  tv_graph_builder *region = &rewriter->graph;
  *region = tv_g_region(&outer);
  tv_type_list types = all_leaf_types(rewriter, block->parameters);
  for (int i = 0; i < types.count; i++)
    tv_g_parameter(region, types.items[i]);
  tv_value **arguments = TV_NEW_ARRAY(outer.arena, tv_value *, block->parameters.count);
  distribute_leaves(rewriter, block->parameters, region->block->parameters.items, arguments);
  tv_rewrite_inline(rewriter, block, arguments, TV_NEW_ARRAY(outer.arena, tv_value *, block->results.count));
  tv_values results = leaves_of(rewriter, block->results);
  tv_block *flat = tv_g_return(region, results.items, results.count);
  rewriter->graph = outer;
  return flat;
}

static tv_node *copy_flat(tv_rewriter *rewriter, const tv_node *node, tv_values operands) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_block **regions = TV_NEW_ARRAY(graph->arena, tv_block *, node->regions.count);
  for (int i = 0; i < node->regions.count; i++)
    regions[i] = flatten_region(rewriter, node->regions.items[i]);
  tv_node *copy = tv_g_node(graph, node->op, operands.items, operands.count);
  copy->attributes = node->attributes;
  for (int i = 0; i < node->regions.count; i++)
    TV_PUSH(graph->arena, &copy->regions, regions[i]);
  tv_type_list types = all_leaf_types(rewriter, node->results);
  for (int i = 0; i < types.count; i++)
    tv_g_result(graph, copy, types.items[i]);
  return copy;
}

static bool flatten_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  (void)operands;
  if (!touches_tuple(node))
    return false;
  tv_values leaves = leaves_of(rewriter, node->operands);
  if (node->op == TV_OP_GET_TUPLE_ELEMENT) {
    for (int i = 0; leaves.items && i < tv_node_integer(node, TV_ATTR_INDEX); i++)
      leaves.items += leaf_types(rewriter, tv_operand(node, 0)->type->members[i]).count;
  } else if (node->op != TV_OP_TUPLE) {
    leaves = copy_flat(rewriter, node, leaves)->results;
  }
  distribute_leaves(rewriter, node->results, leaves.items, results);
  return true;
}

// A tuple's attributes, such as its donation, do not pass to its leaves. Its sharding does, since that has an
// entry for each leaf.
static tv_attributes leaf_attributes(tv_arena *arena, const tv_attributes *of_tuple, int leaf) {
  tv_attributes attributes = {0};
  const tv_attribute *sharding = tv_attributes_find(of_tuple, "mhlo.sharding");
  if (sharding) {
    tv_attributes_set(arena, &attributes, "mhlo.sharding", sharding);
    tv_attributes_set(arena, &attributes, "trivet.leaf", tv_integer_attribute(arena, leaf));
  }
  return attributes;
}

static tv_attributes *flatten_attributes(tv_rewriter *rewriter, tv_values values,
                                         const tv_attributes *attributes) {
  tv_arena *arena = rewriter->graph.arena;
  TV_LIST(tv_attributes) flat = {0};
  for (int i = 0; attributes && i < values.count; i++) {
    const tv_type *type = values.items[i]->type;
    int leaf_count = leaf_types(rewriter, type).count;
    for (int leaf = 0; leaf < leaf_count; leaf++)
      TV_PUSH(arena, &flat,
              type->element == TV_TUPLE ? leaf_attributes(arena, &attributes[i], leaf) : attributes[i]);
  }
  return flat.items;
}

tv_module *tv_flatten_tuples(const tv_module *module, const tv_target *target) {
  (void)target;
  const tv_block *body = tv_module_entry(module)->body;
  if (!holds_tuple(body->parameters) && !tv_any_node(body, touches_tuple))
    return NULL;
  flattener state = {.leaves = TV_NEW_ARRAY(module->types->arena, tv_values, module->value_count)};
  tv_rewriter rewriter = tv_rewrite_begin(module, flatten_node, &state);
  tv_module *flat = tv_rewrite_end(&rewriter, flatten_region(&rewriter, body));
  tv_function *entry = tv_module_entry(flat);
  entry->parameter_attributes = flatten_attributes(&rewriter, body->parameters, entry->parameter_attributes);
  entry->result_attributes = flatten_attributes(&rewriter, body->results, entry->result_attributes);
  return flat;
}
