// The processors that this process may use, and their caches. A topology is constant once it is made.
#ifndef TRIVET_BASE_OS_TOPOLOGY_H
#define TRIVET_BASE_OS_TOPOLOGY_H

#include "base/status.h"

#include <pthread.h>
#include <stdint.h>

// What neighbouring cores share, from the nearest outwards.
enum { TV_DOMAIN_LAST_CACHE, TV_DOMAIN_MEMORY, TV_DOMAIN_PACKAGE, TV_DOMAIN_COUNT };

typedef struct {
  int id;                       // the operating system's number for this hardware thread
  int core;                     // from 0 to core_count - 1
  int domains[TV_DOMAIN_COUNT]; // processors with equal numbers share that level
} tv_processor;

typedef struct {
  char name[64]; // of the processor model
  // Those in the affinity mask: one of each core in the machine's order, then each core's second, and so on.
  tv_processor *processors;
  int processor_count;
  int core_count;
  int default_thread_count;   // one for each core, within the cgroup's CPU quota
  int64_t l1_bytes, l2_bytes; // of one core
  int64_t memory_bytes;       // within the cgroup's limit
} tv_topology;

// The caller destroys the result. No other thread may change the process's environment meanwhile.
TV_MUST_USE tv_status *tv_topology_create(tv_topology **out_topology);
// A simulated machine, from one of hwloc's synthetic descriptions, such as "package:2 core:4 pu:2".
TV_MUST_USE tv_status *tv_topology_create_synthetic(const char *description, tv_topology **out_topology);
void tv_topology_destroy(tv_topology *topology);

// Divides the processors into `position_count` worker positions, one for each thread, and gives the position
// of processors[processor]. Positions are runs of whole cores while there are enough cores.
int tv_topology_worker_position(const tv_topology *topology, int processor, int position_count);
// Keeps a thread in its position. One that cannot be bound still works, so failure is no error.
void tv_topology_bind(const tv_topology *topology, pthread_t thread, int position, int position_count);

typedef struct {
  int first, count;
} tv_worker_range;

// The positions around one that share each domain with it.
typedef struct {
  tv_worker_range domains[TV_DOMAIN_COUNT];
} tv_neighbourhood;

// Fills one for each position.
void tv_topology_neighbourhoods(const tv_topology *topology, int position_count,
                                tv_neighbourhood *out_positions);
// `wanted` neighbouring positions that include `position`, within its smallest domain that has so many. Equal
// requests from positions of one range mostly give that same range.
tv_worker_range tv_nearest_worker_positions(const tv_neighbourhood *positions, int position_count,
                                            int position, int wanted);

#endif
