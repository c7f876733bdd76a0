// Sorts a group's ranks by their processes, once for each group.
#include "cluster/communicator.h"

#include <stdlib.h>

typedef struct {
  int process, rank;
} placed_rank;

static int compare_placed_ranks(const void *a, const void *b) {
  const placed_rank *first = a, *second = b;
  return first->process != second->process ? first->process - second->process : first->rank - second->rank;
}

// One radix-4 round is quicker than two radix-2 rounds.
static tv_numbers small_factors(tv_arena *arena, int number) {
  tv_numbers factors = {0};
  for (; number % 4 == 0; number /= 4)
    TV_PUSH(arena, &factors, 4);
  for (int factor = 2; number > 1; factor++)
    for (; number % factor == 0; number /= factor)
      TV_PUSH(arena, &factors, factor);
  return factors;
}

static tv_communicator *create(tv_arena *arena, const int *processes, int size, int own_process) {
  tv_communicator *communicator = TV_NEW(arena, tv_communicator);
  placed_rank *sorted = TV_NEW_ARRAY(arena, placed_rank, size);
  int *party_of_rank = TV_NEW_ARRAY(arena, int, size);
  for (int rank = 0; rank < size; rank++)
    sorted[rank] = (placed_rank){processes[rank], rank};
  qsort(sorted, (size_t)size, sizeof *sorted, compare_placed_ranks);
  for (int i = 0; i < size; i++) {
    if (i == 0 || sorted[i].process != sorted[i - 1].process)
      TV_PUSH(arena, &communicator->parties, (tv_party){.process = sorted[i].process});
    int party = party_of_rank[sorted[i].rank] = communicator->parties.count - 1;
    TV_PUSH(arena, &communicator->parties.items[party].ranks, sorted[i].rank);
    if (sorted[i].process == own_process)
      communicator->own_party = party;
  }
  communicator->party_of_rank = party_of_rank;
  communicator->factors = small_factors(arena, communicator->parties.count);
  communicator->hash = tv_hash_bytes(processes, (size_t)size * sizeof *processes);
  return communicator;
}

tv_communicator *tv_find_communicator(tv_arena *arena, tv_map *cache, const int *processes, int size,
                                      int own_process) {
  void **place = tv_map_place(arena, cache, processes, (size_t)size * sizeof *processes);
  if (!*place)
    *place = create(arena, processes, size, own_process);
  return *place;
}
