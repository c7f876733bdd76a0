// Turns each collective of a run into an exchange, under keys that every process computes without
// communication: a run is identified by its set of processes and a sequence number, and an exchange by its
// channel, its group and a sequence number within the run.
#include "cluster/mpi_transport.h"

#include "cluster/algorithms.h"
#include "cluster/mpi_loader.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
  tv_transport base;
  tv_mpi_transport_setup setup;
  tv_scratch_pool pool;
  pthread_mutex_t mutex; // of the fields below, and of the sessions
  tv_arena arena;
  tv_map communicators;
} mpi_transport;

typedef struct started_exchange {
  tv_exchange exchange;
  tv_numbers participants; // of this process, that have not yet waited for it
  struct started_exchange *next;
} started_exchange;

// What a run knows of one collective in one group.
typedef struct {
  const tv_communicator *communicator;
  int64_t name[3]; // the channel, the group's first participant, and how often it has come up
} recurring_collective;

typedef struct {
  mpi_transport *transport;
  const tv_assignment *assignment;
  tv_run_stamp stamp;
  tv_arena arena;
  tv_map collectives;
  started_exchange *started;
} session;

typedef struct {
  mpi_transport *transport;
  const int *processes;
  int size;
  tv_communicator *communicator;
} lookup;

static tv_status *look_up(void *context) {
  lookup *job = context;
  mpi_transport *transport = job->transport;
  job->communicator = tv_find_communicator(&transport->arena, &transport->communicators, job->processes,
                                           job->size, transport->setup.process);
  return NULL;
}

// The caller holds the mutex, and runs under the session's arena.
static tv_communicator *communicator_of(session *run, const int *processes, int size) {
  lookup job = {run->transport, processes, size, NULL};
  tv_status *status = tv_arena_run(&run->transport->arena, look_up, &job);
  if (status)
    tv_arena_escape(&run->arena, status);
  return job.communicator;
}

static int process_of(const session *run, int64_t participant) {
  return run->transport->setup.all_devices.items[run->assignment->device_ids[participant]].process;
}

static tv_status *number_run(void *context) {
  session *run = context;
  int count = tv_participant_count(run->assignment);
  int *processes = TV_NEW_ARRAY(&run->arena, int, count);
  for (int participant = 0; participant < count; participant++)
    processes[participant] = process_of(run, participant);
  const tv_communicator *participants = communicator_of(run, processes, count);
  for (int party = 0; party < participants->parties.count; party++)
    processes[party] = participants->parties.items[party].process;
  tv_communicator *parties = communicator_of(run, processes, participants->parties.count);
  uint64_t name[] = {(uint64_t)run->transport->setup.attempt, parties->hash, parties->run_count++};
  run->stamp.number = tv_hash_bytes(name, sizeof name);
  return NULL;
}

static tv_status *run_locked(session *run, tv_status *(*work)(void *context), void *context) {
  pthread_mutex_lock(&run->transport->mutex);
  tv_status *status = tv_arena_run(&run->arena, work, context);
  pthread_mutex_unlock(&run->transport->mutex);
  return status;
}

static void free_exchange(started_exchange *started) {
  tv_exchange_clear(&started->exchange);
  free(started);
}

// Exchanges are left over only when the job is aborted, and then the network no longer uses them.
static void close_session(void *handle) {
  session *run = handle;
  for (started_exchange *next; run->started; run->started = next) {
    next = run->started->next;
    free_exchange(run->started);
  }
  tv_network_count_runs(run->transport->setup.network, -1);
  tv_arena_clear(&run->arena);
  free(run);
}

static tv_status *open_session(tv_transport *base, const tv_assignment *assignment, const char *name,
                               uint64_t program_hash, void **out_session) {
  mpi_transport *transport = (mpi_transport *)base;
  if (!transport->setup.network)
    return tv_error(
        TV_FAILED_PRECONDITION,
        "%s moves data between processes, which takes MPI, but neither mpirun nor srun started this "
        "job; " TV_HOW_TO_GET_MPI ", and then start the job with one of those",
        name);
  session *run = malloc(sizeof *run);
  if (!run)
    return tv_out_of_memory();
  *run = (session){.transport = transport, .assignment = assignment, .stamp.fingerprint = program_hash};
  snprintf(run->stamp.name, sizeof run->stamp.name, "%s", name);
  tv_network_count_runs(transport->setup.network, 1);
  tv_status *status = run_locked(run, number_run, run);
  if (status)
    close_session(run);
  else
    *out_session = run;
  return status;
}

typedef struct {
  session *run;
  tv_exchange_writer writer;
  started_exchange *started;
} preparation;

static tv_status *name_exchange(void *context) {
  preparation *job = context;
  session *run = job->run;
  const tv_collective_group *group = &job->writer.instance->group;
  recurring_collective first = {.name = {job->writer.instance->collective.channel, group->participants[0]}};
  recurring_collective **known =
      (recurring_collective **)tv_map_place(&run->arena, &run->collectives, first.name, sizeof first.name);
  if (!*known) {
    int *processes = TV_NEW_ARRAY(&run->arena, int, group->size);
    for (int rank = 0; rank < group->size; rank++)
      processes[rank] = process_of(run, group->participants[rank]);
    first.communicator = communicator_of(run, processes, group->size);
    *known = TV_COPY_ARRAY(&run->arena, recurring_collective, &first, 1);
  }
  (*known)->name[2]++;
  job->writer.communicator = (*known)->communicator;
  job->writer.exchange->key = tv_hash_bytes((*known)->name, sizeof first.name);
  return NULL;
}

static tv_status *write_exchange(void *context) {
  preparation *job = context;
  const tv_exchange_writer *writer = &job->writer;
  const tv_numbers *ranks = &tv_own_party(writer->communicator)->ranks;
  for (int i = 0; i < ranks->count; i++)
    TV_PUSH(&writer->exchange->arena, &job->started->participants,
            (int)writer->instance->group.participants[ranks->items[i]]);
  switch (writer->instance->collective.kind) {
  case TV_ALL_REDUCE:
    tv_write_all_reduce(writer);
    break;
  case TV_REDUCE_SCATTER:
    tv_write_reduce_scatter(writer);
    break;
  case TV_ALL_GATHER:
    tv_write_all_gather(writer);
    break;
  case TV_ALL_TO_ALL:
    tv_write_all_to_all(writer);
    break;
  case TV_PERMUTE:
  case TV_BROADCAST:
    tv_write_permute(writer);
    break;
  case TV_RAGGED_ALL_TO_ALL: {
    tv_network *network = job->run->transport->setup.network;
    tv_collective_instance with_tables = tv_write_ragged_tables(writer);
    tv_network_start(network, writer->exchange);
    TV_TRY(tv_network_finish(network, writer->exchange));
    return tv_write_ragged_rows(writer, &with_tables);
  }
  }
  return NULL;
}

static tv_status *start_exchange(void *handle, const tv_collective_instance *instance) {
  session *run = handle;
  mpi_transport *transport = run->transport;
  started_exchange *started = malloc(sizeof *started);
  if (!started)
    return tv_out_of_memory();
  *started = (started_exchange){.exchange = {.pool = &transport->pool,
                                             .run = run->stamp,
                                             .name = tv_collective_name(instance->collective.kind),
                                             .timeouts = transport->setup.timeouts}};
  preparation job = {run, {.exchange = &started->exchange, .instance = instance}, started};
  tv_status *status = run_locked(run, name_exchange, &job);
  if (!status)
    status = tv_arena_run(&started->exchange.arena, write_exchange, &job);
  if (status) {
    free_exchange(started);
    return status;
  }
  tv_network_start(transport->setup.network, &started->exchange);
  pthread_mutex_lock(&transport->mutex);
  started->next = run->started;
  run->started = started;
  pthread_mutex_unlock(&transport->mutex);
  return NULL;
}

static void progress_in_background(void *handle) {
  tv_network_progress_in_background(((session *)handle)->transport->setup.network);
}

static int *place_of(const started_exchange *started, int participant) {
  for (int i = 0; i < started->participants.count; i++)
    if (started->participants.items[i] == participant)
      return &started->participants.items[i];
  return NULL;
}

// The caller holds the mutex.
static void remove_participant(session *run, started_exchange *started, int participant) {
  int *place = place_of(started, participant);
  *place = started->participants.items[--started->participants.count];
  if (started->participants.count)
    return;
  started_exchange **link = &run->started;
  while (*link != started)
    link = &(*link)->next;
  *link = started->next;
  free_exchange(started);
}

static tv_status *finish_exchanges(void *handle, int participant) {
  session *run = handle;
  mpi_transport *transport = run->transport;
  tv_status *status = NULL;
  pthread_mutex_lock(&transport->mutex);
  for (started_exchange *started = run->started; started && !status;) {
    if (!place_of(started, participant)) {
      started = started->next;
      continue;
    }
    pthread_mutex_unlock(&transport->mutex);
    status = tv_network_finish(transport->setup.network, &started->exchange);
    pthread_mutex_lock(&transport->mutex);
    remove_participant(run, started, participant);
    started = run->started;
  }
  pthread_mutex_unlock(&transport->mutex);
  return status;
}

static void report_failure(void *handle, int participant, const tv_status *failure) {
  const session *run = handle;
  const tv_mpi_transport_setup *setup = &run->transport->setup;
  tv_network_abort(setup->network,
                   tv_error(TV_ABORTED, "rank %d has failed in %s, on device %d: %s", setup->process,
                            run->stamp.name, run->assignment->device_ids[participant],
                            tv_status_message(failure)));
}

static void count_workers(tv_transport *base, int change) {
  tv_network *network = ((mpi_transport *)base)->setup.network;
  if (network)
    tv_network_count_workers(network, change);
}

tv_status *tv_mpi_transport_create(const tv_mpi_transport_setup *setup, tv_transport **out_transport) {
  mpi_transport *transport = malloc(sizeof *transport);
  *out_transport = (tv_transport *)transport;
  if (!transport)
    return tv_out_of_memory();
  *transport = (mpi_transport){.base = {.open = open_session,
                                        .start = start_exchange,
                                        .progress_in_background = progress_in_background,
                                        .finish = finish_exchanges,
                                        .report_failure = report_failure,
                                        .count_workers = count_workers,
                                        .close = close_session},
                               .setup = *setup};
  pthread_mutex_init(&transport->mutex, NULL);
  pthread_mutex_init(&transport->pool.mutex, NULL);
  return NULL;
}

void tv_mpi_transport_destroy(tv_transport *base) {
  mpi_transport *transport = (mpi_transport *)base;
  if (!transport)
    return;
  tv_scratch_pool_clear(&transport->pool);
  tv_arena_clear(&transport->arena);
  pthread_mutex_destroy(&transport->pool.mutex);
  pthread_mutex_destroy(&transport->mutex);
  free(transport);
}
