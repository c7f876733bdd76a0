// A node lists replica, partition or global device ids. Groups are first formed of those ids, and then
// repeated for, or extended across, the other coordinate.
#include "compiler/spmd/collectives/groups.h"

#include "base/integers.h"

#include <inttypes.h>

typedef struct {
  const char *noun; // for an id
  int id_count;
  int other_count;             // of the other coordinate
  int id_stride, other_stride; // in participants
  bool spans_others;
} group_mode;

typedef struct {
  tv_arena *arena;
  const tv_node *node;
  group_mode mode;
  tv_grouping grouping;
  int64_t *participants, *group_starts, *group_sizes, *ranks, *sources;
  int listed_count;
} grouper;

static tv_collective_kind kind_of(tv_op op) {
  switch (op) {
  case TV_OP_ALL_REDUCE:
    return TV_ALL_REDUCE;
  case TV_OP_REDUCE_SCATTER:
    return TV_REDUCE_SCATTER;
  case TV_OP_ALL_GATHER:
    return TV_ALL_GATHER;
  case TV_OP_ALL_TO_ALL:
    return TV_ALL_TO_ALL;
  case TV_OP_COLLECTIVE_PERMUTE:
    return TV_PERMUTE;
  case TV_OP_COLLECTIVE_BROADCAST:
    return TV_BROADCAST;
  default:
    return TV_RAGGED_ALL_TO_ALL;
  }
}

// A custom call has them in its configuration.
static const tv_attribute *find_setting(const tv_node *node, const char *name, tv_attribute_kind kind) {
  const tv_attributes *settings = node->op == TV_OP_CUSTOM_CALL ? tv_call_settings(node) : &node->attributes;
  const tv_attribute *found = settings ? tv_attributes_find(settings, name) : NULL;
  return found && found->kind == kind ? found : NULL;
}

static group_mode mode_of(const tv_node *node, int replica_count, int partition_count) {
  const tv_attribute *channel = find_setting(node, "channel_id", TV_ATTRIBUTE_INTEGER);
  bool has_channel = channel && channel->integer > 0;
  tv_collective_kind kind = kind_of(node->op);
  if (has_channel && kind != TV_ALL_REDUCE && kind != TV_REDUCE_SCATTER && kind != TV_ALL_GATHER)
    return (group_mode){"partition", partition_count, replica_count, 1, partition_count, false};
  if (tv_node_integer(node, TV_ATTR_USE_GLOBAL_DEVICE_IDS))
    return (group_mode){"device", replica_count * partition_count, 1, 1, 0, false};
  return (group_mode){"replica", replica_count, partition_count, partition_count, 1, has_channel};
}

#define REFUSE(state, ...)                                                                                   \
  tv_arena_escape((state)->arena, tv_node_error((state)->node, TV_INVALID_ARGUMENT, __VA_ARGS__))

static const tv_tensor *find_table(const grouper *state, const char *name) {
  const tv_attribute *table = find_setting(state->node, name, TV_ATTRIBUTE_TENSOR);
  const tv_type *type = table ? table->tensor.type : NULL;
  if (!type || type->element != TV_I64 || (type->rank != 2 && type->count != 0))
    REFUSE(state, "`%s` must be a matrix of i64", name);
  return &table->tensor;
}

static int checked_id(const grouper *state, const char *name, int64_t id) {
  const group_mode *mode = &state->mode;
  if (id < 0 || id >= mode->id_count)
    REFUSE(state, "`%s` lists %s %" PRId64 ", but the program is compiled for %d %s%s", name, mode->noun, id,
           mode->id_count, mode->noun, mode->id_count == 1 ? "" : "s");
  return (int)id;
}

// `first_source` is the rank from which the first receives.
static void close_group(grouper *state, int start, int first_source) {
  tv_grouping *grouping = &state->grouping;
  int size = state->listed_count - start;
  for (int rank = 0; rank < size; rank++) {
    int64_t participant = state->participants[start + rank];
    state->group_starts[participant] = start;
    state->group_sizes[participant] = size;
    state->ranks[participant] = rank;
    state->sources[participant] = rank == 0                                 ? first_source
                                  : grouping->collective.kind == TV_PERMUTE ? rank - 1
                                                                            : 0;
  }
  grouping->smallest = (int)tv_min(grouping->smallest, size);
  grouping->largest = (int)tv_max(grouping->largest, size);
}

static void add_groups(grouper *state, const int *ids, int count, int first_source) {
  const group_mode *mode = &state->mode;
  for (int other = 0, start = state->listed_count; other < mode->other_count; other++) {
    for (int i = 0; i < count; i++)
      state->participants[state->listed_count++] = ids[i] * mode->id_stride + other * mode->other_stride;
    if (!mode->spans_others || other == mode->other_count - 1) {
      close_group(state, start, first_source);
      start = state->listed_count;
    }
  }
}

// Rows may be padded with -1. Those that a broadcast leaves out get zeros.
static void add_listed_groups(grouper *state, const tv_tensor *table, int *ids) {
  const char *noun = state->mode.noun;
  tv_collective_kind kind = state->grouping.collective.kind;
  bool *is_listed = TV_NEW_ARRAY(state->arena, bool, state->mode.id_count);
  for (int64_t row = 0, width = table->type->dims[1]; row < table->type->dims[0]; row++) {
    int count = 0;
    for (int64_t column = 0; column < width; column++) {
      int64_t entry = (int64_t)tv_tensor_bits(table, row * width + column);
      if (entry == -1 && kind == TV_ALL_REDUCE && !table->is_splat)
        continue;
      int id = checked_id(state, "replica_groups", entry);
      if (is_listed[id])
        REFUSE(state, "`replica_groups` lists %s %d twice; each belongs to one group", noun, id);
      is_listed[id] = true;
      ids[count++] = id;
    }
    if (count > 0)
      add_groups(state, ids, count, 0);
  }
  for (int id = 0; id < state->mode.id_count; id++) {
    if (!is_listed[id] && kind != TV_BROADCAST)
      REFUSE(state, "`replica_groups` does not list %s %d; each of the %d belongs to one group", noun, id,
             state->mode.id_count);
    if (!is_listed[id])
      add_groups(state, &id, 1, -1);
  }
}

static void add_replica_groups(grouper *state, int *ids) {
  const tv_tensor *table = find_table(state, "replica_groups");
  if (table->type->count > 0) {
    add_listed_groups(state, table, ids);
    return;
  }
  for (int id = 0; id < state->mode.id_count; id++)
    ids[id] = id;
  add_groups(state, ids, state->mode.id_count, 0);
}

// No id is a source twice or a target twice, so the pairs form chains and rings.
static void add_chains_and_rings(grouper *state, int *ids) {
  static const char name[] = "source_target_pairs";
  const tv_tensor *pairs = find_table(state, name);
  struct {
    int target;
    bool sends, receives, is_listed;
  } *links = tv_arena_allocate(state->arena, (size_t)state->mode.id_count, sizeof *links);
  for (int64_t i = 0; i < pairs->type->count; i += 2) {
    int source = checked_id(state, name, (int64_t)tv_tensor_bits(pairs, i));
    int target = checked_id(state, name, (int64_t)tv_tensor_bits(pairs, i + 1));
    links[source].target = target;
    links[source].sends = links[target].receives = true;
  }
  for (int is_ring = 0; is_ring <= 1; is_ring++) {
    for (int first = 0; first < state->mode.id_count; first++) {
      if (links[first].is_listed || links[first].receives != is_ring)
        continue;
      int count = 0;
      for (int id = first; !links[id].is_listed; id = links[id].sends ? links[id].target : id) {
        links[id].is_listed = true;
        ids[count++] = id;
      }
      add_groups(state, ids, count, is_ring ? count - 1 : -1);
    }
  }
}

tv_grouping tv_find_groups(tv_arena *arena, const tv_node *node, int replica_count, int partition_count) {
  int count = replica_count * partition_count;
  grouper state = {.arena = arena,
                   .node = node,
                   .mode = mode_of(node, replica_count, partition_count),
                   .grouping = {.collective = {.kind = kind_of(node->op),
                                               .participant_count = count,
                                               .operand_runs = 1,
                                               .result_runs = 1},
                                .smallest = count}};
  tv_collective *collective = &state.grouping.collective;
  collective->participants = state.participants = TV_NEW_ARRAY(arena, int64_t, count);
  collective->group_starts = state.group_starts = TV_NEW_ARRAY(arena, int64_t, count);
  collective->group_sizes = state.group_sizes = TV_NEW_ARRAY(arena, int64_t, count);
  collective->ranks = state.ranks = TV_NEW_ARRAY(arena, int64_t, count);
  collective->sources = state.sources = TV_NEW_ARRAY(arena, int64_t, count);
  int *ids = TV_NEW_ARRAY(arena, int, state.mode.id_count);
  if (collective->kind == TV_PERMUTE)
    add_chains_and_rings(&state, ids);
  else
    add_replica_groups(&state, ids);
  return state.grouping;
}
