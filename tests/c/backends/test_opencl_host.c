// What the OpenCL back end asks of the driver, seen by standing between the two.
#include "tests/c/support/backend_fixture.h"

#include "opencl/staging.h"
#include "runtime/environment.h"
#include "runtime/executable/loaded_plan.h"

static tv_opencl_api real;
static struct { atomic_int arguments, flushes, waits, markers, builds, blocking_writes; } calls;

static cl_int counted_set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
  calls.arguments++;
  return real.SetKernelArg(kernel, index, size, value);
}

static cl_int counted_flush(cl_command_queue queue) {
  calls.flushes++;
  return real.Flush(queue);
}

static cl_int counted_finish(cl_command_queue queue) {
  calls.waits++;
  return real.Finish(queue);
}

static cl_int counted_wait(cl_uint count, const cl_event *events) {
  calls.waits++;
  return real.WaitForEvents(count, events);
}

static cl_int counted_marker(cl_command_queue queue, cl_uint count, const cl_event *events, cl_event *event) {
  calls.markers++;
  return real.EnqueueMarkerWithWaitList(queue, count, events, event);
}

static cl_program counted_create_program(cl_context context, cl_uint count, const char **texts,
                                         const size_t *lengths, cl_int *error) {
  calls.builds++;
  return real.CreateProgramWithSource(context, count, texts, lengths, error);
}

// NOLINTNEXTLINE(readability-function-size): the parameters are OpenCL's
static cl_int counted_write(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                            const void *host, cl_uint count, const cl_event *events, cl_event *event) {
  calls.blocking_writes += (int)blocks;
  return real.EnqueueWriteBuffer(queue, buffer, blocks, offset, size, host, count, events, event);
}

static void reset_counts(void) {
  calls.arguments = calls.flushes = calls.waits = calls.markers = calls.builds = calls.blocking_writes = 0;
}

static tv_opencl_hardware *watch(tv_opencl_context *context) {
  const tv_opencl_compiler *compiler;
  expect_success(tv_opencl_start(context, 0, TV_OPENCL_SCHEDULE_AUTO, &compiler));
  tv_opencl_hardware *hardware = compiler->hardware;
  tv_opencl_api *cl = (tv_opencl_api *)hardware->cl;
  real = *cl;
  cl->SetKernelArg = counted_set_argument;
  cl->Flush = counted_flush;
  cl->Finish = counted_finish;
  cl->WaitForEvents = counted_wait;
  cl->EnqueueMarkerWithWaitList = counted_marker;
  cl->CreateProgramWithSource = counted_create_program;
  cl->EnqueueWriteBuffer = counted_write;
  reset_counts();
  return hardware;
}

static void a_long_run_of_launches_asks_little_of_the_driver(void **state) {
  enum { LAUNCHES = 5000 };
  fixture *f = *state;
  const tv_device_functions *call = f->device->functions;
  watch(f->opencl);
  const tv_kernel *kernel = adding_kernel(f, 1, 1);
  tv_program *program;
  expect_success(call->load(f->device, &kernel, 1, &program));
  // The second round's memory may well get the first's handle.
  for (int round = 0; round < 2; round++) {
    int32_t values[32] = {0};
    tv_address first = {0};
    expect_success(call->allocate(f->device, sizeof values, &first.handle));
    expect_success(call->write(f->device, first, values, sizeof values));
    reset_counts();
    for (int i = 0; i < LAUNCHES; i++)
      expect_success(call->launch(f->device, program, 0, (tv_address[]){first, first}));
    assert_int_equal(calls.arguments, 5);
    assert_in_range(calls.flushes, 1, LAUNCHES / 16);
    assert_int_equal(calls.waits, 0);
    assert_in_range(calls.markers, 1, 2);
    expect_success(call->launch(f->device, program, 0, (tv_address[]){first, {first.handle, 64}}));
    assert_int_equal(calls.arguments, 6);
    expect_success(call->read(f->device, values, first, sizeof values));
    assert_int_equal(values[0], LAUNCHES);
    assert_int_equal(values[16], LAUNCHES + 1);
    call->release(f->device, first.handle, sizeof values);
  }
  call->unload(f->device, program);
}

static void staged_transfers_keep_every_byte(void **state) {
  enum { TOTAL = 4 * TV_STAGE_BYTES };
  static const int64_t sizes[] = {1,
                                  100,
                                  TV_STAGE_BYTES - 1,
                                  7,
                                  TV_STAGE_BYTES,
                                  TV_STAGE_BYTES + 1,
                                  3,
                                  3 * TV_STAGE_BYTES + 5,
                                  2 * TV_STAGE_BYTES};
  fixture *f = *state;
  const tv_device_functions *call = f->device->functions;
  watch(f->opencl)->shares_host_memory = false;
  uint8_t *expected = TV_NEW_ARRAY(&f->arena, uint8_t, TOTAL),
          *host = TV_NEW_ARRAY(&f->arena, uint8_t, TOTAL + 1);
  void *handle;
  expect_success(call->allocate(f->device, TOTAL, &handle));
  expect_success(call->write(f->device, (tv_address){handle, 0}, expected, TOTAL));
  for (int i = 0; i < TV_COUNT_OF(sizes); i++) {
    int64_t offset = (TOTAL - sizes[i]) / (i + 1);
    for (int64_t byte = 0; byte < sizes[i]; byte++)
      host[byte] = expected[offset + byte] = (uint8_t)(byte % 251 + i + 1);
    expect_success(call->write(f->device, (tv_address){handle, offset}, host, sizes[i]));
    memset(host, 0, (size_t)sizes[i]);
  }
  assert_int_equal(calls.blocking_writes, 0);
  for (int i = 0; i <= TV_COUNT_OF(sizes); i++) {
    int64_t bytes = i < TV_COUNT_OF(sizes) ? sizes[i] : TOTAL;
    int64_t offset = (TOTAL - bytes) / (i + 1);
    host[bytes] = 77;
    expect_success(call->read(f->device, host, (tv_address){handle, offset}, bytes));
    assert_int_equal(memcmp(host, expected + offset, (size_t)bytes), 0);
    assert_int_equal(host[bytes], 77);
  }
  call->release(f->device, handle, TOTAL);
}

static void many_kernels_are_built_as_several_programs(void **state) {
  enum { COUNT = 13 };
  fixture *f = *state;
  watch(f->opencl)->build_thread_count = 3;
  const tv_kernel *kernels[COUNT];
  for (int i = 0; i < COUNT; i++)
    kernels[i] = adding_kernel(f, i + 1, 1);
  tv_program *program;
  expect_success(f->device->functions->load(f->device, kernels, COUNT, &program));
  for (int i = 0; i < COUNT; i++) {
    int32_t value = 100;
    run_kernel(f, kernels[i], &value, sizeof value, (int64_t[]){0, 0});
    assert_int_equal(value, 101 + i);
  }
  assert_int_equal(calls.builds, 3);
  f->device->functions->unload(f->device, program);
}

enum { ALLOWED_GROUP_SIZE = 100 };

static cl_int allow_small_groups(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name,
                                 size_t size, void *value, size_t *out_size) {
  cl_int error = real.GetKernelWorkGroupInfo(kernel, device, name, size, value, out_size);
  if (name == CL_KERNEL_WORK_GROUP_SIZE)
    *(size_t *)value = ALLOWED_GROUP_SIZE;
  return error;
}

static void refused_work_groups_are_compiled_again_smaller(void **state) {
  (void)state;
  static const char sums[] =
      "func.func @main(%x: tensor<8x4096xf32>, %zero: tensor<f32>) -> tensor<8xf32> {\n"
      "  %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]\n"
      "      : (tensor<8x4096xf32>, tensor<f32>) -> tensor<8xf32>\n"
      "  return %sums : tensor<8xf32>\n}";
  const tv_option_setting settings[] = {
      {"devices", "opencl:0"}, {"opencl_schedule", "gpu"}, {"cache_dir", "none"}};
  tv_client *client;
  expect_success(tv_client_create(settings, TV_COUNT_OF(settings), NULL, &client));
  tv_opencl_context *context;
  expect_success(tv_environment_opencl(&client->options, &context));
  ((tv_opencl_api *)watch(context)->cl)->GetKernelWorkGroupInfo = allow_small_groups;
  tv_loaded_plan *loaded;
  expect_success(tv_loaded_plans_create(&(tv_client_device *){client->devices}, 1,
                                        client->devices[0].backend->target,
                                        (tv_source){.bytes = sums, .size = sizeof sums - 1}, &loaded));
  assert_int_equal(calls.builds, 3); // for 256, 128 and 64
  tv_loaded_plan_destroy(loaded);
  tv_client_close(client);
}

#define ON_A_DEVICE(test) cmocka_unit_test_setup_teardown(test, set_up_opencl_for_cpu, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_A_DEVICE(a_long_run_of_launches_asks_little_of_the_driver),
      ON_A_DEVICE(staged_transfers_keep_every_byte),
      ON_A_DEVICE(many_kernels_are_built_as_several_programs),
      cmocka_unit_test(refused_work_groups_are_compiled_again_smaller),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
