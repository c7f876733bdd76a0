// The rules of tv_make_shapes_static. Each rewrites a node as ops on static shapes.
#ifndef TRIVET_COMPILER_NORMALIZE_SHAPE_RULES_H
#define TRIVET_COMPILER_NORMALIZE_SHAPE_RULES_H

#include "compiler/normalize/bounded_array.h"
#include "compiler/rewrite/rewrite.h"

// A rule may change `operands`. It sets every one of `results`.
typedef void tv_shape_rule(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                           tv_bounded_array *results);

// The rule for the node's op. The results then agree with their declared types.
tv_shape_rule tv_apply_shape_rule;
// The node as it is, on the operands' arrays, with the result types that its type rule infers from those.
tv_shape_rule tv_copy_refined;

// Rules for the ops whose operands or declared types give the results' shapes. NULL for the others.
tv_shape_rule *tv_refining_rule(tv_op op);
// Whether the node takes a shape as an operand, so that it must be rewritten even if its types are static.
bool tv_takes_shape_operands(const tv_node *node);
// Rules for nodes with an operand that has a dynamic axis. NULL for an op that has none.
tv_shape_rule *tv_bounded_view_rule(tv_op op);
tv_shape_rule *tv_bounded_compute_rule(tv_op op);
tv_shape_rule tv_shape_branches, tv_shape_loop;

// Rewrites an old block into the current one, and gives its results.
tv_bounded_array *tv_inline_bounded(tv_rewriter *rewriter, const tv_block *block,
                                    const tv_bounded_array *arguments);
// Takes from a declared type the sizes and bounds that are tighter, and rejects those that conflict.
tv_bounded_array tv_conform(tv_graph_builder *graph, const tv_node *node, tv_bounded_array x,
                            const tv_type *declared);
// A detached copy of a node, with another op and only its first operands. Its attributes may be changed.
tv_node *tv_variant_of(tv_graph_builder *graph, const tv_node *node, tv_op op, int operand_count);

static inline int64_t tv_declared_bound(const tv_type *type, int axis) {
  return type->bounds ? type->bounds[axis] : TV_DYNAMIC;
}

// Gives a result's axis the size of an operand's, if that is dynamic.
static inline void tv_pass_size(tv_graph_builder *graph, tv_bounded_array from, int from_axis,
                                tv_bounded_array *to, int to_axis) {
  if (tv_extent_of(from, from_axis).size)
    *to = tv_g_resize(graph, *to, to_axis, tv_extent_of(from, from_axis));
}

// Ends the compilation with INVALID_ARGUMENT, naming the op and the user's source line.
#define TV_REJECT_NODE(graph, node, ...)                                                                     \
  tv_arena_escape((graph)->arena, tv_node_error(node, TV_INVALID_ARGUMENT, __VA_ARGS__))

#endif
