// Every message starts with a header, the envelope, under one MPI tag:
//   eager (small)  [envelope + data]
//   large          [envelope naming a fresh tag], then [data] under that tag, with no intermediate copy
// So concurrent collectives cannot take each other's data, and a peer that runs another program is detected
// before any of its data is used.
#include "cluster/mailbox.h"

#include <stdlib.h>
#include <string.h>

enum {
  ENVELOPE_TAG = 0,
  // Up to here, two copies cost less than a second message. It keeps within Open MPI's eager limit on TCP.
  MOST_EAGER_BYTES = 60 * 1024,
};

typedef struct {
  tv_run_stamp run;
  uint64_t label;
  int32_t control_kind; // 0 for a transfer
  int32_t data_tag;     // ENVELOPE_TAG if the message is eager
  int64_t bytes;
} envelope;

// One MPI request. An envelope that arrives before its receive is posted waits in it, as an unexpected
// message.
typedef struct pending_message {
  struct pending_message *next;
  tv_mpi_request request;
  int peer;
  bool is_incoming_envelope;
  tv_transfer *transfer; // that is done when the request is; or NULL
  envelope header;
  char payload[];
} pending_message;

typedef struct {
  tv_transfer *receives;       // that wait for their envelopes
  pending_message *unexpected; // envelopes that wait for their receives
  int transfer_count;          // of unfinished ones
  int last_tag;
} peer_state;

struct tv_mailbox {
  tv_mailbox_setup setup;
  pending_message *under_way, **end; // the oldest first
  uint64_t progress;
  peer_state peers[];
};

tv_status *tv_mailbox_create(const tv_mailbox_setup *setup, tv_mailbox **out_mailbox) {
  tv_mailbox *mailbox = calloc(1, sizeof *mailbox + (size_t)setup->process_count * sizeof(peer_state));
  *out_mailbox = mailbox;
  if (!mailbox)
    return tv_out_of_memory();
  mailbox->setup = *setup;
  mailbox->end = &mailbox->under_way;
  return NULL;
}

static void free_messages(pending_message *list) {
  for (pending_message *next; list; list = next) {
    next = list->next;
    free(list);
  }
}

void tv_mailbox_destroy(tv_mailbox *mailbox) {
  if (!mailbox)
    return;
  free_messages(mailbox->under_way);
  for (int peer = 0; peer < mailbox->setup.process_count; peer++)
    free_messages(mailbox->peers[peer].unexpected);
  free(mailbox);
}

static tv_status *connection_error(const tv_mailbox *mailbox, int peer, const char *problem) {
  return tv_error(TV_UNAVAILABLE, "rank %d cannot be reached from rank %d, so it may have died; MPI says: %s",
                  peer, mailbox->setup.process, problem);
}

// NULL if there is no memory.
static pending_message *create_message(int peer, tv_transfer *transfer, size_t payload_bytes) {
  pending_message *item = malloc(sizeof *item + payload_bytes);
  if (item)
    *item = (pending_message){.peer = peer, .transfer = transfer};
  return item;
}

// Takes ownership of `item`.
static tv_status *hand_to_mpi(tv_mailbox *mailbox, pending_message *item, bool is_send, void *data, int bytes,
                              int tag) {
  const tv_mailbox_setup *setup = &mailbox->setup;
  int peer = item->peer;
  const char *problem = is_send
                            ? setup->module->send(setup->world, data, bytes, peer, tag, &item->request)
                            : setup->module->receive(setup->world, data, bytes, peer, tag, &item->request);
  if (problem) {
    free(item);
    return connection_error(mailbox, peer, problem);
  }
  *mailbox->end = item;
  mailbox->end = &item->next;
  return NULL;
}

static tv_status *move_data(tv_mailbox *mailbox, tv_transfer *transfer, int tag) {
  pending_message *item = create_message(transfer->peer, transfer, 0);
  return item ? hand_to_mpi(mailbox, item, transfer->is_send, transfer->data, transfer->bytes, tag)
              : tv_out_of_memory();
}

static size_t payload_bytes_of(const envelope *header) {
  return header->data_tag == ENVELOPE_TAG ? (size_t)header->bytes : 0;
}

static tv_status *send_envelope(tv_mailbox *mailbox, int peer, const envelope *header, const void *data,
                                tv_transfer *transfer) {
  size_t payload_bytes = payload_bytes_of(header);
  pending_message *item = create_message(peer, transfer, payload_bytes);
  if (!item)
    return tv_out_of_memory();
  item->header = *header;
  if (data && payload_bytes)
    memcpy(item->payload, data, payload_bytes);
  return hand_to_mpi(mailbox, item, true, &item->header, (int)(sizeof *header + payload_bytes), ENVELOPE_TAG);
}

static tv_status *post_send(tv_mailbox *mailbox, tv_transfer *send) {
  envelope header = {.run = *send->run, .label = send->label, .bytes = send->bytes};
  if (send->bytes <= MOST_EAGER_BYTES)
    return send_envelope(mailbox, send->peer, &header, send->data, send);
  peer_state *peer = &mailbox->peers[send->peer];
  header.data_tag = peer->last_tag = peer->last_tag % mailbox->setup.largest_tag + 1;
  TV_TRY(send_envelope(mailbox, send->peer, &header, NULL, NULL));
  return move_data(mailbox, send, header.data_tag);
}

tv_status *tv_mailbox_send_control(tv_mailbox *mailbox, const tv_control_message *control) {
  envelope header = {.control_kind = control->kind, .bytes = control->bytes};
  return send_envelope(mailbox, control->peer, &header, control->data, NULL);
}

static void finish(tv_mailbox *mailbox, tv_transfer *transfer) {
  mailbox->peers[transfer->peer].transfer_count--;
  --*transfer->pending_count;
  mailbox->progress++;
}

// Any message of another program in the same run matches a receive, so that the fault shows at once.
static bool matches(const envelope *header, const tv_transfer *receive) {
  return header->run.number == receive->run->number &&
         (header->label == receive->label || header->run.fingerprint != receive->run->fingerprint);
}

static tv_status *accept(tv_mailbox *mailbox, const pending_message *item, tv_transfer *receive) {
  const envelope *header = &item->header;
  if (header->run.fingerprint != receive->run->fingerprint || header->bytes != receive->bytes)
    return tv_error(TV_FAILED_PRECONDITION,
                    "rank %d runs another program than rank %d: %.*s (%08x) against %s (%08x); all processes "
                    "must run the same programs, with the same shapes and constants, in the same order",
                    item->peer, mailbox->setup.process, (int)sizeof header->run.name, header->run.name,
                    (unsigned)header->run.fingerprint, receive->run->name,
                    (unsigned)receive->run->fingerprint);
  if (header->data_tag != ENVELOPE_TAG)
    return move_data(mailbox, receive, header->data_tag);
  if (receive->bytes)
    memcpy(receive->data, item->payload, (size_t)receive->bytes);
  finish(mailbox, receive);
  return NULL;
}

static tv_status *post_receive(tv_mailbox *mailbox, tv_transfer *receive) {
  peer_state *peer = &mailbox->peers[receive->peer];
  for (pending_message **link = &peer->unexpected; *link; link = &(*link)->next) {
    pending_message *item = *link;
    if (matches(&item->header, receive)) {
      *link = item->next;
      tv_status *status = accept(mailbox, item, receive);
      free(item);
      return status;
    }
  }
  receive->next = peer->receives;
  peer->receives = receive;
  return NULL;
}

tv_status *tv_mailbox_post(tv_mailbox *mailbox, tv_transfer *transfer) {
  mailbox->peers[transfer->peer].transfer_count++;
  mailbox->progress++;
  return transfer->is_send ? post_send(mailbox, transfer) : post_receive(mailbox, transfer);
}

// Takes ownership of `item`.
static tv_status *open_envelope(tv_mailbox *mailbox, pending_message *item) {
  peer_state *peer = &mailbox->peers[item->peer];
  tv_status *status;
  if (item->header.control_kind) {
    tv_control_message control = {item->peer, item->header.control_kind, item->payload,
                                  (int)item->header.bytes};
    status = mailbox->setup.handle_control(mailbox->setup.context, &control);
  } else {
    tv_transfer **link = &peer->receives;
    while (*link && !matches(&item->header, *link))
      link = &(*link)->next;
    tv_transfer *receive = *link;
    if (!receive) {
      item->next = peer->unexpected;
      peer->unexpected = item;
      return NULL;
    }
    *link = receive->next;
    status = accept(mailbox, item, receive);
  }
  free(item);
  return status;
}

static tv_status *look_for_envelope(tv_mailbox *mailbox, bool *out_is_found) {
  int peer, bytes;
  const char *problem = mailbox->setup.module->probe(mailbox->setup.world, ENVELOPE_TAG, &peer, &bytes);
  if (problem)
    return tv_error(TV_UNAVAILABLE, "MPI fails in rank %d: %s", mailbox->setup.process, problem);
  *out_is_found = peer >= 0;
  if (peer < 0)
    return NULL;
  pending_message *item = create_message(peer, NULL, (size_t)bytes);
  if (!item)
    return tv_out_of_memory();
  item->is_incoming_envelope = true;
  return hand_to_mpi(mailbox, item, false, &item->header, bytes, ENVELOPE_TAG);
}

// Takes ownership of `item`, whose request has completed.
static tv_status *conclude(tv_mailbox *mailbox, pending_message *item, const char *problem) {
  if (!problem && item->is_incoming_envelope)
    return open_envelope(mailbox, item);
  tv_status *status = problem ? connection_error(mailbox, item->peer, problem) : NULL;
  if (!problem && item->transfer)
    finish(mailbox, item->transfer);
  free(item);
  return status;
}

tv_status *tv_mailbox_poll(tv_mailbox *mailbox) {
  for (bool is_found = true; is_found;)
    TV_TRY(look_for_envelope(mailbox, &is_found));
  for (pending_message **link = &mailbox->under_way; *link;) {
    pending_message *item = *link;
    bool is_done = false;
    const char *problem = mailbox->setup.module->test(mailbox->setup.world, &item->request, &is_done);
    if (!problem && !is_done) {
      link = &item->next;
      continue;
    }
    *link = item->next;
    if (!*link)
      mailbox->end = link;
    TV_TRY(conclude(mailbox, item, problem));
  }
  return NULL;
}

bool tv_mailbox_awaits(const tv_mailbox *mailbox, int peer) {
  return mailbox->peers[peer].transfer_count > 0;
}

bool tv_mailbox_is_receiving(const tv_mailbox *mailbox) {
  for (const pending_message *item = mailbox->under_way; item; item = item->next)
    if (item->transfer && !item->transfer->is_send)
      return true;
  return false;
}

uint64_t tv_mailbox_progress(const tv_mailbox *mailbox) {
  return mailbox->progress;
}

bool tv_mailbox_is_busy(const tv_mailbox *mailbox) {
  return mailbox->under_way != NULL;
}

void tv_mailbox_abandon(tv_mailbox *mailbox) {
  for (pending_message *item = mailbox->under_way; item; item = item->next)
    item->transfer = NULL;
  for (int peer = 0; peer < mailbox->setup.process_count; peer++) {
    mailbox->peers[peer].receives = NULL;
    mailbox->peers[peer].transfer_count = 0;
  }
}
