// Fails each allocation and each OpenCL call in turn, from a client's creation to its end. Every series of
// trials has a process of its own, so that what the library sets up once is failed too. It must end up with
// no OpenCL object, and with just the memory that a run with no fault leaves: the topology's and the thread
// pool's.
#include "runtime/environment.h"
#include "tests/c/faults.h"
#include "tests/c/grid_host.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 64 * 64, MOST_HANDLES = 32 };

// Has a donation, a constant, a product, a loop and a reduction. Of n throughout, it makes 64 n n + 10.
static const char arithmetic[] =
    "!m = tensor<64x64xf32>\n!s = tensor<f32>\n"
    "func.func @main(%x: !m {tf.aliasing_output = 0 : i32}) -> !m {\n"
    "  %table = stablehlo.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>\n"
    "  %zero = stablehlo.constant dense<0.0> : !s\n"
    "  %one = stablehlo.constant dense<1.0> : !m\n"
    "  %sum = stablehlo.reduce(%table init: %zero) applies stablehlo.add across dimensions = [0]"
    " : (tensor<4xf32>, !s) -> !s\n"
    "  %square = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (!m, !m) -> !m\n"
    "  %r:2 = stablehlo.while(%i = %zero, %y = %square) : !s, !m cond {\n"
    "    %goes_on = stablehlo.compare LT, %i, %sum : (!s, !s) -> tensor<i1>\n"
    "    stablehlo.return %goes_on : tensor<i1>\n"
    "  } do {\n"
    "    %step = stablehlo.constant dense<1.0> : !s\n"
    "    %next = stablehlo.add %i, %step : !s\n"
    "    %raised = stablehlo.add %y, %one : !m\n"
    "    stablehlo.return %next, %raised : !s, !m\n"
    "  }\n"
    "  return %r#1 : !m\n}\n";

static const char sum_of_squares[] =
    "!m = tensor<64x64xf32>\nfunc.func @main(%x: !m) -> !m {\n"
    "  %square = stablehlo.multiply %x, %x : !m\n"
    "  %y = \"stablehlo.all_reduce\"(%square) " SUM " {" CHANNEL ALL "} : (!m) -> !m\n"
    "  return %y : !m\n}\n";

// One client's life. Each step gives false after an error, and leaves its handles here.
typedef struct {
  PJRT_Client *client;
  PJRT_Buffer *buffers[MOST_HANDLES];
  PJRT_LoadedExecutable *executables[MOST_HANDLES];
  int buffer_count, executable_count;
  bool has_failed;
} session;

typedef struct {
  const char *devices, *option, *value;
  bool (*work)(session *own);
} scenario;

_Noreturn static void give_up(const char *complaint) {
  fprintf(stderr, "%s. The call that was failed:\n", complaint);
  print_stack_of_fault();
  exit(EXIT_FAILURE);
}

// An error must say that something ran short or is out of service, and not blame the host or Trivet.
static bool succeeds(session *own, PJRT_Error *error) {
  if (!error)
    return true;
  PJRT_Error_Code code = ASK(Error_GetCode, code, .error = error);
  PJRT_Error_Message_Args text = ARGS(Error_Message, .error = error);
  GetPjrtApi()->PJRT_Error_Message(&text);
  if (code != PJRT_Error_Code_RESOURCE_EXHAUSTED && code != PJRT_Error_Code_UNAVAILABLE)
    give_up(text.message);
  CALL(Error_Destroy, .error = error);
  own->has_failed = true;
  return false;
}

#define ENTRY_SUCCEEDS(own, name, args) succeeds(own, GetPjrtApi()->PJRT_##name(args))

static PJRT_Buffer *keep(session *own, PJRT_Buffer *buffer) {
  return own->buffers[own->buffer_count++] = buffer;
}

// These give NULL after an error, and pass a NULL on.

static PJRT_Buffer *upload_filled(session *own, int device, float value) {
  static float values[COUNT];
  for (int i = 0; i < COUNT; i++)
    values[i] = value;
  PJRT_Buffer *buffer;
  PJRT_Error *error =
      try_upload(place_of(own->client, device),
                 ARGS(Client_BufferFromHostBuffer, .data = values, .type = PJRT_Buffer_Type_F32,
                      .dims = (int64_t[]){64, 64}, .num_dims = 2),
                 &buffer);
  if (buffer)
    keep(own, buffer);
  return succeeds(own, error) ? buffer : NULL;
}

static PJRT_LoadedExecutable *compile_with(session *own, const char *text, const char *options, size_t size) {
  PJRT_LoadedExecutable *executable;
  if (!succeeds(own, try_compile(place_of(own->client, 0), program_of(text), options, size, &executable)))
    return NULL;
  return own->executables[own->executable_count++] = executable;
}

static PJRT_Buffer *execute_on(session *own, int device, PJRT_LoadedExecutable *executable, PJRT_Buffer *x) {
  call made = {.executable = executable, .arguments = {x}, .device = place_of(own->client, device).device};
  return executable && x && succeeds(own, try_execute(&made)) ? keep(own, made.outputs[0]) : NULL;
}

static PJRT_Buffer *copy_to(session *own, int device, PJRT_Buffer *buffer) {
  PJRT_Buffer_CopyToDevice_Args args =
      ARGS(Buffer_CopyToDevice, .buffer = buffer, .dst_device = place_of(own->client, device).device);
  return buffer && ENTRY_SUCCEEDS(own, Buffer_CopyToDevice, &args) ? keep(own, args.dst_buffer) : NULL;
}

static void require_filled(const float *values, float expected) {
  for (int i = 0; i < COUNT; i++)
    if (values[i] != expected)
      give_up("A result is wrong, and there was no error");
}

static bool downloads_as(session *own, PJRT_Buffer *buffer, float expected) {
  static float values[COUNT];
  if (!buffer || !succeeds(own, try_download(buffer, values, sizeof values)))
    return false;
  require_filled(values, expected);
  return true;
}

static bool locks_as(session *own, PJRT_Buffer *buffer, float expected) {
  float *values;
  if (!buffer || !succeeds(own, try_lock(buffer, PJRT_Trivet_LockMode_Read, &values)))
    return false;
  require_filled(values, expected);
  return succeeds(own, unlock(buffer));
}

static bool compile_and_run(session *own) {
  PJRT_LoadedExecutable *executable = compile_with(own, arithmetic, NULL, 0);
  return executable && downloads_as(own, execute_on(own, 0, executable, upload_filled(own, 0, 2)), 266);
}

static bool move_between_devices(session *own) {
  PJRT_Buffer *moved = copy_to(own, 2, copy_to(own, 1, upload_filled(own, 0, 3)));
  return locks_as(own, moved, 3) && downloads_as(own, copy_to(own, 0, moved), 3);
}

// A member that fails must not leave the others waiting, which would end in DEADLINE_EXCEEDED.
static bool sum_over_devices(session *own) {
  PJRT_LoadedExecutable **executable = &own->executables[own->executable_count];
  if (!succeeds(own, try_compile_on(own->client, sum_of_squares, assigned, executable)))
    return false;
  own->executable_count++;
  grid_call made = {.client = own->client};
  for (int member = 0; member < MEMBERS; member++)
    if (!(made.inputs[member] = upload_filled(own, assigned[member], (float)member)))
      return false;
  if (!succeeds(own, try_start(&made, *executable, 0, NULL)))
    return false;
  bool is_right = true;
  for (int member = 0; member < MEMBERS; member++) {
    is_right &= succeeds(own, await_event(made.done[member]));
    is_right &= downloads_as(own, keep(own, made.outputs[member]), 0 + 1 + 4 + 9);
  }
  return is_right;
}

static void destroy_handles(session *own) {
  while (own->buffer_count)
    succeeds(own, CALL(Buffer_Destroy, .buffer = own->buffers[--own->buffer_count]));
  while (own->executable_count)
    succeeds(own, CALL(LoadedExecutable_Destroy, .executable = own->executables[--own->executable_count]));
}

typedef struct {
  int trials, errors;
  holdings held;
} tally;

static void work_and_close(const scenario *given, session *own, bool tries_again) {
  bool has_worked = given->work(own);
  if (has_worked && has_failed_needed_call())
    give_up("A fault gave no error");
  if (!has_worked && tries_again) {
    end_trial();
    destroy_handles(own);
    if (!given->work(own))
      give_up("The client did not recover");
  }
  destroy_handles(own);
  succeeds(own, CALL(Client_Destroy, .client = own->client));
}

// Gives false once no call is left to fail. If `tries_again`, the client that gave an error must then do the
// work.
static bool run_trial(const scenario *given, fault_mode mode, bool tries_again, tally *total) {
  session own = {0};
  begin_trial(mode);
  if (succeeds(&own, try_client(given->devices, given->option, given->value, &own.client)))
    work_and_close(given, &own, tries_again);
  bool had_fault = end_trial();
  if (own.has_failed && !had_fault)
    give_up("An earlier trial's fault has lasted");
  total->trials += had_fault;
  total->errors += own.has_failed;
  return had_fault;
}

// They would last as long as the process, with the code that they cache.
static void destroy_contexts(const scenario *given) {
  tv_options options;
  tv_cpu_context *cpu = NULL;
  tv_opencl_context *opencl = NULL;
  assert_null(tv_options_read(&(tv_option_setting){given->option, given->value}, 1, &options));
  if (strstr(given->devices, "cpu"))
    assert_null(tv_environment_cpu(&options, &cpu));
  if (strstr(given->devices, "opencl"))
    assert_null(tv_environment_opencl(&options, &opencl));
  tv_cpu_context_destroy(cpu);
  tv_opencl_context_destroy(opencl);
  tv_options_clear(&options);
}

static void run_series(const scenario *given, fault_mode mode, tally *total) {
  setenv("CMOCKA_TEST_ABORT", "1", true);
  while (run_trial(given, mode, false, total))
    continue;
  forget_failed_calls();
  while (mode == FAIL_FIRST_NEW_CALL && run_trial(given, mode, true, total))
    continue;
  destroy_contexts(given);
  total->held = library_holdings();
}

static tally run_in_new_process(const scenario *given, fault_mode mode) {
  tally *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  assert_ptr_not_equal(shared, MAP_FAILED);
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    run_series(given, mode, shared);
    exit(EXIT_SUCCESS);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  tally total = *shared;
  munmap(shared, sizeof *shared);
  return total;
}

static void every_fault_is_survived(void **state) {
  holdings expected = run_in_new_process(*state, FAIL_NONE).held;
  for (fault_mode mode = FAIL_FIRST_NEW_CALL; mode <= FAIL_EVERY_NEW_CALL; mode++) {
    tally total = run_in_new_process(*state, mode);
    print_message("%d trials, %d errors\n", total.trials, total.errors);
    assert_true(total.errors > 10);
    assert_int_equal(total.held.blocks, expected.blocks);
    assert_int_equal(total.held.opencl_objects, 0);
  }
}

#define SCENARIO(work, devices, option, value)                                                               \
  {                                                                                                          \
#work " on " devices " with " value, every_fault_is_survived, NULL, NULL, &(scenario) {                  \
      devices, option, value, work                                                                           \
    }                                                                                                        \
  }

int main(int count, char **words) {
  const struct CMUnitTest tests[] = {
      SCENARIO(compile_and_run, "cpu", "cpu_compiler", "auto"),
      SCENARIO(compile_and_run, "cpu", "cpu_compiler", "llvm"),
      SCENARIO(compile_and_run, "opencl:0", "opencl_schedule", "gpu"),
      SCENARIO(move_between_devices, "cpu,opencl:0*2", "threads", "2"),
      SCENARIO(sum_over_devices, "cpu:4", "threads", "2"),
      SCENARIO(sum_over_devices, "opencl:0*4", "opencl_schedule", "cpu"),
      SCENARIO(sum_over_devices, "cpu:2,opencl:0*2", "opencl_schedule", "cpu"),
  };
  if (count > 1)
    cmocka_set_test_filter(words[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
