#include "device/transport.h"

#include <inttypes.h>
#include <stdio.h>

tv_collective_label tv_label_collective(const tv_collective_instance *instance) {
  tv_collective_label name;
  const char *kind = tv_collective_name(instance->collective.kind);
  if (instance->position.file)
    snprintf(name.text, sizeof name.text, "%s %d (%.400s:%d)", kind, instance->collective.channel,
             instance->position.file, instance->position.line);
  else
    snprintf(name.text, sizeof name.text, "%s %d", kind, instance->collective.channel);
  return name;
}

int64_t tv_ragged_slice_count(const tv_collective_instance *instance) {
  return instance->call->arrays.items[TV_RAGGED_TABLE].dims[2];
}

tv_status *tv_find_ragged_slice(const tv_collective_instance *instance, int sender, int receiver,
                                int64_t index, tv_ragged_slice *out_slice) {
  const tv_plan_array *rows = &instance->call->arrays.items[TV_RAGGED_ROWS];
  const tv_plan_array *result = &instance->call->arrays.items[TV_RAGGED_RESULT];
  int64_t count = tv_ragged_slice_count(instance), plane = instance->group.size * count;
  const int64_t *entry = (const int64_t *)instance->data[sender][TV_RAGGED_TABLE] + receiver * count + index;
  int64_t from = entry[0], size = entry[plane], to = entry[2 * plane],
          row_bytes = rows->bytes / rows->dims[0];
  *out_slice = (tv_ragged_slice){0};
  if (size == 0)
    return NULL;
  if (size < 0 || from < 0 || to < 0 || from > rows->dims[0] - size || to > result->dims[0] - size)
    return tv_error(
        TV_OUT_OF_RANGE,
        "at %s, participant %d of the group sends %" PRId64 " rows from row %" PRId64 " of %" PRId64
        " to row %" PRId64 " of %" PRId64 " on participant %d; keep each slice within both arrays",
        tv_label_collective(instance).text, sender, size, from, rows->dims[0], to, result->dims[0], receiver);
  *out_slice = (tv_ragged_slice){from * row_bytes, to * row_bytes, size * row_bytes};
  return NULL;
}
