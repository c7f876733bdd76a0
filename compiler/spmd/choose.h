// Chooses the mesh axes for each factor of one op, by the cost of resharding its operands and results plus
// that of its own work.
#ifndef TRIVET_COMPILER_SPMD_CHOOSE_H
#define TRIVET_COMPILER_SPMD_CHOOSE_H

#include "compiler/spmd/rules/factors.h"
#include "compiler/spmd/shard.h"

typedef TV_LIST(tv_shard) tv_shard_list;

// For one operand or result. A version of an operand is its shard under one sharding.
typedef struct {
  const tv_sharding *preferred;   // may be NULL for an operand
  const tv_shard_list *available; // an operand's existing versions; NULL if any is free to make
} tv_sharding_preference;

typedef struct {
  const tv_device_order *order;
  const tv_sharding **shardings; // of each array
  double traffic;                // the sum of the costs of the reshard plans
  double cost;                   // with the op's own work
} tv_choice;

tv_choice tv_choose_split(tv_shardings *table, const tv_factors *rule,
                          const tv_sharding_preference *preferences);
// The version that is cheapest to reshard to `to`.
const tv_shard *tv_nearest_version(tv_shardings *table, const tv_shard_list *versions, const tv_sharding *to,
                                   double *out_cost);

#endif
