#include "runtime/collective/rendezvous_errors.h"

#include "program/plan/traffic.h"

#include <inttypes.h>
#include <string.h>

#define SAME_ORDER "all devices of a group must run the same collectives in the same order"

tv_status *tv_peer_failed(const tv_collective_instance *instance, int device, int first_device,
                          const tv_status *cause) {
  tv_status *status = tv_status_clone(cause);
  if (device == first_device)
    return tv_status_annotate(status, "%s lacks device %d, which failed", tv_label_collective(instance).text,
                              device);
  return tv_status_annotate(status, "%s lacks device %d, which ended after device %d failed",
                            tv_label_collective(instance).text, device, first_device);
}

tv_status *tv_peer_finished(const tv_collective_instance *instance, int device) {
  return tv_error(TV_FAILED_PRECONDITION,
                  "%s lacks device %d, which finished without coming to it; " SAME_ORDER,
                  tv_label_collective(instance).text, device);
}

tv_status *tv_peer_waits_elsewhere(const tv_collective_instance *instance, int device,
                                   const tv_collective_instance *theirs) {
  bool has_same_key = instance->collective.channel == theirs->collective.channel;
  return tv_error(TV_FAILED_PRECONDITION,
                  "%s lacks device %d, which waits at %s: they disagree on %s; " SAME_ORDER,
                  tv_label_collective(instance).text, device, tv_label_collective(theirs).text,
                  has_same_key ? "the group" : "the key");
}

tv_status *tv_peer_never_started(const tv_collective_instance *instance, int device, int launch_id,
                                 int64_t milliseconds) {
  return tv_error(TV_DEADLINE_EXCEEDED,
                  "%s lacks device %d, which was not started within %g s; execute the program on each of its "
                  "devices with the launch id %d, or raise the option collective_timeout",
                  tv_label_collective(instance).text, device, (double)milliseconds / 1000, launch_id);
}

tv_status *tv_peer_lacks_inputs(const tv_collective_instance *instance, int device, int64_t milliseconds) {
  return tv_error(
      TV_DEADLINE_EXCEEDED,
      "%s lacks device %d, which still waits for its inputs after %g s, while nothing runs; fill or "
      "unlock them, or raise the option collective_timeout",
      tv_label_collective(instance).text, device, (double)milliseconds / 1000);
}

static bool have_same_group(const tv_collective_instance *a, const tv_collective_instance *b) {
  if (a->group.size != b->group.size)
    return false;
  for (int rank = 0; rank < a->group.size; rank++) {
    int64_t participant = a->group.participants[rank];
    if (participant != b->group.participants[rank] ||
        (a->collective.sources && a->collective.sources[participant] != b->collective.sources[participant]))
      return false;
  }
  return true;
}

// NULL if they agree.
static const char *find_difference(const tv_collective_instance *a, const tv_collective_instance *b) {
  if (a->collective.kind != b->collective.kind || a->collective.reducer != b->collective.reducer)
    return "its key, since their operations differ";
  if (!have_same_group(a, b))
    return "its group";
  if (a->call->arrays.count != b->call->arrays.count)
    return "its size, since their numbers of operands differ";
  for (int i = 0; i < a->call->arrays.count; i++) {
    const tv_plan_array *ours = &a->call->arrays.items[i], *theirs = &b->call->arrays.items[i];
    if (ours->element != theirs->element)
      return "its element type";
    if (ours->bytes != theirs->bytes || ours->rank != theirs->rank ||
        (ours->rank && memcmp(ours->dims, theirs->dims, (size_t)ours->rank * sizeof *ours->dims) != 0))
      return "its size";
  }
  bool have_same_runs = a->collective.operand_runs == b->collective.operand_runs &&
                        a->collective.result_runs == b->collective.result_runs;
  return have_same_runs ? NULL : "its dimension";
}

tv_status *tv_compare_collectives(const tv_collective_instance *instance, int device,
                                  const tv_collective_instance *theirs, int their_device) {
  const char *difference = instance->call == theirs->call ? NULL : find_difference(instance, theirs);
  if (!difference)
    return NULL;
  return tv_error(TV_INVALID_ARGUMENT,
                  "at %s, device %d with %" PRId64 " bytes and device %d with %" PRId64
                  " bytes disagree on %s; run the same program on both",
                  tv_label_collective(instance).text, device, tv_operand_bytes(instance->call), their_device,
                  tv_operand_bytes(theirs->call), difference);
}
