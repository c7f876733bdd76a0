// The state that rendezvous.c and rendezvous_wait.c share. A participant in another process stays REMOTE; one
// in this process goes through:
//   NOT_STARTED -> RUNNING             tv_rendezvous_join
//   RUNNING     -> WAITING             tv_rendezvous_wait
//   WAITING     -> RUNNING             its group is complete, or never can be
//   RUNNING     -> FINISHED or FAILED  tv_participant_end
#ifndef TRIVET_RUNTIME_COLLECTIVE_RENDEZVOUS_STATE_H
#define TRIVET_RUNTIME_COLLECTIVE_RENDEZVOUS_STATE_H

#include "runtime/collective/rendezvous.h"

#include <semaphore.h>

typedef enum { REMOTE, NOT_STARTED, RUNNING, WAITING, FINISHED, FAILED, STATE_COUNT } participant_state;

struct tv_participant { // NOLINT(clang-analyzer-optin.performance.Padding)
  _Alignas(TV_CACHE_LINE_BYTES) sem_t woken;
  tv_rendezvous *rendezvous;
  participant_state state;
  tv_rendezvous_arrival *arrival; // while it waits
  // Set by whoever wakes it.
  tv_status *wake_status;
  tv_participant *leader; // if the work is shared
  // Used when it is the leader, the last of its group to arrive.
  void *const **data;
  atomic_int working_count;
};

struct tv_rendezvous {
  atomic_int references;
  tv_client *client;
  tv_assignment assignment;
  const char *program_name; // only until it has begun
  uint64_t program_hash;
  int launch_id;
  bool spins;             // waiters spin before they sleep, since each has cores of its own
  bool starts_one_by_one; // participants come through tv_rendezvous_join_alone, so a wait may time out
  bool has_begun;
  tv_transport *transport; // once it has a session
  void *session;
  tv_status *session_failure;
  tv_rendezvous *next_incomplete; // under the client's mutex

  pthread_mutex_t mutex;
  int counts[STATE_COUNT];
  int64_t last_end;   // when a participant last ended
  bool is_abandoned;  // a wait for a NOT_STARTED participant has timed out
  tv_status *failure; // the first
  int failed_participant;
  tv_participant participants[];
};

static inline void set_state(tv_participant *participant, participant_state state) {
  tv_rendezvous *rendezvous = participant->rendezvous;
  if (rendezvous->starts_one_by_one)
    rendezvous->client->rendezvous_waiter_count += (state == WAITING) - (participant->state == WAITING);
  rendezvous->counts[participant->state]--;
  rendezvous->counts[participant->state = state]++;
}

static inline int64_t timeout_nanoseconds(const tv_rendezvous *rendezvous) {
  return tv_start_timeout(&rendezvous->client->options) * INT64_C(1000000);
}

#endif
