// A collective's group, partitioned by process: a party is one process with its ranks in the group. MPI's own
// communicators cannot be used: creating one, like waiting for one of its collectives, neither times out nor
// tells which peer is missing.
#ifndef TRIVET_CLUSTER_COMMUNICATOR_H
#define TRIVET_CLUSTER_COMMUNICATOR_H

#include "base/map.h"

typedef TV_LIST(int) tv_numbers;

typedef struct {
  int process;
  tv_numbers ranks; // of its participants of the group, rising
} tv_party;

// Constant, but for its count of runs.
typedef struct {
  TV_LIST(tv_party) parties; // by rising process
  int own_party;
  const int *party_of_rank;
  tv_numbers factors; // fours and primes, whose product is the number of parties
  uint64_t hash;
  uint64_t run_count;
} tv_communicator;

// Gives the one that is in the cache, or adds it. `processes` has each rank's process, `own_process` among
// them. Runs under the arena's tv_arena_run.
tv_communicator *tv_find_communicator(tv_arena *arena, tv_map *cache, const int *processes, int size,
                                      int own_process);

static inline const tv_party *tv_own_party(const tv_communicator *communicator) {
  return &communicator->parties.items[communicator->own_party];
}

// The party at that distance in the ring. Each counts from itself, so no process gets all first messages at
// once.
static inline int tv_party_after(const tv_communicator *communicator, int distance) {
  return (communicator->own_party + distance) % communicator->parties.count;
}

#endif
