// PJRT's Shardings extension: reports how each parameter and result is sharded, as an OpSharding message.
#include "base/host_messages.h"
#include "base/limits.h"
#include "base/protobuf.h"
#include "plugin/plugin.h"

static void append_packed(tv_text *message, int number, tv_integers values) {
  tv_text packed = {.arena = message->arena};
  for (int i = 0; i < values.count; i++)
    tv_append_varint(&packed, (uint64_t)values.items[i]);
  tv_append_proto_message(message, number, &packed);
}

static void append_tiles(tv_text *message, const tv_array_tiling *tiling) {
  int64_t counts[TV_MAX_RANK] = {0};
  int count = 0;
  for (; count < tiling->tiles.count; count++)
    counts[count] = tiling->tiles.items[count];
  if (tiling->partial_sum_count > 1)
    counts[count++] = tiling->partial_sum_count;
  if (tiling->copy_count > 1)
    counts[count++] = tiling->copy_count;
  append_packed(message, TV_OP_SHARDING_TILE_COUNTS, (tv_integers){counts, count});
  static const int64_t last_types[] = {TV_OP_SHARDING_UNREDUCED, TV_OP_SHARDING_REPLICATED};
  if (tiling->partial_sum_count > 1)
    append_packed(message, TV_OP_SHARDING_LAST_TILE_TYPES,
                  (tv_integers){last_types, tiling->copy_count > 1 ? 2 : 1});
  else if (tiling->copy_count > 1)
    tv_append_proto_integer(message, TV_OP_SHARDING_LAST_TILE_IS_COPIES, true);
}

// XLA keeps the reduction of an unreduced sharding in its metadata. Without any, it is the sum.
static void append_reduction(tv_text *message, const char *name) {
  tv_text metadata = {.arena = message->arena};
  tv_append_proto_string(&metadata, TV_OP_METADATA_TYPE, "sdy::reduction_op");
  tv_append_proto_string(&metadata, TV_OP_METADATA_NAME, name);
  tv_append_proto_message(message, TV_OP_SHARDING_METADATA, &metadata);
}

// The empty message means replicated.
static void append_sharding(tv_text *message, const tv_array_tiling *tiling) {
  if (tiling->kind == TV_TILING_REPLICATED)
    return;
  bool is_tiled = tiling->kind != TV_TILING_ONE_PARTITION;
  tv_append_proto_integer(message, TV_OP_SHARDING_TYPE,
                          is_tiled ? TV_OP_SHARDING_TILED : TV_OP_SHARDING_MAXIMAL);
  if (is_tiled)
    append_tiles(message, tiling);
  else
    append_packed(message, TV_OP_SHARDING_TILE_COUNTS, (tv_integers){(int64_t[]){1}, 1});
  append_packed(message, TV_OP_SHARDING_PARTITIONS, tiling->partitions);
  if (tiling->kind == TV_TILING_UNREDUCED_MAX || tiling->kind == TV_TILING_UNREDUCED_MIN)
    append_reduction(message, tiling->kind == TV_TILING_UNREDUCED_MAX ? "MAX" : "MIN");
}

// JAX takes no list for "no arrays", but refuses an empty one.
tv_sharding_list tv_list_shardings(tv_arena *arena, const tv_plan_array *arrays, int count) {
  if (count == 0)
    return (tv_sharding_list){0};
  tv_sharding_list list = {TV_NEW_ARRAY(arena, const char *, count), TV_NEW_ARRAY(arena, size_t, count)};
  for (int i = 0; i < count; i++) {
    tv_text message = {.arena = arena};
    append_sharding(&message, &arrays[i].tiling);
    list.messages[i] = tv_text_string(&message);
    list.sizes[i] = message.length;
  }
  return list;
}

tv_status *tv_PJRT_Shardings_PJRT_Executable_ParameterShardings(
    PJRT_Shardings_PJRT_Executable_ParameterShardings_Args *args) {
  args->num_parameters = args->executable->parameter_count;
  args->shardings = args->executable->parameter_shardings.messages;
  args->sharding_sizes = args->executable->parameter_shardings.sizes;
  return NULL;
}

tv_status *
tv_PJRT_Shardings_PJRT_Executable_OutputShardings(PJRT_Shardings_PJRT_Executable_OutputShardings_Args *args) {
  args->num_outputs = args->executable->output_count;
  args->shardings = args->executable->output_shardings.messages;
  args->sharding_sizes = args->executable->output_shardings.sizes;
  return NULL;
}
