// Finds the arrays that equal a splat but for a few elements, and the elementwise ops that such an operand
// turns into updates. JAX's gradient of reading a few elements is such an array, and so is a one-hot mask.
#ifndef TRIVET_COMPILER_OPTIMIZE_UPDATES_SPARSE_ARRAYS_H
#define TRIVET_COMPILER_OPTIMIZE_UPDATES_SPARSE_ARRAYS_H

#include "compiler/optimize/updates/chain.h"

typedef struct {
  tv_value *base;
  tv_updates updates;
} tv_chain;

// A quick test, which builds nothing. False if the value is surely not sparse.
bool tv_may_be_sparse(const tv_value *value);

// Whether an elementwise op, of which operand `sparse` is sparse, gives updates of a splat or of another
// operand. The operands must be in the graph that is being built.
bool tv_find_sparse_result(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands,
                           int sparse, tv_chain *out);
// Replaces updates of operand `updated` by those of the op's result, if it can. The operand must be their
// base.
bool tv_map_updates(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands, int updated,
                    tv_updates *updates);

bool tv_is_zero(const tv_value *value);

// One row of what a loop has stacked, as the gradient of a scan reads it.
typedef struct {
  tv_node *loop;
  tv_value *value, *written_row; // in the loop's body
  tv_value *read_row;
} tv_residual;

// Whether a value, or a node on these operands, is such a row.
bool tv_find_residual(const tv_value *value, tv_residual *out);
bool tv_find_sliced_residual(const tv_node *node, tv_value *const *operands, tv_residual *out);
// Stacks another value of that loop's body, and reads the same row of it.
tv_value *tv_g_residual(tv_graph_builder *graph, const tv_residual *model, tv_value *value);

#endif
