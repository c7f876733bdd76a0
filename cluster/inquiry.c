// The peer that a process waits for may only be waiting for another. So the process asks it, and then all
// whom it names, until it meets one that does not answer or that waits for nobody.
#include "cluster/inquiry.h"

#include "base/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { QUESTION = 1, ANSWER, ANNOUNCEMENT };
enum { UNASKED, ASKED, WAITING, ELSEWHERE };

static const int64_t time_to_answer = 1500 * INT64_C(1000000);

typedef struct {
  int inquiry_number;
  int awaited_count, awaited[32];
  char activity[TV_ACTIVITY_SIZE];
} answer;

typedef struct {
  int code;
  char message[1024];
} announcement;

static tv_status *ask(tv_inquiry *inquiry, int peer, int64_t now) {
  if (peer == inquiry->process || inquiry->standings[peer] != UNASKED)
    return NULL;
  inquiry->standings[peer] = ASKED;
  inquiry->unanswered_count++;
  inquiry->last_question_time = now;
  return tv_mailbox_send_note(inquiry->mailbox,
                              &(tv_note){peer, QUESTION, &inquiry->number, sizeof inquiry->number});
}

static tv_status *open_inquiry(tv_inquiry *inquiry, int64_t now) {
  inquiry->standings = calloc((size_t)inquiry->process_count, 1);
  if (!inquiry->standings)
    return tv_out_of_memory();
  inquiry->is_open = true;
  inquiry->number++;
  inquiry->unanswered_count = 0;
  inquiry->witness = -1;
  for (int peer = 0; peer < inquiry->process_count; peer++)
    if (tv_mailbox_awaits(inquiry->mailbox, peer))
      TV_TRY(ask(inquiry, peer, now));
  return NULL;
}

void tv_inquiry_drop(tv_inquiry *inquiry) {
  free(inquiry->standings);
  inquiry->standings = NULL;
  inquiry->is_open = false;
}

static int first_with(const tv_inquiry *inquiry, int standing) {
  const uint8_t *found = memchr(inquiry->standings, standing, (size_t)inquiry->process_count);
  return found ? (int)(found - inquiry->standings) : -1;
}

tv_status *tv_inquire(tv_inquiry *inquiry, const tv_situation *situation, int64_t patience) {
  if (!inquiry->is_open)
    return open_inquiry(inquiry, situation->now);
  if (inquiry->unanswered_count && situation->now - inquiry->last_question_time < time_to_answer)
    return NULL;
  char wait[TV_ACTIVITY_SIZE + 64];
  snprintf(wait, sizeof wait, "rank %d has waited %g s in %s", inquiry->process, (double)patience / 1e9,
           situation->activity);
  if (inquiry->unanswered_count)
    return tv_error(TV_UNAVAILABLE, "rank %d does not answer, so it has died, exited or been stopped; %s",
                    first_with(inquiry, ASKED), wait);
  if (first_with(inquiry, ELSEWHERE) >= 0)
    return tv_error(TV_DEADLINE_EXCEEDED,
                    "rank %d has not arrived, so it is stalled or runs another program; %s. If it is only "
                    "slow, raise the option collective_timeout",
                    first_with(inquiry, ELSEWHERE), wait);
  return tv_error(TV_FAILED_PRECONDITION,
                  "rank %d waits in %s, and %s; all processes must run the same programs in the same order",
                  inquiry->witness, inquiry->witness_activity, wait);
}

static tv_status *reply(const tv_inquiry *inquiry, const tv_situation *situation, const tv_note *question) {
  answer own = {.inquiry_number = *(const int *)question->data};
  memcpy(own.activity, situation->activity, sizeof own.activity);
  for (int peer = 0; peer < inquiry->process_count && own.awaited_count < TV_COUNT_OF(own.awaited); peer++)
    if (tv_mailbox_awaits(inquiry->mailbox, peer))
      own.awaited[own.awaited_count++] = peer;
  return tv_mailbox_send_note(inquiry->mailbox, &(tv_note){question->peer, ANSWER, &own, sizeof own});
}

static tv_status *hear(tv_inquiry *inquiry, int peer, const answer *given, int64_t now) {
  if (!inquiry->is_open || given->inquiry_number != inquiry->number)
    return NULL;
  inquiry->unanswered_count--;
  inquiry->standings[peer] = given->awaited_count ? WAITING : ELSEWHERE;
  if (given->awaited_count && inquiry->witness < 0) {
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
