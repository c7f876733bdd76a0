// A kernel takes only so many arrays, so a sort of many operands becomes an argsort and gathers:
//
//   sort(keys..., others...)   =>   order = sort(keys..., iota); take(each operand, order)
//
// If the keys are many too, those of one type are stacked, and the comparator loads them by index.
#include "compiler/cost/sorts.h"
#include "compiler/decompose/expand_to_core.h"
#include "compiler/normalize/bounded_array.h"

typedef struct {
  tv_rewriter *rewriter;
  const tv_node *node;
  tv_value **operands;
  TV_LIST(int) keys; // the operands that the comparator reads
  const tv_type *index_type;
} argsort;

static tv_value *flatten(tv_graph_builder *graph, tv_value *array) {
  return tv_g_reshape(graph, array, TV_DIMS(array->type->count));
}

static bool is_key(const argsort *sort, int operand) {
  tv_value *const *parameters = sort->node->regions.items[0]->parameters.items + 2 * (size_t)operand;
  return sort->rewriter->use_counts[parameters[0]->id] || sort->rewriter->use_counts[parameters[1]->id];
}

// For each key, a flat array that holds it and the other keys of its type, and where it starts there.
typedef struct {
  tv_value *stack;
  int64_t offset;
} stacked_key;

static stacked_key *stack_keys(const argsort *sort) {
  tv_graph_builder *graph = &sort->rewriter->graph;
  tv_values parts[TV_ELEMENT_COUNT] = {0};
  tv_value *stacks[TV_ELEMENT_COUNT] = {0};
  stacked_key *stacked = TV_NEW_ARRAY(graph->arena, stacked_key, sort->keys.count);
  for (int i = 0; i < sort->keys.count; i++) {
    tv_value *key = flatten(graph, sort->operands[sort->keys.items[i]]);
    stacked[i].offset = parts[key->type->element].count * key->type->count;
    TV_PUSH(graph->arena, &parts[key->type->element], key);
  }
  for (int i = 0; i < sort->keys.count; i++) {
    tv_element element = sort->operands[sort->keys.items[i]]->type->element;
    if (!stacks[element])
      stacks[element] = tv_g_concatenate(graph, parts[element].items, parts[element].count, 0);
    stacked[i].stack = stacks[element];
  }
  return stacked;
}

static tv_value *load_key(tv_graph_builder *region, const stacked_key *key, tv_value *index) {
  index = tv_g_convert(region, index, TV_I64);
  index = tv_g_binary(region, TV_OP_ADD, index, tv_g_splat_bits(region, index->type, (uint64_t)key->offset));
  tv_node *slice = tv_g_node(region, TV_OP_DYNAMIC_SLICE, (tv_value *[]){key->stack, index}, 2);
  tv_g_set_integers(region, slice, TV_ATTR_SLICE_SIZES, TV_DIMS(1));
  tv_value *element = tv_g_result(region, slice, tv_g_type(region, key->stack->type->element, TV_DIMS(1)));
  return tv_g_reshape(region, element, &(tv_dims){0});
}

// It takes pairs of keys, unless they are `stacked`, and then the pair of indices.
static tv_block *build_comparator(const argsort *sort, const stacked_key *stacked) {
  const tv_block *old = sort->node->regions.items[0];
  tv_graph_builder outer = sort->rewriter->graph;
  tv_graph_builder *region = &sort->rewriter->graph;
  *region = tv_g_region(&outer);
  tv_value **arguments = TV_NEW_ARRAY(outer.arena, tv_value *, old->parameters.count);
  for (int i = 0; !stacked && i < 2 * sort->keys.count; i++) {
    int parameter = 2 * sort->keys.items[i / 2] + i % 2;
    arguments[parameter] = tv_g_parameter(region, old->parameters.items[parameter]->type);
  }
  for (int side = 0; side < 2; side++) {
    tv_value *index = tv_g_parameter(region, tv_scalar_type(outer.types, sort->index_type->element));
    for (int i = 0; stacked && i < sort->keys.count; i++)
      arguments[2 * sort->keys.items[i] + side] = load_key(region, &stacked[i], index);
  }
  tv_value *is_before;
  tv_rewrite_inline(sort->rewriter, old, arguments, &is_before);
  tv_block *comparator = tv_g_return(region, &is_before, 1);
  sort->rewriter->graph = outer;
  return comparator;
}

// For each place of the results, the flat index of the operands' elements that go there.
static tv_value *find_order(const argsort *sort) {
  tv_graph_builder *graph = &sort->rewriter->graph;
  const stacked_key *stacked = sort->keys.count >= TV_MAX_SORTED_OPERANDS ? stack_keys(sort) : NULL;
  tv_values inputs = {0};
  for (int i = 0; !stacked && i < sort->keys.count; i++)
    TV_PUSH(graph->arena, &inputs, sort->operands[sort->keys.items[i]]);
  tv_dims dims = tv_dims_of(sort->index_type);
  const tv_type *flat = tv_g_type(graph, sort->index_type->element, TV_DIMS(sort->index_type->count));
  tv_value *indices = tv_g_reshape(graph, tv_g_iota(graph, flat, 0), &dims);
  TV_PUSH(graph->arena, &inputs, indices);

  tv_block *comparator = build_comparator(sort, stacked);
  tv_node *made = tv_g_node(graph, TV_OP_SORT, inputs.items, inputs.count);
  tv_g_set_integer(graph, made, TV_ATTR_DIMENSION, tv_node_integer(sort->node, TV_ATTR_DIMENSION));
  tv_g_set_integer(graph, made, TV_ATTR_IS_STABLE, tv_node_integer(sort->node, TV_ATTR_IS_STABLE));
  TV_PUSH(graph->arena, &made->regions, comparator);
  for (int i = 0; i < inputs.count; i++)
    tv_g_result(graph, made, inputs.items[i]->type);
  return flatten(graph, tv_result(made, inputs.count - 1));
}

bool tv_expand_sort(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  if (node->operands.count <= TV_MAX_SORTED_OPERANDS)
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  const tv_type *type = operands[0]->type;
  argsort sort = {rewriter, node, operands,
                  .index_type =
                      tv_type_with_element(graph->types, type, type->count > INT32_MAX ? TV_I64 : TV_I32)};
  for (int i = 0; i < node->operands.count; i++)
    if (is_key(&sort, i))
      TV_PUSH(graph->arena, &sort.keys, i);
  tv_value *order = find_order(&sort);
  tv_dims dims = tv_dims_of(type);
  for (int i = 0; i < node->operands.count; i++)
    results[i] = tv_g_reshape(graph, tv_g_take(graph, flatten(graph, operands[i]), 0, order), &dims);
  return true;
}
