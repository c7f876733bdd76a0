// The rewriter, which builds a new module from the entry function of an old one, node by node. A pass is a
// rule that says what each node becomes.
#ifndef TRIVET_COMPILER_REWRITE_REWRITE_H
#define TRIVET_COMPILER_REWRITE_REWRITE_H

#include "compiler/rewrite/graph_builder.h"

typedef struct tv_rewriter tv_rewriter;

// `node` is the old one and `operands` are the new values of its operands. A rule either sets every one of
// `results` and returns true, or returns false to have the node copied.
typedef bool tv_rewrite_rule(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                             tv_value **results);

struct tv_rewriter {
  tv_graph_builder graph;
  const tv_module *source;
  tv_value **new_values; // by the old value's id
  const int *use_counts; // likewise
  tv_rewrite_rule *rule;
  void *state; // the pass's own
};

tv_module *tv_rewrite(const tv_module *source, tv_rewrite_rule *rule, void *state);
// The two ends of tv_rewrite, for a pass that changes the entry function's parameters or results.
tv_rewriter tv_rewrite_begin(const tv_module *source, tv_rewrite_rule *rule, void *state);
tv_module *tv_rewrite_end(tv_rewriter *rewriter, tv_block *body);

static inline tv_value *tv_rewritten(const tv_rewriter *rewriter, const tv_value *old) {
  return rewriter->new_values[old->id];
}

// Rewrites an old block's nodes into the current block, with `arguments` for its parameters.
void tv_rewrite_inline(tv_rewriter *rewriter, const tv_block *block, tv_value *const *arguments,
                       tv_value **results);
// Rewrites an old block as a new region.
tv_block *tv_rewrite_region(tv_rewriter *rewriter, const tv_block *block);
// The node as it is, on new operands, with its regions rewritten.
tv_node *tv_rewrite_copy(tv_rewriter *rewriter, const tv_node *node, tv_value *const *operands,
                         tv_value **results);
// The same with regions that the caller has built. The second leaves the results to the caller too.
tv_node *tv_g_copy(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands,
                   tv_block *const *regions, tv_value **results);
tv_node *tv_g_node_like(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands,
                        tv_block *const *regions);

// Ends the compilation with UNIMPLEMENTED, naming the op and the user's source line.
_Noreturn void tv_refuse_node(tv_arena *arena, const tv_node *node, const char *format, ...) TV_PRINTF(3, 4);

// Whether a node of the block, or of a region within it, passes the test.
bool tv_any_node(const tv_block *block, bool (*test)(const tv_node *node));

// How often each value is used, by its id.
int *tv_count_uses(const tv_module *module);

#endif
