// The transport works on the CPU's arrays where they are. Another device's are staged in pinned host memory,
// not mapped, since kernels go on using the same allocations meanwhile.
#include "runtime/collective/remote_collectives.h"

#include "base/integers.h"
#include "device/host_memory.h"

#include <stdlib.h>

enum { ALIGNMENT = 64 };

// One block: this struct, then its arrays.
struct tv_started_collective {
  tv_started_collective *next;
  const tv_host_call *call;
  tv_allocation *staging;
  void **data;
  tv_address addresses[];
};

static tv_status *stage(const tv_frame *frame, tv_started_collective *started) {
  const tv_host_call *call = started->call;
  const tv_memory *memory =
      &frame->placement->devices[frame->participant_id]->memories[TV_MEMORY_PINNED_HOST];
  int64_t bytes = 0;
  for (int i = 0; i < call->arrays.count; i++)
    if (__builtin_add_overflow(bytes, tv_round_up(call->arrays.items[i].bytes, ALIGNMENT), &bytes))
      return tv_out_of_memory();
  TV_TRY(tv_allocate(memory->allocator, bytes, TV_LIFETIME_BRIEF, TV_USE_ANYWHERE, &started->staging));
  char *next = tv_allocation_handle(started->staging);
  for (int i = 0; i < call->arrays.count; next += tv_round_up(call->arrays.items[i++].bytes, ALIGNMENT)) {
    started->data[i] = next;
    if (i < call->operand_count)
      TV_TRY(frame->device->functions->read(frame->device, next, started->addresses[i],
                                            call->arrays.items[i].bytes));
  }
  return NULL;
}

tv_status *tv_start_remote_collective(const tv_frame *frame, const tv_step *step, tv_host_work *arrive) {
  int count = step->places.count;
  tv_started_collective *started =
      malloc(sizeof *started + (size_t)count * (sizeof(tv_address) + sizeof(void *)));
  if (!started)
    return tv_out_of_memory();
  *started =
      (tv_started_collective){*frame->started, step->call, NULL, (void **)(started->addresses + count)};
  *frame->started = started;
  for (int i = 0; i < count; i++) {
    started->addresses[i] = frame->addresses[i];
    started->data[i] = frame->device->is_host_memory ? tv_host_pointer(frame->addresses[i]) : NULL;
  }
  TV_TRY(frame->device->is_host_memory ? frame->device->functions->finish(frame->device)
                                       : stage(frame, started));
  TV_TRY(arrive(frame, step, started->data));
  if (!step->is_overlapped)
    return tv_finish_remote_collectives(frame, NULL);
  tv_participant_overlap_exchanges(frame->participant);
  return NULL;
}

static tv_status *return_results(tv_device *device, const tv_started_collective *started) {
  const tv_host_call *call = started->call;
  for (int i = call->operand_count; started->staging && i < call->arrays.count; i++)
    TV_TRY(device->functions->write(device, started->addresses[i], started->data[i],
                                    call->arrays.items[i].bytes));
  return NULL;
}

tv_status *tv_finish_remote_collectives(const tv_frame *frame, tv_status *outcome) {
  if (*frame->started)
    outcome = tv_participant_finish_exchanges(frame->participant, outcome);
  for (tv_started_collective *started; (started = *frame->started); free(started)) {
    *frame->started = started->next;
    outcome = outcome ? outcome : return_results(frame->device, started);
    tv_allocation_release(started->staging);
  }
  return outcome;
}
