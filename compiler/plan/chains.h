// Joins groups that read each other only within blocks of rows into chains (compiler/kernel/chain.h): a
// softmax, a normalisation, attention, and whatever else has that form.
#ifndef TRIVET_COMPILER_PLAN_CHAINS_H
#define TRIVET_COMPILER_PLAN_CHAINS_H

#include "compiler/passes/graph_builder.h"
#include "compiler/plan/group.h"

// Takes and gives groups in an order that can run. `results` are needed after them.
tv_groups tv_chain_groups(tv_graph_builder *graph, const tv_groups *groups, const tv_values *results,
                          const tv_target *target);

#endif
