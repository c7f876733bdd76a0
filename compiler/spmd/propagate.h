// Gives every value a sharding, from those that the program names.
#ifndef TRIVET_COMPILER_SPMD_PROPAGATE_H
#define TRIVET_COMPILER_SPMD_PROPAGATE_H

#include "compiler/spmd/collect_annotations.h"
#include "compiler/spmd/divide/factors.h"

// The first three are by the id of a value of the marks' module.
typedef struct {
  const tv_sharding **shardings;
  const tv_factors **factors; // of the node whose first result it is; NULL for control flow
  // It comes from constants and scalars by a few cheap ops, so each user can have it made in any sharding.
  bool *is_remade;
  const tv_sharding **results; // of the entry function; like its parameters', they suit the host
} tv_propagation;

// Such nodes have no factors: each of their results is some other value, whole.
static inline bool tv_passes_values_on(const tv_node *node) {
  return tv_ops[node->op].op_class == TV_CLASS_CONTROL || node->op == TV_OP_OPTIMIZATION_BARRIER;
}

tv_propagation tv_propagate(const tv_sharding_annotations *marks);

#endif
