// Sharding propagation: infers a sharding for every value from the program's annotations.
//
//   a: {x, _}; b: {_, y}; c = dot(a, b)   =>   c: {x, y}
#ifndef TRIVET_COMPILER_SPMD_PROPAGATE_H
#define TRIVET_COMPILER_SPMD_PROPAGATE_H

#include "compiler/spmd/collect_annotations.h"
#include "compiler/spmd/rules/factors.h"

typedef struct {
  const tv_node *query;          // see queries.h
  const tv_sharding **shardings; // of its operands and then its results; they suit the host
} tv_query_answer;

// The first three are indexed by the ids of the values in the annotations' module.
typedef struct {
  const tv_sharding **shardings;
  const tv_factors **factors; // of the node whose first result it is; NULL for control flow
  // It comes from constants and scalars by a few cheap ops, so it is rematerialized in each user's sharding.
  bool *is_rematerialized;
  const tv_sharding **results; // of the entry function; like its parameters', they suit the host
  TV_LIST(tv_query_answer) answers;
} tv_propagation;

// Such nodes have no factors: each of their results forwards another value.
static inline bool tv_forwards_values(const tv_node *node) {
  return tv_ops[node->op].op_class == TV_CLASS_CONTROL || node->op == TV_OP_OPTIMIZATION_BARRIER;
}

tv_propagation tv_propagate(const tv_sharding_annotations *annotations);

#endif
