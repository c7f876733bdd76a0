// Devices that fail, disagree, come late or never come. None of it may hang, nor harm a later run.
#include "tests/c/support/grid_host.h"

#include <pthread.h>
#include <unistd.h>

static void expect_sum(grid_call *made) {
  for (int participant = 0; participant < PARTICIPANTS; participant++)
    expect_output(made, participant, (float[]){100, 104}, 2);
  end_call(made);
}

static void expect_health(PJRT_Client *client) {
  PJRT_LoadedExecutable *sum = compile_grid(client, SUM_OF_ALL(2));
  grid_call made = prepare_call(client, 2);
  made.options.launch_id = 1000;
  start_all(&made, sum);
  expect_sum(&made);
  destroy_executable(sum);
}

static void devices_start_one_by_one_and_meet_by_launch_id(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_LoadedExecutable *sum = compile_grid(where.client, SUM_OF_ALL(2));
  PJRT_LoadedExecutable *shorter = compile_grid(where.client, SUM_OF_ALL(1));
  grid_call first = prepare_call(where.client, 2), second = prepare_call(where.client, 1);
  second.options.launch_id = 5;
  for (int participant = 0; participant < PARTICIPANTS; participant++) {
    start_one(&first, sum, participant);
    start_one(&second, shorter, PARTICIPANTS - 1 - participant);
    if (participant == 0)
      expect_health(where.client);
  }
  expect_sum(&first);
  for (int participant = 0; participant < PARTICIPANTS; participant++)
    expect_output(&second, participant, (float[]){100}, 1);
  end_call(&second);
  destroy_executable(sum);
  destroy_executable(shorter);
  close_place(where);
}

static void a_group_needs_only_its_own_devices(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_LoadedExecutable *sum = compile_grid(where.client, PROGRAM("all_reduce", SUM, ALL, 1, 1));
  grid_call made = prepare_call(where.client, 1);
  start_one(&made, sum, 0);
  start_one(&made, sum, 2);
  expect_output(&made, 0, (float[]){40}, 1);
  expect_output(&made, 2, (float[]){40}, 1);
  end_call(&made);
  destroy_executable(sum);
  close_place(where);
}

static void a_device_that_never_starts_is_named(void **state) {
  place where = open_place(*state, "collective_timeout", "0.05");
  PJRT_LoadedExecutable *sum = compile_grid(where.client, SUM_OF_ALL(2));
  grid_call made = prepare_call(where.client, 2);
  for (int participant = 0; participant < PARTICIPANTS - 1; participant++)
    start_one(&made, sum, participant);
  // On a busy machine the time may also run out between two of those calls.
  for (int participant = 0; participant < PARTICIPANTS - 1; participant++)
    expect_error(outcome(&made, participant), DEADLINE_EXCEEDED, "(model.py:7) lacks device");
  end_call(&made);
  destroy_executable(sum);

  sum = compile_grid(where.client, PROGRAM("all_reduce", SUM, ALL, 2, 2));
  made = prepare_call(where.client, 2);
  made.options.launch_id = 9;
  start_one(&made, sum, 0);
  expect_error(outcome(&made, 0), DEADLINE_EXCEEDED, "lacks device 3, which was not started within 0.05 s");
  end_call(&made);
  destroy_executable(sum);
  expect_health(where.client);
  close_place(where);
}

// The lock keeps one device from starting for many times the timeout, and later runs pass it meanwhile.
static void a_late_input_is_no_timeout(void **state) {
  place where = open_place(*state, "collective_timeout", "0.001");
  PJRT_LoadedExecutable *sum = compile_grid(where.client, SUM_OF_ALL(2));
  grid_call made = prepare_call(where.client, 2);
  lock(made.inputs[2], PJRT_Trivet_LockMode_Write);
  start_all(&made, sum);
  expect_health(where.client);
  usleep(20 * 1000);
  assert_false(is_ready(made.done[0]));
  expect_success(unlock(made.inputs[2]));
  expect_sum(&made);
  destroy_executable(sum);
  close_place(where);
}

// Were it started last, the other might give up before that.
static void a_device_that_the_host_keeps_waiting_is_named(void **state) {
  place where = open_place(*state, "collective_timeout", "0.02");
  PJRT_LoadedExecutable *sum = compile_grid(where.client, PROGRAM("all_reduce", SUM, ALL, 2, 2));
  grid_call made = prepare_call(where.client, 2);
  lock(made.inputs[2], PJRT_Trivet_LockMode_Write);
  start_one(&made, sum, 2);
  start_one(&made, sum, 0);
  expect_error(outcome(&made, 0), DEADLINE_EXCEEDED, "lacks device 3, which still waits for its inputs");
  expect_success(unlock(made.inputs[2]));
  expect_error(outcome(&made, 2), DEADLINE_EXCEEDED, "lacks device 2, which failed");
  end_call(&made);
  destroy_executable(sum);
  close_place(where);
}

// Element 0 of the input is 40 only on the last participant, which is device 1.
#define ON_LAST(there, elsewhere)                                                                            \
  MAIN(1, 1,                                                                                                 \
       "%k = stablehlo.constant dense<40.0> : tensor<f32> "                                                  \
       "%e = stablehlo.reshape %x : (tensor<1xf32>) -> tensor<f32> "                                         \
       "%c = stablehlo.compare EQ, %e, %k : (tensor<f32>, tensor<f32>) -> tensor<i1> "                       \
       "%z = \"stablehlo.if\"(%c) ({" there " stablehlo.return %y : tensor<1xf32>}, {" elsewhere             \
       " stablehlo.return %y : tensor<1xf32>}) : (tensor<i1>) -> tensor<1xf32> "                             \
       "%y = stablehlo.negate %z : tensor<1xf32>")
#define REDUCE_ALL COLLECTIVE("all_reduce", SUM, CHANNEL ALL, 1, 1)

static void devices_that_take_other_branches_are_named(void **state) {
  place where = open_place(*state, "collective_timeout", "0");
  static const struct {
    const char *text, *words;
  } faults[] = {
      {ON_LAST("%y = stablehlo.abs %x : tensor<1xf32>", REDUCE_ALL),
       "lacks device 1, which finished without"},
      {ON_LAST(REDUCE_ALL, REDUCE_ALL), "lacks device 1, which waits at all_"},
      {ON_LAST(REDUCE_ALL, REDUCE_ALL), "disagree on the key"},
  };
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
    PJRT_LoadedExecutable *executable = compile_grid(where.client, faults[i].text);
    grid_call made = prepare_call(where.client, 1);
    start_all(&made, executable);
    for (int participant = 0; participant < PARTICIPANTS - 1; participant++)
      expect_error(outcome(&made, participant), FAILED_PRECONDITION, faults[i].words);
    end_call(&made);
    destroy_executable(executable);
  }
  expect_health(where.client);
  close_place(where);
}

static void devices_that_run_other_programs_are_named(void **state) {
  place where = open_place(*state, NULL, NULL);
  static const struct {
    const char *text;
    int count;
    const char *words;
  } others[] = {
      {SUM_OF_ALL(3), 3, "disagree on its size"},
      {PROGRAM("all_reduce", SUM, GLOBAL GROUPS("[[3, 2, 1, 0]]", "1x4"), 2, 2), 2, "disagree on its group"},
      {PROGRAM("reduce_scatter", SUM, CHANNEL "scatter_dimension = 0 : i64, " ALL, 4, 1), 4,
       "disagree on its key"},
  };
  PJRT_LoadedExecutable *sum = compile_grid(where.client, SUM_OF_ALL(2));
  for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
    PJRT_LoadedExecutable *other = compile_grid(where.client, others[i].text);
    grid_call made = prepare_call(where.client, 2), odd = prepare_call(where.client, others[i].count);
    for (int participant = 0; participant < PARTICIPANTS; participant++)
      start_one(participant ? &made : &odd, participant ? sum : other, participant);
    for (int participant = 0; participant < PARTICIPANTS; participant++)
      expect_error(outcome(participant ? &made : &odd, participant), INVALID_ARGUMENT, others[i].words);
    end_call(&made);
    end_call(&odd);
    destroy_executable(other);
  }
  destroy_executable(sum);
  close_place(where);
}

// One device has no room for the result, and then that result is the input of another run.
static void a_failure_ends_the_others(void **state) {
  enum { LIMIT = 1 << 16 };
  place where = open_place(*state, "memory_limit", "64K");
  PJRT_LoadedExecutable *sum = compile_grid(where.client, SUM_OF_ALL(2));
  grid_call failed = prepare_call(where.client, 2);
  static const float zeros[LIMIT / sizeof(float)];
  PJRT_Buffer *ballast[LIMIT / 64];
  int count = 0;
  // A buffer that is locked stays on its device.
  for (int64_t length = LIMIT / 8; length > 0;) {
    PJRT_Error *error = try_upload_floats(place_of(where.client, 3), zeros, length, &ballast[count]);
    float *values;
    if (!error)
      error = try_lock(ballast[count], PJRT_Trivet_LockMode_Read, &values);
    length /= error ? 2 : 1;
    if (error)
      destroy_buffer(ballast[count--]);
    CALL(Error_Destroy, .error = error);
    count++;
  }
  start_all(&failed, sum);
  expect_error(outcome(&failed, 2), RESOURCE_EXHAUSTED, "");
  expect_error(outcome(&failed, 0), RESOURCE_EXHAUSTED, "(model.py:7) lacks device 3, which failed");
  while (count > 0)
    destroy_buffer(ballast[--count]);

  grid_call next = prepare_call(where.client, 2);
  destroy_buffer(next.inputs[1]);
  next.inputs[1] = failed.outputs[1];
  failed.outputs[1] = NULL;
  start_all(&next, sum);
  expect_error(outcome(&next, 3), RESOURCE_EXHAUSTED, "device 0");
  end_call(&failed);
  end_call(&next);
  destroy_executable(sum);
  expect_health(where.client);
  close_place(where);
}

static void a_refused_call_changes_nothing(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_LoadedExecutable *sum = compile_grid(
      where.client,
      "func.func @main(%x: tensor<2xf32> {tf.aliasing_output = 0 : i32}) -> tensor<2xf32> {" COLLECTIVE(
          "all_reduce", SUM, CHANNEL ALL, 2, 2) " return %y : tensor<2xf32>}");
  grid_call made = prepare_call(where.client, 2), spare = prepare_call(where.client, 2);
  expect_success(CALL(Buffer_Delete, .buffer = made.inputs[3]));
  expect_error(try_start(&made, sum, 0, NULL), INVALID_ARGUMENT, "on device 1: argument 0");
  assert_false(is_deleted(made.inputs[0]));
  expect_error(CALL(LoadedExecutable_Execute, .executable = sum, .num_devices = 3), INVALID_ARGUMENT,
               "runs on 4 devices");

  destroy_buffer(made.inputs[3]);
  made.inputs[3] = spare.inputs[3];
  spare.inputs[3] = NULL;
  start_all(&made, sum);
  assert_true(is_deleted(made.inputs[0]));
  expect_sum(&made);
  end_call(&spare);
  destroy_executable(sum);
  close_place(where);
}

enum { THREADS = 3, ROUNDS = 40 };

typedef struct {
  PJRT_LoadedExecutable *executable;
  grid_call calls[ROUNDS];
} caller;

// Every other call takes the results of the one before, so that some wait for inputs while others do not.
static void *make_calls(void *context) {
  caller *self = context;
  for (int round = 0; round < ROUNDS; round++) {
    grid_call *made = &self->calls[round];
    if (round > 0)
      memcpy(made->inputs, round % 2 ? made[-1].outputs : self->calls[0].inputs, sizeof made->inputs);
    PJRT_Error *error = try_start(made, self->executable, 0, NULL);
    if (error)
      return error;
  }
  return NULL;
}

static void threads_may_share_the_devices(void **state) {
  place where = open_place(*state, NULL, NULL);
  static caller callers[THREADS];
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    callers[i] = (caller){compile_grid(where.client, SUM_OF_ALL(2)), {prepare_call(where.client, 2)}};
  for (int i = 0; i < THREADS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, make_calls, &callers[i]), 0);
  for (int i = 0; i < THREADS; i++) {
    void *error;
    pthread_join(threads[i], &error);
    expect_success(error);
    for (int round = 0; round < ROUNDS; round++) {
      grid_call *made = &callers[i].calls[round];
      for (int participant = 0; participant < PARTICIPANTS; participant++)
        expect_output(made, participant, round % 2 ? (float[]){400, 416} : (float[]){100, 104}, 2);
      if (round > 0)
        memset(made->inputs, 0, sizeof made->inputs);
      end_call(made);
    }
    destroy_executable(callers[i].executable);
  }
  close_place(where);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_GRIDS(devices_start_one_by_one_and_meet_by_launch_id),
      ON_GRIDS(a_group_needs_only_its_own_devices),
      ON_GRIDS(a_device_that_never_starts_is_named),
      ON_GRIDS(a_late_input_is_no_timeout),
      ON_GRIDS(a_device_that_the_host_keeps_waiting_is_named),
      ON_GRIDS(devices_that_take_other_branches_are_named),
      ON_GRIDS(devices_that_run_other_programs_are_named),
      ON_GRIDS(a_failure_ends_the_others),
      ON_GRIDS(a_refused_call_changes_nothing),
      ON_GRIDS(threads_may_share_the_devices),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
