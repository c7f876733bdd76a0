// Schedules operations: admission with back-pressure, the choice of a queue or the caller's thread, and gang
// scheduling.
#include "runtime/execute/operation.h"

#include "base/os/clock.h"
#include "runtime/execute/completion.h"
#include "runtime/execute/exit_delay.h"
#include "runtime/execute/host_channels.h"
#include "runtime/profiler/trace.h"

enum {
  // Handing work to the queue and waking the host afterwards takes tens of microseconds. Up to about ten
  // times that, it costs more than the host can gain by going on meanwhile.
  MAX_INLINE_WORK = 1000 * 1000,
  // On the CPU it gains even less, since the work needs the host's own core too.
  MAX_INLINE_CPU_WORK = 3 * MAX_INLINE_WORK,
  // A host that runs further ahead gains nothing, and the inputs that it uploads pile up.
  MAX_UNFINISHED = 32,
  // After so long without progress, a callback may be waiting for the very thread that waits for room.
  STALL_NANOSECONDS = 20 * 1000 * 1000,
  STALLS_BEFORE_FIRST_EXCESS = 5,
};

// The sentinel in `poison` once the operation has begun.
static tv_status *has_begun(void) {
  static char marker;
  return (tv_status *)&marker;
}

bool tv_poison_launches(tv_client_device *device, int launch_id, const tv_status *status) {
  bool found = false;
  pthread_mutex_lock(&device->client->mutex);
  for (tv_operation *each = LIST_FIRST(&device->unfinished); each; each = LIST_NEXT(each, among_unfinished)) {
    if (!each->is_launch || each->launch_id != launch_id)
      continue;
    tv_status *none = NULL, *poison = tv_status_clone(status);
    if (atomic_compare_exchange_strong(&each->poison, &none, poison))
      found = true;
    else
      tv_status_free(poison);
  }
  pthread_mutex_unlock(&device->client->mutex);
  return found;
}

// A run that is short of memory waits for the transfers and the operations in flight that it would overtake.
static void wait_for_overlapping(const tv_operation *operation) {
  tv_client_device *device = operation->device;
  int64_t bytes = operation->result_bytes + operation->temporary_bytes;
  if (!operation->is_launch || !device->backend->functions->mark || operation->is_from_callback)
    return;
  pthread_mutex_lock(&device->client->mutex);
  while (device->overlapping_count > 0 && tv_allocator_read_statistics(device->allocator).room_bytes < bytes)
    pthread_cond_wait(&device->client->progress, &device->client->mutex);
  pthread_mutex_unlock(&device->client->mutex);
}

static tv_status *perform(tv_operation *operation) {
  TV_TRY(atomic_exchange(&operation->poison, has_begun()));
  TV_TRY(tv_failure_of_inputs(operation));
  wait_for_overlapping(operation);
  tv_hold *holds = operation->claim.holds;
  int64_t start = operation->transfer_name ? tv_trace_begin_transfer() : 0;
  tv_status *status = operation->perform(operation);
  if (start)
    tv_trace_end_transfer(operation->device, operation->transfer_name, holds[0].buffer->shape.bytes, start);
  for (int i = 0; i < operation->claim.hold_count; i++)
    if (holds[i].mapped)
      status = tv_status_first(status, tv_hold_unmap(&holds[i]));
  return status;
}

static void run_task(tv_task *task) {
  tv_operation *operation = tv_operation_of(task);
  tv_count_workers(operation->device->client, 1); // until it finishes
  tv_operation_end(operation, perform(operation));
}

static void activate(const tv_operation *operation) {
  operation->device->client->active_count++;
  tv_count_for_exit(operation, 1);
}

static void enqueue(tv_operation *operation) {
  activate(operation);
  if (operation->queue == operation->device->transfer_queue)
    (operation->overlaps_runs_of = operation->claim.holds[0].buffer->device)->overlapping_count++;
  tv_queue_push(operation->queue, &operation->task);
}

// The client's mutex is held all the while, which is what gives all queues one order.
static void start_when_ready(tv_claim *claim) {
  tv_operation *gang = ((tv_operation *)claim)->gang;
  if (!gang)
    enqueue((tv_operation *)claim);
  for (; gang && --gang->unready_count == 0; gang = gang->next_ordered) {
    tv_client *client = gang->device->client;
    if (client->last_ordered == gang)
      client->last_ordered = NULL;
    for (tv_operation *participant = gang; participant; participant = tv_next_in_batch(participant))
      enqueue(participant);
  }
}

// Waits a moment for an operation to finish, and counts the timeouts in a row. Once it has stalled behind a
// long loop it sleeps, since a signal interrupts a sleep but not a condition variable. Returns false in that
// case, so that the host can handle the signal.
static bool wait_briefly(tv_client *client, int64_t *stall_count) {
  if (*stall_count == 0 || !client->long_loop_count) {
    struct timespec deadline = tv_deadline_after(STALL_NANOSECONDS);
    bool has_progress = pthread_cond_timedwait(&client->progress, &client->mutex, &deadline) == 0;
    *stall_count = has_progress ? 0 : *stall_count + 1;
    return true;
  }
  ++*stall_count;
  pthread_mutex_unlock(&client->mutex);
  bool has_slept = nanosleep(&(struct timespec){.tv_nsec = STALL_NANOSECONDS}, NULL) == 0;
  pthread_mutex_lock(&client->mutex);
  return has_slept;
}

// Back-pressure. With nothing active, the rest waits for a lock that this thread may hold, so it returns.
// Behind a long loop a signal ends the wait, but only up to twice the limit, so that a periodic timer cannot
// lift it. A signal that comes between two sleeps, or to another thread, interrupts nothing. So the wait also
// has a timeout there, with exponential backoff for each operation beyond the limit.
static void wait_for_room(tv_client_device *device) {
  tv_client *client = device->client;
  int64_t stall_count = 0;
  while (device->unfinished_count >= MAX_UNFINISHED && client->active_count > 0 && !tv_on_queue_thread()) {
    int excess = device->unfinished_count - MAX_UNFINISHED;
    bool is_interrupted = !wait_briefly(client, &stall_count);
    if (stall_count > 0 && tv_any_thread_is_in_callback())
      return;
    if (client->long_loop_count && excess < MAX_UNFINISHED &&
        (is_interrupted || stall_count >> excess >= STALLS_BEFORE_FIRST_EXCESS))
      return;
  }
}

// Whether the bytes fit beside the results and the temporaries of all unfinished operations. Those in the
// main queue take turns with their temporaries. The allocator's rounding can add an eighth.
static bool has_memory_for(const tv_client_device *device, int64_t bytes) {
  tv_allocator_statistics statistics = tv_allocator_read_statistics(device->allocator);
  int64_t room = (statistics.room_bytes + statistics.brief_bytes) / 9 * 8 - bytes, temporaries = 0;
  for (const tv_operation *each = LIST_FIRST(&device->unfinished); each && room >= 0;
       each = LIST_NEXT(each, among_unfinished)) {
    room -= each->result_bytes;
    if (each->queue == device->queue)
      temporaries = tv_max(temporaries, each->temporary_bytes);
    else if (room >= 0)
      room -= each->temporary_bytes;
  }
  return room >= temporaries;
}

// Work that has stalled at a collective or in a callback may be waiting for this very thread.
void tv_wait_for_memory(tv_client_device *device, int64_t bytes) {
  tv_client *client = device->client;
  if (tv_on_queue_thread() || tv_thread_is_in_callback())
    return;
  pthread_mutex_lock(&client->mutex);
  int64_t stall_count = 0;
  while (device->unfinished_count > 0 && client->active_count > 0 && !has_memory_for(device, bytes))
    if (!wait_briefly(client, &stall_count) ||
        (stall_count > 0 && (client->rendezvous_waiter_count || tv_any_thread_is_in_callback())))
      break;
  pthread_mutex_unlock(&client->mutex);
}

static void order_after_last_with_callbacks(tv_operation *operation) {
  tv_client_device *device = operation->device;
  if (device->last_with_callbacks) {
    device->last_with_callbacks->next_with_callbacks = operation;
    operation->claim.waiting_count++;
  }
  device->last_with_callbacks = operation;
}

static bool is_in_use(const tv_client_device *device, const tv_queue *queue) {
  for (const tv_operation *each = LIST_FIRST(&device->unfinished); each;
       each = LIST_NEXT(each, among_unfinished))
    if (each->queue == queue)
      return true;
  return false;
}

// On a CPU, callers on several threads get a queue each, so that serial programs use several cores. A caller
// keeps its queue while it has work there, and shares the latest when memory is short.
static tv_status *choose_callers_queue(tv_operation *operation) {
  tv_client_device *device = operation->device;
  tv_queue *latest = NULL;
  for (const tv_operation *each = LIST_FIRST(&device->unfinished); each;
       each = LIST_NEXT(each, among_unfinished)) {
    if (each->cooperation == TV_OWN_THREAD || each->queue == device->callback_queue)
      continue;
    if (pthread_equal(each->caller, operation->caller)) {
      operation->queue = each->queue;
      return NULL;
    }
    latest = latest ? latest : each->queue;
  }
  if (!latest)
    return NULL;
  if (!has_memory_for(device, operation->result_bytes + operation->temporary_bytes)) {
    operation->queue = latest;
    return NULL;
  }
  int spare_count = (int)tv_min(device->backend->target.hardware.worker_count - 1, TV_MAX_SPARE_QUEUES);
  for (int i = 0; i < spare_count && is_in_use(device, operation->queue); i++) {
    if (!device->spare_queues[i]) {
      TV_TRY(tv_queue_create(&device->spare_queues[i]));
      if (device->backend->cores)
        tv_queue_bind(device->spare_queues[i], device->backend->cores);
    }
    operation->queue = device->spare_queues[i];
  }
  if (is_in_use(device, operation->queue))
    operation->queue = latest;
  return NULL;
}

// A transfer overtakes the device's queue, which must not take the memory that earlier operations need.
static bool uses_transfer_queue(const tv_operation *operation) {
  return operation->transfer_name && !operation->claim.is_pipelined &&
         operation->device->backend->functions->transfer_device &&
         (operation->result_bytes == 0 || has_memory_for(operation->device, operation->result_bytes));
}

static tv_status *create_once(tv_queue **queue) {
  return *queue ? NULL : tv_queue_create(queue);
}

static tv_status *choose_queue(tv_operation *operation, bool uses_callback_queue) {
  tv_client_device *device = operation->device;
  if (operation->cooperation == TV_OWN_THREAD)
    return tv_queue_create(&operation->queue);
  if (operation->claim.is_pipelined)
    TV_TRY(create_once(&device->completion_queue));
  tv_queue **queue = uses_callback_queue              ? &device->callback_queue
                     : uses_transfer_queue(operation) ? &device->transfer_queue
                                                      : &device->queue;
  TV_TRY(create_once(queue));
  operation->queue = *queue;
  bool is_free = !uses_callback_queue && operation->cooperation == TV_INDEPENDENT;
  return is_free && device->backend->is_host_memory ? choose_callers_queue(operation) : NULL;
}

static void join_gang(tv_operation *operation, tv_operation *first) {
  tv_client *client = operation->device->client;
  operation->gang = first;
  first->unready_count++;
  if (operation != first || operation->cooperation != TV_ORDERED_GANG)
    return;
  if (client->last_ordered) {
    client->last_ordered->next_ordered = first;
    first->unready_count++;
  }
  client->last_ordered = first;
}

// The caller holds the client's mutex. What a callback submits cannot wait behind the operation that called
// it.
static tv_status *admit(tv_operation *first, bool is_nested) {
  bool uses_callback_queue = first->calls_back && !is_nested;
  bool has_own_thread = first->cooperation == TV_OWN_THREAD;
  for (tv_operation *each = first; each && !is_nested && !has_own_thread; each = tv_next_in_batch(each))
    wait_for_room(each->device);
  for (tv_operation *each = first; each; each = tv_next_in_batch(each))
    TV_TRY(choose_queue(each, uses_callback_queue));
  TV_TRY(tv_claim_take(&first->claim));
  for (tv_operation *each = first; each; each = tv_next_in_batch(each)) {
    if (uses_callback_queue)
      order_after_last_with_callbacks(each);
    if (first->cooperation == TV_GANG || first->cooperation == TV_ORDERED_GANG)
      join_gang(each, first);
    tv_client_retain(each->device->client);
    tv_event_retain(each->done);
    each->device->unfinished_count += !has_own_thread;
    each->device->client->long_loop_count += each->has_long_loop;
    LIST_INSERT_HEAD(&each->device->unfinished, each, among_unfinished);
    if (each->on_admitted)
      each->on_admitted(each);
  }
  return NULL;
}

bool tv_commands_may_block(const tv_client_device *device) {
  return !device->backend->is_host_memory && device->client->long_loop_count > 0 &&
         !tv_thread_is_in_callback();
}

static bool is_small(const tv_operation *operation) {
  if (operation->has_long_loop || tv_commands_may_block(operation->device))
    return false;
  return operation->work <=
         (operation->device->backend->is_host_memory ? MAX_INLINE_CPU_WORK : MAX_INLINE_WORK);
}

// Running inline overtakes the queue, which must not take the memory that earlier operations need.
static bool may_run_inline(const tv_operation *operation) {
  return is_small(operation) && (operation->device->unfinished_count == 1 ||
                                 has_memory_for(operation->device, operation->temporary_bytes));
}

// Whether the caller's thread may run the gang's first operation: all are small and ready, on idle queues.
static bool gang_starts_at_once(const tv_operation *first) {
  for (const tv_operation *each = first; each; each = tv_next_in_batch(each))
    if (each->claim.waiting_count > 0 || !is_small(each) || !tv_queue_is_idle(each->queue))
      return false;
  return true;
}

// Gives those that are left for the caller's thread, as a list of their tasks. It holds the client's mutex.
static tv_task *start(tv_operation *first, bool is_nested) {
  bool skips_gathering = first->cooperation == TV_GANG && gang_starts_at_once(first);
  tv_task *for_caller = NULL, **end = &for_caller;
  for (tv_operation *each = first; each; each = tv_next_in_batch(each)) {
    if (each->claim.waiting_count > 0)
      continue;
    if (each->cooperation == TV_INDEPENDENT ? is_nested || may_run_inline(each)
                                            : skips_gathering && each == first) {
      activate(each);
      *end = &each->task;
      end = &each->task.next;
    } else if (skips_gathering) {
      enqueue(each);
    } else {
      start_when_ready(&each->claim);
    }
  }
  *end = NULL;
  return for_caller;
}

tv_status *tv_operation_submit(tv_operation *operation) {
  pthread_mutex_t *mutex = &operation->device->client->mutex;
  bool is_nested = tv_thread_is_in_callback();
  tv_prepare_exit_delay();
  for (tv_operation *each = operation; each; each = tv_next_in_batch(each)) {
    each->claim.on_granted = start_when_ready;
    each->task.run = run_task;
    each->queue = NULL;
    each->caller = pthread_self();
    each->is_from_callback = is_nested || tv_on_queue_thread();
    each->claim.is_pipelined &= each->device->backend->functions->mark && !each->is_from_callback &&
                                each->cooperation == TV_INDEPENDENT && !each->calls_back;
    if (is_nested && each->cooperation != TV_INDEPENDENT)
      each->cooperation = TV_OWN_THREAD;
  }
  pthread_mutex_lock(mutex);
  tv_status *status = admit(operation, is_nested);
  tv_task *for_caller = status ? NULL : start(operation, is_nested);
  pthread_mutex_unlock(mutex);
  for (tv_operation *each = operation; status && each; each = tv_next_in_batch(each))
    if (each->cooperation == TV_OWN_THREAD)
      tv_queue_destroy(each->queue);
  for (tv_task *next; for_caller; for_caller = next) {
    next = for_caller->next;
    run_task(for_caller);
  }
  return status;
}
