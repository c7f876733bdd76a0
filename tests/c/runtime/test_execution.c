// Compiling and running programs, with donation, locks and mixed devices, through PJRT alone.
#include "tests/c/support/pjrt_host.h"

#include <pthread.h>
#include <stdlib.h>

#define SUM_INTO(attributes)                                                                                 \
  "func.func @main(%a: tensor<4xf32>" attributes ", %b: tensor<4xf32>) -> tensor<4xf32> {\n"                 \
  "  %sum = stablehlo.add %a, %b : tensor<4xf32>\n"                                                          \
  "  return %sum : tensor<4xf32>\n"                                                                          \
  "}\n"
static const char sum[] = SUM_INTO("");
static const char sum_in_place[] = SUM_INTO(" {tf.aliasing_output = 0 : i32}");

static const char sum_and_product[] =
    "func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {\n"
    "  %sum = stablehlo.add %a, %b : tensor<4xf32>\n"
    "  %product = stablehlo.multiply %a, %b : tensor<4xf32>\n"
    "  return %sum, %product : tensor<4xf32>, tensor<4xf32>\n"
    "}\n";

// Doubles all until the first reaches 100. The compiler cannot know how long that takes.
static const char doubling[] =
    "func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {\n"
    "  %limit = stablehlo.constant dense<100.0> : tensor<f32>\n"
    "  %last = stablehlo.while(%x = %a) : tensor<4xf32> cond {\n"
    "    %head = stablehlo.slice %x [0:1] : (tensor<4xf32>) -> tensor<1xf32>\n"
    "    %first = stablehlo.reshape %head : (tensor<1xf32>) -> tensor<f32>\n"
    "    %low = stablehlo.compare LT, %first, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>\n"
    "    stablehlo.return %low : tensor<i1>\n"
    "  } do {\n"
    "    %twice = stablehlo.add %x, %x : tensor<4xf32>\n"
    "    stablehlo.return %twice : tensor<4xf32>\n"
    "  }\n"
    "  return %last : tensor<4xf32>\n"
    "}\n";

static PJRT_Buffer *execute(PJRT_LoadedExecutable *executable, PJRT_Buffer *first, PJRT_Buffer *second) {
  call made = {.executable = executable, .arguments = {first, second}};
  expect_success(try_execute(&made));
  return made.outputs[0];
}

static uintptr_t address_of(PJRT_Buffer *buffer) {
  return ASK(Buffer_UnsafePointer, buffer_pointer, .buffer = buffer);
}

static bool buffer_is_ready(PJRT_Buffer *buffer) {
  PJRT_Event *event = ASK(Buffer_ReadyEvent, event, .buffer = buffer);
  bool answer = is_ready(event);
  expect_success(CALL(Event_Destroy, .event = event));
  return answer;
}

// What most tests start from: a program and two arguments on the first device.
typedef struct {
  place where;
  PJRT_LoadedExecutable *executable;
  PJRT_Buffer *a, *b;
} bench;

static bench open_bench(const char *devices, const char *text) {
  place where = open_place(devices, NULL, NULL);
  return (bench){where, compile(where, text), upload_floats(where, FOUR(1, 2, 3, 4), 4),
                 upload_floats(where, FOUR(10, 20, 30, 40), 4)};
}

static void close_bench(bench used) {
  destroy_buffer(used.a);
  destroy_buffer(used.b);
  destroy_executable(used.executable);
  assert_int_equal(bytes_in_use(used.where), 0);
  close_place(used.where);
}

// Also destroys the buffer.
static void expect_output(PJRT_Buffer *buffer, const float *expected) {
  expect_four(buffer, expected);
  destroy_buffer(buffer);
}

static void a_small_cpu_program_is_done_when_the_call_returns(void **state) {
  (void)state;
  bench on = open_bench("cpu", sum);
  PJRT_Buffer *result = execute(on.executable, on.a, on.b);
  assert_true(buffer_is_ready(result));
  expect_output(result, FOUR(11, 22, 33, 44));
  expect_output(execute(on.executable, on.a, on.a), FOUR(2, 4, 6, 8));
  close_bench(on);
}

static void queued_work_outlives_its_handles(void **state) {
  bench on = open_bench(*state, sum);
  PJRT_LoadedExecutable *loop = compile(on.where, doubling);
  PJRT_Buffer *seed = upload_floats(on.where, FOUR(1, 2, 3, 4), 4);
  lock(seed, PJRT_Trivet_LockMode_Write);
  PJRT_Buffer *doubled = execute(loop, seed, NULL);
  PJRT_Buffer *result = execute(on.executable, doubled, on.b);
  expect_success(CALL(LoadedExecutable_Delete, .executable = loop));
  expect_error(try_execute(&(call){.executable = loop, .arguments = {on.a}}), FAILED_PRECONDITION, "deleted");
  destroy_executable(loop);
  destroy_buffer(doubled);
  destroy_buffer(seed);
  expect_output(result, FOUR(138, 276, 414, 552));
  close_bench(on);
}

static void an_executable_describes_its_outputs(void **state) {
  bench on = open_bench(*state, sum_and_product);
  PJRT_Executable *described =
      ASK(LoadedExecutable_GetExecutable, executable, .loaded_executable = on.executable);
  close_bench(on);
  assert_int_equal(ASK(Executable_NumOutputs, num_outputs, .executable = described), 2);
  assert_int_equal(ASK(Executable_OutputElementTypes, output_types, .executable = described)[1],
                   PJRT_Buffer_Type_F32);
  assert_int_equal(ASK(Executable_OutputDimensions, dims, .executable = described)[1], 4);
  assert_true(ASK(Executable_SizeOfGeneratedCodeInBytes, size_in_bytes, .executable = described) > 0);
  expect_success(CALL(Executable_Destroy, .executable = described));
}

static void donation_reuses_the_arguments_memory(void **state) {
  bench on = open_bench(*state, sum_in_place);
  uintptr_t address = address_of(on.a);
  PJRT_Buffer *result = execute(on.executable, on.a, on.b);
  assert_true(is_deleted(on.a));
  assert_false(is_deleted(on.b));
  assert_int_equal(address_of(result), address);
  expect_output(result, FOUR(11, 22, 33, 44));
  expect_error(try_execute(&(call){.executable = on.executable, .arguments = {on.a, on.b}}), INVALID_ARGUMENT,
               "argument 0");
  close_bench(on);
}

static void the_host_can_withhold_a_donation(void **state) {
  bench on = open_bench(*state, sum_in_place);
  call made = {.executable = on.executable,
               .arguments = {on.a, on.b},
               .options = {sizeof(PJRT_ExecuteOptions), .non_donatable_input_indices = (int64_t[]){0},
                           .num_non_donatable_input_indices = 1}};
  expect_success(try_execute(&made));
  expect_output(made.outputs[0], FOUR(11, 22, 33, 44));
  expect_four(on.a, FOUR(1, 2, 3, 4));

  made.options.non_donatable_input_indices = (int64_t[]){2};
  expect_error(try_execute(&made), INVALID_ARGUMENT, "no argument 2");
  // To an older host, those fields are somebody else's bytes.
  made.options.struct_size = PJRT_STRUCT_SIZE(PJRT_ExecuteOptions, launch_id);
  expect_success(try_execute(&made));
  assert_true(is_deleted(on.a));
  expect_output(made.outputs[0], FOUR(11, 22, 33, 44));
  close_bench(on);
}

static void a_refused_donation_loses_nothing(void **state) {
  bench on = open_bench(*state, sum_in_place);
  expect_error(try_execute(&(call){.executable = on.executable, .arguments = {on.a, on.a}}), INVALID_ARGUMENT,
               "same buffer");
  lock(on.a, PJRT_Trivet_LockMode_Read);
  expect_error(try_execute(&(call){.executable = on.executable, .arguments = {on.a, on.b}}),
               FAILED_PRECONDITION, "locked");
  expect_success(unlock(on.a));
  expect_output(execute(on.executable, on.a, on.b), FOUR(11, 22, 33, 44));
  close_bench(on);
}

static void donation_leaves_an_external_reference_intact(void **state) {
  (void)state;
  bench on = open_bench("cpu", sum_in_place);
  expect_success(CALL(Buffer_IncreaseExternalReferenceCount, .buffer = on.a));
  const float *view = ASK(Buffer_OpaqueDeviceMemoryDataPointer, device_memory_ptr, .buffer = on.a);
  expect_output(execute(on.executable, on.a, on.b), FOUR(11, 22, 33, 44));
  assert_true(is_deleted(on.a));
  assert_memory_equal(view, FOUR(1, 2, 3, 4), 4 * sizeof(float));
  close_bench(on);
}

static void donation_waits_for_earlier_readers(void **state) {
  bench on = open_bench(*state, sum_in_place);
  PJRT_LoadedExecutable *reader = compile(on.where, sum);
  PJRT_Buffer *gate = upload_floats(on.where, FOUR(0, 0, 0, 0), 4);
  lock(gate, PJRT_Trivet_LockMode_Write);
  PJRT_Buffer *earlier = execute(reader, on.a, gate);
  PJRT_Buffer *later = execute(on.executable, on.a, on.b);
  assert_false(buffer_is_ready(later));
  expect_success(unlock(gate));
  expect_output(earlier, FOUR(1, 2, 3, 4));
  expect_output(later, FOUR(11, 22, 33, 44));
  destroy_buffer(gate);
  destroy_executable(reader);
  close_bench(on);
}

static void a_lock_holds_up_only_the_work_that_needs_it(void **state) {
  enum { CHAIN = 100 }; // more than a device lets a host run ahead while it is busy
  bench on = open_bench(*state, sum);
  float *values = lock(on.a, PJRT_Trivet_LockMode_Write);
  PJRT_Buffer *total = execute(on.executable, on.a, on.a);
  for (int i = 2; i < CHAIN; i++) {
    PJRT_Buffer *next = execute(on.executable, total, on.a);
    destroy_buffer(total);
    total = next;
  }
  expect_output(execute(on.executable, on.b, on.b), FOUR(20, 40, 60, 80));
  assert_false(buffer_is_ready(total));
  values[0] = 5;
  expect_success(unlock(on.a));
  assert_memory_equal(lock(total, PJRT_Trivet_LockMode_Read), FOUR(500, 200, 300, 400), 4 * sizeof(float));
  destroy_buffer(total);
  close_bench(on);
}

static void programs_run_where_the_host_says(void **state) {
  (void)state;
  place first = open_place("cpu:2,opencl:0", NULL, NULL);
  PJRT_LoadedExecutable *executable = compile(place_of(first.client, 1), sum);
  for (int id = 0; id < 3; id++) {
    place where = place_of(first.client, id);
    PJRT_Buffer *argument = upload_floats(where, FOUR(id, 1, 2, 3), 4);
    call made = {
        .executable = executable, .arguments = {argument, argument}, .device = id == 1 ? NULL : where.device};
    expect_success(try_execute(&made));
    assert_ptr_equal(ASK(Buffer_Device, device, .buffer = made.outputs[0]), where.device);
    expect_output(made.outputs[0], FOUR(2 * id, 2, 4, 6));
    destroy_buffer(argument);
  }
  destroy_executable(executable);
  close_place(first);
}

static PJRT_Trivet_OutputDevices output_devices(PJRT_Device *const *devices, size_t count) {
  return (PJRT_Trivet_OutputDevices){
      {sizeof(PJRT_Trivet_OutputDevices), PJRT_Extension_Type_Trivet_OutputDevices, NULL}, devices, count};
}

static void the_cpu_works_on_opencl_buffers(void **state) {
  (void)state;
  bench on = open_bench("opencl:0,cpu", sum_and_product);
  place cpu = place_of(on.where.client, 1);
  PJRT_Device *devices[] = {on.where.device, NULL};
  PJRT_Trivet_OutputDevices wish = output_devices(devices, 2);
  call made = {
      .executable = on.executable, .arguments = {on.a, on.b}, .device = cpu.device, .output_devices = &wish};
  expect_success(try_execute(&made));
  PJRT_Buffer *on_opencl = made.outputs[0], *on_cpu = made.outputs[1];
  assert_ptr_equal(ASK(Buffer_Device, device, .buffer = on_opencl), on.where.device);
  assert_ptr_equal(ASK(Buffer_Device, device, .buffer = on_cpu), cpu.device);
  assert_int_equal(ASK(Device_MemoryStats, num_allocs, .device = cpu.device), 1);

  call next = {.executable = on.executable, .arguments = {on_opencl, on_cpu}};
  expect_error(try_execute(&next), INVALID_ARGUMENT, "only the CPU");
  next.arguments[1] = on.a;
  expect_success(try_execute(&next));
  expect_output(next.outputs[0], FOUR(12, 24, 36, 48));
  expect_output(next.outputs[1], FOUR(11, 44, 99, 176));
  expect_output(on_cpu, FOUR(10, 40, 90, 160));
  destroy_buffer(on_opencl);

  wish.num_devices = 1;
  expect_error(try_execute(&made), INVALID_ARGUMENT, "each of the 2 outputs");
  close_bench(on);
}

static void the_cpu_updates_a_donated_opencl_buffer(void **state) {
  (void)state;
  bench on = open_bench("opencl:0,cpu", sum_in_place);
  PJRT_LoadedExecutable *on_cpu = compile(place_of(on.where.client, 1), sum_in_place);
  uintptr_t handle = address_of(on.a);
  PJRT_Trivet_OutputDevices wish = output_devices(&on.where.device, 1);
  call made = {.executable = on_cpu, .arguments = {on.a, on.b}, .output_devices = &wish};
  expect_success(try_execute(&made));
  assert_int_equal(address_of(made.outputs[0]), handle);
  expect_output(execute(on_cpu, made.outputs[0], on.b), FOUR(21, 42, 63, 84));
  assert_true(is_deleted(made.outputs[0]));
  destroy_buffer(made.outputs[0]);
  destroy_executable(on_cpu);
  close_bench(on);
}

static void tokens_and_empty_arrays_pass_through(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_LoadedExecutable *executable = compile(
      where,
      "func.func @main(%t: !stablehlo.token, %e: tensor<0xf32>) -> (!stablehlo.token, tensor<0xf32>) {\n"
      "  %sum = stablehlo.add %e, %e : tensor<0xf32>\n"
      "  return %t, %sum : !stablehlo.token, tensor<0xf32>\n"
      "}\n");
  call made = {.executable = executable, .arguments = {NULL, upload_floats(where, NULL, 0)}};
  expect_success(try_upload(where, ARGS(Client_BufferFromHostBuffer, .type = PJRT_Buffer_Type_TOKEN),
                            &made.arguments[0]));
  expect_success(try_execute(&made));
  assert_int_equal(ASK(Buffer_ElementType, type, .buffer = made.outputs[0]), PJRT_Buffer_Type_PRED);
  for (int i = 0; i < 2; i++) {
    expect_success(try_download(made.outputs[i], NULL, 0));
    destroy_buffer(made.outputs[i]);
    destroy_buffer(made.arguments[i]);
  }
  destroy_executable(executable);
  close_place(where);
}

static void wrong_arguments_are_refused(void **state) {
  bench on = open_bench(*state, sum_in_place);
  place elsewhere = open_place("cpu", NULL, NULL);
  PJRT_Buffer *foreign = upload_floats(elsewhere, FOUR(1, 2, 3, 4), 4);
  PJRT_Buffer *shorter = upload_floats(on.where, FOUR(1, 2, 3, 4), 3);
  call made = {.executable = on.executable, .arguments = {on.a}};
  expect_error(try_execute(&made), INVALID_ARGUMENT, "takes 2 arguments, not 1");
  made.arguments[1] = shorter;
  expect_error(try_execute(&made), INVALID_ARGUMENT, "it is f32[3], but the program takes f32[4]");
  made.arguments[1] = foreign;
  expect_error(try_execute(&made), INVALID_ARGUMENT, "another client");
  expect_error(CALL(LoadedExecutable_Execute, .executable = on.executable, .num_devices = 2),
               INVALID_ARGUMENT, "one device");
  assert_false(is_deleted(on.a));
  destroy_buffer(shorter);
  destroy_buffer(foreign);
  close_place(elsewhere);
  close_bench(on);
}

static void bad_programs_and_options_are_refused(void **state) {
  (void)state;
  place where = open_place("cpu:2", NULL, NULL);
  PJRT_LoadedExecutable *executable;
  PJRT_Program program = program_of(sum);
  expect_error(try_compile(where, program, "\x1a\x02\x28\x03", 4, &executable), INVALID_ARGUMENT,
               "num_partitions=3");
  expect_error(try_compile(where, program, "\x1a\x02\x08\x07", 4, &executable), INVALID_ARGUMENT,
               "no device 7");
  expect_error(try_compile(where, program, "\x1a\x7f\x08", 3, &executable), INVALID_ARGUMENT, "cut short");
  expect_error(try_compile(where, program_of(""), NULL, 0, &executable), INVALID_ARGUMENT, "empty");
  program.code_size /= 2;
  expect_error(try_compile(where, program, NULL, 0, &executable), INVALID_ARGUMENT, "");
  program.format = "hlo";
  program.format_size = 3;
  expect_error(try_compile(where, program, NULL, 0, &executable), INVALID_ARGUMENT, "\"hlo\"");
  close_place(where);
}

static void a_failure_travels_to_all_that_depends_on_it(void **state) {
  place where = open_place(*state, "memory_limit", "128");
  PJRT_LoadedExecutable *executable = compile(where, sum);
  PJRT_Buffer *argument = upload_floats(where, FOUR(1, 2, 3, 4), 4);
  PJRT_Buffer *filler = upload_floats(where, FOUR(1, 2, 3, 4), 4);
  PJRT_Buffer *failed = execute(executable, argument, argument);
  destroy_buffer(filler);
  PJRT_Buffer *dependent = execute(executable, failed, argument);
  float read[4], *values;
  expect_error(await_event(ASK(Buffer_ReadyEvent, event, .buffer = failed)), RESOURCE_EXHAUSTED,
               "limit is 128");
  expect_error(try_download(dependent, read, sizeof read), RESOURCE_EXHAUSTED, "limit is 128");
  expect_error(try_lock(dependent, PJRT_Trivet_LockMode_Read, &values), RESOURCE_EXHAUSTED, "limit is 128");
  expect_output(execute(executable, argument, argument), FOUR(2, 4, 6, 8));
  destroy_buffer(argument);
  close_bench((bench){where, executable, failed, dependent});
}

static size_t explanation_size(place where, bool with_stages, bool with_code) {
  PJRT_Program program = program_of(sum);
  PJRT_Trivet_Explain_Args args = ARGS(Trivet_Explain, .device = where.device, .program = &program,
                                       .with_stages = with_stages, .with_code = with_code);
  expect_success(extension()->PJRT_Trivet_Explain(&args));
  assert_int_equal(strlen(args.text), args.text_size);
  assert_non_null(strstr(args.text, "== plan"));
  assert_int_equal(strstr(args.text, "== code") != NULL, with_code);
  args.text_deleter(args.text);
  return args.text_size;
}

static void explain_adds_what_is_asked_for(void **state) {
  place where = open_place(*state, NULL, NULL);
  size_t plain = explanation_size(where, false, false);
  assert_true(explanation_size(where, true, false) > plain);
  assert_true(explanation_size(where, false, true) > plain);
  close_place(where);
}

enum { WORKER_COUNT = 4, STEP_COUNT = 200 };

typedef struct {
  pthread_t thread;
  const bench *shared;
  PJRT_Buffer *total;
  PJRT_Error *error;
} worker;

// Locking the shared argument now and then sends the other threads' calls through the queue.
static void *accumulate(void *context) {
  worker *self = context;
  for (int step = 0; step < STEP_COUNT && !self->error; step++) {
    call made = {.executable = self->shared->executable, .arguments = {self->total, self->shared->a}};
    if ((self->error = try_execute(&made)))
      break;
    self->error = CALL(Buffer_Destroy, .buffer = self->total);
    self->total = made.outputs[0];
    float *values;
    if (!self->error && step % 16 == 0 &&
        !(self->error = try_lock(self->shared->a, PJRT_Trivet_LockMode_Write, &values)))
      self->error = unlock(self->shared->a);
  }
  return NULL;
}

static void threads_run_donate_and_lock_at_once(void **state) {
  bench on = open_bench(*state, sum_in_place);
  worker workers[WORKER_COUNT];
  for (int i = 0; i < WORKER_COUNT; i++) {
    workers[i] = (worker){.shared = &on, .total = upload_floats(on.where, FOUR(i, 0, 0, 0), 4)};
    assert_int_equal(pthread_create(&workers[i].thread, NULL, accumulate, &workers[i]), 0);
  }
  for (int i = 0; i < WORKER_COUNT; i++) {
    pthread_join(workers[i].thread, NULL);
    expect_success(workers[i].error);
    expect_output(workers[i].total, FOUR(i + STEP_COUNT, 2 * STEP_COUNT, 3 * STEP_COUNT, 4 * STEP_COUNT));
  }
  close_bench(on);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_small_cpu_program_is_done_when_the_call_returns),
      ON_BOTH(queued_work_outlives_its_handles),
      ON_BOTH(an_executable_describes_its_outputs),
      ON_BOTH(donation_reuses_the_arguments_memory),
      ON_BOTH(the_host_can_withhold_a_donation),
      ON_BOTH(a_refused_donation_loses_nothing),
      cmocka_unit_test(donation_leaves_an_external_reference_intact),
      ON_BOTH(donation_waits_for_earlier_readers),
      ON_BOTH(a_lock_holds_up_only_the_work_that_needs_it),
      cmocka_unit_test(programs_run_where_the_host_says),
      cmocka_unit_test(the_cpu_works_on_opencl_buffers),
      cmocka_unit_test(the_cpu_updates_a_donated_opencl_buffer),
      ON_BOTH(tokens_and_empty_arrays_pass_through),
      ON_BOTH(wrong_arguments_are_refused),
      cmocka_unit_test(bad_programs_and_options_are_refused),
      ON_BOTH(a_failure_travels_to_all_that_depends_on_it),
      ON_BOTH(explain_adds_what_is_asked_for),
      ON_BOTH(threads_run_donate_and_lock_at_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
