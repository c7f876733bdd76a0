// Each message has a function that takes its fields one by one, and skips those that it does not know.
#include "plugin/compile_options.h"

#include "base/host_messages.h"
#include "base/map.h"
#include "base/protobuf.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

// The numbers of further fields, by message.
enum { OVERRIDE_NAME = 1 };
enum { ASSIGNMENT_REPLICAS = 1, ASSIGNMENT_PARTITIONS = 2, ASSIGNMENT_PARTITION = 3 };
enum { PARTITION_DEVICE_IDS = 1 };

typedef TV_LIST(int64_t) numbers;

// A count of zero is one that the host did not set.
typedef struct {
  int64_t replicas, partitions;
} counts;

typedef struct {
  tv_bytes input;
  tv_compile_options *options;
  counts built, assigned;
  int64_t device_ordinal;
  TV_LIST(numbers) partitions; // the ids of each one's replicas
  numbers free_results, free_parameters;
  tv_bytes unknown_name; // of an override; `data` is NULL while there is none
} reading;

static bool read_message(tv_bytes from, bool (*take)(tv_proto_field taken, reading *state), reading *state) {
  while (from.size > 0) {
    tv_proto_field next;
    if (!tv_take_proto_field(&from, &next) || !take(next, state))
      return false;
  }
  return true;
}

// A list of numbers may be packed into bytes, or repeat its field.
static bool take_numbers(tv_proto_field taken, reading *state, numbers *list) {
  if (!taken.has_bytes)
    TV_PUSH(&state->options->arena, list, taken.value);
  while (taken.has_bytes && taken.bytes.size > 0) {
    uint64_t value;
    if (!tv_take_varint(&taken.bytes, &value))
      return false;
    TV_PUSH(&state->options->arena, list, (int64_t)value);
  }
  return true;
}

static bool take_partition_field(tv_proto_field taken, reading *state) {
  return taken.number != PARTITION_DEVICE_IDS ||
         take_numbers(taken, state, &state->partitions.items[state->partitions.count - 1]);
}

static bool take_count(tv_proto_field taken, int64_t *count) {
  *count = taken.value;
  return taken.value >= 0;
}

static bool take_assignment_field(tv_proto_field taken, reading *state) {
  switch (taken.number) {
  case ASSIGNMENT_REPLICAS:
    return take_count(taken, &state->assigned.replicas);
  case ASSIGNMENT_PARTITIONS:
    return take_count(taken, &state->assigned.partitions);
  case ASSIGNMENT_PARTITION:
    TV_PUSH(&state->options->arena, &state->partitions, (numbers){0});
    return read_message(taken.bytes, take_partition_field, state);
  default:
    return true;
  }
}

static bool take_build_field(tv_proto_field taken, reading *state) {
  switch (taken.number) {
  case TV_BUILD_DEVICE_ORDINAL:
    state->device_ordinal = taken.value;
    return true;
  case TV_BUILD_REPLICAS:
    return take_count(taken, &state->built.replicas);
  case TV_BUILD_PARTITIONS:
    return take_count(taken, &state->built.partitions);
  case TV_BUILD_USE_SPMD:
    state->options->grid.is_whole_program = taken.value != 0;
    return true;
  case TV_BUILD_ASSIGNMENT:
    return read_message(taken.bytes, take_assignment_field, state);
  case TV_BUILD_FREE_RESULTS:
    return take_numbers(taken, state, &state->free_results);
  case TV_BUILD_FREE_PARAMETERS:
    return take_numbers(taken, state, &state->free_parameters);
  default:
    return true;
  }
}

// Programs that set XLA's options should run unchanged. Any other name is a mistake.
static bool take_override_field(tv_proto_field taken, reading *state) {
  static const char prefix[] = "xla_";
  size_t length = sizeof prefix - 1;
  if (taken.number == OVERRIDE_NAME &&
      (taken.bytes.size < length || memcmp(taken.bytes.data, prefix, length) != 0))
    state->unknown_name = taken.bytes;
  return true;
}

static bool take_options_field(tv_proto_field taken, reading *state) {
  if (taken.number == TV_OPTIONS_OVERRIDE)
    return read_message(taken.bytes, take_override_field, state);
  return taken.number != TV_OPTIONS_BUILD || read_message(taken.bytes, take_build_field, state);
}

static tv_status *resolve_count(const char *name, int64_t built, int64_t assigned, int *out_count) {
  if (built && assigned && built != assigned)
    return tv_error(TV_INVALID_ARGUMENT,
                    "the compile options have num_%s=%" PRId64 ", but their device assignment has %" PRId64
                    "; make them agree",
                    name, built, assigned);
  *out_count = (int)tv_min(tv_max(tv_max(built, assigned), 1), INT_MAX);
  return NULL;
}

static tv_status *check_assignment_shape(const reading *state, const tv_grid *grid) {
  bool fits = state->partitions.count == 0 || state->partitions.count == grid->partition_count;
  for (int i = 0; i < state->partitions.count; i++)
    fits &= state->partitions.items[i].count == grid->replica_count;
  if (fits)
    return NULL;
  return tv_error(TV_INVALID_ARGUMENT,
                  "the device assignment does not suit num_replicas=%d and num_partitions=%d; list a device "
                  "for each replica of each partition",
                  grid->replica_count, grid->partition_count);
}

// The ordinal serves a program for one device, and -1 leaves the choice to us.
static tv_status *resolve_assignment(const reading *state) {
  tv_compile_options *options = state->options;
  int partition_count = options->grid.partition_count, count = options->grid.replica_count * partition_count;
  int *ids = TV_NEW_ARRAY(&options->arena, int, count);
  options->assignment = (tv_assignment){options->grid.replica_count, partition_count, ids};
  options->names_devices = state->partitions.count || (count == 1 && state->device_ordinal >= 0);
  tv_map seen = {0};
  for (int participant = 0; participant < count; participant++) {
    int64_t id = options->names_devices ? state->device_ordinal : participant;
    if (state->partitions.count)
      id = state->partitions.items[participant % partition_count].items[participant / partition_count];
    if (id < 0 || id > INT_MAX)
      return tv_error(TV_INVALID_ARGUMENT, "there is no device %" PRId64 "; assign the client's own ids", id);
    ids[participant] = (int)id;
    void **place = tv_map_place(&options->arena, &seen, &ids[participant], sizeof(int));
    if (*place)
      return tv_error(
          TV_INVALID_ARGUMENT,
          "the device assignment has device %d twice; give each replica of each partition its own",
          ids[participant]);
    *place = place;
  }
  return NULL;
}

static tv_flags to_flags(tv_arena *arena, numbers list) {
  bool *items = TV_NEW_ARRAY(arena, bool, list.count);
  for (int i = 0; i < list.count; i++)
    items[i] = list.items[i] != 0;
  return (tv_flags){items, list.count};
}

static tv_status *read_options(void *context) {
  reading *state = context;
  if ((state->input.size > 0 && !state->input.data) || !read_message(state->input, take_options_field, state))
    return tv_error(
        TV_INVALID_ARGUMENT,
        "the compile options are cut short or damaged; pass a serialized CompileOptionsProto, or none");
  if (state->unknown_name.data)
    return tv_error(TV_INVALID_ARGUMENT,
                    "No such compile option: '%.*s'. Trivet's options belong to the client; set them with "
                    "TRIVET_ variables",
                    state->unknown_name.size < 128 ? (int)state->unknown_name.size : 128,
                    (const char *)state->unknown_name.data);
  tv_grid *grid = &state->options->grid;
  TV_TRY(resolve_count("replicas", state->built.replicas, state->assigned.replicas, &grid->replica_count));
  TV_TRY(resolve_count("partitions", state->built.partitions, state->assigned.partitions,
                       &grid->partition_count));
  TV_TRY(tv_check_grid_size(grid));
  TV_TRY(check_assignment_shape(state, grid));
  grid->free_results = to_flags(&state->options->arena, state->free_results);
  grid->free_parameters = to_flags(&state->options->arena, state->free_parameters);
  return resolve_assignment(state);
}

tv_status *tv_compile_options_read(const void *bytes, size_t size, tv_compile_options *out_options) {
  *out_options = (tv_compile_options){0};
  reading state = {.input = {bytes, size}, .options = out_options, .device_ordinal = -1};
  return tv_arena_run(&out_options->arena, read_options, &state);
}

void tv_append_assignment(tv_text *message, const tv_assignment *assignment) {
  tv_append_proto_integer(message, ASSIGNMENT_REPLICAS, assignment->replica_count);
  tv_append_proto_integer(message, ASSIGNMENT_PARTITIONS, assignment->partition_count);
  for (int partition = 0; partition < assignment->partition_count; partition++) {
    tv_text ids = {.arena = message->arena};
    for (int participant = partition; participant < tv_participant_count(assignment);
         participant += assignment->partition_count)
      tv_append_proto_integer(&ids, PARTITION_DEVICE_IDS, assignment->device_ids[participant]);
    tv_append_proto_message(message, ASSIGNMENT_PARTITION, &ids);
  }
}
