// The protocol of one collective. One mutex guards all participants' states.
//   1. Each participant marks itself WAITING and sleeps on its own semaphore.
//   2. The last of the group to arrive is the leader. It checks that all agree on the collective.
//   3. The leader does the work, or starts the transport, or wakes all to do a share each.
//   4. Whoever finishes last wakes the others.
//
// A wait fails at once if one of the group has ended, or if all participants that have not are waiting (a
// deadlock). A timeout applies only to a peer that the host has not started, or whose inputs it withholds, so
// a peer may compute for any length of time.
#include "base/os/spin.h"
#include "runtime/collective/rendezvous_errors.h"
#include "runtime/collective/rendezvous_state.h"

#include <errno.h>

static int number_of(const tv_participant *participant) {
  return (int)(participant - participant->rendezvous->participants);
}

static int device_of(const tv_participant *participant) {
  return participant->rendezvous->assignment.device_ids[number_of(participant)];
}

static tv_participant *peer_at(const tv_participant *participant, const tv_collective_instance *instance,
                               int rank) {
  return &participant->rendezvous->participants[instance->group.participants[rank]];
}

static bool has_arrived_with(const tv_participant *peer, const tv_participant *participant) {
  if (peer->state != WAITING)
    return peer->state == REMOTE;
  const tv_collective *theirs = &peer->arrival->instance.collective;
  return theirs->channel == participant->arrival->instance.collective.channel &&
         theirs->group_starts[number_of(peer)] == theirs->group_starts[number_of(participant)];
}

// A peer of its group that has not arrived and whose state is in the given range, or NULL.
static const tv_participant *find_missing(const tv_participant *participant, participant_state first,
                                          participant_state last) {
  const tv_collective_instance *instance = &participant->arrival->instance;
  for (int rank = 0; rank < instance->group.size; rank++) {
    const tv_participant *peer = peer_at(participant, instance, rank);
    if (peer->state >= first && peer->state <= last && !has_arrived_with(peer, participant))
      return peer;
  }
  return NULL;
}

static tv_status *explain_absence(const tv_participant *participant, const tv_participant *missing) {
  const tv_rendezvous *rendezvous = participant->rendezvous;
  const tv_collective_instance *instance = &participant->arrival->instance;
  int device = device_of(missing);
  switch (missing->state) {
  case FAILED:
    return tv_peer_failed(instance, device,
                          device_of(&rendezvous->participants[rendezvous->failed_participant]),
                          rendezvous->failure);
  case FINISHED:
    return tv_peer_finished(instance, device);
  case WAITING:
    return tv_peer_waits_elsewhere(instance, device, &missing->arrival->instance);
  case RUNNING:
    return tv_peer_lacks_inputs(instance, device, tv_start_timeout(&rendezvous->client->options));
  default:
    return tv_peer_never_started(instance, device, rendezvous->launch_id,
                                 tv_start_timeout(&rendezvous->client->options));
  }
}

// Wakes, with an error, the waiters whose group can never be complete. All errors are made first, since they
// read the other waiters' collectives.
static void fail_stuck_waiters(tv_rendezvous *rendezvous) {
  bool is_stuck = !rendezvous->counts[RUNNING] && !rendezvous->counts[NOT_STARTED];
  bool some_never_arrive =
      rendezvous->counts[FINISHED] || rendezvous->counts[FAILED] || rendezvous->is_abandoned;
  if (!rendezvous->counts[WAITING] || (!is_stuck && !some_never_arrive))
    return;
  tv_participant *end = rendezvous->participants + tv_participant_count(&rendezvous->assignment);
  for (tv_participant *participant = rendezvous->participants; participant < end; participant++) {
    if (participant->state != WAITING)
      continue;
    const tv_participant *missing =
        rendezvous->is_abandoned ? find_missing(participant, NOT_STARTED, NOT_STARTED) : NULL;
    missing = missing ? missing : find_missing(participant, FINISHED, FAILED);
    participant->wake_status = missing ? explain_absence(participant, missing) : NULL;
    is_stuck &= !missing;
  }
  for (tv_participant *participant = rendezvous->participants; is_stuck && participant < end; participant++) {
    const tv_participant *missing =
        participant->state == WAITING ? find_missing(participant, WAITING, WAITING) : NULL;
    if (missing)
      participant->wake_status = explain_absence(participant, missing);
  }
  for (tv_participant *participant = rendezvous->participants; participant < end; participant++) {
    if (participant->state == WAITING && participant->wake_status) {
      set_state(participant, RUNNING);
      sem_post(&participant->woken);
    }
  }
}

void tv_participant_end(tv_participant *participant, const tv_status *outcome) {
  tv_rendezvous *rendezvous = participant->rendezvous;
  if (outcome && rendezvous->transport)
    rendezvous->transport->report_failure(rendezvous->session, number_of(participant), outcome);
  pthread_mutex_lock(&rendezvous->mutex);
  set_state(participant, outcome ? FAILED : FINISHED);
  rendezvous->last_end = tv_nanoseconds();
  if (outcome && !rendezvous->failure) {
    rendezvous->failure = tv_status_clone(outcome);
    rendezvous->failed_participant = number_of(participant);
  }
  fail_stuck_waiters(rendezvous);
  pthread_mutex_unlock(&rendezvous->mutex);
  tv_rendezvous_release(rendezvous);
}

void tv_participant_overlap_exchanges(tv_participant *participant) {
  const tv_rendezvous *rendezvous = participant->rendezvous;
  if (rendezvous->transport)
    rendezvous->transport->progress_in_background(rendezvous->session);
}

tv_status *tv_participant_finish_exchanges(tv_participant *participant, tv_status *outcome) {
  const tv_rendezvous *rendezvous = participant->rendezvous;
  if (!rendezvous->transport)
    return outcome;
  if (outcome)
    rendezvous->transport->report_failure(rendezvous->session, number_of(participant), outcome);
  return tv_status_first(outcome, rendezvous->transport->finish(rendezvous->session, number_of(participant)));
}

static bool try_to_wake(void *participant) {
  return sem_trywait(&((tv_participant *)participant)->woken) == 0;
}

// Where devices share cores, the peers often need this core for a moment. Yielding costs much less than
// sleeping.
static bool yield_until_woken(tv_participant *participant) {
  enum { MOST_YIELDS = 8 };
  for (int i = 0; i < MOST_YIELDS; i++) {
    sched_yield();
    if (try_to_wake(participant))
      return true;
  }
  return false;
}

// Returns false if the time ran out.
static bool sleep_for_timeout(tv_participant *participant) {
  struct timespec deadline = tv_deadline_after(timeout_nanoseconds(participant->rendezvous));
  while (sem_timedwait(&participant->woken, &deadline) != 0)
    if (errno != EINTR)
      return false;
  return true;
}

// After a timeout. If all the client's runnable work waits at collectives, a RUNNING peer must be waiting for
// the host. Returns the error for such a peer, or NULL to go on waiting.
static tv_status *give_up_on_host(tv_participant *participant) {
  tv_rendezvous *rendezvous = participant->rendezvous;
  tv_client *client = rendezvous->client;
  tv_status *wake_status = NULL;
  pthread_mutex_lock(&client->mutex);
  pthread_mutex_lock(&rendezvous->mutex);
  rendezvous->is_abandoned |=
      participant->state == WAITING && find_missing(participant, NOT_STARTED, NOT_STARTED);
  fail_stuck_waiters(rendezvous);
  bool is_idle = participant->state == WAITING && client->active_count == client->rendezvous_waiter_count;
  const tv_participant *starved = is_idle ? find_missing(participant, RUNNING, RUNNING) : NULL;
  if (starved) {
    wake_status = explain_absence(participant, starved);
    set_state(participant, RUNNING);
  }
  pthread_mutex_unlock(&rendezvous->mutex);
  pthread_mutex_unlock(&client->mutex);
  return wake_status;
}

static tv_status *sleep_until_woken(tv_participant *participant) {
  const tv_rendezvous *rendezvous = participant->rendezvous;
  bool may_time_out = rendezvous->starts_one_by_one && timeout_nanoseconds(rendezvous);
  bool is_woken =
      rendezvous->spins ? tv_spin_until(try_to_wake, participant) : yield_until_woken(participant);
  while (!is_woken && may_time_out && !(is_woken = sleep_for_timeout(participant)))
    TV_TRY(give_up_on_host(participant));
  while (!is_woken)
    is_woken = sem_wait(&participant->woken) == 0;
  tv_status *wake_status = participant->wake_status;
  participant->wake_status = NULL;
  return wake_status;
}

static tv_status *wait_until_woken(tv_participant *participant) {
  const tv_client *client = participant->rendezvous->client;
  tv_count_workers(client, -1);
  tv_status *wake_status = sleep_until_woken(participant);
  tv_count_workers(client, 1);
  return wake_status;
}

// Wakes the peers that have `data`, or all if that is NULL.
static void wake_peers(const tv_participant *participant, const tv_collective_instance *instance,
                       void *const *const *data, tv_participant *leader, const tv_status *wake_status) {
  for (int rank = 0; rank < instance->group.size; rank++) {
    tv_participant *peer = peer_at(participant, instance, rank);
    if (peer == participant || (data && !data[rank]))
      continue;
    peer->leader = leader;
    peer->wake_status = tv_status_clone(wake_status);
    sem_post(&peer->woken);
  }
}

// The last to finish wakes the others.
static tv_status *do_share(tv_participant *participant, tv_rendezvous_arrival *arrival,
                           tv_participant *leader) {
  arrival->instance.data = leader->data;
  tv_status *status = arrival->work(arrival, arrival->instance.group.rank);
  if (atomic_fetch_sub(&leader->working_count, 1) > 1)
    return tv_status_first(status, wait_until_woken(participant));
  wake_peers(participant, &arrival->instance, NULL, NULL, NULL);
  return status;
}

// Marks the group's local participants RUNNING, without waking them yet, and returns their number.
static int gather(tv_participant *participant) {
  const tv_collective_instance *instance = &participant->arrival->instance;
  int count = 0;
  for (int rank = 0; rank < instance->group.size; rank++) {
    tv_participant *peer = peer_at(participant, instance, rank);
    participant->data[rank] = peer->state == WAITING ? peer->arrival->own_data : NULL;
    if (participant->data[rank]) {
      set_state(peer, RUNNING);
      count++;
    }
  }
  return count;
}

static tv_status *check_agreement(const tv_participant *participant, const tv_collective_instance *instance) {
  for (int rank = 0; rank < instance->group.size; rank++) {
    const tv_participant *peer = peer_at(participant, instance, rank);
    if (participant->data[rank])
      TV_TRY(tv_compare_collectives(instance, device_of(participant), &peer->arrival->instance,
                                    device_of(peer)));
  }
  return NULL;
}

static tv_status *lead(tv_participant *participant, tv_rendezvous_arrival *arrival, int local_count) {
  tv_collective_instance *instance = &arrival->instance;
  const tv_rendezvous *rendezvous = participant->rendezvous;
  instance->data = participant->data;
  tv_status *status = check_agreement(participant, instance);
  if (!status && local_count < instance->group.size) {
    status = rendezvous->transport ? rendezvous->transport->start(rendezvous->session, instance)
                                   : tv_status_clone(rendezvous->session_failure);
  } else if (!status && arrival->is_shared) {
    atomic_store(&participant->working_count, local_count);
    wake_peers(participant, instance, participant->data, participant, NULL);
    return do_share(participant, arrival, participant);
  } else if (!status) {
    status = arrival->work(arrival, TV_ALL_RANKS);
  }
  wake_peers(participant, instance, participant->data, NULL, status);
  return status;
}

tv_status *tv_rendezvous_wait(tv_participant *participant, tv_rendezvous_arrival *arrival) {
  tv_rendezvous *rendezvous = participant->rendezvous;
  pthread_mutex_lock(&rendezvous->mutex);
  participant->arrival = arrival;
  set_state(participant, WAITING);
  int local_count = find_missing(participant, NOT_STARTED, FAILED) ? 0 : gather(participant);
  fail_stuck_waiters(rendezvous);
  pthread_mutex_unlock(&rendezvous->mutex);
  if (local_count)
    return lead(participant, arrival, local_count);
  TV_TRY(wait_until_woken(participant));
  return participant->leader ? do_share(participant, arrival, participant->leader) : NULL;
}
