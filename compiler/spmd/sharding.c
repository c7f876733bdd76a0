#include "compiler/spmd/sharding.h"

#include "base/integers.h"

#include <stdlib.h>

tv_shardings *tv_shardings_create(tv_types *types, int partition_count) {
  tv_arena *arena = types->arena;
  tv_shardings *table = TV_NEW(arena, tv_shardings);
  table->arena = table->key.arena = arena;
  table->types = types;
  table->partition_count = partition_count;
  table->all_axes = tv_one_axis(1, partition_count);
  int64_t *ascending = TV_NEW_ARRAY(arena, int64_t, partition_count);
  for (int i = 0; i < partition_count; i++)
    ascending[i] = i;
  table->natural_order = tv_order_of(table, (tv_integers){ascending, partition_count});
  return table;
}

const tv_device_order *tv_order_of(tv_shardings *table, tv_integers listed) {
  int count = table->partition_count;
  if (listed.count != count)
    return NULL;
  void **known =
      tv_map_place(table->arena, &table->known_orders, listed.items, (size_t)count * sizeof(int64_t));
  if (*known)
    return *known;
  int *partitions = TV_NEW_ARRAY(table->arena, int, count),
      *positions = TV_NEW_ARRAY(table->arena, int, count);
  for (int position = 0; position < count; position++) {
    if (listed.items[position] < 0 || listed.items[position] >= count)
      return NULL;
    partitions[position] = (int)listed.items[position];
    positions[partitions[position]] = position;
  }
  for (int position = 0; position < count; position++)
    if (positions[partitions[position]] != position)
      return NULL;
  tv_device_order *order = TV_NEW(table->arena, tv_device_order);
  *order = (tv_device_order){partitions, positions};
  TV_PUSH(table->arena, &table->orders, order);
  return *known = order;
}

static void append_key(tv_text *key, const tv_axes *axes) {
  tv_text_append(key, axes, offsetof(tv_axes, items) + (size_t)axes->count * sizeof(tv_axis));
}

const tv_sharding *tv_sharding_of(tv_shardings *table, const tv_device_order *order, int rank,
                                  const tv_axes *dims, const tv_axes *unreduced) {

  tv_sharding wanted = {order, rank, dims, tv_axes_sorted(unreduced), *unreduced};
  table->key.length = 0;
  for (int dim = 0; dim < rank; dim++) {
    TV_CHECK(table->arena, tv_axes_are_disjoint(&wanted.dims[dim], &wanted.used));
    tv_axes_append(&wanted.used, &wanted.dims[dim]);
    append_key(&table->key, &wanted.dims[dim]);
  }
  if (!wanted.used.count)
    wanted.order = table->natural_order;
  append_key(&table->key, &wanted.unreduced);
  tv_text_append(&table->key, &wanted.order, sizeof(tv_device_order *));
  void **known = tv_map_place(table->arena, &table->known_shardings, table->key.data, table->key.length);
  if (!*known) {
    wanted.used = tv_axes_sorted(&wanted.used);
    wanted.dims = TV_COPY_ARRAY(table->arena, tv_axes, wanted.dims, rank);
    *known = TV_COPY_ARRAY(table->arena, tv_sharding, &wanted, 1);
  }
  return *known;
}

const tv_sharding *tv_replicated(tv_shardings *table, int rank) {
  static const tv_axes unsplit[TV_MAX_RANK];
  return tv_sharding_of(table, table->natural_order, rank, unsplit, TV_NO_AXES);
}

const tv_sharding *tv_with_dim(tv_shardings *table, const tv_device_order *order, const tv_sharding *sharding,
                               int dim, const tv_axes *axes) {
  for (int i = 0; i < sharding->rank; i++)
    table->scratch[i] = i == dim ? *axes : sharding->dims[i];
  return tv_sharding_of(table, order, sharding->rank, table->scratch, &sharding->unreduced);
}

const tv_sharding *tv_with_unreduced(tv_shardings *table, const tv_device_order *order,
                                     const tv_sharding *sharding, const tv_axes *unreduced) {
  return tv_sharding_of(table, order, sharding->rank, sharding->dims, unreduced);
}

const tv_type *tv_shard_type(tv_shardings *table, const tv_type *whole, const tv_sharding *sharding) {
  if (!sharding->used.count)
    return whole;
  int64_t dims[TV_MAX_RANK];
  for (int dim = 0; dim < whole->rank; dim++)
    dims[dim] = tv_ceil_divide(whole->dims[dim], tv_tile_count(sharding, dim));
  return tv_array_type(table->types, whole->element, whole->rank, dims);
}

static tv_array_tiling list_tiles(tv_shardings *table, const tv_sharding *sharding) {
  int64_t *tiles = TV_NEW_ARRAY(table->arena, int64_t, sharding->rank);
  tv_axes axes = {0}, copies = tv_axes_without(&table->all_axes, &sharding->used);
  for (int dim = 0; dim < sharding->rank; dim++) {
    tiles[dim] = tv_tile_count(sharding, dim);
    tv_axes_append(&axes, &sharding->dims[dim]);
  }
  tv_axes_append(&axes, &sharding->unreduced);
  tv_axes_append(&axes, &copies);

  int count = table->partition_count;
  int *positions = TV_NEW_ARRAY(table->arena, int, count);
  int64_t *partitions = TV_NEW_ARRAY(table->arena, int64_t, count);
  tv_axes_list_positions(&axes, positions);
  for (int i = 0; i < count; i++)
    partitions[i] = sharding->order->partitions[positions[i]];
  return (tv_array_tiling){TV_TILING_TILED,
                           {tiles, sharding->rank},
                           tv_axes_size(&sharding->unreduced),
                           tv_axes_size(&copies),
                           {partitions, count}};
}

const tv_array_tiling *tv_tiling_of(tv_shardings *table, const tv_sharding *sharding) {
  void **known = tv_map_place(table->arena, &table->tilings, &sharding, sizeof(tv_sharding *));
  if (!*known) {
    tv_array_tiling *tiling = *known = TV_NEW(table->arena, tv_array_tiling);
    if (sharding->used.count)
      *tiling = list_tiles(table, sharding);
  }
  return *known;
}

static int compare_numbers(const void *a, const void *b) {
  return *(const int *)a - *(const int *)b;
}

// Copies may be listed in any order, so each tile's are sorted.
static int *positions_of_tiles(tv_shardings *table, const tv_array_tiling *tiling,
                               const tv_device_order *order) {
  int *positions = TV_NEW_ARRAY(table->arena, int, table->partition_count);
  for (int i = 0; i < table->partition_count; i++)
    positions[i] = order->positions[tiling->partitions.items[i]];
  for (int64_t first = 0; tiling->copy_count > 1 && first < table->partition_count;
       first += tiling->copy_count)
    qsort(positions + first, (size_t)tiling->copy_count, sizeof(int), compare_numbers);
  return positions;
}

const tv_sharding *tv_sharding_from_tiling(tv_shardings *table, const tv_array_tiling *tiling,
                                           const tv_device_order *order) {
  tv_axes rest, unreduced;
  if (!tv_axes_from_positions(positions_of_tiles(table, tiling, order), table->partition_count, &rest))
    return NULL;
  for (int dim = 0; dim < tiling->tiles.count; dim++)
    if (!tv_axes_split(&rest, tiling->tiles.items[dim], &table->scratch[dim], &rest))
      return NULL;
  if (!tv_axes_split(&rest, tiling->partial_sum_count, &unreduced, &rest))
    return NULL;
  return tv_sharding_of(table, order, tiling->tiles.count, table->scratch, &unreduced);
}

const tv_sharding *tv_in_order(tv_shardings *table, const tv_sharding *sharding,
                               const tv_device_order *order) {
  if (sharding->order == order || !sharding->used.count)
    return sharding;
  const void *key[] = {sharding, order};
  void **known = tv_map_place(table->arena, &table->translations, key, sizeof key);
  if (!*known) {
    const tv_sharding *translated = tv_sharding_from_tiling(table, tv_tiling_of(table, sharding), order);
    *known = TV_COPY_ARRAY(table->arena, const tv_sharding *, &translated, 1);
  }
  return *(const tv_sharding **)*known;
}

// Lists the tiles of `a`, with the copies of each in the order in which `b` lists them.
const tv_device_order *tv_common_order(tv_shardings *table, const tv_sharding *a, const tv_sharding *b) {
  if (tv_in_order(table, b, a->order))
    return a->order;
  if (tv_in_order(table, a, b->order))
    return b->order;
  const tv_device_order *listing = tv_order_of(table, tv_tiling_of(table, b)->partitions);
  const int *positions = positions_of_tiles(table, tv_tiling_of(table, a), listing);
  int64_t *partitions = TV_NEW_ARRAY(table->arena, int64_t, table->partition_count);
  for (int i = 0; i < table->partition_count; i++)
    partitions[i] = listing->partitions[positions[i]];
  const tv_device_order *order = tv_order_of(table, (tv_integers){partitions, table->partition_count});
  return tv_in_order(table, b, order) ? order : NULL;
}

const tv_attribute *tv_id_table(tv_types *types, const int64_t *ids, int64_t count, int64_t columns) {
  const tv_type *type = tv_array_type(types, TV_I64, 2, (int64_t[]){count / columns, columns});
  return tv_tensor_attribute(types->arena, (tv_tensor){type, ids, false});
}

const tv_attribute *tv_table_of_peers(const tv_shardings *table, tv_map *known, const tv_peers *peers,
                                      int replica_count) {
  int count = table->partition_count;
  struct {
    intptr_t replica_count;
    tv_peers peers;
  } key = {replica_count, *peers};
  size_t key_size = (size_t)((char *)&key.peers.axes.items[peers->axes.count] - (char *)&key);
  const tv_attribute **found = (const tv_attribute **)tv_map_place(table->arena, known, &key, key_size);
  if (*found)
    return *found;

  tv_axes axes = tv_axes_without(&table->all_axes, &peers->axes);
  tv_axes_append(&axes, &peers->axes);
  int *positions = TV_NEW_ARRAY(table->arena, int, count);
  tv_axes_list_positions(&axes, positions);
  int64_t *ids = TV_NEW_ARRAY(table->arena, int64_t, replica_count * count), *next = ids;
  for (int64_t replica = 0; replica < replica_count; replica++)
    for (int i = 0; i < count; i++)
      *next++ = replica * count + peers->order->partitions[positions[i]];
  return *found = tv_id_table(table->types, ids, next - ids, tv_axes_size(&peers->axes));
}
