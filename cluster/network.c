// MPI makes progress only while it is called, and its waits have no deadline, so everything here polls. A
// thread that waits for an exchange polls for all of them. The network's own thread starts and ends MPI, and
// polls when no other does: often while exchanges overlap with kernels, and otherwise seldom, to reply to
// probes.
//   STARTING -> RUNNING -> LEAVING -> LEFT
// A failed start skips RUNNING. An abort only sets `failure`; polling stops DRAIN_TIME later.
#include "cluster/network.h"

#include "base/integers.h"
#include "base/os/clock.h"
#include "base/os/fork.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// In nanoseconds.
enum {
  BUSY_INTERVAL = 200 * 1000,
  IDLE_INTERVAL = 50 * 1000 * 1000,
  LONGEST_SPIN = 20 * 1000 * 1000,
  // A longer gap between polls means that this process was suspended, maybe with all its peers.
  LONGEST_COUNTED_GAP = 250 * 1000 * 1000,
  // After an abort: for its broadcast to leave, and for transfers with healthy peers to end. Then polling
  // stops.
  DRAIN_TIME = 500 * 1000 * 1000,
};

struct tv_network {
  const tv_mpi_module *module;
  int process, process_count;
  tv_timeouts timeouts; // for starting and ending MPI
  pthread_t thread;
  tv_mpi_world *world;
  atomic_int run_count, worker_count;
  _Atomic uint64_t worker_changes;
  atomic_int barrier_count;

  pthread_mutex_t mutex; // of all below, and of calls to MPI while RUNNING
  pthread_cond_t changed;
  enum { STARTING, RUNNING, LEAVING, LEFT } stage;
  bool ends_mpi;
  tv_mailbox *mailbox;
  tv_failure_detector detector;
  const tv_exchange *overdue; // that failure detection is running for
  tv_exchange *unfinished;
  int waiter_count;
  tv_status *failure;
  bool is_remote_abort; // by another process
  int64_t failure_time;
  int64_t last_poll_time, awake_time;
};

static void wait_for_change(tv_network *network, int64_t deadline) {
  struct timespec time = {deadline / 1000000000, deadline % 1000000000};
  pthread_cond_timedwait(&network->changed, &network->mutex, &time);
}

static void enter_stage(tv_network *network, int stage) {
  network->stage = stage;
  pthread_cond_broadcast(&network->changed);
}

// Consumes the cause, and takes NULL too.
static void abort_job(tv_network *network, tv_status *cause) {
  if (!cause || network->failure) {
    tv_status_free(cause);
    return;
  }
  network->failure = cause;
  network->failure_time = network->awake_time;
  network->unfinished = NULL;
  if (network->stage != RUNNING)
    return;
  tv_mailbox_abandon(network->mailbox);
  if (!network->is_remote_abort)
    tv_broadcast_abort(&network->detector, cause);
}

static tv_process_state state_of(const tv_network *network, const tv_exchange *exchange) {
  tv_process_state own_state = {.now = network->awake_time,
                                .is_blocked = network->waiter_count > 0 &&
                                              network->waiter_count >= network->worker_count &&
                                              !tv_mailbox_is_receiving(network->mailbox),
                                .progress = tv_mailbox_progress(network->mailbox) + network->worker_changes};
  if (exchange)
    snprintf(own_state.activity, sizeof own_state.activity, "%s of %s", exchange->name, exchange->run.name);
  return own_state;
}

static tv_status *handle_control(void *context, const tv_control_message *control) {
  tv_network *network = context;
  if (network->failure)
    return NULL;
  tv_process_state own_state = state_of(network, network->unfinished);
  return tv_failure_detector_receive(&network->detector, &own_state, control, &network->is_remote_abort);
}

static bool has_stopped_polling(const tv_network *network) {
  return network->stage != RUNNING ||
         (network->failure && network->awake_time - network->failure_time > DRAIN_TIME);
}

static void poll_once(tv_network *network) {
  if (has_stopped_polling(network))
    return;
  int64_t now = tv_nanoseconds();
  network->awake_time += tv_min(now - network->last_poll_time, LONGEST_COUNTED_GAP);
  network->last_poll_time = now;
  tv_status *status = tv_mailbox_poll(network->mailbox);
  for (tv_exchange **link = &network->unfinished; *link && !status;) {
    status = tv_exchange_advance(*link, network->mailbox);
    if ((*link)->is_done)
      *link = (*link)->next;
    else
      link = &(*link)->next;
  }
  abort_job(network, status);
}

// A host may exit without waiting for its last programs, and MPI must not end under them. Only those that
// wait for the host run out of time.
static void await_runs(tv_network *network) {
  int64_t deadline = tv_nanoseconds() + network->timeouts.silence;
  while (network->run_count && !network->failure && tv_nanoseconds() < deadline) {
    wait_for_change(network, tv_nanoseconds() + IDLE_INTERVAL);
    if (network->worker_count)
      deadline = tv_nanoseconds() + network->timeouts.silence;
  }
}

static void detach(tv_network *network, const char *reason) {
  if (network->stage == RUNNING)
    enter_stage(network, LEAVING);
  abort_job(network, tv_error(TV_FAILED_PRECONDITION, "%s", reason));
}

static void before_mpi_ends(void *context) {
  tv_network *network = context;
  if (tv_is_forked_child())
    return;
  tv_status_free(tv_network_barrier(network));
  pthread_mutex_lock(&network->mutex);
  detach(network,
         "something else in this process has called MPI_Finalize; call it only after the last program");
  pthread_mutex_unlock(&network->mutex);
}

static tv_status *start_mpi(tv_network *network) {
  tv_mailbox_setup setup = {.module = network->module,
                            .process = network->process,
                            .process_count = network->process_count,
                            .handle_control = handle_control,
                            .context = network};
  tv_mpi_membership membership = {network->process, network->process_count, before_mpi_ends, network};
  const char *problem = network->module->start(&membership, &network->world, &setup.largest_tag);
  if (problem)
    return tv_error(TV_FAILED_PRECONDITION, "cannot start %s: %s", network->module->library, problem);
  setup.world = network->world;
  TV_TRY(tv_mailbox_create(&setup, &network->mailbox));
  network->detector = (tv_failure_detector){
      .mailbox = network->mailbox, .process = network->process, .process_count = network->process_count};
  return NULL;
}

static void *serve(void *context) {
  tv_network *network = context;
  tv_status *status = start_mpi(network);
  pthread_mutex_lock(&network->mutex);
  abort_job(network, status);
  enter_stage(network, network->failure ? LEAVING : RUNNING);
  while (network->stage == RUNNING) {
    if (!network->waiter_count)
      poll_once(network);
    bool is_busy = network->unfinished && !network->waiter_count;
    wait_for_change(network, tv_nanoseconds() + (is_busy ? BUSY_INTERVAL : IDLE_INTERVAL));
  }
  bool ends_mpi = network->ends_mpi;
  pthread_mutex_unlock(&network->mutex);
  if (ends_mpi)
    network->module->stop(network->world);
  pthread_mutex_lock(&network->mutex);
  enter_stage(network, LEFT);
  pthread_mutex_unlock(&network->mutex);
  return NULL;
}

// NULL if there is no memory.
static tv_network *allocate_network(const tv_mpi_module *module, int process, int count,
                                    tv_timeouts timeouts) {
  tv_network *network = malloc(sizeof *network);
  if (!network)
    return NULL;
  *network = (tv_network){.module = module, .process = process, .process_count = count, .timeouts = timeouts};
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&network->changed, &attributes);
  pthread_condattr_destroy(&attributes);
  pthread_mutex_init(&network->mutex, NULL);
  return network;
}

void tv_network_destroy(tv_network *network) {
  tv_failure_detector_reset(&network->detector);
  tv_mailbox_destroy(network->mailbox);
  tv_status_free(network->failure);
  pthread_cond_destroy(&network->changed);
  pthread_mutex_destroy(&network->mutex);
  free(network);
}

// Returns false if the time runs out.
static bool wait_until_past(tv_network *network, int stage) {
  int64_t deadline = tv_nanoseconds() + network->timeouts.silence;
  while ((int)network->stage <= stage && tv_nanoseconds() < deadline)
    wait_for_change(network, deadline);
  return (int)network->stage > stage;
}

tv_status *tv_network_create(const tv_mpi_module *module, int process, int process_count,
                             tv_timeouts timeouts, tv_network **out_network) {
  tv_network *network = *out_network = allocate_network(module, process, process_count, timeouts);
  if (!network)
    return tv_out_of_memory();
  int error = pthread_create(&network->thread, NULL, serve, network);
  if (error) {
    tv_network_destroy(network);
    *out_network = NULL;
    return tv_error(TV_RESOURCE_EXHAUSTED, "cannot start a thread for MPI: %s", strerror(error));
  }
  pthread_mutex_lock(&network->mutex);
  if (!wait_until_past(network, STARTING))
    abort_job(network,
              tv_error(TV_DEADLINE_EXCEEDED,
                       "%s has not started within collective_timeout; check that the launcher's processes "
                       "are those of the job, and can reach each other",
                       module->library));
  pthread_mutex_unlock(&network->mutex);
  return tv_network_failure(network);
}

bool tv_network_leave(tv_network *network, bool has_succeeded, int64_t linger) {
  pthread_mutex_lock(&network->mutex);
  if (network->stage == RUNNING && !has_succeeded)
    abort_job(network, tv_error(TV_ABORTED, "rank %d has exited with an error", network->process));
  for (int64_t end = tv_nanoseconds() + linger;
       network->stage == RUNNING && network->failure && tv_nanoseconds() < end;)
    wait_for_change(network, end);
  network->ends_mpi = !network->failure && !network->run_count;
  detach(network, "this process has left the job");
  bool has_left = network->stage != STARTING && wait_until_past(network, LEAVING);
  pthread_mutex_unlock(&network->mutex);
  return has_left && pthread_join(network->thread, NULL) == 0;
}

void tv_network_count_runs(tv_network *network, int change) {
  network->run_count += change;
}

void tv_network_count_workers(tv_network *network, int change) {
  network->worker_count += change;
  network->worker_changes++;
}

void tv_network_start(tv_network *network, tv_exchange *exchange) {
  pthread_mutex_lock(&network->mutex);
  exchange->is_done = false;
  if (!network->failure) {
    exchange->next = network->unfinished;
    network->unfinished = exchange;
    poll_once(network);
  }
  pthread_mutex_unlock(&network->mutex);
}

void tv_network_progress_in_background(tv_network *network) {
  pthread_mutex_lock(&network->mutex);
  if (network->unfinished)
    pthread_cond_broadcast(&network->changed);
  pthread_mutex_unlock(&network->mutex);
}

static void stop_detection_for(tv_network *network, const tv_exchange *exchange) {
  if (network->overdue == exchange) {
    tv_failure_detector_reset(&network->detector);
    network->overdue = NULL;
  }
}

static void run_detection_for(tv_network *network, const tv_exchange *exchange, int64_t waited) {
  if (!network->overdue)
    network->overdue = exchange;
  tv_process_state own_state = state_of(network, exchange);
  if (network->overdue == exchange)
    abort_job(network, tv_detect_failure(&network->detector, &own_state, waited, exchange->timeouts));
}

// Yielding lets a peer on the same core run.
static void pause_after(tv_network *network, int64_t idle_time) {
  pthread_mutex_unlock(&network->mutex);
  if (idle_time < LONGEST_SPIN)
    sched_yield();
  else
    nanosleep(&(struct timespec){.tv_nsec = BUSY_INTERVAL}, NULL);
  pthread_mutex_lock(&network->mutex);
}

tv_status *tv_network_finish(tv_network *network, tv_exchange *exchange) {
  pthread_mutex_lock(&network->mutex);
  network->waiter_count++;
  int64_t progress = -1, progress_time = 0;
  while (!exchange->is_done && !network->failure) {
    poll_once(network);
    if (progress != tv_exchange_progress(exchange)) {
      progress = tv_exchange_progress(exchange);
      progress_time = network->awake_time;
      stop_detection_for(network, exchange);
      continue;
    }
    if (network->awake_time - progress_time > LONGEST_SPIN && !network->failure)
      run_detection_for(network, exchange, network->awake_time - progress_time);
    pause_after(network, network->awake_time - progress_time);
  }
  while (!exchange->is_done && !has_stopped_polling(network) && tv_mailbox_is_busy(network->mailbox)) {
    poll_once(network);
    pause_after(network, LONGEST_SPIN);
  }
  stop_detection_for(network, exchange);
  if (--network->waiter_count == 0 && network->unfinished)
    pthread_cond_broadcast(&network->changed);
  tv_status *status = exchange->is_done ? NULL : tv_status_clone(network->failure);
  pthread_mutex_unlock(&network->mutex);
  return status;
}

typedef struct {
  const tv_network *network;
  tv_exchange exchange;
  char sent, received;
} barrier;

// A dissemination barrier.
static tv_status *write_barrier(void *context) {
  barrier *job = context;
  int process = job->network->process, count = job->network->process_count;
  tv_begin_piece(&job->exchange);
  for (int distance = 1; distance < count; distance *= 2) {
    tv_label label = {{distance}};
    tv_add_send(&job->exchange, (process + distance) % count, label, &job->sent, 1);
    tv_add_receive(&job->exchange, (process - distance + count) % count, label, &job->received, 1);
    tv_add_wait(&job->exchange);
  }
  return NULL;
}

// Its run has the number 0, where a program's is a hash.
tv_status *tv_network_barrier(tv_network *network) {
  pthread_mutex_lock(&network->mutex);
  await_runs(network);
  pthread_mutex_unlock(&network->mutex);
  barrier job = {network, .exchange = {.run.name = "the job",
                                       .key = (uint64_t)network->barrier_count++,
                                       .name = "the end",
                                       .timeouts = network->timeouts}};
  tv_network_abort(network, tv_arena_run(&job.exchange.arena, write_barrier, &job));
  tv_network_count_workers(network, 1);
  tv_network_start(network, &job.exchange);
  tv_status *status = tv_network_finish(network, &job.exchange);
  tv_network_count_workers(network, -1);
  tv_exchange_clear(&job.exchange);
  return status;
}

void tv_network_abort(tv_network *network, tv_status *cause) {
  pthread_mutex_lock(&network->mutex);
  abort_job(network, cause);
  pthread_mutex_unlock(&network->mutex);
}

tv_status *tv_network_failure(tv_network *network) {
  pthread_mutex_lock(&network->mutex);
  tv_status *status = network->failure ? tv_status_clone(network->failure) : NULL;
  pthread_mutex_unlock(&network->mutex);
  return status;
}
