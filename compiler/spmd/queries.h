// Sharding queries. A host that partitions an op itself, as JAX's custom_partitioning does, puts the custom
// call trivet.sharding_query in its place, and asks which shardings propagation gives the operands and
// results. docs/reference/stablehlo.md has the call's attributes.
#ifndef TRIVET_COMPILER_SPMD_QUERIES_H
#define TRIVET_COMPILER_SPMD_QUERIES_H

#include "compiler/spmd/rules/factors.h"

static inline bool tv_is_sharding_query(const tv_node *node) {
  return tv_is_custom_call(node, "trivet.sharding_query");
}

// Adds the factors that the host has given the query, if any.
void tv_describe_query(tv_factors *rule, const tv_node *node);

// Takes a module as tv_partition does. Appends a line for each query: its backend_config, then after a tab
// each the HloSharding texts of its operands and results.
void tv_answer_sharding_queries(const tv_module *module, tv_text *out_text);

#endif
