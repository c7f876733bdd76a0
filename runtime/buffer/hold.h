// Holds put the uses of a buffer in order. They are granted as they arrived: readers together, a writer
// alone. The operation that fills a buffer is its first writer, so everything else waits for that.
//
// A claim is all the holds of one operation or lock. It takes them in one step, so claims cannot wait for
// each other in a circle. Holds live in the claimant's own memory.
#ifndef TRIVET_RUNTIME_BUFFER_HOLD_H
#define TRIVET_RUNTIME_BUFFER_HOLD_H

#include "runtime/buffer/buffer.h"

typedef struct tv_claim tv_claim;

typedef struct tv_hold {
  tv_buffer *buffer;
  bool is_for_writing; // a donation loses this if the buffer has an external reference or a loan
  bool is_donation;    // taking the hold deletes the buffer
  void *mapped;        // set by tv_hold_map

  bool is_granted;
  tv_claim *claim;
  TAILQ_ENTRY(tv_hold) in_buffer;
} tv_hold;

struct tv_claim {
  tv_hold *holds;
  int hold_count;
  int waiting_count; // of holds that are not granted yet
  int refused_hold;  // the one that made tv_claim_take fail, or -1 if that is another claim's
  tv_claim *next;    // is taken in the same step, though granted and released on its own
  // Called, with the client's mutex held, when a claim that had to wait has all its holds.
  void (*on_granted)(tv_claim *claim);
};

// The callers of these three hold the client's mutex.
bool tv_hold_would_wait(const tv_hold *hold);
// A failure changes no buffer.
TV_MUST_USE tv_status *tv_claim_take(tv_claim *claim);
// Only once it is granted. It may free buffers, as tv_buffer_collect does.
void tv_claim_release(tv_claim *claim);

// Shows the memory of a granted hold to the host, at `mapped`: NULL if the buffer is empty.
TV_MUST_USE tv_status *tv_hold_map(tv_hold *hold);
// Does nothing if the hold is not mapped.
TV_MUST_USE tv_status *tv_hold_unmap(tv_hold *hold);

#endif
