// From a program on whole arrays to the program that every partition runs.
#ifndef TRIVET_COMPILER_SPMD_PARTITION_H
#define TRIVET_COMPILER_SPMD_PARTITION_H

#include "compiler/rewrite/pass.h"

// Leaves no sharding mark. Each array is one shard, with StableHLO's collectives between partitions, and the
// entry function has the tilings of its parameters and results. Does nothing unless the grid needs
// partitioning.
tv_pass tv_partition;

#endif
