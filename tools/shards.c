#include "tools/shards.h"

#include "base/host_messages.h"
#include "base/integers.h"
#include "base/protobuf.h"

#include <string.h>

tv_status *tv_op_sharding_read(tv_arena *arena, const char *bytes, size_t size,
                               tv_op_sharding *out_sharding) {
  *out_sharding = (tv_op_sharding){0};
  tv_bytes message = {(const uint8_t *)bytes, size};
  bool is_tiled = false;
  for (tv_proto_field field; tv_take_proto_field(&message, &field);) {
    if (field.number == TV_OP_SHARDING_LAST_TILE_TYPES)
      return tv_error(TV_UNIMPLEMENTED,
                      "the command cannot split or join an unreduced array; reduce it in the program");
    is_tiled |= field.number == TV_OP_SHARDING_TYPE && field.value == TV_OP_SHARDING_TILED;
    tv_numbers *list = field.number == TV_OP_SHARDING_TILE_COUNTS  ? &out_sharding->tiles
                       : field.number == TV_OP_SHARDING_PARTITIONS ? &out_sharding->partitions
                                                                   : NULL;
    for (uint64_t number; list && tv_take_varint(&field.bytes, &number);)
      TV_PUSH(arena, list, (int64_t)number);
  }
  out_sharding->tiles.count *= is_tiled;
  return NULL;
}

// Where the tile at that place among the sharding's partitions begins.
static void find_corner(const tv_op_sharding *sharding, int64_t place, const tv_array *shard,
                        int64_t *out_corner) {
  for (int axis = sharding->tiles.count - 1; axis >= 0; place /= sharding->tiles.items[axis--])
    if (axis < shard->rank)
      out_corner[axis] = place % sharding->tiles.items[axis] * shard->dimensions[axis];
}

static void copy_tile(const tv_op_sharding *sharding, int place, const tv_array *whole, const tv_array *shard,
                      bool is_cut) {
  int64_t corner[TV_ARRAY_MAX_RANK] = {0};
  find_corner(sharding, place, shard, corner);
  size_t size = (size_t)tv_elements[shard->element].bytes;
  for (size_t index = 0; index < shard->count; index++) {
    int64_t rest = (int64_t)index, in_whole = 0, stride = 1;
    bool is_inside = true;
    for (int axis = shard->rank - 1; axis >= 0;
         rest /= shard->dimensions[axis], stride *= whole->dimensions[axis--]) {
      int64_t coordinate = corner[axis] + rest % shard->dimensions[axis];
      is_inside &= coordinate < whole->dimensions[axis];
      in_whole += coordinate * stride;
    }
    if (!is_inside)
      continue;
    char *ends[] = {whole->bytes + (size_t)in_whole * size, shard->bytes + index * size};
    memcpy(ends[is_cut], ends[!is_cut], size);
  }
}

tv_status *tv_cut_shard(tv_arena *arena, const tv_op_sharding *sharding, int partition, const tv_array *whole,
                        tv_array *out_shard) {
  *out_shard = *whole;
  if (!sharding->tiles.count)
    return NULL;
  for (int axis = 0; axis < tv_min(whole->rank, sharding->tiles.count); axis++)
    out_shard->dimensions[axis] = tv_ceil_divide(whole->dimensions[axis], sharding->tiles.items[axis]);
  TV_TRY(tv_array_allocate(arena, out_shard));
  for (int place = 0; place < sharding->partitions.count; place++)
    if (sharding->partitions.items[place] == partition)
      copy_tile(sharding, place, whole, out_shard, true);
  return NULL;
}

tv_status *tv_join_shards(tv_arena *arena, const tv_op_sharding *sharding, const tv_array *shards,
                          tv_array *out_whole) {
  *out_whole = shards[sharding->partitions.count ? sharding->partitions.items[0] : 0];
  if (!sharding->tiles.count)
    return NULL;
  for (int axis = 0; axis < out_whole->rank; axis++)
    out_whole->dimensions[axis] *= sharding->tiles.items[axis];
  TV_TRY(tv_array_allocate(arena, out_whole));
  for (int place = 0; place < sharding->partitions.count; place++)
    copy_tile(sharding, place, out_whole, &shards[sharding->partitions.items[place]], false);
  return NULL;
}
