// The peer that a process waits for may only be waiting for another. So the process asks it, and then all
// whom it names, in rounds. One that stays silent is dead, and one that is at work is slow. If all are
// blocked, they form a knot in the wait-for graph, which is a deadlock once their progress counters have
// stood still over several rounds.
#include "cluster/failure_detection.h"

#include "base/integers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { QUESTION = 1, ANSWER, ANNOUNCEMENT };
enum { UNASKED, ASKED, BLOCKED, AT_WORK };

#define SECOND INT64_C(1000000000)

enum { QUESTIONS_PER_SECOND = 64 }; // of one process, at most

static const int64_t least_time_to_answer = 3 * SECOND / 2;
static const int64_t longest_standstill = 4 * SECOND; // for messages that are under way to arrive

typedef struct {
  int inquiry_number;
  int awaited_count; // 0 unless it is blocked
  uint64_t progress;
  char activity[TV_ACTIVITY_SIZE];
  int awaited[];
} answer;

typedef struct {
  int code;
  char message[1024];
} announcement;

static tv_status *ask(tv_inquiry *inquiry, int peer, int64_t now) {
  if (inquiry->standings[peer] != UNASKED)
    return NULL;
  inquiry->standings[peer] = ASKED;
  inquiry->unanswered_count++;
  inquiry->last_question_time = now;
  return tv_mailbox_send_note(inquiry->mailbox,
                              &(tv_note){peer, QUESTION, &inquiry->number, sizeof inquiry->number});
}

static tv_status *begin_round(tv_inquiry *inquiry, const tv_situation *situation) {
  memset(inquiry->standings, UNASKED, (size_t)inquiry->process_count);
  inquiry->standings[inquiry->process] = BLOCKED; // so that it is never asked or blamed
  inquiry->is_blocked = situation->is_blocked;
  inquiry->number++;
  inquiry->unanswered_count = 0;
  inquiry->last_question_time = situation->now;
  inquiry->progress = situation->progress;
  inquiry->witness = -1;
  memcpy(inquiry->own_activity, situation->activity, sizeof inquiry->own_activity);
  for (int peer = 0; peer < inquiry->process_count; peer++)
    if (tv_mailbox_awaits(inquiry->mailbox, peer))
      TV_TRY(ask(inquiry, peer, situation->now));
  return NULL;
}

void tv_inquiry_drop(tv_inquiry *inquiry) {
  free(inquiry->standings);
  inquiry->standings = NULL;
}

static int first_with(const tv_inquiry *inquiry, int standing) {
  const uint8_t *found = memchr(inquiry->standings, standing, (size_t)inquiry->process_count);
  return found ? (int)(found - inquiry->standings) : -1;
}

// Takes in a round that all have answered.
static bool has_deadlock(tv_inquiry *inquiry, int64_t now, tv_patience patience) {
  if (!inquiry->is_blocked || first_with(inquiry, AT_WORK) >= 0 || inquiry->witness < 0) {
    inquiry->standstill_time = -1;
    return false;
  }
  if (inquiry->standstill_time < 0 || inquiry->standstill_progress != inquiry->progress) {
    inquiry->standstill_time = now;
    inquiry->standstill_progress = inquiry->progress;
    return false;
  }
  return now - inquiry->standstill_time >= tv_min(patience.silence, longest_standstill);
}

// Consumes the cause.
static tv_status *add_own_wait(const tv_inquiry *inquiry, tv_status *cause, int64_t waited) {
  tv_status *status =
      tv_error(tv_status_code(cause), "%s; rank %d has waited %d s in %s", tv_status_message(cause),
               inquiry->process, (int)(waited / SECOND), inquiry->own_activity);
  tv_status_free(cause);
  return status;
}

static tv_status *judge_round(tv_inquiry *inquiry, int64_t now, int64_t waited, tv_patience patience) {
  if (has_deadlock(inquiry, now, patience))
    return tv_error(
        TV_FAILED_PRECONDITION,
        "the job is in a deadlock: rank %d waits in %s, and rank %d in %s; all processes must run the same "
        "programs in the same order",
        inquiry->witness, inquiry->witness_activity, inquiry->process, inquiry->own_activity);
  int straggler = first_with(inquiry, AT_WORK);
  if (straggler < 0 || waited < patience.lateness)
    return NULL;
  return add_own_wait(inquiry,
                      tv_error(TV_DEADLINE_EXCEEDED,
                               "rank %d has not arrived within straggler_timeout, though it is alive",
                               straggler),
                      waited);
}

tv_status *tv_inquire(tv_inquiry *inquiry, const tv_situation *situation, int64_t waited,
                      tv_patience patience) {
  int64_t interval =
      tv_min(SECOND * tv_ceil_divide(inquiry->process_count, QUESTIONS_PER_SECOND), patience.silence);
  if (waited < interval)
    return NULL;
  if (!inquiry->standings) {
    inquiry->standings = malloc((size_t)inquiry->process_count);
    inquiry->standstill_time = -1;
    return inquiry->standings ? begin_round(inquiry, situation) : tv_out_of_memory();
  }
  int64_t elapsed = situation->now - inquiry->last_question_time;
  if (elapsed < (inquiry->unanswered_count ? tv_max(patience.silence, least_time_to_answer) : interval))
    return NULL;
  if (inquiry->unanswered_count)
    return add_own_wait(inquiry,
                        tv_error(TV_UNAVAILABLE,
                                 "rank %d does not answer, so it has died, exited or been stopped",
                                 first_with(inquiry, ASKED)),
                        waited);
  TV_TRY(judge_round(inquiry, situation->now, waited, patience));
  return begin_round(inquiry, situation);
}

static tv_status *reply(const tv_inquiry *inquiry, const tv_situation *situation, const tv_note *question) {
  answer *own = malloc(sizeof *own + (size_t)inquiry->process_count * sizeof(int));
  if (!own)
    return tv_out_of_memory();
  *own = (answer){.inquiry_number = *(const int *)question->data, .progress = situation->progress};
  memcpy(own->activity, situation->activity, sizeof own->activity);
  for (int peer = 0; peer < inquiry->process_count && situation->is_blocked; peer++)
    if (tv_mailbox_awaits(inquiry->mailbox, peer))
      own->awaited[own->awaited_count++] = peer;
  int bytes = (int)(sizeof *own + (size_t)own->awaited_count * sizeof(int));
  tv_status *status = tv_mailbox_send_note(inquiry->mailbox, &(tv_note){question->peer, ANSWER, own, bytes});
  free(own);
  return status;
}

static tv_status *hear(tv_inquiry *inquiry, int peer, const answer *given, int64_t now) {
  if (!inquiry->standings || given->inquiry_number != inquiry->number)
    return NULL;
  inquiry->unanswered_count--;
  inquiry->progress += given->progress;
  inquiry->standings[peer] = given->awaited_count ? BLOCKED : AT_WORK;
  if (given->awaited_count && (inquiry->witness < 0 || strcmp(given->activity, inquiry->own_activity) != 0)) {
    inquiry->witness = peer;
    memcpy(inquiry->witness_activity, given->activity, sizeof given->activity);
  }
  for (int i = 0; i < given->awaited_count; i++)
    TV_TRY(ask(inquiry, given->awaited[i], now));
  return NULL;
}

tv_status *tv_inquiry_handle_note(tv_inquiry *inquiry, const tv_situation *situation, const tv_note *note,
                                  bool *out_is_announcement) {
  *out_is_announcement = note->kind == ANNOUNCEMENT;
  if (note->kind == QUESTION)
    return reply(inquiry, situation, note);
  if (note->kind == ANSWER)
    return hear(inquiry, note->peer, note->data, situation->now);
  const announcement *news = note->data;
  return tv_error((tv_code)news->code, "%s", news->message);
}

void tv_announce_loss(tv_inquiry *inquiry, const tv_status *cause) {
  announcement news = {.code = (int)tv_status_code(cause)};
  snprintf(news.message, sizeof news.message, "%s", tv_status_message(cause));
  for (int peer = 0; peer < inquiry->process_count; peer++)
    if (peer != inquiry->process)
      tv_status_free(
          tv_mailbox_send_note(inquiry->mailbox, &(tv_note){peer, ANNOUNCEMENT, &news, sizeof news}));
}
