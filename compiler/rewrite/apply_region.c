// Vectorizes a region on scalars, by applying its ops to whole arrays:
//
//   {a: [], b: [] -> add(a, 1) * b} on x: [8], y: [8]   =>   add(x, splat(1): [8]) * y
#include "compiler/rewrite/graph_builder.h"

// `arrays` maps the region's values to their arrays. A value from outside is the same for every element.
static tv_value *array_of(tv_graph_builder *graph, const tv_map *arrays, tv_value *scalar,
                          const tv_dims *dims) {
  if (scalar->type->count != 1)
    tv_arena_escape(graph->arena, tv_error(TV_UNIMPLEMENTED, "a region that works on scalars uses a %s",
                                           tv_type_name(graph->arena, scalar->type)));
  tv_value *array = tv_map_find(arrays, &scalar->id, sizeof scalar->id);
  return array ? array : tv_g_broadcast(graph, scalar, dims, NULL);
}

static tv_value *apply_node(tv_graph_builder *graph, const tv_map *arrays, const tv_node *node,
                            const tv_dims *dims) {
  bool is_elementwise = tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE;
  bool is_simple = is_elementwise || node->op == TV_OP_CONSTANT || node->op == TV_OP_RESHAPE;
  if (!is_simple || tv_result(node, 0)->type->count != 1)
    tv_arena_escape(graph->arena, tv_node_error(node, TV_UNIMPLEMENTED,
                                                "only elementwise ops on scalars can stand in this region"));
  const tv_type *type = tv_g_type(graph, tv_result(node, 0)->type->element, dims);
  if (node->op == TV_OP_CONSTANT)
    return tv_g_constant(graph, (tv_tensor){type, tv_node_tensor(node, TV_ATTR_VALUE)->data, true});

  tv_value **operands = TV_NEW_ARRAY(graph->arena, tv_value *, node->operands.count);
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = array_of(graph, arrays, tv_operand(node, i), dims);
  if (!is_elementwise)
    return operands[0];
  tv_node *copy = tv_g_node(graph, node->op, operands, node->operands.count);
  copy->attributes = node->attributes;
  return tv_g_result(graph, copy, type);
}

static tv_value **apply_block(tv_graph_builder *graph, tv_map *arrays, const tv_block *block,
                              const tv_dims *dims);

// If-conversion: computes every branch, and selects.
static tv_value **apply_case(tv_graph_builder *graph, tv_map *arrays, const tv_node *node,
                             const tv_dims *dims) {
  tv_value *index = array_of(graph, arrays, tv_operand(node, 0), dims);
  tv_value **results = apply_block(graph, arrays, node->regions.items[node->regions.count - 1], dims);
  for (int branch = 0; branch < node->regions.count - 1; branch++) {
    tv_value **others = apply_block(graph, arrays, node->regions.items[branch], dims);
    tv_value *is_chosen = tv_g_compare(graph, "EQ", index, tv_g_splat(graph, index->type, branch));
    for (int i = 0; i < node->results.count; i++)
      results[i] = tv_g_select(graph, is_chosen, others[i], results[i]);
  }
  return results;
}

static tv_value **apply_block(tv_graph_builder *graph, tv_map *arrays, const tv_block *block,
                              const tv_dims *dims) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    tv_value *only = node->op == TV_OP_CASE ? NULL : apply_node(graph, arrays, node, dims);
    tv_value **made = only ? &only : apply_case(graph, arrays, node, dims);
    for (int i = 0; i < node->results.count; i++)
      *tv_map_place(graph->arena, arrays, &tv_result(node, i)->id, sizeof(int)) = made[i];
  }
  tv_value **results = TV_NEW_ARRAY(graph->arena, tv_value *, block->results.count);
  for (int i = 0; i < block->results.count; i++)
    results[i] = array_of(graph, arrays, block->results.items[i], dims);
  return results;
}

tv_value **tv_g_apply(tv_graph_builder *graph, const tv_block *region, tv_value *const *arguments,
                      const tv_dims *dims) {
  tv_map arrays = {0};
  for (int i = 0; i < region->parameters.count; i++)
    *tv_map_place(graph->arena, &arrays, &region->parameters.items[i]->id, sizeof(int)) = arguments[i];
  return apply_block(graph, &arrays, region, dims);
}
