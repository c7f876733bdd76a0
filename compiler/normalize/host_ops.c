#include "compiler/normalize/host_ops.h"

// The token only passes through, since host calls keep their order anyway.
bool tv_expand_host_transfer(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                             tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  if (!tv_node_integer(node, TV_ATTR_IS_HOST_TRANSFER))
    return false;
  int sent_count = node->operands.count - 1, received_count = node->results.count - 1;
  if (sent_count + received_count != 1)
    tv_refuse_node(graph->arena, node, "a transfer moves one array; give each a channel of its own");
  tv_node *call =
      tv_g_node(graph, sent_count ? TV_OP_SEND_TO_HOST : TV_OP_RECEIVE_FROM_HOST, operands, sent_count);
  // The sharding says which devices take part.
  for (int i = 0; i < node->attributes.count; i++)
    if (tv_is_sharding_attribute(node->attributes.items[i].name))
      TV_PUSH(graph->arena, &call->attributes, node->attributes.items[i]);
  tv_g_set_integers(graph, call, TV_ATTR_PARAMETERS, TV_DIMS(tv_node_integer(node, TV_ATTR_CHANNEL_ID)));
  if (received_count)
    results[0] = tv_g_result(graph, call, tv_result(node, 0)->type);
  results[received_count] = operands[sent_count];
  return true;
}

int64_t tv_approx_top_k_axis(const tv_node *node) {
  const tv_attributes *settings = tv_call_settings(node);
  const tv_attribute *axis = settings ? tv_attributes_find(settings, "reduction_dim") : NULL;
  return axis && axis->kind == TV_ATTRIBUTE_INTEGER ? axis->integer : -1;
}

// Whether each result has the type of a prefix of its input along `axis`, and the inputs have one shape.
static bool results_are_prefixes(tv_graph_builder *graph, const tv_node *node, int64_t axis) {
  if (node->results.count == 0 || node->operands.count != 2 * node->results.count)
    return false;
  tv_dims whole = tv_dims_of(tv_operand(node, 0)->type), kept = whole;
  if (axis < 0 || axis >= whole.count || tv_result(node, 0)->type->rank != whole.count)
    return false;
  kept.items[axis] = tv_result(node, 0)->type->dims[axis];
  if (tv_operand(node, 0)->type->count == TV_DYNAMIC || kept.items[axis] < 0 ||
      kept.items[axis] > whole.items[axis])
    return false;
  for (int i = 0; i < node->results.count; i++) {
    tv_element element = tv_operand(node, i)->type->element;
    if (tv_operand(node, i)->type != tv_g_type(graph, element, &whole) ||
        tv_result(node, i)->type != tv_g_type(graph, element, &kept))
      return false;
  }
  return true;
}

// NULL unless the node calls one function, which suits a sort of its inputs.
static const tv_block *find_comparator(const tv_rewriter *rewriter, const tv_node *node) {
  const tv_attribute *called = tv_node_attribute(node, TV_ATTR_CALLED_COMPUTATIONS);
  if (!called || called->list.count != 1)
    return NULL;
  tv_types *types = rewriter->graph.types;
  const tv_block *body = tv_module_find(rewriter->source, called->list.items[0]->string.data)->body;
  if (body->parameters.count != 2 * node->results.count || body->results.count != 1 ||
      body->results.items[0]->type != tv_scalar_type(types, TV_BOOL))
    return NULL;
  for (int i = 0; i < body->parameters.count; i++)
    if (body->parameters.items[i]->type != tv_scalar_type(types, tv_operand(node, i / 2)->type->element))
      return NULL;
  return body;
}

// The operands are the inputs and then their initial values, which a sort does not need.
bool tv_expand_approx_top_k(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                            tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  int64_t axis = tv_approx_top_k_axis(node);
  if (!results_are_prefixes(graph, node, axis))
    tv_refuse_node(graph->arena, node,
                   "ApproxTopK needs inputs of one shape, an initial value for each, and results that are "
                   "no longer along its reduction_dim");
  const tv_block *comparator = find_comparator(rewriter, node);
  if (!comparator)
    tv_refuse_node(graph->arena, node,
                   "ApproxTopK must call one function that compares two elements of each input");

  tv_block *region = tv_rewrite_region(rewriter, comparator);
  tv_node *sort = tv_g_node(graph, TV_OP_SORT, operands, node->results.count);
  TV_PUSH(graph->arena, &sort->regions, region);
  tv_g_set_integer(graph, sort, TV_ATTR_DIMENSION, axis);
  tv_g_set_integer(graph, sort, TV_ATTR_IS_STABLE, 1);
  for (int i = 0; i < node->results.count; i++)
    tv_g_result(graph, sort, operands[i]->type);
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_g_slice(graph, tv_result(sort, i), (int)axis, 0, tv_result(node, i)->type->dims[axis], 1);
  return true;
}
