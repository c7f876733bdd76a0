// An execution's steps:
//   on the caller's thread: check the arguments, create the result buffers, submit an operation
//   when its holds are granted: allocate results and arenas, run the plan (executor.h), and unless the run is
//   pipelined, wait for the device
#include "runtime/execute/execution.h"

#include "base/os/clock.h"
#include "runtime/buffer/transfer.h"
#include "runtime/executable/low_memory_plan.h"
#include "runtime/execute/arenas.h"
#include "runtime/execute/executor.h"
#include "runtime/execute/operation.h"
#include "runtime/execute/setup.h"
#include "runtime/profiler/step_trace.h"
#include "runtime/profiler/trace.h"

#include <inttypes.h>
#include <stdlib.h>

// One block: this struct, then its arrays.
typedef struct {
  tv_operation operation;
  tv_executable *executable;
  tv_loaded_plan *loaded;
  const tv_plan *plan; // the loaded one's
  void **handles;      // of the arguments, the results and the arenas
  tv_address *addresses;
  tv_host_channels *channels;
  tv_rendezvous *rendezvous; // only during the submission
  tv_participant *participant;
  int participant_id;
  int64_t run_id;
  tv_ffi_user_data *user_data;
  tv_hold holds[]; // of the arguments and the results
} execution;

// A result aliased to a donated argument takes over its memory, or else starts as a copy of it.
static tv_status *provide_result(execution *run, int index) {
  tv_buffer *result = run->holds[run->plan->parameters.count + index].buffer;
  int donor = run->plan->results.items[index].donor;
  return donor < 0 ? tv_buffer_allocate(result, tv_first_use_by(&run->operation.claim))
                   : tv_fill_from_donor(result, &run->holds[donor]);
}

// An array that the plan has on the host, or that lies elsewhere than on the device, is mapped and passed by
// its address.
static tv_status *find_handle(execution *run, int index) {
  tv_hold *hold = &run->holds[index];
  int parameter_count = run->plan->parameters.count;
  tv_place place = index < parameter_count ? (tv_place){TV_SPACE_PARAMETER, index, 0}
                                           : (tv_place){TV_SPACE_RESULT, index - parameter_count, 0};
  if (hold->buffer->memory->backend == run->loaded->device->backend && !tv_is_on_host(run->plan, place)) {
    run->handles[index] = tv_allocation_handle(hold->buffer->allocation);
    return NULL;
  }
  TV_TRY(tv_hold_map(hold));
  run->handles[index] = hold->mapped;
  return NULL;
}

static tv_status *provide_buffers(execution *run) {
  const tv_plan *plan = run->plan;
  int hold_count = run->operation.claim.hold_count;
  for (int i = 0; i < plan->results.count; i++)
    TV_TRY(provide_result(run, i));
  for (int i = 0; i < hold_count; i++)
    TV_TRY(find_handle(run, i));
  return NULL;
}

static tv_status *run_with_arenas(execution *run, tv_frame *frame) {
  void **handles = run->handles + run->operation.claim.hold_count;
  tv_use_plan(frame, run->loaded, handles, run->addresses);
  tv_status *shortage = tv_ensure_set_up(run->loaded, frame);
  if (shortage && tv_status_code(shortage) != TV_RESOURCE_EXHAUSTED)
    return shortage;
  if (!shortage)
    shortage = tv_allocate_arenas(run->loaded->device, run->plan, tv_first_use_by(&run->operation.claim),
                                  run->operation.arenas, handles);
  return shortage
             ? tv_run_in_less_memory(run->loaded, tv_executable_source_of(run->executable), frame, shortage)
             : tv_run_plan(frame);
}

static tv_status *perform(tv_operation *operation) {
  execution *run = (execution *)operation;
  const tv_plan *plan = run->plan;
  tv_device *device = operation->device->backend;
  tv_started_collective *started = NULL;
  tv_frame frame = {
      .device = device,
      .handles =
          {[TV_SPACE_PARAMETER] = run->handles, [TV_SPACE_RESULT] = run->handles + plan->parameters.count},
      .plan = plan,
      .channels = run->channels,
      .placement = tv_executable_placement(run->executable),
      .participant_id = run->participant_id,
      .participant = run->participant,
      .started = &started,
      .device_id = operation->device->id,
      .run_id = run->run_id,
      .user_data = run->user_data,
      .is_traced = tv_is_tracing()};
  // The time of runs in flight must not count as this one's.
  tv_status *status = frame.is_traced ? device->functions->finish(device) : NULL;
  int64_t start = frame.is_traced ? tv_nanoseconds() : 0;
  if (!status)
    status = provide_buffers(run);
  if (!status)
    status = run_with_arenas(run, &frame);
  if (!operation->claim.is_pipelined || frame.is_traced)
    status = tv_finish_run(&frame, status);
  if (frame.is_traced)
    tv_trace_run(&frame, start);
  return status ? tv_status_annotate(status, "running %s", plan->name) : NULL;
}

// Short runs are cheaper inline than through the queue. The plan's estimate is rough, and knows neither a
// loop's trip count nor a GPU's speed, so each run's time on the host becomes the estimate for the next.
static tv_status *perform_and_measure(tv_operation *operation) {
  int64_t start = tv_nanoseconds();
  tv_status *status = perform(operation);
  int64_t work = (tv_nanoseconds() - start) * TV_CYCLES_PER_NANOSECOND;
  atomic_store_explicit(&((execution *)operation)->loaded->expected_work, work, memory_order_relaxed);
  return status;
}

static void clean_up(tv_operation *operation) {
  execution *run = (execution *)operation;
  if (run->participant)
    tv_participant_end(run->participant, operation->outcome);
  tv_release_arenas(run->plan, operation->arenas);
  tv_executable_release(run->executable);
  tv_ffi_user_data_release(run->user_data);
  free(run->channels);
}

static tv_status *check_reach(const tv_client_device *device, const tv_client_device *other) {
  if (other->client != device->client)
    return tv_error(TV_INVALID_ARGUMENT, "its device belongs to another client; copy it through the host");
  if (other == device || device->backend->is_host_memory)
    return NULL;
  return tv_error(
      TV_INVALID_ARGUMENT,
      "it is on device %d, but the program runs on device %d, and only the CPU can work on another "
      "device's buffers; copy it",
      other->id, device->id);
}

static tv_status *check_argument(const tv_client_device *device, const tv_plan_array *parameter,
                                 const tv_buffer *argument) {
  tv_shape expected = tv_planned_shape(parameter);
  if (!argument)
    return tv_error(TV_INVALID_ARGUMENT, "the buffer is NULL");
  if (!tv_shapes_identical(&argument->shape, &expected))
    return tv_error(TV_INVALID_ARGUMENT, "it is %s, but the program takes %s%s",
                    tv_name_shape(&argument->shape).text,
                    parameter->element == TV_TOKEN ? "a token, as " : "", tv_name_shape(&expected).text);
  if (argument->memory->kind != TV_MEMORY_DEVICE && parameter->memory_kind == TV_MEMORY_DEVICE &&
      !device->backend->is_host_memory)
    return tv_error(TV_INVALID_ARGUMENT,
                    "it is in %s memory, but the program takes it in the device's; copy it",
                    tv_memory_kind_name(argument->memory->kind));
  return check_reach(device, argument->device);
}

static tv_status *check_call(const tv_call *call, const tv_plan *plan) {
  if (call->argument_count != (size_t)plan->parameters.count)
    return tv_error(TV_INVALID_ARGUMENT, "%s takes %d argument%s, not %zu", plan->name,
                    plan->parameters.count, plan->parameters.count == 1 ? "" : "s", call->argument_count);
  for (int i = 0; i < plan->parameters.count; i++) {
    tv_status *status = check_argument(call->device, &plan->parameters.items[i], call->arguments[i]);
    if (status)
      return tv_status_annotate(status, "argument %d of %s", i, plan->name);
  }
  for (int i = 0; call->result_devices && i < tv_plan_output_count(plan); i++)
    TV_TRY(tv_status_annotate(check_reach(call->device, call->result_devices[i]), "output %d of %s", i,
                              plan->name));
  for (size_t i = 0; i < call->kept_count; i++)
    if (call->kept_arguments[i] < 0 || call->kept_arguments[i] >= plan->parameters.count)
      return tv_error(TV_INVALID_ARGUMENT, "%s has no argument %" PRId64 " to keep from donation", plan->name,
                      call->kept_arguments[i]);
  return NULL;
}

// NULL if there is no memory.
static execution *create_execution(tv_loaded_plan *loaded) {
  const tv_plan *plan = loaded->plan;
  size_t hold_count = (size_t)plan->parameters.count + (size_t)plan->results.count;
  size_t arena_count = (size_t)plan->arena_bytes.count;
  size_t handle_count = hold_count + arena_count;
  size_t address_count = (size_t)loaded->max_place_count + (size_t)tv_moving_place_count(plan);
  bool has_long_loop =
      loaded->has_long_loop || (loaded->has_long_setup && atomic_load(&loaded->awaits_setup));
  execution *run = malloc(sizeof *run + hold_count * sizeof(tv_hold) + handle_count * sizeof(void *) +
                          arena_count * sizeof(tv_allocation *) + address_count * sizeof(tv_address));
  if (!run)
    return NULL;
  *run = (execution){.operation = {.claim = {.holds = run->holds,
                                             .hold_count = (int)hold_count,
                                             .refused_hold = -1,
                                             .is_pipelined = loaded->stays_on_device},
                                   .input_count = plan->parameters.count,
                                   .device = loaded->device,
                                   .work = atomic_load_explicit(&loaded->expected_work, memory_order_relaxed),
                                   .result_bytes = loaded->memory.results - loaded->memory.aliases,
                                   .temporary_bytes = loaded->memory.temporaries,
                                   .arena_count = (int)arena_count,
                                   .program_name = plan->name,
                                   .has_long_loop = has_long_loop && loaded->device->client->serves_framework,
                                   .perform = loaded->calls_host ? perform : perform_and_measure,
                                   .clean_up = clean_up},
                     .loaded = loaded,
                     .plan = plan};
  run->handles = (void **)(run->holds + hold_count);
  run->operation.arenas = (tv_allocation **)(run->handles + handle_count);
  run->addresses = (tv_address *)(run->operation.arenas + arena_count);
  for (size_t i = 0; i < arena_count; i++)
    run->operation.arenas[i] = NULL;
  return run;
}

static void describe_holds(execution *run, const tv_call *call, tv_buffer *const *results) {
  const tv_plan *plan = run->plan;
  for (int i = 0; i < plan->parameters.count; i++)
    run->holds[i] =
        (tv_hold){.buffer = call->arguments[i], .is_donation = plan->parameters.items[i].is_donated};
  for (size_t i = 0; i < call->kept_count; i++)
    run->holds[call->kept_arguments[i]].is_donation = false;
  for (int i = 0; i < plan->results.count; i++) {
    run->holds[plan->parameters.count + i] = (tv_hold){.buffer = results[i], .is_for_writing = true};
    if (plan->results.items[i].donor >= 0) {
      tv_hold *donor = &run->holds[plan->results.items[i].donor];
      donor->is_for_writing = donor->is_donation && donor->buffer->memory == results[i]->memory;
    }
  }
}

static tv_status *create_outcome(tv_call *call, const tv_plan *plan) {
  for (int i = 0; i < plan->results.count; i++)
    call->results[i] = NULL;
  TV_TRY(tv_event_create(&call->done));
  for (int i = 0; i < plan->results.count; i++) {
    tv_client_device *device =
        call->result_devices && i < tv_plan_output_count(plan) ? call->result_devices[i] : call->device;
    tv_shape shape = tv_planned_shape(&plan->results.items[i]);
    TV_TRY(tv_buffer_create(&device->memories[plan->results.items[i].memory_kind], &shape, call->done,
                            &call->results[i]));
  }
  return NULL;
}

void tv_discard_outcome(tv_call *call, int result_count) {
  for (int i = 0; call->done && i < result_count; i++) {
    tv_buffer_destroy(call->results[i]);
    call->results[i] = NULL;
  }
  tv_event_release(call->done);
  call->done = NULL;
}

static tv_status *prepare(tv_executable *executable, tv_call *call, execution **out_run) {
  tv_loaded_plan *loaded;
  TV_TRY(tv_executable_plan_for(executable, call->device, &loaded));
  TV_TRY(check_call(call, loaded->plan));
  TV_TRY(create_outcome(call, loaded->plan));
  execution *run = *out_run = create_execution(loaded);
  if (!run)
    return tv_out_of_memory();
  run->executable = tv_executable_retain(executable);
  run->participant_id = (int)tv_max(tv_participant_on(tv_executable_placement(executable), call->device), 0);
  run->channels = call->channels;
  run->operation.calls_back = run->channels != NULL;
  call->channels = NULL;
  run->operation.done = call->done;
  describe_holds(run, call, call->results);
  return NULL;
}

static execution *next_in_batch(const execution *run) {
  return (execution *)tv_next_in_batch(&run->operation);
}

static tv_status *name_device(tv_status *status, const tv_calls *calls, const tv_client_device *device) {
  return calls->count > 1 ? tv_status_annotate(status, "on device %d", device->id) : status;
}

// Links the runs that it has made, after a failure too.
static tv_status *prepare_all(const tv_calls *calls, execution **out_first) {
  static _Atomic int64_t run_count;
  int64_t run_id = atomic_fetch_add_explicit(&run_count, 1, memory_order_relaxed) + 1;
  execution *last = NULL;
  for (int i = 0; i < calls->count; i++) {
    execution *run = NULL;
    tv_status *status = prepare(calls->executable, &calls->items[i], &run);
    if (!run)
      return name_device(status, calls, calls->items[i].device);
    run->run_id = run_id;
    run->operation.is_launch = true;
    run->operation.launch_id = calls->launch_id;
    run->user_data = tv_ffi_user_data_retain(calls->user_data);
    if (last)
      last->operation.claim.next = &run->operation.claim;
    else
      *out_first = run;
    last = run;
  }
  return NULL;
}

static void join(tv_operation *operation) {
  execution *run = (execution *)operation;
  run->participant = tv_rendezvous_join(run->rendezvous, run->participant_id);
}

static void join_alone(tv_operation *operation) {
  execution *run = (execution *)operation;
  run->participant = tv_rendezvous_join_alone(run->rendezvous, run->participant_id);
}

static tv_status *set_up_rendezvous(const tv_calls *calls, execution *first, tv_rendezvous **out_rendezvous) {
  const tv_placement *placement = tv_executable_placement(calls->executable);
  TV_TRY(tv_rendezvous_create(placement, tv_executable_primary_plan(calls->executable)->plan->name,
                              tv_executable_hash(calls->executable), calls->launch_id, out_rendezvous));
  bool is_alone = calls->count < placement->local_count;
  for (execution *run = first; run; run = next_in_batch(run)) {
    run->rendezvous = *out_rendezvous;
    run->operation.on_admitted = is_alone ? join_alone : join;
    run->operation.cooperation = is_alone                        ? TV_OWN_THREAD
                                 : tv_spans_processes(placement) ? TV_ORDERED_GANG
                                                                 : TV_GANG;
  }
  return NULL;
}

static tv_status *submit(const tv_calls *calls, execution *first) {
  tv_rendezvous *rendezvous = NULL;
  if (first->loaded->has_collectives)
    TV_TRY(set_up_rendezvous(calls, first, &rendezvous));
  tv_status *status = tv_operation_submit(&first->operation);
  tv_rendezvous_release(rendezvous);
  for (execution *run = first; status && run; run = next_in_batch(run)) {
    int refused = run->operation.claim.refused_hold;
    if (refused >= 0)
      return name_device(tv_status_annotate(status, "argument %d of %s", refused, run->plan->name), calls,
                         run->operation.device);
  }
  return status;
}

tv_status *tv_execute(const tv_calls *calls) {
  execution *first = NULL;
  tv_status *status = prepare_all(calls, &first);
  if (!status && first)
    status = submit(calls, first);
  if (!status)
    return NULL;
  for (execution *next; first; first = next) {
    next = next_in_batch(first);
    clean_up(&first->operation);
    free(first);
  }
  for (int i = 0; i < calls->count; i++)
    tv_discard_outcome(&calls->items[i], tv_executable_primary_plan(calls->executable)->plan->results.count);
  return status;
}
