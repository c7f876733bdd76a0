// Simulated start-ups against a store in memory. One thread plays all processes, from the last to the first:
// a process that has written its part and must wait lets the next one run.
#include "base/map.h"
#include "cluster/topology_exchange.h"
#include "tests/c/support/backend_fixture.h"

#include <pthread.h>
#include <stdio.h>

enum { MOST_PROCESSES = 4096, NOBODY = -1 };

typedef struct {
  int process_count, processes_per_root;
  int absent, outdated, troubled, miscounting; // processes, or NOBODY
  const char *expected_error;                  // of every process; NULL for success
  tv_arena arena;
  tv_map values;
  int next_process;
  int requests[MOST_PROCESSES];
  size_t most_bytes; // of a value
  int satisfied_count;
} simulation;

typedef struct {
  tv_store store;
  simulation *job;
  int rank;
  bool has_written;
  tv_arena arena;
} process;

static void run_next_process(simulation *job);

static tv_status *put(const tv_store *store, const char *key, const char *value) {
  process *self = (process *)store;
  simulation *job = self->job;
  job->requests[self->rank]++;
  self->has_written = true;
  void **place = tv_map_place(&job->arena, &job->values, key, strlen(key));
  if (*place)
    return tv_error(TV_ALREADY_EXISTS, "%s is set", key);
  *place = tv_arena_string(&job->arena, value, strlen(value));
  job->most_bytes = strlen(value) > job->most_bytes ? strlen(value) : job->most_bytes;
  return NULL;
}

static tv_status *get(const tv_store *store, const char *key, int milliseconds, tv_text *value) {
  (void)milliseconds;
  const process *self = (const process *)store;
  simulation *job = self->job;
  job->requests[self->rank]++;
  while (self->has_written && job->next_process >= 0)
    run_next_process(job);
  const char *found = tv_map_find(&job->values, key, strlen(key));
  if (!found)
    return tv_error(TV_DEADLINE_EXCEEDED, "no such key");
  tv_text_append(value, found, strlen(found));
  return NULL;
}

// Every thousandth process has a second device, with an awkward name.
static bool has_card(int rank) {
  return rank % 1000 == 2;
}

static bool lists_all_devices(const simulation *job, const tv_job_devices *all_devices) {
  const tv_listed_device *next = all_devices->items, *end = next + all_devices->count;
  for (int rank = 0; rank < job->process_count; rank++) {
    if (next == end || next->process != rank || *next++->backend != 'c')
      return false;
    if (has_card(rank) && (next == end || next->process != rank || strcmp(next++->name, "a b c") != 0))
      return false;
  }
  return next == end;
}

static tv_status *join(void *context) {
  process *self = context;
  simulation *job = self->job;
  tv_listed_device devices[] = {{self->rank, "cpu", "a processor"}, {self->rank, "opencl", "a\tb\nc"}};
  tv_status *problem = self->rank == job->troubled ? tv_error(TV_NOT_FOUND, "it has no module") : NULL;
  tv_topology_exchange exchange = {.store = &self->store,
                                   .process = self->rank,
                                   .process_count = job->process_count - (self->rank == job->miscounting),
                                   .processes_per_root = job->processes_per_root,
                                   .problem = problem,
                                   .version = self->rank == job->outdated ? "1.0" : "2.0",
                                   .transport = "an MPI",
                                   .devices = {.items = devices, .count = 1 + has_card(self->rank)}};
  tv_job_devices all_devices;
  tv_status *status = tv_exchange_topology(&self->arena, &exchange, &all_devices);
  tv_status_free(problem);
  job->satisfied_count += job->expected_error
                              ? status && strstr(tv_status_message(status), job->expected_error)
                              : !status && lists_all_devices(job, &all_devices);
  return status;
}

static void run_next_process(simulation *job) {
  process self = {.store = {put, get}, .job = job, .rank = job->next_process--};
  if (self.rank != job->absent)
    tv_status_free(tv_arena_run(&self.arena, join, &self));
  tv_arena_clear(&self.arena);
}

static tv_status *run_processes(void *context) {
  simulation *job = context;
  for (job->next_process = job->process_count - 1; job->next_process >= 0;)
    run_next_process(job);
  return NULL;
}

static void *run_job(void *job) {
  return tv_arena_run(&((simulation *)job)->arena, run_processes, job);
}

static void simulate(simulation *job) {
  pthread_attr_t deep_stack;
  pthread_t thread;
  void *status;
  pthread_attr_init(&deep_stack);
  pthread_attr_setstacksize(&deep_stack, 128 << 20);
  assert_int_equal(pthread_create(&thread, &deep_stack, run_job, job), 0);
  pthread_join(thread, &status);
  pthread_attr_destroy(&deep_stack);
  tv_arena_clear(&job->arena);
  expect_success(status);
  assert_int_equal(job->satisfied_count, job->process_count - (job->absent != NOBODY));
}

static simulation job_of(int process_count, int processes_per_root) {
  return (simulation){.process_count = process_count,
                      .processes_per_root = processes_per_root,
                      .absent = NOBODY,
                      .outdated = NOBODY,
                      .troubled = NOBODY,
                      .miscounting = NOBODY};
}

static void no_process_of_4096_makes_more_than_200_requests(void **state) {
  (void)state;
  tv_options defaults;
  expect_success(tv_options_read(NULL, 0, &defaults));
  simulation job = job_of(MOST_PROCESSES, (int)defaults.processes_per_root);
  tv_options_clear(&defaults);
  simulate(&job);
  int most = 0, total = 0;
  for (int rank = 0; rank < MOST_PROCESSES; rank++) {
    most = job.requests[rank] > most ? job.requests[rank] : most;
    total += job.requests[rank];
  }
  print_message("%d requests, at most %d of one process; the largest value has %zu bytes\n", total, most,
                job.most_bytes);
  assert_in_range(most, 1, 200);
  assert_in_range(total, MOST_PROCESSES, 3 * MOST_PROCESSES);
  assert_in_range(job.most_bytes, 1, 1000);
}

static void any_number_of_processes_meets_under_any_number_of_levels(void **state) {
  (void)state;
  for (int share = 2; share <= 5; share++) {
    for (int count = 2; count <= 28; count++) {
      simulation job = job_of(count, share);
      simulate(&job);
    }
  }
}

static void all_hear_which_rank_is_at_fault(void **state) {
  (void)state;
  for (int rank = 0; rank < 11; rank++) {
    char expected[100];
    simulation absent = job_of(11, 3), outdated = absent, troubled = absent;
    absent.absent = outdated.outdated = troubled.troubled = rank;
    absent.expected_error = outdated.expected_error = troubled.expected_error = expected;
    snprintf(expected, sizeof expected, "rank %d has not joined", rank);
    simulate(&absent);
    snprintf(expected, sizeof expected, "rank %d has another version of Trivet than rank %d: 1.0 against 2.0",
             rank, rank == 0);
    simulate(&outdated);
    snprintf(expected, sizeof expected, "rank %d cannot start: it has no module", rank);
    simulate(&troubled);
  }
}

static void a_root_with_another_count_is_named(void **state) {
  (void)state;
  simulation job = job_of(8, 4);
  job.miscounting = 4;
  job.expected_error = "rank 4 does not describe a job of 8 processes";
  simulate(&job);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(no_process_of_4096_makes_more_than_200_requests),
      cmocka_unit_test(any_number_of_processes_meets_under_any_number_of_levels),
      cmocka_unit_test(all_hear_which_rank_is_at_fault),
      cmocka_unit_test(a_root_with_another_count_is_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
