// Partial results must start from an identity, and a general body's initial value need not be one. So a long
// reduction gets a validity flag, whose false is an identity of any body, and the initial value is combined
// with the result afterwards:
//
//   reduce(x, init, f)   =>   f(init, reduce((x, true), (init, false), f on the valid operands))
#include "compiler/rewrite/general_reduce.h"

#include "compiler/rewrite/reducer.h"

// Fewer terms are not worth splitting, for threads or for accuracy.
enum { LONGEST_SEQUENTIAL_REDUCTION = 256 };

static tv_block *build_flagged_body(tv_rewriter *rewriter, const tv_block *body) {
  tv_graph_builder outer = rewriter->graph;
  tv_graph_builder *region = &rewriter->graph;
  *region = tv_g_region(&outer);
  int count = body->results.count;
  tv_value **sides = TV_NEW_ARRAY(outer.arena, tv_value *, 2 * count);
  tv_value *flags[2];
  for (int side = 0; side < 2; side++) {
    for (int i = 0; i < count; i++)
      sides[side * count + i] = tv_g_parameter(region, body->parameters.items[i]->type);
    flags[side] = tv_g_parameter(region, tv_scalar_type(outer.types, TV_BOOL));
  }
  tv_value **results = TV_NEW_ARRAY(outer.arena, tv_value *, count + 1);
  tv_rewrite_inline(rewriter, body, sides, results);
  for (int i = 0; i < count; i++)
    results[i] =
        tv_g_select(region, flags[0], tv_g_select(region, flags[1], results[i], sides[i]), sides[count + i]);
  results[count] = tv_g_binary(region, TV_OP_OR, flags[0], flags[1]);
  tv_block *flagged = tv_g_return(region, results, count + 1);
  rewriter->graph = outer;
  return flagged;
}

const tv_node *tv_g_flagged_reduce(tv_rewriter *rewriter, const tv_node *node, tv_value *const *operands,
                                   const tv_dims *axes, tv_block *body) {
  tv_graph_builder *graph = &rewriter->graph;
  int count = node->results.count;
  const tv_type *input = operands[0]->type;
  tv_value **flagged = TV_NEW_ARRAY(graph->arena, tv_value *, 2 * count + 2);
  for (int i = 0; i < count; i++) {
    flagged[i] = operands[i];
    flagged[count + 1 + i] = operands[count + i];
  }
  flagged[count] = tv_g_splat_bits(graph, tv_type_with_element(graph->types, input, TV_BOOL), true);
  flagged[2 * count + 1] = tv_g_splat_bits(graph, tv_scalar_type(graph->types, TV_BOOL), false);
  tv_block *flagged_body = build_flagged_body(rewriter, node->regions.items[0]);
  tv_node *reduced = tv_g_reduce_with(graph, flagged, 2 * count + 2, axes, flagged_body);
  tv_g_set_integer(graph, reduced, TV_ATTR_HAS_IDENTITY, true);

  tv_value **last = TV_COPY_ARRAY(graph->arena, tv_value *, operands, 2 * count);
  for (int i = 0; i < count; i++)
    last[i] = tv_result(reduced, i);
  return tv_g_reduce_with(graph, last, 2 * count, &(tv_dims){0}, body);
}

const tv_node *tv_g_splittable_reduce(tv_rewriter *rewriter, const tv_node *node, tv_value *const *operands,
                                      const tv_dims *axes, tv_block *body) {
  tv_op op;
  bool has_identity = tv_match_reducer(body, &op) || tv_node_integer(node, TV_ATTR_HAS_IDENTITY);
  if (!has_identity &&
      operands[0]->type->count / tv_result(node, 0)->type->count > LONGEST_SEQUENTIAL_REDUCTION)
    return tv_g_flagged_reduce(rewriter, node, operands, axes, body);
  tv_node *made = tv_g_reduce_with(&rewriter->graph, operands, node->operands.count, axes, body);
  if (tv_node_integer(node, TV_ATTR_HAS_IDENTITY))
    tv_g_set_integer(&rewriter->graph, made, TV_ATTR_HAS_IDENTITY, true);
  return made;
}
