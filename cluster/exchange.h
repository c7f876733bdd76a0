// An exchange is one process's share of a collective, recorded as lists of actions (send, receive, wait,
// copy, reduce) so that any thread can advance it. Large arrays are pipelined in pieces over several lanes,
// which run concurrently, each in order. One thread uses an exchange at a time.
#ifndef TRIVET_CLUSTER_EXCHANGE_H
#define TRIVET_CLUSTER_EXCHANGE_H

#include "cluster/failure_detection.h"
#include "device/reduction.h"

#include <pthread.h>

enum {
  TV_LANE_COUNT = 4,        // so that some pieces travel while another is reduced
  TV_PIECE_BYTES = 2 << 20, // at most; a piece stays in cache between its arrival and its reduction
};

// Blocks of scratch that exchanges have given back. Fresh memory would cost a page fault for every 4 KiB.
typedef struct {
  pthread_mutex_t mutex;
  void *blocks[32];
  int count;
} tv_scratch_pool;

typedef struct {
  TV_LIST(struct tv_action) actions;
  int next_action, pending_count;
  TV_LIST(char *) blocks; // of scratch
  int64_t scratch_used;
} tv_lane;

typedef struct tv_exchange {
  tv_arena arena; // the functions that add to it run under its tv_arena_run
  tv_scratch_pool *pool;
  tv_run_stamp run;
  uint64_t key;     // tells it from the run's other exchanges, alike in all processes
  const char *name; // of the collective
  tv_timeouts timeouts;
  tv_lane lanes[TV_LANE_COUNT];
  tv_lane *lane; // that gets the next action
  bool is_done;
  struct tv_exchange *next; // the network's
} tv_exchange;

// Both ends give a message the same three numbers, which no other between them has in this exchange.
typedef struct {
  int64_t numbers[3];
} tv_label;

// Moves to the next lane, in which earlier scratch is free again.
void tv_begin_piece(tv_exchange *exchange);
// At most TV_PIECE_BYTES. It lasts until the end of the piece.
char *tv_piece_scratch(tv_exchange *exchange, int64_t bytes);

// These two only start a transfer, and tv_add_wait waits for all that the lane has started.
void tv_add_send(tv_exchange *exchange, int peer, tv_label label, const void *data, int64_t bytes);
void tv_add_receive(tv_exchange *exchange, int peer, tv_label label, void *data, int64_t bytes);
void tv_add_wait(tv_exchange *exchange);
void tv_add_copy(tv_exchange *exchange, void *to, const void *from, int64_t bytes); // NULL gives zeros
// The reduction's two lists must be in the exchange's arena.
void tv_add_reduction(tv_exchange *exchange, const tv_reduction *reduction, int64_t bytes);

// Does what can be done without waiting, and sets `is_done` after the last action.
TV_MUST_USE tv_status *tv_exchange_advance(tv_exchange *exchange, tv_mailbox *mailbox);
// A number that grows as actions are done and transfers end.
int64_t tv_exchange_progress(const tv_exchange *exchange);
void tv_exchange_clear(tv_exchange *exchange);
void tv_scratch_pool_clear(tv_scratch_pool *pool);

#endif
