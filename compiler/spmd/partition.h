// The SPMD partitioner, as in GSPMD: from a program on global arrays to the one that every partition runs.
#ifndef TRIVET_COMPILER_SPMD_PARTITION_H
#define TRIVET_COMPILER_SPMD_PARTITION_H

#include "compiler/rewrite/pass.h"

// Leaves no sharding annotation. Each array is one shard, with StableHLO's collectives between partitions,
// and the entry function has the tilings of its parameters and results. Does nothing unless the grid needs
// partitioning.
tv_pass tv_partition;

#endif
