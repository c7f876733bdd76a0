// A hash map in an arena, from byte strings to pointers. A zeroed map is an empty one.
#ifndef TRIVET_BASE_MAP_H
#define TRIVET_BASE_MAP_H

#include "base/arena.h"

typedef struct {
  struct tv_map_entry **entries;
  size_t count, capacity;
} tv_map;

// Stored files hold this as their checksum, so it must never change.
uint64_t tv_hash_bytes(const void *bytes, size_t size);

// NULL when the key is absent.
void *tv_map_find(const tv_map *map, const void *key, size_t key_size);
// Where the key's value is kept, holding NULL if the key is new. The key is copied, and the place stays
// valid as long as the arena. Keys that are structs must have no padding.
void **tv_map_place(tv_arena *arena, tv_map *map, const void *key, size_t key_size);

#endif
