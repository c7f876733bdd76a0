// Gathers the stored values of each block into groups, one for each kernel, in an order that can run.
#ifndef TRIVET_COMPILER_PLAN_FUSION_H
#define TRIVET_COMPILER_PLAN_FUSION_H

#include "compiler/kernel/nest.h"

typedef struct {
  tv_value *value;
  // Each element is read only while the outputs' elements at the same flat index are computed.
  bool is_aligned;
} tv_read;

typedef struct tv_group tv_group;

typedef TV_LIST(tv_group *) tv_groups;

typedef struct {
  const tv_block *block;
  tv_groups groups;
} tv_fused_block;

struct tv_group {
  const tv_node *node; // its first anchor, or a node that it computes, for the position
  bool is_kernel;      // otherwise `node` is a constant, a while, a case or a host call
  bool is_fenced;      // it reads through an optimization barrier, so it should not run sooner
  tv_nest nest;
  // The stored values that it needs. For a while or a case: those that its regions take from outside.
  TV_LIST(tv_read) reads;
  tv_fused_block *regions;
};

// How many of its node's first operands a group takes whole, beside its reads: arrays that it updates, a
// loop's first state, a branch's index.
int tv_taken_operand_count(const tv_group *group);

tv_fused_block tv_fuse(const tv_module *module, const tv_target *target);

#endif
