// A buffer's granted holds are its first, if that is a writer, or else among the readers at the front of its
// list. Those are looked at again only when a writer leaves.
#include "runtime/buffer/hold.h"

static bool waits_for_flight(const tv_hold *hold, const tv_claim *claim) {
  const tv_buffer *buffer = hold->buffer;
  return !claim->is_pipelined &&
         (buffer->writers_in_flight > 0 || (hold->is_for_writing && buffer->readers_in_flight > 0));
}

bool tv_hold_would_wait(const tv_hold *hold, const tv_claim *claim) {
  const tv_buffer *buffer = hold->buffer;
  return (hold->is_for_writing ? !TAILQ_EMPTY(&buffer->holds) : buffer->writer_count > 0) ||
         waits_for_flight(hold, claim);
}

static tv_status *check_hold(const tv_hold *hold) {
  if (hold->buffer->is_deleted)
    return tv_buffer_deleted_error();
  if (hold->is_donation && !LIST_EMPTY(&hold->buffer->locks))
    return tv_error(TV_FAILED_PRECONDITION, "a locked buffer cannot be donated; unlock it first");
  return NULL;
}

// Each of these returns the index of a hold whose buffer another hold donates, or -1.
static int delete_donated(const tv_claim *claim) {
  for (int i = 0; i < claim->hold_count; i++) {
    tv_hold *hold = &claim->holds[i];
    if (hold->buffer->is_deleted)
      return i;
    hold->buffer->is_deleted = hold->is_donation;
  }
  return -1;
}

static int find_use_of_donated(const tv_claim *claim) {
  for (int i = 0; i < claim->hold_count; i++)
    if (claim->holds[i].buffer->is_deleted && !claim->holds[i].is_donation)
      return i;
  return -1;
}

static bool any_is_refused(tv_claim *claim, int (*find_refused)(const tv_claim *claim)) {
  while (claim && (claim->refused_hold = find_refused(claim)) < 0)
    claim = claim->next;
  return claim != NULL;
}

static tv_status *admit(tv_claim *first) {
  bool donates = false;
  for (tv_claim *claim = first; claim; claim = claim->next) {
    for (int i = 0; i < claim->hold_count; i++) {
      claim->refused_hold = i;
      TV_TRY(check_hold(&claim->holds[i]));
      donates |= claim->holds[i].is_donation;
    }
    claim->refused_hold = -1;
  }
  if (!donates || !(any_is_refused(first, delete_donated) || any_is_refused(first, find_use_of_donated)))
    return NULL;
  for (tv_claim *claim = first; claim; claim = claim->next)
    for (int i = 0; i < claim->hold_count; i++)
      claim->holds[i].buffer->is_deleted = false;
  return tv_error(TV_INVALID_ARGUMENT,
                  "the same buffer is also passed as another argument, which is donated; pass a copy");
}

static void take_holds(tv_claim *claim) {
  claim->waiting_count = 0;
  for (int i = 0; i < claim->hold_count; i++) {
    tv_hold *hold = &claim->holds[i];
    if (hold->is_donation && (hold->buffer->external_reference_count > 0 || hold->buffer->borrowed))
      hold->is_for_writing = false;
    hold->claim = claim;
    hold->is_granted = !tv_hold_would_wait(hold, claim);
    claim->waiting_count += !hold->is_granted;
    TAILQ_INSERT_TAIL(&hold->buffer->holds, hold, in_buffer);
    hold->buffer->writer_count += hold->is_for_writing;
  }
}

tv_status *tv_claim_take(tv_claim *claim) {
  TV_TRY(admit(claim));
  for (; claim; claim = claim->next)
    take_holds(claim);
  return NULL;
}

static void try_to_grant(tv_hold *hold) {
  if (hold->is_granted || waits_for_flight(hold, hold->claim))
    return;
  hold->is_granted = true;
  if (--hold->claim->waiting_count == 0)
    hold->claim->on_granted(hold->claim);
}

// For a hold that has left its buffer's list, or is no longer in flight.
static void grant_after(const tv_hold *gone) {
  tv_hold *hold = TAILQ_FIRST(&gone->buffer->holds);
  if (hold && hold->is_for_writing)
    try_to_grant(hold);
  else if (gone->is_for_writing)
    for (; hold && !hold->is_for_writing; hold = TAILQ_NEXT(hold, in_buffer))
      try_to_grant(hold);
  tv_buffer_collect(gone->buffer);
}

static void leave_list(tv_hold *hold) {
  TAILQ_REMOVE(&hold->buffer->holds, hold, in_buffer);
  hold->buffer->writer_count -= hold->is_for_writing;
}

static int *count_in_flight(const tv_hold *hold) {
  return hold->is_for_writing ? &hold->buffer->writers_in_flight : &hold->buffer->readers_in_flight;
}

void tv_claim_put_in_flight(tv_claim *claim) {
  claim->is_in_flight = true;
  for (int i = 0; i < claim->hold_count; i++) {
    tv_hold *hold = &claim->holds[i];
    leave_list(hold);
    ++*count_in_flight(hold);
    grant_after(hold);
  }
}

void tv_claim_release(tv_claim *claim) {
  for (int i = 0; i < claim->hold_count; i++) {
    tv_hold *hold = &claim->holds[i];
    if (claim->is_in_flight)
      --*count_in_flight(hold);
    else
      leave_list(hold);
    grant_after(hold);
  }
}

tv_status *tv_hold_map(tv_hold *hold) {
  const tv_buffer *buffer = hold->buffer;
  if (!buffer->allocation)
    return NULL;
  tv_device *device = tv_transfer_device(buffer->memory->backend);
  void *mapped;
  TV_TRY(device->functions->map(device, buffer->allocation->handle, buffer->shape.bytes, hold->is_for_writing,
                                &mapped));
  hold->mapped = mapped;
  return NULL;
}

tv_status *tv_hold_unmap(tv_hold *hold) {
  void *mapped = hold->mapped;
  if (!mapped)
    return NULL;
  hold->mapped = NULL;
  tv_device *device = tv_transfer_device(hold->buffer->memory->backend);
  return device->functions->unmap(device, hold->buffer->allocation->handle, mapped);
}
