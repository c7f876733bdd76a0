#include "runtime/placement.h"

#include <stdlib.h>
#include <string.h>

static void derive_properties(tv_placement *placement) {
  const void *domain = placement->devices[0] ? placement->devices[0]->backend->peer_copy_domain : NULL;
  placement->has_own_cores = true;
  placement->copies_directly = domain != NULL;
  for (int participant = 0; participant < tv_participant_count(&placement->assignment); participant++) {
    const tv_device *device =
        placement->devices[participant] ? placement->devices[participant]->backend : NULL;
    placement->local_count += device != NULL;
    placement->copies_directly &= device && device->peer_copy_domain == domain;
    placement->has_own_cores &= !device || device->has_own_cores;
  }
}

tv_status *tv_placement_create(tv_client *client, const tv_assignment *assignment,
                               tv_placement **out_placement) {
  size_t count = (size_t)tv_participant_count(assignment);
  tv_placement *placement = *out_placement =
      calloc(1, sizeof *placement + count * (sizeof(tv_client_device *) + sizeof(int)));
  if (!placement)
    return tv_out_of_memory();
  placement->client = client;
  placement->devices = (tv_client_device **)(placement + 1);
  placement->assignment = *assignment;
  placement->assignment.device_ids =
      memcpy(placement->devices + count, assignment->device_ids, count * sizeof(int));
  for (size_t participant = 0; participant < count; participant++) {
    int64_t place = (int64_t)assignment->device_ids[participant] - client->devices[0].id;
    placement->devices[participant] =
        place >= 0 && place < client->device_count ? &client->devices[place] : NULL;
  }
  derive_properties(placement);
  return NULL;
}

// Data that passes through the host anyway may as well be reduced there. Between processes, every one must
// come to the same answer, whatever its own devices are.
tv_collective_support tv_support_among(bool copies_directly, bool spans_processes) {
  return (tv_collective_support){.spans_processes = spans_processes,
                                 .can_reduce = !copies_directly,
                                 .can_stride = !copies_directly && !spans_processes};
}

int tv_participant_on(const tv_placement *placement, const tv_client_device *device) {
  for (int participant = 0; participant < tv_participant_count(&placement->assignment); participant++)
    if (placement->devices[participant] == device)
      return participant;
  return -1;
}
