// The replicas and partitions that run a program together, and how the host's arrays are sharded among them.
#ifndef TRIVET_PROGRAM_PLAN_GRID_H
#define TRIVET_PROGRAM_PLAN_GRID_H

#include "base/integers.h"
#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>

enum { TV_MAX_GRID_SIZE = 1 << 20 };

// A flag for each parameter or result, or one for all, or none for false.
typedef struct {
  const bool *items;
  int count;
} tv_flags;

// What the runtime's collectives support on these devices. The compiler generates kernels for the rest.
typedef struct {
  bool can_reduce;      // wherever tv_can_reduce says so
  bool can_stride;      // the parts of an array may be interleaved
  bool spans_processes; // so a collective is slow, and may overlap kernels
} tv_collective_support;

typedef struct {
  int replica_count, partition_count;
  // The program is on global arrays, and needs SPMD partitioning. Otherwise it is already that of one device,
  // and its shardings are ignored.
  bool is_whole_program;
  // Where the program gives no sharding, the compiler chooses one for these. The others are replicated.
  tv_flags free_parameters, free_results;
  tv_collective_support support;
} tv_grid;

static inline tv_status *tv_check_grid_size(const tv_grid *grid) {
  if ((int64_t)grid->replica_count * grid->partition_count > TV_MAX_GRID_SIZE)
    return tv_error(TV_UNIMPLEMENTED, "a program runs on at most %d devices; use fewer", TV_MAX_GRID_SIZE);
  return NULL;
}

static inline bool tv_flag(tv_flags flags, int index) {
  return flags.count == 1 ? flags.items[0] : index < flags.count && flags.items[index];
}

static inline bool tv_needs_partitioning(const tv_grid *grid) {
  return grid->is_whole_program && grid->partition_count > 1;
}

typedef enum {
  TV_TILING_REPLICATED,
  TV_TILING_ONE_PARTITION,
  TV_TILING_TILED,
  // Tiled too, but each tile is the maximum or the minimum of its partial results.
  TV_TILING_UNREDUCED_MAX,
  TV_TILING_UNREDUCED_MIN,
} tv_tiling_kind;

// A zeroed one is replicated.
typedef struct {
  tv_tiling_kind kind;
  tv_integers tiles;         // how many along each dimension
  int64_t partial_sum_count; // each tile is the sum of what so many partitions hold; 1 unless it is unreduced
  int64_t copy_count;        // and so many partitions hold each of those
  // Row-major over the tiles, the partial sums and the copies; or else the one partition.
  tv_integers partitions;
} tv_array_tiling;

#endif
