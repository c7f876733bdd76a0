// An operation that follows the rules of a donated argument: the memory moves, or is copied if the host can
// still see it.
#include "runtime/buffer/donation.h"

#include "runtime/buffer/transfer.h"
#include "runtime/execute/operation.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
  tv_operation operation;
  tv_hold holds[3]; // the buffer, the gate if there is one, and the successor
} donation;

static tv_status *perform(tv_operation *operation) {
  const tv_hold *holds = operation->claim.holds;
  tv_buffer *successor = holds[operation->input_count].buffer;
  tv_device *device = tv_transfer_device(operation->device->backend);
  tv_status *status = tv_fill_from_donor(successor, &holds[0]);
  if (!status)
    status = tv_clear_spare_bits_of(successor);
  return tv_status_first(status, device->functions->finish(device));
}

static tv_status *submit(tv_buffer *buffer, const tv_promise *gate, tv_buffer *successor) {
  donation *move = calloc(1, sizeof *move);
  if (!move)
    return tv_out_of_memory();
  int input_count = 0;
  move->holds[input_count++] = (tv_hold){.buffer = buffer, .is_for_writing = true, .is_donation = true};
  if (gate)
    move->holds[input_count++].buffer = tv_promised_buffer(gate);
  move->holds[input_count] = (tv_hold){.buffer = successor, .is_for_writing = true};
  move->operation = (tv_operation){.claim = {.holds = move->holds, .hold_count = input_count + 1},
                                   .input_count = input_count,
                                   .device = buffer->device,
                                   .done = successor->ready,
                                   .perform = perform};
  return tv_submit_or_free(&move->operation);
}

tv_status *tv_donate(tv_buffer *buffer, const tv_shape *shape, const tv_promise *gate,
                     tv_buffer **out_successor) {
  if (shape->bytes != buffer->shape.bytes)
    return tv_error(
        TV_INVALID_ARGUMENT, "%s has %" PRId64 " bytes, so it cannot become %s, which has %" PRId64,
        tv_name_shape(&buffer->shape).text, buffer->shape.bytes, tv_name_shape(shape).text, shape->bytes);
  tv_buffer *successor;
  TV_TRY(tv_buffer_create_unready(buffer->memory, shape, &successor));
  tv_status *status = submit(buffer, gate, successor);
  if (status)
    tv_buffer_destroy(successor);
  else
    *out_successor = successor;
  return status;
}
