// Runs in flight on an OpenCL device. Launches wait for a user event, the gate, so the test decides when they
// may end.
#include "opencl/hardware.h"
#include "runtime/environment.h"
#include "tests/c/support/pjrt_host.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

enum { CHAIN = 20, COUNT = 1024, BYTES = COUNT * sizeof(float) };

#define DOUBLING(attributes)                                                                                 \
  "func.func @main(%x: tensor<1024xf32>" attributes ") -> tensor<1024xf32> {\n"                              \
  "  %y = stablehlo.add %x, %x : tensor<1024xf32>\n"                                                         \
  "  return %y : tensor<1024xf32>\n}"
static const char doubling[] = DOUBLING(""),
                  doubling_in_place[] = DOUBLING(" {tf.aliasing_output = 0 : i32}");

#define OPENCL(function) ((__typeof__(function) *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #function))

static tv_opencl_api real;
static cl_context context;
static _Atomic(cl_event) gate;
static atomic_int marker_count;     // behind the gate
static atomic_bool fails_next_run;  // when it ends
static atomic_bool drops_callbacks; // as a driver may
static _Atomic(cl_command_queue) gated_queue;

// NOLINTNEXTLINE(readability-function-size): the parameters are OpenCL's
static cl_int gated_launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                           const size_t *size, const size_t *group, cl_uint count, const cl_event *events,
                           cl_event *event) {
  cl_event awaited = gate;
  gated_queue = queue;
  return real.EnqueueNDRangeKernel(queue, kernel, rank, offset, size, group, awaited ? 1 : count,
                                   awaited ? &awaited : events, event);
}

static cl_int counted_marker(cl_command_queue queue, cl_uint count, const cl_event *events, cl_event *event) {
  cl_int error = real.EnqueueMarkerWithWaitList(queue, count, events, event);
  marker_count += queue == gated_queue && event;
  return error;
}

static cl_int status_or_failure(cl_event event, cl_event_info name, size_t size, void *value,
                                size_t *out_size) {
  cl_int error = real.GetEventInfo(event, name, size, value, out_size);
  if (*(cl_int *)value == CL_COMPLETE && atomic_exchange(&fails_next_run, false))
    *(cl_int *)value = CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return error;
}

static cl_int set_or_drop_callback(cl_event event, cl_int state,
                                   void(CL_CALLBACK *callback)(cl_event, cl_int, void *), void *data) {
  return drops_callbacks ? CL_SUCCESS : real.SetEventCallback(event, state, callback, data);
}

static int intercept_driver(void **state) {
  (void)state;
  alarm(300); // a wait behind the closed gate would never end
  tv_options options;
  tv_opencl_context *opencl;
  const tv_opencl_compiler *compiler;
  assert_null(tv_options_read(NULL, 0, &options));
  assert_null(tv_environment_opencl(&options, &opencl));
  assert_null(tv_opencl_start(opencl, 0, TV_OPENCL_SCHEDULE_CPU, &compiler));
  tv_options_clear(&options);
  context = compiler->hardware->context;
  tv_opencl_api *cl = (tv_opencl_api *)compiler->hardware->cl;
  real = *cl;
  cl->EnqueueNDRangeKernel = gated_launch;
  cl->EnqueueMarkerWithWaitList = counted_marker;
  cl->GetEventInfo = status_or_failure;
  cl->SetEventCallback = set_or_drop_callback;
  return 0;
}

static void close_gate(void) {
  gated_queue = NULL;
  marker_count = 0;
  gate = OPENCL(clCreateUserEvent)(context, NULL);
}

static cl_event opened_gate; // a launch that has just read it may still need it

static void open_gate(void) {
  opened_gate = atomic_exchange(&gate, NULL);
  assert_int_equal(OPENCL(clSetUserEventStatus)(opened_gate, CL_COMPLETE), CL_SUCCESS);
}

static void await_runs_in_flight(int count) {
  while (marker_count < count)
    usleep(100);
}

static PJRT_Buffer *upload_filled(place where, float value) {
  float values[COUNT];
  for (int i = 0; i < COUNT; i++)
    values[i] = value;
  return upload_floats(where, values, COUNT);
}

// Also destroys the buffer.
static void expect_filled(PJRT_Buffer *buffer, float expected) {
  float values[COUNT];
  expect_success(try_download(buffer, values, sizeof values));
  for (int i = 0; i < COUNT; i++)
    assert_true(values[i] == expected);
  destroy_buffer(buffer);
}

static bool has_contents(PJRT_Buffer *buffer) {
  PJRT_Event *ready = ASK(Buffer_ReadyEvent, event, .buffer = buffer);
  bool answer = is_ready(ready);
  expect_success(CALL(Event_Destroy, .event = ready));
  return answer;
}

typedef struct {
  place where;
  PJRT_LoadedExecutable *executable;
} bench;

static bench open_bench(const char *text, const char *memory_limit) {
  place where = open_place("opencl:0", memory_limit ? "memory_limit" : NULL, memory_limit);
  bench made = {where, compile(where, text)};
  close_gate();
  return made;
}

static void close_bench(bench used) {
  destroy_executable(used.executable);
  assert_int_equal(bytes_in_use(used.where), 0);
  close_place(used.where);
  real.ReleaseEvent(opened_gate);
}

static PJRT_Buffer *doubled(bench on, PJRT_Buffer *argument) {
  call made = {.executable = on.executable, .arguments = {argument}};
  expect_success(try_execute(&made));
  return made.outputs[0];
}

// Also destroys the argument, and each result but the last.
static PJRT_Buffer *run_chain(bench on, PJRT_Buffer *x, int length) {
  for (int i = 0; i < length; i++) {
    PJRT_Buffer *next = doubled(on, x);
    destroy_buffer(x);
    x = next;
  }
  return x;
}

static void a_chain_is_enqueued_before_its_first_run_ends(void **state) {
  bench on = open_bench(*state, "8K"); // two arrays
  PJRT_Buffer *last = upload_filled(on.where, 1);
  for (int i = 1; i <= CHAIN; i++) {
    last = run_chain(on, last, 1);
    await_runs_in_flight(i);
  }
  assert_false(has_contents(last));
  open_gate();
  expect_filled(last, 1 << CHAIN);
  close_bench(on);
}

static void transfers_overtake_a_run_and_leave_its_memory_alone(void **state) {
  bench on = open_bench(*state, NULL);
  PJRT_Buffer *result = run_chain(on, upload_filled(on.where, 1), 2);
  await_runs_in_flight(2);
  PJRT_Buffer *other = upload_filled(on.where, 7);
  lock(other, PJRT_Trivet_LockMode_Read);
  expect_success(unlock(other));
  PJRT_Buffer *on_host =
      ASK(Buffer_CopyToMemory, dst_buffer, .buffer = other, .dst_memory = memory_of(on.where, "pinned_host"));
  expect_filled(other, 7);
  expect_filled(on_host, 7);
  assert_false(has_contents(result));
  open_gate();
  expect_filled(result, 4);
  close_bench(on);
}

static void a_waiting_download_holds_up_no_other_reader(void **state) {
  bench on = open_bench(*state, NULL);
  float values[COUNT];
  PJRT_Buffer *first = run_chain(on, upload_filled(on.where, 1), 1);
  PJRT_Event *downloaded = ASK(Buffer_ToHostBuffer, event, .src = first, .dst = values, .dst_size = BYTES);
  PJRT_Buffer *last = run_chain(on, first, 3);
  await_runs_in_flight(*state == doubling ? 4 : 1); // a donation must wait for the download
  assert_false(is_ready(downloaded));
  open_gate();
  expect_success(await_event(downloaded));
  assert_true(values[0] == 2 && values[COUNT - 1] == 2);
  expect_filled(last, 16);
  close_bench(on);
}

static void *open_gate_soon(void *unused) {
  usleep(20000);
  open_gate();
  return unused;
}

static pthread_t start_opener(void) {
  pthread_t opener;
  assert_int_equal(pthread_create(&opener, NULL, open_gate_soon, NULL), 0);
  return opener;
}

static void a_write_lock_waits_for_a_reader_in_flight(void **state) {
  bench on = open_bench(*state, NULL);
  PJRT_Buffer *x = upload_filled(on.where, 1), *result = doubled(on, x);
  await_runs_in_flight(1);
  pthread_t opener = start_opener();
  lock(x, PJRT_Trivet_LockMode_Write)[0] = 9;
  destroy_buffer(x);
  expect_filled(result, 2);
  pthread_join(opener, NULL);
  close_bench(on);
}

static void an_upload_waits_for_memory_that_a_run_still_reads(void **state) {
  bench on = open_bench(*state, "8K");
  PJRT_Buffer *result = run_chain(on, upload_filled(on.where, 1), 1);
  await_runs_in_flight(1);
  pthread_t opener = start_opener();
  expect_filled(upload_filled(on.where, 7), 7);
  expect_filled(result, 2);
  pthread_join(opener, NULL);
  close_bench(on);
}

static void a_run_waits_for_memory_that_a_download_frees(void **state) {
  bench on = open_bench(*state, "8K");
  float values[2][COUNT];
  PJRT_Event *downloaded[2];
  PJRT_Buffer *x = upload_filled(on.where, 1);
  for (int i = 0; i < 2; i++) {
    PJRT_Buffer *result = doubled(on, x);
    downloaded[i] = ASK(Buffer_ToHostBuffer, event, .src = result, .dst = values[i], .dst_size = BYTES);
    destroy_buffer(result);
  }
  await_runs_in_flight(1);
  open_gate_soon(NULL);
  for (int i = 0; i < 2; i++) {
    expect_success(await_event(downloaded[i]));
    assert_true(values[i][COUNT - 1] == 2);
  }
  destroy_buffer(x);
  close_bench(on);
}

static void count_return(void *memory, void *count) {
  (void)memory;
  ++*(atomic_int *)count;
}

static void a_late_failure_reaches_enqueued_dependants(void **state) {
  bench on = open_bench(*state, NULL);
  PJRT_Buffer *owner = upload_filled(on.where, 1);
  atomic_int return_count = 0;
  PJRT_Buffer *view =
      ASK(Client_CreateViewOfDeviceBuffer, buffer, .client = on.where.client, .device = on.where.device,
          .device_buffer_ptr = ASK(Buffer_OpaqueDeviceMemoryDataPointer, device_memory_ptr, .buffer = owner),
          .dims = (int64_t[]){COUNT}, .num_dims = 1, .element_type = PJRT_Buffer_Type_F32,
          .on_delete_callback = count_return, .on_delete_callback_arg = &return_count);
  PJRT_Buffer *dependent = run_chain(on, view, 3);
  await_runs_in_flight(3);
  PJRT_Buffer *independent = run_chain(on, upload_filled(on.where, 5), 1);
  await_runs_in_flight(4);
  assert_int_equal(return_count, 0);
  fails_next_run = true;
  open_gate();
  float values[COUNT];
  expect_error(await_event(ASK(Buffer_ReadyEvent, event, .buffer = dependent)), RESOURCE_EXHAUSTED,
               "running main: cannot finish its work");
  expect_error(try_download(dependent, values, BYTES), RESOURCE_EXHAUSTED, "ALLOCATION_FAILURE");
  assert_int_equal(return_count, 1);
  expect_filled(independent, 10);
  expect_filled(owner, 1);
  destroy_buffer(dependent);
  close_bench(on);
}

static void destroying_the_client_waits_for_runs_with_no_callback(void **state) {
  bench on = open_bench(*state, NULL);
  drops_callbacks = true;
  PJRT_Buffer *last = run_chain(on, upload_filled(on.where, 1), 3);
  PJRT_Event *ready = ASK(Buffer_ReadyEvent, event, .buffer = last);
  destroy_buffer(last);
  destroy_executable(on.executable);
  pthread_t opener = start_opener();
  close_place(on.where);
  assert_true(is_ready(ready));
  expect_success(await_event(ready));
  pthread_join(opener, NULL);
  real.ReleaseEvent(opened_gate);
  drops_callbacks = false;
}

#define WITH(test, program)                                                                                  \
  { #test " with " #program, test, NULL, NULL, (void *)(program) }

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH(a_chain_is_enqueued_before_its_first_run_ends, doubling),
      WITH(a_chain_is_enqueued_before_its_first_run_ends, doubling_in_place),
      WITH(transfers_overtake_a_run_and_leave_its_memory_alone, doubling),
      WITH(a_waiting_download_holds_up_no_other_reader, doubling),
      WITH(a_waiting_download_holds_up_no_other_reader, doubling_in_place),
      WITH(a_write_lock_waits_for_a_reader_in_flight, doubling),
      WITH(an_upload_waits_for_memory_that_a_run_still_reads, doubling),
      WITH(a_run_waits_for_memory_that_a_download_frees, doubling),
      WITH(a_late_failure_reaches_enqueued_dependants, doubling),
      WITH(a_late_failure_reaches_enqueued_dependants, doubling_in_place),
      WITH(destroying_the_client_waits_for_runs_with_no_callback, doubling),
  };
  return cmocka_run_group_tests(tests, intercept_driver, NULL);
}
