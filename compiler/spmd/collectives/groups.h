// Computes a collective's groups of participants, by StableHLO's four process group modes.
#ifndef TRIVET_COMPILER_SPMD_COLLECTIVES_GROUPS_H
#define TRIVET_COMPILER_SPMD_COLLECTIVES_GROUPS_H

#include "compiler/ir/graph.h"
#include "program/plan/collective.h"

typedef struct {
  tv_collective collective; // with its kind, its tables and runs of 1
  int smallest, largest;    // of its groups' sizes
} tv_grouping;

// Escapes with INVALID_ARGUMENT where the node's groups do not suit so many devices.
tv_grouping tv_find_groups(tv_arena *arena, const tv_node *node, int replica_count, int partition_count);

#endif
