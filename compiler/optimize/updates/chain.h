// Chains of updates. A chain leads from a *base* array to a *version* of it, through updates and reshapes,
// and through the branches and counted loops that only update it.
#ifndef TRIVET_COMPILER_OPTIMIZE_UPDATES_CHAIN_H
#define TRIVET_COMPILER_OPTIMIZE_UPDATES_CHAIN_H

#include "compiler/decompose/update.h"

// What a chain has. The first two count every iteration of a loop.
typedef struct {
  double elements, cost;
  int steps, updates, adds;
  bool has_padding, has_control;
  bool is_reordered; // a loop has several updates, which only add; so they are listed out of order
} tv_chain_size;

// The array that `value` is one step from, or NULL. Adds that step to `size`.
tv_value *tv_previous_version(const tv_value *value, tv_chain_size *size);
// The farthest such array.
tv_value *tv_chain_base(const tv_value *value, tv_chain_size *size);
// Whether they are the same value or equal splats, apart from shapes.
bool tv_is_same_array(const tv_value *a, const tv_value *b);

// Appends the updates that lead from `base` to `version`, in order; or what undoes each. Branches and loops
// on the way get further results for that, so they must be in the graph that is being built.
void tv_list_updates(tv_graph_builder *graph, const tv_value *base, const tv_value *version, bool undoes,
                     tv_updates *updates);

// Whether two arrays are versions of one. If so, their select is built as updates.
bool tv_are_versions(const tv_value *a, const tv_value *b);
tv_value *tv_g_select_version(tv_graph_builder *graph, tv_value *predicate, tv_value *if_true,
                              tv_value *if_false);

// A builder that appends to another block.
tv_graph_builder tv_builder_in(const tv_graph_builder *graph, tv_block *block);
// Gives a counted loop a further result, which has the body's `value` in each iteration's `row`.
tv_value *tv_g_stack(tv_graph_builder *graph, tv_node *loop, tv_value *row, tv_value *value);

#endif
