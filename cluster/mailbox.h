// Non-blocking point-to-point messages over MPI. Sends and receives are matched by run and label, in any
// order of arrival. One thread uses a mailbox at a time.
#ifndef TRIVET_CLUSTER_MAILBOX_H
#define TRIVET_CLUSTER_MAILBOX_H

#include "base/status.h"
#include "mpi/interface.h"

#include <stdint.h>

typedef struct tv_mailbox tv_mailbox;

// One execution of a program by several processes.
typedef struct {
  uint64_t number;      // equal in all of them
  uint64_t fingerprint; // equal too, unless they run different programs
  char name[48];
} tv_run_stamp;

enum { TV_LARGEST_TRANSFER = 1 << 24 }; // in bytes

// A send and a receive match if they have the same run and label. The memory is the mailbox's until it is
// done.
typedef struct tv_transfer {
  int peer;
  bool is_send;
  void *data;
  int bytes;
  uint64_t label;
  const tv_run_stamp *run;
  int *pending_count;       // is decremented when it is done
  struct tv_transfer *next; // the mailbox's
} tv_transfer;

// Control messages, for failure detection, go to the receiver's handler. `kind` is positive.
typedef struct {
  int peer, kind;
  const void *data; // aligned for any type
  int bytes;
} tv_control_message;

typedef struct {
  const tv_mpi_module *module;
  tv_mpi_world *world;
  int process, process_count, largest_tag;
  tv_status *(*handle_control)(void *context, const tv_control_message *control); // may send control messages
  void *context;
} tv_mailbox_setup;

// The caller destroys the result, when MPI has no more work for it.
TV_MUST_USE tv_status *tv_mailbox_create(const tv_mailbox_setup *setup, tv_mailbox **out_mailbox);
void tv_mailbox_destroy(tv_mailbox *mailbox);

TV_MUST_USE tv_status *tv_mailbox_post(tv_mailbox *mailbox, tv_transfer *transfer);
TV_MUST_USE tv_status *tv_mailbox_send_control(tv_mailbox *mailbox,
                                               const tv_control_message *control); // copies it
// Lets MPI work, and finishes what it has done.
TV_MUST_USE tv_status *tv_mailbox_poll(tv_mailbox *mailbox);

// Whether a transfer with that peer is unfinished.
bool tv_mailbox_awaits(const tv_mailbox *mailbox, int peer);
// A number that grows as transfers begin and end.
uint64_t tv_mailbox_progress(const tv_mailbox *mailbox);
// Whether the data of a transfer is on its way in.
bool tv_mailbox_is_receiving(const tv_mailbox *mailbox);
// Whether MPI has unfinished requests.
bool tv_mailbox_is_busy(const tv_mailbox *mailbox);
// Forgets all transfers. MPI cannot take back those in progress, and may use their data in any later poll.
void tv_mailbox_abandon(tv_mailbox *mailbox);

#endif
