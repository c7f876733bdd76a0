// Creates a rendezvous, and matches devices that the host starts one at a time to their run. The waiting is
// in rendezvous_wait.c.
#include "base/os/clock.h"
#include "runtime/collective/rendezvous_state.h"

#include <stdlib.h>
#include <string.h>

tv_status *tv_rendezvous_create(const tv_placement *placement, const char *program_name,
                                uint64_t program_hash, int launch_id, tv_rendezvous **out_rendezvous) {
  size_t count = (size_t)tv_participant_count(&placement->assignment);
  size_t bytes =
      sizeof(tv_rendezvous) +
      count * (sizeof(tv_participant) + (size_t)placement->local_count * sizeof(void *) + sizeof(int));
  tv_rendezvous *rendezvous = *out_rendezvous =
      aligned_alloc(TV_CACHE_LINE_BYTES, (size_t)tv_round_up((int64_t)bytes, TV_CACHE_LINE_BYTES));
  if (!rendezvous)
    return tv_out_of_memory();
  *rendezvous = (tv_rendezvous){.references = 1,
                                .client = placement->client,
                                .assignment = placement->assignment,
                                .program_name = program_name,
                                .program_hash = program_hash,
                                .launch_id = launch_id,
                                .spins = placement->has_own_cores,
                                .mutex = PTHREAD_MUTEX_INITIALIZER};
  void *const **room = (void *const **)(rendezvous->participants + count);
  for (size_t i = 0; i < count; i++) {
    tv_participant *participant = &rendezvous->participants[i];
    *participant = (tv_participant){
        .rendezvous = rendezvous, .state = placement->devices[i] ? NOT_STARTED : REMOTE, .data = room};
    sem_init(&participant->woken, 0, 0);
    rendezvous->counts[participant->state]++;
    room += placement->devices[i] ? count : 0;
  }
  rendezvous->assignment.device_ids = memcpy(room, placement->assignment.device_ids, count * sizeof(int));
  return NULL;
}

void tv_rendezvous_release(tv_rendezvous *rendezvous) {
  if (!rendezvous || atomic_fetch_sub(&rendezvous->references, 1) > 1)
    return;
  if (rendezvous->transport)
    rendezvous->transport->close(rendezvous->session);
  for (int i = 0; i < tv_participant_count(&rendezvous->assignment); i++)
    sem_destroy(&rendezvous->participants[i].woken);
  pthread_mutex_destroy(&rendezvous->mutex);
  tv_status_free(rendezvous->session_failure);
  tv_status_free(rendezvous->failure);
  free(rendezvous);
}

static void open_session(tv_rendezvous *rendezvous) {
  tv_transport *transport = rendezvous->client->job->transport;
  rendezvous->session_failure = transport->open(transport, &rendezvous->assignment, rendezvous->program_name,
                                                rendezvous->program_hash, &rendezvous->session);
  rendezvous->transport = rendezvous->session_failure ? NULL : transport;
}

// The caller holds the rendezvous' mutex.
static tv_participant *admit(tv_rendezvous *rendezvous, int number) {
  if (!rendezvous->has_begun && rendezvous->counts[REMOTE])
    open_session(rendezvous);
  rendezvous->has_begun = true;
  atomic_fetch_add(&rendezvous->references, 1);
  set_state(&rendezvous->participants[number], RUNNING);
  return &rendezvous->participants[number];
}

tv_participant *tv_rendezvous_join(tv_rendezvous *rendezvous, int participant) {
  pthread_mutex_lock(&rendezvous->mutex);
  tv_participant *joined = admit(rendezvous, participant);
  pthread_mutex_unlock(&rendezvous->mutex);
  return joined;
}

static bool is_same_run(const tv_rendezvous *a, const tv_rendezvous *b) {
  return a->launch_id == b->launch_id && a->assignment.replica_count == b->assignment.replica_count &&
         a->assignment.partition_count == b->assignment.partition_count &&
         memcmp(a->assignment.device_ids, b->assignment.device_ids,
                (size_t)tv_participant_count(&a->assignment) * sizeof(int)) == 0;
}

static bool expects_more(const tv_rendezvous *rendezvous) {
  int64_t timeout = timeout_nanoseconds(rendezvous);
  return rendezvous->counts[NOT_STARTED] && !rendezvous->is_abandoned &&
         (rendezvous->counts[RUNNING] || rendezvous->counts[WAITING] || !timeout ||
          tv_nanoseconds() - rendezvous->last_end < timeout);
}

tv_participant *tv_rendezvous_join_alone(tv_rendezvous *fresh, int participant) {
  tv_rendezvous **link = &fresh->client->incomplete_runs;
  tv_participant *joined = NULL;
  fresh->starts_one_by_one = true;
  while (*link && !joined) {
    tv_rendezvous *run = *link;
    pthread_mutex_lock(&run->mutex);
    if (expects_more(run) && is_same_run(run, fresh) && run->participants[participant].state == NOT_STARTED)
      joined = admit(run, participant);
    bool stays = expects_more(run);
    pthread_mutex_unlock(&run->mutex);
    if (stays) {
      link = &run->next_incomplete;
    } else {
      *link = run->next_incomplete;
      tv_rendezvous_release(run);
    }
  }
  if (!joined && fresh->counts[NOT_STARTED] > 1) {
    atomic_fetch_add(&fresh->references, 1);
    *link = fresh;
  }
  return joined ? joined : tv_rendezvous_join(fresh, participant);
}

void tv_forget_incomplete_runs(tv_client *client) {
  for (tv_rendezvous *run; (run = client->incomplete_runs); tv_rendezvous_release(run))
    client->incomplete_runs = run->next_incomplete;
}
