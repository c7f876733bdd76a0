#include "compiler/normalize/mhlo_calls.h"

static bool convert_unary(tv_graph_builder *graph, const tv_node *node, tv_op op, tv_value **operands,
                          tv_value **results) {
  if (node->operands.count != 1 || node->results.count != 1 ||
      operands[0]->type != tv_result(node, 0)->type ||
      !(tv_ops[op].element_kinds >> tv_elements[operands[0]->type->element].kind & 1))
    tv_refuse_node(graph->arena, node, "%s takes one array of its result's type, as %s does",
                   tv_node_string(node, TV_ATTR_CALL_TARGET_NAME), tv_ops[op].name);
  results[0] = tv_g_unary(graph, op, operands[0]);
  return true;
}

static int64_t setting(const tv_node *node, const char *name, int64_t otherwise) {
  const tv_attribute *all = tv_attributes_find(&node->attributes, "mhlo.attributes");
  const tv_attribute *found =
      all && all->kind == TV_ATTRIBUTE_DICTIONARY ? tv_attributes_find(&all->dictionary, name) : NULL;
  return found && found->kind == TV_ATTRIBUTE_INTEGER ? found->integer : otherwise;
}

static bool fits_top_k(tv_graph_builder *graph, const tv_node *node, const tv_type *input, int64_t k) {
  if (input->rank == 0 || input->count == TV_DYNAMIC || tv_is_complex(input->element) || k < 0 ||
      k > input->dims[input->rank - 1])
    return false;
  tv_dims dims = tv_dims_of(input);
  dims.items[dims.count - 1] = k;
  return tv_result(node, 0)->type == tv_g_type(graph, input->element, &dims) &&
         tv_result(node, 1)->type == tv_g_type(graph, TV_I32, &dims);
}

static bool convert_top_k(tv_graph_builder *graph, const tv_node *node, tv_value **operands,
                          tv_value **results) {
  int64_t k = setting(node, "k", -1);
  if (node->operands.count != 1 || node->results.count != 2 || !setting(node, "largest", true) ||
      !fits_top_k(graph, node, operands[0]->type, k))
    tv_refuse_node(
        graph->arena, node,
        "mhlo.topk gives the k largest along the last axis of one array, and their i32 indices; use a "
        "sort for anything else");
  tv_node *top = tv_g_node(graph, TV_OP_TOP_K, operands, 1);
  tv_g_set_integer(graph, top, TV_ATTR_K, k);
  for (int i = 0; i < 2; i++)
    results[i] = tv_g_result(graph, top, tv_result(node, i)->type);
  return true;
}

bool tv_convert_mhlo_call(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                          tv_value **results) {
  static const struct {
    const char *target;
    tv_op op;
  } unary_ops[] = {{"mhlo.acos", TV_OP_ACOS},   {"mhlo.acosh", TV_OP_ACOSH}, {"mhlo.asin", TV_OP_ASIN},
                   {"mhlo.asinh", TV_OP_ASINH}, {"mhlo.atanh", TV_OP_ATANH}, {"mhlo.cosh", TV_OP_COSH},
                   {"mhlo.erf", TV_OP_ERF},     {"mhlo.sinh", TV_OP_SINH},   {"mhlo.tan", TV_OP_TAN}};
  for (int i = 0; i < TV_COUNT_OF(unary_ops); i++)
    if (tv_is_custom_call(node, unary_ops[i].target))
      return convert_unary(&rewriter->graph, node, unary_ops[i].op, operands, results);
  return tv_is_custom_call(node, "mhlo.topk") && convert_top_k(&rewriter->graph, node, operands, results);
}
