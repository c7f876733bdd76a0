// A loan ends under the client's mutex, but the host hears of it only afterwards: its callback may take locks
// of its own, such as Python's, or call PJRT.
#include "runtime/buffer/borrowed_buffer.h"

#include <stdlib.h>

typedef struct tv_loan {
  tv_allocation *allocation; // NULL for an empty array
  tv_device *backend;
  tv_loan_terms terms;
  struct tv_loan *next_ended;
} tv_loan;

static tv_status *take_on_loan(tv_buffer *buffer, tv_loan_terms terms) {
  tv_device *backend = buffer->memory->backend;
  int64_t bytes = buffer->shape.bytes;
  if (bytes > 0 && !terms.handle)
    return tv_error(TV_INVALID_ARGUMENT, "the memory for %s is NULL", tv_name_shape(&buffer->shape).text);
  tv_loan *loan = malloc(sizeof *loan);
  if (!loan)
    return tv_out_of_memory();
  *loan = (tv_loan){.backend = backend, .terms = terms};
  tv_status *status =
      tv_count_borrowed_array(buffer->memory->allocator, &buffer->shape, terms.handle, &loan->allocation);
  if (!status && bytes > 0)
    status = backend->functions->borrow(backend, terms.handle, bytes, terms.queue);
  if (status) {
    tv_allocation_release(loan->allocation);
    free(loan);
    return status;
  }
  buffer->loan = loan;
  buffer->allocation = loan->allocation;
  return NULL;
}

tv_status *tv_borrow(tv_memory *memory, const tv_shape *shape, tv_loan_terms terms, tv_buffer **out_buffer) {
  tv_buffer *buffer;
  TV_TRY(tv_buffer_create(memory, shape, tv_event_succeeded(), &buffer));
  tv_status *status = take_on_loan(buffer, terms);
  if (status)
    tv_buffer_destroy(buffer);
  else
    *out_buffer = buffer;
  return status;
}

// The loan goes on, since an external reference may still point into it.
tv_status *tv_make_writable(tv_buffer *buffer) {
  tv_loan *loan = buffer->loan;
  if (!loan || loan->terms.is_writable || !loan->allocation || buffer->allocation != loan->allocation)
    return NULL;
  tv_device *backend = loan->backend;
  tv_status *status = tv_buffer_allocate(buffer);
  if (!status)
    return backend->functions->copy(backend, (tv_address){buffer->allocation->handle, 0},
                                    (tv_address){loan->terms.handle, 0}, buffer->shape.bytes);
  buffer->allocation = loan->allocation;
  return status;
}

void tv_end_loan(tv_buffer *buffer) {
  tv_client *client = buffer->device->client;
  tv_loan *loan = buffer->loan;
  if (buffer->allocation == loan->allocation)
    buffer->allocation = NULL;
  buffer->loan = NULL;
  loan->next_ended = client->ended_loans;
  client->ended_loans = loan;
}

static void give_back(tv_loan *loan) {
  if (loan->allocation && loan->backend->functions->give_back)
    loan->backend->functions->give_back(loan->backend, loan->terms.handle);
  tv_allocation_release(loan->allocation);
  if (loan->terms.on_return)
    loan->terms.on_return(loan->terms.handle, loan->terms.context);
  free(loan);
}

void tv_unlock_and_return_loans(tv_client *client) {
  tv_loan *loan = client->ended_loans;
  client->ended_loans = NULL;
  pthread_mutex_unlock(&client->mutex);
  while (loan) {
    tv_loan *next = loan->next_ended;
    give_back(loan);
    loan = next;
  }
}
