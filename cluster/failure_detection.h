// Failure detection: tells a slow peer from a dead one and from a deadlock, and broadcasts the abort of a
// job. Only the thread that uses a detector's mailbox may use the detector.
#ifndef TRIVET_CLUSTER_FAILURE_DETECTION_H
#define TRIVET_CLUSTER_FAILURE_DETECTION_H

#include "cluster/mailbox.h"

enum { TV_ACTIVITY_SIZE = 96 };

// In nanoseconds.
typedef struct {
  int64_t silence;   // for a peer that does not answer
  int64_t straggler; // for one that does
} tv_timeouts;

// The first three fields are the owner's to set, and the rest start as zeros.
typedef struct {
  tv_mailbox *mailbox;
  int process, process_count;
  int number;           // of the latest round of probes
  uint8_t *peer_states; // by process; NULL while detection is idle
  bool is_blocked;      // this process, when the round began
  int unanswered_count;
  int64_t last_probe_time;
  uint64_t progress; // the sum over this round's replies
  // Since when every round has found all blocked, and with this sum; or a negative time.
  int64_t stall_time;
  uint64_t stall_progress;
  int blocked_peer; // the first process to say that it waits too, or the latest that waits for something else
  char blocked_peer_activity[TV_ACTIVITY_SIZE], own_activity[TV_ACTIVITY_SIZE];
} tv_failure_detector;

// What this process is doing. Times are in nanoseconds.
typedef struct {
  int64_t now;
  bool is_blocked;                 // all its work waits for other processes
  uint64_t progress;               // grows with whatever it does
  char activity[TV_ACTIVITY_SIZE]; // such as "all_reduce of jit_step"
} tv_process_state;

// Call it repeatedly while a wait that has lasted for `waited` makes no progress. It fails once it finds a
// dead peer, a deadlock, or a straggler past its timeout.
TV_MUST_USE tv_status *tv_detect_failure(tv_failure_detector *detector, const tv_process_state *own_state,
                                         int64_t waited, tv_timeouts timeouts);
// Call it when the wait has ended, and before the detector is freed.
void tv_failure_detector_reset(tv_failure_detector *detector);

// Handles a control message. Returns the error if that is another process's abort.
TV_MUST_USE tv_status *tv_failure_detector_receive(tv_failure_detector *detector,
                                                   const tv_process_state *own_state,
                                                   const tv_control_message *control, bool *out_is_abort);
void tv_broadcast_abort(tv_failure_detector *detector, const tv_status *cause);

#endif
