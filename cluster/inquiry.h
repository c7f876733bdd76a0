// Finds whom to blame for a wait that has lasted too long, and spreads the news when the job is lost.
// One thread uses an inquiry at a time, the one that uses its mailbox.
#ifndef TRIVET_CLUSTER_INQUIRY_H
#define TRIVET_CLUSTER_INQUIRY_H

#include "cluster/mailbox.h"

enum { TV_ACTIVITY_SIZE = 96 };

// The first three fields are the owner's to set, and the rest start as zeros.
typedef struct {
  tv_mailbox *mailbox;
  int process, process_count;
  int number; // of the latest inquiry
  bool is_open;
  uint8_t *standings; // by process
  int unanswered_count;
  int64_t last_question_time;
  int witness; // the first process to say that it waits too
  char witness_activity[TV_ACTIVITY_SIZE];
} tv_inquiry;

// What this process is doing. Times are in nanoseconds.
typedef struct {
  int64_t now;
  char activity[TV_ACTIVITY_SIZE]; // such as "all_reduce of jit_step"
} tv_situation;

// Call it again and again once a wait has lasted for `patience`. After a moment it returns the verdict.
TV_MUST_USE tv_status *tv_inquire(tv_inquiry *inquiry, const tv_situation *situation, int64_t patience);
// When the wait has ended after all, and before the inquiry is freed.
void tv_inquiry_drop(tv_inquiry *inquiry);

// Gives the error if the note is another process's announcement.
TV_MUST_USE tv_status *tv_inquiry_handle_note(tv_inquiry *inquiry, const tv_situation *situation,
                                              const tv_note *note, bool *out_is_announcement);
void tv_announce_loss(tv_inquiry *inquiry, const tv_status *cause);

#endif
