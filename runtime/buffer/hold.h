// Dependency tracking for buffers. A hold is a request for a buffer's reader-writer lock. Holds are granted
// in FIFO order: readers together, a writer alone. The operation that fills a buffer is its first writer, so
// every other use waits for it.
//   queued (tv_claim_take) -> granted -> released (tv_claim_release)
//
// A claim is all the holds of one operation or lock. They are queued atomically, so claims cannot deadlock.
// Holds live in the claimant's own memory.
#ifndef TRIVET_RUNTIME_BUFFER_HOLD_H
#define TRIVET_RUNTIME_BUFFER_HOLD_H

#include "runtime/buffer/buffer.h"

typedef struct tv_claim tv_claim;

typedef struct tv_hold {
  tv_buffer *buffer;
  bool is_for_writing; // cleared for a donation if the buffer is borrowed or has an external reference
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
  tv_claim *next;    // is queued atomically with this one, but granted and released separately
  // Called, with the client's mutex held, when a claim that had to wait has all its holds.
  void (*on_granted)(tv_claim *claim);
};

// The callers of these three hold the client's mutex.
bool tv_hold_would_wait(const tv_hold *hold);
// A failure changes no buffer.
TV_MUST_USE tv_status *tv_claim_take(tv_claim *claim);
// Only once it is granted. It may free buffers, as tv_buffer_collect does.
void tv_claim_release(tv_claim *claim);

// Maps the memory of a granted hold into the host, at `mapped`: NULL if the buffer is empty.
TV_MUST_USE tv_status *tv_hold_map(tv_hold *hold);
// Does nothing if the hold is not mapped.
TV_MUST_USE tv_status *tv_hold_unmap(tv_hold *hold);

#endif
