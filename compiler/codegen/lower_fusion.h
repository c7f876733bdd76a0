// Lowers a fusion to kernel IR. A fusion is a set of ops that share one loop nest: its root op decides the
// loops, and every other value between its inputs and outputs is computed where it is used and never stored.
#ifndef TRIVET_COMPILER_CODEGEN_LOWER_FUSION_H
#define TRIVET_COMPILER_CODEGEN_LOWER_FUSION_H

#include "base/target.h"
#include "compiler/ir/graph.h"
#include "program/kernel/kernel.h"

typedef struct tv_tiled_fusion tv_tiled_fusion;

typedef struct tv_fusion {
  // The ops that decide the loops: none, for a map; reductions of one shape along the same axes; or one other
  // op that has a lowering, such as a matmul, scan, sort or scatter.
  TV_LIST(const tv_node *) roots;
  tv_values inputs;
  // One element for each iteration: a map's outputs, or arrays on the way into a reduction.
  tv_values element_outputs;
  // The roots' results and, for reductions, scans and matmuls, their elementwise epilogues. The results of a
  // scatter or dynamic_update_slice must hold the arrays that they update beforehand.
  tv_values final_outputs;
  // A tiled or horizontal fusion has no roots. Its inner fusions together compute the element outputs.
  const tv_tiled_fusion *tiled;
  TV_LIST(const struct tv_fusion *) horizontal;
} tv_fusion;

// The element outputs, and then the final ones.
static inline int tv_output_count(const tv_fusion *fusion) {
  return fusion->element_outputs.count + fusion->final_outputs.count;
}

static inline tv_value *tv_output(const tv_fusion *fusion, int i) {
  int first_final = fusion->element_outputs.count;
  return i < first_final ? fusion->element_outputs.items[i] : fusion->final_outputs.items[i - first_final];
}

bool tv_is_output(const tv_fusion *fusion, const tv_value *value);

typedef struct {
  // They run in order. Their arguments are the inputs, the element outputs, the final outputs, and then the
  // workspaces that had been declared by then.
  tv_kernels kernels;
  tv_integers workspace_bytes;
} tv_lowered_fusion;

tv_lowered_fusion tv_lower_fusion(tv_arena *arena, const tv_fusion *fusion, const tv_target *target);
tv_element tv_workspace_element(const tv_lowered_fusion *lowered, int number);

// Whether a node can be computed one element at a time inside another's loops.
bool tv_is_inlinable(const tv_node *node);
// About how many instructions such a node takes.
int tv_inline_cost(const tv_node *node);
// How many of a root's first operands are arrays that it updates in place. A blocked scatter into a splat
// fills its result itself.
int tv_updated_operand_count(const tv_node *node);

#endif
