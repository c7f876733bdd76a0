// Decides which values are materialized in memory. The others are inlined into each kernel that uses them.
#ifndef TRIVET_COMPILER_FUSION_MATERIALIZATION_H
#define TRIVET_COMPILER_FUSION_MATERIALIZATION_H

#include "base/target.h"
#include "compiler/ir/graph.h"

typedef enum {
  TV_INLINED,
  TV_MATERIALIZED,    // unless fusion puts it in one kernel with all its users
  TV_MUST_MATERIALIZE // something other than a kernel's arithmetic needs it
} tv_materialization;

// By value id. Escapes with UNIMPLEMENTED for what the target cannot run.
const tv_materialization *tv_choose_materialization(const tv_module *module, const tv_target *target);

// Whether a node is a step for the executor, on whole arrays: a loop, a branch or a call to the host.
static inline bool tv_is_control(const tv_node *node) {
  return tv_ops[node->op].op_class == TV_CLASS_CONTROL || tv_ops[node->op].is_call;
}

// Whether the result of a concatenation is better written part by part, by a kernel of its own.
static inline bool tv_has_many_parts(const tv_node *node) {
  return node->op == TV_OP_CONCATENATE && node->operands.count > 4;
}

// Whether a node reshapes an array between two ops that need it in memory. Unless it is fused, that costs
// nothing where the array dies.
bool tv_may_reshape_in_place(const tv_materialization *materialization, const tv_node *node);

// Appends the values that a node's scalar regions take from outside.
void tv_find_captures(tv_arena *arena, const tv_node *node, tv_values *captures);

#endif
