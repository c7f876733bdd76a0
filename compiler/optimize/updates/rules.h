// The rules of hoist-updates.
#ifndef TRIVET_COMPILER_OPTIMIZE_UPDATES_RULES_H
#define TRIVET_COMPILER_OPTIMIZE_UPDATES_RULES_H

#include "compiler/optimize/updates/sparse_arrays.h"

// A node and the operands that it is to have.
typedef struct {
  const tv_function *entry; // of the operands' graph
  const tv_node *node;
  tv_value *const *operands;
} tv_site;

typedef struct {
  bool (*applies)(tv_site site); // builds nothing
  // Gives the node's result in any shape, or NULL after all.
  tv_value *(*rewrite)(tv_graph_builder *graph, tv_site site);
} tv_update_rule;

extern const tv_update_rule tv_join_shares, tv_narrow_share, tv_read_share;
extern const tv_update_rule tv_gather_before_stacking, tv_broadcast_after_stacking;

// NULL if none applies. `keeps_masks` spares the selects that end the body of a vmapped while.
tv_module *tv_apply_update_rules(const tv_module *module, bool keeps_masks);

// Whether the array is in memory anyway, where an update may overwrite it. Any other is better fused.
bool tv_is_stored(const tv_function *entry, const tv_value *value);
// If the value is a *share* of a stored array, such as select(p, array, 0): that array. Otherwise NULL.
tv_value *tv_shared_array(const tv_function *entry, const tv_value *value);

// Whether the node reads a small part of its first operand.
bool tv_reads_few(const tv_node *node);
// The same read of another array with as many elements.
tv_value *tv_g_read_like(tv_graph_builder *graph, tv_site read, tv_value *array);

#endif
