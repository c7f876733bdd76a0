// Distributed deadlock detection by probing the wait-for graph, since the peer that a process waits for may
// only be waiting for another. In each round, the process probes the peers that it waits for, and then all
// that their replies name. A peer goes from UNPROBED to PROBED, and by its reply to BLOCKED or WORKING:
//   one stays PROBED for the silence timeout        it is dead
//   one is WORKING                                  it is a straggler; wait, up to straggler_timeout
//   all are BLOCKED, with no progress over rounds   a deadlock (a knot in the graph)
#include "cluster/failure_detection.h"

#include "base/integers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROBE = 1, REPLY, ABORT };
enum { UNPROBED, PROBED, BLOCKED, WORKING };

#define SECOND INT64_C(1000000000)

enum { PROBES_PER_SECOND = 64 }; // of one process, at most

static const int64_t least_time_to_answer = 3 * SECOND / 2;
static const int64_t longest_stall = 4 * SECOND; // for messages in flight to arrive

typedef struct {
  int round;
  int awaited_count; // 0 unless it is blocked
  uint64_t progress;
  char activity[TV_ACTIVITY_SIZE];
  int awaited[];
} probe_reply;

typedef struct {
  int code;
  char message[1024];
} abort_notice;

static tv_status *send_probe(tv_failure_detector *detector, int peer, int64_t now) {
  if (detector->peer_states[peer] != UNPROBED)
    return NULL;
  detector->peer_states[peer] = PROBED;
  detector->unanswered_count++;
  detector->last_probe_time = now;
  return tv_mailbox_send_control(
      detector->mailbox, &(tv_control_message){peer, PROBE, &detector->number, sizeof detector->number});
}

static tv_status *begin_round(tv_failure_detector *detector, const tv_process_state *own_state) {
  memset(detector->peer_states, UNPROBED, (size_t)detector->process_count);
  detector->peer_states[detector->process] = BLOCKED; // so that it is never asked or blamed
  detector->is_blocked = own_state->is_blocked;
  detector->number++;
  detector->unanswered_count = 0;
  detector->last_probe_time = own_state->now;
  detector->progress = own_state->progress;
  detector->blocked_peer = -1;
  memcpy(detector->own_activity, own_state->activity, sizeof detector->own_activity);
  for (int peer = 0; peer < detector->process_count; peer++)
    if (tv_mailbox_awaits(detector->mailbox, peer))
      TV_TRY(send_probe(detector, peer, own_state->now));
  return NULL;
}

void tv_failure_detector_reset(tv_failure_detector *detector) {
  free(detector->peer_states);
  detector->peer_states = NULL;
}

static int first_with(const tv_failure_detector *detector, int state) {
  const uint8_t *found = memchr(detector->peer_states, state, (size_t)detector->process_count);
  return found ? (int)(found - detector->peer_states) : -1;
}

// Evaluates a round in which all have replied.
static bool has_deadlock(tv_failure_detector *detector, int64_t now, tv_timeouts timeouts) {
  if (!detector->is_blocked || first_with(detector, WORKING) >= 0 || detector->blocked_peer < 0) {
    detector->stall_time = -1;
    return false;
  }
  if (detector->stall_time < 0 || detector->stall_progress != detector->progress) {
    detector->stall_time = now;
    detector->stall_progress = detector->progress;
    return false;
  }
  return now - detector->stall_time >= tv_min(timeouts.silence, longest_stall);
}

// Consumes the cause.
static tv_status *add_own_wait(const tv_failure_detector *detector, tv_status *cause, int64_t waited) {
  tv_status *status =
      tv_error(tv_status_code(cause), "%s; rank %d has waited %d s in %s", tv_status_message(cause),
               detector->process, (int)(waited / SECOND), detector->own_activity);
  tv_status_free(cause);
  return status;
}

static tv_status *evaluate_round(tv_failure_detector *detector, int64_t now, int64_t waited,
                                 tv_timeouts timeouts) {
  if (has_deadlock(detector, now, timeouts))
    return tv_error(
        TV_FAILED_PRECONDITION,
        "the job is in a deadlock: rank %d waits in %s, and rank %d in %s; all processes must run the same "
        "programs in the same order",
        detector->blocked_peer, detector->blocked_peer_activity, detector->process, detector->own_activity);
  int straggler = first_with(detector, WORKING);
  if (straggler < 0 || waited < timeouts.straggler)
    return NULL;
  return add_own_wait(detector,
                      tv_error(TV_DEADLINE_EXCEEDED,
                               "rank %d has not arrived within straggler_timeout, though it is alive",
                               straggler),
                      waited);
}

tv_status *tv_detect_failure(tv_failure_detector *detector, const tv_process_state *own_state, int64_t waited,
                             tv_timeouts timeouts) {
  int64_t interval =
      tv_min(SECOND * tv_ceil_divide(detector->process_count, PROBES_PER_SECOND), timeouts.silence);
  if (waited < interval)
    return NULL;
  if (!detector->peer_states) {
    detector->peer_states = malloc((size_t)detector->process_count);
    detector->stall_time = -1;
    return detector->peer_states ? begin_round(detector, own_state) : tv_out_of_memory();
  }
  int64_t elapsed = own_state->now - detector->last_probe_time;
  if (elapsed < (detector->unanswered_count ? tv_max(timeouts.silence, least_time_to_answer) : interval))
    return NULL;
  if (detector->unanswered_count)
    return add_own_wait(detector,
                        tv_error(TV_UNAVAILABLE,
                                 "rank %d does not answer, so it has died, exited or been stopped",
                                 first_with(detector, PROBED)),
                        waited);
  TV_TRY(evaluate_round(detector, own_state->now, waited, timeouts));
  return begin_round(detector, own_state);
}

static tv_status *reply(const tv_failure_detector *detector, const tv_process_state *own_state,
                        const tv_control_message *probe) {
  probe_reply *own = malloc(sizeof *own + (size_t)detector->process_count * sizeof(int));
  if (!own)
    return tv_out_of_memory();
  *own = (probe_reply){.round = *(const int *)probe->data, .progress = own_state->progress};
  memcpy(own->activity, own_state->activity, sizeof own->activity);
  for (int peer = 0; peer < detector->process_count && own_state->is_blocked; peer++)
    if (tv_mailbox_awaits(detector->mailbox, peer))
      own->awaited[own->awaited_count++] = peer;
  int bytes = (int)(sizeof *own + (size_t)own->awaited_count * sizeof(int));
  tv_status *status =
      tv_mailbox_send_control(detector->mailbox, &(tv_control_message){probe->peer, REPLY, own, bytes});
  free(own);
  return status;
}

static tv_status *receive_reply(tv_failure_detector *detector, int peer, const probe_reply *given,
                                int64_t now) {
  if (!detector->peer_states || given->round != detector->number)
    return NULL;
  detector->unanswered_count--;
  detector->progress += given->progress;
  detector->peer_states[peer] = given->awaited_count ? BLOCKED : WORKING;
  if (given->awaited_count &&
      (detector->blocked_peer < 0 || strcmp(given->activity, detector->own_activity) != 0)) {
    detector->blocked_peer = peer;
    memcpy(detector->blocked_peer_activity, given->activity, sizeof given->activity);
  }
  for (int i = 0; i < given->awaited_count; i++)
    TV_TRY(send_probe(detector, given->awaited[i], now));
  return NULL;
}

tv_status *tv_failure_detector_receive(tv_failure_detector *detector, const tv_process_state *own_state,
                                       const tv_control_message *control, bool *out_is_abort) {
  *out_is_abort = control->kind == ABORT;
  if (control->kind == PROBE)
    return reply(detector, own_state, control);
  if (control->kind == REPLY)
    return receive_reply(detector, control->peer, control->data, own_state->now);
  const abort_notice *notice = control->data;
  return tv_error((tv_code)notice->code, "%s", notice->message);
}

void tv_broadcast_abort(tv_failure_detector *detector, const tv_status *cause) {
  abort_notice notice = {.code = (int)tv_status_code(cause)};
  snprintf(notice.message, sizeof notice.message, "%s", tv_status_message(cause));
  for (int peer = 0; peer < detector->process_count; peer++)
    if (peer != detector->process)
      tv_status_free(tv_mailbox_send_control(detector->mailbox,
                                             &(tv_control_message){peer, ABORT, &notice, sizeof notice}));
}
