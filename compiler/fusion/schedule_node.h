// A schedule node becomes one step of the plan: a fusion, a constant, a loop, a branch or a host call.
#ifndef TRIVET_COMPILER_FUSION_SCHEDULE_NODE_H
#define TRIVET_COMPILER_FUSION_SCHEDULE_NODE_H

#include "compiler/codegen/lower_fusion.h"

typedef struct {
  tv_value *value;
  // Each element is read only while the outputs' elements at the same flat index are computed.
  bool is_aligned;
  const tv_fusion *sibling; // in a horizontal fusion, that holds only for this one's outputs
} tv_read;

typedef struct tv_schedule_node tv_schedule_node;

typedef TV_LIST(tv_schedule_node *) tv_schedule_nodes;

typedef struct {
  const tv_block *block;
  tv_schedule_nodes nodes;
} tv_fused_block;

struct tv_schedule_node {
  const tv_node *node; // its first root, or a node that it computes, for the position
  bool is_kernel;      // otherwise `node` is a constant, a while, a case or a host call
  bool is_fenced;      // it reads through an optimization barrier, so it should not run sooner
  tv_fusion fusion;
  // The materialized values that it reads. For a while or a case: those that its regions capture.
  TV_LIST(tv_read) reads;
  tv_fused_block *regions;
};

// How many leading operands of its node it takes whole, beside its reads: arrays that it updates in place, a
// loop's initial state, a branch's index.
int tv_taken_operand_count(const tv_schedule_node *item);

// Of its reads and outputs, as they count against the target's `kernel_bytes`.
int64_t tv_schedule_node_bytes(const tv_schedule_node *item, const tv_target *target);

// NULL if the schedule node does not read it.
tv_read *tv_find_read(const tv_schedule_node *item, const tv_value *value);
// Makes it an input of the fusion too.
void tv_add_read(tv_arena *arena, tv_schedule_node *item, tv_read read);
// Whether `output` may share memory with what is read.
bool tv_may_overwrite(const tv_read *read, const tv_value *output);

#endif
