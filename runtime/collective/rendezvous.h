// The rendezvous of collectives: the devices of one run (its participants) wait here for their group, and get
// an error instead of a hang if one of it will never arrive. rendezvous_state.h shows a participant's states.
#ifndef TRIVET_RUNTIME_COLLECTIVE_RENDEZVOUS_H
#define TRIVET_RUNTIME_COLLECTIVE_RENDEZVOUS_H

#include "runtime/placement.h"

typedef struct tv_rendezvous tv_rendezvous;
typedef struct tv_participant tv_participant; // one device's state in it; one thread uses it at a time

// The caller releases the result, and need not wait for its participants to do so.
TV_MUST_USE tv_status *tv_rendezvous_create(const tv_placement *placement, const char *program_name,
                                            uint64_t program_hash, int launch_id,
                                            tv_rendezvous **out_rendezvous);
void tv_rendezvous_release(tv_rendezvous *rendezvous); // takes NULL too

// The callers of these three hold the client's mutex, or its last reference.
tv_participant *tv_rendezvous_join(tv_rendezvous *rendezvous, int participant);
// For a host that starts one device at a time. Joins the earliest run that has the same devices and launch id
// and still lacks this participant; if there is none, `fresh` becomes one.
tv_participant *tv_rendezvous_join_alone(tv_rendezvous *fresh, int participant);
void tv_forget_incomplete_runs(tv_client *client);

// Every participant that has joined ends once, however its run went.
void tv_participant_end(tv_participant *participant, const tv_status *outcome);

enum { TV_ALL_RANKS = -1 };

// What a participant brings to one collective.
typedef struct tv_rendezvous_arrival {
  tv_collective_instance instance; // its `data` is filled in once all have arrived
  void *const *own_data;
  bool is_shared; // each does its own share of the work; otherwise the leader does all
  tv_status *(*work)(const struct tv_rendezvous_arrival *self, int rank);
} tv_rendezvous_arrival;

// Waits for the group, and returns when no other participant needs this one's arrays any more. A group that
// has participants in other processes goes to the client's transport instead of `work`, which only starts it.
TV_MUST_USE tv_status *tv_rendezvous_wait(tv_participant *participant, tv_rendezvous_arrival *arrival);
// For exchanges that the transport has started: the first lets them progress in the background, and the
// second waits for them. That consumes the outcome of the participant's run so far.
void tv_participant_overlap_exchanges(tv_participant *participant);
TV_MUST_USE tv_status *tv_participant_finish_exchanges(tv_participant *participant, tv_status *outcome);

#endif
