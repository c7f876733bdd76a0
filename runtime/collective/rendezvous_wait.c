// One mutex guards where each member stands. A member that waits sleeps on a semaphore of its own, and is
// woken once for each wait: by the last of its group, or by whoever finds that the group cannot gather. That
// is so when one of the group has ended, or when all that have not are waiting. Only a member that the host
// has not started, or keeps from its inputs, takes a timeout; so a peer may compute for as long as it likes.
#include "base/os/spin.h"
#include "runtime/collective/rendezvous_errors.h"
#include "runtime/collective/rendezvous_state.h"

#include <errno.h>

static int number_of(const tv_member *member) {
  return (int)(member - member->rendezvous->members);
}

static int device_of(const tv_member *member) {
  return member->rendezvous->assignment.device_ids[number_of(member)];
}

static tv_member *peer_at(const tv_member *member, const tv_meeting *meeting, int rank) {
  return &member->rendezvous->members[meeting->group.members[rank]];
}

static bool is_with(const tv_member *peer, const tv_member *member) {
  if (peer->state != WAITING)
    return peer->state == ELSEWHERE;
  const tv_collective *theirs = &peer->attendance->meeting.collective;
  return theirs->channel == member->attendance->meeting.collective.channel &&
         theirs->group_starts[number_of(peer)] == theirs->group_starts[number_of(member)];
}

// One of its group that is not there and whose state is in the given range, or NULL.
static const tv_member *find_missing(const tv_member *member, member_state first, member_state last) {
  const tv_meeting *meeting = &member->attendance->meeting;
  for (int rank = 0; rank < meeting->group.size; rank++) {
    const tv_member *peer = peer_at(member, meeting, rank);
    if (peer->state >= first && peer->state <= last && !is_with(peer, member))
      return peer;
  }
  return NULL;
}

static tv_status *explain_absence(const tv_member *member, const tv_member *missing) {
  const tv_rendezvous *rendezvous = member->rendezvous;
  const tv_meeting *meeting = &member->attendance->meeting;
  int device = device_of(missing);
  switch (missing->state) {
  case FAILED:
    return tv_peer_failed(meeting, device, device_of(&rendezvous->members[rendezvous->failed_member]),
                          rendezvous->failure);
  case FINISHED:
    return tv_peer_finished(meeting, device);
  case WAITING:
    return tv_peer_waits_elsewhere(meeting, device, &missing->attendance->meeting);
  case UNDER_WAY:
    return tv_peer_lacks_inputs(meeting, device, tv_start_timeout(&rendezvous->client->options));
  default:
    return tv_peer_never_started(meeting, device, rendezvous->launch_id,
                                 tv_start_timeout(&rendezvous->client->options));
  }
}

// Sends away those that wait in vain. All verdicts come first, since they look at the others' meetings.
static void dismiss_hopeless(tv_rendezvous *rendezvous) {
  bool is_stuck = !rendezvous->counts[UNDER_WAY] && !rendezvous->counts[ABSENT];
  bool some_never_come =
      rendezvous->counts[FINISHED] || rendezvous->counts[FAILED] || rendezvous->is_abandoned;
  if (!rendezvous->counts[WAITING] || (!is_stuck && !some_never_come))
    return;
  tv_member *end = rendezvous->members + tv_member_count(&rendezvous->assignment);
  for (tv_member *member = rendezvous->members; member < end; member++) {
    if (member->state != WAITING)
      continue;
    const tv_member *missing = rendezvous->is_abandoned ? find_missing(member, ABSENT, ABSENT) : NULL;
    missing = missing ? missing : find_missing(member, FINISHED, FAILED);
    member->verdict = missing ? explain_absence(member, missing) : NULL;
    is_stuck &= !missing;
  }
  for (tv_member *member = rendezvous->members; is_stuck && member < end; member++) {
    const tv_member *missing = member->state == WAITING ? find_missing(member, WAITING, WAITING) : NULL;
    if (missing)
      member->verdict = explain_absence(member, missing);
  }
  for (tv_member *member = rendezvous->members; member < end; member++) {
    if (member->state == WAITING && member->verdict) {
      set_state(member, UNDER_WAY);
      sem_post(&member->woken);
    }
  }
}

void tv_member_end(tv_member *member, const tv_status *outcome) {
  tv_rendezvous *rendezvous = member->rendezvous;
  if (outcome && rendezvous->transport)
    rendezvous->transport->report_failure(rendezvous->session, number_of(member), outcome);
  pthread_mutex_lock(&rendezvous->mutex);
  set_state(member, outcome ? FAILED : FINISHED);
  rendezvous->last_end = tv_nanoseconds();
  if (outcome && !rendezvous->failure) {
    rendezvous->failure = tv_status_clone(outcome);
    rendezvous->failed_member = number_of(member);
  }
  dismiss_hopeless(rendezvous);
  pthread_mutex_unlock(&rendezvous->mutex);
  tv_rendezvous_release(rendezvous);
}

void tv_member_turn_away(tv_member *member) {
  const tv_rendezvous *rendezvous = member->rendezvous;
  if (rendezvous->transport)
    rendezvous->transport->carry_on(rendezvous->session);
}

tv_status *tv_member_finish_exchanges(tv_member *member, tv_status *outcome) {
  const tv_rendezvous *rendezvous = member->rendezvous;
  if (!rendezvous->transport)
    return outcome;
  if (outcome)
    rendezvous->transport->report_failure(rendezvous->session, number_of(member), outcome);
  return tv_status_first(outcome, rendezvous->transport->finish(rendezvous->session, number_of(member)));
}

static bool try_to_wake(void *member) {
  return sem_trywait(&((tv_member *)member)->woken) == 0;
}

// Where devices share cores, the peers often need just this one for a moment. Handing it over costs much
// less than sleeping.
static bool yield_until_woken(tv_member *member) {
  enum { MOST_YIELDS = 8 };
  for (int i = 0; i < MOST_YIELDS; i++) {
    sched_yield();
    if (try_to_wake(member))
      return true;
  }
  return false;
}

// Gives false if the time ran out.
static bool sleep_for_timeout(tv_member *member) {
  struct timespec deadline = tv_deadline_after(timeout_nanoseconds(member->rendezvous));
  while (sem_timedwait(&member->woken, &deadline) != 0)
    if (errno != EINTR)
      return false;
  return true;
}

// If all the client's work that could run waits at collectives, a peer that is under way waits for the host.
// Gives the verdict of a member that gives up on such a one.
static tv_status *give_up_on_host(tv_member *member) {
  tv_rendezvous *rendezvous = member->rendezvous;
  tv_client *client = rendezvous->client;
  tv_status *verdict = NULL;
  pthread_mutex_lock(&client->mutex);
  pthread_mutex_lock(&rendezvous->mutex);
  rendezvous->is_abandoned |= member->state == WAITING && find_missing(member, ABSENT, ABSENT);
  dismiss_hopeless(rendezvous);
  bool is_idle = member->state == WAITING && client->active_count == client->meeting_count;
  const tv_member *starved = is_idle ? find_missing(member, UNDER_WAY, UNDER_WAY) : NULL;
  if (starved) {
    verdict = explain_absence(member, starved);
    set_state(member, UNDER_WAY);
  }
  pthread_mutex_unlock(&rendezvous->mutex);
  pthread_mutex_unlock(&client->mutex);
  return verdict;
}

static tv_status *sleep_until_verdict(tv_member *member) {
  const tv_rendezvous *rendezvous = member->rendezvous;
  bool may_time_out = rendezvous->starts_one_by_one && timeout_nanoseconds(rendezvous);
  bool is_woken = rendezvous->spins ? tv_spin_until(try_to_wake, member) : yield_until_woken(member);
  while (!is_woken && may_time_out && !(is_woken = sleep_for_timeout(member)))
    TV_TRY(give_up_on_host(member));
  while (!is_woken)
    is_woken = sem_wait(&member->woken) == 0;
  tv_status *verdict = member->verdict;
  member->verdict = NULL;
  return verdict;
}

static tv_status *await_verdict(tv_member *member) {
  const tv_client *client = member->rendezvous->client;
  tv_count_workers(client, -1);
  tv_status *verdict = sleep_until_verdict(member);
  tv_count_workers(client, 1);
  return verdict;
}

// Those that have `data`, or all if that is NULL.
static void wake_peers(const tv_member *member, const tv_meeting *meeting, void *const *const *data,
                       tv_member *last_to_come, const tv_status *verdict) {
  for (int rank = 0; rank < meeting->group.size; rank++) {
    tv_member *peer = peer_at(member, meeting, rank);
    if (peer == member || (data && !data[rank]))
      continue;
    peer->last_to_come = last_to_come;
    peer->verdict = tv_status_clone(verdict);
    sem_post(&peer->woken);
  }
}

// The last to finish lets the others go.
static tv_status *do_share(tv_member *member, tv_attendance *attendance, tv_member *last_to_come) {
  attendance->meeting.data = last_to_come->data;
  tv_status *status = attendance->work(attendance, attendance->meeting.group.rank);
  if (atomic_fetch_sub(&last_to_come->working_count, 1) > 1)
    return tv_status_first(status, await_verdict(member));
  wake_peers(member, &attendance->meeting, NULL, NULL, NULL);
  return status;
}

// Takes those of the group that are in this process out of their wait, though it does not wake them yet.
static int gather(tv_member *member) {
  const tv_meeting *meeting = &member->attendance->meeting;
  int count = 0;
  for (int rank = 0; rank < meeting->group.size; rank++) {
    tv_member *peer = peer_at(member, meeting, rank);
    member->data[rank] = peer->state == WAITING ? peer->attendance->own_data : NULL;
    if (member->data[rank]) {
      set_state(peer, UNDER_WAY);
      count++;
    }
  }
  return count;
}

static tv_status *check_agreement(const tv_member *member, const tv_meeting *meeting) {
  for (int rank = 0; rank < meeting->group.size; rank++) {
    const tv_member *peer = peer_at(member, meeting, rank);
    if (member->data[rank])
      TV_TRY(tv_compare_meetings(meeting, device_of(member), &peer->attendance->meeting, device_of(peer)));
  }
  return NULL;
}

static tv_status *lead(tv_member *member, tv_attendance *attendance, int local_count) {
  tv_meeting *meeting = &attendance->meeting;
  const tv_rendezvous *rendezvous = member->rendezvous;
  meeting->data = member->data;
  tv_status *status = check_agreement(member, meeting);
  if (!status && local_count < meeting->group.size) {
    status = rendezvous->transport ? rendezvous->transport->start(rendezvous->session, meeting)
                                   : tv_status_clone(rendezvous->session_failure);
  } else if (!status && attendance->is_shared) {
    atomic_store(&member->working_count, local_count);
    wake_peers(member, meeting, member->data, member, NULL);
    return do_share(member, attendance, member);
  } else if (!status) {
    status = attendance->work(attendance, TV_ALL_RANKS);
  }
  wake_peers(member, meeting, member->data, NULL, status);
  return status;
}

tv_status *tv_attend(tv_member *member, tv_attendance *attendance) {
  tv_rendezvous *rendezvous = member->rendezvous;
  pthread_mutex_lock(&rendezvous->mutex);
  member->attendance = attendance;
  set_state(member, WAITING);
  int local_count = find_missing(member, ABSENT, FAILED) ? 0 : gather(member);
  dismiss_hopeless(rendezvous);
  pthread_mutex_unlock(&rendezvous->mutex);
  if (local_count)
    return lead(member, attendance, local_count);
  TV_TRY(await_verdict(member));
  return member->last_to_come ? do_share(member, attendance, member->last_to_come) : NULL;
}
