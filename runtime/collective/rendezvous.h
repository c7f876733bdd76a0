// Where the devices of one run meet for its collectives, and learn when one of them will never come.
#ifndef TRIVET_RUNTIME_COLLECTIVE_RENDEZVOUS_H
#define TRIVET_RUNTIME_COLLECTIVE_RENDEZVOUS_H

#include "runtime/placement.h"

typedef struct tv_rendezvous tv_rendezvous;
typedef struct tv_participant tv_participant; // one device's place there, used by one thread at a time

// The caller releases the result, and need not wait for its members to do so.
TV_MUST_USE tv_status *tv_rendezvous_create(const tv_placement *placement, const char *program_name,
                                            uint64_t program_hash, int launch_id,
                                            tv_rendezvous **out_rendezvous);
void tv_rendezvous_release(tv_rendezvous *rendezvous); // takes NULL too

// The callers of these three hold the client's mutex, or its last reference.
tv_participant *tv_rendezvous_join(tv_rendezvous *rendezvous, int participant);
// For a host that starts one device at a time. Joins the earliest run that has the same devices and launch id
// and still lacks this member; if there is none, `fresh` becomes one.
tv_participant *tv_rendezvous_join_alone(tv_rendezvous *fresh, int participant);
void tv_forget_incomplete_runs(tv_client *client);

// Every member that has joined ends once, however its run went.
void tv_participant_end(tv_participant *participant, const tv_status *outcome);

enum { TV_ALL_RANKS = -1 };

// A member's part in one collective.
typedef struct tv_rendezvous_arrival {
  tv_collective_instance instance; // its `data` is filled in once all have come
  void *const *own_data;
  bool is_shared; // each does its own share of the work; otherwise the last to come does all
  tv_status *(*work)(const struct tv_rendezvous_arrival *self, int rank);
} tv_rendezvous_arrival;

// Waits for the group, and returns when no other member needs this one's arrays any more. A group that has
// members in other processes goes to the client's transport instead of `work`, which only starts it.
TV_MUST_USE tv_status *tv_rendezvous_wait(tv_participant *participant, tv_rendezvous_arrival *arrival);
// For what the transport has started: lets it go on unattended, and waits for it. The second consumes the
// outcome of the member's run so far.
void tv_participant_overlap_exchanges(tv_participant *participant);
TV_MUST_USE tv_status *tv_participant_finish_exchanges(tv_participant *participant, tv_status *outcome);

#endif
