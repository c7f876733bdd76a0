// Records an exchange's actions, and executes them without blocking.
#include "cluster/exchange.h"

#include "base/integers.h"
#include "base/map.h"

#include <stdlib.h>
#include <string.h>

enum { SCRATCH_ALIGNMENT = 64 };

typedef struct tv_action {
  enum { TRANSFER, WAIT, COPY, REDUCE } kind;
  int64_t bytes;
  union {
    tv_transfer transfer;
    struct {
      void *to;
      const void *from;
    };
    tv_reduction reduction;
  };
} tv_action;

static void *take_block(tv_scratch_pool *pool) {
  pthread_mutex_lock(&pool->mutex);
  void *block = pool->count ? pool->blocks[--pool->count] : NULL;
  pthread_mutex_unlock(&pool->mutex);
  return block ? block : aligned_alloc(SCRATCH_ALIGNMENT, TV_PIECE_BYTES);
}

static void return_block(tv_scratch_pool *pool, void *block) {
  pthread_mutex_lock(&pool->mutex);
  if (block && pool->count < TV_COUNT_OF(pool->blocks))
    pool->blocks[pool->count++] = block;
  else
    free(block);
  pthread_mutex_unlock(&pool->mutex);
}

void tv_scratch_pool_clear(tv_scratch_pool *pool) {
  while (pool->count)
    free(pool->blocks[--pool->count]);
}

void tv_begin_piece(tv_exchange *exchange) {
  exchange->lane =
      &exchange->lanes[exchange->lane ? (exchange->lane - exchange->lanes + 1) % TV_LANE_COUNT : 0];
  exchange->lane->scratch_used = 0;
}

char *tv_piece_scratch(tv_exchange *exchange, int64_t bytes) {
  tv_lane *lane = exchange->lane;
  TV_CHECK(&exchange->arena, bytes <= TV_PIECE_BYTES);
  if (lane->scratch_used % TV_PIECE_BYTES + bytes > TV_PIECE_BYTES)
    lane->scratch_used = tv_round_up(lane->scratch_used, TV_PIECE_BYTES);
  int64_t block = lane->scratch_used / TV_PIECE_BYTES, offset = lane->scratch_used % TV_PIECE_BYTES;
  if (block == lane->blocks.count) {
    TV_PUSH(&exchange->arena, &lane->blocks, NULL);
    lane->blocks.items[block] = take_block(exchange->pool);
    if (!lane->blocks.items[block])
      tv_arena_escape(&exchange->arena, tv_out_of_memory());
  }
  lane->scratch_used += tv_round_up(bytes, SCRATCH_ALIGNMENT);
  return lane->blocks.items[block] + offset;
}

static void add(tv_exchange *exchange, tv_action action) {
  TV_PUSH(&exchange->arena, &exchange->lane->actions, action);
}

static void add_transfers(tv_exchange *exchange, int peer, bool is_send, tv_label label, char *data,
                          int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += TV_LARGEST_TRANSFER) {
    int64_t name[] = {(int64_t)exchange->key, label.numbers[0], label.numbers[1], label.numbers[2], offset};
    add(exchange,
        (tv_action){TRANSFER, .transfer = {.peer = peer,
                                           .is_send = is_send,
                                           .data = data + offset,
                                           .bytes = (int)tv_min(bytes - offset, TV_LARGEST_TRANSFER),
                                           .label = tv_hash_bytes(name, sizeof name),
                                           .run = &exchange->run,
                                           .pending_count = &exchange->lane->pending_count}});
  }
}

void tv_add_send(tv_exchange *exchange, int peer, tv_label label, const void *data, int64_t bytes) {
  add_transfers(exchange, peer, true, label, (char *)data, bytes);
}

void tv_add_receive(tv_exchange *exchange, int peer, tv_label label, void *data, int64_t bytes) {
  add_transfers(exchange, peer, false, label, data, bytes);
}

void tv_add_wait(tv_exchange *exchange) {
  add(exchange, (tv_action){.kind = WAIT});
}

void tv_add_copy(tv_exchange *exchange, void *to, const void *from, int64_t bytes) {
  if (to != from && bytes)
    add(exchange, (tv_action){COPY, bytes, .to = to, .from = from});
}

void tv_add_reduction(tv_exchange *exchange, const tv_reduction *reduction, int64_t bytes) {
  if (bytes)
    add(exchange, (tv_action){REDUCE, bytes, .reduction = *reduction});
}

static tv_status *advance_lane(tv_lane *lane, tv_mailbox *mailbox) {
  for (; lane->next_action < lane->actions.count; lane->next_action++) {
    tv_action *action = &lane->actions.items[lane->next_action];
    switch (action->kind) {
    case TRANSFER:
      lane->pending_count++;
      TV_TRY(tv_mailbox_post(mailbox, &action->transfer));
      break;
    case WAIT:
      if (lane->pending_count)
        return NULL;
      break;
    case COPY:
      if (action->from)
        memcpy(action->to, action->from, (size_t)action->bytes);
      else
        memset(action->to, 0, (size_t)action->bytes);
      break;
    case REDUCE:
      tv_reduce_arrays(&action->reduction, 0, 0, action->bytes);
      break;
    }
  }
  return NULL;
}

tv_status *tv_exchange_advance(tv_exchange *exchange, tv_mailbox *mailbox) {
  bool is_done = true;
  for (int i = 0; i < TV_LANE_COUNT; i++) {
    tv_lane *lane = &exchange->lanes[i];
    TV_TRY(advance_lane(lane, mailbox));
    is_done &= lane->next_action == lane->actions.count && !lane->pending_count;
  }
  exchange->is_done = is_done;
  return NULL;
}

int64_t tv_exchange_progress(const tv_exchange *exchange) {
  int64_t progress = 0;
  for (int i = 0; i < TV_LANE_COUNT; i++)
    progress += 2 * (int64_t)exchange->lanes[i].next_action - exchange->lanes[i].pending_count;
  return progress;
}

void tv_exchange_clear(tv_exchange *exchange) {
  for (int i = 0; i < TV_LANE_COUNT; i++) {
    const tv_lane *lane = &exchange->lanes[i];
    for (int block = 0; block < lane->blocks.count; block++)
      return_block(exchange->pool, lane->blocks.items[block]);
  }
  tv_arena_clear(&exchange->arena);
}
