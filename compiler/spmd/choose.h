// Chooses how to split one op's factors, by what it then costs to bring its operands there and its results
// back.
#ifndef TRIVET_COMPILER_SPMD_CHOOSE_H
#define TRIVET_COMPILER_SPMD_CHOOSE_H

#include "compiler/spmd/divide/factors.h"
#include "compiler/spmd/shard.h"

typedef TV_LIST(tv_shard) tv_shard_list;

// Of one of the op's arrays.
typedef struct {
  const tv_sharding *preferred; // may be NULL for an operand
  const tv_shard_list *at_hand; // the forms in which an operand exists; NULL if any form is free
} tv_standing;

typedef struct {
  const tv_order *order;
  const tv_sharding **shardings; // of each array
  double traffic;                // in the terms of a route
  double cost;                   // with the op's own work
} tv_choice;

tv_choice tv_choose_split(tv_shardings *table, const tv_factors *rule, const tv_standing *standings);
// The form from which a sharding is cheapest to reach.
const tv_shard *tv_nearest_form(tv_shardings *table, const tv_shard_list *forms, const tv_sharding *to,
                                double *out_cost);

#endif
