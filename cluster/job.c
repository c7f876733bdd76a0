// Joining a job: load the MPI module, exchange the topology through the host's store, and then start MPI. In
// that order, because MPI's own start would wait forever for a process that is absent or lacks the module.
// MPI starts only once, so all clients share one network, which lasts until the exit.
#include "cluster/job.h"

#include "base/os/fork.h"
#include "cluster/mpi_loader.h"
#include "cluster/mpi_transport.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

// The version of the wire protocol. Raise it for any change, between releases too.
#define PROTOCOL "2"

static const int64_t forever = INT64_MAX / 64; // four years, which deadlines can still add up

static struct {
  pthread_mutex_t mutex; // held by a client while it joins
  int attempt_count;
  _Atomic(tv_network *) network;
  _Atomic(tv_status *) absence; // of a process from the start
  bool has_rank;                // once a module is loaded
  int process, process_count;
} shared = {.mutex = PTHREAD_MUTEX_INITIALIZER};

// A launcher ends all processes when one fails, so the others need a moment to report the cause themselves.
// The first stays longer, because JAX aborts the others when it is gone. One that has no failure to report
// stays longer still, since MPICH's launcher would take its status for the job's.
static void leave_at_exit(int exit_status, void *unused) {
  (void)unused;
  unsigned seconds = exit_status == 0 ? 5 : shared.process == 0 ? 3 : 2;
  if (tv_is_forked_child()) // which inherits this handler
    return;
  if (exit_status == 0)
    tv_status_free(tv_job_barrier());
  if (shared.network)
    tv_network_leave(shared.network, exit_status == 0, seconds * INT64_C(1000000000));
  else if (shared.absence)
    sleep(seconds);
}

static tv_status *set_rank(const tv_topology_exchange *exchange) {
  if (shared.has_rank &&
      (shared.process != exchange->process || shared.process_count != exchange->process_count))
    return tv_error(TV_FAILED_PRECONDITION,
                    "this process is already rank %d of %d, and MPI starts only once; start a new process",
                    shared.process, shared.process_count);
  if (!shared.has_rank && on_exit(leave_at_exit, NULL) != 0)
    return tv_out_of_memory();
  shared.has_rank = true;
  shared.process = exchange->process;
  shared.process_count = exchange->process_count;
  return tv_job_failure();
}

static tv_status *exchange_and_connect(const tv_mpi_module *module, const tv_topology_exchange *exchange,
                                       tv_timeouts timeouts, tv_job *job) {
  if (module)
    TV_TRY(set_rank(exchange));
  tv_status *status = tv_exchange_topology(&job->arena, exchange, &job->all_devices);
  if (module && status && tv_status_code(status) == TV_DEADLINE_EXCEEDED)
    shared.absence = tv_status_clone(status);
  if (status || !module || shared.network)
    return status;
  tv_network *network;
  status = tv_network_create(module, exchange->process, exchange->process_count, timeouts, &network);
  shared.network = network;
  return status;
}

typedef struct {
  const tv_join_request *request;
  const tv_mpi_module *module;
  const tv_status *problem;
  tv_job *job;
} joining;

static int64_t nanoseconds_of(int64_t timeout) {
  return timeout ? timeout * 1000000 : forever;
}

static tv_status *join(void *context) {
  const joining *state = context;
  const tv_join_request *request = state->request;
  const tv_options *options = request->options;
  tv_job *job = state->job;
  tv_topology_exchange exchange = {.store = request->store,
                                   .attempt = shared.attempt_count++,
                                   .process = (int)options->node_id,
                                   .process_count = (int)options->num_nodes,
                                   .processes_per_root = (int)options->processes_per_root,
                                   .timeout = nanoseconds_of(tv_start_timeout(options)),
                                   .problem = state->problem,
                                   .version = TRIVET_VERSION " (protocol " PROTOCOL ")",
                                   .transport = state->module ? state->module->library : "none"};
  for (int i = 0; i < request->device_count; i++)
    TV_PUSH(&job->arena, &exchange.devices,
            (tv_listed_device){exchange.process, request->devices[i]->kind, request->devices[i]->name});
  tv_timeouts timeouts = {nanoseconds_of(tv_silence_timeout(options)),
                          nanoseconds_of(options->straggler_timeout)};
  TV_TRY(exchange_and_connect(state->module, &exchange, timeouts, job));
  while (job->first_device < job->all_devices.count &&
         job->all_devices.items[job->first_device].process < exchange.process)
    job->first_device++;
  return tv_mpi_transport_create(&(tv_mpi_transport_setup){shared.network, job->all_devices, exchange.process,
                                                           exchange.attempt, timeouts},
                                 &job->transport);
}

tv_status *tv_job_join(const tv_join_request *request, tv_job **out_job) {
  const tv_options *options = request->options;
  *out_job = NULL;
  if (options->node_id >= options->num_nodes)
    return tv_error(TV_INVALID_ARGUMENT, "node_id is %d, but must be less than num_nodes, which is %d",
                    (int)options->node_id, (int)options->num_nodes);
  if (!request->store)
    return tv_error(TV_INVALID_ARGUMENT,
                    "a job of several processes needs the host's key-value store; set kv_get_callback and "
                    "kv_put_callback");
  joining state = {request, .job = calloc(1, sizeof(tv_job))};
  if (!state.job)
    return tv_out_of_memory();
  tv_status *load_failure = tv_load_mpi_module(options, &state.module);
  state.problem = request->problem ? request->problem : load_failure;
  pthread_mutex_lock(&shared.mutex);
  tv_status *status = tv_arena_run(&state.job->arena, join, &state);
  pthread_mutex_unlock(&shared.mutex);
  status = tv_status_first(load_failure, status);
  if (status)
    tv_job_destroy(state.job);
  else
    *out_job = state.job;
  return status;
}

void tv_job_destroy(tv_job *job) {
  if (!job)
    return;
  tv_mpi_transport_destroy(job->transport);
  tv_arena_clear(&job->arena);
  free(job);
}

tv_status *tv_job_barrier(void) {
  return shared.network ? tv_network_barrier(shared.network) : NULL;
}

bool tv_job_uses_mpi(void) {
  return shared.network != NULL;
}

tv_status *tv_job_failure(void) {
  if (shared.absence)
    return tv_status_clone(shared.absence);
  return shared.network ? tv_network_failure(shared.network) : NULL;
}
