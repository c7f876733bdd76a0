// The two passes that follow the partitioner. They ignore the target, so that devices of different kinds get
// the same collectives in the same order; later passes neither remove, merge nor move one.
#ifndef TRIVET_COMPILER_SPMD_COLLECTIVES_PASSES_H
#define TRIVET_COMPILER_SPMD_COLLECTIVES_PASSES_H

#include "compiler/rewrite/pass.h"
#include "program/plan/collective.h"

// Leaves no two equal collectives in a block, and combines small independent all-reduces.
tv_pass tv_combine_collectives;
// Replaces collectives, partition_id and replica_id with trivet.collective (see program/plan/collective.h)
// and trivet.participant_id.
tv_pass tv_lower_collectives;

// As tv_match_reducer, for the region of a collective; a sum of complex numbers counts too.
bool tv_match_collective_reducer(const tv_node *node, tv_op *out_op);

#endif
