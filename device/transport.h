// The interface by which collectives reach other processes. The rendezvous gathers a group's local
// participants; if the group has remote ones too, the last to arrive passes all of them to the transport. For
// each run:
//   open, then for each collective { start, perhaps progress_in_background, finish }, then close
#ifndef TRIVET_DEVICE_TRANSPORT_H
#define TRIVET_DEVICE_TRANSPORT_H

#include "program/plan/collective.h"
#include "program/plan/plan.h"

// Which device each participant of a program is.
typedef struct {
  int replica_count, partition_count;
  const int *device_ids; // by participant
} tv_assignment;

static inline int tv_participant_count(const tv_assignment *assignment) {
  return assignment->replica_count * assignment->partition_count;
}

// One execution of a collective by one group, once all its local participants have arrived.
typedef struct {
  const tv_host_call *call; // has the arrays' types and sizes
  tv_position position;
  tv_collective collective;
  tv_collective_group group;
  // By rank: the host addresses of that participant's operands and then its results; NULL in another process.
  void *const *const *data;
} tv_collective_instance;

typedef struct {
  char text[480];
} tv_collective_label;

// For messages: "all_reduce 3 (model.py:12)".
tv_collective_label tv_label_collective(const tv_collective_instance *instance);

// The arrays of a ragged all-to-all.
enum { TV_RAGGED_ROWS, TV_RAGGED_START, TV_RAGGED_TABLE, TV_RAGGED_RESULT, TV_RAGGED_ARRAY_COUNT };

typedef struct {
  int64_t operand_offset, result_offset, bytes;
} tv_ragged_slice;

// How many slices each rank sends to each.
int64_t tv_ragged_slice_count(const tv_collective_instance *instance);
// Reads the sender's table, and checks that the slice lies within both arrays.
TV_MUST_USE tv_status *tv_find_ragged_slice(const tv_collective_instance *instance, int sender, int receiver,
                                            int64_t index, tv_ragged_slice *out_slice);

typedef struct tv_transport tv_transport;

// A session is one run of a program, one that has collectives and participants in other processes. Such runs
// start in the order of their submission, which hosts keep alike in all processes.
struct tv_transport {
  // Called in that order and with the client's mutex held, so it must not wait. `program_hash` stands for the
  // program and its assignment. The assignment outlives the session.
  tv_status *(*open)(tv_transport *transport, const tv_assignment *assignment, const char *program_name,
                     uint64_t program_hash, void **out_session);
  // Begins to fill the results of this process's participants; an error fails them all. Their arrays are in
  // use until each has called `finish`. It may wait. Several groups may be in it at once, each on a thread of
  // its own.
  tv_status *(*start)(void *session, const tv_collective_instance *instance);
  // A participant goes on with other work, so the exchanges must progress without it.
  void (*progress_in_background)(void *session);
  // Waits for all exchanges that the participant is in. After report_failure, only until their arrays are
  // free.
  tv_status *(*finish)(void *session, int participant);
  // A participant of this process has failed, and will come to no further collective. It must not wait.
  void (*report_failure)(void *session, int participant, const tv_status *failure);
  // Counts this process's threads that work on operations, with or without a session, and do not wait for
  // another participant of this process. While one of them is not in `finish`, the process is in no deadlock.
  void (*count_workers)(tv_transport *transport, int change);
  // After the last participant of this process has ended.
  void (*close)(void *session);
};

#endif
