#include "runtime/execute/bounded_results.h"

#include "runtime/buffer/download.h"

#include <stdlib.h>

static tv_status *read_dimensions(tv_buffer *list, int64_t *dims) {
  tv_event *copied;
  TV_TRY(tv_download(list, dims, NULL, &copied));
  tv_status *status = tv_status_clone(tv_event_wait(copied));
  tv_event_release(copied);
  return status;
}

static tv_status *trim(tv_buffer *result, int rank, const int64_t *dims) {
  if (rank == 0)
    return NULL;
  for (int axis = 0; axis < rank; axis++)
    result->dims[axis] = dims[axis];
  return tv_shape_make(result->shape.element, (size_t)rank, result->dims, &result->shape);
}

// After a failed run the results keep their bounds, and the host learns of it from their event.
static tv_status *trim_all(const tv_plan *plan, tv_buffer *const *results, int count) {
  if (tv_event_wait(results[count]->ready))
    return NULL;
  int64_t *dims = malloc((size_t)results[count]->shape.bytes);
  if (!dims)
    return tv_out_of_memory();
  tv_status *status = read_dimensions(results[count], dims);
  for (int i = 0, first = 0; i < count && !status; first += plan->results.items[i++].rank)
    status = trim(results[i], plan->results.items[i].rank, dims + first);
  free(dims);
  return status;
}

static tv_status *execute_and_trim(const tv_calls *calls, const tv_plan *plan) {
  TV_TRY(tv_execute(calls));
  tv_status *status = NULL;
  for (int i = 0; i < calls->count && !status; i++)
    status = trim_all(plan, calls->items[i].results, tv_plan_output_count(plan));
  for (int i = 0; i < calls->count && status; i++)
    tv_discard_outcome(&calls->items[i], plan->results.count);
  return status;
}

// The calls run with lists of their own, which have room for the last result.
tv_status *tv_execute_for_host(const tv_calls *calls) {
  const tv_plan *plan = tv_executable_primary_plan(calls->executable)->plan;
  if (!plan->has_bounded_results)
    return tv_execute(calls);
  size_t count = (size_t)tv_plan_output_count(plan);
  tv_calls longer = *calls;
  longer.items = calloc((size_t)calls->count, sizeof(tv_call) + (count + 1) * sizeof(tv_buffer *));
  if (!longer.items)
    return tv_out_of_memory();
  for (int i = 0; i < calls->count; i++) {
    longer.items[i] = calls->items[i];
    longer.items[i].results = (tv_buffer **)(longer.items + calls->count) + (size_t)i * (count + 1);
  }
  tv_status *status = execute_and_trim(&longer, plan);
  for (int i = 0; i < calls->count; i++) {
    tv_call *call = &calls->items[i];
    call->channels = longer.items[i].channels;
    call->done = longer.items[i].done;
    for (size_t result = 0; result < count && !status; result++)
      call->results[result] = longer.items[i].results[result];
    tv_buffer_destroy(longer.items[i].results[count]);
  }
  free(longer.items);
  return status;
}
