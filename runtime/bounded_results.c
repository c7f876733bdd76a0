#include "runtime/bounded_results.h"

#include "runtime/download.h"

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

static tv_status *execute_and_trim(tv_call *call, const tv_plan *plan, tv_buffer **results, int count,
                                   tv_event **out_done) {
  TV_TRY(tv_execute(call, results, out_done));
  tv_status *status = trim_all(plan, results, count);
  for (int i = status ? 0 : count; i <= count; i++)
    tv_buffer_destroy(results[i]);
  if (status)
    tv_event_release(*out_done);
  return status;
}

tv_status *tv_execute_for_host(tv_call *call, tv_buffer **out_results, tv_event **out_done) {
  const tv_plan *plan = tv_executable_home_plan(call->executable)->plan;
  if (!plan->has_bounded_results)
    return tv_execute(call, out_results, out_done);
  int count = tv_plan_output_count(plan);
  tv_buffer **results = calloc((size_t)count + 1, sizeof(tv_buffer *));
  if (!results)
    return tv_out_of_memory();
  tv_status *status = execute_and_trim(call, plan, results, count, out_done);
  for (int i = 0; i < count && !status; i++)
    out_results[i] = results[i];
  free(results);
  return status;
}
