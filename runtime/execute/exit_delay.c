// A driver's exit handlers destroy what its threads still use: PoCL crashes if it is compiling a kernel for
// its first launch. Handlers run in reverse order, and the driver adds more while it compiles, one for each
// static object that it first uses. Only the exiting thread's thread-local destructors precede them all.
#include "runtime/execute/exit_delay.h"

#include "base/os/clock.h"
#include "base/os/fork.h"

#include <stdlib.h>
#include <unistd.h>

// glibc's registration of a thread-local destructor, which no header declares.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int __cxa_thread_atexit_impl(void (*destructor)(void *), void *argument, void *address_in_library);

enum { MOST_SECONDS = 10 }; // since a loop may never end

static atomic_int active_count;

static void wait_until_idle(void *unused) {
  (void)unused;
  static atomic_flag has_waited = ATOMIC_FLAG_INIT;
  if (atomic_flag_test_and_set(&has_waited))
    return;
  int64_t deadline = tv_nanoseconds() + MOST_SECONDS * INT64_C(1000000000);
  while (active_count > 0 && !tv_is_forked_child() && tv_nanoseconds() < deadline)
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static void wait_in_handler(int status, void *unused) {
  (void)status;
  wait_until_idle(unused);
}

// The linker drops the library's calls of atexit.
static void register_handler(void) {
  on_exit(wait_in_handler, NULL);
}

// Any other thread's destructors also run when that thread ends, so an exit from there has only the handler.
void tv_prepare_exit_delay(void) {
  static _Thread_local bool is_prepared;
  if (!is_prepared && gettid() == getpid())
    __cxa_thread_atexit_impl(wait_until_idle, NULL, &active_count);
  is_prepared = true;
}

// The host may no longer answer callbacks.
void tv_count_for_exit(const tv_operation *operation, int change) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!operation->device->backend->functions->mark || operation->calls_back)
    return;
  if (operation->is_launch)
    pthread_once(&once, register_handler);
  active_count += change;
}
