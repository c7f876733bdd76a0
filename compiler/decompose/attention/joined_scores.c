// Elementwise ops commute with a concatenation, and a reduction along it combines those of the parts:
//
//   x = concatenate(s, t); e = exp(x - max(x)); slice(e / sum(e))
//     =>   m = maximum(max(s), max(t)); e = exp(s - m); e / (sum(e) + sum(exp(t - m)))
//
// Only the reductions and slices that end such a chain are rewritten. They ask for parts of their operands,
// and the whole arrays become dead.
#include "compiler/decompose/attention/joined_scores.h"

#include "compiler/cost/attention.h"
#include "compiler/rewrite/pass.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

typedef struct {
  int64_t axis, start, size;
} range;

typedef struct chain {
  struct chain *merged_into; // or NULL
  const tv_node *concatenation;
  bool has_exponential, escapes; // to a user that needs a whole array
} chain;

typedef struct {
  tv_arena *arena;
  chain **chains; // that each old value belongs to, by its id
  tv_map parts;   // of new values
} splitter;

static bool is_elementwise(const tv_node *node) {
  return tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && node->op != TV_OP_COPY;
}

static range range_of_part(const tv_node *concatenation, int part) {
  range found = {.axis = tv_node_integer(concatenation, TV_ATTR_DIMENSION)};
  for (int i = 0; i <= part; i++) {
    found.start += found.size;
    found.size = tv_operand(concatenation, i)->type->dims[found.axis];
  }
  return found;
}

// The part of the concatenation that a slice takes exactly, or -1.
static int sliced_part(const tv_node *concatenation, const tv_node *slice) {
  tv_integers starts = tv_node_integers(slice, TV_ATTR_START_INDICES);
  for (int part = 0; part < concatenation->operands.count; part++) {
    range own = range_of_part(concatenation, part);
    bool is_equal =
        starts.items[own.axis] == own.start && tv_node_integers(slice, TV_ATTR_STRIDES).items[own.axis] == 1;
    for (int axis = 0; axis < starts.count; axis++)
      is_equal &= tv_result(slice, 0)->type->dims[axis] == tv_operand(concatenation, part)->type->dims[axis];
    if (is_equal)
      return part;
  }
  return -1;
}

static bool ends_chain(const tv_node *concatenation, const tv_node *node) {
  tv_op op;
  if (node->op == TV_OP_SLICE)
    return sliced_part(concatenation, node) >= 0;
  return node->op == TV_OP_REDUCE && node->results.count == 1 &&
         tv_match_reducer(node->regions.items[0], &op) &&
         tv_result(node, 0)->type->element == tv_operand(node, 0)->type->element &&
         tv_integers_find(tv_node_integers(node, TV_ATTR_DIMENSIONS),
                          tv_node_integer(concatenation, TV_ATTR_DIMENSION)) >= 0;
}

static bool starts_chain(const tv_node *node) {
  if (node->op != TV_OP_CONCATENATE || node->operands.count > TV_MAX_JOINED_SCORES ||
      !tv_is_float(tv_result(node, 0)->type->element))
    return false;
  for (int i = 0; i < node->operands.count; i++)
    if (!tv_operand(node, i)->type->count)
      return false;
  return true;
}

static chain *chain_of(const splitter *all, int value_id) {
  chain *own = all->chains[value_id];
  while (own && own->merged_into)
    own = own->merged_into;
  return own;
}

// Of two concatenations with one shape.
static bool have_same_parts(const tv_node *a, const tv_node *b) {
  bool are_same = a->operands.count == b->operands.count;
  for (int i = 0; are_same && i < a->operands.count; i++) {
    range own = range_of_part(a, i), other = range_of_part(b, i);
    are_same = own.axis == other.axis && own.size == other.size;
  }
  return are_same;
}

// Chains meet in a gradient, where that of a split is a concatenation.
static void extend_chains(splitter *all, const tv_node *node) {
  chain *own = NULL;
  for (int i = 0; i < node->operands.count; i++) {
    chain *other = chain_of(all, tv_operand(node, i)->id);
    if (!other || other->escapes || other == own)
      continue;
    if (!is_elementwise(node)) {
      other->escapes = !ends_chain(other->concatenation, node);
    } else if (!own) {
      own = other;
    } else if (have_same_parts(own->concatenation, other->concatenation)) {
      other->has_exponential |= own->has_exponential;
      own = own->merged_into = other;
    } else {
      other->escapes = true;
    }
  }
  if (starts_chain(node))
    own = TV_COPY_ARRAY(all->arena, chain, &(chain){.concatenation = node}, 1);
  if (own) {
    own->has_exponential |= node->op == TV_OP_EXPONENTIAL;
    all->chains[tv_result(node, 0)->id] = own;
  }
}

static void find_chains(splitter *all, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    extend_chains(all, node);
    for (int r = 0; r < node->regions.count; r++)
      find_chains(all, node->regions.items[r]);
  }
  for (int i = 0; i < block->results.count; i++)
    if (all->chains[block->results.items[i]->id])
      chain_of(all, block->results.items[i]->id)->escapes = true;
}

static bool is_softmax(const chain *own) {
  return own && own->has_exponential && !own->escapes;
}

static tv_value *part_of(splitter *all, tv_graph_builder *graph, tv_value *value, range wanted, int depth);

// The gradient of a slice is a padding. NULL unless the range is the operand's, or lies beside it.
static tv_value *part_of_padding(tv_graph_builder *graph, const tv_node *node, range wanted,
                                 const tv_type *type) {
  tv_value *source = tv_operand(node, 0);
  const int64_t *low = tv_node_integers(node, TV_ATTR_EDGE_PADDING_LOW).items;
  for (int axis = 0; axis < type->rank; axis++)
    if (tv_node_integers(node, TV_ATTR_INTERIOR_PADDING).items[axis] || (axis != wanted.axis && low[axis]))
      return NULL;
  int64_t start = wanted.start - low[wanted.axis];
  uint64_t bits;
  if (start == 0 && source->type == type)
    return source;
  bool is_beside = start >= source->type->dims[wanted.axis] || start + wanted.size <= 0;
  return is_beside && tv_is_splat(tv_operand(node, 1), &bits) ? tv_g_splat_bits(graph, type, bits) : NULL;
}

// NULL where it takes a slice.
static tv_value *compute_part(splitter *all, tv_graph_builder *graph, const tv_node *node, range wanted,
                              const tv_type *type, int depth) {
  if (node->op == TV_OP_PAD)
    return part_of_padding(graph, node, wanted, type);
  for (int i = 0; node->op == TV_OP_CONCATENATE && i < node->operands.count; i++) {
    range own = range_of_part(node, i);
    if (own.axis == wanted.axis && own.start == wanted.start && own.size == wanted.size)
      return tv_operand(node, i);
  }
  if (node->op != TV_OP_BROADCAST_IN_DIM && !is_elementwise(node))
    return NULL;
  if (node->op == TV_OP_BROADCAST_IN_DIM)
    wanted.axis = tv_integers_find(tv_node_integers(node, TV_ATTR_BROADCAST_DIMENSIONS), wanted.axis);
  tv_value **operands = TV_COPY_ARRAY(all->arena, tv_value *, node->operands.items, node->operands.count);
  for (int i = 0; i < node->operands.count; i++)
    if (wanted.axis >= 0 && operands[i]->type->rank && operands[i]->type->dims[wanted.axis] > 1)
      operands[i] = part_of(all, graph, operands[i], wanted, depth + 1);
  return tv_g_result(graph, tv_g_node_like(graph, node, operands, NULL), type);
}

static tv_value *part_of(splitter *all, tv_graph_builder *graph, tv_value *value, range wanted, int depth) {
  const int64_t key[] = {(intptr_t)graph->block, value->id, wanted.axis, wanted.start, wanted.size};
  tv_value *part = tv_map_find(&all->parts, key, sizeof key);
  if (part)
    return part;
  tv_dims dims = tv_dims_of(value->type);
  dims.items[wanted.axis] = wanted.size;
  const tv_type *type = tv_g_type(graph, value->type->element, &dims);
  uint64_t bits;
  if (tv_is_splat(value, &bits))
    part = tv_g_splat_bits(graph, type, bits);
  else if (value->node && depth < TV_MAX_SCORE_OPS)
    part = compute_part(all, graph, value->node, wanted, type, depth);
  if (!part)
    part = tv_g_slice(graph, value, (int)wanted.axis, wanted.start, wanted.size, 1);
  return *tv_map_place(all->arena, &all->parts, key, sizeof key) = part;
}

static bool split_end(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  splitter *all = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  const chain *own = node->operands.count ? chain_of(all, tv_operand(node, 0)->id) : NULL;
  if (!is_softmax(own) || !ends_chain(own->concatenation, node))
    return false;
  const tv_node *joined = own->concatenation;
  if (node->op == TV_OP_SLICE) {
    results[0] = part_of(all, graph, operands[0], range_of_part(joined, sliced_part(joined, node)), 0);
    return true;
  }
  tv_op op = tv_combiner_node(node->regions.items[0])->op;
  tv_dims axes = tv_dims_from(tv_node_integers(node, TV_ATTR_DIMENSIONS));
  for (int i = 0; i < joined->operands.count; i++) {
    tv_value *part = part_of(all, graph, operands[0], range_of_part(joined, i), 0);
    tv_value *reduced = tv_g_reduce(graph, op, part, i ? NULL : operands[1], &axes);
    results[0] = i ? tv_g_binary(graph, op, results[0], reduced) : reduced;
  }
  return true;
}

tv_module *tv_split_joined_scores(const tv_module *module) {
  const tv_block *body = tv_module_entry(module)->body;
  if (!tv_any_node(body, starts_chain))
    return NULL;
  tv_arena *arena = module->types->arena;
  splitter all = {.arena = arena, .chains = TV_NEW_ARRAY(arena, chain *, module->value_count)};
  find_chains(&all, body);
  for (int id = 0; id < module->value_count; id++) {
    if (is_softmax(chain_of(&all, id))) {
      tv_module *split = tv_rewrite(module, split_end, &all);
      tv_eliminate_dead_code(split);
      return split;
    }
  }
  return NULL;
}
