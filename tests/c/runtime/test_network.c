// Collectives and faults between processes, which threads play, over an MPI in memory.
#include "cluster/mpi_transport.h"
#include "tests/c/support/backend_fixture.h"
#include "tests/c/support/fake_mpi.h"

#include <stdio.h>

enum { MOST_PARTICIPANTS = 24, MOST_OPERANDS = 8, NOBODY = -1 };

static const int64_t second = 1000000000;

// One group of all participants, in which a participant's rank is its number. Arrays hold u32.
typedef struct {
  int process_count, size;
  tv_collective_kind kind;
  int operand_count;
  int64_t part_lengths[MOST_OPERANDS];
  tv_timeouts timeouts;
  int stopped, dead, stalled, deviant, failing; // processes, or NOBODY
  int slow, leaving;                            // likewise: one comes late, and one skips the program

  tv_listed_device devices[MOST_PARTICIPANTS];
  int device_ids[MOST_PARTICIPANTS];
  int64_t participants[MOST_PARTICIPANTS], sources[MOST_PARTICIPANTS];
  tv_plan_array arrays[2 * MOST_OPERANDS];
  void *data[MOST_PARTICIPANTS][2 * MOST_OPERANDS];
  pthread_barrier_t all_done;
} trial;

typedef struct {
  trial *job;
  int process;
  pthread_t thread;
  tv_status *status;
} player;

static trial trial_of(int process_count, int size, tv_collective_kind kind, int64_t part_length) {
  return (trial){.process_count = process_count,
                 .size = size,
                 .kind = kind,
                 .operand_count = 1,
                 .part_lengths = {part_length},
                 .timeouts = {300 * second, 300 * second},
                 .stopped = NOBODY,
                 .dead = NOBODY,
                 .stalled = NOBODY,
                 .deviant = NOBODY,
                 .failing = NOBODY,
                 .slow = NOBODY,
                 .leaving = NOBODY};
}

static uint32_t operand_at(int64_t rank, int array, int64_t index) {
  return (uint32_t)(rank + 1) * 2654435761U * (uint32_t)(2 * index + 1) + (uint32_t)array;
}

static uint32_t result_at(const trial *job, int rank, int array, int64_t index) {
  int64_t length = job->part_lengths[array];
  uint32_t sum = 0;
  switch (job->kind) {
  case TV_ALL_REDUCE:
  case TV_REDUCE_SCATTER:
    for (int other = 0; other < job->size; other++)
      sum += operand_at(other, array, job->kind == TV_ALL_REDUCE ? index : rank * length + index);
    return sum;
  case TV_ALL_GATHER:
    return operand_at(index / length, array, index % length);
  case TV_ALL_TO_ALL:
    return operand_at(index / length, array, rank * length + index % length);
  default:
    return job->sources[rank] < 0 ? 0 : operand_at(job->sources[rank], array, index);
  }
}

static void provide_array(trial *job, int index, bool has_all_parts) {
  int array = index % job->operand_count;
  int64_t length = job->part_lengths[array] * (has_all_parts ? job->size : 1);
  job->arrays[index] = (tv_plan_array){.element = TV_U32, .bytes = 4 * length};
  for (int rank = 0; rank < job->size; rank++) {
    uint32_t *values = job->data[rank][index] = malloc(4 * (size_t)length);
    for (int64_t i = 0; i < length; i++)
      values[i] = index == array ? operand_at(rank, array, i) : 77;
  }
}

// Participants are dealt to the processes in turn and backwards, so that ranks and processes have different
// orders.
static void prepare(trial *job) {
  for (int rank = 0; rank < job->size; rank++) {
    job->devices[rank].process = (job->size - 1 - rank) % job->process_count;
    job->participants[rank] = job->device_ids[rank] = rank;
    job->sources[rank] = job->kind == TV_BROADCAST ? 0 : rank - 1;
  }
  for (int array = 0; array < job->operand_count; array++) {
    provide_array(job, array, job->kind == TV_REDUCE_SCATTER || job->kind == TV_ALL_TO_ALL);
    provide_array(job, job->operand_count + array, job->kind == TV_ALL_GATHER || job->kind == TV_ALL_TO_ALL);
  }
}

static tv_status *exchange_in(const player *self, tv_transport *transport, void *session) {
  trial *job = self->job;
  void *const *data[MOST_PARTICIPANTS] = {0};
  for (int rank = 0; rank < job->size; rank++)
    data[rank] = job->devices[rank].process == self->process ? job->data[rank] : NULL;
  tv_host_call call = {.arrays = {.items = job->arrays, .count = 2 * job->operand_count},
                       .operand_count = job->operand_count};
  tv_collective_instance instance = {
      .call = &call,
      .collective = {.kind = job->kind, .reducer = TV_REDUCER_ADD, .sources = job->sources},
      .group = {job->participants, job->size},
      .data = data};
  TV_TRY(transport->start(session, &instance));
  transport->progress_in_background(session);
  for (int rank = 0; rank < job->size; rank++)
    if (data[rank])
      TV_TRY(transport->finish(session, rank));
  return NULL;
}

static tv_status *run_program(const player *self, tv_transport *transport) {
  const trial *job = self->job;
  tv_assignment assignment = {1, job->size, job->device_ids};
  bool deviates = self->process == job->deviant;
  void *session;
  TV_TRY(transport->open(transport, &assignment, deviates ? "odd" : "usual", deviates, &session));
  tv_status *status =
      self->process == job->failing ? tv_out_of_memory() : exchange_in(self, transport, session);
  if (!status)
    status = exchange_in(self, transport, session);
  if (status)
    transport->report_failure(session, 0, status);
  transport->close(session);
  return status;
}

static void *play(void *context) {
  player *self = context;
  trial *job = self->job;
  int process = self->process;
  tv_mpi_transport_setup setup = {.all_devices = {.items = job->devices, .count = job->size},
                                  .process = process,
                                  .timeouts = job->timeouts};
  tv_transport *transport = NULL;
  self->status = tv_network_create(&fake_mpi, process, job->process_count,
                                   (tv_timeouts){300 * second, 300 * second}, &setup.network);
  if (!self->status)
    self->status = tv_mpi_transport_create(&setup, &transport);
  if (process == job->slow)
    nanosleep(&(struct timespec){.tv_sec = 2}, NULL);
  bool takes_part = process != job->stopped && process != job->dead && process != job->stalled;
  if (!self->status && takes_part && process != job->leaving)
    self->status = run_program(self, transport);
  if (!self->status && takes_part)
    self->status = tv_network_barrier(setup.network);
  pthread_barrier_wait(&job->all_done);
  if (tv_network_leave(setup.network, true, 0))
    tv_network_destroy(setup.network);
  pthread_barrier_wait(&job->all_done);
  tv_mpi_transport_destroy(transport);
  return NULL;
}

static void run_trial(trial *job, player *players) {
  prepare(job);
  pthread_barrier_init(&job->all_done, NULL, (unsigned)job->process_count);
  for (int process = 0; process < job->process_count; process++)
    fake.worlds[process] = (tv_mpi_world){process, process == job->stopped, process == job->dead};
  for (int process = 0; process < job->process_count; process++) {
    players[process] = (player){.job = job, .process = process};
    assert_int_equal(pthread_create(&players[process].thread, NULL, play, &players[process]), 0);
  }
  for (int process = 0; process < job->process_count; process++)
    pthread_join(players[process].thread, NULL);
  pthread_barrier_destroy(&job->all_done);
  fake_reset();
}

static void free_arrays(const trial *job) {
  for (int rank = 0; rank < job->size; rank++)
    for (int i = 0; i < 2 * job->operand_count; i++)
      free(job->data[rank][i]);
}

static void expect_results(trial job) {
  player players[FAKE_MOST_PROCESSES] = {0};
  run_trial(&job, players);
  for (int process = 0; process < job.process_count; process++)
    expect_success(players[process].status);
  for (int rank = 0; rank < job.size; rank++) {
    for (int array = 0; array < job.operand_count; array++) {
      const uint32_t *result = job.data[rank][job.operand_count + array];
      for (int64_t i = 0; i < job.arrays[job.operand_count + array].bytes / 4; i++)
        if (result[i] != result_at(&job, rank, array, i))
          fail_msg("%s of %d participants in %d processes is wrong in rank %d, array %d, element %d",
                   tv_collective_name(job.kind), job.size, job.process_count, rank, array, (int)i);
    }
  }
  free_arrays(&job);
}

static void every_kind_gives_the_right_results(void **state) {
  (void)state;
  static const int shapes[][2] = {{2, 2}, {2, 5}, {3, 3}, {4, 4}, {4, 8}, {6, 7}, {7, 7}, {12, 12}};
  for (tv_collective_kind kind = TV_ALL_REDUCE; kind <= TV_BROADCAST; kind++) {
    for (int i = 0; i < TV_COUNT_OF(shapes); i++) {
      expect_results(trial_of(shapes[i][0], shapes[i][1], kind, 3));
      if (kind == TV_ALL_REDUCE || shapes[i][1] < 6)
        expect_results(trial_of(shapes[i][0], shapes[i][1], kind, 17001));
    }
  }
}

static void long_arrays_go_in_pieces(void **state) {
  (void)state;
  expect_results(trial_of(2, 3, TV_ALL_REDUCE, TV_LANE_COUNT * TV_PIECE_BYTES / 8 + 1));
  expect_results(trial_of(2, 3, TV_REDUCE_SCATTER, TV_PIECE_BYTES / 8 + 1));
  expect_results(trial_of(2, 2, TV_PERMUTE, TV_LARGEST_TRANSFER / 4 + 1));
}

static void small_operands_of_an_all_reduce_travel_together(void **state) {
  (void)state;
  trial job = trial_of(3, 4, TV_ALL_REDUCE, 0);
  job.operand_count = MOST_OPERANDS;
  memcpy(job.part_lengths, (int64_t[MOST_OPERANDS]){1, 40000, 32768, 32768, 5, 32768, 32768, 9},
         sizeof job.part_lengths);
  expect_results(job);
}

// In a job of six, most processes wait for the culprit only by way of others.
static void expect_blame(trial job, int culprit, const char *words) {
  player players[FAKE_MOST_PROCESSES] = {0};
  char name[16];
  snprintf(name, sizeof name, "rank %d", culprit);
  run_trial(&job, players);
  for (int process = 0; process < job.process_count; process++) {
    const char *message = players[process].status ? tv_status_message(players[process].status) : "success";
    if (process != culprit && (!strstr(message, name) || !strstr(message, words)))
      fail_msg("rank %d ends with: %s", process, message);
    tv_status_free(players[process].status);
  }
  free_arrays(&job);
}

static trial impatient_trial(void) {
  trial job = trial_of(6, 6, TV_ALL_REDUCE, 100);
  job.timeouts.silence = second / 5;
  return job;
}

static void a_stopped_rank_is_named(void **state) {
  (void)state;
  trial job = impatient_trial();
  job.stopped = 4;
  expect_blame(job, 4, "rank 4 does not answer");
}

static void a_slow_rank_is_waited_for(void **state) {
  (void)state;
  trial job = impatient_trial();
  job.slow = 2;
  expect_results(job);
}

static void a_rank_that_skips_a_program_is_in_a_deadlock(void **state) {
  (void)state;
  trial job = impatient_trial();
  job.leaving = 1;
  expect_blame(job, 1, "in the end of the job");
}

static void a_straggler_is_named_if_there_is_a_limit(void **state) {
  (void)state;
  trial job = impatient_trial();
  job.stalled = 5;
  job.timeouts.straggler = second / 2;
  expect_blame(job, 5, "rank 5 has not arrived");
}

static void a_dead_rank_is_named(void **state) {
  (void)state;
  trial job = trial_of(6, 6, TV_ALL_REDUCE, 100);
  job.dead = 3;
  expect_blame(job, 3, "rank 3 cannot be reached");
}

static void a_rank_with_another_program_is_named(void **state) {
  (void)state;
  trial job = trial_of(6, 6, TV_ALL_REDUCE, 100);
  job.deviant = 2;
  expect_blame(job, 2, "runs another program");
}

static void a_rank_that_fails_says_why(void **state) {
  (void)state;
  trial job = trial_of(6, 6, TV_ALL_REDUCE, 100);
  job.failing = 1;
  expect_blame(job, 1, "rank 1 has failed in usual");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_kind_gives_the_right_results),
      cmocka_unit_test(long_arrays_go_in_pieces),
      cmocka_unit_test(small_operands_of_an_all_reduce_travel_together),
      cmocka_unit_test(a_stopped_rank_is_named),
      cmocka_unit_test(a_slow_rank_is_waited_for),
      cmocka_unit_test(a_rank_that_skips_a_program_is_in_a_deadlock),
      cmocka_unit_test(a_straggler_is_named_if_there_is_a_limit),
      cmocka_unit_test(a_dead_rank_is_named),
      cmocka_unit_test(a_rank_with_another_program_is_named),
      cmocka_unit_test(a_rank_that_fails_says_why),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
