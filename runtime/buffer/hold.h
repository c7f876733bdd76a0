// Dependency tracking for buffers. A hold is a request for a buffer's reader-writer lock. Holds are granted
// in FIFO order: readers together, a writer alone. The operation that fills a buffer is its first writer, so
// every other use waits for it.
//   queued (tv_claim_take) -> granted -> [in flight (tv_claim_put_in_flight)] -> released (tv_claim_release)
//
// A pipelined claim uses its buffers only through commands in their device's in-order queue. It is in flight
// once all those are enqueued, and then blocks only the claims that are not pipelined.
//
// A claim is all the holds of one operation or lock. They are queued atomically, so claims cannot deadlock.
// Holds live in the claimant's own memory.
#ifndef TRIVET_RUNTIME_BUFFER_HOLD_H
#define TRIVET_RUNTIME_BUFFER_HOLD_H

#include "runtime/buffer/buffer.h"

typedef struct tv_claim tv_claim;

typedef struct tv_hold {
  tv_buffer *buffer;
  bool is_for_writing;   // cleared for a donation if the buffer is borrowed or has an external reference
  bool is_donation;      // taking the hold deletes the buffer
  void *mapped;          // set by tv_hold_map
  tv_allocation *pinned; // the buffer's memory, as it was when the hold went in flight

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
  bool is_pipelined, is_in_flight;
  // Called, with the client's mutex held, when a claim that had to wait has all its holds.
  void (*on_granted)(tv_claim *claim);
};

static inline tv_first_use tv_first_use_by(const tv_claim *claim) {
  return claim->is_pipelined ? TV_USE_IN_ORDER : TV_USE_ANYWHERE;
}

// The callers of these four hold the client's mutex.
bool tv_hold_would_wait(const tv_hold *hold, const tv_claim *claim);
// A failure changes no buffer.
TV_MUST_USE tv_status *tv_claim_take(tv_claim *claim);
// These two only once it is granted. They may free memory and buffers, as tv_buffer_collect does.
void tv_claim_put_in_flight(tv_claim *claim);
void tv_claim_release(tv_claim *claim);

// Maps the memory of a granted hold that is not pipelined into the host, at `mapped`: NULL if the buffer is
// empty.
TV_MUST_USE tv_status *tv_hold_map(tv_hold *hold);
// Does nothing if the hold is not mapped.
TV_MUST_USE tv_status *tv_hold_unmap(tv_hold *hold);

#endif
