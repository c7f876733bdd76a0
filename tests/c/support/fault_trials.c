// Every series of trials has a process of its own, so that what the library sets up once is failed too. It
// must end with no OpenCL object, and with just the memory that a run with no fault leaves: the topology's
// and the pool's.
#include "tests/c/support/fault_trials.h"

#include "cpu/memory.h"
#include "runtime/environment.h"
#include "tests/c/support/faults.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

_Noreturn void give_up(const char *complaint) {
  fprintf(stderr, "%s. The call that was failed:\n", complaint);
  print_stack_of_fault();
  exit(EXIT_FAILURE);
}

// An error must say that something ran short or is out of service, and not blame the host or Trivet.
bool succeeds(session *own, PJRT_Error *error) {
  if (!error)
    return true;
  char message[1024];
  PJRT_Error_Code code = tv_pjrt_take_error(GetPjrtApi(), error, message, sizeof message);
  if (code != PJRT_Error_Code_RESOURCE_EXHAUSTED && code != PJRT_Error_Code_UNAVAILABLE)
    give_up(message);
  own->has_failed = true;
  return false;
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

// A thread keeps a kernel's scratch memory once it has run one. So that the counts do not depend on which
// thread did, this one always has some, and the pool has no workers unless the scenario asks for them.
static void run_series(const scenario *given, fault_mode mode, tally *total) {
  setenv("CMOCKA_TEST_ABORT", "1", true);
  setenv("TRIVET_THREADS", "1", true);
  while (run_trial(given, mode, false, total))
    continue;
  forget_failed_calls();
  while (mode == FAIL_FIRST_NEW_CALL && run_trial(given, mode, true, total))
    continue;
  destroy_contexts(given);
  assert_non_null(tv_cpu_thread_scratch(1));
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

void every_fault_is_survived(void **state) {
  need_driver_for(((const scenario *)*state)->devices);
  holdings expected = run_in_new_process(*state, FAIL_NONE).held;
  for (fault_mode mode = FAIL_FIRST_NEW_CALL; mode <= FAIL_EVERY_NEW_CALL; mode++) {
    tally total = run_in_new_process(*state, mode);
    print_message("%d trials, %d errors\n", total.trials, total.errors);
    assert_true(total.errors > 10);
    assert_int_equal(total.held.blocks, expected.blocks);
    assert_int_equal(total.held.opencl_objects, 0);
  }
}
